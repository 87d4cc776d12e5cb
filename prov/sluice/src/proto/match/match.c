#include "proto/match/match.h"

/*
 * When all views are taken, a new pattern replaces a view that has been unused for this many
 * searches. If there is none, the search scans the queue.
 */
#define VIEW_LIFE 1024

void sluice_matcher_init(struct sluice_matcher *matcher)
{
	*matcher = (struct sluice_matcher){ 0 };
	sluice_list_init(&matcher->posted);
	sluice_list_init(&matcher->unexpected);
	sluice_list_init(&matcher->patternless);
	sluice_index_init(&matcher->by_context);
	sluice_slab_init(&matcher->side_nodes, sizeof(struct sluice_side_node), UINT32_MAX, NULL);
	for (int i = 0; i < SLUICE_PATTERNS; i++) {
		sluice_index_init(&matcher->patterns[i].index);
		sluice_index_init(&matcher->views[i].index);
	}
}

static void forget_posted(struct sluice_matcher *matcher)
{
	for (int i = 0; i < matcher->pattern_count; i++) {
		sluice_index_clear(&matcher->patterns[i].index);
		matcher->patterns[i].uses = 0;
	}
	sluice_index_clear(&matcher->by_context);
	sluice_list_init(&matcher->patternless);
	matcher->pattern_count = 0;
	matcher->posted_hashed = false;
	matcher->contexts_hashed = false;
}

static void free_side_nodes(struct sluice_matcher *matcher, struct sluice_unexpected *message)
{
	while (message->side_nodes) {
		struct sluice_side_node *side = message->side_nodes;

		message->side_nodes = side->next;
		sluice_slab_put(&matcher->side_nodes, side);
	}
}

/* Keeps the pattern that was used last, which the next long queue is likely to be searched by. */
static void forget_unexpected(struct sluice_matcher *matcher)
{
	struct sluice_pattern *first = matcher->views;
	struct sluice_unexpected *message;

	sluice_list_for_each(&matcher->unexpected, message, link)
		free_side_nodes(matcher, message);
	for (struct sluice_pattern *view = first; view < first + matcher->view_count; view++) {
		sluice_index_clear(&view->index);
		if (view->uses <= first->uses)
			continue;
		first->ignore = view->ignore;
		first->directed = view->directed;
		first->uses = view->uses;
	}
	sluice_slab_free(&matcher->side_nodes);
	matcher->view_count = !!matcher->view_count;
	matcher->unexpected_hashed = false;
}

void sluice_matcher_free(struct sluice_matcher *matcher)
{
	forget_posted(matcher);
	forget_unexpected(matcher);
}

static void pattern_add(struct sluice_pattern *pattern, struct sluice_index_node *node,
			uint64_t source, uint64_t tag)
{
	sluice_index_add(&pattern->index, node, tag & ~pattern->ignore,
			 pattern->directed ? source : 0);
}

static SLUICE_INLINE struct sluice_index_node *pattern_oldest(const struct sluice_pattern *pattern,
							      uint64_t source, uint64_t tag)
{
	return sluice_index_oldest(&pattern->index, tag & ~pattern->ignore,
				   pattern->directed ? source : 0);
}

/* Posted receives. */

/* The receive's own pattern, or else the first that is free, which may be SLUICE_PATTERNS. */
static int pattern_for(const struct sluice_matcher *matcher, const struct sluice_op *op)
{
	int unused = matcher->pattern_count;

	for (int i = matcher->pattern_count; i--;) {
		if (sluice_pattern_is(&matcher->patterns[i], op->source, op->ignore))
			return i;
		if (!matcher->patterns[i].uses)
			unused = i;
	}
	return unused;
}

static void hash_context(struct sluice_matcher *matcher, struct sluice_op *op)
{
	sluice_index_add(&matcher->by_context, &op->context_node, (uintptr_t)op->entry.op_context,
			 0);
}

void sluice_match_hash_posted(struct sluice_matcher *matcher, struct sluice_op *op)
{
	struct sluice_pattern *pattern;

	if (matcher->contexts_hashed)
		hash_context(matcher, op);
	op->order = ++matcher->serial;
	op->pattern = pattern_for(matcher, op);
	if (op->pattern == SLUICE_PATTERNS) {
		sluice_list_append(&matcher->patternless, &op->node.same);
		return;
	}
	matcher->pattern_count += op->pattern == matcher->pattern_count;
	pattern = &matcher->patterns[op->pattern];
	pattern->ignore = op->ignore;
	pattern->directed = op->source;
	pattern->uses++;
	pattern_add(pattern, &op->node, op->source, op->entry.tag);
}

