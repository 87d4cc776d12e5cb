/* Starts the workers, as children or through a launcher, and lets them go again. */
#include <arpa/inet.h>
#include <errno.h>
#include <inttypes.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/host.h"
#include "common/process.h"
#include "common/term.h"
#include "link/udp/udp.h"
#include "workers/workers.h"

/* How long to wait for more workers when the launcher does not tell their number. */
#define QUIET_NS (5 * SLUICE_SECOND)
#define STALL_S 10

/* A peer that stops in the middle of a message must not hold up the rest for ever. */
static void limit_stalls(int fd, int seconds)
{
	struct timeval limit = { .tv_sec = seconds };

	setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit));
	setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit));
	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
}

/* Takes the descriptor, and makes a member of whoever knows the token. */
static bool admit(struct sluice_workers *workers, int fd, const char *token)
{
	struct sluice_member member = { .fd = fd };
	struct sluice_hello *hello = &member.hello;
	struct sluice_message message;

	limit_stalls(fd, STALL_S);
	if (!sluice_channel_read(fd, &message, sizeof(message)) ||
	    message.kind != SLUICE_MESSAGE_HELLO || message.len != sizeof(*hello) ||
	    !sluice_channel_read(fd, hello, sizeof(*hello)) ||
	    strncmp(hello->token, token, sizeof(hello->token)) != 0) {
		close(fd);
		return false;
	}
	hello->host[sizeof(hello->host) - 1] = '\0';
	hello->version[sizeof(hello->version) - 1] = '\0';
	workers->members = sluice_reallocate(workers->members, workers->count + 1, sizeof(member));
	workers->members[workers->count++] = member;
	return true;
}

bool sluice_workers_fork(struct sluice_workers *workers, size_t count, sluice_job_fn *const *jobs,
			 size_t job_count)
{
	while (workers->count < count) {
		int pair[2];
		pid_t pid;

		if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair))
			break;
		fflush(NULL);
		pid = fork();
		if (!pid) {
			close(pair[0]);
			for (size_t i = 0; i < workers->count; i++)
				close(workers->members[i].fd);
			_exit(sluice_worker_serve(pair[1], "", jobs, job_count));
		}
		close(pair[1]);
		if (!admit(workers, pair[0], ""))
			break;
	}
	if (workers->count < count)
		sluice_complain("cannot start a process: %s", strerror(errno));
	return workers->count == count;
}

static bool choose_iface(struct sluice_udp_iface *iface)
{
	struct sluice_settings settings;

	return !sluice_settings_load(&settings, NULL) && !sluice_udp_choose(&settings, iface);
}

static bool choose_address(char text[SLUICE_IP_TEXT])
{
	struct sluice_udp_iface iface;

	return choose_iface(&iface) && sluice_ip_describe(&iface.ip, text);
}

/* A link-local address needs an interface, and each host has its own name for that link. */
static void add_scope(struct sockaddr_in6 *address)
{
	struct sluice_udp_iface iface;

	if (IN6_IS_ADDR_LINKLOCAL(&address->sin6_addr) && !address->sin6_scope_id &&
	    choose_iface(&iface))
		address->sin6_scope_id = if_nametoindex(iface.name);
}

/* Returns a socket that listens on the address, or with a port is connected to it; or complains. */
static int open_socket(const char *address, const char *port)
{
	struct addrinfo *found,
		hints = { .ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICHOST | AI_NUMERICSERV };
	int fd;

	if (getaddrinfo(address, port ?: "0", &hints, &found)) {
		sluice_complain("'%s' is not an IP address", address);
		return -1;
	}
	if (found->ai_family == AF_INET6)
		add_scope((struct sockaddr_in6 *)found->ai_addr);
	fd = socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
	if (fd >= 0 &&
	    (port ? connect(fd, found->ai_addr, found->ai_addrlen) :
		    bind(fd, found->ai_addr, found->ai_addrlen) || listen(fd, UINT16_MAX))) {
		int error = errno;

		close(fd);
		fd = -1;
		errno = error;
	}
	if (fd < 0)
		sluice_complain("cannot %s %s: %s; give --listen an address of the first host that "
				"every node can reach over TCP",
				port ? "reach the coordinator at" : "listen on", address,
				strerror(errno));
	freeaddrinfo(found);
	return fd;
}

static int start_launcher(char *const *command, const char *invitation)
{
	SLUICE_AUTO_STRINGS struct sluice_strings words = { 0 };
	pid_t pid;

	for (; *command; command++)
		sluice_strings_add(&words, "%s", *command);
	sluice_strings_add(&words, "%s", invitation);
	fflush(NULL);
	pid = fork();
	if (pid < 0)
		sluice_complain("cannot start a process: %s", strerror(errno));
	if (pid)
		return pid < 0 ? 0 : pid;
	dup2(STDERR_FILENO, STDOUT_FILENO); /* which is the report's alone */
	if (freopen("/dev/null", "r", stdin))
		execvp(words.items[0], words.items);
	sluice_complain("cannot run %s: %s", words.items[0], strerror(errno));
	_exit(127);
}

static bool launcher_ended(struct sluice_workers *workers)
{
	siginfo_t info = { 0 };

	return !waitid(P_PID, workers->launcher_pid, &info, WEXITED | WNOHANG | WNOWAIT) &&
	       info.si_pid;
}

