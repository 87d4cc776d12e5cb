/*
 * Tag matching. Short queues are scanned and long ones hashed. Open MPI masks a bit in every
 * receive, so there is one index for each pattern (ignore mask, directed or not) in use.
 */
#pragma once

#include "proto/operation.h"

/* An MPI uses four or five patterns. Receives with patterns beyond this many are scanned. */
#define SLUICE_PATTERNS 16
/* A queue is hashed once it exceeds the first length, until it drains to the second. */
#define SLUICE_HASH_ABOVE 16
#define SLUICE_UNHASH_AT 2

/*
 * A view indexes the unexpected queue by one pattern. This is a message's node in a view other than
 * the first, which few programs need.
 */
struct sluice_side_node {
	struct sluice_side_node *next; /* the same message's node in the next view */
	struct sluice_unexpected *message;
	struct sluice_index_node node;
};

/* A message that no receive has matched. Matching a tiny one reads only up to `node`. */
struct sluice_unexpected {
	char tiny[SLUICE_TINY];
	struct sluice_wire_rts rts;
	bool came_whole; /* the payload came in the envelope, and is in `tiny` */
	bool read_ahead; /* the payload is here, and its sender still awaits the FIN */
	struct sluice_peer *peer;
	struct sluice_list link;
	struct sluice_index_node node; /* in the first view; once it is claimed, by its context */
	struct sluice_side_node *side_nodes;
	uint64_t source;
	void *payload;		  /* its own `tiny`, a buffer, or NULL while the sender has it */
	struct sluice_op *holder; /* receives the payload, while some is still to come */
	int err;
	uint32_t number; /* among the messages from its peer */
};

struct sluice_pattern {
	uint64_t ignore;
	bool directed;
	/* In patterns[], the number of receives. In views[], when it was last used. 0 if unused. */
	uint64_t uses;
	struct sluice_index index;
};

struct sluice_matcher {
	struct sluice_list posted, unexpected;
	size_t posted_count, unexpected_count;
	bool posted_hashed, unexpected_hashed;
	bool contexts_hashed; /* by_context indexes the posted receives; set by a cancel */
	uint8_t pattern_count, view_count;
	uint64_t serial;
	struct sluice_pattern views[SLUICE_PATTERNS]; /* each indexes all the unexpected messages */
	struct sluice_pattern patterns[SLUICE_PATTERNS]; /* each indexes one pattern's receives */
	struct sluice_list patternless; /* receives that found patterns[] full, by node.same */
	struct sluice_index by_context;
	struct sluice_slab side_nodes;
};

void sluice_matcher_init(struct sluice_matcher *matcher);
/* Frees the indexes. The two queues are left to the caller. */
void sluice_matcher_free(struct sluice_matcher *matcher);

void sluice_match_hash_posted(struct sluice_matcher *matcher, struct sluice_op *op);
void sluice_match_unhash_posted(struct sluice_matcher *matcher, struct sluice_op *op);
struct sluice_op *sluice_match_search_posted(struct sluice_matcher *matcher, uint64_t source,
					     uint64_t tag);

/* The oldest posted receive with that context which is not being cancelled already. */
struct sluice_op *sluice_match_by_context(struct sluice_matcher *matcher, void *context);

/* Whether a receive posted before `op` could take a message that `op` could. True if unsure. */
bool sluice_match_overlapped(struct sluice_matcher *matcher, const struct sluice_op *op);

void sluice_match_hold(struct sluice_matcher *matcher, struct sluice_unexpected *message);
void sluice_match_release(struct sluice_matcher *matcher, struct sluice_unexpected *message);
/* The oldest unexpected message that a receive would match. A source of 0 is any. */
struct sluice_unexpected *sluice_match_unexpected(struct sluice_matcher *matcher, uint64_t source,
						  uint64_t tag, uint64_t ignore);

static inline bool sluice_match_accepts(const struct sluice_op *op, uint64_t source, uint64_t tag)
{
	if (unlikely(op->source != source) && op->source)
		return false;
	return (op->entry.tag | op->ignore) == (tag | op->ignore);
}

static inline void sluice_match_post(struct sluice_matcher *matcher, struct sluice_op *op)
{
	sluice_recv_set_state(op, SLUICE_RECV_POSTED);
	sluice_list_append(&matcher->posted, &op->link);
	matcher->posted_count++;
	if (unlikely(matcher->posted_hashed))
		sluice_match_hash_posted(matcher, op);
}

/* All of sluice_match_unpost(), unless the queue is hashed. */
static inline void sluice_match_unlink(struct sluice_matcher *matcher, struct sluice_op *op)
{
	sluice_recv_set_state(op, SLUICE_RECV_UNPOSTED);
	sluice_list_remove(&op->link);
	matcher->posted_count--;
}

static inline void sluice_match_unpost(struct sluice_matcher *matcher, struct sluice_op *op)
{
	sluice_match_unlink(matcher, op);
	if (unlikely(matcher->posted_hashed))
		sluice_match_unhash_posted(matcher, op);
}

/* The oldest posted receive that accepts the message. */
static inline struct sluice_op *sluice_match_posted(struct sluice_matcher *matcher, uint64_t source,
						    uint64_t tag)
{
	struct sluice_op *op = sluice_list_first(&matcher->posted, struct sluice_op, link);

	if (!matcher->posted_count)
		return NULL;
	if (likely(sluice_match_accepts(op, source, tag)))
		return op;
	return sluice_match_search_posted(matcher, source, tag);
}

static inline bool sluice_pattern_is(const struct sluice_pattern *pattern, uint64_t source,
				     uint64_t ignore)
{
	return pattern->uses && pattern->ignore == ignore && pattern->directed == !!source;
}

/*
 * As sluice_match_unexpected() and sluice_match_release() together, if the queue is hashed under
 * this receive's pattern alone and stays so. Otherwise NULL.
 */
static SLUICE_INLINE struct sluice_unexpected *
sluice_match_take_hashed(struct sluice_matcher *matcher, const struct sluice_op *op)
{
	struct sluice_pattern *view = matcher->views;
	struct sluice_index_node *node;
	struct sluice_unexpected *message;

	if (!matcher->unexpected_hashed || matcher->unexpected_count <= SLUICE_UNHASH_AT + 1 ||
	    matcher->view_count != 1 || !sluice_pattern_is(view, op->source, op->ignore))
		return NULL;
	node = sluice_index_oldest(&view->index, op->entry.tag & ~op->ignore, op->source);
	if (!node)
		return NULL;
	message = container_of(node, struct sluice_unexpected, node);
	sluice_index_remove(&view->index, node);
	sluice_list_remove(&message->link);
	matcher->unexpected_count--;
	return message;
}
