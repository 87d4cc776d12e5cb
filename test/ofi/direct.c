/*
 * Reads and writes of a region that the initiator has learnt, in which the target takes no part.
 * On UDP every access is a message, so there the same must hold but for the stopped target.
 */
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "rig.h"

#define REMOTE (FI_REMOTE_READ | FI_REMOTE_WRITE)
#define KEY 7
#define OTHER_KEY 70
#define ROOM (256 * SLUICE_KIB)
#define LONG (40 * SLUICE_KIB)

enum {
	DONE = 1,
	ORDER
};

/* What the target is told to do. It answers with the same, once it has. */
enum order {
	QUIT,
	REPLACE_PAGES,
	CLOSE,
	REUSE_KEY,
	EXPECT_PATTERN,
	COUNT_WRITES,
	EXPECT_ONE_WRITE,
	MOVE_PAGES,
	REUSE_KEY_FOR_HALF,
	REUSE_KEY_TO_READ,
	EXPECT_ZEROES,
};

static struct process target;
static char *in, *out;

static char *map_at(void *at)
{
	char *pages = mmap(at, ROOM, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | (at ? MAP_FIXED : 0), -1, 0);

	assert_ptr_not_equal(pages, MAP_FAILED);
	return pages;
}

static void obey(struct node *self, fi_addr_t parent)
{
	char *window = map_at(NULL), *closed = NULL;
	struct fid_cntr *cntr = NULL;
	struct fid_mr *mr, *other;
	int order = CLOSE;

	assert_int_equal(
		fi_mr_reg(self->domain, map_at(NULL), ROOM, REMOTE, 0, OTHER_KEY, 0, &other, NULL),
		0);
	assert_int_equal(fi_mr_reg(self->domain, window, ROOM, REMOTE, 0, KEY, 0, &mr, NULL), 0);
	do {
		post(fi_inject(self->ep, &order, sizeof(order), parent));
		post(fi_recv(self->ep, &order, sizeof(order), NULL, parent, CONTEXT(ORDER)));
		await(self, ORDER);
		if (order == REPLACE_PAGES) {
			fill(map_at(window), ROOM, 9);
		} else if (order == CLOSE) {
			assert_int_equal(fi_close(&mr->fid), 0);
			closed = window;
			fill(closed, ROOM, 8);
		} else if (order == MOVE_PAGES) {
			closed = mremap(window, ROOM, ROOM, MREMAP_MAYMOVE | MREMAP_FIXED,
					map_at(NULL));
			map_at(window);
			fill(closed, ROOM, 8);
		} else if (order == REUSE_KEY || order == REUSE_KEY_FOR_HALF ||
			   order == REUSE_KEY_TO_READ) {
			size_t len = order == REUSE_KEY_FOR_HALF ? ROOM / 2 : ROOM;
			uint64_t access = order == REUSE_KEY_TO_READ ? FI_REMOTE_READ : REMOTE;

			window = map_at(NULL);
			assert_int_equal(
				fi_mr_reg(self->domain, window, len, access, 0, KEY, 0, &mr, NULL),
				0);
		} else if (order == EXPECT_ZEROES) {
			assert_zero(window, ROOM);
		} else if (order == EXPECT_PATTERN) {
			assert_pattern(window, LONG, 1);
		} else if (order == COUNT_WRITES) {
			assert_int_equal(fi_cntr_open(self->domain, &(struct fi_cntr_attr){ 0 },
						      &cntr, NULL),
					 0);
			assert_int_equal(fi_mr_bind(mr, &cntr->fid, FI_REMOTE_WRITE), 0);
		} else if (order == EXPECT_ONE_WRITE) {
			assert_true(cntr && fi_cntr_read(cntr) == 1);
		}
		if (closed)
			assert_pattern(closed, ROOM, 8);
	} while (order != QUIT);
	assert_int_equal(fi_close(&mr->fid), 0);
	assert_int_equal(fi_close(&other->fid), 0);
	assert_true(!cntr || !fi_close(&cntr->fid));
}

static void expect_answer(void)
{
	static int answer;

	post(fi_recv(a->ep, &answer, sizeof(answer), NULL, target.addr, CONTEXT(ORDER)));
}

