/*
 * Four threads a rank send, probe, cancel and wait on one endpoint, from its first contacts on; and
 * threads with endpoints of their own share a domain. CI runs this under ThreadSanitizer too.
 */
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../ofi/rig.h"

#define RANKS 3
#define THREADS 4
#define LARGEST (256 * SLUICE_KIB)
#define NEVER_SENT 0xffffffff
/* Enough in a row for a thread to earn the lock's bias. */
#define SOLO_POLLS 1000
/* Long enough for the progress thread to step in. */
#define COMPUTING_US 30000

struct worker {
	pthread_t thread;
	struct node *node;
	int rank, number;
	char *out, *in;
};

/* An operation's context. Any thread of its rank may read the completion. */
struct request {
	struct fi_cq_err_entry entry;
	atomic_bool done;
};

static struct node *ranks[RANKS];
static pthread_barrier_t barrier;

static void reap(struct node *node, const struct request *own, int timeout_ms)
{
	struct fi_cq_err_entry entry = { 0 };
	ssize_t result = timeout_ms ? fi_cq_sread(node->cq, &entry, 1, NULL, timeout_ms) :
				      fi_cq_read(node->cq, &entry, 1);
	struct request *request;

	if (result == -FI_EAVAIL)
		result = fi_cq_readerr(node->cq, &entry, 0);
	if (result == -FI_EAGAIN)
		return;
	assert_int_equal(result, 1);
	request = entry.op_context;
	assert_false(atomic_load_explicit(&request->done, memory_order_relaxed));
	request->entry = entry;
	request->done = true;
	if (request != own)
		fi_cq_signal(node->cq);
}

/* Returns its error. */
static int finish(struct worker *self, struct request *request)
{
	uint64_t deadline_ns = sluice_monotonic_ns() + RIG_PATIENCE_MS * SLUICE_MS;

	for (int i = 0; !request->done; i++) {
		assert_true(sluice_monotonic_ns() < deadline_ns);
		reap(self->node, request, i < 3 ? 0 : 2);
	}
	return request->entry.err;
}

static void receive(struct worker *self, struct request *request, fi_addr_t from, uint64_t tag,
		    uint64_t flags)
{
	struct iovec iov = { self->in, LARGEST };
	struct fi_msg_tagged msg = { &iov, NULL, 1, from, tag, 0, request, 0 };

	request->done = false;
	assert_int_equal(fi_trecvmsg(self->node->ep, &msg, flags), 0);
}

static size_t size_of(int step)
{
	static const size_t sizes[] = { 8, 3000, 40000, 0, LARGEST };

	return sizes[step % ARRAY_SIZE(sizes)];
}

/* Takes the message in one of three ways. */
static void take(struct worker *self, fi_addr_t from, uint64_t tag, int step)
{
	struct request request = { 0 };

	if (step % 3 == 0) {
		do {
			usleep(request.done ? 500 : 0);
			receive(self, &request, from, tag, FI_PEEK | FI_CLAIM);
		} while (finish(self, &request) == FI_ENOMSG);
		receive(self, &request, from, tag, FI_CLAIM);
	} else {
		receive(self, &request, step % 3 == 1 ? from : FI_ADDR_UNSPEC, tag, 0);
	}
	/* This one races with the message. */
	if (step % 3 == 1) {
		assert_int_equal(fi_cancel(&self->node->ep->fid, &request), 0);
		if (finish(self, &request) == FI_ECANCELED)
			receive(self, &request, from, tag, 0);
	}
	assert_int_equal(finish(self, &request), 0);
	assert_int_equal(request.entry.len, size_of(step));
	assert_pattern(self->in, size_of(step), tag);
}

static void exchange(struct worker *self, fi_addr_t to, fi_addr_t from, int step)
{
	struct request sent = { 0 }, unwanted = { 0 };
	uint64_t tag = (uint64_t)step * THREADS + self->number;
	ssize_t result;

	receive(self, &unwanted, from, NEVER_SENT, 0);
	fill(self->out, size_of(step), tag);
	while ((result = fi_tsend(self->node->ep, self->out, size_of(step), NULL, to, tag,
				  &sent)) == -FI_EAGAIN)
		reap(self->node, NULL, 1);
	assert_int_equal(result, 0);
	assert_int_equal(fi_cancel(&self->node->ep->fid, &unwanted), 0);
	assert_int_equal(finish(self, &unwanted), FI_ECANCELED);
	take(self, from, tag, step);
	assert_int_equal(finish(self, &sent), 0);
}

