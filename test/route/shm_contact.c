/* First contact on shared memory: what it costs, and what survives each way of making it. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/inotify.h>
#include <sys/socket.h>

#include "../lib/pattern.h"
#include "shm_end.h"

/* More than a full node has. */
#define MANY 200

static struct sluice_peer near, far;
static char payload[64 * SLUICE_KIB];
static int connections;

int __real_connect(int fd, const struct sockaddr *name, socklen_t len);
int __wrap_connect(int fd, const struct sockaddr *name, socklen_t len);

int __wrap_connect(int fd, const struct sockaddr *name, socklen_t len)
{
	connections++;
	return __real_connect(fd, name, len);
}

static bool on_envelope(struct sluice_peer *end, const void *data, size_t len)
{
	assert_memory_equal(data, &end->env.addr.incarnation, sizeof(uint64_t));
	end->received++;
	return true;
}

static bool on_land(struct sluice_peer *end, uint32_t name, uint64_t offset, const void *data,
		    size_t len)
{
	assert_memory_equal(data, payload + offset, len);
	end->landed += len;
	return true;
}

static void on_done(struct sluice_bulk *bulk, int err)
{
	assert_int_equal(err, 0);
}

static void open_end(struct sluice_peer *end)
{
	static const struct sluice_upcalls upcalls = { on_meet, on_envelope, on_land, on_lost };

	open_end_with(end, &upcalls);
	end->carrier->ops->arm(end->carrier, SLUICE_WAKE_UPS);
}

static bool readable(int fd)
{
	return poll(&(struct pollfd){ fd, POLLIN, 0 }, 1, 0) > 0;
}

static struct shm_route *greet(struct sluice_peer *from, const struct sluice_peer *to)
{
	struct sluice_route *route;

	assert_int_equal(from->carrier->ops->connect(from->carrier, &to->env.addr, &route), 0);
	route->peer = from;
	memcpy(route->ops->reserve(route, sizeof(uint64_t)), &to->env.addr.incarnation,
	       sizeof(uint64_t));
	assert_true(route->ops->commit(route, sizeof(uint64_t), SLUICE_COMMIT_COMPLETES));
	return shm_route_of(route);
}

static void send_payload(struct shm_route *route)
{
	static struct sluice_layout layout;
	static struct sluice_bulk bulk;

	sluice_layout_contiguous(&layout, payload, sizeof(payload));
	bulk = (struct sluice_bulk){ .layout = &layout, .len = sizeof(payload), .done = on_done };
	route->route.ops->send_bulk(&route->route, &bulk);
	assert_int_equal(bulk.sent, sizeof(payload));
}

static int open_ends(void **state)
{
	sluice_settings_default(&settings);
	fill(payload, sizeof(payload), 1);
	open_end(&near);
	open_end(&far);
	connections = 0;
	return 0;
}

static int close_ends(void **state)
{
	close_end(&near);
	close_end(&far);
	return 0;
}

static void neighbours_meet_with_no_connection_and_no_wake_up(void **state)
{
	struct shm_route *route = greet(&near, &far);

	poll_after(&far, 0, false);
	assert_int_equal(far.received, 1);
	greet(&far, &near);
	poll_after(&near, 0, false);
	assert_int_equal(near.received, 1);
	send_payload(route);
	pass(&far, 0);
	assert_int_equal(far.landed, sizeof(payload));
	assert_int_equal(connections, 0);
	assert_false(readable(near.carrier->fds[0]) || readable(far.carrier->fds[0]));
}

static void a_reader_that_sleeps_is_woken_by_the_first_message(void **state)
{
	far.carrier->ops->arm(far.carrier, SLUICE_ALL_EVENTS);
	greet(&near, &far);
	assert_true(readable(far.carrier->fds[0]));
}

static void first_messages_outlive_their_writer(void **state)
{
	for (int hidden = 0; hidden < 2; hidden++) {
		assert_true(!hidden || hide_segment(&far.env.addr));
		send_payload(greet(&near, &far));
		close_end(&near);
		for (int i = 0; i < 10; i++)
			poll_after(&far, SLUICE_MS, hidden);
		assert_int_equal(far.received, 1);
		assert_int_equal(far.landed, sizeof(payload));
		assert_int_equal(far.last_err, -ESHUTDOWN);
		close_end(&far);
		open_ends(state);
	}
}

static void a_hidden_endpoint_still_gives_its_peer_the_doorbell(void **state)
{
	for (int hidden_first = 0; hidden_first < 2; hidden_first++) {
		assert_true(hide_segment(&(hidden_first ? &near : &far)->env.addr));
		greet(&near, &far);
		for (int i = 0; i < 2; i++) {
			pass(&far, SLUICE_MS);
			pass(&near, SLUICE_MS);
		}
		assert_int_equal(far.received, 1);
		assert_true(greet(&near, &far)->in.ring->can_ring);
		assert_true(greet(&far, &near)->in.ring->can_ring);
		close_ends(state);
		open_ends(state);
	}
}

