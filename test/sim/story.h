/* What the story tests share: a world for each test, and waiting for completions in it. */
#pragma once

#include <rdma/fi_errno.h>

#include "../lib/unit.h"
#include "world.h"

#define RANK(number) (&sim_world.ranks[number])
#define STORY(name) cmocka_unit_test_setup_teardown(name, story_begin, story_end)

static inline int story_begin(void **state)
{
	sim_world_start(1);
	return 0;
}

static inline int story_end(void **state)
{
	sim_world_finish();
	return 0;
}

/* Returns the error of the rank's next completion, which must come within that time. */
static inline int story_await(struct sim_rank *rank, uint64_t within_ns)
{
	uint64_t until_ns = sim_now_ns + within_ns;
	struct sim_completion completion;

	while (!sim_rank_read(rank, &completion))
		assert_true(sim_step(until_ns));
	return completion.err;
}

/* As sim_send(), but runs the world for as long as the send is refused. */
static inline void story_send(struct sim_rank *rank, const struct sim_rank *to, uint64_t tag,
			      const void *buffer, size_t len, uint64_t flags)
{
	uint64_t until_ns = sim_now_ns + SLUICE_SECOND;
	int err;

	while ((err = sim_send(rank, to, tag, buffer, len, flags)) == -FI_EAGAIN) {
		assert_true(sim_now_ns < until_ns);
		sim_run(SLUICE_US);
	}
	assert_int_equal(err, 0);
}

/* One short message, confirmed and checked. */
static inline void story_exchange(struct sim_rank *from, struct sim_rank *to)
{
	char text[6] = "";

	assert_int_equal(sim_recv(to, from, 99, text, sizeof(text)), 0);
	assert_int_equal(sim_send(from, to, 99, "hello", 6, FI_TRANSMIT_COMPLETE), 0);
	assert_int_equal(story_await(to, SLUICE_SECOND), 0);
	assert_int_equal(story_await(from, SLUICE_SECOND), 0);
	assert_string_equal(text, "hello");
}
