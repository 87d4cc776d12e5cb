/* The UDP link's sending: GSO, and what to do when the kernel refuses a send. */
#include "link/udp/state.h"

/* What one GSO send may hold on every kernel, headers allowed for. */
#define BURST_BYTES 65000
#define BURST_DATAGRAMS 64
/* Copying a shorter burst costs less than a second system call. */
#define SHORTEST_SPLICED (12 * SLUICE_KIB)

static long send_segmented(int fd, struct sluice_dest *to, const void *data, size_t len,
			   uint16_t stride)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(stride))] = { 0 };
	struct cmsghdr *option = (struct cmsghdr *)control;
	struct msghdr message = {
		.msg_name = to,
		.msg_namelen = to ? sluice_udp_dest_size(to) : 0,
		.msg_iov = &(struct iovec){ (void *)data, len },
		.msg_iovlen = 1,
		.msg_control = control,
		.msg_controllen = sizeof(control),
	};

	option->cmsg_len = CMSG_LEN(sizeof(stride));
	option->cmsg_level = SOL_UDP;
	option->cmsg_type = UDP_SEGMENT;
	memcpy(CMSG_DATA(option), &stride, sizeof(stride));
	return udp_call(SYS_sendmsg, fd, &message, 0, 0, NULL, 0);
}

/* Sends `len` bytes as datagrams of `stride`. `to` is NULL on a connected socket. */
static SLUICE_INLINE long send_on(int fd, struct sluice_dest *to, const void *data, size_t len,
				  size_t stride)
{
	if (len > stride)
		return send_segmented(fd, to, data, len, stride);
	return udp_call(SYS_sendto, fd, data, (long)len, 0, to, to ? sluice_udp_dest_size(to) : 0);
}

/*
 * Uses the peer's connected socket if it has one. That socket is closed at any error but
 * EAGAIN, so that only the main socket has to handle errors.
 */
static SLUICE_INLINE long send_quickest(struct udp_link *udp, struct sluice_dest *dest,
					const void *data, size_t len, size_t stride)
{
	struct sluice_udp_connected *connected =
		sluice_udp_connected_use(&udp->connected_set, dest);

	sluice_poll_backoff_end(&udp->poll_backoff);
	if (connected) {
		long result = send_on(connected->fd, NULL, data, len, stride);

		if (likely(result >= 0 || result == -EAGAIN))
			return result;
		sluice_udp_connected_close(connected);
	}
	return send_on(udp->link.fd, dest, data, len, stride);
}

/*
 * Retries a failed send. The kernel reports an ICMP error about an earlier datagram, to any peer,
 * by failing the next call. So an error belongs to this send only if it repeats, and ECONNREFUSED
 * never does. ENOBUFS means that a queue dropped the datagram, and is not retried.
 */
static SLUICE_COLD long send_again(struct udp_link *udp, struct sluice_dest *dest, const void *data,
				   size_t len, uint16_t stride, long result)
{
	long previous = 0;

	for (int tries = 0; tries < 16 && result < 0 && result != -EAGAIN && result != -ENOBUFS &&
			    (result != previous || result == -ECONNREFUSED);
	     tries++) {
		udp->errors_queued = true;
		previous = result;
		result = send_on(udp->link.fd, dest, data, len, stride);
	}
	return result;
}

/* Rereads the route's MTU into `dest`. Returns whether datagrams of `len` no longer fit. */
static bool follow_route(struct udp_link *udp, struct sluice_dest *dest, size_t len)
{
	uint32_t route_mtu = sluice_udp_socket_route_mtu(&udp->sock, dest);

	udp->routed_mtu = 0;
	udp_lower_mtu(dest, route_mtu);
	return route_mtu && route_mtu < len;
}

static SLUICE_COLD long send_recover(struct udp_link *udp, struct sluice_dest *dest,
				     const void *data, size_t len, long result)
{
	result = send_again(udp, dest, data, len, len, result);
	if (result != -EMSGSIZE)
		return result;
	/* A datagram built for the old MTU cannot be split here, so let IP fragment it. */
	if (len <= dest->mtu)
		follow_route(udp, dest, len);
	sluice_udp_socket_allow_fragments(&udp->sock, true);
	result = send_again(udp, dest, data, len, len, send_on(udp->link.fd, dest, data, len, len));
	sluice_udp_socket_allow_fragments(&udp->sock, false);
	return result;
}

int sluice_udp_send(struct sluice_link *link, struct sluice_dest *dest, const void *data,
		    size_t len)
{
	long result = send_quickest(udp_of(link), dest, data, len, len);

	if (likely(result >= 0))
		return 0;
	return send_recover(udp_of(link), dest, data, len, result) == -EAGAIN ? -EAGAIN : 0;
}

/* The wake-up is an empty datagram. Errors about it go to a socket that ignores them. */
int sluice_udp_send_waking(struct sluice_link *link, struct sluice_dest *dest, const void *data,
			   size_t len)
{
	int err = sluice_udp_send(link, dest, data, len);
	struct sluice_dest wake = *dest;

	wake.in.sin_port ^= htons(1);
	if (!err && dest->udp_wake)
		send_on(link->wake_fd, &wake, "", 0, 0);
	return err;
}

