/*
 * Counts the uses of buffers. Watching one costs a walk of the process's mappings, and then a
 * thread switch in its munmap(), so a program that keeps freeing its buffers is watched ever less.
 */
#include "mem/heat.h"

#include <stdlib.h>

#include "mem/monitor.h"

#define MAX_SIGHTINGS 1024
#define MAX_DELAY 32

void sluice_heat_init(struct sluice_heat *heat)
{
	*heat = (struct sluice_heat){ 0 };
	sluice_list_init(&heat->by_age);
}

void sluice_heat_free(struct sluice_heat *heat)
{
	struct sluice_sighting *sighting;

	sluice_list_for_each_safe(&heat->by_age, sighting, link)
		free(sighting);
	sluice_span_set_free(&heat->sightings);
}

static void unlist(struct sluice_heat *heat, struct sluice_sighting *sighting)
{
	sluice_span_set_remove(&heat->sightings, &sighting->span);
	sluice_list_remove(&sighting->link);
}

/* Messages from one buffer may differ in length, so sharing most of both spans is enough. */
static struct sluice_sighting *find(struct sluice_heat *heat, struct sluice_span span)
{
	struct sluice_span *seen;

	sluice_span_set_for_each(&heat->sightings, span, seen) {
		if (2 * sluice_span_overlap(*seen, span) >
		    sluice_max(sluice_span_len(*seen), sluice_span_len(span)))
			return container_of(seen, struct sluice_sighting, span);
	}
	return NULL;
}

/* Gives the span's sighting, or a new one, on no list. */
static struct sluice_sighting *take(struct sluice_heat *heat, struct sluice_span span)
{
	struct sluice_sighting *sighting = find(heat, span);

	if (sighting) {
		unlist(heat, sighting);
		return sighting;
	}
	if (heat->sightings.count == MAX_SIGHTINGS) {
		sighting = sluice_list_first(&heat->by_age, struct sluice_sighting, link);
		unlist(heat, sighting);
	} else {
		sighting = malloc(sizeof(*sighting));
	}
	if (sighting)
		*sighting = (struct sluice_sighting){ .delay = heat->delay };
	return sighting;
}

static bool watch(struct sluice_heat *heat, struct sluice_sighting *sighting)
{
	struct sluice_span watched;

	for (size_t i = 0; i < ARRAY_SIZE(heat->watched); i++) {
		if (sluice_span_covers(heat->watched[i], sighting->span))
			return true;
	}
	if (sighting->delay) {
		sighting->delay--;
		return false;
	}
	if (sluice_monitor_watch(sighting->span, &watched)) {
		sluice_heat_refused(sighting);
		return false;
	}
	heat->watched[heat->watches++ % ARRAY_SIZE(heat->watched)] = watched;
	return true;
}

struct sluice_sighting *sluice_heat_use(struct sluice_heat *heat, struct sluice_span span,
					unsigned int rights, uint64_t now)
{
	struct sluice_sighting *sighting = take(heat, span);

	if (!sighting)
		return NULL;
	if (!sluice_span_covers(sighting->span, span))
		sighting->rights = 0;
	sighting->rights |= rights;
	sighting->span = span;
	if (!sluice_span_set_add(&heat->sightings, &sighting->span)) {
		free(sighting);
		return NULL;
	}
	sluice_list_append(&heat->by_age, &sighting->link);

	if (!sighting->uses) {
		if (!watch(heat, sighting))
			return NULL;
		sighting->since = now;
	}
	sighting->uses++;
	return sighting->uses >= (heat->trust ? SLUICE_HEAT_TRUSTED_USES : SLUICE_HEAT_USES) ?
		       sighting :
		       NULL;
}

void sluice_heat_pinned(struct sluice_heat *heat, struct sluice_sighting *sighting)
{
	if (sighting->uses >= SLUICE_HEAT_USES)
		heat->trust = SLUICE_HEAT_TRUST;
	else if (heat->trust)
		heat->trust--;
	heat->delay = 0;
	unlist(heat, sighting);
	free(sighting);
}

void sluice_heat_refused(struct sluice_sighting *sighting)
{
	sighting->uses = 0;
	sighting->delay = MAX_DELAY;
}

void sluice_heat_forget(struct sluice_heat *heat, struct sluice_span changed)
{
	struct sluice_span *seen;

	heat->trust = 0;
	for (size_t i = 0; i < ARRAY_SIZE(heat->watched); i++) {
		if (sluice_span_overlap(heat->watched[i], changed))
			heat->watched[i] = (struct sluice_span){ 0 };
	}
	sluice_span_set_for_each(&heat->sightings, changed, seen) {
		struct sluice_sighting *sighting = container_of(seen, struct sluice_sighting, span);

		if (sighting->uses) {
			heat->delay = sluice_clamp(2 * (uint64_t)heat->delay, 1, MAX_DELAY);
			sighting->delay = heat->delay;
		}
		sighting->uses = 0;
		sighting->rights = 0;
	}
}