void sluice_match_unhash_posted(struct sluice_matcher *matcher, struct sluice_op *op)
{
	if (matcher->posted_count <= SLUICE_UNHASH_AT) {
		forget_posted(matcher);
		return;
	}
	if (matcher->contexts_hashed)
		sluice_index_remove(&matcher->by_context, &op->context_node);
	if (op->pattern == SLUICE_PATTERNS) {
		sluice_list_remove(&op->node.same);
	} else {
		sluice_index_remove(&matcher->patterns[op->pattern].index, &op->node);
		matcher->patterns[op->pattern].uses--;
	}
}

/* Hashes the posted queue if it is long. Returns whether it is hashed. */
static bool hash_if_long(struct sluice_matcher *matcher)
{
	struct sluice_op *op;

	if (!matcher->posted_hashed && matcher->posted_count > SLUICE_HASH_ABOVE) {
		matcher->posted_hashed = true;
		sluice_list_for_each(&matcher->posted, op, link)
			sluice_match_hash_posted(matcher, op);
	}
	return matcher->posted_hashed;
}

struct sluice_op *sluice_match_search_posted(struct sluice_matcher *matcher, uint64_t source,
					     uint64_t tag)
{
	struct sluice_op *op, *oldest = NULL;

	if (!hash_if_long(matcher)) {
		sluice_list_for_each(&matcher->posted, op, link) {
			if (sluice_match_accepts(op, source, tag))
				return op;
		}
		return NULL;
	}
	for (int i = 0; i < matcher->pattern_count; i++) {
		struct sluice_index_node *node =
			matcher->patterns[i].uses ?
				pattern_oldest(&matcher->patterns[i], source, tag) :
				NULL;

		if (!node)
			continue;
		op = container_of(node, struct sluice_op, node);
		if (!oldest || op->order < oldest->order)
			oldest = op;
	}
	sluice_list_for_each(&matcher->patternless, op, node.same) {
		if (oldest && oldest->order < op->order)
			break;
		if (sluice_match_accepts(op, source, tag))
			return op;
	}
	return oldest;
}

struct sluice_op *sluice_match_by_context(struct sluice_matcher *matcher, void *context)
{
	struct sluice_index_node *oldest, *node;
	struct sluice_op *op;

	if (!hash_if_long(matcher)) {
		sluice_list_for_each(&matcher->posted, op, link) {
			if (op->entry.op_context == context && op->state != SLUICE_RECV_REVOKING)
				return op;
		}
		return NULL;
	}
	if (!matcher->contexts_hashed) {
		matcher->contexts_hashed = true;
		sluice_list_for_each(&matcher->posted, op, link)
			hash_context(matcher, op);
	}
	node = oldest = sluice_index_oldest(&matcher->by_context, (uintptr_t)context, 0);
	while (node) {
		op = container_of(node, struct sluice_op, context_node);
		if (op->state != SLUICE_RECV_REVOKING)
			return op;
		node = sluice_list_first(&node->same, struct sluice_index_node, same);
		if (node == oldest)
			break;
	}
	return NULL;
}

/* An index can rule out an overlap only if its pattern ignores every bit that `op` ignores. */
static bool overlapped_in_indexes(const struct sluice_matcher *matcher, const struct sluice_op *op)
{
	for (int i = 0; i < matcher->pattern_count; i++) {
		const struct sluice_pattern *pattern = &matcher->patterns[i];
		const struct sluice_index_node *node;

		if (!pattern->uses)
			continue;
		node = pattern_oldest(pattern, op->source, op->entry.tag);
		if (op->ignore & ~pattern->ignore || (node && node != &op->node))
			return true;
	}
	return !sluice_list_empty(&matcher->patternless);
}

bool sluice_match_overlapped(struct sluice_matcher *matcher, const struct sluice_op *op)
{
	struct sluice_op *earlier;

	if (hash_if_long(matcher))
		return overlapped_in_indexes(matcher, op);
	sluice_list_for_each(&matcher->posted, earlier, link) {
		if (earlier == op)
			break;
		if ((!earlier->source || earlier->source == op->source) &&
		    !((earlier->entry.tag ^ op->entry.tag) & ~earlier->ignore & ~op->ignore))
			return true;
	}
	return false;
}

/* Unexpected messages. */

