/*
 * The reuse tracker counts the uses of buffers. Watching a buffer for unmapping costs a walk of the
 * process's mappings, and then a thread switch in its munmap(). So in a program that keeps freeing
 * its buffers, watching backs off exponentially.
 */
#include "mem/reuse.h"

#include <stdlib.h>

#include "mem/monitor.h"

/* Two all-to-alls with 1,024 peers, each with a slice to send and one to receive for every peer. */
#define MAX_CANDIDATES 4096
/* A slice is pinned with its neighbour if it is at most this many uses behind. */
#define MAX_LAG 2
#define MAX_DELAY 32

void sluice_reuse_init(struct sluice_reuse *reuse)
{
	*reuse = (struct sluice_reuse){ 0 };
	sluice_list_init(&reuse->by_age);
}

void sluice_reuse_free(struct sluice_reuse *reuse)
{
	struct sluice_candidate *candidate;

	sluice_list_for_each_safe(&reuse->by_age, candidate, link)
		free(candidate);
	sluice_span_set_free(&reuse->candidates);
}

static void unlist(struct sluice_reuse *reuse, struct sluice_candidate *candidate)
{
	sluice_span_set_remove(&reuse->candidates, &candidate->span);
	sluice_list_remove(&candidate->link);
}

/* Messages from one buffer may differ in length, so spans match if they overlap in most of both. */
static struct sluice_candidate *find(struct sluice_reuse *reuse, struct sluice_span span)
{
	struct sluice_span *seen;

	sluice_span_set_for_each(&reuse->candidates, span, seen) {
		if (2 * sluice_span_overlap(*seen, span) >
		    sluice_max(sluice_span_len(*seen), sluice_span_len(span)))
			return container_of(seen, struct sluice_candidate, span);
	}
	return NULL;
}

/* Gives the span's candidate, or a new one, on no list. */
static struct sluice_candidate *take(struct sluice_reuse *reuse, struct sluice_span span)
{
	struct sluice_candidate *candidate = find(reuse, span);

	if (candidate) {
		unlist(reuse, candidate);
		return candidate;
	}
	if (reuse->candidates.count == MAX_CANDIDATES) {
		candidate = sluice_list_first(&reuse->by_age, struct sluice_candidate, link);
		unlist(reuse, candidate);
	} else {
		candidate = malloc(sizeof(*candidate));
	}
	if (candidate)
		*candidate = (struct sluice_candidate){ .delay = reuse->delay };
	return candidate;
}

static bool watch(struct sluice_reuse *reuse, struct sluice_candidate *candidate)
{
	struct sluice_span watched;

	for (size_t i = 0; i < ARRAY_SIZE(reuse->watched); i++) {
		if (sluice_span_covers(reuse->watched[i], candidate->span))
			return true;
	}
	if (candidate->delay) {
		candidate->delay--;
		return false;
	}
	if (sluice_monitor_watch(candidate->span, &watched)) {
		sluice_reuse_refused(candidate);
		return false;
	}
	reuse->watched[reuse->watches++ % ARRAY_SIZE(reuse->watched)] = watched;
	return true;
}

struct sluice_candidate *sluice_reuse_use(struct sluice_reuse *reuse, struct sluice_span span,
					  unsigned int rights, uint64_t now)
{
	struct sluice_candidate *candidate = take(reuse, span);

	if (!candidate)
		return NULL;
	if (!sluice_span_covers(candidate->span, span))
		candidate->rights = 0;
	candidate->rights |= rights;
	candidate->span = span;
	if (!sluice_span_set_add(&reuse->candidates, &candidate->span)) {
		free(candidate);
		return NULL;
	}
	sluice_list_append(&reuse->by_age, &candidate->link);

	if (!candidate->uses) {
		if (!watch(reuse, candidate))
			return NULL;
		candidate->since = now;
	}
	candidate->uses++;
	return candidate->uses >= (reuse->trust ? SLUICE_REUSE_TRUSTED_USES : SLUICE_REUSE_USES) ?
		       candidate :
		       NULL;
}

/* The candidate that holds the byte at `edge` and may be merged into `run`, or NULL. */
static struct sluice_candidate *neighbour(struct sluice_reuse *reuse,
					  const struct sluice_candidate *run, uintptr_t edge,
					  size_t max_len)
{
	struct sluice_span byte = { edge, edge + 1 }, *seen;

	sluice_span_set_for_each(&reuse->candidates, byte, seen) {
		struct sluice_candidate *slice = container_of(seen, struct sluice_candidate, span);

		if (sluice_span_adjoins(*seen, run->span) && slice->rights == run->rights &&
		    slice->uses && slice->uses + MAX_LAG >= run->uses &&
		    sluice_span_len(*seen) + sluice_span_len(run->span) <= max_len)
			return slice;
	}
	return NULL;
}

void sluice_reuse_widen(struct sluice_reuse *reuse, struct sluice_candidate *candidate,
			size_t max_len)
{
	struct sluice_candidate *slice;

	sluice_span_set_remove(&reuse->candidates, &candidate->span);
	while ((slice = neighbour(reuse, candidate, candidate->span.end, max_len)) ||
	       (slice = neighbour(reuse, candidate, candidate->span.start - 1, max_len))) {
		candidate->span = sluice_span_hull(candidate->span, slice->span);
		unlist(reuse, slice);
		free(slice);
	}
	/* Adding cannot fail, since the set still has the room that the removal left. */
	sluice_span_set_add(&reuse->candidates, &candidate->span);
}

void sluice_reuse_pinned(struct sluice_reuse *reuse, struct sluice_candidate *candidate)
{
	if (candidate->uses >= SLUICE_REUSE_USES)
		reuse->trust = SLUICE_REUSE_TRUST;
	else if (reuse->trust)
		reuse->trust--;
	reuse->delay = 0;
	unlist(reuse, candidate);
	free(candidate);
}

void sluice_reuse_refused(struct sluice_candidate *candidate)
{
	candidate->uses = 0;
	candidate->delay = MAX_DELAY;
}

void sluice_reuse_forget(struct sluice_reuse *reuse, struct sluice_span changed)
{
	struct sluice_span *seen;

	reuse->trust = 0;
	for (size_t i = 0; i < ARRAY_SIZE(reuse->watched); i++) {
		if (sluice_span_overlap(reuse->watched[i], changed))
			reuse->watched[i] = (struct sluice_span){ 0 };
	}
	sluice_span_set_for_each(&reuse->candidates, changed, seen) {
		struct sluice_candidate *candidate =
			container_of(seen, struct sluice_candidate, span);

		if (candidate->uses) {
			reuse->delay = sluice_clamp(2 * (uint64_t)reuse->delay, 1, MAX_DELAY);
			candidate->delay = reuse->delay;
		}
		candidate->uses = 0;
		candidate->rights = 0;
	}
}
