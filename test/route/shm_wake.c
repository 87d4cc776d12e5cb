/* Who wakes whom on shared memory, with no thread and by a clock that the test moves. */
#include <poll.h>
#include <unistd.h>

#include "../lib/clock.h"
#include "../lib/segment.h"
#include "../lib/unit.h"
#include "route/shm/internal.h"

/* The route only passes this type on, so here it is one end. */
struct sluice_peer {
	struct sluice_env env;
	struct sluice_watchdog watchdog;
	struct sluice_carrier *carrier;
	struct sluice_route *route;
	size_t envelopes, landed;
};

static struct sluice_peer writer, reader;
static struct sluice_settings settings;
static bool by_socket;
static char payload[2 * SLUICE_MIB];

static bool on_meet(void *owner, struct sluice_route *route)
{
	route->peer = owner;
	return true;
}

static bool on_envelope(struct sluice_peer *end, const void *data, size_t len)
{
	end->envelopes++;
	return true;
}

static bool on_land(struct sluice_peer *end, uint32_t name, uint64_t offset, const void *data,
		    size_t len)
{
	end->landed += len;
	return true;
}

static void on_done(struct sluice_bulk *bulk, int err)
{
}

static void open_end(struct sluice_peer *end, uint64_t incarnation)
{
	static const struct sluice_upcalls upcalls = { on_meet, on_envelope, on_land, NULL };

	*end = (struct sluice_peer){
		.env = { .settings = &settings,
			 .clock.read = read_still_clock,
			 .watchdog = &end->watchdog,
			 .addr = { SLUICE_WIRE_VERSION, .incarnation = incarnation,
				   .pid = getpid() } },
		.watchdog.due_ns = SLUICE_NEVER,
	};
	assert_int_equal(sluice_shm_open(&end->env, &end->carrier), 0);
	assert_true(!by_socket || hide_segment(&end->env.addr));
	end->carrier->up = &upcalls;
	end->carrier->owner = end;
}

/* Whether its progress thread would wake. It is then armed again. */
static bool woken(struct sluice_peer *end)
{
	bool ready = poll(&(struct pollfd){ end->carrier->fds[0], POLLIN, 0 }, 1, 0) > 0;

	end->carrier->ops->arm(end->carrier, SLUICE_WAKE_UPS);
	return ready;
}

static void poll_for(struct sluice_peer *end, int microseconds)
{
	while (microseconds--) {
		end->env.clock.now_ns += SLUICE_US;
		end->carrier->ops->poll(end->carrier, false);
	}
}

static void join(struct sluice_peer *from, struct sluice_peer *to)
{
	assert_int_equal(from->carrier->ops->connect(from->carrier, &to->env.addr, &from->route),
			 0);
	from->route->peer = from;
	assert_int_equal(woken(to), by_socket);
	to->carrier->ops->poll(to->carrier, true);
}

static bool say(size_t len, unsigned int flags)
{
	memset(writer.route->ops->reserve(writer.route, len), 1, len);
	return writer.route->ops->commit(writer.route, len, flags);
}

static int meet(void **state)
{
	sluice_settings_default(&settings);
	open_end(&writer, 1);
	open_end(&reader, 2);
	assert_false(woken(&writer) || woken(&reader));
	join(&writer, &reader);
	join(&reader, &writer);
	return 0;
}

static int part(void **state)
{
	writer.carrier->ops->close(writer.carrier);
	reader.carrier->ops->close(reader.carrier);
	return 0;
}

static void a_message_that_nobody_waits_for_disturbs_nobody(void **state)
{
	assert_true(say(8, SLUICE_COMMIT_COMPLETES));
	poll_for(&writer, 5000);
	assert_false(woken(&reader));
	assert_true(writer.watchdog.due_ns == SLUICE_NEVER);
}

static void a_reader_that_polls_is_never_woken(void **state)
{
	for (int i = 0; i < 100; i++) {
		assert_true(say(8, SLUICE_COMMIT_AWAITED));
		poll_for(&writer, 10);
		poll_for(&reader, 1);
	}
	poll_for(&writer, 5000);
	assert_false(woken(&reader));
}

static void a_reader_that_is_awaited_is_woken_once(void **state)
{
	assert_true(say(8, SLUICE_COMMIT_AWAITED));
	assert_true(writer.watchdog.due_ns <= SLUICE_GRACE_TRANSFER_NS);
	poll_for(&writer, 100);
	assert_true(woken(&reader));
	poll_for(&writer, 5000);
	assert_false(woken(&reader));
}

static void a_send_completes_only_where_the_reader_can_take_it(void **state)
{
	size_t accepted = 0;

	while (say(512, SLUICE_COMMIT_COMPLETES))
		accepted++;
	poll_for(&writer, 100);
	assert_true(woken(&reader));
	/* One poll after a quiet spell, with no help from the writer. */
	reader.env.catching_up = true;
	poll_for(&reader, 1);
	assert_true(accepted > 0);
	assert_int_equal(reader.envelopes, accepted);
	assert_true(say(512, SLUICE_COMMIT_COMPLETES));
}

static void a_writer_that_leaves_in_mid_transfer_is_woken(void **state)
{
	struct sluice_layout layout;
	struct sluice_bulk bulk = { .layout = &layout, .len = sizeof(payload), .done = on_done };

	sluice_layout_contiguous(&layout, payload, sizeof(payload));
	writer.route->ops->send_bulk(writer.route, &bulk);
	for (poll_for(&reader, 200); reader.landed < sizeof(payload); poll_for(&reader, 200)) {
		assert_true(woken(&writer));
		writer.carrier->ops->poll(writer.carrier, true);
	}
	poll_for(&reader, 5000);
	assert_false(woken(&writer));
}

static void a_reader_that_is_stopped_in_a_copy_lets_its_writer_sleep(void **state)
{
	assert_true(say(8, SLUICE_COMMIT_AWAITED));
	atomic_store(&shm_of(shm_route_of(reader.route))->header->copying, true);
	poll_for(&writer, 500);
	assert_false(woken(&reader));
	poll_for(&writer, 5000);
	assert_true(woken(&reader));
	assert_true(writer.carrier->ops->arm(writer.carrier, SLUICE_WAKE_UPS) == SLUICE_NEVER);
}

#define story(test) cmocka_unit_test_setup_teardown(test, meet, part)

int main(void)
{
	const struct CMUnitTest tests[] = {
		story(a_message_that_nobody_waits_for_disturbs_nobody),
		story(a_reader_that_polls_is_never_woken),
		story(a_reader_that_is_awaited_is_woken_once),
		story(a_reader_that_is_stopped_in_a_copy_lets_its_writer_sleep),
		story(a_send_completes_only_where_the_reader_can_take_it),
		story(a_writer_that_leaves_in_mid_transfer_is_woken),
	};
	int failed = cmocka_run_group_tests_name("through /proc", tests, NULL, NULL);

	by_socket = true;
	return failed + cmocka_run_group_tests_name("by socket", tests, NULL, NULL);
}
