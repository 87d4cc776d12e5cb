/* The registration cache over the kernel's real userfaultfd, with pinning only pretended. */
#include "mem/cache.h"

#include <dirent.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "../lib/unit.h"
#include "hobble.h"
#include "mem/monitor.h"
#include "mem/reuse.h"
#include "replace.h"

#define LEN (256 * SLUICE_KIB)
#define READ SLUICE_REMOTE_READ
#define WRITE SLUICE_REMOTE_WRITE
/* More uses than the cache ever waits for. */
#define PATIENCE 64

static struct sluice_counters counters;
static struct sluice_cache *cache;
static struct buffer arena = { .len = 16 * SLUICE_MIB };
static uintptr_t pins, unpins;
static size_t pinned_bytes, maps_walks;
static bool refuse_pins;

/* The default limit, whatever this machine's is. */
int __wrap_getrlimit(int resource, struct rlimit *limit);
int __wrap_getrlimit(int resource, struct rlimit *limit)
{
	*limit = (struct rlimit){ 8 * SLUICE_MIB, 8 * SLUICE_MIB };
	return 0;
}

FILE *__real_fopen(const char *path, const char *mode);
FILE *__wrap_fopen(const char *path, const char *mode);
FILE *__wrap_fopen(const char *path, const char *mode)
{
	maps_walks += !strcmp(path, "/proc/self/maps");
	return __real_fopen(path, mode);
}

static void *pin(void *owner, struct sluice_span span, unsigned int rights)
{
	if (refuse_pins)
		return NULL;
	for (uintptr_t at = span.start; at < span.end; at = sluice_align(at + 1, 4096))
		*(volatile char *)at = 1;
	pinned_bytes += sluice_span_len(span);
	return (void *)++pins;
}

static void unpin(void *owner, void *handle)
{
	unpins++;
}

static struct sluice_cache *open_cache(size_t reserved)
{
	return sluice_cache_open(&(struct sluice_cache_attr){
		.pin = pin, .unpin = unpin, .reserved = reserved, .counters = &counters });
}

/* The handle of the buffer's registration, or 0. */
static uintptr_t use(const char *base, size_t len, unsigned int rights)
{
	struct sluice_registration *found = sluice_cache_get(cache, base, len, rights);
	uintptr_t handle = found ? (uintptr_t)found->handle : 0;

	if (found) {
		assert_true(found->span.start <= (uintptr_t)base);
		assert_true(found->span.end >= (uintptr_t)base + len);
		assert_int_equal(found->rights & rights, rights);
		sluice_cache_put(cache, found);
	}
	return handle;
}

static uintptr_t warm(const char *base, size_t len, unsigned int rights)
{
	uintptr_t handle = 0;

	for (int i = 0; i < PATIENCE && !handle; i++)
		handle = use(base, len, rights);
	return handle;
}

static int count_monitors(void)
{
	DIR *tasks = opendir("/proc/self/task");
	int count = 0;

	must(tasks);
	for (struct dirent *task; (task = readdir(tasks));) {
		char path[300], name[32];
		FILE *file;

		snprintf(path, sizeof(path), "/proc/self/task/%s/comm", task->d_name);
		file = fopen(path, "r");
		if (file) {
			count += fgets(name, sizeof(name), file) && !strcmp(name, "sluice-unmap\n");
			fclose(file);
		}
	}
	closedir(tasks);
	return count;
}

/* A joined thread stays listed for a moment. */
static void await_no_monitor(void)
{
	while (count_monitors())
		usleep(1000);
}

static void expect_child_to_pass(pid_t child)
{
	int status;

	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
}

static int set_up(void **state)
{
	counters = (struct sluice_counters){ 0 };
	pins = unpins = 0;
	pinned_bytes = maps_walks = 0;
	refuse_pins = false;
	make_anonymous(&arena);
	cache = open_cache(0);
	return 0;
}

static int tear_down(void **state)
{
	sluice_cache_close(cache);
	drop_mapping(&arena);
	assert_int_equal(pins, unpins);
	return 0;
}

