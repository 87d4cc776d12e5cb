/* Makes the UDP link's socket, and asks the kernel what it can carry. */
#include "link/udp/socket.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/ip.h>
#include <string.h>
#include <unistd.h>

#include "base/host.h"
#include "base/log.h"

/* Larger packets gain nothing over GSO, and make every saved copy of one larger. */
#define MAX_PACKET_BYTES 9000
#define BUFFER_BYTES (8 << 20)
#define PORT_PAIR_TRIES 16

bool sluice_udp_ip_of(const struct sockaddr *address, struct in6_addr *ip)
{
	if (address->sa_family == AF_INET6) {
		*ip = ((const struct sockaddr_in6 *)address)->sin6_addr;
		return true;
	}
	if (address->sa_family != AF_INET)
		return false;
	*ip = (struct in6_addr){ .s6_addr = { [10] = 0xff, [11] = 0xff } };
	ip->s6_addr32[3] = ((const struct sockaddr_in *)address)->sin_addr.s_addr;
	return true;
}

void sluice_udp_dest_init(struct sluice_dest *dest, const struct in6_addr *ip, uint16_t port)
{
	memset(dest, 0, sizeof(*dest));
	dest->in.sin_port = htons(port);
	if (IN6_IS_ADDR_V4MAPPED(ip)) {
		dest->in.sin_family = AF_INET;
		dest->in.sin_addr.s_addr = ip->s6_addr32[3];
	} else {
		dest->in6.sin6_family = AF_INET6;
		dest->in6.sin6_addr = *ip;
	}
}

const char *sluice_udp_cure(int err)
{
	if (err == EMFILE || err == ENFILE)
		return "raise the limit on open files (ulimit -n)";
	if (err == ENOMEM || err == ENOBUFS)
		return "give the job more memory";
	if (err == EADDRINUSE)
		return "widen net.ipv4.ip_local_port_range, or name free ports in FI_SLUICE_PORTS";
	return "let the job use the network, or leave udp out of FI_SLUICE_LINKS";
}

static bool is_ipv4(const struct sluice_udp_socket *sock)
{
	return sock->local.in.sin_family == AF_INET;
}

static bool set_option(int fd, int level, int name, int value)
{
	return !setsockopt(fd, level, name, &value, sizeof(value));
}

static int get_option(int fd, int level, int name)
{
	int value = 0;

	getsockopt(fd, level, name, &value, &(socklen_t){ sizeof(value) });
	return value;
}

static void set_ip_option(const struct sluice_udp_socket *sock, int ipv4, int ipv6, int value)
{
	set_option(sock->fd, is_ipv4(sock) ? SOL_IP : SOL_IPV6, is_ipv4(sock) ? ipv4 : ipv6, value);
}

static uint32_t payload_bytes(const struct sluice_udp_socket *sock, uint32_t packet_bytes)
{
	uint32_t header_bytes = (is_ipv4(sock) ? 20 : 40) + sizeof(struct udphdr);

	return packet_bytes > header_bytes ? packet_bytes - header_bytes : 0;
}

void sluice_udp_socket_allow_fragments(const struct sluice_udp_socket *sock, bool allow)
{
	static_assert(IP_PMTUDISC_DO == IPV6_PMTUDISC_DO && IP_PMTUDISC_WANT == IPV6_PMTUDISC_WANT,
		      "one value serves both families");
	set_ip_option(sock, IP_MTU_DISCOVER, IPV6_MTU_DISCOVER,
		      allow ? IP_PMTUDISC_WANT : IP_PMTUDISC_DO);
}

static void enlarge_buffer(int fd, int privileged_option, int option)
{
	if (!set_option(fd, SOL_SOCKET, privileged_option, BUFFER_BYTES))
		set_option(fd, SOL_SOCKET, option, BUFFER_BYTES);
}

static void prepare_to_send(const struct sluice_udp_socket *sock)
{
	enlarge_buffer(sock->fd, SO_SNDBUFFORCE, SO_SNDBUF);
	sluice_udp_socket_allow_fragments(sock, false);
	if (sock->tclass)
		set_ip_option(sock, IP_TOS, IPV6_TCLASS, sock->tclass);
}

