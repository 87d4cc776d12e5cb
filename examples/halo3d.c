/*
 * A 3-D halo exchange with sluice's layout extension. Eight processes form a periodic 2x2x2 grid;
 * each sends its six faces straight from its array into its neighbours' ghost cells.
 *
 *   cc halo3d.c -o halo3d -lfabric && ./halo3d
 *
 * It forks its ranks to stay short. An MPI program would swap addresses with MPI_Allgather().
 */
#include <pthread.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_ext_sluice.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
	RANKS = 8, /* bit `axis` of a rank is its place along that axis */
	N = 32,	   /* cells along each edge, between two ghost cells */
	STEPS = 10
};

static double grid[N + 2][N + 2][N + 2];
static const ptrdiff_t strides[3] = { sizeof(grid[0]), sizeof(grid[0][0]), sizeof(double) };

static struct {
	pthread_barrier_t barrier;
	char names[RANKS][FI_NAME_MAX];
} * shared;

static struct fi_sluice_layout_ops *ops;
static struct fid_fabric *fabric;
static struct fid_domain *domain;
static struct fid_av *av;
static struct fid_cq *cq;
static struct fid_ep *ep;

static void check(ssize_t err, const char *call)
{
	if (err < 0) {
		fprintf(stderr, "halo3d: %s: %s\n", call, fi_strerror((int)-err));
		exit(1);
	}
}
#define CHECK(call) check(call, #call)

/* A face is a row of cells, repeated. One layout serves both faces and both ghost planes. */
static struct fi_sluice_layout *describe_face(int axis)
{
	ptrdiff_t outer = strides[axis == 0 ? 1 : 0], inner = strides[axis == 2 ? 1 : 2];
	struct fi_sluice_part cell = { .offset = inner, .len = sizeof(double) };
	struct fi_sluice_part row = { .offset = outer };
	struct fi_sluice_layout *face;

	CHECK(ops->strided(&cell, N, inner, &row.inner));
	CHECK(ops->strided(&row, N, outer, &face));
	CHECK(ops->close(row.inner));
	return face;
}

static void exchange_halos(int rank, struct fi_sluice_layout *faces[3])
{
	struct fi_cq_entry entry;

	for (int axis = 0; axis < 3; axis++) {
		for (int up = 0; up < 2; up++) {
			struct fi_sluice_msg msg = { .layout = faces[axis],
						     .addr = rank ^ 1 << axis,
						     .tag = 2 * axis + up };

			msg.buf = (char *)grid + (up ? 0 : N + 1) * strides[axis];
			CHECK(ops->recv(ep, &msg, FI_TAGGED | FI_COMPLETION));
			msg.buf = (char *)grid + (up ? N : 1) * strides[axis];
			CHECK(ops->send(ep, &msg, FI_TAGGED | FI_COMPLETION));
		}
	}
	for (int i = 0; i < 12; i++)
		CHECK(fi_cq_sread(cq, &entry, 1, NULL, -1));
}

/* What a cell holds in a step: a number made from its place in the whole grid. */
static double cell_value(int rank, int step, const int at[3])
{
	int value = step;

	for (int axis = 0; axis < 3; axis++)
		value = value * 2 * N + ((rank >> axis & 1) * N + at[axis] - 1 + 2 * N) % (2 * N);
	return value;
}

/* With `ghosts` 0, fills the inner cells. With 1, returns how many face ghosts are wrong. */
static int visit_cells(int rank, int step, int ghosts)
{
	int wrong = 0;

	for (int i = 0; i < (N + 2) * (N + 2) * (N + 2); i++) {
		int at[3] = { i / (N + 2) / (N + 2), i / (N + 2) % (N + 2), i % (N + 2) };
		double *cell = &grid[at[0]][at[1]][at[2]];

		if (!(at[0] % (N + 1)) + !(at[1] % (N + 1)) + !(at[2] % (N + 1)) != ghosts)
			continue;
		if (ghosts)
			wrong += *cell != cell_value(rank, step, at);
		else
			*cell = cell_value(rank, step, at);
	}
	return wrong;
}

static void join(int rank)
{
	struct fi_info *hints = fi_allocinfo(), *info;
	size_t len = FI_NAME_MAX;

	CHECK(hints ? 0 : -FI_ENOMEM);
	hints->caps = FI_TAGGED;
	hints->ep_attr->type = FI_EP_RDM;
	hints->fabric_attr->prov_name = strdup("sluice");
	CHECK(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info));
	CHECK(fi_fabric(info->fabric_attr, &fabric, NULL));
	CHECK(fi_domain(fabric, info, &domain, NULL));
	CHECK(fi_open_ops(&domain->fid, FI_SLUICE_LAYOUT_OPS, 0, (void **)&ops, NULL));
	CHECK(fi_av_open(domain, &(struct fi_av_attr){ .type = FI_AV_TABLE }, &av, NULL));
	CHECK(fi_cq_open(domain, &(struct fi_cq_attr){ .wait_obj = FI_WAIT_UNSPEC }, &cq, NULL));
	CHECK(fi_endpoint(domain, info, &ep, NULL));
	CHECK(fi_ep_bind(ep, &av->fid, 0));
	CHECK(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV));
	CHECK(fi_enable(ep));
	CHECK(fi_getname(&ep->fid, shared->names[rank], &len));
	pthread_barrier_wait(&shared->barrier);
	for (int peer = 0; peer < RANKS; peer++)
		CHECK(fi_av_insert(av, shared->names[peer], 1, NULL, 0, NULL));
	fi_freeinfo(info);
	fi_freeinfo(hints);
}

static int run_rank(int rank)
{
	struct fi_sluice_layout *faces[3];
	int wrong = 0;

	join(rank);
	for (int axis = 0; axis < 3; axis++)
		faces[axis] = describe_face(axis);
	for (int step = 0; step < STEPS; step++) {
		visit_cells(rank, step, 0);
		exchange_halos(rank, faces);
		wrong += visit_cells(rank, step, 1);
	}
	for (int axis = 0; axis < 3; axis++)
		CHECK(ops->close(faces[axis]));
	CHECK(fi_close(&ep->fid));
	CHECK(fi_close(&cq->fid));
	CHECK(fi_close(&av->fid));
	CHECK(fi_close(&domain->fid));
	CHECK(fi_close(&fabric->fid));
	if (wrong)
		fprintf(stderr, "halo3d: rank %d has %d wrong ghost cells\n", rank, wrong);
	return wrong != 0;
}

int main(void)
{
	pthread_barrierattr_t between_processes;
	int status;

	shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		      0);
	CHECK(shared == MAP_FAILED ? -FI_ENOMEM : 0);
	pthread_barrierattr_init(&between_processes);
	pthread_barrierattr_setpshared(&between_processes, PTHREAD_PROCESS_SHARED);
	pthread_barrier_init(&shared->barrier, &between_processes, RANKS);
	for (int rank = 0; rank < RANKS; rank++) {
		pid_t pid = fork();

		CHECK(pid < 0 ? -FI_EAGAIN : 0);
		if (!pid) {
			prctl(PR_SET_PDEATHSIG, SIGTERM); /* if one rank fails, all end */
			return run_rank(rank);
		}
	}
	while (wait(&status) > 0) {
		if (status)
			return 1;
	}
	printf("%d ranks exchanged %d halos of a %d^3 grid; every ghost cell is right\n", RANKS,
	       STEPS, 2 * N);
	return 0;
}