static void reused_buffer_is_pinned_once(void **state)
{
	for (int i = 1; i < SLUICE_REUSE_USES; i++)
		assert_int_equal(use(arena.base + 1, LEN, READ), 0);
	for (int i = 0; i < 10; i++)
		assert_int_equal(use(arena.base + 1, LEN, READ), 1);
	assert_int_equal(use(arena.base + 100, 1000, 0), 1);
	assert_int_equal(use(arena.base, LEN, READ), 0);
	assert_int_equal(counters.registrations, 1);
	assert_int_equal(counters.cache_hits, 10);
	assert_int_equal(counters.cache_misses, SLUICE_REUSE_USES + 1);
}

static void freed_buffer_is_never_pinned_until_it_stays(void **state)
{
	for (int i = 0; i < 200; i++) {
		for (int j = 1; j < SLUICE_REUSE_USES; j++)
			assert_int_equal(use(arena.base, LEN, READ), 0);
		by_munmap(&arena);
	}
	assert_int_equal(warm(arena.base, LEN, READ), 1);
}

static void kept_buffers_earn_trust_and_a_freed_one_ends_it(void **state)
{
	const size_t part = LEN / 4;

	assert_int_equal(warm(arena.base, part, READ), 1);
	for (int i = 1; i < SLUICE_REUSE_TRUSTED_USES; i++)
		assert_int_equal(use(arena.base + 2 * part, part, READ), 0);
	assert_int_equal(use(arena.base + 2 * part, part, READ), 2);
	for (int i = 0; i < 10; i++) {
		by_munmap(&arena);
		for (int j = 1; j < SLUICE_REUSE_USES; j++)
			assert_int_equal(use(arena.base, part, READ), 0);
	}
}

static void buffers_used_only_twice_use_up_the_trust(void **state)
{
	const size_t pieces = 4 * (size_t)SLUICE_REUSE_TRUST, piece = LEN / pieces;
	int pinned = 0;

	assert_int_equal(warm(arena.base, piece, READ), 1);
	for (size_t i = 1; i < pieces; i++) {
		assert_int_equal(use(arena.base + i * piece, piece, READ), 0);
		pinned += use(arena.base + i * piece, piece, READ) != 0;
	}
	assert_int_equal(pinned, SLUICE_REUSE_TRUST);
}

/* Returns how many ways leave the old registration in use. */
static size_t count_stale_ways(void)
{
	size_t stale = 0;

	for (const struct way *way = ways; way < ways + ARRAY_SIZE(ways); way++) {
		struct buffer buffer = { .len = LEN };
		uintptr_t before;

		way->make(&buffer);
		before = warm(buffer.base, LEN, READ);
		if (!before == way->cacheable)
			fail_msg("%s: %s", way->name, before ? "pinned" : "not pinned");
		way->replace(&buffer);
		memset(buffer.base, 2, LEN);
		stale += before && use(buffer.base, LEN, READ) == before;
		way->drop(&buffer);
		sluice_cache_close(cache);
		cache = open_cache(0);
	}
	return stale;
}

static void new_pages_end_a_registration(void **state)
{
	assert_int_equal(count_stale_ways(), 0);
}

static void without_invalidation_they_do_not(void **state)
{
	pid_t child = fork();
	size_t cacheable = 0;

	for (size_t i = 0; i < ARRAY_SIZE(ways); i++)
		cacheable += ways[i].cacheable;
	if (!child) {
		deafen_userfaultfd();
		_exit(count_stale_ways() != cacheable);
	}
	expect_child_to_pass(child);
}

static void without_userfaultfd_nothing_is_pinned(void **state)
{
	pid_t child = fork();

	if (!child) {
		deny_userfaultfd();
		_exit(warm(arena.base, LEN, READ) || count_monitors());
	}
	expect_child_to_pass(child);
}

static void only_writable_mapped_memory_is_pinned(void **state)
{
	must(!mprotect(arena.base + LEN, LEN, PROT_READ));
	must(!munmap(arena.base + 4 * LEN, 4096));
	assert_int_equal(warm(arena.base, 2 * LEN, READ), 0);
	assert_int_equal(warm(arena.base + 3 * LEN, 2 * LEN, READ), 0);
	assert_int_equal(warm(arena.base, 0, READ), 0);
	assert_int_equal(warm(arena.base, SIZE_MAX, READ), 0);
	by_map_fixed(&arena);
}

