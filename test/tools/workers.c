/* Forked workers: sharing, and every way in which a job can go wrong. */
#include "workers/workers.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../lib/unit.h"

#define WORKERS 3

enum {
	SHARE,
	FAIL,
	CRASH,
	VANISH
};

struct fixture {
	struct sluice_workers workers;
	struct sluice_group all;
};

static void share(struct sluice_job *job)
{
	uint64_t item = job->order->args[0];
	const char *text = getenv("CREW_TEST") ?: "unset";

	sluice_job_share(job, &item, sizeof(item), job->values, job->rank + 1, 2);
	sluice_job_append(job, text, strlen(text));
	fprintf(stderr, "sluice: sends=2 send_bytes=7\nsluice[host:1]: a warning\n");
}

static void fail_one(struct sluice_job *job)
{
	if (job->rank == 1)
		sluice_job_fail(job, "on purpose");
	if (job->rank == 0)
		sluice_job_barrier(job);
	while (!usleep(1000))
		sluice_job_check(job, "nothing");
}

static void crash_one(struct sluice_job *job)
{
	if (job->rank == 1)
		raise(SIGKILL);
	sluice_job_barrier(job);
}

static void lose_one_worker(struct sluice_job *job)
{
	if (job->rank == 1 && !kill(getppid(), SIGKILL))
		pause();
	sluice_job_barrier(job);
}

static int start(void **state)
{
	static sluice_job_fn *const jobs[] = { share, fail_one, crash_one, lose_one_worker };
	static struct fixture fixture;

	*state = &fixture;
	if (!sluice_workers_fork(&fixture.workers, WORKERS, jobs, ARRAY_SIZE(jobs)))
		return -1;
	for (size_t i = 0; i < WORKERS; i++) {
		fixture.workers.members[i].args[0] = 10 + (int64_t)i;
		sluice_group_add(&fixture.all, &fixture.workers.members[i]);
	}
	return 0;
}

static int stop(void **state)
{
	struct fixture *fixture = *state;

	sluice_group_free(&fixture->all);
	sluice_workers_dismiss(&fixture->workers);
	return 0;
}

static const struct sluice_member *take(struct fixture *fixture, uint32_t job,
					const char *environment)
{
	struct sluice_step step = { .title = "test", .job = job, .seconds = 60 };
	const struct sluice_member *failed;

	sluice_strings_split(&step.environment, environment, " ");
	failed = sluice_workers_step(&fixture->workers, &step, &fixture->all);
	sluice_strings_free(&step.environment);
	return failed;
}

static void items_counters_and_messages_come_back(void **state)
{
	struct fixture *fixture = *state;
	const struct sluice_member *last = fixture->all.members[WORKERS - 1];

	assert_null(take(fixture, SHARE, NULL));
	assert_int_equal(last->result.values[0], 10);
	assert_int_equal(last->result.values[1], 11);
	assert_string_equal(last->result.said, "a warning");
	assert_int_equal(sluice_group_counters(&fixture->all).send_bytes, 7 * WORKERS);
}

static void each_step_has_its_own_environment(void **state)
{
	struct fixture *fixture = *state;

	assert_null(take(fixture, SHARE, "CREW_TEST=a?=b CREW_TEST?=default"));
	assert_string_equal(fixture->all.members[0]->payload, "a?=b");
	assert_null(take(fixture, SHARE, "CREW_TEST?=default"));
	assert_string_equal(fixture->all.members[0]->payload, "default");
	assert_null(take(fixture, SHARE, "CREW_TEST=a CREW_TEST"));
	assert_string_equal(fixture->all.members[0]->payload, "unset");
}

static void a_failure_stops_the_others_and_the_rest_go_on(void **state)
{
	struct fixture *fixture = *state;

	assert_ptr_equal(take(fixture, FAIL, NULL), fixture->all.members[1]);
	assert_string_equal(fixture->all.members[1]->result.error, "on purpose");
	assert_contains(fixture->all.members[0]->result.error, "another rank failed");
	assert_contains(fixture->all.members[2]->result.error, "another rank failed");
	assert_ptr_equal(take(fixture, CRASH, NULL), fixture->all.members[1]);
	assert_contains(fixture->all.members[1]->result.error, "crashed");
	assert_null(take(fixture, SHARE, NULL));
}

static void a_lost_worker_fails_every_later_step(void **state)
{
	struct fixture *fixture = *state;

	assert_ptr_equal(take(fixture, VANISH, NULL), fixture->all.members[1]);
	assert_ptr_equal(take(fixture, SHARE, NULL), fixture->all.members[1]);
	assert_contains(fixture->all.members[1]->result.error, "has gone");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(items_counters_and_messages_come_back, start, stop),
		cmocka_unit_test_setup_teardown(each_step_has_its_own_environment, start, stop),
		cmocka_unit_test_setup_teardown(a_failure_stops_the_others_and_the_rest_go_on,
						start, stop),
		cmocka_unit_test_setup_teardown(a_lost_worker_fails_every_later_step, start, stop),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
