/*
 * Does a derived datatype beat packing by hand under this MPI? Two ranks exchange each pattern of
 * faces.h both ways, in alternating rounds, and print the median time of an exchange.
 *
 *   run-on MPI TRANSPORT datatypes [NAME | BLOCKxCOUNT]...
 */
#include <mpi.h>

#include "faces.h"
#include "median.h"

#define ROUNDS 7
#define ROUND_US 2000

struct cell {
	const struct face *face;
	MPI_Datatype type;
	int *offsets;
	char *out, *in, *packed_out, *packed_in;
	int peer;
};

static MPI_Datatype describe(const struct face *face, const int *offsets)
{
	MPI_Datatype row, type;

	if (face->scattered)
		MPI_Type_create_indexed_block((int)face->count, (int)face->block, offsets, MPI_BYTE,
					      &row);
	else
		MPI_Type_vector((int)face->count, (int)face->block, (int)face->stride, MPI_BYTE,
				&row);
	MPI_Type_create_hvector((int)face->rows, 1, (MPI_Aint)face->row_stride, row, &type);
	MPI_Type_commit(&type);
	MPI_Type_free(&row);
	return type;
}

static double exchange_us(const struct cell *cell, bool by_hand, int times)
{
	int len = (int)face_len(cell->face);
	double start;

	MPI_Barrier(MPI_COMM_WORLD);
	start = now_us();
	for (int i = 0; i < times; i++) {
		MPI_Request receive;

		if (by_hand) {
			MPI_Irecv(cell->packed_in, len, MPI_BYTE, cell->peer, 0, MPI_COMM_WORLD,
				  &receive);
			face_copy(cell->face, cell->offsets, cell->out, cell->packed_out, false);
			MPI_Send(cell->packed_out, len, MPI_BYTE, cell->peer, 0, MPI_COMM_WORLD);
		} else {
			MPI_Irecv(cell->in, 1, cell->type, cell->peer, 0, MPI_COMM_WORLD, &receive);
			MPI_Send(cell->out, 1, cell->type, cell->peer, 0, MPI_COMM_WORLD);
		}
		MPI_Wait(&receive, MPI_STATUS_IGNORE);
		if (by_hand)
			face_copy(cell->face, cell->offsets, cell->in, cell->packed_in, true);
	}
	return (now_us() - start) / times;
}

static void measure(const struct face *face, int rank)
{
	struct cell cell = { .face = face,
			     .offsets = face_offsets(face),
			     .out = allocate_or_exit(face_extent(face)),
			     .in = allocate_or_exit(face_extent(face)),
			     .packed_out = allocate_or_exit(face_len(face)),
			     .packed_in = allocate_or_exit(face_len(face)),
			     .peer = !rank };
	double us[2][ROUNDS];
	int times[2];

	cell.type = describe(face, cell.offsets);
	for (int by_hand = 0; by_hand < 2; by_hand++) {
		exchange_us(&cell, by_hand, 5);
		times[by_hand] = 1 + (int)(ROUND_US / exchange_us(&cell, by_hand, 2));
	}
	MPI_Bcast(times, 2, MPI_INT, 0, MPI_COMM_WORLD);
	for (int i = 0; i < 2 * ROUNDS; i++)
		us[i % 2][i / 2] = exchange_us(&cell, i % 2, times[i % 2]);
	if (!rank)
		printf("%-14s %6zu %6zu %10.2f %10.2f %8.2f\n", face->name, face->block,
		       face->count * face->rows, median(us[0], ROUNDS), median(us[1], ROUNDS),
		       median(us[1], ROUNDS) / median(us[0], ROUNDS));
	MPI_Type_free(&cell.type);
	free(cell.offsets);
	free(cell.out);
	free(cell.in);
	free(cell.packed_out);
	free(cell.packed_in);
}

int main(int argc, char **argv)
{
	struct face faces[MAX_FACES];
	size_t count = list_faces(faces);
	int rank, size;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	if (size != 2) {
		if (!rank)
			fprintf(stderr, "datatypes: run it on two ranks\n");
		MPI_Finalize();
		return 2;
	}
	if (!rank)
		printf("%-14s %6s %6s %10s %10s %8s\n", "pattern", "block", "blocks", "type_us",
		       "by_hand_us", "speedup");
	for (size_t i = 0; i < count; i++) {
		if (face_picked(&faces[i], argv + 1))
			measure(&faces[i], rank);
	}
	MPI_Finalize();
	return 0;
}
