/* Point-to-point MPI around a ring of ranks: every mode and size, probes, cancels and datatypes. */
#include "check.h"

static char *out, *in;

static uint64_t seed(int sender, int len, int variant)
{
	return ((uint64_t)len * 64 + variant) * ranks + sender;
}

static void check_received(const MPI_Status *status, int len, int variant)
{
	int count;

	MPI_Get_count(status, MPI_BYTE, &count);
	check(count == len && status->MPI_SOURCE == left && status->MPI_TAG == variant);
	check(holds(in, len, seed(left, len, variant)));
}

static void every_mode(void)
{
	int (*const sends[])(const void *, int, MPI_Datatype, int, int,
			     MPI_Comm) = { MPI_Send, MPI_Ssend, MPI_Bsend, MPI_Rsend };
	int room = 2 * (largest + MPI_BSEND_OVERHEAD);
	void *attached = allocate(room);
	MPI_Request request;
	MPI_Status status;

	MPI_Buffer_attach(attached, room);
	for_each_size(len, 3) {
		for (int mode = 0; mode < 4; mode++) {
			fill(out, len, seed(rank, len, mode));
			MPI_Irecv(in, largest, MPI_BYTE, mode % 2 ? left : MPI_ANY_SOURCE, mode,
				  WORLD, &request);
			MPI_Barrier(WORLD);
			sends[mode](out, len, MPI_BYTE, right, mode, WORLD);
			memset(out, 0, len);
			MPI_Wait(&request, &status);
			check_received(&status, len, mode);
		}
	}
	MPI_Buffer_detach(&attached, &room);
	free(attached);
}

static void probes(void)
{
	MPI_Message message;
	MPI_Request request;
	MPI_Status status;
	int found, count;

	MPI_Iprobe(MPI_ANY_SOURCE, 99, WORLD, &found, &status);
	check(!found);
	for_each_size(len, 5) {
		for (int matched = 0; matched < 2; matched++) {
			fill(out, len, seed(rank, len, matched));
			MPI_Isend(out, len, MPI_BYTE, right, matched, WORLD, &request);
			if (matched)
				MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &message, &status);
			else
				MPI_Probe(left, MPI_ANY_TAG, WORLD, &status);
			MPI_Get_count(&status, MPI_BYTE, &count);
			check(count == len);
			if (matched)
				MPI_Mrecv(in, len, MPI_BYTE, &message, &status);
			else
				MPI_Recv(in, len, MPI_BYTE, left, 0, WORLD, &status);
			check_received(&status, len, matched);
			MPI_Wait(&request, MPI_STATUS_IGNORE);
		}
	}
	MPI_Barrier(WORLD);
}

static void cancels(void)
{
	MPI_Request request;
	MPI_Status status;
	int cancelled;

	for_each_size(len, 30) {
		MPI_Irecv(in, len, MPI_BYTE, len % 2 ? left : MPI_ANY_SOURCE, 5, WORLD, &request);
		MPI_Barrier(WORLD);
		MPI_Cancel(&request);
		MPI_Wait(&request, &status);
		MPI_Test_cancelled(&status, &cancelled);
		check(cancelled);
		MPI_Barrier(WORLD);
		fill(out, len, seed(rank, len, 5));
		MPI_Sendrecv(out, len, MPI_BYTE, right, 5, in, len, MPI_BYTE, left, 5, WORLD,
			     &status);
		check_received(&status, len, 5);
	}
}

static void a_synchronous_send_waits_for_its_match(void)
{
	MPI_Request request;
	int value = rank, done;

	MPI_Issend(&rank, 1, MPI_INT, right, 6, WORLD, &request);
	MPI_Barrier(WORLD);
	MPI_Test(&request, &done, MPI_STATUS_IGNORE);
	check(!done);
	MPI_Barrier(WORLD);
	MPI_Recv(&value, 1, MPI_INT, left, 6, WORLD, MPI_STATUS_IGNORE);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	check(value == left);
}

