/* What the two halves of the mlx5 model share. */
#pragma once

#include <dlfcn.h>
#include <errno.h>
#include <infiniband/mlx5dv.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/compiler.h"
#include "model.h"

#define MAX_KEYS 4096
#define MAX_QPS 64
#define MAX_ENTRIES 64
#define MAX_LEVELS 4
/* Far from the keys that Soft-RoCE gives. */
#define FIRST_KEY 0xf0000000U
#define KNOWN_ACCESS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE)

#define REQUIRE(condition)                                                                  \
	do {                                                                                \
		if (!(condition)) {                                                         \
			fprintf(stderr, "mlx5 model: %s needs %s\n", __func__, #condition); \
			abort();                                                            \
		}                                                                           \
	} while (0)
#define REAL(call) ((__typeof__(&(call)))dlsym(RTLD_NEXT, #call))
#define LOCKED __attribute__((cleanup(unlock), unused)) int held = pthread_mutex_lock(&lock)

/* A registered region, or an indirect key. */
struct key {
	struct ibv_mr *region;
	struct mlx5dv_mkey public;
	struct ibv_pd *pd;
	unsigned int access;
	uint64_t start, len;
	struct queue *pending; /* programmed there, and not yet seen to complete */
	bool valid;
	uint16_t max_entries, count;
	uint32_t repeat;
	struct mlx5dv_mr_interleaved entries[MAX_ENTRIES];
};

/* Only the calls that the model stands in for are exported. */
#pragma GCC visibility push(hidden)
extern pthread_mutex_t lock;
extern struct key *keys[MAX_KEYS];
extern struct ibv_context_ops real_ops;

struct key *key_find(uint32_t number);
/* Does an RDMA read or write. False if the device would fail it. */
bool request_run(const struct ibv_send_wr *request);
int post_send(struct ibv_qp *qp, struct ibv_send_wr *request, struct ibv_send_wr **bad);
int poll_cq(struct ibv_cq *cq, int max, struct ibv_wc *completion);
#pragma GCC visibility pop

static inline void unlock(int *held)
{
	pthread_mutex_unlock(&lock);
}

static inline bool is_own(const struct ibv_context *context)
{
	return context->device == &mlx5_model.device;
}

static inline bool has_devx(const struct ibv_context *context)
{
	return context->ops.post_send == post_send;
}
