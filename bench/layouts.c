/*
 * Times the schemes for non-contiguous data between two processes, on each pattern of faces.h.
 *
 *   layouts [-m exchange|pingpong|write] [-r ROUNDS] [-f] [-s] [-u] [NAME | BLOCKxCOUNT]...
 *
 * Each scheme is forced on an endpoint of its own. Their short rounds alternate, and the median
 * counts; two schemes are compared round by round, so that the machine's drift cancels.
 * -f writes the data afresh before each send, which the times then include; -s splits the first
 * process's time into its phases, over the first uses and over later ones; -u adds umr.
 * FI_SLUICE_LINKS picks the route.
 */
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_ext_sluice.h>
#include <rdma/fi_rma.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "faces.h"
#include "median.h"

#define MAX_ROUNDS 99
#define ROUND_US 400
/* A scheme that is this many times as slow as the chosen one gets only the first few rounds. */
#define HOPELESS 4
#define FEW_ROUNDS 3
/* More uses than it takes for a buffer to be registered. */
#define WARM_UP 8
/* The autotuner tries out its schemes for this many. */
#define RACE_USES 96

enum mode {
	EXCHANGE, /* both send at once, as in a halo exchange */
	PINGPONG, /* half of a round trip */
	WRITE,	  /* one RMA write, to delivery */
	MODES
};

enum way {
	BY_HAND,
	CHOSEN,
	PACK,
	PIPELINE,
	SGL,
	UMR,
	WAYS
};

static const char *const mode_names[] = { "exchange", "pingpong", "write" };
static const char *const way_names[] = { "by_hand", "chosen", "pack", "pipeline", "sgl", "umr" };

static struct {
	atomic_uint arrivals;
	double step_us[WAYS];
	char names[2][WAYS][FI_NAME_MAX];
} * shared;

static struct port {
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep;
	struct fid_mr *mr;
} ports[WAYS];

struct phases {
	double serialize_us, register_us, pack_us, rest_us;
};

static struct {
	const struct face *face;
	struct fi_sluice_layout *layout;
	int *offsets;
	char *out, *in, *packed_out, *packed_in;
	struct phases first_uses[WAYS];
} cell;

static struct fi_sluice_layout_ops *ops;
static enum mode mode;
static int rank, ways = UMR, rounds = 21;
static bool fresh, split;

static ssize_t check(ssize_t result, const char *call)
{
	if (result < 0) {
		fprintf(stderr, "layouts: %s: %s\n", call, fi_strerror((int)-result));
		exit(1);
	}
	return result;
}
#define CHECK(call) check(call, #call)

/*
 * Rare enough to cost nothing on an idle machine; on an oversubscribed one the peer needs the CPU.
 */
static void spin(void)
{
	static unsigned int spins;

	if (!(++spins % 4096))
		sched_yield();
}

static void barrier(const struct port *progress)
{
	static unsigned int passed;

	passed += 2;
	atomic_fetch_add(&shared->arrivals, 1);
	while (atomic_load(&shared->arrivals) < passed) {
		if (progress)
			fi_cq_read(progress->cq, NULL, 0);
		spin();
	}
}

static void port_open(enum way way)
{
	struct fi_info *hints = fi_allocinfo(), *info;
	struct port *port = &ports[way];
	size_t len = FI_NAME_MAX;

	CHECK(way > CHOSEN ? setenv("FI_SLUICE_LAYOUT", way_names[way], 1) :
			     unsetenv("FI_SLUICE_LAYOUT"));
	CHECK(hints ? 0 : -FI_ENOMEM);
	hints->caps = FI_MSG | FI_RMA;
	hints->ep_attr->type = FI_EP_RDM;
	hints->fabric_attr->prov_name = strdup("sluice");
	CHECK(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info));
	CHECK(fi_fabric(info->fabric_attr, &port->fabric, NULL));
	CHECK(fi_domain(port->fabric, info, &port->domain, NULL));
	CHECK(fi_open_ops(&port->domain->fid, FI_SLUICE_LAYOUT_OPS, 0, (void **)&ops, NULL));
	CHECK(fi_av_open(port->domain, &(struct fi_av_attr){ .type = FI_AV_TABLE }, &port->av,
			 NULL));
	CHECK(fi_cq_open(port->domain, &(struct fi_cq_attr){ 0 }, &port->cq, NULL));
	CHECK(fi_endpoint(port->domain, info, &port->ep, NULL));
	CHECK(fi_ep_bind(port->ep, &port->av->fid, 0));
	CHECK(fi_ep_bind(port->ep, &port->cq->fid, FI_TRANSMIT | FI_RECV));
	CHECK(fi_enable(port->ep));
	CHECK(fi_getname(&port->ep->fid, shared->names[rank][way], &len));
	barrier(NULL);
	CHECK(fi_av_insert(port->av, shared->names[!rank][way], 1, NULL, 0, NULL));
	fi_freeinfo(info);
	fi_freeinfo(hints);
}

