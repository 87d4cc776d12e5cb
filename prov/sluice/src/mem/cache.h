/*
 * The registration cache pins buffers that prove to be reused, and drops them when they are
 * unmapped. A stale registration is silent corruption, so whenever in doubt a lookup fails and the
 * caller copies instead. One thread at a time uses a cache; the caches of a process share its
 * locked-memory limit.
 */
#pragma once

#include "base/clock.h"
#include "base/counters.h"
#include "base/executor.h"
#include "mem/span.h"

#define SLUICE_CACHE_ENTRIES 1024

/* What a peer may do. The local device may always read and write. */
enum sluice_rights {
	SLUICE_REMOTE_READ = 1 << 0,
	SLUICE_REMOTE_WRITE = 1 << 1,
};

struct sluice_registration {
	struct sluice_span span; /* exact, not rounded to pages */
	unsigned int rights;
	void *handle; /* from pin() */

	/* Private to the cache. */
	struct sluice_cache *cache;
	struct sluice_task task; /* pins it, and may unpin it */
	bool usable;		 /* that task has been seen to succeed */
	struct sluice_list link;
	uint64_t last_use;
	unsigned int holders;
	bool exclusive; /* see sluice_cache_pin() */
	bool single_use;
	bool retired; /* no lookup finds it, and its last holder unpins it */
};

struct sluice_cache_attr {
	/* Pins for writing, which also breaks copy-on-write sharing. NULL on failure. */
	void *(*pin)(void *owner, struct sluice_span span, unsigned int rights);
	void (*unpin)(void *owner, void *handle);
	void *owner;
	size_t reserved; /* bytes of the limit to leave for the owner's own buffers */
	struct sluice_counters *counters;
	/* Runs pin(), and lookups fail until it has. With NULL, the lookup itself does. */
	struct sluice_executor *executor;
	bool unpins_on_any_thread;	  /* unpin() may run on the executor too */
	const uint16_t *copy_ps_per_byte; /* what the caller pays for a miss; may be NULL */
	struct sluice_clock *clock;	  /* with that, lets a buffer be pinned for a single use */
};

struct sluice_cache;

/* Starts no thread until the first lookup. NULL without memory. */
struct sluice_cache *sluice_cache_open(const struct sluice_cache_attr *attr);
/* Unpins everything, held or not. */
void sluice_cache_close(struct sluice_cache *cache);

/* Adds to attr.reserved. */
void sluice_cache_reserve(struct sluice_cache *cache, size_t bytes);

/* Counts a use of the buffer, and returns a registration to hold, or NULL: copy instead. */
struct sluice_registration *sluice_cache_get(struct sluice_cache *cache, const void *base,
					     size_t len, unsigned int rights);
/*
 * Counts a use that could not have taken a registration. An all-to-all's slices then have equal
 * counts, and are pinned as one, though the pairs to their peers come up one by one.
 */
void sluice_cache_count_use(struct sluice_cache *cache, const void *base, size_t len,
			    unsigned int rights);
void sluice_cache_put(struct sluice_cache *cache, struct sluice_registration *registration);

/*
 * Begins to pin the buffer for one holder alone, whose sluice_cache_put() unpins it. NULL if it
 * cannot be watched, or does not fit.
 */
struct sluice_registration *sluice_cache_pin(struct sluice_cache *cache, const void *base,
					     size_t len, unsigned int rights);
/* Whether such a registration has been made by now, and still maps the pages that are there. */
bool sluice_cache_is_current(struct sluice_cache *cache, struct sluice_registration *registration);

/* Unpins what has been unmapped. Lookups do so too; this call is for a program that makes none. */
void sluice_cache_sweep(struct sluice_cache *cache);
