/*
 * How endpoints find, wake and check on each other: two abstract sockets each, whose names vanish
 * with the process. No connection is kept, so the number of descriptors does not grow with peers.
 */
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/host.h"
#include "base/log.h"
#include "route/shm/internal.h"

#define NAME_TRIES 64

union fd_message {
	struct cmsghdr header;
	char room[CMSG_SPACE(sizeof(int))];
};

static struct sockaddr_un name_of(const struct sluice_addr *addr, const char *purpose)
{
	struct sockaddr_un name = { .sun_family = AF_UNIX };

	snprintf(name.sun_path + 1, sizeof(name.sun_path) - 1, "sluice-%u-%05x-%s",
		 (unsigned int)addr->pid, (unsigned int)addr->shm_name, purpose);
	return name;
}

/* Makes a socket and binds or connects it. Returns it, or a negative errno. */
static int open_socket(int type, const struct sluice_addr *addr, bool own)
{
	struct sockaddr_un name = name_of(addr, type == SOCK_DGRAM ? "wake" : "meet");
	int fd = socket(AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), err;

	if (fd < 0)
		return -errno;
	if (!(own ? bind(fd, (struct sockaddr *)&name, sizeof(name)) :
		    connect(fd, (struct sockaddr *)&name, sizeof(name))))
		return fd;
	err = -errno;
	close(fd);
	return err;
}

/*
 * Endpoints that follow each other in one process often get the same descriptor, so the rest of the
 * name is a count. It starts at random, since containers may also give processes the same pid.
 */
static uint32_t next_name(int memfd, bool collided)
{
	static atomic_uint count;

	if (collided || !atomic_load(&count))
		atomic_store(&count, sluice_host_random());
	return atomic_fetch_add(&count, 1) << SHM_NAME_FD_BITS | sluice_min(memfd, SHM_NAME_NO_FD);
}

int sluice_shm_listen(struct shm *shm)
{
	struct sluice_addr *addr = &shm->carrier.env->addr;

	for (int try = 0; try < NAME_TRIES; try++) {
		addr->shm_name = next_name(shm->memfd, try);
		shm->listener = open_socket(SOCK_SEQPACKET, addr, true);
		if (shm->listener != -EADDRINUSE)
			break;
	}
	if (shm->listener < 0)
		return shm->listener;
	if (listen(shm->listener, SHM_MAX_PEERS))
		return -errno;
	shm->waker = open_socket(SOCK_DGRAM, addr, true);
	return shm->waker < 0 ? shm->waker : 0;
}

/* An abstract socket has no permissions, so each side asks the kernel who the other is. */
static bool same_user(int fd, pid_t *pid)
{
	struct ucred peer;

	if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof(peer) }))
		return false;
	*pid = peer.pid;
	return peer.uid == geteuid();
}

int sluice_shm_introduce(struct shm *shm, const struct sluice_addr *to,
			 const struct shm_hello *hello)
{
	struct iovec body = { (void *)hello, sizeof(*hello) };
	union fd_message rights = { .room = { 0 } };
	struct msghdr message = { .msg_iov = &body,
				  .msg_iovlen = 1,
				  .msg_control = &rights,
				  .msg_controllen = sizeof(rights) };
	int fd = open_socket(SOCK_SEQPACKET, to, false), err = 0;
	pid_t pid;

	if (fd < 0)
		return fd;
	rights.header.cmsg_len = CMSG_LEN(sizeof(int));
	rights.header.cmsg_level = SOL_SOCKET;
	rights.header.cmsg_type = SCM_RIGHTS;
	memcpy(CMSG_DATA(&rights.header), &shm->memfd, sizeof(int));
	if (!same_user(fd, &pid))
		err = -EACCES;
	else if (sendmsg(fd, &message, MSG_NOSIGNAL) < 0)
		err = errno == ETOOMANYREFS || errno == EINTR || errno == EPIPE ? -EAGAIN : -errno;
	close(fd);
	return err;
}

static void out_of_descriptors(void)
{
	sluice_log_once("no file descriptor is free to meet a peer on this host, whose messages "
			"wait; raise ulimit -n");
}

/*
 * Returns whether the connection can be closed. The hello is only peeked, so a failure loses
 * nothing.
 */
static bool read_hello(struct shm *shm, int fd)
{
	struct shm_hello hello;
	struct iovec body = { &hello, sizeof(hello) };
	union fd_message rights = { .room = { 0 } };
	struct msghdr message = { .msg_iov = &body,
				  .msg_iovlen = 1,
				  .msg_control = &rights,
				  .msg_controllen = CMSG_LEN(sizeof(int)) };
	ssize_t len;
	int memfd;
	pid_t pid;

	if (!same_user(fd, &pid))
		return true;
	len = recvmsg(fd, &message, MSG_CMSG_CLOEXEC | MSG_PEEK);
	if (len < 0)
		return errno != EAGAIN && errno != EINTR;
	if (message.msg_controllen < CMSG_LEN(sizeof(int)) ||
	    rights.header.cmsg_type != SCM_RIGHTS) {
		if (message.msg_flags & MSG_CTRUNC)
			out_of_descriptors();
		return !(message.msg_flags & MSG_CTRUNC);
	}
	memcpy(&memfd, CMSG_DATA(&rights.header), sizeof(memfd));
	if (len == sizeof(hello))
		sluice_shm_on_hello(shm, &hello, memfd, pid);
	close(memfd);
	return true;
}

void sluice_shm_accept(struct shm *shm)
{
	for (int i = shm->half_open_count; i--;) {
		if (read_hello(shm, shm->half_open[i])) {
			close(shm->half_open[i]);
			shm->half_open[i] = shm->half_open[--shm->half_open_count];
		}
	}
	/* Poll first, since accept4() allocates a socket even when no connection is pending. */
	if (poll(&(struct pollfd){ .fd = shm->listener, .events = POLLIN }, 1, 0) <= 0)
		return;
	for (int i = 0; i < SHM_MAX_PEERS && shm->half_open_count < SHM_HALF_OPEN; i++) {
		int fd = accept4(shm->listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

		if (fd < 0 && (errno == EMFILE || errno == ENFILE))
			out_of_descriptors();
		if (fd < 0)
			return;
		if (read_hello(shm, fd))
			close(fd);
		else
			shm->half_open[shm->half_open_count++] = fd;
	}
}

bool sluice_shm_send_wake(struct shm_route *route)
{
	struct sockaddr_un name = name_of(&route->route.addr, "wake");

	return sendto(shm_of(route)->waker, "", 1, MSG_NOSIGNAL, (struct sockaddr *)&name,
		      sizeof(name)) > 0;
}

void sluice_shm_drain_wakes(struct shm *shm)
{
	char byte;

	for (int i = 0; i < SHM_MAX_PEERS && recv(shm->waker, &byte, 1, 0) >= 0; i++)
		;
}

bool sluice_shm_peer_exited(const struct shm_route *route)
{
	int fd = open_socket(SOCK_DGRAM, &route->route.addr, false);

	if (fd >= 0)
		close(fd);
	return fd == -ECONNREFUSED;
}
