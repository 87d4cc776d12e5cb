#include "proto/match.h"

#define OVERLAP_SCAN_LIMIT 64

void sluice_matcher_init(struct sluice_matcher *matcher)
{
	*matcher = (struct sluice_matcher){ 0 };
	sluice_list_init(&matcher->posted);
	sluice_list_init(&matcher->unexpected);
	for (int i = 0; i < SLUICE_POSTED_PATTERNS; i++)
		sluice_index_init(&matcher->patterns[i].index);
	for (int i = 0; i < SLUICE_UNEXPECTED_VIEWS; i++)
		sluice_index_init(&matcher->views[i].index);
}

static void forget_posted(struct sluice_matcher *matcher)
{
	for (int i = 0; i < SLUICE_POSTED_PATTERNS; i++) {
		sluice_index_clear(&matcher->patterns[i].index);
		matcher->patterns[i].uses = 0;
	}
	matcher->patternless = 0;
	matcher->posted_hashed = false;
}

/* The views keep their patterns, which the next long queue is likely to be searched by. */
static void forget_unexpected(struct sluice_matcher *matcher)
{
	for (int i = 0; i < SLUICE_UNEXPECTED_VIEWS; i++)
		sluice_index_clear(&matcher->views[i].index);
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

void sluice_match_hash_posted(struct sluice_matcher *matcher, struct sluice_op *op)
{
	struct sluice_pattern *pattern;

	op->order = ++matcher->serial;
	op->pattern = SLUICE_POSTED_PATTERNS;
	for (int i = 0; i < SLUICE_POSTED_PATTERNS; i++) {
		if (sluice_pattern_is(&matcher->patterns[i], op->source, op->ignore)) {
			op->pattern = i;
			break;
		}
		if (!matcher->patterns[i].uses && op->pattern == SLUICE_POSTED_PATTERNS)
			op->pattern = i;
	}
	if (op->pattern == SLUICE_POSTED_PATTERNS) {
		matcher->patternless++;
		return;
	}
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
	} else if (op->pattern == SLUICE_POSTED_PATTERNS) {
		matcher->patternless--;
	} else {
		sluice_index_remove(&matcher->patterns[op->pattern].index, &op->node);
		matcher->patterns[op->pattern].uses--;
	}
}

struct sluice_op *sluice_match_search_posted(struct sluice_matcher *matcher, uint64_t source,
					     uint64_t tag)
{
	struct sluice_op *op, *oldest = NULL;

	if (!matcher->posted_hashed && matcher->posted_count > SLUICE_HASH_ABOVE) {
		matcher->posted_hashed = true;
		sluice_list_for_each(&matcher->posted, op, link)
			sluice_match_hash_posted(matcher, op);
	}
	if (!matcher->posted_hashed || matcher->patternless) {
		sluice_list_for_each(&matcher->posted, op, link) {
			if (sluice_match_accepts(op, source, tag))
				return op;
		}
		return NULL;
	}
	for (int i = 0; i < SLUICE_POSTED_PATTERNS; i++) {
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
	return oldest;
}

bool sluice_match_overlapped(struct sluice_matcher *matcher, const struct sluice_op *op)
{
	struct sluice_op *earlier;

	if (matcher->posted_count > OVERLAP_SCAN_LIMIT)
		return true;
	sluice_list_for_each(&matcher->posted, earlier, link) {
		if (earlier == op)
			break;
		if ((!earlier->source || earlier->source == op->source) &&
		    !((earlier->entry.tag ^ op->entry.tag) & ~earlier->ignore & ~op->ignore))
			return true;
	}
	return false;
}

static void view_add(struct sluice_matcher *matcher, int view, struct sluice_unexpected *message)
{
	pattern_add(&matcher->views[view], &message->nodes[view], message->source,
		    message->announce.message.tag);
}

static void view_fill(struct sluice_matcher *matcher, int view)
{
	struct sluice_unexpected *message;

	sluice_list_for_each(&matcher->unexpected, message, link)
		view_add(matcher, view, message);
}

void sluice_match_hold(struct sluice_matcher *matcher, struct sluice_unexpected *message)
{
	sluice_list_append(&matcher->unexpected, &message->link);
	if (++matcher->unexpected_count <= SLUICE_HASH_ABOVE && !matcher->unexpected_hashed)
		return;
	for (int i = 0; i < SLUICE_UNEXPECTED_VIEWS && matcher->views[i].uses; i++) {
		if (matcher->unexpected_hashed)
			view_add(matcher, i, message);
		else
			view_fill(matcher, i);
	}
	matcher->unexpected_hashed = true;
}

void sluice_match_release(struct sluice_matcher *matcher, struct sluice_unexpected *message)
{
	sluice_list_remove(&message->link);
	matcher->unexpected_count--;
	if (!matcher->unexpected_hashed)
		return;
	if (matcher->unexpected_count <= SLUICE_UNHASH_AT) {
		forget_unexpected(matcher);
		return;
	}
	for (int i = 0; i < SLUICE_UNEXPECTED_VIEWS && matcher->views[i].uses; i++)
		sluice_index_remove(&matcher->views[i].index, &message->nodes[i]);
}

/* A new pattern replaces the one unused for longest, at the cost of the scan that it saves. */
static int view_for(struct sluice_matcher *matcher, uint64_t source, uint64_t ignore)
{
	int stalest = 0;

	for (int i = 0; i < SLUICE_UNEXPECTED_VIEWS; i++) {
		if (sluice_pattern_is(&matcher->views[i], source, ignore))
			return i;
		if (matcher->views[i].uses < matcher->views[stalest].uses)
			stalest = i;
	}
	sluice_index_clear(&matcher->views[stalest].index);
	matcher->views[stalest].ignore = ignore;
	matcher->views[stalest].directed = source;
	view_fill(matcher, stalest);
	return stalest;
}

struct sluice_unexpected *sluice_match_unexpected(struct sluice_matcher *matcher, uint64_t source,
						  uint64_t tag, uint64_t ignore)
{
	struct sluice_unexpected *message;
	struct sluice_index_node *node;
	int view;

	sluice_list_for_each(&matcher->unexpected, message, link) {
		if (!((message->announce.message.tag ^ tag) & ~ignore) &&
		    (message->source == source || !source))
			return message;
		if (matcher->unexpected_hashed)
			break;
	}
	if (!matcher->unexpected_hashed)
		return NULL;
	view = view_for(matcher, source, ignore);
	matcher->views[view].uses = ++matcher->serial;
	node = pattern_oldest(&matcher->views[view], source, tag);
	return node ? container_of(node - view, struct sluice_unexpected, nodes) : NULL;
}