static void tell(int order)
{
	expect_answer();
	post(fi_inject(a->ep, &order, sizeof(order), target.addr));
}

static void have_done(int order)
{
	tell(order);
	await(a, ORDER);
}

static void finish(void)
{
	post(fi_inject(a->ep, &(int){ QUIT }, sizeof(int), target.addr));
	process_join(target);
}

static int write_at(uint64_t offset, size_t len, uint64_t key)
{
	post(fi_write(a->ep, out, len, NULL, target.addr, offset, key, CONTEXT(DONE)));
	return await_any(a, DONE).err;
}

static int read_at(uint64_t offset, size_t len)
{
	memset(in, 0, len);
	post(fi_read(a->ep, in, len, NULL, target.addr, offset, KEY, CONTEXT(DONE)));
	return await_any(a, DONE).err;
}

static void stop_target(void)
{
	assert_int_equal(kill(target.pid, SIGSTOP), 0);
	assert_int_equal(waitpid(target.pid, NULL, WUNTRACED), target.pid);
	/* Until it no longer seems to poll. */
	usleep(20000);
}

static bool on_udp(void)
{
	return !strcmp(getenv("FI_SLUICE_LINKS"), "udp");
}

/* Nothing tells when a region has been learnt, but that a stopped target's can be read. */
static void learn(void)
{
	for (bool learnt = false; !learnt;) {
		uint64_t until_ns;

		for (int i = 0; i < 24; i++)
			assert_int_equal(read_at(0, LONG), 0);
		if (on_udp())
			return;
		stop_target();
		post(fi_read(a->ep, in, 8, NULL, target.addr, 0, KEY, CONTEXT(DONE)));
		until_ns = sluice_monotonic_ns() + 200 * SLUICE_MS;
		poll_until(a->done_count || sluice_monotonic_ns() > until_ns);
		learnt = a->done_count;
		assert_int_equal(kill(target.pid, SIGCONT), 0);
		await(a, DONE);
	}
}

static void begin(void)
{
	a = node_open((struct node_options){ .tx_flags = FI_DELIVERY_COMPLETE });
	target = process_start(a, obey);
	in = rig_buffer(ROOM);
	out = rig_pattern(ROOM, 1);
	expect_answer();
	await(a, ORDER);
	/* Accesses are shared with a target only while it has some export. */
	for (int i = 0; i < 4; i++)
		assert_int_equal(write_at(0, LONG, OTHER_KEY), 0);
	learn();
}

static void a_stopped_target_is_read_and_written(void **state)
{
	begin();
	if (!on_udp())
		stop_target();
	for (size_t len = 1; len <= ROOM / 2; len = 3 * len + 1) {
		assert_int_equal(write_at(len, len, KEY), 0);
		assert_int_equal(read_at(len, len), 0);
		assert_pattern(in, len, 1);
	}
	assert_int_equal(write_at(0, ROOM, KEY), 0);
	assert_int_equal(kill(target.pid, SIGCONT), 0);
	have_done(EXPECT_PATTERN);
	finish();
}

static void a_wrong_key_or_range_still_touches_nothing(void **state)
{
	begin();
	assert_int_equal(write_at(0, LONG, KEY + 1), FI_ENOKEY);
	assert_int_equal(write_at(ROOM - LONG + 1, LONG, KEY), FI_EACCES);
	assert_int_equal(write_at(UINT64_MAX - 3, LONG, KEY), FI_EACCES);
	assert_int_equal(read_at(0, ROOM), 0);
	assert_zero(in, ROOM);
	finish();
}

/* The target checks at each order that no write has landed since its fi_close() returned. */
static void writes_race_with_closing_and_reusing_a_key(void **state)
{
	begin();
	for (size_t round = 0; round < 2 + rig_scaled(14); round++) {
		size_t len = round % 2 ? LONG : ROOM;
		int err;

		tell(CLOSE);
		while (!(err = write_at(0, len, KEY)))
			;
		assert_int_equal(err, FI_ENOKEY);
		await(a, ORDER);
		assert_int_equal(read_at(0, len), FI_ENOKEY);
		assert_zero(in, len);
		tell(REUSE_KEY);
		while ((err = write_at(0, len, KEY)))
			assert_int_equal(err, FI_ENOKEY);
		await(a, ORDER);
		have_done(EXPECT_PATTERN);
		learn();
	}
	finish();
}

