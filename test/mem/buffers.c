/* The pool of heap buffers: what it recycles, and what it gives back. */
#include "mem/buffers.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../lib/unit.h"
#include "base/clock.h"

static struct sluice_buffers buffers;
static uint64_t now_ns;

static void *use(size_t len)
{
	void *buffer = sluice_buffer_get(&buffers, len);

	assert_non_null(buffer);
	sluice_buffer_put(&buffers, memset(buffer, 1, len), len);
	return buffer;
}

static void pass_a_second(void)
{
	for (int i = 0; i < 10; i++)
		sluice_buffers_sweep(&buffers, now_ns += SLUICE_SECOND / 10);
}

static int empty_pool(void **state)
{
	sluice_buffers_free(&buffers);
	return buffers.spare_bytes != 0;
}

static void every_size_is_given_back_once_unused(void **state)
{
	for (size_t len = 1; len < 5 * SLUICE_MIB; len += 1 + len / 8) {
		use(len);
		pass_a_second();
		assert_true(buffers.spare_bytes >= len || len > 4 * SLUICE_MIB);
		pass_a_second();
		assert_int_equal(buffers.spare_bytes, 0);
	}
}

static void a_size_in_use_displaces_those_that_are_not(void **state)
{
	void *kept;

	for (size_t len = 256 * SLUICE_KIB; len < 2 * SLUICE_MIB; len += len / 4)
		use(len);
	pass_a_second();
	kept = use(4 * SLUICE_MIB);
	for (int i = 0; i < 5; i++) {
		pass_a_second();
		assert_int_equal(buffers.spare_bytes, 4 * SLUICE_MIB);
		assert_ptr_equal(use(4 * SLUICE_MIB), kept);
	}
}

/* It is too small for malloc to map by itself, and the second block keeps the heap's top. */
static void pages_leave_with_their_buffer(void **state)
{
	size_t len = 112 * SLUICE_KIB, page = (size_t)getpagesize();
	uintptr_t middle = sluice_align((uintptr_t)use(len) + 1024, page);
	void *above = sluice_buffer_get(&buffers, len - 16 * SLUICE_KIB);
	unsigned char resident = 0;

	pass_a_second();
	pass_a_second();
	mincore((void *)middle, page, &resident);
	assert_false(resident & 1);
	free(above);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_teardown(pages_leave_with_their_buffer, empty_pool),
		cmocka_unit_test_teardown(every_size_is_given_back_once_unused, empty_pool),
		cmocka_unit_test_teardown(a_size_in_use_displaces_those_that_are_not, empty_pool),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