static void overlapping_buffers_merge(void **state)
{
	assert_int_equal(warm(arena.base, 2 * LEN, READ), 1);
	assert_int_equal(warm(arena.base + LEN, 2 * LEN, READ), 2);
	assert_int_equal(unpins, 1);
	assert_int_equal(use(arena.base, 3 * LEN, READ), 2);
}

static void rights_do_not_spread(void **state)
{
	assert_int_equal(warm(arena.base, 4 * LEN, READ), 1);
	assert_int_equal(use(arena.base + LEN, 4 * LEN, WRITE), 0);
	assert_int_equal(warm(arena.base + LEN, 4 * LEN, WRITE), 2);
	assert_int_equal(use(arena.base, LEN, WRITE), 0);
	assert_int_equal(use(arena.base + 4 * LEN, LEN, READ), 0);
	assert_int_equal(use(arena.base, LEN, READ), 1);

	/* Nor by way of a buffer that slides along before it is pinned. */
	assert_int_equal(use(arena.base + 8 * LEN, LEN, WRITE), 0);
	assert_int_equal(warm(arena.base + 8 * LEN + 1, LEN, READ), 3);
	assert_int_equal(use(arena.base + 8 * LEN + 1, LEN, WRITE), 0);
}

/* A rank sends nothing to itself, so each buffer is two runs of slices. */
static void all_to_all_is_pinned_in_runs(void **state)
{
	const size_t ranks = 769, self = 300, slice = 4000;
	char *out = arena.base + 16, *in = out + ranks * slice;

	for (size_t round = 0; round < 25; round++) {
		for (size_t i = 0; i < ranks; i++) {
			size_t peer = (i * 7 + round * 100) % ranks;
			bool pinned;

			if (peer == self)
				continue;
			pinned = use(out + peer * slice, slice, READ);
			pinned &= use(in + peer * slice, slice, WRITE) != 0;
			assert_true(pinned || round < SLUICE_REUSE_USES);
		}
	}
	assert_int_equal(pins, 4);
	assert_in_range(maps_walks, 1, pins + 1);
	assert_int_equal(use(out + self * slice, 1, 0), 0);
	assert_int_equal(use(in, 1, READ), 0);
	assert_int_equal(use(in - 1, 1, WRITE), 0);
}

static void all_to_all_over_the_limit_is_pinned_in_part(void **state)
{
	const size_t slices = 768, slice = arena.len / slices;

	for (int round = 0; round < 25; round++) {
		for (size_t i = 0; i < slices; i++)
			use(arena.base + i * slice, slice, READ);
	}
	assert_in_range(pins, 1, 3);
	assert_int_equal(unpins, 0);
	assert_in_range(pinned_bytes, 7 * SLUICE_MIB, 8 * SLUICE_MIB);
}

static void slices_that_come_one_by_one_merge_cheaply(void **state)
{
	const size_t slices = 2 * (size_t)SLUICE_CACHE_ENTRIES, slice = 1024;

	for (size_t i = 0; i < slices; i++)
		assert_true(warm(arena.base + i * slice, slice, READ));
	assert_int_equal(pins - unpins, 1);
	assert_in_range(pinned_bytes, 1, 8 * slices * slice);
}

static void slice_used_once_is_not_pinned_with_its_neighbour(void **state)
{
	use(arena.base, LEN, READ);
	assert_int_equal(warm(arena.base + LEN, LEN, READ), 1);
	assert_int_equal(pinned_bytes, LEN);
}

static void buffer_used_both_ways_is_pinned_once(void **state)
{
	for (int i = 0; i < 30; i++)
		use(arena.base, LEN, (unsigned int[]){ READ, WRITE, 0 }[i % 3]);
	assert_int_equal(pins, 1);
}

