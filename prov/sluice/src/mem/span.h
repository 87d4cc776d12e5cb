/* Address ranges, and an ordered set of them in which members may overlap. */
#pragma once

#include "base/compiler.h"

struct sluice_span {
	uintptr_t start, end;
};

/* Holds pointers to spans, which must not change while they are members. A zeroed set is empty. */
struct sluice_span_set {
	struct sluice_span **members; /* by start */
	uint32_t count, room;
	size_t longest; /* no member is longer */
};

static inline size_t sluice_span_len(struct sluice_span span)
{
	return span.end - span.start;
}

static inline bool sluice_span_covers(struct sluice_span outer, struct sluice_span inner)
{
	return outer.start <= inner.start && inner.end <= outer.end;
}

/* How many bytes lie in both. */
static inline size_t sluice_span_overlap(struct sluice_span a, struct sluice_span b)
{
	uintptr_t start = sluice_max(a.start, b.start), end = sluice_min(a.end, b.end);

	return start < end ? end - start : 0;
}

static inline struct sluice_span sluice_span_hull(struct sluice_span a, struct sluice_span b)
{
	return (struct sluice_span){ sluice_min(a.start, b.start), sluice_max(a.end, b.end) };
}

/* Whether one ends where the other starts. */
static inline bool sluice_span_adjoins(struct sluice_span a, struct sluice_span b)
{
	return a.end == b.start || b.end == a.start;
}

/* Returns false without memory. */
bool sluice_span_set_add(struct sluice_span_set *set, struct sluice_span *member);
void sluice_span_set_remove(struct sluice_span_set *set, struct sluice_span *member);
void sluice_span_set_free(struct sluice_span_set *set);

/* How many members start below `address`. */
uint32_t sluice_span_set_lower_bound(const struct sluice_span_set *set, uintptr_t address);

/* The last member before index *at that overlaps `span`, or NULL. Moves *at to it. */
struct sluice_span *sluice_span_set_previous(const struct sluice_span_set *set,
					     struct sluice_span span, uint32_t *at);

/* Visits the members that overlap `span`, last first. The body may remove only `member`. */
#define sluice_span_set_for_each(set, span, member)                       \
	for (uint32_t at_ = sluice_span_set_lower_bound(set, (span).end); \
	     ((member) = sluice_span_set_previous(set, span, &at_));)
