/*
 * Endpoints for tests that reach the provider as an application does, through fi_* calls alone.
 * Each node has its own fabric and domain. Waiting for anything polls every node that is not busy.
 */
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>

#include "../lib/pattern.h"
#include "../lib/unit.h"
#include "base/clock.h"

#define RIG_API FI_VERSION(1, 17)
#define RIG_NAME_SIZE 64
#define RIG_PATIENCE_MS 60000
#define CONTEXT(number) ((void *)(uintptr_t)(number))

struct node_options {
	uint64_t tx_flags, rx_flags; /* op_flags */
	uint64_t more_caps, order;
	uint64_t counted; /* what the counter is bound to */
	bool selective;
	enum fi_wait_obj wait;
	enum fi_cq_format format;
	size_t cq_size;
};

struct node {
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_cntr *cntr;
	struct fid_ep *ep; /* NULL if a test has closed it */
	char name[RIG_NAME_SIZE];
	fi_addr_t addr; /* in the address vector of every node that it has met */
	bool busy;	/* as if computing: nothing polls it */
	struct fi_cq_err_entry *done;
	size_t done_first, done_count, done_room;
};

extern const char rig_library[];

/* Runs the tests once for each link on the command line, or for shm and udp, each in a process. */
#define rig_main(argc, argv, tests) rig_run(argc, argv, tests, ARRAY_SIZE(tests))
#define rig_test(test) cmocka_unit_test_teardown(test, rig_teardown)
int rig_run(int argc, char **argv, const struct CMUnitTest *tests, size_t count);
int rig_teardown(void **state);

/* The guest's emulated CPU gets a sixteenth of the work. */
size_t rig_scaled(size_t amount);

/* The number in that environment variable, which asks for a test's long form, or else `usual`. */
int rig_setting(const char *name, size_t usual);

/* Sizes around every power of two: start with 0, and stop at SIZE_MAX. */
size_t rig_next_size(size_t size);

struct fi_info *rig_hints(void);
struct node *node_open(struct node_options options);
void node_close(struct node *node);
fi_addr_t node_insert(struct node *node, const void *name);

/* Two or three nodes that have met each other and themselves. */
extern struct node *a, *b, *c;
void rig_open(int count, struct node_options options);
#define open_pair(...) rig_open(2, (struct node_options){ __VA_ARGS__ })

void rig_poll(void);

/* Polls, and fails the test once it has waited too long since `start_ns`. */
void rig_poll_since(uint64_t start_ns, const char *what);

#define poll_until(condition)                                        \
	for (uint64_t start_ = sluice_monotonic_ns(); !(condition);) \
	rig_poll_since(start_, #condition)

/* Posts an operation, again while the provider is full. */
#define post(call)                                            \
	do {                                                  \
		ssize_t result_;                              \
		poll_until((result_ = (call)) != -FI_EAGAIN); \
		assert_int_equal(result_, 0);                 \
	} while (0)

/* Takes the node's oldest completion with that context. `error` is 0 or a positive FI_E* code. */
struct fi_cq_err_entry await_any(struct node *node, uintptr_t context);
struct fi_cq_err_entry await_error(struct node *node, uintptr_t context, int error);
#define await(node, context) await_error(node, context, 0)

/* Returns once all that `from` has sent so far has reached `to`, and a reply has come back. */
void round_trip(struct node *from, struct node *to);

/* Zeroed memory and registrations that last until the test ends. */
void *rig_buffer(size_t len);
struct fid_mr *rig_register(struct node *node, void *buf, size_t len, uint64_t access,
			    uint64_t key);

void *rig_pattern(size_t len, uint64_t seed);
void assert_pattern(const void *buf, size_t len, uint64_t seed);
void assert_zero(const void *buf, size_t len);

/* After fork(): forgets the parent's nodes, and ends with the parent or at a failed assertion. */
void rig_become_child(void);

/* Another process, whose node has met `node`. It runs `body`, closes its node, and exits. */
struct process {
	pid_t pid;
	fi_addr_t addr;
};
struct process process_start(struct node *node, void (*body)(struct node *self, fi_addr_t parent));

/* Polls until it has exited with 0. */
void process_join(struct process process);
void process_kill(struct process process);

/* Keeps what the provider writes on stderr, from the first call to the second. */
void stderr_capture(void);
const char *stderr_release(void);
int count_lines(const char *text);

/* Entries in a folder such as /proc/self/fd. */
int count_entries(const char *folder);