static void truncation(void)
{
	MPI_Request request;
	MPI_Comm comm;
	int class;

	MPI_Comm_dup(WORLD, &comm);
	MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
	for (int len = 16; len <= largest; len *= 64) {
		memset(in, 0, len);
		fill(out, len, 1);
		MPI_Isend(out, len, MPI_BYTE, right, 0, comm, &request);
		MPI_Error_class(MPI_Recv(in, len / 2, MPI_BYTE, left, 0, comm, MPI_STATUS_IGNORE),
				&class);
		MPI_Wait(&request, MPI_STATUS_IGNORE);
		check(class == MPI_ERR_TRUNCATE && !in[len / 2]);
	}
	MPI_Comm_free(&comm);
}

/* Few long blocks reach the provider as iovecs under MPICH; many short ones are packed. */
static void datatypes(void)
{
	for (int blocks = 2; blocks <= 512; blocks *= 4) {
		int block = largest / 4 / blocks, len = blocks * block;
		MPI_Datatype every_second, every_third;

		MPI_Type_vector(blocks, block, 2 * block, MPI_BYTE, &every_second);
		MPI_Type_vector(blocks, block, 3 * block, MPI_BYTE, &every_third);
		MPI_Type_commit(&every_second);
		MPI_Type_commit(&every_third);
		memset(in, 0, 3 * (size_t)len);
		for (int i = 0; i < blocks; i++)
			fill(out + 2 * i * block, block, seed(rank, i, 7));
		MPI_Sendrecv(out, 1, every_second, right, 7, in, 1, every_third, left, 7, WORLD,
			     MPI_STATUS_IGNORE);
		for (int i = 0; i < blocks; i++)
			check(holds(in + 3 * i * block, block, seed(left, i, 7)) &&
			      !in[(3 * i + 1) * block]);
		MPI_Type_free(&every_second);
		MPI_Type_free(&every_third);
	}
}

static int mixed_len(int i)
{
	return i % 8 == 3 ? largest / 8 : i % 8 == 5 ? largest / 128 : 3 * i;
}

/* Every rank sends to every rank, itself too, and each receives from anyone. */
static void order_under_wildcards(void)
{
	const int each = 24, slot = largest / 8;
	MPI_Request *requests = allocate(sizeof(*requests) * each * ranks);
	int *next = allocate(sizeof(*next) * ranks), count;
	char *messages = allocate((size_t)each * slot);
	MPI_Status status;

	MPI_Barrier(WORLD);
	for (int i = 0; i < each; i++) {
		fill(messages + i * slot, mixed_len(i), seed(rank, i, 8));
		for (int peer = 0; peer < ranks; peer++)
			MPI_Isend(messages + i * slot, mixed_len(i), MPI_BYTE, peer, i % 3, WORLD,
				  &requests[i * ranks + peer]);
	}
	for (int received = 0; received < each * ranks; received++) {
		MPI_Recv(in, slot, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
		MPI_Get_count(&status, MPI_BYTE, &count);

		int i = next[status.MPI_SOURCE]++;

		check(count == mixed_len(i) && holds(in, count, seed(status.MPI_SOURCE, i, 8)));
	}
	MPI_Waitall(each * ranks, requests, MPI_STATUSES_IGNORE);
	MPI_Barrier(WORLD);
	free(requests);
	free(next);
	free(messages);
}

static void persistent_requests(void)
{
	const int len = largest / 4;
	MPI_Request requests[2];
	MPI_Status statuses[2];

	MPI_Recv_init(in, len, MPI_BYTE, left, 9, WORLD, &requests[0]);
	MPI_Send_init(out, len, MPI_BYTE, right, 9, WORLD, &requests[1]);
	for (int round = 0; round < 8; round++) {
		fill(out, len, seed(rank, round, 9));
		MPI_Startall(2, requests);
		MPI_Waitall(2, requests, statuses);
		check(holds(in, len, seed(left, round, 9)));
	}
	MPI_Request_free(&requests[0]);
	MPI_Request_free(&requests[1]);
}

int main(int argc, char **argv)
{
	check_begin(&argc, &argv);
	out = allocate(largest);
	in = allocate(largest);
	every_mode();
	probes();
	cancels();
	a_synchronous_send_waits_for_its_match();
	truncation();
	datatypes();
	order_under_wildcards();
	persistent_requests();
	return check_end("p2p");
}
