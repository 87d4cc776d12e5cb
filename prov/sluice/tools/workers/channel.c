#include "workers/channel.h"

#include <errno.h>
#include <sys/socket.h>

static bool send_all(int fd, const char *bytes, size_t len, int flags)
{
	while (len) {
		ssize_t sent = send(fd, bytes, len, flags | MSG_NOSIGNAL);

		if (sent < 0 && errno == EINTR)
			continue;
		if (sent <= 0)
			return false;
		bytes += sent;
		len -= sent;
	}
	return true;
}

bool sluice_channel_send(int fd, const struct sluice_message *message, const void *body)
{
	return send_all(fd, (const char *)message, sizeof(*message), message->len ? MSG_MORE : 0) &&
	       send_all(fd, body, message->len, 0);
}

bool sluice_channel_read(int fd, void *bytes, size_t len)
{
	while (len) {
		ssize_t got = recv(fd, bytes, len, 0);

		if (got < 0 && errno == EINTR)
			continue;
		if (got <= 0)
			return false;
		bytes = (char *)bytes + got;
		len -= got;
	}
	return true;
}

bool sluice_channel_skip(int fd, size_t len)
{
	char waste[4096];

	for (size_t part; len; len -= part) {
		part = sluice_min(len, sizeof(waste));
		if (!sluice_channel_read(fd, waste, part))
			return false;
	}
	return true;
}
