/* The UDP link: opens it, finds its peers, and receives on its one unconnected socket. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include <linux/errqueue.h>

#include "base/log.h"
#include "link/udp/state.h"

/* A slot holds the largest receive; five extra cache lines put slots in different cache sets. */
#define SLOT_BYTES (65536 + 5 * SLUICE_CACHE_LINE)
#define BUFFER_BYTES ((size_t)(UDP_SLOTS + 1) * SLOT_BYTES)

/* Polls in a row that must find a small datagram before a batch is likely to be waiting. */
#define STREAK_FOR_BATCH 3

/* An ICMP error quotes less than this of the datagram that caused it. */
#define BOUNCE_BYTES 1280

/* More datagrams than the wake-up socket can hold, so one call drains it. */
#define WAKE_UPS_DRAINED 8

static bool is_loopback(const struct in6_addr *ip)
{
	return IN6_IS_ADDR_V4MAPPED(ip) ? ip->s6_addr[12] == IN_LOOPBACKNET :
					  IN6_IS_ADDR_LOOPBACK(ip);
}

/* Why datagrams from this link cannot get to the peer, or NULL. */
static const char *obstacle(const struct udp_link *udp, const struct in6_addr *ip, uint32_t machine)
{
	if (machine == udp->env->addr.machine)
		return NULL;
	if (is_loopback(ip) || is_loopback(&udp->ip))
		return "a loopback address does not lead to another host";
	if (IN6_ARE_ADDR_EQUAL(ip, &udp->ip))
		return "both hosts have that address";
	return NULL;
}

static int udp_resolve(struct sluice_link *link, const struct sluice_addr *addr,
		       struct sluice_dest *dest)
{
	char ours[SLUICE_IP_TEXT], theirs[SLUICE_IP_TEXT];
	struct udp_link *udp = udp_of(link);
	struct in6_addr ip;
	const char *why;

	if (!(addr->links & SLUICE_LINK_UDP) || !addr->udp_port ||
	    addr->udp_mtu < SLUICE_LINK_MIN_MTU)
		return -EHOSTUNREACH;
	memcpy(&ip, addr->ip, sizeof(ip));
	why = obstacle(udp, &ip, addr->machine);
	if (why) {
		sluice_log_once("UDP cannot reach a peer at %s from %s: %s; set FI_SLUICE_IFACE to "
				"an interface that joins the hosts",
				sluice_ip_describe(&ip, theirs), sluice_ip_describe(&udp->ip, ours),
				why);
		return -EHOSTUNREACH;
	}
	if (!sluice_udp_kinds_agree(&udp->ip, &ip))
		return -EHOSTUNREACH;

	/* A missing route is not an error: the interface may be down for a moment. */
	sluice_udp_dest_init(dest, &ip, addr->udp_port);
	if (!udp->routed_mtu || !IN6_ARE_ADDR_EQUAL(&ip, &udp->routed_ip)) {
		udp->routed_ip = ip;
		udp->routed_mtu = sluice_udp_socket_route_mtu(&udp->sock, dest);
	}
	dest->mtu = sluice_min(link->mtu, addr->udp_mtu);
	dest->udp_wake = addr->udp_wake;
	udp_lower_mtu(dest, udp->routed_mtu);
	return 0;
}

/* Only a closed port proves that an endpoint is gone; routes and hosts come back. */
static bool was_refused(struct msghdr *message)
{
	const struct cmsghdr *control = CMSG_FIRSTHDR(message);

	for (; control; control = CMSG_NXTHDR(message, (struct cmsghdr *)control)) {
		if ((control->cmsg_level == SOL_IP && control->cmsg_type == IP_RECVERR) ||
		    (control->cmsg_level == SOL_IPV6 && control->cmsg_type == IPV6_RECVERR))
			return ((const struct sock_extended_err *)CMSG_DATA(control))->ee_errno ==
			       ECONNREFUSED;
	}
	return false;
}

