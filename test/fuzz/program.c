/*
 * Each buffer is a heap block of its own, freed at its completion, so that a sanitizer sees any
 * access beside it or after it.
 */
#include "program.h"

#include <rdma/fi_atomic.h>
#include <rdma/fi_errno.h>

#include "../lib/pattern.h"
#include "mem/shape.h"

#define LOANS 24
#define LONGEST ((size_t)80000)
#define REGION_LEN 6000
#define REGION_START 0x1000
#define PIECES 2
#define GAP 8

/* Not flags of these calls, so they can ask for a buffer in two pieces, or in strided blocks. */
#define SPLIT FI_MORE
#define STRIDED FI_TRIGGER

/* The memory of one operation. */
struct loan {
	const struct sim_rank *rank; /* NULL while it is free */
	struct iovec iov[PIECES];
	struct sluice_shape *shape; /* of the bytes that count in iov[0] */
	bool read_only, multi;
};

enum {
	READ_WRITE,
	READ_ONLY,
	WRITE_ONLY,
	REGIONS
};

static struct loan loans[LOANS];
static struct sluice_region regions[PROGRAM_RANKS][REGIONS];
static char original[LONGEST];

static char *block_new(size_t len)
{
	return len ? memcpy(sim_resize(NULL, len), original, len) : NULL;
}

static void block_free(char *block, size_t len, bool read_only)
{
	fuzz_check(!read_only || !len || !memcmp(block, original, len));
	sim_free(block);
}

static struct sluice_shape *strided(size_t len)
{
	size_t block = len % 1024 ? len % 4 ? 1 : 4 : 512;
	struct sluice_shape *shape = NULL;

	if (len > block && len / block * (block + GAP) <= LONGEST)
		sluice_shape_strided(&(struct sluice_part){ .len = block }, len / block,
				     (ptrdiff_t)block + GAP, &shape);
	return shape;
}

static struct loan *lend(const struct sim_rank *rank, struct sluice_request *request, size_t len,
			 bool read_only)
{
	struct loan *loan = loans;

	while (loan->rank) {
		if (++loan == loans + LOANS)
			return NULL;
	}
	*loan = (struct loan){ .rank = rank, .read_only = read_only };
	loan->shape = request->flags & STRIDED ? strided(len) : NULL;
	loan->iov[1].iov_len = request->flags & SPLIT && !loan->shape ? len / 3 : 0;
	loan->iov[0].iov_len = loan->shape ? (size_t)loan->shape->high : len - loan->iov[1].iov_len;
	for (int i = 0; i < PIECES; i++)
		loan->iov[i].iov_base = block_new(loan->iov[i].iov_len);
	if (loan->shape)
		sluice_layout_shaped(&request->layout, loan->iov->iov_base, loan->shape);
	else
		sluice_layout_iovec(&request->layout, loan->iov, loan->iov[1].iov_len ? PIECES : 1);
	request->context = loan;
	request->flags = (request->flags & ~(SPLIT | STRIDED)) | FI_COMPLETION;
	return loan;
}

static void take_back(struct loan *loan)
{
	const struct sluice_shape *shape = loan->shape;

	fuzz_check(loan->rank);
	for (size_t i = 1; shape && i < shape->count; i++) {
		size_t gap = i * shape->stride - GAP;

		fuzz_check(!memcmp((char *)loan->iov->iov_base + gap, original + gap, GAP));
	}
	for (int i = 0; i < PIECES; i++)
		block_free(loan->iov[i].iov_base, loan->iov[i].iov_len, loan->read_only);
	sluice_shape_put(loan->shape);
	loan->rank = NULL;
}

static void collect(struct sim_rank *rank)
{
	struct sim_completion done;

	while (sim_rank_read(rank, &done)) {
		struct loan *loan = done.entry.op_context;

		if (!loan)
			continue;
		fuzz_check(loan->rank == rank);
		fuzz_check(done.entry.len <= loan->iov[0].iov_len + loan->iov[1].iov_len);
		if (!loan->multi || done.entry.flags & FI_MULTI_RECV)
			take_back(loan);
	}
}

