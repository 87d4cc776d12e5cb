/* A shared-memory carrier that outlives more peers than it has rings. */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "shm_end.h"

#define PASSING (SHM_MAX_PEERS + 100)

static struct sluice_peer host, steady;

/* An envelope is the incarnation that it is meant for. */
static bool on_envelope(struct sluice_peer *end, const void *data, size_t len)
{
	assert_int_equal(len, sizeof(uint64_t));
	assert_memory_equal(data, &end->env.addr.incarnation, len);
	end->received++;
	return true;
}

static bool on_land(struct sluice_peer *end, uint32_t name, uint64_t offset, const void *data,
		    size_t len)
{
	return true;
}

static void open_end(struct sluice_peer *end)
{
	static const struct sluice_upcalls upcalls = { on_meet, on_envelope, on_land, on_lost };

	open_end_with(end, &upcalls);
}

static struct shm_route *greet(struct sluice_peer *from, const struct sluice_addr *to)
{
	struct sluice_route *route;

	assert_int_equal(from->carrier->ops->connect(from->carrier, to, &route), 0);
	route->peer = from;
	memcpy(route->ops->reserve(route, sizeof(uint64_t)), &to->incarnation, sizeof(uint64_t));
	route->ops->commit(route, sizeof(uint64_t), 0);
	return shm_route_of(route);
}

/* Returns the guest's route. A ring that still held an earlier guest's records would show. */
static struct shm_route *converse(struct sluice_peer *guest, int envelopes)
{
	int heard = host.received, guest_heard = guest->received;
	struct shm_route *route = greet(guest, &host.env.addr);

	pass(&host, SLUICE_MS);
	assert_int_equal(host.received, heard + 1);
	for (int i = 0; i < envelopes; i++)
		greet(&host, &guest->env.addr);
	pass(guest, SLUICE_MS);
	assert_int_equal(guest->received, guest_heard + envelopes);
	return route;
}

static int open_ends(void **state)
{
	sluice_log_redirect(ignore);
	sluice_settings_default(&settings);
	open_end(&host);
	open_end(&steady);
	return 0;
}

static int close_ends(void **state)
{
	close_end(&host);
	close_end(&steady);
	return 0;
}

/* Some quiet peers stay, so that the steady one must ring a bit that the passing ones share. */
static void peers_that_close_leave_their_rings_to_others(void **state)
{
	struct sluice_peer guest, quiet[5];
	struct shm_route *route;

	converse(&steady, 1);
	for (size_t i = 0; i < ARRAY_SIZE(quiet); i++) {
		open_end(&quiet[i]);
		converse(&quiet[i], 1);
	}
	for (int i = 0; i < PASSING; i++) {
		open_end(&guest);
		route = converse(&guest, 1 + i % 3);
		assert_int_equal(route->in.lines, shm_ring_lines(SHM_LARGEST_RING));
		assert_int_equal(route->out.lines, shm_ring_lines(SHM_LARGEST_RING));
		if (!(i % 5))
			converse(&steady, 1);
		close_end(&guest);
		pass(&host, SLUICE_MS);
		pass(&host, SLUICE_MS);
	}
	assert_int_equal(host.lost, PASSING);
	assert_int_equal(host.last_err, -ESHUTDOWN);
	for (size_t i = 0; i < ARRAY_SIZE(quiet); i++) {
		converse(&quiet[i], 1);
		close_end(&quiet[i]);
	}
}

static void peers_that_die_unnoticed_do_too(void **state)
{
	struct sluice_peer guest;

	for (int i = 0; i < PASSING; i++) {
		open_end(&guest);
		/* Without its ring, it cannot say that it closes. */
		converse(&guest, 1 + i % 3)->out.ring = NULL;
		close_end(&guest);
	}
	assert_in_range(host.lost, PASSING - 300, PASSING);
	assert_int_equal(host.last_err, -ECONNREFUSED);
}

static void on_done(struct sluice_bulk *bulk, int err)
{
}

static void a_peer_that_was_given_up_keeps_its_ring_and_pages_while_it_lives(void **state)
{
	static char payload[64 * SLUICE_KIB];
	struct shm *shm = shm_of_end(&host);
	struct sluice_layout layout;
	struct sluice_bulk bulk = { .layout = &layout, .len = sizeof(payload), .done = on_done };
	struct sluice_peer sleeper;
	struct shm_route *route;

	open_end(&sleeper);
	route = greet(&host, &sleeper.env.addr);
	sluice_layout_contiguous(&layout, payload, sizeof(payload));
	route->route.ops->send_bulk(&route->route, &bulk);
	route->route.ops->abandon(&route->route, -ETIMEDOUT);
	pass(&host, SLUICE_SECOND);
	assert_int_equal(host.lost, 1);

	converse(&steady, 2);
	pass(&sleeper, SLUICE_MS);
	assert_int_equal(sleeper.received, 1);
	assert_true(shm->free_page_count < SHM_PAGES);

	close_end(&sleeper);
	open_end(&sleeper);
	converse(&sleeper, 1);
	assert_int_equal(shm->free_page_count, SHM_PAGES);
	assert_int_equal(shm->holder_count, 2);
	assert_int_equal(__builtin_popcountll(shm->header->claimed[0]), 2);
	close_end(&sleeper);
}

/* The steady end's sockets stand in for those of every holder. */
static void a_peer_beyond_the_last_ring_is_heard_and_sees_us_live(void **state)
{
	struct sluice_addr holder = steady.env.addr;
	struct sluice_peer late;
	struct sluice_route *route;

	for (int i = 0; i < SHM_MAX_PEERS; i++) {
		holder.incarnation = ++incarnations;
		greet(&host, &holder);
		pass(&steady, 0);
	}
	open_end(&late);
	assert_true(hide_segment(&late.env.addr));
	assert_int_equal(host.carrier->ops->connect(host.carrier, &late.env.addr, &route),
			 -EHOSTUNREACH);
	route = &converse(&late, 0)->route;
	for (int second = 0; second < 2 * settings.timeout_s; second++) {
		pass(&host, SLUICE_SECOND);
		pass(&late, SLUICE_SECOND);
		route->ops->expect(route);
	}
	assert_int_equal(late.lost, 0);
	close_end(&late);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		story(peers_that_close_leave_their_rings_to_others),
		story(peers_that_die_unnoticed_do_too),
		story(a_peer_that_was_given_up_keeps_its_ring_and_pages_while_it_lives),
		story(a_peer_beyond_the_last_ring_is_heard_and_sees_us_live),
	};
	int failed = cmocka_run_group_tests_name("through /proc", tests, NULL, NULL);

	by_socket = true;
	return failed + cmocka_run_group_tests_name("by socket", tests, NULL, NULL);
}
