#include "rig.h"

#include <dirent.h>
#include <glob.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define MARKER_TAG 0x7ffffffffff0
#define MARKER_CONTEXT 0x7ffffff0

const char rig_library[] = PROVIDER_FOLDER "/libsluice-fi.so";
struct node *a, *b, *c;

static struct node *nodes[16];
static struct region {
	struct node *node;
	struct fid_mr *mr;
} regions[64];
static size_t region_count;
static void **buffers;
static size_t buffer_count;
static pid_t children[256];
static size_t child_count;
static int saved_stderr = -1;

/* Whether one of sluice's threads is running, or is the one that ends soon after it starts. */
static bool helper_is_active(void)
{
	bool active = false;
	glob_t stats;

	if (glob("/proc/self/task/*/stat", 0, NULL, &stats))
		return false;
	for (size_t i = 0; i < stats.gl_pathc; i++) {
		FILE *file = fopen(stats.gl_pathv[i], "r");
		char line[128];

		if (!file)
			continue;
		if (fgets(line, sizeof(line), file) && strstr(line, "(sluice-"))
			active |= strstr(line, ") R ") || strstr(line, "(sluice-start)");
		fclose(file);
	}
	globfree(&stats);
	return active;
}

/* A thread that is starting or ending holds sanitizer locks, which a child would inherit. */
static void before_fork(void)
{
	for (int naps = 0; naps < 500 && helper_is_active(); naps++)
		usleep(1000);
}

int rig_run(int argc, char **argv, const struct CMUnitTest *tests, size_t count)
{
	char *defaults[] = { "shm", "udp", NULL };
	int failures = 0, status;

	setenv("FI_PROVIDER_PATH", PROVIDER_FOLDER, 0);
	setenv("FI_PROVIDER", "sluice", 0);
	setenv("FI_SLUICE_IFACE", "lo", 0);
	pthread_atfork(before_fork, NULL, NULL);
	if (getenv("ONLY"))
		cmocka_set_test_filter(getenv("ONLY"));
	for (char **link = argc > 1 ? argv + 1 : defaults; *link; link++) {
		pid_t pid;

		printf("FI_SLUICE_LINKS=%s\n", *link);
		fflush(stdout);
		pid = fork();
		if (!pid) {
			setenv("FI_SLUICE_LINKS", *link, 1);
			exit(!!_cmocka_run_group_tests(*link, tests, count, NULL, NULL));
		}
		failures += waitpid(pid, &status, 0) != pid || status;
	}
	return failures;
}

int rig_teardown(void **state)
{
	if (saved_stderr >= 0)
		fputs(stderr_release(), stderr);
	while (child_count) {
		if (children[--child_count])
			process_kill((struct process){ .pid = children[child_count] });
	}
	for (size_t i = 0; i < ARRAY_SIZE(nodes); i++) {
		if (nodes[i])
			node_close(nodes[i]);
	}
	while (buffer_count)
		free(buffers[--buffer_count]);
	region_count = 0;
	return 0;
}

size_t rig_scaled(size_t amount)
{
	return getenv("IN_GUEST") ? (amount + 15) / 16 : amount;
}

int rig_setting(const char *name, size_t usual)
{
	const char *text = getenv(name);

	return (int)(text ? strtoul(text, NULL, 10) : usual);
}

size_t rig_next_size(size_t size)
{
	bool power_of_two = !(size & (size - 1)), just_below = !(size & (size + 1));

	if (size > rig_scaled(4 * SLUICE_MIB))
		return SIZE_MAX;
	return power_of_two || just_below ? size + 1 : 2 * size - 3;
}

struct fi_info *rig_hints(void)
{
	struct fi_info *hints = fi_allocinfo();

	assert_non_null(hints);
	hints->caps = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_DIRECTED_RECV | FI_MULTI_RECV;
	hints->ep_attr->type = FI_EP_RDM;
	hints->tx_attr->msg_order = FI_ORDER_SAS;
	hints->rx_attr->msg_order = FI_ORDER_SAS;
	hints->domain_attr->threading = FI_THREAD_SAFE;
	hints->domain_attr->av_type = FI_AV_TABLE;
	return hints;
}

static void node_open_queues(struct node *node, const struct node_options *options)
{
	struct fi_cq_attr cq_attr = { .size = options->cq_size,
				      .format = options->format ?: FI_CQ_FORMAT_TAGGED,
				      .wait_obj = options->wait };
	struct fi_cntr_attr cntr_attr = { .wait_obj = options->wait };
	struct fi_av_attr av_attr = { .type = FI_AV_TABLE };
	uint64_t flags = FI_TRANSMIT | FI_RECV | (options->selective ? FI_SELECTIVE_COMPLETION : 0);

	assert_int_equal(fi_av_open(node->domain, &av_attr, &node->av, NULL), 0);
	assert_int_equal(fi_ep_bind(node->ep, &node->av->fid, 0), 0);
	assert_int_equal(fi_cq_open(node->domain, &cq_attr, &node->cq, NULL), 0);
	assert_int_equal(fi_ep_bind(node->ep, &node->cq->fid, flags), 0);
	if (options->counted) {
		assert_int_equal(fi_cntr_open(node->domain, &cntr_attr, &node->cntr, NULL), 0);
		assert_int_equal(fi_ep_bind(node->ep, &node->cntr->fid, options->counted), 0);
	}
}