/* The lock passes from the thread that has its bias to the progress thread, and then to all. */
static void go_solo(struct worker *self, fi_addr_t to, fi_addr_t from, int step)
{
	pthread_barrier_wait(&barrier);
	for (int turn = 0; turn < 2 && !self->number; turn++) {
		usleep(turn * COMPUTING_US);
		for (int i = 0; i < SOLO_POLLS; i++)
			assert_int_equal(fi_cancel(&self->node->ep->fid, self), 0);
	}
	if (!self->number && self->rank)
		usleep(self->rank * COMPUTING_US);
	if (!self->number)
		exchange(self, to, from, step);
	pthread_barrier_wait(&barrier);
}

static void *work(void *argument)
{
	struct worker *self = argument;
	const int steps = (int)sluice_max(rig_scaled(60), 30);
	fi_addr_t peers[RANKS];

	for (int i = 0; i < RANKS; i++)
		peers[i] = node_insert(self->node, ranks[(self->rank + i) % RANKS]->name);
	for (int step = 0; step < steps; step++) {
		int distance = 1 + (step + self->number) % (RANKS - 1);

		/* Buffers last until they are pinned, and their end reaches the unmap monitor. */
		if (step % 30 == 0)
			self->out = mmap(NULL, 2 * LARGEST, PROT_READ | PROT_WRITE,
					 MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		self->in = self->out + LARGEST;
		if (step == 14)
			go_solo(self, peers[distance], peers[RANKS - distance], step);
		else
			exchange(self, peers[distance], peers[RANKS - distance], step);
		if (step % 30 == 29)
			assert_int_equal(munmap(self->out, 2 * LARGEST), 0);
	}
	return NULL;
}

static void run_job(const char *protocol)
{
	struct worker workers[RANKS * THREADS];

	setenv("FI_SLUICE_PROTOCOL", protocol, 1);
	pthread_barrier_init(&barrier, NULL, ARRAY_SIZE(workers));
	for (int rank = 0; rank < RANKS; rank++)
		ranks[rank] = node_open((struct node_options){ .wait = FI_WAIT_UNSPEC });
	for (int i = 0; i < RANKS * THREADS; i++) {
		workers[i] = (struct worker){ .node = ranks[i % RANKS],
					      .rank = i % RANKS,
					      .number = i / RANKS };
		assert_int_equal(pthread_create(&workers[i].thread, NULL, work, &workers[i]), 0);
	}
	for (int i = 0; i < RANKS * THREADS; i++)
		pthread_join(workers[i].thread, NULL);
	for (int rank = 0; rank < RANKS; rank++)
		node_close(ranks[rank]);
	pthread_barrier_destroy(&barrier);
}

static void threads_share_an_endpoint(void **state)
{
	run_job("");
}

/* A cancel must then win its buffer back from the peer. */
static void threads_share_an_endpoint_that_invites(void **state)
{
	run_job("invite");
}

/* What the threads of one domain share, beside the domain's address vector. */
static struct {
	struct node *node;
	struct fid_cq *cq;
	struct fid_cntr *cntr;
	atomic_int completions;
} common;

static struct fid_ep *open_sibling(struct fid_cq *cq, fi_addr_t *addr)
{
	struct node *node = common.node;
	char name[RIG_NAME_SIZE];
	struct fid_ep *ep;

	assert_int_equal(fi_endpoint(node->domain, node->info, &ep, NULL), 0);
	assert_int_equal(fi_ep_bind(ep, &node->av->fid, 0), 0);
	assert_int_equal(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV), 0);
	assert_int_equal(fi_enable(ep), 0);
	assert_int_equal(fi_getname(&ep->fid, name, &(size_t){ sizeof(name) }), 0);
	*addr = node_insert(node, name);
	return ep;
}

