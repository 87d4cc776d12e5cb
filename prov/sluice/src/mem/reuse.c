/*
 * The reuse tracker counts the uses of buffers. Watching a buffer for unmapping costs a walk of the
 * process's mappings, and then a thread switch in its munmap(). So in a program that keeps freeing
 * its buffers, watching backs off exponentially.
 */
#include "mem/reuse.h"

#include <stdlib.h>

#include "mem/monitor.h"

#define MAX_SIGHTINGS 1024
#define MAX_DELAY 32

void sluice_reuse_init(struct sluice_reuse *reuse)
{
	*reuse = (struct sluice_reuse){ 0 };
	sluice_list_init(&reuse->by_age);
}

void sluice_reuse_free(struct sluice_reuse *reuse)
{
	struct sluice_sighting *sighting;

	sluice_list_for_each_safe(&reuse->by_age, sighting, link)
		free(sighting);
	sluice_span_set_free(&reuse->sightings);
}

static void unlist(struct sluice_reuse *reuse, struct sluice_sighting *sighting)
{
	sluice_span_set_remove(&reuse->sightings, &sighting->span);
	sluice_list_remove(&sighting->link);
}

/* Messages from one buffer may differ in length, so spans match if they overlap in most of both. */
static struct sluice_sighting *find(struct sluice_reuse *reuse, struct sluice_span span)
{
	struct sluice_span *seen;

	sluice_span_set_for_each(&reuse->sightings, span, seen) {
		if (2 * sluice_span_overlap(*seen, span) >
		    sluice_max(sluice_span_len(*seen), sluice_span_len(span)))
			return container_of(seen, struct sluice_sighting, span);
	}
	return NULL;
}

/* Gives the span's sighting, or a new one, on no list. */
static struct sluice_sighting *take(struct sluice_reuse *reuse, struct sluice_span span)
{
	struct sluice_sighting *sighting = find(reuse, span);

	if (sighting) {
		unlist(reuse, sighting);
		return sighting;
	}
	if (reuse->sightings.count == MAX_SIGHTINGS) {
		sighting = sluice_list_first(&reuse->by_age, struct sluice_sighting, link);
		unlist(reuse, sighting);
	} else {
		sighting = malloc(sizeof(*sighting));
	}
	if (sighting)
		*sighting = (struct sluice_sighting){ .delay = reuse->delay };
	return sighting;
}

static bool watch(struct sluice_reuse *reuse, struct sluice_sighting *sighting)
{
	struct sluice_span watched;

	for (size_t i = 0; i < ARRAY_SIZE(reuse->watched); i++) {
		if (sluice_span_covers(reuse->watched[i], sighting->span))
			return true;
	}
	if (sighting->delay) {
		sighting->delay--;
		return false;
	}
	if (sluice_monitor_watch(sighting->span, &watched)) {
		sluice_reuse_refused(sighting);
		return false;
	}
	reuse->watched[reuse->watches++ % ARRAY_SIZE(reuse->watched)] = watched;
	return true;
}

struct sluice_sighting *sluice_reuse_use(struct sluice_reuse *reuse, struct sluice_span span,
					 unsigned int rights, uint64_t now)
{
	struct sluice_sighting *sighting = take(reuse, span);

	if (!sighting)
		return NULL;
	if (!sluice_span_covers(sighting->span, span))
		sighting->rights = 0;
	sighting->rights |= rights;
	sighting->span = span;
	if (!sluice_span_set_add(&reuse->sightings, &sighting->span)) {
		free(sighting);
		return NULL;
	}
	sluice_list_append(&reuse->by_age, &sighting->link);

	if (!sighting->uses) {
		if (!watch(reuse, sighting))
			return NULL;
		sighting->since = now;
	}
	sighting->uses++;
	return sighting->uses >= (reuse->trust ? SLUICE_REUSE_TRUSTED_USES : SLUICE_REUSE_USES) ?
		       sighting :
		       NULL;
}

void sluice_reuse_pinned(struct sluice_reuse *reuse, struct sluice_sighting *sighting)
{
	if (sighting->uses >= SLUICE_REUSE_USES)
		reuse->trust = SLUICE_REUSE_TRUST;
	else if (reuse->trust)
		reuse->trust--;
	reuse->delay = 0;
	unlist(reuse, sighting);
	free(sighting);
}

void sluice_reuse_refused(struct sluice_sighting *sighting)
{
	sighting->uses = 0;
	sighting->delay = MAX_DELAY;
}

void sluice_reuse_forget(struct sluice_reuse *reuse, struct sluice_span changed)
{
	struct sluice_span *seen;

	reuse->trust = 0;
	for (size_t i = 0; i < ARRAY_SIZE(reuse->watched); i++) {
		if (sluice_span_overlap(reuse->watched[i], changed))
			reuse->watched[i] = (struct sluice_span){ 0 };
	}
	sluice_span_set_for_each(&reuse->sightings, changed, seen) {
		struct sluice_sighting *sighting = container_of(seen, struct sluice_sighting, span);

		if (sighting->uses) {
			reuse->delay = sluice_clamp(2 * (uint64_t)reuse->delay, 1, MAX_DELAY);
			sighting->delay = reuse->delay;
		}
		sighting->uses = 0;
		sighting->rights = 0;
	}
}
