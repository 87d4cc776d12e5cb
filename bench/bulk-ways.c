/*
 * Ways to move a long buffer over Ethernet, in bare loops with no protocol: why the UDP link
 * splices.
 *
 *   unshare -n sh -c 'ip link set lo up mtu 1500; ./bulk-ways'
 *
 * Two processes on CPUs 0 and 1. A datagram has a header and a payload, which either a copy or the
 * kernel's iovecs join and part. The ways take turns, and each prints its median MB/s.
 */
#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/udp.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "median.h"

#define HEADER ((size_t)46)
#define PAYLOAD ((size_t)1426)
#define STRIDE (HEADER + PAYLOAD)
#define DATAGRAMS 44
#define BURST (DATAGRAMS * PAYLOAD)
#define BURSTS 1500
#define BURSTS_IN_BUFFER 66
#define WINDOW 16
#define SLOT (64 * SLUICE_KIB)
#define ROUNDS 15

static const struct way {
	const char *name;
	bool tcp, gathers, scatters, splices;
} ways[] = {
	{ .name = "udp, copying" },
	{ .name = "udp, sending from the buffer", .gathers = true },
	{ .name = "udp, receiving in place", .scatters = true },
	{ .name = "udp, both", .gathers = true, .scatters = true },
	{ .name = "udp, copying and splicing", .splices = true },
	{ .name = "tcp", .tcp = true },
	{ .name = "tcp, splicing", .tcp = true, .splices = true },
};

static _Alignas(4096) char buffer[BURSTS_IN_BUFFER * BURST], slots[WINDOW + 2][SLOT];
static atomic_long *taken; /* bursts; -1 until the receiver is ready */
static int pipe_fds[2];

static void check(bool worked)
{
	if (!worked) {
		perror("bulk-ways");
		exit(1);
	}
}

static void settle_on(int cpu)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET(cpu, &set);
	check(!sched_setaffinity(0, sizeof(set), &set));
	memset(buffer, 1, sizeof(buffer));
	memset(slots, 0, sizeof(slots));
	alarm(30);
}

static struct msghdr *in_pieces(char *data)
{
	static struct iovec pieces[DATAGRAMS][2];
	static struct msghdr message = { .msg_iov = *pieces, .msg_iovlen = (size_t)2 * DATAGRAMS };

	for (size_t i = 0; i < DATAGRAMS; i++) {
		pieces[i][0] = (struct iovec){ *slots + i * HEADER, HEADER };
		pieces[i][1] = (struct iovec){ data + i * PAYLOAD, PAYLOAD };
	}
	return &message;
}

static void send_all(const struct way *way, int sock, char *data, size_t len)
{
	for (ssize_t sent; len; data += sent, len -= sent) {
		sent = way->splices ? vmsplice(pipe_fds[1], &(struct iovec){ data, len }, 1, 0) :
				      send(sock, data, len, 0);
		check(sent > 0 &&
		      (!way->splices || splice(pipe_fds[0], NULL, sock, NULL, sent, 0) == sent));
	}
}

static void send_datagrams(const struct way *way, int sock, long number)
{
	char *data = buffer + number % BURSTS_IN_BUFFER * BURST;
	char *slot = slots[way->splices ? number % (WINDOW + 2) : 0];

	while (number - *taken > WINDOW)
		;
	if (way->gathers) {
		check(sendmsg(sock, in_pieces(data), 0) > 0);
		return;
	}
	for (size_t i = 0; i < DATAGRAMS; i++)
		memcpy(slot + i * STRIDE + HEADER, data + i * PAYLOAD, PAYLOAD);
	send_all(way, sock, slot, DATAGRAMS * STRIDE);
}

static void receive(const struct way *way, int sock, char *data)
{
	if (way->tcp) {
		for (ssize_t got, at = 0; at<(ssize_t)BURST; at += got> 0 ? got : 0)
			got = recv(sock, data + at, BURST - at, MSG_DONTWAIT);
	} else if (way->scatters) {
		for (struct msghdr *message = in_pieces(data);
		     recvmsg(sock, message, MSG_DONTWAIT) < 0;)
			;
	} else {
		while (recv(sock, *slots, SLOT, MSG_DONTWAIT) < 0)
			;
		for (size_t i = 0; i < DATAGRAMS; i++)
			memcpy(data + i * PAYLOAD, *slots + i * STRIDE + HEADER, PAYLOAD);
	}
}

static void connect_pair(bool tcp, int *to, int *from)
{
	struct sockaddr_in address = { .sin_family = AF_INET,
				       .sin_addr = { htonl(INADDR_LOOPBACK) } };
	int bound = socket(AF_INET, tcp ? SOCK_STREAM : SOCK_DGRAM, 0);

	*to = socket(AF_INET, tcp ? SOCK_STREAM : SOCK_DGRAM, 0);
	check(!bind(bound, (struct sockaddr *)&address, sizeof(address)) &&
	      !getsockname(bound, (struct sockaddr *)&address, &(socklen_t){ sizeof(address) }) &&
	      (!tcp || !listen(bound, 1)) &&
	      !connect(*to, (struct sockaddr *)&address, sizeof(address)));
	*from = tcp ? accept(bound, NULL, NULL) : dup(bound);
	close(bound);
	check(tcp ||
	      (!setsockopt(*from, SOL_SOCKET, SO_RCVBUFFORCE, &(int){ 8 << 20 }, sizeof(int)) &&
	       !setsockopt(*from, SOL_UDP, UDP_GRO, &(int){ 1 }, sizeof(int)) &&
	       !setsockopt(*to, SOL_UDP, UDP_SEGMENT, &(int){ STRIDE }, sizeof(int))));
}

static double megabytes_per_second(const struct way *way)
{
	uint64_t began_ns, took_ns;
	int to, from;

	connect_pair(way->tcp, &to, &from);
	*taken = -1;
	if (!fork()) {
		settle_on(1);
		for (*taken = 0; *taken < BURSTS; ++*taken)
			receive(way, from, buffer + *taken % BURSTS_IN_BUFFER * BURST);
		_exit(0);
	}
	settle_on(0);
	while (*taken < 0)
		;
	began_ns = sluice_monotonic_ns();
	for (long i = 0; i < BURSTS; i++) {
		if (!way->tcp)
			send_datagrams(way, to, i);
		else if (!(i % BURSTS_IN_BUFFER))
			send_all(way, to, buffer, sluice_min(BURSTS - i, BURSTS_IN_BUFFER) * BURST);
	}
	while (*taken < BURSTS)
		;
	took_ns = sluice_monotonic_ns() - began_ns;
	wait(NULL);
	close(to);
	close(from);
	return 1e3 * BURSTS * BURST / (double)took_ns;
}

int main(void)
{
	double rates[ARRAY_SIZE(ways)][ROUNDS];

	taken = mmap(NULL, sizeof(*taken), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		     0);
	check(taken != MAP_FAILED && !pipe(pipe_fds) &&
	      fcntl(pipe_fds[1], F_SETPIPE_SZ, 4 * SLOT) > 0);
	for (int round = 0; round < ROUNDS; round++) {
		for (size_t i = 0; i < ARRAY_SIZE(ways); i++)
			rates[i][round] = megabytes_per_second(&ways[i]);
	}
	for (size_t i = 0; i < ARRAY_SIZE(ways); i++)
		printf("%-30s %6.0f MB/s\n", ways[i].name, median(rates[i], ROUNDS));
	return 0;
}