static void rings_beyond_the_first_mapping_work(void **state)
{
	static struct sluice_peer writers[MANY];

	for (int i = 0; i < MANY; i++) {
		open_end(&writers[i]);
		assert_int_equal(greet(&writers[i], &far)->out.own_mapping, i >= SHM_LARGE_RINGS);
	}
	far.mute = true;
	poll_after(&far, 0, false);
	assert_int_equal(far.received, MANY);
	for (int i = 0; i < MANY; i++)
		close_end(&writers[i]);
}

/* As when the peer's pid, in our PID namespace, is a process that has another file there. */
static void a_file_that_is_not_a_segment_is_never_opened(void **state)
{
	struct shm *shm = shm_of_end(&far);
	int watcher = inotify_init1(0), file = open("/dev/shm", O_TMPFILE | O_RDWR, 0600);
	char path[32];

	assert_int_equal(dup2(file, shm->memfd), shm->memfd);
	sprintf(path, "/proc/self/fd/%d", file);
	assert_true(inotify_add_watch(watcher, path, IN_OPEN) >= 0);
	greet(&near, &far);
	assert_false(readable(watcher));
	far.mute = true;
	pass(&far, 0);
	assert_int_equal(far.received, 1);
	close(file);
	close(watcher);
}

static void the_segment_of_another_endpoint_is_left_alone(void **state)
{
	struct shm *shm = shm_of_end(&far);

	shm->header->owner.incarnation++;
	assert_null(greet(&near, &far)->header);
	assert_int_equal(shm->header->claimed[0], 0);
	pass(&far, 0);
	assert_int_equal(far.received, 1);
}

/* With its descriptor gone, only the earlier mapping leads to the reader. */
static void a_prepared_peer_is_met_without_opening_anything(void **state)
{
	struct shm *shm = shm_of_end(&far);

	near.carrier->ops->prepare(near.carrier, &far.env.addr);
	assert_int_equal(shm->header->claimed[0], 0);
	assert_true(near.carrier->idle);
	if (madvise(shm->header, SHM_PAGE, MADV_POPULATE_WRITE))
		skip();
	close(shm->memfd);
	shm->memfd = -1;
	greet(&near, &far);
	poll_after(&far, 0, false);
	assert_int_equal(far.received, 1);
	assert_int_equal(connections, 0);
}

/* These writers are in one process, so they all prefer the same small ring. */
static void a_prepared_small_ring_serves_one_writer(void **state)
{
	static struct sluice_peer writers[SHM_LARGE_RINGS + 2];
	struct shm *shm = shm_of_end(&far);

	if (madvise(shm->header, SHM_PAGE, MADV_POPULATE_WRITE) || getpagesize() != SHM_PAGE)
		skip();
	for (size_t i = 0; i < ARRAY_SIZE(writers); i++) {
		struct shm_ring *prepared;

		open_end(&writers[i]);
		writers[i].carrier->ops->prepare(writers[i].carrier, &far.env.addr);
		prepared = sluice_shm_route(shm_of_end(&writers[i]), &far.env.addr)->prepared;
		assert_non_null(prepared);
		assert_int_equal(greet(&writers[i], &far)->out.ring == prepared,
				 i == SHM_LARGE_RINGS);
	}
	far.mute = true;
	poll_after(&far, 0, false);
	assert_int_equal(far.received, ARRAY_SIZE(writers));
	assert_int_equal(connections, 0);
	for (size_t i = 0; i < ARRAY_SIZE(writers); i++)
		close_end(&writers[i]);
}

static void a_prepared_peer_that_has_gone_is_unreachable(void **state)
{
	for (int killed = 0; killed < 2; killed++) {
		struct sluice_route *route;
		struct shm_route *prepared;

		near.carrier->ops->prepare(near.carrier, &far.env.addr);
		prepared = sluice_shm_route(shm_of_end(&near), &far.env.addr);
		close_end(&far);
		if (killed) {
			prepared->header->closed = false;
			near.env.clock.now_ns += 2 * SLUICE_SECOND;
		}
		assert_int_equal(near.carrier->ops->connect(near.carrier, &far.env.addr, &route),
				 -EHOSTUNREACH);
		open_end(&far);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		story(neighbours_meet_with_no_connection_and_no_wake_up),
		story(a_reader_that_sleeps_is_woken_by_the_first_message),
		story(first_messages_outlive_their_writer),
		story(a_hidden_endpoint_still_gives_its_peer_the_doorbell),
		story(rings_beyond_the_first_mapping_work),
		story(a_file_that_is_not_a_segment_is_never_opened),
		story(the_segment_of_another_endpoint_is_left_alone),
		story(a_prepared_peer_is_met_without_opening_anything),
		story(a_prepared_small_ring_serves_one_writer),
		story(a_prepared_peer_that_has_gone_is_unreachable),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
