/* A message and a remote write of over 4 GiB, in little real memory. */
#include <sys/mman.h>
#include <unistd.h>

#include "rig.h"

#define PERIOD (2 * SLUICE_MIB)
#define BODY (4096 * SLUICE_MIB)
#define TAIL 100001
#define LEN (BODY + TAIL)

/* The body is one piece of memory, mapped again and again. Only the tail tells 32 bits from 64. */
static char *map_huge(void)
{
	char *buf = mmap(NULL, LEN, PROT_READ | PROT_WRITE,
			 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	int fd = memfd_create("period", 0);

	assert_true(buf != MAP_FAILED && fd >= 0);
	assert_int_equal(ftruncate(fd, PERIOD), 0);
	for (size_t at = 0; at < BODY; at += PERIOD)
		assert_ptr_equal(mmap(buf + at, PERIOD, PROT_READ | PROT_WRITE,
				      MAP_SHARED | MAP_FIXED | MAP_POPULATE, fd, 0),
				 buf + at);
	close(fd);
	return buf;
}

static void over_4_gib_arrives(void **state)
{
	char *out = map_huge(), *in = map_huge();

	open_pair(.tx_flags = FI_DELIVERY_COMPLETE);
	rig_register(b, in, LEN, FI_REMOTE_WRITE, 1);
	for (uint64_t by_write = 0; by_write < 2; by_write++) {
		fill(out, PERIOD, by_write);
		fill(out + BODY, TAIL, by_write + 2);
		if (by_write) {
			post(fi_write(a->ep, out, LEN, NULL, b->addr, 0, 1, CONTEXT(1)));
		} else {
			post(fi_tsend(a->ep, out, LEN, NULL, b->addr, 0, CONTEXT(1)));
			post(fi_trecv(b->ep, in, LEN, NULL, a->addr, 0, 0, CONTEXT(2)));
			assert_int_equal(await(b, 2).len, LEN);
		}
		await(a, 1);
		assert_pattern(in, PERIOD, by_write);
		assert_pattern(in + BODY, TAIL, by_write + 2);
	}
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = { rig_test(over_4_gib_arrives) };

	return rig_main(argc, argv, tests);
}