static void posted(struct sim_rank *rank, struct loan *loan, int err)
{
	if (err)
		take_back(loan);
	collect(rank);
	sim_rank_wake(rank);
}

static struct sluice_peer *peer_of(struct sim_rank *rank)
{
	struct sluice_peer *peer;

	return sluice_peer_get(&rank->engine, &program_other(rank)->env.addr, &peer) ? NULL : peer;
}

/* Short lengths are as likely as long ones. */
static size_t take_length(struct fuzz_input *input)
{
	uint64_t number = fuzz_number(input, 1);

	return (number % 32 << 2 * (number / 32)) % LONGEST;
}

/* Gives flags[i] for each bit i of the next byte. */
static uint64_t take_flags(struct fuzz_input *input, const uint64_t flags[8])
{
	uint64_t bits = fuzz_number(input, 1), taken = 0;

	for (int i = 0; i < 8; i++)
		taken |= bits >> i & 1 ? flags[i] : 0;
	return taken;
}

static void take_tag(struct sluice_request *request, struct fuzz_input *input)
{
	uint64_t number = fuzz_number(input, 1);

	if (request->flags & FI_MSG)
		return;
	request->flags |= FI_TAGGED;
	request->tag = number % 4;
	request->ignore = number / 4 % 4;
}

void program_send(struct sim_rank *rank, struct fuzz_input *input)
{
	static const uint64_t flags[8] = { FI_MSG,
					   SPLIT,
					   FI_INJECT,
					   FI_REMOTE_CQ_DATA,
					   FI_DELIVERY_COMPLETE,
					   FI_MATCH_COMPLETE,
					   FI_FENCE,
					   STRIDED };
	struct sluice_request request = { .flags = take_flags(input, flags) };
	struct sluice_peer *peer = peer_of(rank);
	size_t len = take_length(input);
	struct loan *loan;

	take_tag(&request, input);
	if (len > SLUICE_INJECT_LIMIT)
		request.flags &= ~FI_INJECT;
	loan = peer ? lend(rank, &request, len, true) : NULL;
	if (loan)
		posted(rank, loan, sluice_send(peer, &request));
}

void program_receive(struct sim_rank *rank, struct fuzz_input *input)
{
	static const uint64_t flags[8] = { FI_MSG,	  SPLIT,   FI_DIRECTED_RECV,
					   FI_MULTI_RECV, FI_PEEK, STRIDED };
	struct sluice_request request = { .flags = take_flags(input, flags) };
	uint64_t source =
		request.flags & FI_DIRECTED_RECV ? program_other(rank)->env.addr.incarnation : 0;
	size_t len = take_length(input);
	struct loan *loan;

	take_tag(&request, input);
	request.flags &= ~FI_DIRECTED_RECV;
	if (request.flags & FI_PEEK) {
		request.flags = (request.flags & (FI_MSG | FI_TAGGED | FI_PEEK)) | FI_DISCARD;
		sluice_recv(&rank->engine, source, &request);
		posted(rank, NULL, 0);
		return;
	}
	if (request.flags & FI_MULTI_RECV)
		request.flags &= ~(SPLIT | STRIDED);
	loan = lend(rank, &request, len, false);
	if (!loan)
		return;
	loan->multi = request.flags & FI_MULTI_RECV;
	posted(rank, loan, sluice_recv(&rank->engine, source, &request));
}

void program_cancel(struct sim_rank *rank, struct fuzz_input *input)
{
	sluice_cancel(&rank->engine, &loans[fuzz_number(input, 1) % LOANS]);
	posted(rank, NULL, 0);
}

/* A fetching operation's one buffer serves as operands, compare values and result. */
static int start_atomic(struct sluice_peer *peer, struct sluice_rma_request *request,
			struct fuzz_input *input)
{
	size_t size, len = request->local.layout.len;