struct node *node_open(struct node_options options)
{
	struct node *node = calloc(1, sizeof(*node));
	struct fi_info *hints = rig_hints();
	size_t len = RIG_NAME_SIZE, slot = 0;

	assert_non_null(node);
	hints->caps |= options.more_caps;
	hints->tx_attr->op_flags = options.tx_flags;
	hints->tx_attr->msg_order |= options.order;
	hints->rx_attr->op_flags = options.rx_flags;
	assert_int_equal(fi_getinfo(RIG_API, NULL, NULL, 0, hints, &node->info), 0);
	fi_freeinfo(hints);
	assert_int_equal(fi_fabric(node->info->fabric_attr, &node->fabric, NULL), 0);
	assert_int_equal(fi_domain(node->fabric, node->info, &node->domain, NULL), 0);
	assert_int_equal(fi_endpoint(node->domain, node->info, &node->ep, NULL), 0);
	node_open_queues(node, &options);
	assert_int_equal(fi_enable(node->ep), 0);
	assert_int_equal(fi_getname(&node->ep->fid, node->name, &len), 0);
	while (nodes[slot])
		assert_true(++slot < ARRAY_SIZE(nodes));
	return nodes[slot] = node;
}

void node_close(struct node *node)
{
	for (size_t i = 0; i < ARRAY_SIZE(nodes); i++) {
		if (nodes[i] == node)
			nodes[i] = NULL;
	}
	if (node->ep)
		assert_int_equal(fi_close(&node->ep->fid), 0);
	for (size_t i = 0; i < region_count; i++) {
		if (regions[i].node == node) {
			assert_int_equal(fi_close(&regions[i].mr->fid), 0);
			regions[i].node = NULL;
		}
	}
	while (region_count && !regions[region_count - 1].node)
		region_count--;
	if (node->cntr)
		assert_int_equal(fi_close(&node->cntr->fid), 0);
	assert_int_equal(fi_close(&node->cq->fid), 0);
	assert_int_equal(fi_close(&node->av->fid), 0);
	assert_int_equal(fi_close(&node->domain->fid), 0);
	assert_int_equal(fi_close(&node->fabric->fid), 0);
	fi_freeinfo(node->info);
	free(node->done);
	free(node);
}

fi_addr_t node_insert(struct node *node, const void *name)
{
	fi_addr_t addr;

	assert_int_equal(fi_av_insert(node->av, name, 1, &addr, 0, NULL), 1);
	return addr;
}

void rig_open(int count, struct node_options options)
{
	struct node **all[] = { &a, &b, &c };

	assert_true(count == 2 || count == 3);
	for (int i = 0; i < count; i++)
		*all[i] = node_open(options);
	for (int i = 0; i < count; i++) {
		(*all[i])->addr = i;
		for (int j = 0; j < count; j++)
			assert_int_equal(node_insert(*all[i], (*all[j])->name), j);
	}
}

static bool node_poll(struct node *node)
{
	struct fi_cq_err_entry entry = { 0 };
	ssize_t result = fi_cq_read(node->cq, &entry, 1);

	if (result == -FI_EAGAIN)
		return false;
	if (result == -FI_EAVAIL)
		result = fi_cq_readerr(node->cq, &entry, 0);
	assert_int_equal(result, 1);
	if (node->done_first + node->done_count == node->done_room) {
		node->done_room = 2 * node->done_room + 64;
		node->done = reallocarray(node->done, node->done_room, sizeof(entry));
		assert_non_null(node->done);
	}
	node->done[node->done_first + node->done_count++] = entry;
	return true;
}

void rig_poll(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(nodes); i++) {
		while (nodes[i] && !nodes[i]->busy && node_poll(nodes[i]))
			;
	}
}

void rig_poll_since(uint64_t start_ns, const char *what)
{
	uint64_t waited_ns = sluice_monotonic_ns() - start_ns;

	if (waited_ns > RIG_PATIENCE_MS * SLUICE_MS)
		fail_msg("still waiting for %s", what);
	if (waited_ns > 100 * SLUICE_MS)
		usleep(100);
	else if (waited_ns > 100 * SLUICE_US)
		sched_yield();
	rig_poll();
}

static bool node_take(struct node *node, uintptr_t context, struct fi_cq_err_entry *entry)
{
	for (size_t i = 0; i < node->done_count; i++) {
		struct fi_cq_err_entry *first = node->done + node->done_first;

		if (first[i].op_context == CONTEXT(context)) {
			*entry = first[i];
			memmove(first + 1, first, i * sizeof(*first));
			node->done_first = --node->done_count ? node->done_first + 1 : 0;
			return true;
		}
	}
	return false;
}

struct fi_cq_err_entry await_any(struct node *node, uintptr_t context)
{
	uint64_t start_ns = sluice_monotonic_ns();
	struct fi_cq_err_entry entry;
	char what[48];

