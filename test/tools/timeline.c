/* Pairing, clocks, the summary and the tuner, on traces whose truth is known. */
#include "snapshot/timeline.h"

#include <glob.h>
#include <unistd.h>

#include "../lib/folder.h"
#include "../lib/synthetic.h"
#include "report/activity.h"
#include "tune/search.h"

#define US SLUICE_US

static struct synthetic ranks[3];
static struct sluice_timeline timeline;

static void begin(const char *folder, int count)
{
	for (int rank = 0; rank < count; rank++)
		assert_true(synthetic_open(&ranks[rank], folder, rank, rank, UINT64_MAX));
}

static void finish(const char *folder, int count)
{
	for (int rank = 0; rank < count; rank++)
		synthetic_close(&ranks[rank]);
	memset(ranks, 0, sizeof(ranks));
	sluice_timeline_free(&timeline);
	assert_true(sluice_timeline_load(&timeline, folder));
}

/* Each end's three times: post, wait and done. */
static void transfer(int from, int to, struct synthetic_end message, const uint64_t send[3],
		     const uint64_t recv[3])
{
	for (int sending = 0; sending < 2; sending++) {
		const uint64_t *times = sending ? send : recv;

		message.sending = sending;
		message.peer = sending ? to : from;
		message.post = times[0];
		message.wait = times[1];
		message.done = times[2];
		synthetic_add(&ranks[sending ? from : to], message);
	}
}

#define AT(base, post, wait, done) \
	((const uint64_t[]){ (base) + (post), (wait) ? (base) + (wait) : 0, (base) + (done) })

static void messages_pair_by_number_in_any_order(void **state)
{
	static const uint32_t received[] = { 1, UINT32_MAX, 0, 7 };
	struct synthetic_end end = { .len = 8 };

	begin(*state, 2);
	for (uint32_t i = 0; i < 4; i++) {
		end.sending = true;
		end.peer = 1;
		end.tag = end.number = i - 1;
		synthetic_add(&ranks[0], end);
		end.sending = false;
		end.peer = 0;
		end.tag = end.number = received[i];
		synthetic_add(&ranks[1], end);
	}
	finish(*state, 2);
	assert_int_equal(timeline.pairs, 3);
	for (uint32_t i = 0; i < timeline.count; i++) {
		const struct sluice_end *own = &timeline.ends[i];

		if (own->tag == 2 || own->tag == 7) {
			assert_int_equal(own->partner, SLUICE_UNPAIRED);
		} else {
			assert_int_equal(timeline.ends[own->partner].tag, own->tag);
			assert_int_equal(timeline.ends[own->partner].partner, i);
		}
	}
}

static void offset_and_drifting_clocks_are_corrected(void **state)
{
	ranks[1].clock_error_ns = -3 * (int64_t)SLUICE_SECOND;
	ranks[1].drift = 50e-6;
	ranks[2].clock_error_ns = 7 * SLUICE_MS;
	ranks[2].drift = -20e-6;
	begin(*state, 3);
	for (uint32_t step = 0; step < 2000; step++) {
		for (int hop = 0; hop < 4; hop++) {
			static const int path[] = { 0, 1, 2, 1, 0 };
			uint64_t base = step * 50 * SLUICE_MS + (uint64_t)hop * 100 * US;

			transfer(path[hop], path[hop + 1], (struct synthetic_end){ .number = step },
				 AT(base, US, 0, US), AT(base, 0, 1, 6 * US));
		}
	}
	finish(*state, 3);
	assert_int_equal(timeline.pairs, 8000);
	/* By the end the clocks have drifted 7 ms apart. */
	for (size_t i = 0; i < timeline.count; i++) {
		const struct sluice_end *end = &timeline.ends[i];

		if (end->sending)
			assert_true(llabs(timeline.ends[end->partner].done - end->post - 5000) <
				    4000);
	}
}