	request->datatype = fuzz_number(input, 1);
	request->op = fuzz_number(input, 1);
	size = sluice_reduce_size(request->datatype, request->op, request->form);
	if (!size || len % size || len > SLUICE_ATOMIC_LIMIT / 2)
		return -FI_EINVAL;
	request->compare = request->result = request->local.layout;
	if (request->op == FI_ATOMIC_READ)
		sluice_layout_contiguous(&request->local.layout, NULL, 0);
	return sluice_rma_atomic(peer, request);
}

/* The target's memory is arranged like the local buffer. */
void program_access(struct sim_rank *rank, struct fuzz_input *input)
{
	static const uint64_t flags[8] = { FI_READ, SPLIT, FI_ATOMIC, FI_REMOTE_CQ_DATA, STRIDED };
	struct sluice_rma_request request = { .local.flags = take_flags(input, flags) };
	bool reads = request.local.flags & FI_READ, atomic = request.local.flags & FI_ATOMIC;
	struct sluice_peer *peer = peer_of(rank);
	struct fi_rma_iov spans[PIECES];
	size_t len = take_length(input);
	struct loan *loan;

	request.local.flags &= ~(FI_READ | FI_ATOMIC | (atomic ? STRIDED : 0));
	loan = peer ? lend(rank, &request.local, len, !reads) : NULL;
	if (!loan)
		return;
	request.spans = spans;
	request.span_count = loan->iov[1].iov_len ? PIECES : 1;
	request.shape = loan->shape;
	for (size_t i = 0; i < request.span_count; i++) {
		spans[i].key = fuzz_number(input, 1) % (REGIONS + 1);
		spans[i].addr = REGION_START + (int16_t)fuzz_number(input, 2);
		spans[i].len = loan->iov[i].iov_len;
	}
	if (atomic && reads)
		request.form = SLUICE_REDUCE_FETCH + fuzz_number(input, 1) % 2;
	posted(rank, loan,
	       atomic ? start_atomic(peer, &request, input) :
			(reads ? sluice_rma_read : sluice_rma_write)(peer, &request));
}

void program_visit(const struct sim_rank *rank, void (*visit)(const void *memory, size_t len))
{
	for (struct loan *loan = loans; loan < loans + LOANS; loan++) {
		for (int i = 0; i < PIECES && loan->rank == rank; i++)
			visit(loan->iov[i].iov_base, loan->iov[i].iov_len);
	}
	visit(regions[rank->number], sizeof(*regions));
	for (int key = 0; key < REGIONS; key++)
		visit(regions[rank->number][key].base, REGION_LEN);
}

void program_start(uint64_t secret)
{
	static const uint64_t rights[REGIONS] = { FI_REMOTE_READ | FI_REMOTE_WRITE, FI_REMOTE_READ,
						  FI_REMOTE_WRITE };

	if (!*original)
		fill(original, sizeof(original), 1);
	sim_world.polled = collect;
	for (int rank = 0; rank < PROGRAM_RANKS; rank++) {
		char *hidden;

		for (int key = 0; key < REGIONS; key++) {
			regions[rank][key] = (struct sluice_region){ .base = block_new(REGION_LEN),
								     .start = REGION_START,
								     .len = REGION_LEN,
								     .key = key,
								     .access = rights[key] };
			fuzz_check(!sluice_table_insert(&sim_world.ranks[rank].regions, key,
							&regions[rank][key]));
		}
		hidden = memcpy(regions[rank][WRITE_ONLY].base, &secret, sizeof(secret));
		for (size_t len = sizeof(secret); len < REGION_LEN; len *= 2)
			memcpy(hidden + len, hidden, sluice_min(len, REGION_LEN - len));
	}
}

void program_finish(void)
{
	for (struct loan *loan = loans; loan < loans + LOANS; loan++) {
		if (loan->rank)
			take_back(loan);
	}
	for (int rank = 0; rank < PROGRAM_RANKS; rank++) {
		for (int key = 0; key < REGIONS; key++) {
			fuzz_check(!regions[rank][key].users);
			block_free(regions[rank][key].base, REGION_LEN, key == READ_ONLY);
		}
	}
}
