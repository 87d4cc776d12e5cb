#include "base/log.h"

#include <ctype.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static void (*redirected)(const char *message);
static int claims[16];
static atomic_uint claim_count;
static atomic_int state_claim = -1;
static _Atomic uint64_t last_state;

void sluice_log_redirect(void (*sink)(const char *message))
{
	redirected = sink;
	last_state = 0;
}

void sluice_log(const char *format, ...)
{
	char message[896], line[1024], host[65] = "";
	int saved_errno = errno, len;
	va_list args;

	va_start(args, format);
	vsnprintf(message, sizeof(message), format, args);
	va_end(args);
	/* A setting's value may hold anything, and must stay one line of text. */
	for (char *c = message; *c; c++) {
		if (iscntrl((unsigned char)*c))
			*c = '?';
	}
	if (redirected) {
		redirected(message);
	} else {
		gethostname(host, sizeof(host) - 1);
		len = snprintf(line, sizeof(line), "sluice[%s:%d]: %s\n", host, getpid(), message);
		while (write(STDERR_FILENO, line, len) < 0 && errno == EINTR)
			;
	}
	errno = saved_errno;
}

/*
 * A process claims `cause` by binding an abstract socket, whose name is freed when it exits.
 * Returns the socket, -EADDRINUSE if another process has the claim, or some other error.
 */
static int claim(const char *cause)
{
	struct sockaddr_un name = { .sun_family = AF_UNIX };
	int fd, err;

	if (redirected)
		return -ENOTSUP;
	fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	if (fd < 0)
		return -errno;
	snprintf(name.sun_path + 1, sizeof(name.sun_path) - 1, "sluice-said-%u-%s", geteuid(),
		 cause);
	if (!bind(fd, (struct sockaddr *)&name, sizeof(name)))
		return fd;
	err = -errno;
	close(fd);
	return err;
}

bool sluice_log_first_on_node(const char *cause)
{
	int fd = claim(cause);
	unsigned int slot;

	if (fd < 0)
		return fd != -EADDRINUSE;
	slot = atomic_fetch_add(&claim_count, 1);
	if (slot < ARRAY_SIZE(claims))
		claims[slot] = fd;
	else
		close(fd);
	return true;
}

static void replace_state_claim(int fd)
{
	int old = atomic_exchange(&state_claim, fd);

	if (old >= 0)
		close(old);
}

bool sluice_log_changed_on_node(const char *state)
{
	uint64_t digest = 1;
	int fd;

	for (const char *c = state; *c; c++)
		digest = (digest ^ (uint8_t)*c) * 0x100000001b3;
	if (atomic_exchange(&last_state, digest) == digest)
		return false;
	fd = claim(state);
	replace_state_claim(fd);
	return fd != -EADDRINUSE;
}

void sluice_log_release(void)
{
	unsigned int count = atomic_exchange(&claim_count, 0);

	for (unsigned int i = 0; i < count && i < ARRAY_SIZE(claims); i++)
		close(claims[i]);
	replace_state_claim(-1);
}
