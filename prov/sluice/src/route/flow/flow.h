/* Reliable routes over a link's datagrams. No system calls, and the time comes from env->clock. */
#pragma once

#include "link/link.h"
#include "route/credit/credit.h"
#include "route/route.h"

struct sluice_flow_attr {
	struct sluice_link *link;
	struct sluice_credits *credits; /* NULL is unlimited */
	uint32_t first_seq;		/* the same at both ends; only tests of wrapping set it */
};

/* On success the carrier owns the link, and borrows the credits. */
int sluice_flow_open(struct sluice_env *env, const struct sluice_flow_attr *attr,
		     struct sluice_carrier **carrier);