static void replaced_pages_are_never_stale(void **state)
{
	begin();
	for (int round = 0; round < 4; round++) {
		tell(REPLACE_PAGES);
		while (!a->done_count)
			assert_int_equal(read_at(0, LONG), 0);
		await(a, ORDER);
		if (round % 2) {
			assert_int_equal(read_at(0, ROOM), 0);
			assert_pattern(in, ROOM, 9);
		}
		assert_int_equal(write_at(0, LONG, KEY), 0);
		have_done(EXPECT_PATTERN);
	}
	finish();
}

/* The next access is the first that can notice. */
static void pages_that_are_replaced_between_accesses_are_not_stale(void **state)
{
	begin();
	have_done(REPLACE_PAGES);
	assert_int_equal(write_at(0, LONG, KEY), 0);
	have_done(EXPECT_PATTERN);
	finish();
}

static void pages_that_have_moved_away_are_not_written(void **state)
{
	begin();
	have_done(MOVE_PAGES);
	assert_int_equal(write_at(0, LONG, KEY), 0);
	have_done(EXPECT_PATTERN);
	finish();
}

static void a_region_is_learnt_again_with_its_new_pages(void **state)
{
	begin();
	have_done(REPLACE_PAGES);
	learn();
	assert_int_equal(read_at(0, ROOM), 0);
	assert_pattern(in, ROOM, 9);
	finish();
}

static void a_reused_key_has_only_its_new_range_and_rights(void **state)
{
	begin();
	have_done(CLOSE);
	have_done(REUSE_KEY_FOR_HALF);
	assert_int_equal(write_at(0, ROOM * 3 / 4, KEY), FI_EACCES);
	have_done(EXPECT_ZEROES);
	have_done(CLOSE);
	have_done(REUSE_KEY_TO_READ);
	learn();
	assert_int_equal(write_at(0, LONG, KEY), FI_EACCES);
	have_done(EXPECT_ZEROES);
	finish();
}

static void a_counter_that_is_bound_later_counts(void **state)
{
	begin();
	have_done(COUNT_WRITES);
	assert_int_equal(write_at(0, ROOM, KEY), 0);
	have_done(EXPECT_ONE_WRITE);
	finish();
}

static void write_for_ever(struct node *self, fi_addr_t parent)
{
	char *buffer = rig_pattern(ROOM, 1);

	for (;;) {
		post(fi_write(self->ep, buffer, ROOM, NULL, parent, 0, KEY, CONTEXT(DONE)));
		await(self, DONE);
	}
}

/* While we sleep, the writer spends most of its time inside a copy. */
static void a_stopped_initiator_is_given_up_and_the_region_closes(void **state)
{
	char *window = map_at(NULL);
	struct fid_mr *mr;

	setenv("FI_SLUICE_TIMEOUT", "1", 1);
	a = node_open((struct node_options){ 0 });
	unsetenv("FI_SLUICE_TIMEOUT");
	assert_int_equal(fi_mr_reg(a->domain, window, ROOM, REMOTE, 0, KEY, 0, &mr, NULL), 0);
	target = process_start(a, write_for_ever);
	for (int writes = 0; writes < 16; writes++) {
		*(volatile char *)(window + 1) = 0;
		poll_until(*(volatile char *)(window + 1));
	}
	usleep(5000);
	stop_target();
	assert_int_equal(fi_close(&mr->fid), 0);
	process_kill(target);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_stopped_target_is_read_and_written),
		rig_test(a_wrong_key_or_range_still_touches_nothing),
		rig_test(writes_race_with_closing_and_reusing_a_key),
		rig_test(replaced_pages_are_never_stale),
		rig_test(pages_that_are_replaced_between_accesses_are_not_stale),
		rig_test(pages_that_have_moved_away_are_not_written),
		rig_test(a_region_is_learnt_again_with_its_new_pages),
		rig_test(a_reused_key_has_only_its_new_range_and_rights),
		rig_test(a_stopped_initiator_is_given_up_and_the_region_closes),
		rig_test(a_counter_that_is_bound_later_counts),
	};

	return rig_main(argc, argv, tests);
}