int sluice_udp_socket_connect(const struct sluice_udp_socket *sock, const struct sluice_dest *dest)
{
	struct sluice_udp_socket twin = *sock;

	twin.local.in.sin_port = 0;
	twin.fd = socket(dest->in.sin_family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (twin.fd < 0)
		return -1;
	prepare_to_send(&twin);
	if (!bind(twin.fd, (struct sockaddr *)&twin.local, sluice_udp_dest_size(&twin.local)) &&
	    !connect(twin.fd, (const struct sockaddr *)dest, sluice_udp_dest_size(dest)))
		return twin.fd;
	close(twin.fd);
	return -1;
}

uint32_t sluice_udp_socket_route_mtu(const struct sluice_udp_socket *sock,
				     const struct sluice_dest *dest)
{
	int fd = sluice_udp_socket_connect(sock, dest), mtu;

	if (fd < 0)
		return 0;
	mtu = is_ipv4(sock) ? get_option(fd, SOL_IP, IP_MTU) : get_option(fd, SOL_IPV6, IPV6_MTU);
	close(fd);
	return payload_bytes(sock, mtu);
}

/*
 * How many datagrams fit in the receive buffer. The kernel charges each its whole allocation: a
 * power of two that also holds headers and skb_shared_info, plus the sk_buff. It also defers
 * releasing the charge for up to a quarter of the buffer.
 */
static uint32_t datagrams_held(uint32_t buffer_bytes, uint32_t mtu)
{
	uint32_t allocation = 2048;

	while (allocation < mtu + 512)
		allocation *= 2;
	return sluice_max(1, buffer_bytes / 4 * 3 / (allocation + 320));
}

/* Starts at a random port, so that a node's ranks do not all try the same ones. */
static int bind_port(struct sluice_udp_socket *sock, struct sluice_range ports)
{
	socklen_t size = sluice_udp_dest_size(&sock->local);
	uint32_t first = ports.first == SLUICE_UNSET ? 0 : ports.first;
	uint32_t count = ports.last - ports.first + 1, start = sluice_host_random() % count;

	for (uint32_t i = 0; i < count; i++) {
		sock->local.in.sin_port = htons(first + (start + i) % count);
		if (!bind(sock->fd, (struct sockaddr *)&sock->local, size))
			return getsockname(sock->fd, (struct sockaddr *)&sock->local, &size) ?
				       -errno :
				       0;
		if (errno != EADDRINUSE && errno != EACCES)
			break;
	}
	return -errno;
}

static int new_socket(const struct sluice_udp_socket *sock)
{
	return socket(sock->local.in.sin_family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

/* Returns the socket, or a negative errno. Its buffer is minimal, since one wake-up is enough. */
static int open_wake_socket(const struct sluice_udp_socket *sock)
{
	struct sluice_dest local = sock->local;
	int fd = new_socket(sock), err;

	if (fd < 0)
		return -errno;
	local.in.sin_port ^= htons(1);
	set_option(fd, SOL_SOCKET, SO_RCVBUF, 1);
	if (!bind(fd, (struct sockaddr *)&local, sluice_udp_dest_size(&local)))
		return fd;
	err = -errno;
	close(fd);
	return err;
}

/*
 * Binds the main socket, and a wake-up socket on the adjacent port. The endpoint does without the
 * latter if no pair of ports is free, or if FI_SLUICE_PORTS is set, since that range allows only
 * one port for each endpoint.
 */
static int bind_sockets(struct sluice_udp_socket *sock, struct sluice_range ports)
{
	sock->wake_fd = -1;
	for (int tries = 1;; tries++) {
		int err;

		sock->fd = new_socket(sock);
		err = sock->fd < 0 ? -errno : bind_port(sock, ports);
		if (err || ports.first != SLUICE_UNSET)
			return err;
		err = open_wake_socket(sock);
		if (err >= 0)
			sock->wake_fd = err;
		if (err != -EADDRINUSE || tries == PORT_PAIR_TRIES)
			return 0;
		close(sock->fd);
	}
}

void sluice_udp_socket_close(const struct sluice_udp_socket *sock)
{
	close(sock->fd);
	if (sock->wake_fd >= 0)
		close(sock->wake_fd);
}

int sluice_udp_socket_open(struct sluice_udp_socket *sock, const struct sluice_udp_iface *iface,
			   const struct sluice_settings *settings)
{
	uint32_t packet_bytes = sluice_min(iface->mtu, MAX_PACKET_BYTES);
	int err;

	if (settings->mtu != SLUICE_UNSET)
		packet_bytes = sluice_min(packet_bytes, settings->mtu);
	sluice_udp_local_init(&sock->local, iface);
	sock->local.mtu = sluice_max(payload_bytes(sock, packet_bytes), SLUICE_LINK_MIN_MTU);

	err = bind_sockets(sock, settings->ports);
	if (err) {
		if (settings->ports.first != SLUICE_UNSET && (err == -EADDRINUSE || err == -EACCES))
			sluice_log_once(
				"no UDP port from %d to %d can be used on %s: %s; give "
				"FI_SLUICE_PORTS two ports above 1023 for each rank of a node",
				settings->ports.first, settings->ports.last, iface->name,
				strerror(-err));
		else
			sluice_log_once("cannot open a UDP socket on %s: %s; %s", iface->name,
					strerror(-err), sluice_udp_cure(-err));
		if (sock->fd >= 0)
			close(sock->fd);
		return err;
	}

	/* A traffic class meant for RoCE has an ECN bit set, but we do not react to ECN marks. */
	sock->tclass = settings->tclass & ~IPTOS_ECN_MASK;
	prepare_to_send(sock);
	enlarge_buffer(sock->fd, SO_RCVBUFFORCE, SO_RCVBUF);
	sock->depth = datagrams_held(get_option(sock->fd, SOL_SOCKET, SO_RCVBUF), sock->local.mtu);
	set_ip_option(sock, IP_RECVERR, IPV6_RECVERR, 1);
	/* A kernel without GSO would ignore its control message, and send one huge datagram. */
	sock->segments = set_option(sock->fd, SOL_UDP, UDP_SEGMENT, 0);
	sock->coalesces = set_option(sock->fd, SOL_UDP, UDP_GRO, 1);
	return 0;
}