/* Queued errors take room from datagrams and keep the descriptor ready, so all are read. */
static SLUICE_COLD int poll_errors(struct udp_link *udp, struct sluice_arrival *arrivals)
{
	char *room = udp->slots[0].iov_base;
	int count = 0;

	udp->errors_queued = true;
	for (int tries = 0; tries < 256 && count < SLUICE_LINK_POLL_MAX; tries++) {
		_Alignas(struct cmsghdr) char control[256];
		struct msghdr message = { .msg_iov = &(struct iovec){ room, BOUNCE_BYTES },
					  .msg_iovlen = 1,
					  .msg_control = control,
					  .msg_controllen = sizeof(control) };
		long len = udp_call(SYS_recvmsg, udp->link.fd, &message, MSG_ERRQUEUE, 0, NULL, 0);

		if (len < 0) {
			udp->errors_queued = false;
			break;
		}
		if (len && was_refused(&message)) {
			len = (long)sluice_min(len, udp->link.mtu);
			arrivals[count++] = (struct sluice_arrival){ room, len, len, ECONNREFUSED };
			room += BOUNCE_BYTES;
		}
	}
	return count;
}

static uint32_t stated_len(const char *datagram)
{
	uint16_t len;

	memcpy(&len, datagram, sizeof(len));
	return len;
}

/*
 * Describes what a slot received, or returns 0 if no peer could have sent it. GRO's segment size
 * comes from the datagrams themselves, since asking the kernel takes the slower recvmsg().
 */
static SLUICE_INLINE int take_slot(struct udp_link *udp, int slot, uint32_t len,
				   struct sluice_arrival *arrival)
{
	const char *data = udp->slots[slot].iov_base;
	uint32_t segment = stated_len(data);

	if (unlikely(segment < sizeof(uint16_t) || segment > sluice_min(len, udp->link.mtu) ||
		     (segment < len &&
		      stated_len(data + segment) != sluice_min(segment, len - segment)))) {
		udp->env->counters.malformed++;
		return 0;
	}
	*arrival = (struct sluice_arrival){ data, len, segment, 0 };
	return 1;
}

static SLUICE_NOINLINE int poll_batch(struct udp_link *udp, struct sluice_arrival *arrivals)
{
	long taken = udp_call(SYS_recvmmsg, udp->link.fd, udp->headers, UDP_SLOTS, 0, NULL, 0);
	int count = 0;

	if (taken <= 1 || udp->headers[taken - 1].msg_len > udp->link.mtu)
		udp->streak = 0;
	if (taken < 0)
		return taken == -EAGAIN ? 0 : poll_errors(udp, arrivals);
	for (int slot = 0; slot < taken; slot++)
		count += take_slot(udp, slot, udp->headers[slot].msg_len, &arrivals[count]);
	return count;
}

/*
 * One receive at a time is the quickest for a lone datagram, and keeps coalesced ones in one
 * slot that stays in the cache. Only a stream of single datagrams is taken in batches.
 */
static int udp_poll(struct sluice_link *link, struct sluice_arrival *arrivals)
{
	struct udp_link *udp = udp_of(link);
	long len;

	if (unlikely(udp->errors_queued)) {
		int count = poll_errors(udp, arrivals);

		if (count)
			return count;
	}
	if (udp->streak >= STREAK_FOR_BATCH)
		return poll_batch(udp, arrivals);
	if (sluice_poll_backoff_skips(&udp->poll_backoff, &udp->env->clock))
		return 0;
	len = udp_call(SYS_recvfrom, link->fd, udp->slots[0].iov_base, SLOT_BYTES, 0, NULL, 0);
	if (len < 0) {
		udp->streak = 0;
		sluice_poll_backoff_found_nothing(&udp->poll_backoff);
		return likely(len == -EAGAIN) ? 0 : poll_errors(udp, arrivals);
	}
	sluice_poll_backoff_end(&udp->poll_backoff);
	udp->streak = len <= link->mtu ? udp->streak + 1 : 0;
	return take_slot(udp, 0, len, arrivals);
}

