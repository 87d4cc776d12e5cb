#include "workers/job.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/host.h"
#include "common/text.h"

#define CHECK_INTERVAL_NS (50 * SLUICE_MS)
#define GRACE_NS (5 * SLUICE_SECOND)

/* In memory that the worker shares with its child, and so still there after a crash. */
struct outcome {
	size_t payload_len;
	struct sluice_result result;
	char payload[SLUICE_PAYLOAD_MAX];
};

struct worker {
	struct sluice_job job;
	int fd;
	uint32_t step;
	uint64_t next_check_ns;
	struct outcome *outcome;
};

static struct worker *worker_of(struct sluice_job *job)
{
	return container_of(job, struct worker, job);
}

void sluice_job_fail(struct sluice_job *job, const char *format, ...)
{
	struct sluice_result *result = &worker_of(job)->outcome->result;
	va_list args;

	va_start(args, format);
	vsnprintf(result->error, sizeof(result->error), format, args);
	va_end(args);
	_exit(EXIT_FAILURE);
}

__attribute__((noreturn)) static void abandon(struct worker *worker)
{
	sluice_job_fail(&worker->job, "stopped, since another rank failed");
}

static bool has_mail(const struct worker *worker, int timeout_ms)
{
	struct pollfd entry = { .fd = worker->fd, .events = POLLIN };

	return poll(&entry, 1, timeout_ms) > 0;
}

static void check_deadline(struct sluice_job *job, uint64_t now_ns, const char *waiting_for)
{
	if (now_ns > job->deadline_ns)
		sluice_job_fail(job, "still waiting for %s after %u s", waiting_for,
				job->order->seconds);
}

void sluice_job_check(struct sluice_job *job, const char *waiting_for)
{
	struct worker *worker = worker_of(job);
	uint64_t now_ns = sluice_monotonic_ns();

	if (now_ns < worker->next_check_ns)
		return;
	worker->next_check_ns = now_ns + CHECK_INTERVAL_NS;
	check_deadline(job, now_ns, waiting_for);
	if (has_mail(worker, 0)) /* outside a share, only an abort comes */
		abandon(worker);
}

void sluice_job_share(struct sluice_job *job, const void *item, size_t len, void *items,
		      uint32_t first, uint32_t count)
{
	struct worker *worker = worker_of(job);
	struct sluice_message message = { SLUICE_MESSAGE_SHARE, worker->step, len, first, count };

	if (!sluice_channel_send(worker->fd, &message, item))
		abandon(worker);
	/* A rank that is stuck in a transfer should time out first, since it has more to tell. */
	while (!has_mail(worker, job->idle ? 1 : 100)) {
		check_deadline(job, sluice_monotonic_ns() - SLUICE_SECOND, "the other ranks");
		if (job->idle)
			job->idle(job);
	}
	if (!sluice_channel_read(worker->fd, &message, sizeof(message)) ||
	    message.kind != SLUICE_MESSAGE_ANSWER || message.len != len * count ||
	    !sluice_channel_read(worker->fd, items, message.len))
		abandon(worker);
}

void sluice_job_barrier(struct sluice_job *job)
{
	sluice_job_share(job, NULL, 0, NULL, 0, 0);
}

void sluice_job_append(struct sluice_job *job, const void *bytes, size_t len)
{
	struct outcome *outcome = worker_of(job)->outcome;

	if (len <= SLUICE_PAYLOAD_MAX - outcome->payload_len) {
		memcpy(outcome->payload + outcome->payload_len, bytes, len);
		outcome->payload_len += len;
	}
}

static void apply_environment(const char *entry)
{
	for (; *entry; entry += strlen(entry) + 1) {
		size_t len = strcspn(entry, "?=");
		SLUICE_AUTO_FREE char *name = sluice_format("%.*s", (int)len, entry);
		const char *equals = strchr(entry, '=');

		if (equals)
			setenv(name, equals + 1, entry[len] != '?');
		else
			unsetenv(name);
	}
}

