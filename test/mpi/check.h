/* What the data-checking MPI programs share. Each prints "NAME: ok" at the end, or aborts. */
#pragma once

#include <mpi.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../lib/pattern.h"

#define WORLD MPI_COMM_WORLD

static int rank, ranks, left, right;

/* The largest message: $LARGEST bytes, for slow or lossy networks, or 2 MiB. */
static int largest = 2 << 20;

#define check(condition) ((condition) ? (void)0 : check_failed(__func__, __LINE__, #condition))

__attribute__((noreturn)) static inline void check_failed(const char *function, int line,
							  const char *condition)
{
	fprintf(stderr, "rank %d: %s, line %d: failed: %s\n", rank, function, line, condition);
	MPI_Abort(WORLD, 1);
	exit(1);
}

static inline void *allocate(size_t len)
{
	void *buf = calloc(1, len + 1);

	check(buf);
	return buf;
}

static inline bool holds(const void *buf, size_t len, uint64_t seed)
{
	return pattern_mismatch(buf, len, seed) == len;
}

/* Sizes that are neither round nor far apart. */
#define for_each_size(len, factor) for (int len = 0; len <= largest; len = (factor)*len + 1)

static inline void check_begin(int *argc, char ***argv)
{
	const char *text = getenv("LARGEST");

	MPI_Init(argc, argv);
	MPI_Comm_rank(WORLD, &rank);
	MPI_Comm_size(WORLD, &ranks);
	check(ranks >= 2);
	left = (rank + ranks - 1) % ranks;
	right = (rank + 1) % ranks;
	if (text)
		largest = atoi(text);
}

static inline int check_end(const char *name)
{
	MPI_Barrier(WORLD);
	if (!rank)
		printf("%s: ok\n", name);
	fflush(stdout);
	return MPI_Finalize();
}