/* The message's nodes in all earlier views must exist. NULL without memory for a new node. */
static struct sluice_index_node *node_in_view(struct sluice_matcher *matcher,
					      struct sluice_unexpected *message, int view)
{
	struct sluice_side_node **side = &message->side_nodes;

	if (!view)
		return &message->node;
	while (--view)
		side = &(*side)->next;
	if (!*side) {
		*side = sluice_slab_get(&matcher->side_nodes);
		if (!*side)
			return NULL;
		**side = (struct sluice_side_node){ .message = message };
	}
	return &(*side)->node;
}

/* Without memory the queue is no longer hashed, and the result is false. */
static bool view_add(struct sluice_matcher *matcher, int view, struct sluice_unexpected *message)
{
	struct sluice_index_node *node = node_in_view(matcher, message, view);

	if (view && !node) {
		forget_unexpected(matcher);
		return false;
	}
	pattern_add(&matcher->views[view], node, message->source, message->rts.message.tag);
	return true;
}

static bool view_fill(struct sluice_matcher *matcher, int view)
{
	struct sluice_unexpected *message;

	sluice_list_for_each(&matcher->unexpected, message, link) {
		if (!view_add(matcher, view, message))
			return false;
	}
	return true;
}

void sluice_match_hold(struct sluice_matcher *matcher, struct sluice_unexpected *message)
{
	message->side_nodes = NULL;
	sluice_list_append(&matcher->unexpected, &message->link);
	matcher->unexpected_count++;
	if (matcher->unexpected_hashed) {
		for (int view = 0; view < matcher->view_count && view_add(matcher, view, message);
		     view++)
			;
	} else if (matcher->unexpected_count > SLUICE_HASH_ABOVE) {
		matcher->unexpected_hashed = true;
		if (matcher->view_count)
			view_fill(matcher, 0);
	}
}

void sluice_match_release(struct sluice_matcher *matcher, struct sluice_unexpected *message)
{
	struct sluice_pattern *view = matcher->views;

	sluice_list_remove(&message->link);
	matcher->unexpected_count--;
	if (!matcher->unexpected_hashed)
		return;
	if (matcher->view_count)
		sluice_index_remove(&view->index, &message->node);
	for (struct sluice_side_node *side = message->side_nodes; side; side = side->next)
		sluice_index_remove(&(++view)->index, &side->node);
	free_side_nodes(matcher, message);
	if (matcher->unexpected_count <= SLUICE_UNHASH_AT)
		forget_unexpected(matcher);
}

/* Finds the pattern's view, or builds one, which costs about one scan. Returns -1 if it cannot. */
static int view_for(struct sluice_matcher *matcher, uint64_t source, uint64_t ignore)
{
	struct sluice_pattern *views = matcher->views;
	int view = 0;

	matcher->serial++;
	for (int i = 0; i < matcher->view_count; i++) {
		if (sluice_pattern_is(&views[i], source, ignore)) {
			views[i].uses = matcher->serial;
			return i;
		}
		if (views[i].uses < views[view].uses)
			view = i;
	}
	if (matcher->view_count < SLUICE_PATTERNS)
		view = matcher->view_count++;
	else if (matcher->serial - views[view].uses < VIEW_LIFE)
		return -1;
	sluice_index_clear(&views[view].index);
	views[view].ignore = ignore;
	views[view].directed = source;
	views[view].uses = matcher->serial;
	return view_fill(matcher, view) ? view : -1;
}

static bool is_wanted(const struct sluice_unexpected *message, uint64_t source, uint64_t tag,
		      uint64_t ignore)
{
	return !((message->rts.message.tag ^ tag) & ~ignore) &&
	       (message->source == source || !source);
}

struct sluice_unexpected *sluice_match_unexpected(struct sluice_matcher *matcher, uint64_t source,
						  uint64_t tag, uint64_t ignore)
{
	struct sluice_unexpected *message =
		sluice_list_first(&matcher->unexpected, struct sluice_unexpected, link);
	struct sluice_index_node *node;
	int view = -1;

	if (matcher->unexpected_hashed && !is_wanted(message, source, tag, ignore))
		view = view_for(matcher, source, ignore);
	if (view < 0) {
		sluice_list_for_each(&matcher->unexpected, message, link) {
			if (is_wanted(message, source, tag, ignore))
				return message;
		}
		return NULL;
	}
	node = pattern_oldest(&matcher->views[view], source, tag);
	if (!node)
		return NULL;
	return view ? container_of(node, struct sluice_side_node, node)->message :
		      container_of(node, struct sluice_unexpected, node);
}
