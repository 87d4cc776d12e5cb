/*
 * Reliable routes over datagrams. An endpoint has a flow for each of its links, and the flows share
 * their routes: a route has one sequence space, takes packets from any link, and sends on one link
 * at a time. No system calls, and the time comes from env->clock.
 */
#pragma once

#include "link/link.h"
#include "route/credit/credit.h"
#include "route/route.h"

struct sluice_flow_attr {
	struct sluice_link *link;
	struct sluice_credits *credits; /* NULL is unlimited */
	/* NULL, or a flow of this endpoint. Links are preferred in the order of opening. */
	struct sluice_carrier *sibling;
	uint32_t first_seq; /* the same at both ends; only tests of wrapping set it */
};

/*
 * On success the carrier owns the link, and borrows the credits. A flow may be opened at any time.
 * A link leaves by setting its `failed`, and siblings must all be closed together.
 */
int sluice_flow_open(struct sluice_env *env, const struct sluice_flow_attr *attr,
		     struct sluice_carrier **carrier);
