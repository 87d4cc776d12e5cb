#include "mem/memcheck.h"

/* The numbers of two client requests, which are part of Valgrind's stable ABI. */
#define IS_RUNNING 0x1001
#define MAKE_DEFINED_IF_ADDRESSABLE (('M' << 24 | 'C' << 16) + 11)

#define BLOCKS_AT_ONCE 16

/*
 * A client request is Valgrind's magic no-op sequence: four rotations that cancel out, and an
 * instruction with no effect. A real CPU leaves the result 0. It is written out here so that builds
 * without Valgrind's headers have it too.
 */
static uintptr_t client_request(uintptr_t number, const void *start, size_t len)
{
	volatile uintptr_t request[6] = { number, (uintptr_t)start, len };
#if defined(__x86_64__)
	uintptr_t result = 0;

	__asm__ volatile("rolq $3, %%rdi; rolq $13, %%rdi; rolq $61, %%rdi; rolq $51, %%rdi\n"
			 "xchgq %%rbx, %%rbx"
			 : "+d"(result)
			 : "a"(request)
			 : "cc", "memory");
	return result;
#elif defined(__aarch64__)
	register uintptr_t result __asm__("x3") = 0;
	register volatile uintptr_t *arguments __asm__("x4") = request;

	__asm__ volatile(
		"ror x12, x12, #3; ror x12, x12, #13; ror x12, x12, #51; ror x12, x12, #61\n"
		"orr x10, x10, x10"
		: "+r"(result)
		: "r"(arguments)
		: "cc", "memory");
	return result;
#else
	return 0 * request[0];
#endif
}

bool sluice_memcheck_is_running(void)
{
	return client_request(IS_RUNNING, NULL, 0);
}

void sluice_memcheck_written(struct sluice_layout *layout, size_t len)
{
	struct iovec blocks[BLOCKS_AT_ONCE];

	if (likely(!sluice_memcheck_is_running()))
		return;
	for (size_t done = 0; done < len;) {
		size_t count =
			sluice_layout_blocks(layout, done, len - done, blocks, BLOCKS_AT_ONCE);

		for (size_t i = 0; i < count; done += blocks[i++].iov_len)
			client_request(MAKE_DEFINED_IF_ADDRESSABLE, blocks[i].iov_base,
				       blocks[i].iov_len);
	}
}