	sprintf(what, "completion %zu", (size_t)context);
	while (!node_take(node, context, &entry))
		rig_poll_since(start_ns, what);
	return entry;
}

struct fi_cq_err_entry await_error(struct node *node, uintptr_t context, int error)
{
	struct fi_cq_err_entry entry = await_any(node, context);

	if (entry.err != error)
		fail_msg("completion %zu: \"%s\", and not \"%s\"", (size_t)context,
			 fi_strerror(entry.err), fi_strerror(error));
	return entry;
}

static void send_marker(struct node *from, struct node *to)
{
	struct fi_msg_tagged msg = { .addr = from->addr,
				     .tag = MARKER_TAG,
				     .context = CONTEXT(MARKER_CONTEXT) };

	post(fi_trecvmsg(to->ep, &msg, FI_COMPLETION));
	post(fi_tinject(from->ep, NULL, 0, to->addr, MARKER_TAG));
	await(to, MARKER_CONTEXT);
}

void round_trip(struct node *from, struct node *to)
{
	send_marker(from, to);
	send_marker(to, from);
}

void *rig_buffer(size_t len)
{
	void *buf = calloc(1, len ?: 1);

	buffers = reallocarray(buffers, buffer_count + 1, sizeof(*buffers));
	assert_true(buf && buffers);
	return buffers[buffer_count++] = buf;
}

struct fid_mr *rig_register(struct node *node, void *buf, size_t len, uint64_t access, uint64_t key)
{
	struct fid_mr *mr;

	assert_true(region_count < ARRAY_SIZE(regions));
	assert_int_equal(fi_mr_reg(node->domain, buf, len, access, 0, key, 0, &mr, NULL), 0);
	regions[region_count++] = (struct region){ node, mr };
	assert_int_equal(fi_mr_key(mr), key);
	return mr;
}

void *rig_pattern(size_t len, uint64_t seed)
{
	void *buf = rig_buffer(len);

	fill(buf, len, seed);
	return buf;
}

void assert_pattern(const void *buf, size_t len, uint64_t seed)
{
	size_t at = pattern_mismatch(buf, len, seed);

	if (at < len)
		fail_msg("wrong data at byte %zu of %zu", at, len);
}

void assert_zero(const void *buf, size_t len)
{
	for (size_t at = 0; at < len; at++) {
		if (((const char *)buf)[at])
			fail_msg("byte %zu of %zu was written", at, len);
	}
}

static fi_addr_t swap_names(struct node *node, int fd)
{
	char name[RIG_NAME_SIZE];

	assert_int_equal(write(fd, node->name, sizeof(name)), sizeof(name));
	assert_int_equal(read(fd, name, sizeof(name)), sizeof(name));
	close(fd);
	return node_insert(node, name);
}

void rig_become_child(void)
{
	setenv("CMOCKA_TEST_ABORT", "1", 1);
	signal(SIGSEGV, SIG_DFL);
	signal(SIGBUS, SIG_DFL);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	memset(nodes, 0, sizeof(nodes));
	region_count = 0;
}

struct process process_start(struct node *node, void (*body)(struct node *self, fi_addr_t parent))
{
	struct process process;
	int ends[2];

	assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), 0);
	fflush(NULL);
	process.pid = fork();
	assert_true(process.pid >= 0);
	if (!process.pid) {
		rig_become_child();
		close(ends[0]);
		node = node_open((struct node_options){ .wait = FI_WAIT_UNSPEC });
		body(node, swap_names(node, ends[1]));
		node_close(node);
		_exit(0);
	}
	assert_true(child_count < ARRAY_SIZE(children));
	children[child_count++] = process.pid;
	close(ends[1]);
	process.addr = swap_names(node, ends[0]);
	return process;
}

static void process_forget(pid_t pid)
{
	for (size_t i = 0; i < child_count; i++) {
		if (children[i] == pid)
			children[i] = 0;
	}
}

void process_join(struct process process)
{
	int status;

	poll_until(waitpid(process.pid, &status, WNOHANG) == process.pid);
	process_forget(process.pid);
	assert_int_equal(status, 0);
}

void process_kill(struct process process)
{
	kill(process.pid, SIGKILL);
	waitpid(process.pid, NULL, 0);
	process_forget(process.pid);
}

void stderr_capture(void)
{
	int file = memfd_create("stderr", 0);

	saved_stderr = dup(STDERR_FILENO);
	dup2(file, STDERR_FILENO);
	close(file);
}

const char *stderr_release(void)
{
	static char text[16384];
	ssize_t len = pread(STDERR_FILENO, text, sizeof(text) - 1, 0);

	dup2(saved_stderr, STDERR_FILENO);
	close(saved_stderr);
	saved_stderr = -1;
	text[len > 0 ? len : 0] = '\0';
	return text;
}

int count_lines(const char *text)
{
	int count = 0;

	for (; *text; text++)
		count += *text == '\n';
	return count;
}

int count_entries(const char *folder)
{
	DIR *dir = opendir(folder);
	int count = 0;

	assert_non_null(dir);
	for (struct dirent *entry; (entry = readdir(dir));)
		count += entry->d_name[0] != '.';
	closedir(dir);
	return count;
}