static void reap_common(void)
{
	struct fi_cq_tagged_entry entries[3];
	fi_addr_t sources[3];
	ssize_t count = fi_cq_readfrom(common.cq, entries, 3, sources);

	assert_true(count > 0 || count == -FI_EAGAIN);
	common.completions += count > 0 ? (int)count : 0;
}

#define SIBLING_ROUNDS 6
#define SIBLING_WRITES 20

/*
 * An endpoint on a queue of its own writes to a region through one on the common queue. Regions,
 * addresses and endpoints come and go while the other threads do the same.
 */
static void *write_to_sibling(void *argument)
{
	struct fi_cq_attr attr = { .format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_UNSPEC };
	uint64_t key = (uintptr_t)argument;
	struct fi_cq_tagged_entry entry;
	fi_addr_t from, to;
	struct fid_cq *cq;
	struct fid_ep *ep;

	assert_int_equal(fi_cq_open(common.node->domain, &attr, &cq, NULL), 0);
	ep = open_sibling(cq, &from);
	for (uint64_t round = 1; round <= SIBLING_ROUNDS; round++) {
		struct fid_ep *target = open_sibling(common.cq, &to);
		uint64_t cell = 0;
		struct fid_mr *mr;
		ssize_t result;

		assert_int_equal(fi_mr_reg(common.node->domain, &cell, sizeof(cell),
					   FI_REMOTE_WRITE, 0, key, 0, &mr, NULL),
				 0);
		assert_int_equal(fi_mr_bind(mr, &common.cntr->fid, FI_REMOTE_WRITE), 0);
		for (int i = 0; i < SIBLING_WRITES; i++) {
			while ((result = fi_writedata(ep, &round, sizeof(round), NULL, 1, to, 0,
						      key, NULL)) == -FI_EAGAIN)
				reap_common();
			assert_int_equal(result, 0);
			if (i % 4)
				reap_common();
			assert_int_equal(fi_cq_sread(cq, &entry, 1, NULL, RIG_PATIENCE_MS), 1);
		}
		assert_int_equal(fi_close(&mr->fid), 0);
		assert_int_equal(cell, round);
		assert_int_equal(fi_close(&target->fid), 0);
		assert_int_equal(fi_av_remove(common.node->av, &to, 1, 0), 0);
	}
	assert_int_equal(fi_close(&ep->fid), 0);
	assert_int_equal(fi_close(&cq->fid), 0);
	return NULL;
}

static void threads_with_their_own_endpoints_share_a_domain(void **state)
{
	const int writes = THREADS * SIBLING_ROUNDS * SIBLING_WRITES;
	struct fi_cq_attr cq_attr = { .format = FI_CQ_FORMAT_TAGGED };
	struct fi_cntr_attr cntr_attr = { .wait_obj = FI_WAIT_UNSPEC };
	pthread_t threads[THREADS];

	unsetenv("FI_SLUICE_PROTOCOL");
	common.node = node_open((struct node_options){ 0 });
	assert_int_equal(fi_cq_open(common.node->domain, &cq_attr, &common.cq, NULL), 0);
	assert_int_equal(fi_cntr_open(common.node->domain, &cntr_attr, &common.cntr, NULL), 0);
	for (int i = 0; i < THREADS; i++)
		assert_int_equal(pthread_create(&threads[i], NULL, write_to_sibling, CONTEXT(i)),
				 0);
	assert_int_equal(fi_cntr_wait(common.cntr, writes, RIG_PATIENCE_MS), 0);
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	/* The completions that closed endpoints left are still there. */
	for (int i = 0; i < writes; i++)
		reap_common();
	assert_int_equal(common.completions, writes);
	assert_int_equal(fi_cntr_read(common.cntr), writes);
	assert_int_equal(fi_close(&common.cntr->fid), 0);
	assert_int_equal(fi_close(&common.cq->fid), 0);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		rig_test(threads_share_an_endpoint),
		rig_test(threads_share_an_endpoint_that_invites),
		rig_test(threads_with_their_own_endpoints_share_a_domain),
	};

	/* cmocka cannot go on to the next test from another thread. */
	setenv("CMOCKA_TEST_ABORT", "1", 1);
	return rig_main(argc, argv, tests);
}