struct sluice_burst sluice_udp_claim(struct sluice_link *link, struct sluice_dest *dest,
				     uint32_t want)
{
	struct udp_link *udp = udp_of(link);
	uint32_t count = sluice_min(want, BURST_DATAGRAMS);

	if (count * dest->mtu > BURST_BYTES)
		count = BURST_BYTES / dest->mtu;
	udp->claimed = (struct sluice_burst){ udp->outgoing, dest->mtu, count, 0 };
	return udp->claimed;
}

struct sluice_burst sluice_udp_lend(struct sluice_link *link, struct sluice_dest *dest,
				    uint32_t want)
{
	struct udp_link *udp = udp_of(link);

	if (sluice_udp_claim(link, dest, want).count * (size_t)dest->mtu >= SHORTEST_SPLICED &&
	    sluice_udp_connected_find(&udp->connected_set, dest))
		udp->claimed.loan = sluice_udp_splicer_lend(&udp->splicer);
	if (udp->claimed.loan)
		udp->claimed.base = sluice_udp_loan_data(&udp->splicer, udp->claimed.loan);
	return udp->claimed;
}

void sluice_udp_take_back(struct sluice_link *link, uint8_t loan, bool received)
{
	sluice_udp_splicer_take_back(&udp_of(link)->splicer, loan, received);
}

/* Like send_quickest(), for the burst that has been claimed. */
static long send_claimed(struct udp_link *udp, struct sluice_dest *dest, size_t len)
{
	const struct sluice_burst *burst = &udp->claimed;
	struct sluice_udp_connected *connected =
		burst->loan ? sluice_udp_connected_use(&udp->connected_set, dest) : NULL;

	if (connected) {
		int err = sluice_udp_splicer_send(&udp->splicer, connected, burst->loan, len,
						  burst->stride);

		sluice_poll_backoff_end(&udp->poll_backoff);
		if (likely(!err || err == -EAGAIN))
			return err;
		sluice_udp_connected_close(connected);
	}
	return send_quickest(udp, dest, burst->base, len, burst->stride);
}

/* Without GSO. Returns how many left or were lost; *delivered says whether any left. */
static uint32_t flush_singly(struct udp_link *udp, struct sluice_dest *dest, uint32_t count,
			     size_t last_len, bool *delivered)
{
	struct mmsghdr headers[BURST_DATAGRAMS];
	struct iovec pieces[BURST_DATAGRAMS];
	size_t stride = udp->claimed.stride;
	uint32_t done = 0;

	for (uint32_t i = 0; i < count; i++) {
		pieces[i].iov_base = udp->claimed.base + i * stride;
		pieces[i].iov_len = i + 1 < count ? stride : last_len;
		headers[i].msg_hdr = (struct msghdr){ .msg_name = dest,
						      .msg_namelen = sluice_udp_dest_size(dest),
						      .msg_iov = &pieces[i],
						      .msg_iovlen = 1 };
	}
	while (done < count) {
		long result = udp_call(SYS_sendmmsg, udp->link.fd, &headers[done], count - done, 0,
				       NULL, 0);

		if (result > 0) {
			done += result;
			/* The error that cuts a batch short is not reported. */
			udp->errors_queued |= done < count;
		} else {
			result = send_recover(udp, dest, pieces[done].iov_base,
					      pieces[done].iov_len, result);
			if (result == -EAGAIN)
				break;
			done++;
		}
		*delivered |= result >= 0;
	}
	return done;
}

static SLUICE_COLD uint32_t flush_recover(struct udp_link *udp, struct sluice_dest *dest,
					  uint32_t count, size_t last_len, long result)
{
	size_t stride = udp->claimed.stride;
	bool narrowed, delivered = false;

	result = send_again(udp, dest, udp->claimed.base, (count - 1) * stride + last_len, stride,
			    result);
	if (result != -EMSGSIZE && result != -EINVAL && result != -EIO)
		return result == -EAGAIN ? 0 : count;
	narrowed = follow_route(udp, dest, stride);
	count = flush_singly(udp, dest, count, last_len, &delivered);
	/* GSO itself was refused, as it is with IPsec or without checksum offload. */
	if (delivered && !narrowed) {
		udp->sock.segments = false;
		sluice_udp_connected_set_end(&udp->connected_set);
	}
	return count;
}

uint32_t sluice_udp_flush(struct sluice_link *link, struct sluice_dest *dest, uint32_t count,
			  size_t last_len)
{
	struct udp_link *udp = udp_of(link);
	size_t stride = udp->claimed.stride;
	long result;

	if (count <= 1)
		return count && !sluice_udp_send(link, dest, udp->claimed.base, last_len);
	if (unlikely(!udp->sock.segments))
		return flush_singly(udp, dest, count, last_len, &(bool){ false });
	result = send_claimed(udp, dest, (count - 1) * stride + last_len);
	return likely(result >= 0) ? count : flush_recover(udp, dest, count, last_len, result);
}
