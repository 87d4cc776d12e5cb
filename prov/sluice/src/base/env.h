/* The clock, settings and counters that one endpoint's links, routes and protocols share. */
#pragma once

#include "base/addr.h"
#include "base/clock.h"
#include "base/counters.h"
#include "base/pin_limit.h"
#include "base/settings.h"
#include "base/watchdog.h"

struct sluice_env {
	struct sluice_clock clock;
	const struct sluice_settings *settings;
	size_t job_size; /* addresses that the application has inserted */
	/* Lists those: the nth, with no incarnation if it was removed, or NULL. May be NULL. */
	const struct sluice_addr *(*address)(struct sluice_env *env, size_t n);
	size_t extra_pinned_bytes; /* what the verbs link may pin beyond SLUICE_PIN_LIMIT_LINK */
	uint64_t polled_ns;	   /* when the last poll that read the clock began */
	unsigned int host_peers;   /* other processes on this machine that are its peers */
	struct sluice_watchdog *watchdog; /* NULL where there is no progress thread */
	bool away;	  /* the application is not polling: this poll is the progress thread's */
	bool catching_up; /* this poll drains all arrivals, as after a long pause */
	bool ran_ahead;	  /* the last envelope came before a receive that is about to be posted */
	struct sluice_counters counters;
	struct sluice_addr addr; /* each link fills in its own fields as it opens */
	struct sluice_rail_addr rails[SLUICE_MAX_RAILS];
	uint8_t rail_count;
};

/* For a verbs link, as it opens and whenever it replaces its queue pair. */
static inline void sluice_env_set_rail(struct sluice_env *env, uint8_t rail,
				       const struct sluice_rail_addr *addr)
{
	env->rails[rail] = *addr;
	env->rail_count = sluice_max(env->rail_count, rail + 1);
	if (!rail)
		sluice_addr_set_rail(&env->addr, addr);
	else if (rail == 1 && env->addr.second_rail)
		sluice_addr_put_second_rail(&env->addr, addr);
}

/* What ends a sleep on an endpoint's descriptors. */
enum sluice_events {
	SLUICE_WAKE_UPS,  /* only a peer's explicit wake-up; other traffic is ignored */
	SLUICE_ALL_EVENTS /* any arrival or finished request */
};

/* Makes sure that somebody polls within `grace_ns`, even if the application never calls again. */
static inline void sluice_env_poll_within(struct sluice_env *env, uint64_t grace_ns)
{
	struct sluice_watchdog *watchdog = env->watchdog;

	if (!watchdog)
		return;
	grace_ns = sluice_max(grace_ns, watchdog->least_grace_ns);
	/* The first test uses the cached time, which saves most callers a clock reading. */
	if (watchdog->due_ns > env->clock.now_ns + grace_ns &&
	    watchdog->due_ns > sluice_clock_refresh(&env->clock) + grace_ns)
		sluice_watchdog_set(watchdog, env->clock.now_ns, env->clock.now_ns + grace_ns);
}