static void held_registration_outlives_its_pages(void **state)
{
	struct sluice_registration *held;

	warm(arena.base, LEN, READ);
	held = sluice_cache_get(cache, arena.base, LEN, READ);
	by_dontneed(&arena);
	assert_int_equal(warm(arena.base, LEN, READ), 2);
	assert_int_equal(unpins, 0);
	sluice_cache_put(cache, held);
	assert_int_equal(unpins, 1);
}

static void two_endpoints_fit_the_default_limit(void **state)
{
	struct sluice_cache *other = open_cache(6 * SLUICE_MIB);
	char *first = arena.base, *second = first + SLUICE_MIB;
	struct sluice_registration *held;

	assert_int_equal(warm(arena.base, 8 * SLUICE_MIB, READ), 0);
	assert_int_equal(warm(first, SLUICE_MIB, READ), 1);

	/* Buffers that take turns do not evict each other, and one that is held stays. */
	for (int i = 0; i < 4 * PATIENCE; i++) {
		assert_int_equal(use(second, SLUICE_MIB, READ), 0);
		assert_int_equal(use(first, SLUICE_MIB, READ), 1);
	}
	held = sluice_cache_get(cache, first, SLUICE_MIB, READ);
	assert_int_equal(warm(second, SLUICE_MIB, READ), 0);
	sluice_cache_put(cache, held);

	assert_int_equal(warm(second, SLUICE_MIB, READ), 2);
	assert_int_equal(unpins, 1);
	sluice_cache_close(other);
}

static void oldest_entry_makes_room(void **state)
{
	for (uintptr_t i = 0; i <= SLUICE_CACHE_ENTRIES; i++)
		assert_int_equal(warm(arena.base + i * 4096, 100, READ), i + 1);
	assert_int_equal(unpins, 1);
	assert_int_equal(use(arena.base + 4096, 100, READ), 2);
	assert_int_equal(use(arena.base, 100, READ), 0);
}

static void refused_pin_is_tried_again_later(void **state)
{
	refuse_pins = true;
	assert_int_equal(warm(arena.base, LEN, READ), 0);
	refuse_pins = false;
	assert_int_equal(warm(arena.base, LEN, READ), 1);
}

static void flood_of_changes_hides_none(void **state)
{
	warm(arena.base, LEN, READ);
	by_dontneed(&arena);
	memset(arena.base, 2, LEN);
	for (int i = 0; i < 1100; i++)
		by_dontneed(&(struct buffer){ .base = arena.base + 2 * LEN, .len = 4096 });
	assert_int_equal(use(arena.base, LEN, READ), 0);
}

static void watched_mapping_can_still_grow(void **state)
{
	assert_int_equal(warm(arena.base + LEN, LEN, READ), 1);
	arena.base = mremap(arena.base, arena.len, 2 * arena.len, MREMAP_MAYMOVE);
	assert_ptr_not_equal(arena.base, MAP_FAILED);
	arena.len *= 2;
}

static void *unmap_arena_start(void *unused)
{
	munmap(arena.base, LEN);
	return NULL;
}

/* The address is free before the other thread's munmap() has returned, or its event been read. */
static void address_reused_in_mid_unmap_is_not_stale(void **state)
{
	for (int round = 0; round < 100; round++) {
		uintptr_t before = warm(arena.base, LEN, READ);
		unsigned char resident[LEN / 4096];
		pthread_t thread;

		assert_true(before);
		must(!pthread_create(&thread, NULL, unmap_arena_start, NULL));
		while (!mincore(arena.base, LEN, resident))
			sched_yield();
		by_map_fixed(&(struct buffer){ .base = arena.base, .len = LEN });
		assert_int_not_equal(use(arena.base, LEN, READ), before);
		pthread_join(thread, NULL);
	}
}

static void fork_parts_the_processes(void **state)
{
	pid_t child;

	warm(arena.base, LEN, READ);
	child = fork();
	if (!child) {
		must(!warm(arena.base, LEN, READ));
		sluice_cache_close(cache);
		must(!unpins);
		by_munmap(&arena);
		_exit(0);
	}
	expect_child_to_pass(child);
	assert_int_equal(warm(arena.base, LEN, READ), 2);
	by_munmap(&arena);
	assert_int_equal(use(arena.base, LEN, READ), 0);
}

