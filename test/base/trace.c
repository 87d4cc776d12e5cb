/* Recording a trace, and the snapshot at its head. */
#include <glob.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../lib/folder.h"
#include "../lib/synthetic.h"
#include "base/log.h"

static struct synthetic self;
static struct {
	struct sluice_status status;
	union sluice_record records[4096];
} file;
static char logged[1024];

static void begin(const char *folder, uint64_t limit)
{
	self = (struct synthetic){ .job = 0x5ec2e7 };
	assert_true(synthetic_open(&self, folder, 0, 0, limit));
}

/* Returns how many records it has. */
static size_t read_back(const char *folder)
{
	char pattern[64];
	struct stat about;
	glob_t found;
	size_t len;
	FILE *in;

	snprintf(pattern, sizeof(pattern), "%s/rank0-*.trace", folder);
	assert_int_equal(glob(pattern, 0, NULL, &found), 0);
	in = fopen(found.gl_pathv[0], "r");
	assert_int_equal(fstat(fileno(in), &about), 0);
	assert_int_equal(about.st_mode & 077, 0);
	len = fread(&file, 1, sizeof(file), in);
	fclose(in);
	globfree(&found);
	return (len - sizeof(file.status)) / sizeof(*file.records);
}

static void post(struct sluice_trace_mark *mark, uint64_t from, uint64_t to)
{
	synthetic_set_time(&self, from);
	sluice_trace_post_begin(self.trace);
	sluice_trace_mark(self.trace, mark);
	synthetic_set_time(&self, to);
	sluice_trace_post_end(self.trace);
}

static void complete(struct sluice_trace_mark *mark)
{
	struct sluice_addr peer = synthetic_addr(self.job, 1);

	sluice_trace_complete(
		self.trace, mark,
		&(struct sluice_trace_message){ .kind = SLUICE_RECORD_RECV, .peer = &peer });
}

static void poll_at(uint64_t time, struct sluice_trace_mark *completing)
{
	synthetic_set_time(&self, time);
	sluice_trace_poll_begin(self.trace);
	if (completing)
		complete(completing);
	sluice_trace_poll_end(self.trace, false);
}

static uint64_t wait_of(size_t record)
{
	return file.records[record].event.wait_ns - SYNTHETIC_OPENED_NS;
}

static void spinning_is_one_wait_and_testing_is_not(void **state)
{
	struct sluice_trace_mark spun, tested;

	begin(*state, UINT64_MAX);
	post(&spun, 1000, 1320);
	post(&tested, 2000, 2000);
	for (uint64_t time = 50000; time < 70000; time += 1000)
		poll_at(time, NULL);
	/* The scheduler took the CPU for a while. */
	poll_at(3000000, &spun);
	for (uint64_t time = 4000000; time < 9000000; time += 100000)
		poll_at(time, NULL);
	poll_at(9000000, &tested);
	synthetic_close(&self);

	assert_int_equal(read_back(*state), 3);
	assert_int_equal(file.records[0].peer.rank, 1);
	assert_int_equal(file.records[1].event.post_ns, SYNTHETIC_OPENED_NS + 1000);
	assert_int_equal(file.records[1].event.call * SLUICE_TRACE_CALL_UNIT_NS, 320);
	assert_int_equal(file.records[1].event.done_ns, SYNTHETIC_OPENED_NS + 3000000);
	assert_int_equal(wait_of(1), 50000);
	assert_int_equal(wait_of(2), 9000000);
}

static void wavering_costs_are_recorded_only_when_they_move_far(void **state)
{
	begin(*state, UINT64_MAX);
	for (uint32_t i = 0; i < 100; i++) {
		self.costs.copy_ps_per_byte = 100 + i % 10;
		self.costs.bulk_ps_per_byte = i < 50 ? 40 : 120;
		synthetic_add(&self, (struct synthetic_end){ .sending = true, .peer = 1 });
	}
	synthetic_close(&self);
	assert_int_equal(read_back(*state), 102);
	assert_int_equal(file.records[51].peer.costs.bulk_ps_per_byte, 120);
}

