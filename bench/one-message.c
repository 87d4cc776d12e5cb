/*
 * Two endpoints in one thread trade 8-byte messages, for bench/instructions to count. Under
 * valgrind in an emulator all is some 1,000 times slower, so this program's clock is too; else
 * timers would fire at every message.
 */
#include <sys/syscall.h>
#include <time.h>

#include "base/clock.h"
#include "endpoint.h"

#define SLOWER 1000
#define WARM_MESSAGES 200
#define MESSAGES 128

static struct endpoint ends[2];
static fi_addr_t peers[2];

__attribute__((visibility("default"))) int clock_gettime(clockid_t clock_id, struct timespec *tp)
{
	int result = (int)syscall(SYS_clock_gettime, clock_id, tp);
	uint64_t ns = ((uint64_t)tp->tv_sec * SLUICE_SECOND + (uint64_t)tp->tv_nsec) / SLOWER;

	*tp = (struct timespec){ (time_t)(1 + ns / SLUICE_SECOND), (long)(ns % SLUICE_SECOND) };
	return result;
}

/* The pause lets the message arrive, so that one poll finds it. */
static void one_message(int from)
{
	struct fi_cq_tagged_entry entry;
	uint64_t word;

	must(fi_trecv(ends[!from].ep, &word, sizeof(word), NULL, peers[!from], 0, 0, NULL));
	send_word(ends[from], peers[from]);
	do {
		usleep(2000);
	} while (fi_cq_read(ends[!from].cq, &entry, 1) != 1);
}

static __attribute__((noinline)) void counted_messages(void)
{
	for (int i = 0; i < MESSAGES; i++)
		one_message(i % 2);
}

int main(void)
{
	struct sluice_addr name;

	alarm(100);
	for (int i = 0; i < 2; i++)
		ends[i] = endpoint_open();
	for (int i = 0; i < 2; i++) {
		must(fi_getname(&ends[!i].ep->fid, &name, &(size_t){ sizeof(name) }));
		must(fi_av_insert(ends[i].av, &name, 1, &peers[i], 0, NULL) - 1);
	}
	for (int i = 0; i < WARM_MESSAGES; i++)
		one_message(i % 2);
	counted_messages();
	printf("%d\n", MESSAGES);
	return 0;
}
