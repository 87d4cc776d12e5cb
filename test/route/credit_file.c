/* The transmit pool's file, with real processes and threads. */
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../lib/unit.h"
#include "base/log.h"
#include "route/credit/member.h"

#define TOTAL 16

static struct sluice_settings settings;
static char dir[32], path[PATH_MAX], said[1024];

static void hear(const char *message)
{
	snprintf(said, sizeof(said), "%s", message);
}

static bool find_file(void)
{
	glob_t found;
	bool exists;

	snprintf(path, sizeof(path), "%s/*", dir);
	exists = !glob(path, 0, NULL, &found);
	if (exists)
		snprintf(path, sizeof(path), "%s", found.gl_pathv[0]);
	globfree(&found);
	return exists;
}

static int start(void **state)
{
	snprintf(dir, sizeof(dir), "/tmp/sluice-test-XXXXXX");
	sluice_settings_default(&settings);
	settings.pool_dir = mkdtemp(dir);
	return !settings.pool_dir;
}

static int finish(void **state)
{
	while (find_file() && !unlink(path))
		;
	return rmdir(dir);
}

static struct sluice_credits *get(void)
{
	struct sluice_credits *credits;

	assert_int_equal(sluice_credits_get(&settings, "dev0", TOTAL, &credits), 0);
	assert_non_null(credits);
	return credits;
}

static uint32_t available(struct sluice_credits *credits)
{
	uint32_t got = sluice_credits_take(credits, 1000, sluice_monotonic_ns());

	sluice_credits_give(credits, got, 0, sluice_monotonic_ns());
	return got;
}

static void expect_success(pid_t child)
{
	int status;

	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
}

static void setting_overrides_the_device(void **state)
{
	struct sluice_credits *credits;

	assert_int_equal(sluice_credits_get(&settings, "dev0", 0, &credits), 0);
	assert_null(credits);
	settings.credits = 0;
	assert_int_equal(sluice_credits_get(&settings, "dev0", TOTAL, &credits), 0);
	assert_null(credits);
	settings.credits = 300;
	credits = get();
	assert_int_equal(available(credits), 300);
	sluice_credits_put(credits);
}

static void file_is_private_and_goes_with_its_last_member(void **state)
{
	struct sluice_credits *first = get(), *second = get();
	struct stat status;

	assert_ptr_equal(first, second);
	assert_true(find_file());
	assert_int_equal(stat(path, &status), 0);
	assert_int_equal(status.st_mode & 0777, 0600);
	assert_true(status.st_blocks * 512 >= status.st_size);
	sluice_credits_put(first);
	assert_int_equal(available(second), TOTAL);
	sluice_credits_put(second);
	assert_false(find_file());
}

/* In a child, since the line is said once in a process. */
static void expect_fallback(const char *cause)
{
	pid_t child = fork();

	if (!child) {
		setenv("MPI_LOCALNRANKS", "4", 1);
		_exit(available(get()) != TOTAL / 4 || !strstr(said, cause) ||
		      !strstr(said, "FI_SLUICE_POOL_DIR"));
	}
	expect_success(child);
}

static void unusable_file_is_worked_around(void **state)
{
	struct sluice_credits *credits = get();

	assert_true(find_file());
	sluice_credits_put(credits);

	assert_int_equal(symlink("elsewhere", path), 0);
	expect_fallback("symbolic links");
	assert_int_equal(unlink(path), 0);

	assert_int_equal(mkfifo(path, 0600), 0);
	expect_fallback("not a plain file");
	assert_int_equal(unlink(path), 0);

	close(open(path, O_CREAT | O_WRONLY | O_CLOEXEC, 0600));
	assert_int_equal(chmod(path, 0666), 0);
	expect_fallback("other users");
	if (!geteuid() && !chown(path, 1, 1))
		expect_fallback("another user");

	settings.pool_dir = "/nonexistent";
	expect_fallback("No such file");
}

static void file_left_short_by_a_crash_is_used(void **state)
{
	struct sluice_credits *credits = get();

	assert_true(find_file());
	sluice_credits_put(credits);
	close(open(path, O_CREAT | O_WRONLY | O_CLOEXEC, 0600));
	credits = get();
	assert_int_equal(available(credits), TOTAL);
	sluice_credits_put(credits);
}

static void drivers_throttle_bounds_the_share(void **state)
{
	struct sluice_credits *credits;

	setenv("IRDMA_TRANSPARENT_UD_QD_OVERRIDE", "1", 1);
	setenv("IRDMA_SHARED_UD_CREDITS", "4", 1);
	credits = get();
	unsetenv("IRDMA_TRANSPARENT_UD_QD_OVERRIDE");
	assert_int_equal(available(credits), 5);
	sluice_credits_put(credits);
}