static void waiting_is_put_down_to_its_cause(void **state)
{
	struct sluice_summary summary;

	for (int rank = 0; rank < 2; rank++)
		assert_true(synthetic_open(&ranks[rank], *state, rank, 0, UINT64_MAX));
	transfer(0, 1, (struct synthetic_end){ .number = 0 }, AT(0, 110, 0, 110),
		 AT(0, 0, 10, 117));
	transfer(0, 1, (struct synthetic_end){ .number = 1, .len = 5 }, AT(1000, 0, 10, 263),
		 AT(1000, 210, 260, 262));
	finish(*state, 2);
	sluice_summary_make(&summary, &timeline);
	assert_int_equal(summary.spent_ns[SLUICE_LATE_SENDER], 100);
	assert_int_equal(summary.spent_ns[SLUICE_LATE_RECEIVER], 200);
	assert_int_equal(summary.spent_ns[SLUICE_BUSY_PEER], 50);
	assert_int_equal(summary.spent_ns[SLUICE_TRANSFER], 7 + 3 + 2);
	assert_int_equal(summary.processes[0].caused_ns, 100);
	assert_int_equal(summary.by_size[3].bytes, 5);
	sluice_summary_free(&summary);
}

static void the_timeline_has_each_wait_in_its_place(void **state)
{
	struct sluice_activity_grid grid;

	for (int rank = 0; rank < 2; rank++)
		assert_true(synthetic_open(&ranks[rank], *state, rank, 0, UINT64_MAX));
	transfer(0, 1, (struct synthetic_end){ .len = 5 }, AT(1000, 0, 10, 263),
		 AT(1000, 210, 260, 262));
	transfer(0, 1, (struct synthetic_end){ .number = 1 }, AT(1000, 400, 0, 400),
		 AT(1000, 300, 310, 500));
	finish(*state, 2);
	timeline.job.members[0].status.unrecorded = 1;
	sluice_activity_make(&grid, &timeline);
	assert_int_equal(grid.bin_ns, 1);
	assert_int_equal(grid.bins, 501);
	for (size_t ns = 0; ns < grid.bins; ns++) {
		const double *sender = grid.spent_ns[ns], *receiver = grid.spent_ns[grid.bins + ns];

		assert_int_equal(sender[SLUICE_LATE_RECEIVER], ns >= 10 && ns < 210);
		assert_int_equal(sender[SLUICE_BUSY_PEER], ns >= 210 && ns < 260);
		assert_int_equal(sender[SLUICE_TRANSFER], ns >= 260 && ns < 263);
		assert_int_equal(sender[SLUICE_UNRECORDED], ns >= 400);
		assert_int_equal(receiver[SLUICE_LATE_SENDER], ns >= 310 && ns < 400);
		assert_int_equal(receiver[SLUICE_UNRECORDED], 0);
		assert_int_equal(grid.bytes[ns], ns == 263 ? 5 : 0);
	}
	sluice_activity_free(&grid);
}

/*
 * Rank 0 sends by `read` to a receiver that is 400 us late, computes for `after`, and then hears
 * from it. The receiver computes 500 us after its receive.
 */
static struct sluice_forecast tune_late_receiver(const char *folder, uint64_t after, bool confirmed,
						 int *protocol)
{
	struct synthetic_end big = { .tag = 1, .len = 200000, .protocol = SLUICE_READ };
	struct sluice_classes classes;
	struct sluice_forecast forecast;
	uint64_t period = sluice_max(after, 501 * US) + 424 * US;

	big.confirmed = confirmed;
	for (int rank = 0; rank < 2; rank++)
		assert_true(synthetic_open(&ranks[rank], folder, rank, 0, UINT64_MAX));
	for (uint32_t step = 0; step < 100; step++) {
		uint64_t base = step * period, back = 422 * US + after;

		big.number = 2 * step;
		transfer(0, 1, big, AT(base, 0, 1, 422 * US),
			 AT(base, 400 * US, 400 * US + 1, 421 * US));
		transfer(1, 0, (struct synthetic_end){ .number = step },
			 AT(base, 921 * US, 0, 921 * US), AT(base, back, back + 1, period - US));
		transfer(0, 1, (struct synthetic_end){ .number = 2 * step + 1 },
			 AT(base, period - US, 0, period - US),
			 AT(base, 922 * US, 923 * US, period));
	}
	finish(folder, 2);
	sluice_classes_make(&classes, &timeline);
	forecast = sluice_tune_search(&classes, 1);
	*protocol = classes.classes[sluice_classes_find(&classes, timeline.ends)].rule.protocol;
	sluice_classes_free(&classes);
	assert_in_range(forecast.replayed_ns, forecast.traced_ns * 0.95, forecast.traced_ns * 1.05);
	return forecast;
}

