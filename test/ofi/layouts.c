/* Non-contiguous data over real routes: the layout extension and iovecs, under every scheme. */
#include <rdma/fi_ext_sluice.h>
#include <stdio.h>

#include "../mem/specimen.h"
#include "rig.h"

#define KEY 7

enum verb {
	MESSAGE,
	WRITE,
	READ,
	VERBS
};

enum choice {
	RECEIVER_FIRST = 1,
	PAUSE = 2, /* after the send, until it has arrived */
	NEAR_IOVECS = 4,
	FAR_IOVECS = 8,
	ALL_CHOICES = 15
};

static struct fi_sluice_layout_ops *ops;
/* Node `a` begins every transfer; this is the other end, which may be `a` too. */
static struct node *far;

static int make_strided(const struct sluice_part *part, size_t count, ptrdiff_t stride,
			struct sluice_shape **shape)
{
	return ops->strided((const void *)part, count, stride, (void *)shape);
}

static int make_indexed(const struct sluice_part *parts, size_t count, struct sluice_shape **shape)
{
	return ops->indexed((const void *)parts, count, (void *)shape);
}

static void give_up(struct sluice_shape *shape)
{
	assert_int_equal(ops->close((void *)shape), 0);
}

static const struct specimen_maker maker = { make_strided, make_indexed, give_up };

static void open_with_ops(void)
{
	open_pair();
	assert_int_equal(fi_open_ops(&a->domain->fid, FI_SLUICE_LAYOUT_OPS, 0, (void **)&ops, NULL),
			 0);
}

/* With `iovecs`, through libfabric's own calls if the specimen has few enough blocks. */
static void post_message(const struct specimen *specimen, bool sending, bool iovecs)
{
	struct fid_ep *ep = sending ? a->ep : far->ep;
	struct fi_sluice_msg msg = { .buf = specimen->base,
				     .layout = (void *)specimen->shape,
				     .addr = sending ? far->addr : a->addr,
				     .tag = 5,
				     .context = CONTEXT(sending ? 1 : 2) };
	struct iovec iov[32];
	size_t count = specimen_iovecs(specimen, iov, ARRAY_SIZE(iov));

	if (!iovecs || count > ARRAY_SIZE(iov))
		post((sending ? ops->send : ops->recv)(ep, &msg, FI_TAGGED));
	else if (sending)
		post(fi_tsendv(ep, iov, NULL, count, msg.addr, msg.tag, msg.context));
	else
		post(fi_trecvv(ep, iov, NULL, count, msg.addr, msg.tag, 0, msg.context));
}

static void move_message(const struct specimen ends[2], size_t choices)
{
	if (choices & RECEIVER_FIRST)
		post_message(&ends[1], false, choices & FAR_IOVECS);
	post_message(&ends[0], true, choices & NEAR_IOVECS);
	if (choices & PAUSE)
		round_trip(a, far);
	if (!(choices & RECEIVER_FIRST))
		post_message(&ends[1], false, choices & FAR_IOVECS);
	assert_int_equal(await(far, 2).len, ends[0].len);
	await(a, 1);
}

/* As MPICH does, with a list of blocks at each end. Returns false if either has too many. */
static bool post_listed(const struct specimen ends[2], const unsigned char *start, enum verb verb)
{
	struct iovec local[32], remote[4];
	struct fi_rma_iov spans[4];
	struct fi_msg_rma msg = {
		.msg_iov = local,
		.iov_count = specimen_iovecs(&ends[0], local, ARRAY_SIZE(local)),
		.addr = far->addr,
		.rma_iov = spans,
		.rma_iov_count = specimen_iovecs(&ends[1], remote, ARRAY_SIZE(remote)),
		.context = CONTEXT(1),
	};

	if (msg.iov_count > ARRAY_SIZE(local) || msg.rma_iov_count > ARRAY_SIZE(remote))
		return false;
	for (size_t i = 0; i < msg.rma_iov_count; i++)
		spans[i] = (struct fi_rma_iov){ (unsigned char *)remote[i].iov_base - start,
						remote[i].iov_len, KEY };
	post((verb == READ ? fi_readmsg : fi_writemsg)(a->ep, &msg, 0));
	return true;
}

static void move_remote(const struct specimen ends[2], enum verb verb, size_t choices)
{
	ptrdiff_t low = ends[1].low < 0 ? ends[1].low : 0;
	struct fi_sluice_msg_rma msg = { .buf = ends[0].base,
					 .layout = (void *)ends[0].shape,
					 .addr = far->addr,
					 .remote_addr = -low,
					 .key = KEY,
					 .remote_layout = (void *)ends[1].shape,
					 .context = CONTEXT(1) };
	struct fid_mr *region;

	assert_int_equal(fi_mr_reg(far->domain, ends[1].base + low, ends[1].high - low,
				   FI_REMOTE_READ | FI_REMOTE_WRITE, 0, KEY, 0, &region, NULL),
			 0);
	if (!(choices & (NEAR_IOVECS | FAR_IOVECS)) || !post_listed(ends, ends[1].base + low, verb))
		post((verb == READ ? ops->read : ops->write)(a->ep, &msg, 0));
	await(a, 1);
	poll_until(fi_close(&region->fid) == 0);
}

