#include "stat/query.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/host.h"
#include "common/term.h"

#define SOCKET_LIST "/proc/net/unix"
#define LISTENING 0x10000
#define BATCH 512 /* within the usual limit of 1,024 descriptors */

/* What a socket's name says. Anyone can make up a name, so its owner is checked. */
struct listener {
	struct sockaddr_un address;
	uint64_t uid, pid, rank, id;
};

struct query {
	struct sluice_snapshot *job;
	struct listener listeners[BATCH];
	struct pollfd waiting[BATCH];
	size_t count;
	int patience_ms;
};

static bool parse_listener(const char *line, struct listener *listener)
{
	uint64_t *fields[] = { &listener->uid, &listener->pid, &listener->rank, &listener->id };
	const char *name = strstr(line, " @" SLUICE_STATUS_SOCKET);
	char *at = (char *)line;

	for (int i = 0; name && i < 3; i++)
		at = strchr(at, ' ') + (at < name);
	if (!name || !(strtoul(at, NULL, 16) & LISTENING))
		return false;
	name += 2;
	*listener = (struct listener){ .address.sun_family = AF_UNIX };
	memcpy(listener->address.sun_path + 1, name,
	       sluice_min(strcspn(name, "\n"), sizeof(listener->address.sun_path) - 2));
	at = (char *)name + strlen(SLUICE_STATUS_SOCKET) - 1;
	for (size_t i = 0; i < ARRAY_SIZE(fields); i++) {
		if (*at != '-')
			return false;
		*fields[i] = strtoull(at + 1, &at, 0);
	}
	return true;
}

static void add_silent(struct sluice_snapshot *job, const struct listener *listener)
{
	struct sluice_status status = {
		.id = listener->id,
		.rank = (int32_t)listener->rank,
		.pid = (uint32_t)listener->pid,
		.machine = sluice_host_machine(),
	};
	struct sluice_snapshot_member *member;

	gethostname(status.host, sizeof(status.host) - 1);
	member = sluice_snapshot_add(job, &status);
	if (member)
		member->silent = true;
}

static bool process_belongs_to(uint64_t pid, uint64_t uid)
{
	SLUICE_AUTO_FREE char *path = sluice_format("/proc/%" PRIu64, pid);
	struct stat process;

	return !stat(path, &process) && process.st_uid == uid;
}

static bool socket_belongs_to(int fd, uint64_t uid)
{
	struct ucred owner;
	socklen_t len = sizeof(owner);

	return !getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &owner, &len) && owner.uid == uid;
}

static void ask(struct query *query, const struct listener *listener)
{
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	socklen_t len =
		offsetof(struct sockaddr_un, sun_path) + 1 + strlen(listener->address.sun_path + 1);

	if (fd < 0) {
		sluice_complain("cannot ask process %" PRIu64 ": %s; raise 'ulimit -n'",
				listener->pid, strerror(errno));
		return;
	}
	if (connect(fd, (const struct sockaddr *)&listener->address, len)) {
		/* The unanswered questions to a stopped process fill its queue. */
		if (errno == EAGAIN && process_belongs_to(listener->pid, listener->uid))
			add_silent(query->job, listener);
	} else if (socket_belongs_to(fd, listener->uid)) {
		query->listeners[query->count] = *listener;
		query->waiting[query->count++] = (struct pollfd){ .fd = fd, .events = POLLIN };
		return;
	}
	close(fd);
}

static void take_answer(struct query *query, size_t index)
{
	struct sluice_status status;
	ssize_t len = recv(query->waiting[index].fd, &status, sizeof(status), MSG_TRUNC);

	/* No answer at all means that the endpoint has just closed. */
	if (len == sizeof(status) && status.version == SLUICE_TRACE_VERSION)
		sluice_snapshot_add(query->job, &status);
	else if (len > 0 && !query->job->notes.count)
		sluice_strings_add(&query->job->notes,
				   "Process %" PRIu64 " runs another version of sluice; use the "
				   "sluice command that came with it.",
				   query->listeners[index].pid);
	close(query->waiting[index].fd);
	query->waiting[index].fd = -1;
}

static void collect(struct query *query)
{
	uint64_t now = sluice_monotonic_ns(), deadline = now + query->patience_ms * SLUICE_MS;

	for (size_t left = query->count; left && now < deadline; now = sluice_monotonic_ns()) {
		if (poll(query->waiting, query->count, (int)((deadline - now) / SLUICE_MS) + 1) <=
		    0)
			continue;
		for (size_t i = 0; i < query->count; i++) {
			if (query->waiting[i].revents) {
				take_answer(query, i);
				left--;
			}
		}
	}
	for (size_t i = 0; i < query->count; i++) {
		if (query->waiting[i].fd >= 0) {
			add_silent(query->job, &query->listeners[i]);
			close(query->waiting[i].fd);
		}
	}
	query->count = 0;
}

static bool is_wanted(const struct listener *listener, const long *pids, size_t pid_count)
{
	bool named = !pid_count;

	for (size_t i = 0; i < pid_count; i++)
		named |= (uint64_t)pids[i] == listener->pid;
	return named && (!geteuid() || listener->uid == geteuid());
}

bool sluice_query_node(struct sluice_snapshot *job, const long *pids, size_t pid_count,
		       int patience_ms)
{
	SLUICE_AUTO_FREE struct query *query = sluice_allocate(1, sizeof(*query));
	SLUICE_AUTO_STRINGS struct sluice_strings lines = { 0 };
	FILE *list = fopen(SOCKET_LIST, "re");
	struct listener listener;
	char line[512];

	if (!list) {
		sluice_complain("cannot read " SOCKET_LIST ": %s; mount /proc", strerror(errno));
		return false;
	}
	/* The list is read whole first, since new sockets would make it skip entries. */
	while (fgets(line, sizeof(line), list)) {
		if (strstr(line, SLUICE_STATUS_SOCKET))
			sluice_strings_add(&lines, "%s", line);
	}
	fclose(list);
	query->job = job;
	query->patience_ms = patience_ms;
	for (size_t i = 0; i < lines.count; i++) {
		if (parse_listener(lines.items[i], &listener) &&
		    is_wanted(&listener, pids, pid_count))
			ask(query, &listener);
		if (query->count == BATCH)
			collect(query);
	}
	collect(query);
	sluice_snapshot_gather(job);
	return true;
}
