/* A busy pair gets a large ring, however late it met. */
#include <errno.h>

#include "base/log.h"
#include "shm_end.h"

#define READERS (SHM_SPARE_RINGS + 2)
#define LEN 500
/* Envelopes of LEN bytes that only a large ring holds. */
#define BURST 50

static struct sluice_peer writer, readers[READERS];

static bool on_envelope(struct sluice_peer *end, const void *data, size_t len)
{
	assert_memory_equal(data, &end->received, sizeof(end->received));
	end->received++;
	return true;
}

/* Its larger rings are taken, as if by earlier peers. */
static void open_end(struct sluice_peer *end)
{
	static const struct sluice_upcalls upcalls = { on_meet, on_envelope, NULL, on_lost };

	open_end_with(end, &upcalls);
	shm_of_end(end)->header->claimed[0] = UINT64_MAX;
}

/* Returns how many envelopes the route took. */
static int offer(struct sluice_peer *reader, int count, size_t len)
{
	struct sluice_route *route = &reader->route->route;

	for (int i = 0; i < count; i++) {
		char *body = route->ops->reserve(route, len);

		memset(body, 1, len);
		memcpy(body, &reader->sent, sizeof(reader->sent));
		if (!route->ops->commit(route, len, SLUICE_COMMIT_COMPLETES))
			return i;
		reader->sent++;
	}
	return count;
}

static void drain(struct sluice_peer *reader)
{
	for (int i = 0; i < 3; i++)
		pass(reader, 0);
	assert_int_equal(reader->received, reader->sent);
}

/* Whether a burst fits, after one that shows the need. */
static bool takes_burst(struct sluice_peer *reader)
{
	int taken = 0;

	for (int i = 0; i < 2; i++) {
		taken = offer(reader, BURST, LEN);
		drain(reader);
	}
	return taken == BURST;
}

static int open_ends(void **state)
{
	sluice_log_redirect(ignore);
	sluice_settings_default(&settings);
	open_end(&writer);
	for (struct sluice_peer *reader = readers; reader < readers + READERS; reader++) {
		struct sluice_route *route;

		open_end(reader);
		assert_int_equal(
			writer.carrier->ops->connect(writer.carrier, &reader->env.addr, &route), 0);
		route->peer = &writer;
		reader->route = shm_route_of(route);
		assert_int_equal(reader->route->out.lines, shm_ring_lines(SHM_SMALLEST_RING));
	}
	return 0;
}

static int close_ends(void **state)
{
	close_end(&writer);
	for (int i = 0; i < READERS; i++)
		close_end(&readers[i]);
	return 0;
}

static void lend_all(void)
{
	for (int i = 0; i < SHM_SPARE_RINGS; i++)
		assert_true(takes_burst(&readers[i]));
}

static void a_first_burst_needs_no_help_and_outlives_its_writer(void **state)
{
	assert_int_equal(offer(readers, BURST, LEN), BURST);
	close_end(&writer);
	drain(readers);
	pass(readers, SLUICE_SECOND);
	pass(readers, SLUICE_SECOND);
	assert_int_equal(readers->last_err, -ESHUTDOWN);
}

static void a_ring_that_is_full_to_its_last_line_moves_later(void **state)
{
	assert_int_equal(offer(readers, 400, 8), shm_ring_lines(SHM_SMALLEST_RING));
	drain(readers);
	assert_int_equal(offer(readers, 400, 8), 400);
	drain(readers);
}

static void spares_follow_the_traffic(void **state)
{
	lend_all();
	assert_false(takes_burst(&readers[READERS - 1]));
	for (int turn = SHM_SPARE_RINGS; turn < 50; turn++) {
		struct sluice_peer *busy = &readers[turn * 7 % READERS];

		pass(&writer, SLUICE_SECOND);
		takes_burst(busy);
		for (int i = 0; i < READERS; i++) {
			assert_int_equal(offer(&readers[i], 1, LEN), 1);
			pass(&readers[i], SLUICE_SECOND);
			drain(&readers[i]);
		}
		assert_true(takes_burst(busy));
	}
}

static void a_stopped_reader_keeps_its_spare(void **state)
{
	lend_all();
	for (int i = 0; i < SHM_SPARE_RINGS; i++)
		assert_int_equal(offer(&readers[i], i % 2, LEN), i % 2);
	for (int i = 0; i < 20; i++) {
		pass(&writer, SLUICE_SECOND);
		assert_false(takes_burst(&readers[READERS - 1]));
	}
	for (int i = 0; i < SHM_SPARE_RINGS; i++)
		drain(&readers[i]);
	assert_true(takes_burst(&readers[READERS - 1]));
}

static void a_reader_that_closes_frees_its_spare(void **state)
{
	lend_all();
	pass(&writer, 0);
	close_end(readers);
	for (int i = 0; i < 3; i++)
		pass(&writer, SLUICE_MS);
	assert_true(takes_burst(&readers[READERS - 1]));
}

static void bulk_left(struct sluice_bulk *bulk, int err)
{
	assert_int_equal(err, 0);
}

/* Such an error may come from the reader's network link, while it still reads its ring. */
static void a_reader_that_lives_keeps_its_pages_when_its_route_ends(void **state)
{
	static char payload[2 * SHM_PAGE];
	struct sluice_route *route = &readers->route->route;
	struct sluice_layout layout;
	struct sluice_bulk bulk = { .layout = &layout, .len = sizeof(payload), .done = bulk_left };

	sluice_layout_contiguous(&layout, payload, sizeof(payload));
	route->ops->send_bulk(route, &bulk);
	route->ops->abandon(route, -ESHUTDOWN);
	for (int i = 0; i < 3; i++)
		pass(&writer, SLUICE_MS);
	assert_int_equal(writer.lost, 1);
	assert_int_equal(shm_of_end(&writer)->free_page_count, SHM_PAGES - 2);
}

static void a_move_to_another_readers_spare_is_refused(void **state)
{
	assert_true(takes_burst(&readers[1]));
	assert_int_equal(offer(readers, BURST, LEN), BURST);
	for (uint32_t line = 0; line < readers->route->out.home_line; line++) {
		union shm_tag tag = { .word = *shm_tag_at(readers->route->out.home, line) };

		if (tag.type == SHM_MOVE)
			*shm_body_at(readers->route->out.home, line) = 0;
	}
	for (int i = 0; i < 3; i++)
		pass(readers, SLUICE_MS);
	assert_int_equal(readers->last_err, -EIO);
	assert_true(takes_burst(&readers[1]));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		story(a_first_burst_needs_no_help_and_outlives_its_writer),
		story(a_ring_that_is_full_to_its_last_line_moves_later),
		story(spares_follow_the_traffic),
		story(a_stopped_reader_keeps_its_spare),
		story(a_reader_that_closes_frees_its_spare),
		story(a_reader_that_lives_keeps_its_pages_when_its_route_ends),
		story(a_move_to_another_readers_spare_is_refused),
	};
	int failed = cmocka_run_group_tests_name("through /proc", tests, NULL, NULL);

	by_socket = true;
	return failed + cmocka_run_group_tests_name("by socket", tests, NULL, NULL);
}
