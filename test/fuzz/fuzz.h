/* What the fuzz targets share. Each links with libFuzzer, or with replay.c. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/compiler.h"

#define FUZZ_SKIP 77

/* libFuzzer's entry points. A target has the second, and may have the first. */
__attribute__((weak)) int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Inputs that the reader took for good ones. A corpus with none has gone stale. */
extern size_t fuzz_accepted;

/* Writes past `stderr`, which a target may have redirected. */
#define fuzz_check(condition)                                                                  \
	do {                                                                                   \
		if (!(condition)) {                                                            \
			dprintf(STDERR_FILENO, "%s:%d: %s\n", __FILE__, __LINE__, #condition); \
			abort();                                                               \
		}                                                                              \
	} while (0)

struct fuzz_input {
	const uint8_t *data;
	size_t size;
};

/* Up to `len` bytes. */
static inline struct fuzz_input fuzz_take(struct fuzz_input *input, size_t len)
{
	struct fuzz_input taken = { input->data, sluice_min(len, input->size) };

	input->data += taken.size;
	input->size -= taken.size;
	return taken;
}

/* Zeros follow the input's end. */
static inline void fuzz_fill(struct fuzz_input *input, void *to, size_t len)
{
	struct fuzz_input taken = fuzz_take(input, len);

	memcpy(memset(to, 0, len), taken.data, taken.size);
}

static inline uint64_t fuzz_number(struct fuzz_input *input, size_t bytes)
{
	uint64_t number = 0;

	fuzz_fill(input, &number, bytes);
	return number;
}

/* A length, then that many bytes. */
static inline struct fuzz_input fuzz_piece(struct fuzz_input *input, size_t length_bytes)
{
	return fuzz_take(input, fuzz_number(input, length_bytes));
}

/* Spoils something valid, which zeros leave as it is. Returns whether it changed. */
static inline bool fuzz_spoil(struct fuzz_input flips, void *valid, size_t len)
{
	uint8_t any = 0;

	for (size_t i = 0; i < sluice_min(len, flips.size); i++) {
		((uint8_t *)valid)[i] ^= flips.data[i];
		any |= flips.data[i];
	}
	return any;
}

static inline void fuzz_ignore_message(const char *message)
{
}