static void move_random_pair(uint64_t *seed, enum verb verb, int uses)
{
	size_t len = (1 + specimen_random(seed, 512)) * (1 + specimen_random(seed, 256));
	size_t choices = specimen_random(seed, ALL_CHOICES + 1);
	struct specimen ends[2], *to = &ends[verb != READ], *from = &ends[verb == READ];
	unsigned char *before;

	specimen_make(from, &maker, seed, len, false);
	specimen_make(to, &maker, seed, len, true);
	specimen_allocate(from, seed);
	specimen_allocate(to, seed);
	before = malloc(to->size);
	memcpy(before, to->memory, to->size);
	specimen_expect(to, from, len);
	while (uses--) {
		memcpy(to->memory, before, to->size);
		if (verb == MESSAGE)
			move_message(ends, choices);
		else
			move_remote(ends, verb, choices);
		assert_true(specimen_intact(to) && specimen_intact(from));
	}
	free(before);
	specimen_free(from);
	specimen_free(to);
}

static unsigned long sum_counter(const char *lines, const char *prefix, const char *rest)
{
	unsigned long sum = 0;
	char name[32];

	snprintf(name, sizeof(name), " %s%s=", prefix, rest);
	assert_contains(lines, name);
	while ((lines = strstr(lines, name)))
		sum += strtoul(lines += strlen(name), NULL, 10);
	return sum;
}

/* On verbs each pair is used until it has been registered. PAIRS asks for a longer run. */
static void random_pairs_arrive(const char *scheme, bool applies)
{
	static const enum verb verbs_in_turn[] = { MESSAGE, WRITE, MESSAGE, READ };
	bool verbs = !strcmp(getenv("FI_SLUICE_LINKS"), "verbs");
	unsigned long pairs = rig_setting("PAIRS", rig_scaled(96));
	uint64_t seed = 1;
	const char *lines;

	if (scheme)
		setenv("FI_SLUICE_LAYOUT", scheme, 1);
	setenv("FI_SLUICE_STATS", "1", 1);
	stderr_capture();
	open_with_ops();
	unsetenv("FI_SLUICE_LAYOUT");
	unsetenv("FI_SLUICE_STATS");
	for (unsigned long i = 0; i < pairs; i++) {
		far = i % 7 == 6 ? a : b;
		move_random_pair(&seed, verbs_in_turn[i % 4], verbs ? 6 : 2);
	}
	node_close(a);
	node_close(b);
	lines = stderr_release();
	assert_int_equal(sum_counter(lines, "malformed", ""), 0);
	assert_int_equal(sum_counter(lines, "rc_errors", ""), 0);
	if (applies)
		assert_true(sum_counter(lines, "layout_", scheme) >= pairs / 2);
}

static void pairs_arrive_by_the_chosen_scheme(void **state)
{
	random_pairs_arrive(NULL, false);
}

static void pairs_arrive_packed(void **state)
{
	random_pairs_arrive("pack", true);
}

static void pairs_arrive_pipelined(void **state)
{
	random_pairs_arrive("pipeline", true);
}

static void pairs_arrive_by_lists(void **state)
{
	random_pairs_arrive("sgl", strcmp(getenv("FI_SLUICE_LINKS"), "udp") != 0);
}

/* Without the model of mlx5, the other schemes must take its place. */
static void pairs_arrive_by_indirect_keys(void **state)
{
	const char *preload = getenv("LD_PRELOAD");

	random_pairs_arrive("umr", preload && strstr(preload, "libmlx5"));
}

static struct fi_sluice_layout *strided(size_t len, size_t count, ptrdiff_t stride)
{
	struct fi_sluice_layout *layout;

	assert_int_equal(
		ops->strided(&(struct fi_sluice_part){ .len = len }, count, stride, &layout), 0);
	return layout;
}