static void a_sender_with_work_to_do_is_freed(void **state)
{
	int protocol;
	struct sluice_forecast forecast = tune_late_receiver(*state, 900 * US, false, &protocol);

	assert_int_equal(protocol, SLUICE_HYBRID);
	assert_true(sluice_forecast_gain(&forecast, forecast.replayed_ns) > 0.9);
}

static void a_sender_that_would_only_wait_elsewhere_is_left_alone(void **state)
{
	int protocol;
	struct sluice_forecast forecast = tune_late_receiver(*state, 10 * US, false, &protocol);

	assert_int_equal(protocol, SLUICE_UNSET);
	assert_true(forecast.tuned_ns == forecast.replayed_ns);
}

static void a_send_that_must_be_confirmed_gets_no_copy(void **state)
{
	int protocol;

	tune_late_receiver(*state, 900 * US, true, &protocol);
	assert_int_not_equal(protocol, SLUICE_HYBRID);
}

/* The route says that 60,000 bytes take 6 us, and each send takes 24. */
static void a_slow_machine_is_modelled_at_its_own_pace(void **state)
{
	struct synthetic_end big = { .len = 60000, .protocol = SLUICE_EAGER };
	struct sluice_classes classes;
	struct sluice_forecast forecast;

	for (int rank = 0; rank < 2; rank++)
		assert_true(synthetic_open(&ranks[rank], *state, rank, 0, UINT64_MAX));
	for (big.number = 0; big.number < 100; big.number++) {
		uint64_t base = 100 * US * big.number;

		transfer(0, 1, big, AT(base, 0, 0, 24 * US), AT(base, 0, 1, 25 * US));
	}
	finish(*state, 2);
	sluice_classes_make(&classes, &timeline);
	forecast = sluice_tune_search(&classes, 1);
	sluice_classes_free(&classes);
	assert_in_range(forecast.replayed_ns, forecast.traced_ns * 0.9, forecast.traced_ns * 1.1);
}

static void damaged_records_crash_nothing(void **state)
{
	SLUICE_AUTO_FREE char *pattern = sluice_format("%s/rank1-*", (char *)*state);
	unsigned int seed = 1, loaded = 0;
	glob_t found;
	FILE *file;
	int protocol;

	tune_late_receiver(*state, 900 * US, false, &protocol);
	assert_int_equal(glob(pattern, 0, NULL, &found), 0);
	file = fopen(found.gl_pathv[0], "r+");
	for (int round = 0; round < 300; round++) {
		long place =
			rand_r(&seed) % 200 + (round % 3 ? 4560 + rand_r(&seed) % 2 * 14000 : 16);
		struct sluice_summary summary;
		struct sluice_classes classes;
		uint8_t old, new = (uint8_t)rand_r(&seed);

		assert_int_equal(pread(fileno(file), &old, 1, place), 1);
		assert_int_equal(pwrite(fileno(file), &new, 1, place), 1);
		sluice_timeline_free(&timeline);
		if (sluice_timeline_load(&timeline, *state)) {
			loaded++;
			sluice_summary_make(&summary, &timeline);
			assert_true(summary.inside_ns > 0);
			sluice_summary_free(&summary);
			sluice_classes_make(&classes, &timeline);
			sluice_tune_search(&classes, 1);
			sluice_classes_free(&classes);
		}
		assert_int_equal(pwrite(fileno(file), &old, 1, place), 1);
	}
	assert_in_range(loaded, 200, 299);
	fclose(file);
	globfree(&found);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		folder_test(messages_pair_by_number_in_any_order),
		folder_test(offset_and_drifting_clocks_are_corrected),
		folder_test(waiting_is_put_down_to_its_cause),
		folder_test(the_timeline_has_each_wait_in_its_place),
		folder_test(a_sender_with_work_to_do_is_freed),
		folder_test(a_sender_that_would_only_wait_elsewhere_is_left_alone),
		folder_test(a_send_that_must_be_confirmed_gets_no_copy),
		folder_test(a_slow_machine_is_modelled_at_its_own_pace),
		folder_test(damaged_records_crash_nothing),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