static void child_that_holds_the_descriptor_blocks_no_unmap(void **state)
{
	pid_t child;

	warm(arena.base, LEN, READ);
	child = (pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
	if (!child) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		pause();
	}
	sluice_cache_close(cache);
	cache = open_cache(0);
	by_munmap(&arena);
	kill(child, SIGKILL);
	assert_int_equal(waitpid(child, NULL, 0), child);
}

static void one_thread_runs_from_first_use_to_last_close(void **state)
{
	struct sluice_cache *other = open_cache(0);

	await_no_monitor();
	sluice_cache_get(other, arena.base, LEN, READ);
	assert_int_equal(warm(arena.base, LEN, READ), 1);
	assert_int_equal(count_monitors(), 1);
	sluice_cache_close(other);
	by_munmap(&arena);
	sluice_cache_sweep(cache);
	assert_int_equal(unpins, 1);
	sluice_cache_close(cache);
	cache = open_cache(0);
	await_no_monitor();
}

/* An executor with room for one task, which runs when the test says, or when it is waited for. */
static struct sluice_task *deferred;
static bool deferred_has_begun;

static void defer(struct sluice_executor *executor, struct sluice_task *task)
{
	assert_null(deferred);
	deferred = task;
	task->pending = true;
}

static void end_deferred(struct sluice_executor *executor, struct sluice_task *task, bool cancel)
{
	assert_ptr_equal(task, deferred);
	if (!cancel || deferred_has_begun)
		task->run(task);
	task->pending = false;
	deferred = NULL;
}

static void open_with_a_pin_pending(void)
{
	static struct sluice_executor executor = { defer, end_deferred };

	sluice_cache_close(cache);
	cache = sluice_cache_open(&(struct sluice_cache_attr){
		.pin = pin, .unpin = unpin, .counters = &counters, .executor = &executor });
	assert_int_equal(warm(arena.base, LEN, READ), 0);
	assert_non_null(deferred);
}

static void lookups_fail_until_the_executor_has_pinned(void **state)
{
	open_with_a_pin_pending();
	end_deferred(NULL, deferred, false);
	assert_int_equal(use(arena.base, LEN, READ), 1);
	assert_int_equal(counters.registrations, 1);
}

static void unmapping_ends_a_pin_that_is_pending(void **state)
{
	for (uintptr_t begun = 0; begun < 2; begun++) {
		open_with_a_pin_pending();
		deferred_has_begun = begun;
		by_munmap(&arena);
		assert_int_equal(use(arena.base, LEN, READ), 0);
		assert_null(deferred);
		assert_int_equal(pins, begun);
		assert_int_equal(unpins, begun);
	}
}

static void pin_that_was_unmapped_before_any_lookup_is_never_used(void **state)
{
	open_with_a_pin_pending();
	end_deferred(NULL, deferred, false);
	by_munmap(&arena);
	assert_int_equal(use(arena.base, LEN, READ), 0);
	assert_int_equal(unpins, 1);
}

static void the_executor_unpins_and_closing_waits_for_it(void **state)
{
	static struct sluice_executor executor = { defer, end_deferred };

	sluice_cache_close(cache);
	cache = sluice_cache_open(&(struct sluice_cache_attr){ .pin = pin,
							       .unpin = unpin,
							       .counters = &counters,
							       .executor = &executor,
							       .unpins_on_any_thread = true });
	warm(arena.base, LEN, READ);
	end_deferred(NULL, deferred, false);
	assert_int_equal(use(arena.base, LEN, READ), 1);
	by_munmap(&arena);
	sluice_cache_sweep(cache);
	assert_non_null(deferred);
	assert_int_equal(unpins, 0);
	sluice_cache_close(cache);
	assert_int_equal(unpins, 1);
	cache = open_cache(0);
}

static uint64_t command_ns;

static uint64_t time_of_commands(struct sluice_clock *clock)
{
	return (pins + unpins) * command_ns;
}