static void a_save_leaves_a_whole_trace_and_a_later_poll_amends_it(void **state)
{
	struct sluice_trace_mark mark;

	begin(*state, UINT64_MAX);
	post(&mark, 1000, 1000);
	complete(&mark);
	sluice_trace_save(self.trace, &self.status);
	assert_int_equal(read_back(*state), 2);
	assert_int_equal(file.status.events, 2);
	assert_int_equal(file.records[1].event.wait_ns, 0);
	poll_at(7000, NULL);
	synthetic_close(&self);
	assert_int_equal(read_back(*state), 2);
	assert_int_equal(wait_of(1), 7000);
}

static void send_many(uint32_t count)
{
	for (uint32_t i = 0; i < count; i++)
		synthetic_add(
			&self,
			(struct synthetic_end){
				.sending = true, .peer = 1, .number = i, .post = i, .done = i });
}

static void the_size_is_bounded_and_counters_go_on(void **state)
{
	size_t records;

	begin(*state, 150000);
	send_many(5000);
	synthetic_close(&self);
	records = read_back(*state);
	assert_in_range(sizeof(file.status) + records * sizeof(*file.records), 149900, 150000);
	for (size_t i = 1; i < records; i++)
		assert_int_equal(file.records[i].event.number, i - 1);
	assert_int_equal(file.status.unrecorded, 5000 - (records - 1));
	assert_int_equal(sluice_status_counter(&file.status, "sends"), 5000);
}

static void a_limit_on_file_size_kills_nobody(void **state)
{
	struct rlimit usual, low;

	getrlimit(RLIMIT_FSIZE, &usual);
	low = (struct rlimit){ 20000, usual.rlim_max };
	setrlimit(RLIMIT_FSIZE, &low);
	self = (struct synthetic){ 0 };
	if (synthetic_open(&self, *state, 0, 0, UINT64_MAX)) {
		send_many(5000);
		synthetic_close(&self);
	}
	setrlimit(RLIMIT_FSIZE, &usual);
	assert_in_range(read_back(*state), 300, 322);
}

static void a_forked_child_writes_nothing(void **state)
{
	int status;

	begin(*state, UINT64_MAX);
	send_many(3);
	if (!fork()) {
		synthetic_close(&self);
		_exit(0);
	}
	wait(&status);
	assert_int_equal(read_back(*state), 0);
	synthetic_close(&self);
	assert_int_equal(read_back(*state), 4);
}

static void no_incarnation_is_written(void **state)
{
	/* SipHash-2-4 of nothing under a key of zeros. */
	assert_int_equal(sluice_status_id(&(struct sluice_addr){ 0 }), 0x1e924b9d737700d7);
	begin(*state, UINT64_MAX);
	send_many(3);
	synthetic_close(&self);
	read_back(*state);
	for (int rank = 0; rank < 2; rank++) {
		struct sluice_addr addr = synthetic_addr(self.job, rank);

		assert_null(memmem(&file, sizeof(file), &addr.incarnation, sizeof(uint64_t)));
	}
}

static void remember(const char *message)
{
	snprintf(logged, sizeof(logged), "%s", message);
}

static void a_bad_folder_is_named(void **state)
{
	self = (struct synthetic){ 0 };
	sluice_log_redirect(remember);
	assert_false(synthetic_open(&self, "no/such/folder", 0, 0, UINT64_MAX));
	assert_contains(logged, "no/such/folder: No such file");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		folder_test(spinning_is_one_wait_and_testing_is_not),
		folder_test(wavering_costs_are_recorded_only_when_they_move_far),
		folder_test(a_save_leaves_a_whole_trace_and_a_later_poll_amends_it),
		folder_test(the_size_is_bounded_and_counters_go_on),
		folder_test(a_limit_on_file_size_kills_nobody),
		folder_test(a_forked_child_writes_nothing),
		folder_test(no_incarnation_is_written),
		cmocka_unit_test(a_bad_folder_is_named),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
