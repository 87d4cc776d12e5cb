/*
 * Raises a resource limit step by step, from nothing to enough. At each step a new process opens
 * two endpoints and moves data between them. That works, or fails in a way that names the limit.
 */
#include <fcntl.h>
#include <regex.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../ofi/rig.h"
#include "base/addr.h"

#define LEN 200000

enum outcome {
	WORKED = 10,
	HAMPERED, /* it worked, and said what the limit costs */
	REFUSED,
};

struct limit {
	int resource;
	rlim_t (*in_use)(void);
	rlim_t step;
	const char *cure; /* a regular expression */
	int error;	  /* names the limit by itself, and so needs no line */
};

static const struct limit *limit;
static struct rlimit usual;
static char out[LEN], in[LEN];

/* Needs neither a descriptor nor memory. */
static const char *said(void)
{
	static char text[8192];
	ssize_t len = pread(STDERR_FILENO, text, sizeof(text) - 1, 0);

	text[len > 0 ? len : 0] = '\0';
	return text;
}

static bool cure_was_named(void)
{
	regex_t cure;

	return !regcomp(&cure, limit->cure, REG_EXTENDED) && !regexec(&cure, said(), 0, NULL, 0);
}

static int try_to_open(struct node *node, const struct fi_info *hints)
{
	struct fi_cq_attr cq_attr = { .format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_FD };
	struct fi_av_attr av_attr = { .type = FI_AV_TABLE };
	int err = fi_getinfo(RIG_API, NULL, NULL, 0, hints, &node->info);

	err = err ?: fi_fabric(node->info->fabric_attr, &node->fabric, NULL);
	err = err ?: fi_domain(node->fabric, node->info, &node->domain, NULL);
	err = err ?: fi_av_open(node->domain, &av_attr, &node->av, NULL);
	err = err ?: fi_cq_open(node->domain, &cq_attr, &node->cq, NULL);
	err = err ?: fi_endpoint(node->domain, node->info, &node->ep, NULL);
	err = err ?: fi_ep_bind(node->ep, &node->av->fid, 0);
	err = err ?: fi_ep_bind(node->ep, &node->cq->fid, FI_TRANSMIT | FI_RECV);
	err = err ?: fi_enable(node->ep);
	return err ?: fi_getname(&node->ep->fid, node->name, &(size_t){ RIG_NAME_SIZE });
}

static void close_what_opened(struct node *node)
{
	void *objects[] = { node->ep, node->cq, node->av, node->domain, node->fabric };

	for (size_t i = 0; i < ARRAY_SIZE(objects); i++)
		assert_int_equal(objects[i] ? fi_close(objects[i]) : 0, 0);
}

/* Returns 1 for a completion, 0 for none, or an error. */
static int try_to_poll(struct node *node)
{
	struct fi_cq_err_entry entry = { 0 };
	ssize_t result = fi_cq_read(node->cq, &entry, 1);

	if (result == -FI_EAVAIL && fi_cq_readerr(node->cq, &entry, 0) == 1)
		return -entry.err;
	return result == -FI_EAGAIN ? 0 : (int)result;
}

static int try_to_send(struct node *from, struct node *to, size_t len)
{
	int err = (int)fi_trecv(to->ep, in, len, NULL, from->addr, 0, 0, NULL);
	bool posted = false;

	memset(in, 0, len);
	for (int done = 0; !err && done < 2;) {
		struct node *both[] = { from, to };

		if (!posted) {
			err = (int)fi_tsend(from->ep, out, len, NULL, to->addr, 0, NULL);
			posted = err != -FI_EAGAIN;
			err = posted ? err : 0;
		}
		for (size_t i = 0; i < ARRAY_SIZE(both) && !err; i++) {
			int result = try_to_poll(both[i]);

			done += result > 0;
			err = result < 0 ? result : 0;
		}
		/* To wait is fair once a line has said what for. */
		if (strstr(said(), "messages wait"))
			setrlimit(limit->resource, &usual);
		usleep(50);
	}
	if (!err)
		assert_memory_equal(in, out, len);
	return err;
}

static int try_to_meet(struct node *node, struct node *peer)
{
	int inserted = fi_av_insert(node->av, peer->name, 1, &peer->addr, 0, NULL);

	return inserted == 1 ? 0 : inserted ?: -FI_EINVAL;
}

static enum outcome attempt(rlim_t spare)
{
	struct fi_info *hints = rig_hints();
	struct node first = { 0 }, second = { 0 };
	int descriptors, err;