/* Returns how many of some buffers, each used once, were pinned. A copy of one takes 1 ms. */
static uintptr_t pinned_once_each(uint64_t each_command_ns, const char *local_ranks)
{
	static struct sluice_clock clock = { .read = time_of_commands };
	static const uint16_t copy_ps = 4000;
	uintptr_t before = pins;

	command_ns = each_command_ns;
	setenv("MPI_LOCALNRANKS", local_ranks, 1);
	sluice_cache_close(cache);
	cache = sluice_cache_open(&(struct sluice_cache_attr){ .pin = pin,
							       .unpin = unpin,
							       .counters = &counters,
							       .copy_ps_per_byte = &copy_ps,
							       .clock = &clock });
	for (size_t i = 0; i < 20; i++) {
		use(arena.base + 2 * i * LEN, LEN, READ);
		assert_int_equal(unpins, pins);
	}
	unsetenv("MPI_LOCALNRANKS");
	return pins - before;
}

static void a_single_use_is_pinned_only_where_that_beats_a_copy(void **state)
{
	assert_int_equal(pinned_once_each(100 * SLUICE_US, "2"), 20);
	assert_int_equal(counters.single_use_pins, 20);
	assert_int_equal(pinned_once_each(5 * SLUICE_MS, "2"), 1);
	assert_int_equal(pinned_once_each(100 * SLUICE_US, "192"), 0);
	assert_int_equal(counters.registrations, 0);
}

static void slices_that_are_only_counted_are_pinned_with_the_rest(void **state)
{
	const size_t slice = 64 * SLUICE_KIB, slices = 11;

	for (size_t round = 0; round < 25; round++) {
		for (size_t i = 0; i < slices; i++) {
			if (round > 4 + 7 * i % slices)
				use(arena.base + i * slice, slice, READ);
			else
				sluice_cache_count_use(cache, arena.base + i * slice, slice, READ);
		}
		assert_int_equal(pins, round > 4);
	}
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(reused_buffer_is_pinned_once),
		TEST(slices_that_are_only_counted_are_pinned_with_the_rest),
		TEST(a_single_use_is_pinned_only_where_that_beats_a_copy),
		TEST(freed_buffer_is_never_pinned_until_it_stays),
		TEST(kept_buffers_earn_trust_and_a_freed_one_ends_it),
		TEST(buffers_used_only_twice_use_up_the_trust),
		TEST(new_pages_end_a_registration),
		TEST(without_invalidation_they_do_not),
		TEST(without_userfaultfd_nothing_is_pinned),
		TEST(only_writable_mapped_memory_is_pinned),
		TEST(overlapping_buffers_merge),
		TEST(rights_do_not_spread),
		TEST(all_to_all_is_pinned_in_runs),
		TEST(all_to_all_over_the_limit_is_pinned_in_part),
		TEST(slices_that_come_one_by_one_merge_cheaply),
		TEST(slice_used_once_is_not_pinned_with_its_neighbour),
		TEST(buffer_used_both_ways_is_pinned_once),
		TEST(held_registration_outlives_its_pages),
		TEST(two_endpoints_fit_the_default_limit),
		TEST(oldest_entry_makes_room),
		TEST(refused_pin_is_tried_again_later),
		TEST(lookups_fail_until_the_executor_has_pinned),
		TEST(the_executor_unpins_and_closing_waits_for_it),
		TEST(unmapping_ends_a_pin_that_is_pending),
		TEST(pin_that_was_unmapped_before_any_lookup_is_never_used),
		TEST(flood_of_changes_hides_none),
		TEST(watched_mapping_can_still_grow),
		TEST(address_reused_in_mid_unmap_is_not_stale),
		TEST(fork_parts_the_processes),
		TEST(child_that_holds_the_descriptor_blocks_no_unmap),
		TEST(one_thread_runs_from_first_use_to_last_close),
	};
	struct sluice_monitor_reader reader;

	if (sluice_monitor_join(&reader)) {
		puts("needs userfaultfd");
		return 77;
	}
	sluice_monitor_leave(&reader);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