static void port_close(struct port *port)
{
	CHECK(fi_close(&port->ep->fid));
	CHECK(fi_close(&port->cq->fid));
	CHECK(fi_close(&port->av->fid));
	CHECK(fi_close(&port->domain->fid));
	CHECK(fi_close(&port->fabric->fid));
}

static void complete(enum way way, int count)
{
	while (count) {
		struct fi_cq_entry entry;
		ssize_t got = fi_cq_read(ports[way].cq, &entry, 1);

		if (got == -FI_EAGAIN)
			spin();
		else
			count -= (int)check(got, "a transfer");
	}
}

static void post_recv(enum way way)
{
	struct fi_sluice_msg msg = { .buf = cell.in, .layout = cell.layout };

	CHECK(way == BY_HAND ?
		      fi_recv(ports[way].ep, cell.packed_in, face_len(cell.face), NULL, 0, NULL) :
		      ops->recv(ports[way].ep, &msg, 0));
}

static void refresh(void)
{
	if (fresh)
		face_copy(cell.face, cell.offsets, cell.out, cell.packed_out, true);
}

static void post_send(enum way way)
{
	struct fi_sluice_msg msg = { .buf = cell.out, .layout = cell.layout };
	ssize_t err;

	refresh();
	if (way == BY_HAND)
		face_copy(cell.face, cell.offsets, cell.out, cell.packed_out, false);
	do {
		err = way == BY_HAND ? fi_send(ports[way].ep, cell.packed_out, face_len(cell.face),
					       NULL, 0, NULL) :
				       ops->send(ports[way].ep, &msg, 0);
	} while (err == -FI_EAGAIN && fi_cq_read(ports[way].cq, NULL, 0) != -FI_EAVAIL);
	CHECK(err);
}

static void unpack(enum way way)
{
	if (way == BY_HAND)
		face_copy(cell.face, cell.offsets, cell.in, cell.packed_in, true);
}

static void step(enum way way)
{
	if (mode == EXCHANGE || (mode == PINGPONG && !rank)) {
		post_recv(way);
		post_send(way);
		complete(way, 2);
		unpack(way);
	} else if (mode == PINGPONG) {
		post_recv(way);
		complete(way, 1);
		unpack(way);
		post_send(way);
		complete(way, 1);
	} else if (!rank) {
		struct fi_sluice_msg_rma msg = { .buf = cell.out,
						 .layout = cell.layout,
						 .key = 1,
						 .remote_layout = cell.layout };

		refresh();
		CHECK(ops->write(ports[way].ep, &msg, FI_DELIVERY_COMPLETE));
		complete(way, 1);
	}
}

static double run_us(enum way way, int times)
{
	double us;

	barrier(&ports[way]);
	us = now_us();
	for (int i = 0; i < times; i++)
		step(way);
	us = now_us() - us;
	barrier(&ports[way]);
	return us / times / (mode == PINGPONG ? 2 : 1);
}

/* As run_us(), with the provider's stopwatch running. */
static struct phases run_phases(enum way way, int times)
{
	double scale = 1e-3 / times / (mode == PINGPONG ? 2 : 1), us;
	struct fi_sluice_layout_times sums;
	struct phases phases;

	CHECK(ops->start_timing());
	us = run_us(way, times);
	CHECK(ops->stop_timing(&sums));
	phases.serialize_us = (double)sums.serialize_ns * scale;
	phases.register_us = (double)sums.register_ns * scale;
	phases.pack_us = (double)sums.pack_ns * scale;
	phases.rest_us = us - phases.serialize_us - phases.register_us - phases.pack_us;
	return phases;
}

