/* How the shared-memory route judges a peer that says nothing, by a clock that the test moves. */
#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "../lib/clock.h"
#include "../lib/segment.h"
#include "../lib/unit.h"
#include "base/log.h"
#include "route/shm/shm.h"

/* The route only passes this type on, so here it is one end. */
struct sluice_peer {
	struct sluice_env env;
	struct sluice_carrier *carrier;
	struct sluice_route *route;
	int envelopes, lost;
};

static struct sluice_peer near, far;
static struct sluice_settings settings;
static bool by_socket;
static struct sluice_layout nothing;
static struct sluice_bulk confirmation;
static void (*before_next_connect)(void);
static uint64_t warned_ns;
static int connects;

int __real_connect(int fd, const struct sockaddr *name, socklen_t len);
int __wrap_connect(int fd, const struct sockaddr *name, socklen_t len);

int __wrap_connect(int fd, const struct sockaddr *name, socklen_t len)
{
	void (*interlude)(void) = before_next_connect;

	before_next_connect = NULL;
	if (interlude)
		interlude();
	return __real_connect(fd, name, len);
}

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

static void on_lost(struct sluice_peer *end, struct sluice_route *route, int err)
{
	end->lost = err;
}

static void on_done(struct sluice_bulk *bulk, int err)
{
}

static void on_log(const char *message)
{
	if (strstr(message, "has not run for 30 s"))
		warned_ns = near.env.clock.now_ns;
}

static void open_end(struct sluice_peer *end, uint64_t incarnation)
{
	static const struct sluice_upcalls upcalls = { .meet = on_meet,
						       .envelope = on_envelope,
						       .lost = on_lost };

	*end = (struct sluice_peer){ .env.settings = &settings,
				     .env.clock.read = read_still_clock };
	end->env.addr = (struct sluice_addr){ .version = SLUICE_WIRE_VERSION,
					      .incarnation = incarnation,
					      .pid = getpid() };
	assert_int_equal(sluice_shm_open(&end->env, &end->carrier), 0);
	assert_true(!by_socket || hide_segment(&end->env.addr));
	end->carrier->up = &upcalls;
	end->carrier->owner = end;
}

static void say_something(struct sluice_peer *from, struct sluice_peer *to)
{
	assert_int_equal(from->carrier->ops->connect(from->carrier, &to->env.addr, &from->route),
			 0);
	from->route->peer = from;
	*(char *)from->route->ops->reserve(from->route, 1) = 1;
	from->route->ops->commit(from->route, 1, 0);
}

static void pass(struct sluice_peer *end, uint64_t ns)
{
	end->env.clock.now_ns += ns;
	end->carrier->ops->poll(end->carrier, true);
}

static int await_confirmation(void **state)
{
	sluice_log_redirect(on_log);
	sluice_settings_default(&settings);
	open_end(&near, 1);
	open_end(&far, 2);
	say_something(&near, &far);
	confirmation = (struct sluice_bulk){ .layout = &nothing, .confirm = true, .done = on_done };
	near.route->ops->send_bulk(near.route, &confirmation);
	return 0;
}

static int close_ends(void **state)
{
	near.carrier->ops->close(near.carrier);
	if (far.carrier)
		far.carrier->ops->close(far.carrier);
	return 0;
}

static void a_stopped_peer_gets_the_whole_time_out(void **state)
{
	while (!near.lost && near.env.clock.now_ns < 400 * SLUICE_SECOND)
		pass(&near, 50 * SLUICE_MS);
	assert_int_equal(near.lost, -ETIMEDOUT);
	assert_in_range(warned_ns / SLUICE_SECOND, 30, 31);
	assert_in_range(near.env.clock.now_ns / SLUICE_SECOND, 300, 302);
}

static void time_that_we_were_suspended_does_not_count(void **state)
{
	for (int i = 0; i < 10; i++)
		pass(&near, 3600 * SLUICE_SECOND);
	assert_int_equal(near.lost, 0);
}

static void count_connect(void)
{
	connects++;
}

static void a_peer_that_runs_is_checked_without_a_system_call(void **state)
{
	connects = 0;
	for (int i = 0; i < 10; i++) {
		pass(&far, SLUICE_SECOND);
		before_next_connect = count_connect;
		near.env.clock.now_ns += SLUICE_SECOND;
		near.route->ops->expect(near.route);
		before_next_connect = NULL;
	}
	assert_int_equal(connects, 0);
}

static void answer_and_close(void)
{
	pass(&far, SLUICE_SECOND);
	say_something(&far, &near);
	far.carrier->ops->close(far.carrier);
	far.carrier = NULL;
}

/* The near end is preempted between looking for hellos and checking that the peer exists. */
static void first_words_that_are_also_the_last_arrive(void **state)
{
	before_next_connect = answer_and_close;
	for (int i = 0; i < 3; i++)
		pass(&near, SLUICE_SECOND);
	assert_int_equal(near.envelopes, 1);
	assert_int_equal(near.lost, -ESHUTDOWN);
}

#define story(test) cmocka_unit_test_setup_teardown(test, await_confirmation, close_ends)

int main(void)
{
	const struct CMUnitTest tests[] = {
		story(a_stopped_peer_gets_the_whole_time_out),
		story(time_that_we_were_suspended_does_not_count),
		story(a_peer_that_runs_is_checked_without_a_system_call),
		story(first_words_that_are_also_the_last_arrive),
	};
	int failed = cmocka_run_group_tests_name("through /proc", tests, NULL, NULL);

	by_socket = true;
	return failed + cmocka_run_group_tests_name("by socket", tests, NULL, NULL);
}
