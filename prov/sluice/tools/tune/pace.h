/*
 * A route's costs start as typical figures, and a real machine may copy several times slower. The
 * trace shows how fast each link really moved long messages.
 */
#pragma once

#include "route/route.h"
#include "snapshot/timeline.h"

#define SLUICE_PACE_LINKS 8

/* In ps a byte, by enum sluice_link_kind; 0 where the trace does not tell. */
struct sluice_paces {
	uint32_t bulk[SLUICE_PACE_LINKS], copy[SLUICE_PACE_LINKS];
	uint32_t hybrid; /* of the sender's copy */
};

void sluice_paces_measure(struct sluice_paces *paces, const struct sluice_timeline *timeline);
void sluice_paces_correct(const struct sluice_paces *paces, uint8_t link,
			  struct sluice_costs *costs);