static void cell_open(const struct face *face)
{
	struct fi_sluice_part *parts = allocate_or_exit(face->count * sizeof(*parts)), row = { 0 };

	cell.face = face;
	cell.offsets = face_offsets(face);
	cell.out = allocate_or_exit(face_extent(face));
	cell.in = allocate_or_exit(face_extent(face));
	cell.packed_out = allocate_or_exit(face_len(face));
	cell.packed_in = allocate_or_exit(face_len(face));
	for (size_t i = 0; i < face_len(face); i++)
		cell.packed_out[i] = (char)(1 + i % 251);
	face_copy(face, cell.offsets, cell.out, cell.packed_out, true);
	for (size_t i = 0; i < face->count; i++)
		parts[i] = (struct fi_sluice_part){ cell.offsets[i], face->block, NULL };
	CHECK(ops->indexed(parts, face->count, &row.inner));
	CHECK(ops->strided(&row, face->rows, (ptrdiff_t)face->row_stride, &cell.layout));
	CHECK(ops->close(row.inner));
	free(parts);
	for (int way = 0; way < ways; way++)
		CHECK(fi_mr_reg(ports[way].domain, cell.in, face_extent(face), FI_REMOTE_WRITE, 0,
				1, 0, &ports[way].mr, NULL));
}

static void cell_close(void)
{
	for (int way = 0; way < ways; way++)
		CHECK(fi_close(&ports[way].mr->fid));
	CHECK(ops->close(cell.layout));
	free(cell.offsets);
	free(cell.out);
	free(cell.in);
	free(cell.packed_out);
	free(cell.packed_in);
}

/* Warms a way up, checks what it delivers, and tells both processes about how long a step takes. */
static void prepare(enum way way)
{
	memset(cell.in, 0, face_extent(cell.face));
	cell.first_uses[way] = run_phases(way, WARM_UP);
	if (way == CHOSEN)
		run_us(way, RACE_USES);
	if ((rank || mode != WRITE) && memcmp(cell.in, cell.out, face_extent(cell.face)) != 0) {
		fprintf(stderr, "layouts: %s delivered wrong data\n", way_names[way]);
		exit(1);
	}
	for (int i = 0; i < 3; i++) {
		double us = run_us(way, 1);

		if (!rank && (!i || us < shared->step_us[way]))
			shared->step_us[way] = us;
	}
	barrier(&ports[way]);
}

static int steps_per_round(enum way way)
{
	return 1 + (int)(ROUND_US / shared->step_us[way]);
}

static int rounds_for(enum way way)
{
	bool hopeless = shared->step_us[way] > HOPELESS * shared->step_us[CHOSEN];

	return hopeless && rounds > FEW_ROUNDS ? FEW_ROUNDS : rounds;
}

/* The median, over the rounds, of the chosen scheme's time divided by that of `way`. */
static double chosen_over(enum way way, double us[WAYS][MAX_ROUNDS])
{
	double ratios[MAX_ROUNDS];

	for (int round = 0; round < rounds_for(way); round++)
		ratios[round] = us[CHOSEN][round] / us[way][round];
	return median(ratios, rounds_for(way));
}

static void print_phases(enum way way, const char *when, struct phases phases)
{
	if (!rank)
		printf("    %-8s %-5s  serialize %8.2f  register %8.2f  pack %8.2f  rest %8.2f\n",
		       way_names[way], when, phases.serialize_us, phases.register_us,
		       phases.pack_us, phases.rest_us);
}