static void udp_arm(struct sluice_link *link, enum sluice_events events)
{
	struct udp_link *udp = udp_of(link);
	struct mmsghdr wake_ups[WAKE_UPS_DRAINED] = { 0 };

	if (udp->sock.wake_fd >= 0)
		udp_call(SYS_recvmmsg, udp->sock.wake_fd, wake_ups, WAKE_UPS_DRAINED, 0, NULL, 0);
	sluice_poll_backoff_end(&udp->poll_backoff);
}

static void udp_close(struct sluice_link *link)
{
	struct udp_link *udp = udp_of(link);

	sluice_udp_connected_set_end(&udp->connected_set);
	sluice_udp_splicer_close(&udp->splicer);
	sluice_udp_socket_close(&udp->sock);
	munmap(udp->outgoing, BUFFER_BYTES);
	free(udp);
}

static const struct sluice_link_ops udp_ops = {
	.resolve = udp_resolve,
	.send = sluice_udp_send,
	.send_waking = sluice_udp_send_waking,
	.claim = sluice_udp_claim,
	.lend = sluice_udp_lend,
	.take_back = sluice_udp_take_back,
	.flush = sluice_udp_flush,
	.poll = udp_poll,
	.arm = udp_arm,
	.close = udp_close,
};

/* The buffers cost only the pages that traffic touches. */
static struct udp_link *udp_allocate(void)
{
	struct udp_link *udp = calloc(1, sizeof(*udp));

	if (!udp)
		return NULL;
	udp->outgoing = mmap(NULL, BUFFER_BYTES, PROT_READ | PROT_WRITE,
			     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (udp->outgoing == MAP_FAILED) {
		free(udp);
		return NULL;
	}
	for (size_t slot = 0; slot < UDP_SLOTS; slot++) {
		udp->slots[slot] =
			(struct iovec){ udp->outgoing + (slot + 1) * SLOT_BYTES, SLOT_BYTES };
		udp->headers[slot].msg_hdr =
			(struct msghdr){ .msg_iov = &udp->slots[slot], .msg_iovlen = 1 };
	}
	return udp;
}

int sluice_udp_open(struct sluice_env *env, struct sluice_link **link)
{
	struct sluice_udp_socket sock;
	struct sluice_udp_iface iface;
	struct udp_link *udp;
	int err = sluice_udp_choose(env->settings, &iface);

	if (!err)
		err = sluice_udp_socket_open(&sock, &iface, env->settings);
	if (err)
		return err;
	udp = udp_allocate();
	if (!udp) {
		sluice_log_once("no memory for the UDP link's buffers; %s",
				sluice_udp_cure(ENOMEM));
		sluice_udp_socket_close(&sock);
		return -ENOMEM;
	}
	udp->sock = sock;
	/* A connected socket has a port of its own, which a firewall may not admit. */
	if (sock.segments && env->settings->ports.first == SLUICE_UNSET)
		udp->connected_set.model = &udp->sock;
	udp->env = env;
	udp->ip = iface.ip;
	udp->link = (struct sluice_link){
		.ops = &udp_ops,
		.kind = SLUICE_LINK_UDP,
		.name = "UDP",
		.fd = sock.fd,
		.wake_fd = sock.wake_fd >= 0 ? sock.wake_fd : sock.fd,
		.mtu = sock.local.mtu,
		.depth = sock.depth,
		.max_depth = sock.depth,
		.latency_ns = 5000,
		.ps_per_byte = sock.segments && sock.coalesces ? 200 : 1500,
	};

	env->addr.links |= SLUICE_LINK_UDP;
	env->addr.udp_port = ntohs(sock.local.in.sin_port);
	env->addr.udp_wake = sock.wake_fd >= 0;
	env->addr.udp_mtu = sock.local.mtu;
	memcpy(env->addr.ip, &iface.ip, sizeof(env->addr.ip));
	*link = &udp->link;
	return 0;
}