static void child_leaves_its_parents_credits_alone(void **state)
{
	struct sluice_credits *credits = get();
	/* Stamped ahead, so that they cannot expire however slowly the child runs. */
	uint64_t later_ns = sluice_monotonic_ns() + 100 * SLUICE_SECOND;
	pid_t child;

	assert_int_equal(sluice_credits_take(credits, TOTAL, later_ns), TOTAL);
	child = fork();
	if (!child) {
		struct sluice_credits *own = get();
		bool wrong = own == credits;

		sluice_credits_give(credits, TOTAL, 0, later_ns);
		wrong |= available(credits) != 0;
		sluice_credits_put(credits);
		wrong |= available(own) != 0;
		sluice_credits_put(own);
		_exit(wrong);
	}
	expect_success(child);
	assert_true(find_file());
	sluice_credits_put(credits);
}

static atomic_uint in_flight;
static atomic_bool overran;

static void *churn(void *credits)
{
	unsigned int seed = (unsigned int)sluice_monotonic_ns();

	for (int i = 0; i < 20000; i++) {
		uint32_t got = sluice_credits_take(credits, 1 + rand_r(&seed) % TOTAL,
						   sluice_monotonic_ns());

		if (atomic_fetch_add(&in_flight, got) + got > TOTAL)
			overran = true;
		sluice_credits_tick(credits, 0, sluice_monotonic_ns());
		in_flight -= got;
		sluice_credits_give(credits, got, 0, sluice_monotonic_ns());
	}
	return NULL;
}

static void threads_share_a_membership(void **state)
{
	struct sluice_credits *credits = get();
	pthread_t threads[4];

	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		assert_int_equal(pthread_create(&threads[i], NULL, churn, credits), 0);
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		pthread_join(threads[i], NULL);
	assert_false(overran);
	assert_int_equal(available(credits), TOTAL);
	sluice_credits_put(credits);
}

/* Joins, spends and leaves for ever, and tells the parent once it has begun. */
static pid_t start_victim(void)
{
	pid_t parent = getpid(), child;
	int ready[2];
	char byte;

	assert_int_equal(pipe(ready), 0);
	child = fork();
	if (!child) {
		close(ready[1]);
		while (getppid() == parent) {
			struct sluice_credits *credits = get();

			for (uint32_t i = 0; i < 500; i++) {
				uint64_t now_ns = sluice_monotonic_ns();

				sluice_credits_give(
					credits, sluice_credits_take(credits, 1 + i % 20, now_ns),
					0, now_ns);
			}
			sluice_credits_put(credits);
		}
		_exit(0);
	}
	assert_true(child > 0);
	close(ready[1]);
	assert_int_equal(read(ready[0], &byte, 1), 0);
	close(ready[0]);
	return child;
}

static void killed_processes_leak_no_credit(void **state)
{
	struct sluice_credits *credits;
	unsigned int seed = 1;
	uint64_t joined_ns, later_ns;
	uint32_t left;

	/* Enough that the last victims still find leases to die with. */
	settings.credits = 4096;
	credits = get();
	joined_ns = sluice_monotonic_ns();
	for (int kills = 0; kills < 200; kills += 2) {
		pid_t victims[] = { start_victim(), start_victim() };

		for (size_t i = 0; i < ARRAY_SIZE(victims); i++) {
			usleep(rand_r(&seed) % 500);
			kill(victims[i], SIGKILL);
			waitpid(victims[i], NULL, 0);
		}
	}
	/* Asked as of before they died, the pool shows that they died holding leases. */
	left = sluice_credits_take(credits, 5000, joined_ns);
	assert_in_range(left, 1, 4095);
	sluice_credits_give(credits, left, 0, joined_ns);
	later_ns = sluice_monotonic_ns() + SLUICE_POOL_EXPIRY_NS;
	assert_int_equal(sluice_credits_take(credits, 5000, later_ns), 4096);
	sluice_credits_put(credits);
	assert_false(find_file());
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, start, finish)
	const struct CMUnitTest tests[] = {
		TEST(setting_overrides_the_device),
		TEST(file_is_private_and_goes_with_its_last_member),
		TEST(unusable_file_is_worked_around),
		TEST(file_left_short_by_a_crash_is_used),
		TEST(drivers_throttle_bounds_the_share),
		TEST(child_leaves_its_parents_credits_alone),
		TEST(threads_share_a_membership),
		TEST(killed_processes_leak_no_credit),
	};

	/* A batch job that runs the tests must not look like their launcher. */
	clearenv();
	sluice_log_redirect(hear);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
