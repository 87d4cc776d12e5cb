/* The non-contiguous patterns that layouts.c and datatypes.c measure, and packing them by hand. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* `rows` runs of `count` blocks. If `scattered`, they lie at random, `stride` apart on average. */
struct face {
	const char *name;
	size_t block, count, stride, rows, row_stride;
	bool scattered;
};

#define MG_ROW ((size_t)130 * 8)
#define MILC_SLICE ((size_t)16 * 16 / 2 * 24)

static const struct face application_faces[] = {
	/* NAS MG: 128^3 doubles inside a layer of ghosts. */
	{ "mg-x", 8, 128, MG_ROW, 128, 130 * MG_ROW, false },
	{ "mg-y", 1024, 128, 130 * MG_ROW, 1, 0, false },
	{ "mg-z", 1024, 128, MG_ROW, 1, 0, false },
	/* MILC: the z face of a 16^4 lattice of 24-byte vectors, even sites before odd. */
	{ "milc-z", MILC_SLICE, 16, 16 * MILC_SLICE, 2, 256 * MILC_SLICE, false },
	/* SPECFEM3D: a mesh's boundary points, of one float in the fluid and three in the solid. */
	{ "specfem-fluid", 4, 3200, 112, 1, 0, true },
	{ "specfem-solid", 12, 12000, 408, 1, 0, true },
};

#define MAX_FACES 64
#define MAX_FACE_LEN ((size_t)4 << 20)

/* Every block size with every count, at half density, and then the applications. */
static inline size_t list_faces(struct face faces[MAX_FACES])
{
	static const size_t blocks[] = { 8, 64, 256, 1024, 4096, 16384, 65536 };
	size_t found = 0;

	for (size_t i = 0; i < sizeof(blocks) / sizeof(*blocks); i++) {
		for (size_t count = 4; count <= 16384 && count * blocks[i] <= MAX_FACE_LEN;
		     count *= 4)
			faces[found++] = (struct face){ "sweep", blocks[i], count, 2 * blocks[i],
							1,	 0,	    false };
	}
	memcpy(faces + found, application_faces, sizeof(application_faces));
	return found + sizeof(application_faces) / sizeof(*application_faces);
}

/* A face is picked by its name, or as BLOCKxCOUNT. With no names, all are. */
static inline bool face_picked(const struct face *face, char *const *names)
{
	char size[64];

	snprintf(size, sizeof(size), "%zux%zu", face->block, face->count);
	for (char *const *name = names; *name; name++) {
		if (!strcmp(*name, face->name) ||
		    (!strcmp(*name, size) && !strcmp(face->name, "sweep")))
			return true;
	}
	return !*names;
}

static inline size_t face_len(const struct face *face)
{
	return face->block * face->count * face->rows;
}

static inline size_t face_extent(const struct face *face)
{
	return (face->rows - 1) * face->row_stride + face->count * face->stride;
}

static inline void *allocate_or_exit(size_t len)
{
	void *memory;

	if (posix_memalign(&memory, 4096, len)) {
		fprintf(stderr, "no memory for %zu bytes\n", len);
		exit(1);
	}
	return memset(memory, 0, len);
}

/* Where each block of a row begins; the same in every process. */
static inline int *face_offsets(const struct face *face)
{
	int *offsets = allocate_or_exit(face->count * sizeof(*offsets));
	unsigned int seed = 1;

	for (size_t i = 0; i < face->count; i++) {
		size_t place = face->scattered ? rand_r(&seed) % (face->stride / face->block) : 0;

		offsets[i] = (int)(i * face->stride + place * face->block);
	}
	return offsets;
}

static inline __attribute__((always_inline)) void face_copy_sized(struct face face,
								  const int *offsets, char *array,
								  char *packed, bool unpack,
								  size_t block)
{
	for (size_t row = 0; row < face.rows; row++, array += face.row_stride) {
		for (size_t i = 0; i < face.count; i++, packed += block) {
			char *place =
				array + (face.scattered ? (size_t)offsets[i] : i * face.stride);

			memcpy(unpack ? place : packed, unpack ? packed : place, block);
		}
	}
}

/* As a careful application would: its compiler knows the size of a small element. */
static inline __attribute__((always_inline)) void
face_copy(const struct face *face, const int *offsets, char *array, char *packed, bool unpack)
{
	if (face->block == 4)
		face_copy_sized(*face, offsets, array, packed, unpack, 4);
	else if (face->block == 8)
		face_copy_sized(*face, offsets, array, packed, unpack, 8);
	else if (face->block == 12)
		face_copy_sized(*face, offsets, array, packed, unpack, 12);
	else if (face->block == 64)
		face_copy_sized(*face, offsets, array, packed, unpack, 64);
	else
		face_copy_sized(*face, offsets, array, packed, unpack, face->block);
}

static inline double now_us(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double)time.tv_sec * 1e6 + (double)time.tv_nsec / 1e3;
}