static void bad_layouts_are_refused(void **state)
{
	struct fi_sluice_part part = { .len = 8 };
	struct fi_sluice_layout_attr attr;
	struct fi_sluice_layout *layout;
	void *none;

	open_with_ops();
	stderr_capture();
	assert_int_equal(fi_open_ops(&a->domain->fid, "other", 0, &none, NULL), -FI_ENOSYS);
	assert_int_equal(ops->strided(&part, SIZE_MAX / 4, 16, &layout), -FI_EOVERFLOW);
	assert_int_equal(ops->strided(&part, SIZE_MAX / 4, 16, &layout), -FI_EOVERFLOW);
	assert_int_equal(ops->indexed(NULL, 1, &layout), -FI_EINVAL);
	for (int depth = 0; depth < FI_SLUICE_LAYOUT_MAX_DEPTH; depth++) {
		assert_int_equal(ops->strided(&part, 2, -(ptrdiff_t)(17 << 2 * depth), &layout), 0);
		assert_int_equal(part.inner ? ops->close(part.inner) : 0, 0);
		part.inner = layout;
	}
	assert_int_equal(ops->indexed(&part, 1, &layout), -FI_E2BIG);
	assert_int_equal(ops->query(part.inner, &attr), 0);
	assert_true(attr.len == 2048 && attr.blocks == 256 && attr.low < 0 && attr.high == 8);
	assert_int_equal(ops->close(part.inner), 0);
	assert_int_equal(count_lines(stderr_release()), 3);
}

static void bad_transfers_are_refused(void **state)
{
	char buffer[256] = { 0 };
	struct fi_sluice_msg msg = { .buf = buffer };
	struct fi_sluice_msg_rma rma = { .buf = buffer };
	struct fi_sluice_layout *overlapping, *apart, *longer;

	open_with_ops();
	overlapping = strided(8, 4, 7);
	apart = strided(8, 4, 16);
	longer = strided(8, 5, 16);
	stderr_capture();
	assert_int_equal(ops->send(a->ep, &msg, 0), -FI_EINVAL);
	assert_int_equal(ops->write(a->ep, &rma, 0), -FI_EINVAL);
	msg.layout = rma.layout = overlapping;
	assert_int_equal(ops->recv(a->ep, &msg, 0), -FI_EINVAL);
	assert_int_equal(ops->read(a->ep, &rma, 0), -FI_EINVAL);
	rma.layout = apart;
	rma.remote_layout = overlapping;
	assert_int_equal(ops->write(a->ep, &rma, 0), -FI_EINVAL);
	rma.remote_layout = longer;
	assert_int_equal(ops->write(a->ep, &rma, 0), -FI_EINVAL);
	msg.layout = apart;
	assert_int_equal(ops->recv(a->ep, &msg, FI_MULTI_RECV), -FI_EBADFLAGS);
	msg.buf = (void *)(UINTPTR_MAX - 16);
	assert_int_equal(ops->send(a->ep, &msg, 0), -FI_EOVERFLOW);
	assert_contains(stderr_release(), "twice");
	ops->close(overlapping);
	ops->close(apart);
	ops->close(longer);
}

static void a_remote_layout_stays_inside_its_region(void **state)
{
	const size_t count = 4096, extent = 16 * count - 8;
	char *region = rig_buffer(16 * count);
	struct fi_sluice_msg_rma rma = { .buf = rig_pattern(8 * count, 1), .key = KEY };

	open_with_ops();
	rig_register(b, region, extent, FI_REMOTE_WRITE, KEY);
	rma.addr = b->addr;
	rma.remote_addr = 1;
	rma.remote_layout = strided(8, count, 16);
	post(ops->write(a->ep, &rma, 0));
	await_error(a, 0, FI_EACCES);
	assert_zero(region, 16 * count);
	rma.remote_addr = 0;
	post(ops->write(a->ep, &rma, 0));
	ops->close(rma.remote_layout);
	await(a, 0);
	assert_memory_equal(region + extent - 8, (char *)rma.buf + 8 * (count - 1), 8);
}

static void timing_sees_the_packing(void **state)
{
	struct fi_sluice_msg msg = { .buf = rig_buffer(65536) };
	struct fi_sluice_layout_times times;

	open_with_ops();
	msg.addr = b->addr;
	msg.layout = strided(8, 4096, 16);
	assert_int_equal(ops->start_timing(), 0);
	post(fi_recv(b->ep, rig_buffer(32768), 32768, NULL, a->addr, NULL));
	post(ops->send(a->ep, &msg, 0));
	ops->close(msg.layout);
	await(b, 0);
	await(a, 0);
	assert_int_equal(ops->stop_timing(&times), 0);
	assert_true(times.pack_ns > 0);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		rig_test(pairs_arrive_by_the_chosen_scheme),
		rig_test(pairs_arrive_packed),
		rig_test(pairs_arrive_pipelined),
		rig_test(pairs_arrive_by_lists),
		rig_test(pairs_arrive_by_indirect_keys),
		rig_test(bad_layouts_are_refused),
		rig_test(bad_transfers_are_refused),
		rig_test(a_remote_layout_stays_inside_its_region),
		rig_test(timing_sees_the_packing),
	};

	return rig_main(argc, argv, tests);
}
