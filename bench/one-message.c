/*
 * Two processes trade messages of the given length, for bench/instructions to count in the first.
 * Under valgrind in an emulator, and with its pauses, all is some 100,000 times slower. So this
 * program's clock is too; else timers would fire at every message.
 */
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>

#include "base/clock.h"
#include "endpoint.h"

#define SLOWER 100000
#define WARM_TRIPS 300
#define TRIPS 128

static struct endpoint end;
static fi_addr_t peer;
static int sock;
static char buffer[1024];
static size_t len = 8;

__attribute__((visibility("default"))) int clock_gettime(clockid_t clock_id, struct timespec *tp)
{
	int result = (int)syscall(SYS_clock_gettime, clock_id, tp);
	uint64_t ns = ((uint64_t)tp->tv_sec * SLUICE_SECOND + (uint64_t)tp->tv_nsec) / SLOWER;

	*tp = (struct timespec){ (time_t)(1 + ns / SLUICE_SECOND), (long)(ns % SLUICE_SECOND) };
	return result;
}

/* A first contact on verbs is refused until the device has made what it needs. */
static void send_one(void)
{
	ssize_t result;

	while ((result = fi_tinject(end.ep, buffer, len, peer, 0)) == -FI_EAGAIN) {
		usleep(2000);
		fi_cq_read(end.cq, NULL, 0);
	}
	must(result);
	must(write(sock, "", 1));
}

/* Waits until the message has had time to arrive, so that one poll finds it. */
static void receive_one(void)
{
	struct fi_cq_tagged_entry entry;

	must(fi_trecv(end.ep, buffer, len, NULL, peer, 0, 0, NULL));
	must(read(sock, &(char){ 0 }, 1) - 1);
	do {
		usleep(2000);
	} while (fi_cq_read(end.cq, &entry, 1) != 1);
}

static void ask(int trips)
{
	while (trips--) {
		send_one();
		receive_one();
	}
}

static __attribute__((noinline)) void counted_trips(void)
{
	ask(TRIPS);
}

int main(int argc, char **argv)
{
	int socks[2], status;
	pid_t child;

	if (argc > 1)
		len = strtoul(argv[1], NULL, 10);
	if (!len || len > sizeof(buffer)) {
		fprintf(stderr, "one-message: give a length from 1 to %zu bytes\n", sizeof(buffer));
		return 2;
	}
	must(socketpair(AF_UNIX, SOCK_STREAM, 0, socks));
	must(child = fork());
	alarm(100);
	sock = socks[!child];
	end = endpoint_open();
	peer = meet(end, sock);
	if (!child) {
		for (int i = 0; i < WARM_TRIPS + TRIPS; i++) {
			receive_one();
			send_one();
		}
		return 0;
	}
	ask(WARM_TRIPS);
	counted_trips();
	must(waitpid(child, &status, 0));
	printf("%d %d\n", TRIPS, getpid());
	return status != 0;
}