static void add_counters(struct sluice_counters *counters, const char *line)
{
	const char *at;

#define X(name)                           \
	at = strstr(line, " " #name "="); \
	counters->name += at ? strtoull(at + sizeof(#name) + 1, NULL, 10) : 0;
	SLUICE_COUNTERS(X)
#undef X
}

/* Sorts the child's output into the line that FI_SLUICE_STATS prints, and the rest. */
static void read_output(struct sluice_result *result, int output)
{
	SLUICE_AUTO_FREE char *text = sluice_allocate(64 * SLUICE_KIB + 1, 1);
	SLUICE_AUTO_STRINGS struct sluice_strings lines = { 0 };

	if (pread(output, text, 64 * SLUICE_KIB, 0) > 0)
		sluice_strings_split(&lines, text, "\n");
	for (size_t i = 0; i < lines.count; i++) {
		const char *line = lines.items[i], *message = strstr(line, ": ");
		size_t len = strlen(result->said);

		if (!strncmp(line, "sluice:", 7) && strstr(line, " sends="))
			add_counters(&result->counters, line);
		else
			snprintf(result->said + len, sizeof(result->said) - len, "%s%s",
				 len ? "; " : "",
				 message && !strncmp(line, "sluice", 6) ? message + 2 : line);
	}
}

/* Waits on a pipe that closes with the child, and gives up on it when the coordinator has gone. */
static void await_child(struct worker *worker, pid_t pid, int alive)
{
	struct pollfd entries[] = { { .fd = alive }, { .fd = worker->fd, .events = POLLRDHUP } };
	struct sluice_result *result = &worker->outcome->result;
	int status = 0;

	while (poll(entries, 2, 200) <= 0 &&
	       sluice_monotonic_ns() < worker->job.deadline_ns + GRACE_NS)
		;
	if (!entries[0].revents) {
		kill(pid, SIGKILL);
		snprintf(result->error, sizeof(result->error), "hung, and was killed");
	}
	while (waitpid(pid, &status, 0) < 0 && errno == EINTR)
		;
	if (status && !*result->error)
		snprintf(result->error, sizeof(result->error), "crashed: %s",
			 WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) :
					       "a library called exit");
}

static bool run_job(struct worker *worker, sluice_job_fn *run)
{
	int output = memfd_create("sluice-output", MFD_CLOEXEC), alive[2];
	pid_t pid;

	if (output < 0)
		return false;
	if (pipe2(alive, O_CLOEXEC)) {
		close(output);
		return false;
	}
	pid = fork();
	if (!pid) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		dup2(output, STDOUT_FILENO);
		dup2(output, STDERR_FILENO);
		apply_environment(worker->job.order->environment);
		run(&worker->job);
		/* Unlike _exit(), this lets libfabric unload its providers. */
		exit(EXIT_SUCCESS);
	}
	close(alive[1]);
	if (pid > 0)
		await_child(worker, pid, alive[0]);
	read_output(&worker->outcome->result, output);
	close(alive[0]);
	close(output);
	return pid > 0;
}

static bool take_step(struct worker *worker, const struct sluice_order *order, sluice_job_fn *run)
{
	struct outcome *outcome = worker->outcome;
	struct sluice_message message = { .kind = SLUICE_MESSAGE_RESULT, .step = worker->step };

	memset(outcome, 0, offsetof(struct outcome, payload));
	worker->job = (struct sluice_job){
		.order = order,
		.rank = order->rank,
		.size = order->size,
		.values = outcome->result.values,
		.deadline_ns = sluice_monotonic_ns() + order->seconds * SLUICE_SECOND,
	};
	if (!run_job(worker, run))
		snprintf(outcome->result.error, sizeof(outcome->result.error),
			 "cannot start a process: %s", strerror(errno));
	message.len = sizeof(outcome->result) + outcome->payload_len;
	return sluice_channel_send(worker->fd, &message, &outcome->result);
}

static bool greet(int fd, const char *token)
{
	struct sluice_hello hello;

	memset(&hello, 0, sizeof(hello));
	snprintf(hello.token, sizeof(hello.token), "%s", token);
	snprintf(hello.version, sizeof(hello.version), "%s", PACKAGE_VERSION);
	gethostname(hello.host, sizeof(hello.host) - 1);
	hello.pid = getpid();
	hello.launcher_rank = sluice_host_rank();
	hello.launcher_size = sluice_host_ranks();
	return sluice_channel_send(
		fd, &(struct sluice_message){ .kind = SLUICE_MESSAGE_HELLO, .len = sizeof(hello) },
		&hello);
}

int sluice_worker_serve(int fd, const char *token, sluice_job_fn *const *jobs, size_t count)
{
	struct worker worker = { .fd = fd };
	struct sluice_message message;
	struct sluice_order order;
	bool well;

	worker.outcome = mmap(NULL, sizeof(*worker.outcome), PROT_READ | PROT_WRITE,
			      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (worker.outcome == MAP_FAILED)
		return EXIT_FAILURE;
	well = greet(fd, token);
	while (well && sluice_channel_read(fd, &message, sizeof(message))) {
		if (message.kind != SLUICE_MESSAGE_STEP) { /* meant for a job that has ended */
			well = sluice_channel_skip(fd, message.len);
			continue;
		}
		memset(&order, 0, sizeof(order));
		worker.step = message.step;
		well = message.len < sizeof(order) - 1 &&
		       sluice_channel_read(fd, &order, message.len) && order.job < count &&
		       order.rank < order.size && take_step(&worker, &order, jobs[order.job]);
	}
	munmap(worker.outcome, sizeof(*worker.outcome));
	return well ? EXIT_SUCCESS : EXIT_FAILURE;
}