static bool await_workers(struct sluice_workers *workers, int listener, const char *token,
			  const struct sluice_launch *launch)
{
	struct pollfd entry = { .fd = listener, .events = POLLIN };
	size_t expected = launch->ranks;
	uint64_t quiet_ns = SLUICE_NEVER;

	while (expected ? workers->count < expected : sluice_monotonic_ns() < quiet_ns) {
		int fd;

		sluice_progress("waiting for the ranks to start", workers->count, expected);
		if (launcher_ended(workers) || sluice_monotonic_ns() > launch->deadline_ns) {
			sluice_complain("%s when %zu ranks had reported; give the launcher no "
					"program, and check that it can start 'hostname' and that "
					"every node sees this installation",
					launcher_ended(workers) ? "the launcher ended" :
								  "time ran out",
					workers->count);
			return false;
		}
		if (poll(&entry, 1, 100) <= 0)
			continue;
		fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
		if (fd < 0 && errno == EMFILE) {
			sluice_complain("%zu ranks use up the limit on open files; raise 'ulimit "
					"-Hn', or start fewer",
					workers->count);
			return false;
		}
		if (fd < 0 || !admit(workers, fd, token))
			continue;
		quiet_ns = sluice_monotonic_ns() + QUIET_NS;
		if (!expected && workers->members[0].hello.launcher_size > 0)
			expected = workers->members[0].hello.launcher_size;
	}
	return true;
}

static int compare_members(const void *left, const void *right)
{
	const struct sluice_hello *a = &((const struct sluice_member *)left)->hello;
	const struct sluice_hello *b = &((const struct sluice_member *)right)->hello;
	int by_rank = (a->launcher_rank > b->launcher_rank) - (a->launcher_rank < b->launcher_rank);

	return strverscmp(a->host, b->host) ?: by_rank;
}

static bool versions_agree(const struct sluice_workers *workers)
{
	for (size_t i = 0; i < workers->count; i++) {
		const struct sluice_hello *hello = &workers->members[i].hello;

		if (strcmp(hello->version, PACKAGE_VERSION) != 0) {
			sluice_complain("%s has sluice %s, and this host " PACKAGE_VERSION
					"; install the same everywhere",
					hello->host, hello->version);
			return false;
		}
	}
	return true;
}

static void allow_many_files(void)
{
	struct rlimit limit;

	if (!getrlimit(RLIMIT_NOFILE, &limit)) {
		limit.rlim_cur = limit.rlim_max;
		setrlimit(RLIMIT_NOFILE, &limit);
	}
}

bool sluice_workers_launch(struct sluice_workers *workers, const struct sluice_launch *launch)
{
	char address[SLUICE_IP_TEXT], token[SLUICE_TOKEN_SIZE];
	SLUICE_AUTO_FREE char *invitation = NULL;
	struct sockaddr_in6 bound = { 0 }; /* the port lies where IPv4 has it */
	bool complete;
	int listener;

	if (!launch->address && !choose_address(address))
		return false;
	listener = open_socket(launch->address ?: address, NULL);
	if (listener < 0)
		return false;
	getsockname(listener, (struct sockaddr *)&bound, &(socklen_t){ sizeof(bound) });
	snprintf(token, sizeof(token), "%016" PRIx64 "%016" PRIx64, sluice_host_random(),
		 sluice_host_random());
	invitation = sluice_format("%s,%u,%s", launch->address ?: address, ntohs(bound.sin6_port),
				   token);
	workers->launcher_pid = start_launcher(launch->command, invitation);
	allow_many_files();
	complete = workers->launcher_pid && await_workers(workers, listener, token, launch);
	close(listener);
	if (complete)
		qsort(workers->members, workers->count, sizeof(*workers->members), compare_members);
	else if (workers->launcher_pid)
		kill(workers->launcher_pid, SIGTERM);
	return complete && versions_agree(workers);
}

int sluice_workers_join(const char *invitation, sluice_job_fn *const *jobs, size_t job_count)
{
	SLUICE_AUTO_STRINGS struct sluice_strings parts = { 0 };
	int fd, status;

	sluice_strings_split(&parts, invitation, ",");
	if (parts.count != 3) {
		sluice_complain("--worker is for the ranks that this command starts itself");
		return SLUICE_EXIT_USAGE;
	}
	fd = open_socket(parts.items[0], parts.items[1]);
	if (fd < 0)
		return EXIT_FAILURE;
	limit_stalls(fd, 0);
	status = sluice_worker_serve(fd, parts.items[2], jobs, job_count);
	close(fd);
	return status;
}

void sluice_workers_dismiss(struct sluice_workers *workers)
{
	uint64_t deadline_ns = sluice_monotonic_ns() + STALL_S * SLUICE_SECOND;

	for (size_t i = 0; i < workers->count; i++) {
		if (workers->members[i].fd >= 0)
			close(workers->members[i].fd);
	}
	for (size_t i = 0; i < workers->count; i++) {
		if (!workers->launcher_pid)
			sluice_process_wait(workers->members[i].hello.pid, deadline_ns);
		free(workers->members[i].payload);
	}
	if (workers->launcher_pid)
		sluice_process_wait(workers->launcher_pid, deadline_ns);
	free(workers->members);
	*workers = (struct sluice_workers){ 0 };
}
