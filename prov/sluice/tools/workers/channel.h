/*
 * Messages between the coordinator and its workers, over a stream socket. Both ends are the same
 * build of the command, so structs travel as they are.
 */
#pragma once

#include "base/counters.h"

#define SLUICE_TOKEN_SIZE 33
#define SLUICE_ITEM_MAX 256
#define SLUICE_PAYLOAD_MAX (32 * SLUICE_KIB)
#define SLUICE_STEP_ARGS 4
#define SLUICE_STEP_VALUES 8

enum sluice_message_kind {
	SLUICE_MESSAGE_HELLO,  /* up: struct sluice_hello */
	SLUICE_MESSAGE_STEP,   /* down: struct sluice_order */
	SLUICE_MESSAGE_SHARE,  /* up: this worker's item */
	SLUICE_MESSAGE_ANSWER, /* down: the items that it asked for */
	SLUICE_MESSAGE_ABORT,  /* down: another worker failed */
	SLUICE_MESSAGE_RESULT, /* up: struct sluice_result, then a payload */
};

struct sluice_message {
	uint32_t kind, step, len;
	uint32_t first, count; /* in SHARE: whose items to answer with; ranks wrap around */
};

struct sluice_hello {
	char token[SLUICE_TOKEN_SIZE], version[31], host[65];
	int32_t pid, launcher_rank, launcher_size;
};

struct sluice_order {
	uint32_t job, rank, size, seconds;
	int64_t args[SLUICE_STEP_ARGS];
	/* NAME=VALUE, NAME?=DEFAULT or NAME to unset, each with a NUL; then an empty one. */
	char environment[16 * SLUICE_KIB];
};

struct sluice_result {
	char error[256]; /* empty on success */
	char said[512];	 /* what libraries wrote to stderr */
	uint64_t values[SLUICE_STEP_VALUES];
	struct sluice_counters counters;
};

/* Each says whether all the bytes went through. */
bool sluice_channel_send(int fd, const struct sluice_message *message, const void *body);
bool sluice_channel_read(int fd, void *bytes, size_t len);
bool sluice_channel_skip(int fd, size_t len);