	stderr_capture();
	descriptors = count_entries("/proc/self/fd");
	getrlimit(limit->resource, &usual);
	assert_int_equal(setrlimit(limit->resource,
				   &(struct rlimit){ limit->in_use() + spare, usual.rlim_max }),
			 0);
	err = try_to_open(&first, hints) ?: try_to_open(&second, hints);
	err = err ?: try_to_meet(&first, &second) ?: try_to_meet(&second, &first);
	err = err ?: try_to_send(&first, &second, 8) ?: try_to_send(&second, &first, LEN);
	close_what_opened(&first);
	close_what_opened(&second);
	setrlimit(limit->resource, &usual);

	printf("%zu to spare: %s\n%s", (size_t)spare, fi_strerror(-err), said());
	fflush(stdout);
	if (*said() || (err && err != -limit->error))
		assert_true(cure_was_named());
	/* A line that is said once for the node keeps a socket. */
	assert_in_range(count_entries("/proc/self/fd"), 0, descriptors + count_lines(said()));
	return err ? REFUSED : *said() ? HAMPERED : WORKED;
}

static void sweep(const struct limit *swept)
{
	int status = 0, refusals = 0;
	struct fi_info *info;

	/* libfabric loads the provider now, and not under the limit. */
	assert_int_equal(fi_getinfo(RIG_API, NULL, NULL, 0, NULL, &info), 0);
	fi_freeinfo(info);
	fill(out, LEN, 1);
	limit = swept;
	for (rlim_t steps = 0; WEXITSTATUS(status) != WORKED; steps++) {
		pid_t child;

		fflush(NULL);
		child = fork();
		if (!child) {
			setenv("CMOCKA_TEST_ABORT", "1", 1);
			signal(SIGSEGV, SIG_DFL);
			alarm(RIG_PATIENCE_MS / 1000);
			_exit(attempt(steps * limit->step));
		}
		assert_int_equal(waitpid(child, &status, 0), child);
		if (!WIFEXITED(status))
			fail_msg("step %zu ended with \"%s\"", (size_t)steps,
				 strsignal(WTERMSIG(status)));
		assert_in_range(WEXITSTATUS(status), WORKED, REFUSED);
		assert_in_range(steps, 0, 2000);
		refusals += WEXITSTATUS(status) == REFUSED;
	}
	assert_true(refusals > 0);
}

static rlim_t lowest_free_descriptor(void)
{
	int fd = dup(STDOUT_FILENO);

	close(fd);
	return fd;
}

static rlim_t mapped_bytes(void)
{
	int fd = open("/proc/self/statm", O_RDONLY);
	char pages[32] = "";

	assert_true(read(fd, pages, sizeof(pages) - 1) > 0);
	close(fd);
	return strtoul(pages, NULL, 10) * sysconf(_SC_PAGESIZE);
}

static rlim_t nothing(void)
{
	return 0;
}

static bool on_verbs(void)
{
	const char *links = getenv("FI_SLUICE_LINKS");

	return links && strstr(links, "verbs");
}

static void descriptors_run_out(void **state)
{
	sweep(&(struct limit){ RLIMIT_NOFILE, lowest_free_descriptor, 1, "ulimit -n", FI_EMFILE });
}

static void memory_runs_out(void **state)
{
	rlim_t step = (on_verbs() ? 1024 : 256) * SLUICE_KIB;

	/* An end that has no memory for an answer gives its peer up, which then times out. */
	setenv("FI_SLUICE_TIMEOUT", "10", 1);
	sweep(&(struct limit){ RLIMIT_AS, mapped_bytes, step,
			       "ulimit.* -v|more memory| memory limit", FI_ENOMEM });
	unsetenv("FI_SLUICE_TIMEOUT");
}

static void locked_memory_runs_out(void **state)
{
	sweep(&(struct limit){ RLIMIT_MEMLOCK, nothing, 400 * SLUICE_KIB, "ulimit -l", 0 });
}

static void another_wire_version_is_refused_by_name(void **state)
{
	struct sluice_addr newer;
	char versions[80];
	fi_addr_t addr;

	open_pair();
	memcpy(&newer, b->name, sizeof(newer));
	newer.version++;
	stderr_capture();
	assert_int_equal(fi_av_insert(a->av, &newer, 1, &addr, 0, NULL), 0);
	sprintf(versions, "wire version %d, and this sluice speaks version %d; install",
		SLUICE_WIRE_VERSION + 1, SLUICE_WIRE_VERSION);
	assert_contains(stderr_release(), versions);
	assert_int_equal(addr, FI_ADDR_NOTAVAIL);
	round_trip(a, b);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		rig_test(descriptors_run_out),
		rig_test(memory_runs_out),
		rig_test(another_wire_version_is_refused_by_name),
		rig_test(locked_memory_runs_out),
	};
	bool locks_memory = argc > 1 && !strcmp(argv[1], "verbs");

	return rig_run(argc, argv, tests, ARRAY_SIZE(tests) - !locks_memory);
}
