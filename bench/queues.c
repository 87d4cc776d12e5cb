/*
 * What each queue operation costs at each depth, in nanoseconds, between two endpoints in one
 * process. The exit status is 1 if one costs over three times as much at ten times the depth.
 *
 *   queues [DEPTH]      a million by default; with a depth, only that one, and nothing is judged
 *
 * Entries are taken newest first, which is the worst order for a scan. Every completion is checked.
 */
#include <rdma/fi_errno.h>
#include <string.h>

#include "base/clock.h"
#include "endpoint.h"
#include "median.h"

#define CONTEXT(number) ((void *)(uintptr_t)((number) + 1))
/* As an MPI's: the low half of a tag is the user's, and may be ignored. */
#define ANY_TAG UINT32_MAX
#define ABSENT ((uint64_t)1 << 32)
#define MOST_ROUNDS 25

static struct endpoint sender, receiver;
static fi_addr_t to, from;
static char buffer[1024];
static uint64_t depth, began_ns;

static void start_timing(void)
{
	began_ns = sluice_monotonic_ns();
}

static double ns_each(void)
{
	return (double)(sluice_monotonic_ns() - began_ns) / (double)depth;
}

static void poll_both(void)
{
	fi_cq_read(sender.cq, NULL, 0);
	fi_cq_read(receiver.cq, NULL, 0);
}

/* The next completion must have that context, and `err` or else that tag. */
static void expect(void *context, uint64_t tag, int err)
{
	struct fi_cq_err_entry entry = { 0 };
	ssize_t result;

	while ((result = fi_cq_read(receiver.cq, &entry, 1)) == -FI_EAGAIN)
		fi_cq_read(sender.cq, NULL, 0);
	if (result == -FI_EAVAIL)
		must(fi_cq_readerr(receiver.cq, &entry, 0));
	must(-(entry.op_context != context || entry.err != err || (!err && entry.tag != tag)));
}

static void send_tag(uint64_t tag, size_t len)
{
	ssize_t result;

	while ((result = fi_tinject(sender.ep, buffer, len, to, tag)) == -FI_EAGAIN)
		poll_both();
	must(result);
}

static void post(fi_addr_t source, uint64_t tag, uint64_t ignore, uint64_t flags)
{
	struct fi_msg_tagged message = { .msg_iov = &(struct iovec){ buffer, sizeof(buffer) },
					 .iov_count = 1,
					 .addr = source,
					 .tag = tag,
					 .ignore = ignore,
					 .context = CONTEXT(tag) };

	must(fi_trecvmsg(receiver.ep, &message, flags | FI_COMPLETION));
}

static void pass_one(uint64_t tag)
{
	post(from, tag, 0, 0);
	send_tag(tag, 8);
	expect(CONTEXT(tag), tag, 0);
}

static double flood_with(size_t len)
{
	start_timing();
	for (uint64_t tag = 0; tag < depth; tag++)
		send_tag(tag, len);
	pass_one(ABSENT);
	return ns_each();
}

static double drain(void)
{
	start_timing();
	for (uint64_t tag = depth; tag--;) {
		post(from, tag, 0, 0);
		expect(CONTEXT(tag), tag, 0);
	}
	return ns_each();
}

static double flood(void)
{
	return flood_with(8);
}

static double flood_1k(void)
{
	return flood_with(sizeof(buffer));
}

static double pass(void)
{
	start_timing();
	for (uint64_t i = 0; i < depth; i++)
		pass_one(ABSENT);
	return ns_each();
}

/* The four forms of MPI_Iprobe() in turn, each of which misses. */
static double probe(void)
{
	start_timing();
	for (uint64_t i = 0; i < depth; i++) {
		post(i & 1 ? from : FI_ADDR_UNSPEC, ABSENT, i & 2 ? ANY_TAG : 0, FI_PEEK);
		expect(CONTEXT(ABSENT), 0, FI_ENOMSG);
	}
	return ns_each();
}

static double claim(void)
{
	start_timing();
	for (uint64_t tag = 0; tag < depth; tag++) {
		post(from, tag, 0, FI_PEEK | FI_CLAIM);
		expect(CONTEXT(tag), tag, 0);
	}
	for (uint64_t tag = depth; tag--;) {
		post(from, tag, 0, FI_CLAIM);
		expect(CONTEXT(tag), tag, 0);
	}
	return ns_each();
}

static double prepost(void)
{
	start_timing();
	for (uint64_t tag = 0; tag < depth; tag++)
		post(tag & 1 ? from : FI_ADDR_UNSPEC, tag, 0, 0);
	return ns_each();
}

static double match(void)
{
	start_timing();
	for (uint64_t tag = depth; tag--;) {
		send_tag(tag, 8);
		expect(CONTEXT(tag), tag, 0);
	}
	return ns_each();
}

static double cancel(void)
{
	start_timing();
	for (uint64_t tag = depth; tag--;) {
		must(fi_cancel(&receiver.ep->fid, CONTEXT(tag)));
		expect(CONTEXT(tag), 0, FI_ECANCELED);
	}
	return ns_each();
}

/* Each step finds the queues as the one before left them. Those without a name only prepare. */
static const struct {
	const char *name;
	double (*run)(void);
} steps[] = {
	{ "flood", flood },  { "pass", pass },	 { "probe", probe },	   { "receive", drain },
	{ NULL, flood },     { "claim", claim }, { "flood-1k", flood_1k }, { "fetch-1k", drain },
	{ "post", prepost }, { "match", match }, { NULL, prepost },	   { "cancel", cancel },
};

static fi_addr_t insert(struct endpoint into, struct endpoint other)
{
	struct sluice_addr name;
	fi_addr_t addr;

	must(fi_getname(&other.ep->fid, &name, &(size_t){ sizeof(name) }));
	must(fi_av_insert(into.av, &name, 1, &addr, 0, NULL) - 1);
	return addr;
}

int main(int argc, char **argv)
{
	uint64_t last = argc > 1 ? strtoull(argv[1], NULL, 10) : 1000000;
	double before[ARRAY_SIZE(steps)] = { 0 };
	int jumps = 0;

	sender = endpoint_open();
	receiver = endpoint_open();
	to = insert(sender, receiver);
	from = insert(receiver, sender);
	printf("%8s", "depth");
	for (size_t i = 0; i < ARRAY_SIZE(steps); i++) {
		if (steps[i].name)
			printf(" %9s", steps[i].name);
	}
	for (depth = argc > 1 ? last : 100; depth && depth <= last; depth *= 10) {
		size_t rounds = argc > 1 ? 1 : sluice_clamp(1000000 / depth, 3, MOST_ROUNDS);
		double ns[ARRAY_SIZE(steps)][MOST_ROUNDS];

		for (size_t i = 0; i < rounds * ARRAY_SIZE(steps); i++)
			ns[i % ARRAY_SIZE(steps)][i / ARRAY_SIZE(steps)] =
				steps[i % ARRAY_SIZE(steps)].run();
		printf("\n%8zu", (size_t)depth);
		for (size_t i = 0; i < ARRAY_SIZE(steps); i++) {
			double each = median(ns[i], rounds);
			bool jump = steps[i].name && before[i] > 0 && each > 3 * before[i];

			if (steps[i].name)
				printf(" %8.0f%c", each, jump ? '*' : ' ');
			jumps += jump;
			before[i] = each;
		}
	}
	putchar('\n');
	return jumps > 0;
}