/* Returns whether the chosen scheme came within 10% of the best forced one. */
static bool measure(const struct face *face)
{
	int first = mode == WRITE ? CHOSEN : BY_HAND;
	double us[WAYS][MAX_ROUNDS], ratio = 0;

	cell_open(face);
	for (int way = first; way < ways; way++)
		prepare(way);
	for (int round = 0; round < rounds; round++) {
		for (int way = first; way < ways; way++) {
			if (round >= rounds_for(way))
				continue;
			run_us(way, 2); /* the last way left its own buffers in the caches */
			us[way][round] = run_us(way, steps_per_round(way));
		}
	}
	for (int way = PACK; way < ways; way++) {
		double over = chosen_over(way, us);

		ratio = over > ratio ? over : ratio;
	}
	if (!rank) {
		printf("%-14s %6zu %6zu", face->name, face->block, face->count * face->rows);
		for (int way = first; way < ways; way++)
			printf(" %9.2f", median(us[way], rounds_for(way)));
		printf(" %11.2f\n", ratio);
	}
	for (int way = PACK; split && way < ways; way++) {
		print_phases(way, "first", cell.first_uses[way]);
		run_us(way, 2);
		print_phases(way, "later", run_phases(way, 4 * steps_per_round(way)));
	}
	cell_close();
	return ratio <= 1.1;
}

/* The first process takes the first CPU that it may use, and the second the next. */
static void pin(void)
{
	cpu_set_t allowed, own;
	int skip = rank;

	if (sched_getaffinity(0, sizeof(allowed), &allowed) || CPU_COUNT(&allowed) < 2)
		return;
	CPU_ZERO(&own);
	for (int cpu = 0; !CPU_COUNT(&own); cpu++) {
		if (CPU_ISSET(cpu, &allowed) && !skip--)
			CPU_SET(cpu, &own);
	}
	sched_setaffinity(0, sizeof(own), &own);
}

static int run_rank(char *const *names)
{
	struct face faces[MAX_FACES];
	size_t count = list_faces(faces);
	int cells = 0, good = 0;

	for (int way = 0; way < ways; way++)
		port_open(way);
	pin();
	if (!rank) {
		printf("%s, in microseconds\n%-14s %6s %6s", mode_names[mode], "pattern", "block",
		       "blocks");
		for (int way = mode == WRITE ? CHOSEN : BY_HAND; way < ways; way++)
			printf(" %9s", way_names[way]);
		printf(" chosen/best\n");
	}
	for (size_t i = 0; i < count; i++) {
		if (face_picked(&faces[i], names)) {
			good += measure(&faces[i]);
			cells++;
		}
	}
	if (!rank)
		printf("chosen is within 10%% of the best forced scheme in %d of %d cells\n", good,
		       cells);
	for (int way = 0; way < ways; way++)
		port_close(&ports[way]);
	return 0;
}

static bool parse(int argc, char **argv)
{
	struct face faces[MAX_FACES];
	size_t count = list_faces(faces);
	char *end;

	for (int option; (option = getopt(argc, argv, "fm:r:su")) != -1;) {
		if (option == 'm') {
			for (mode = 0; mode < MODES && strcmp(optarg, mode_names[mode]) != 0;)
				mode++;
		} else if (option == 'r') {
			long number = strtol(optarg, &end, 10);

			rounds = *end || number < 1 || number > MAX_ROUNDS ? 0 : (int)number;
		} else if (option == '?') {
			return false;
		}
		fresh |= option == 'f';
		split |= option == 's';
		ways = option == 'u' ? WAYS : ways;
	}
	for (int i = optind; i < argc; i++) {
		size_t found = 0;

		while (found < count && !face_picked(&faces[found], (char *[]){ argv[i], NULL }))
			found++;
		if (found == count) {
			fprintf(stderr, "layouts: no pattern is called '%s'\n", argv[i]);
			return false;
		}
	}
	return mode < MODES && rounds;
}

int main(int argc, char **argv)
{
	int status;

	if (!parse(argc, argv)) {
		fprintf(stderr,
			"usage: layouts [-m exchange|pingpong|write] [-r 1..%d] [-f] [-s] [-u] "
			"[NAME | BLOCKxCOUNT]...\n",
			MAX_ROUNDS);
		return 2;
	}
	shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		      0);
	CHECK(shared == MAP_FAILED ? -FI_ENOMEM : 0);
	setvbuf(stdout, NULL, _IOLBF, 0);
	for (rank = 0; rank < 2; rank++) {
		if (!CHECK(fork())) {
			prctl(PR_SET_PDEATHSIG, SIGTERM); /* if one fails, both end */
			return run_rank(argv + optind);
		}
	}
	while (wait(&status) > 0) {
		if (status)
			return 1;
	}
	return 0;
}
