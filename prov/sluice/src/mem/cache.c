/* Keeps registrations: lookup, merging, eviction, and the process's budget of pinned memory. */
#include "mem/cache.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/host.h"
#include "mem/monitor.h"
#include "mem/reuse.h"
#include "mem/stopwatch.h"

/* Set aside for the device's queues, which count against RLIMIT_MEMLOCK too. */
#define QUEUE_RESERVE (512 * SLUICE_KIB)
/* However high the limit, the ranks of a node together pin at most this share of its memory. */
#define MEMORY_DIVISOR 2
/* However slow registration is, a buffer is pinned after this many uses. */
#define MOST_USES 64
/* After the device has refused a registration, this many lookups pass before the next. */
#define LOOKUPS_AFTER_REFUSAL 32
/* Until one has been timed, a firmware command is taken to cost what it does on H4D. */
#define FIRST_COMMAND_NS (200 * SLUICE_US)

struct sluice_cache {
	struct sluice_cache_attr attr;
	struct sluice_span_set entries;
	struct sluice_list by_age, retired, unpinning;
	struct sluice_reuse reuse;
	struct sluice_monitor_reader reader;
	bool blind;	 /* the monitor cannot run */
	uint64_t pin_ns; /* the least that a registration has taken; 0 until one has been timed */
	/* What pinning for a single use and unpinning have lately taken, and for how many bytes. */
	uint64_t single_ns, single_len;
	uint64_t refused_until; /* in uses */
	uint64_t uses;		/* counts lookups; the logical clock for LRU */
};

/* What the caches of this process have pinned or reserved. */
static _Atomic size_t committed;

static size_t budget(void)
{
	size_t memory = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)getpagesize();
	size_t share = memory / MEMORY_DIVISOR / sluice_max(sluice_host_local_ranks(), 1);
	struct rlimit limit;

	if (getrlimit(RLIMIT_MEMLOCK, &limit) || limit.rlim_cur < QUEUE_RESERVE)
		return 0;
	return sluice_min(share, limit.rlim_cur - QUEUE_RESERVE);
}

/* The kernel charges whole pages, and charges again for those that registrations share. */
static size_t charge(struct sluice_span span)
{
	size_t page = (size_t)getpagesize();

	return sluice_align(span.end, page) - (span.start & ~(page - 1));
}

static struct sluice_registration *entry_of(struct sluice_span *span)
{
	return container_of(span, struct sluice_registration, span);
}

static void destroy(struct sluice_cache *cache, struct sluice_registration *entry)
{
	uint64_t began_ns = entry->single_use ? sluice_clock_refresh(cache->attr.clock) : 0;

	if (!sluice_monitor_inherited(&cache->reader)) {
		sluice_task_wait(cache->attr.executor, &entry->task, true);
		if (entry->handle)
			cache->attr.unpin(cache->attr.owner, entry->handle);
	}
	if (entry->single_use) {
		cache->single_ns =
			entry->task.took_ns + sluice_clock_refresh(cache->attr.clock) - began_ns;
		cache->single_len = sluice_span_len(entry->span);
	}
	committed -= charge(entry->span);
	sluice_list_remove(&entry->link);
	free(entry);
}

static void run_unpin(struct sluice_task *task)
{
	struct sluice_registration *entry = container_of(task, struct sluice_registration, task);
	const struct sluice_cache_attr *attr = &entry->cache->attr;

	attr->unpin(attr->owner, entry->handle);
}

static void free_unpinned(struct sluice_cache *cache, bool wait)
{
	struct sluice_registration *entry;

	sluice_list_for_each_safe(&cache->unpinning, entry, link) {
		if (!sluice_monitor_inherited(&cache->reader)) {
			if (!wait && sluice_task_is_pending(&entry->task))
				break;
			sluice_task_wait(cache->attr.executor, &entry->task, false);
		}
		sluice_list_remove(&entry->link);
		free(entry);
	}
}

/*
 * As destroy(), without waiting where possible. The bytes count as free at once, since the executor
 * unpins them before it pins anything later; another NIC's may meet a refusal, and try again. An
 * export must be closed on return, and unpinning after a single use is timed.
 */
static void discard(struct sluice_cache *cache, struct sluice_registration *entry)
{
	if (!cache->attr.unpins_on_any_thread || !entry->usable || entry->exclusive ||
	    entry->single_use || sluice_monitor_inherited(&cache->reader)) {
		destroy(cache, entry);
		return;
	}
	committed -= charge(entry->span);
	sluice_list_remove(&entry->link);
	sluice_list_append(&cache->unpinning, &entry->link);
	entry->task.run = run_unpin;
	sluice_task_submit(cache->attr.executor, &entry->task);
	free_unpinned(cache, false);
}

static void retire(struct sluice_cache *cache, struct sluice_registration *entry)
{
	sluice_span_set_remove(&cache->entries, &entry->span);
	if (!entry->holders) {
		discard(cache, entry);
		return;
	}
	entry->retired = true;
	sluice_list_remove(&entry->link);
	sluice_list_append(&cache->retired, &entry->link);
}

static void forget(struct sluice_cache *cache, struct sluice_span changed)
{
	struct sluice_span *span;

	sluice_span_set_for_each(&cache->entries, changed, span)
		retire(cache, entry_of(span));
	sluice_reuse_forget(&cache->reuse, changed);
}

void sluice_cache_sweep(struct sluice_cache *cache)
{
	struct sluice_span changed;

	if (!cache->reader.generation || sluice_monitor_inherited(&cache->reader))
		return;
	while (sluice_monitor_next(&cache->reader, &changed))
		forget(cache, changed);
}

static struct sluice_registration *find(struct sluice_cache *cache, struct sluice_span wanted,
					unsigned int rights)
{
	struct sluice_span *span;

	sluice_span_set_for_each(&cache->entries, wanted, span) {
		if (sluice_span_covers(*span, wanted) && !(rights & ~entry_of(span)->rights) &&
		    !entry_of(span)->exclusive)
			return entry_of(span);
	}
	return NULL;
}

/* Returns whether the entries that remain over `wanted` map the pages that are there now. */
static bool confirm(struct sluice_cache *cache, struct sluice_span wanted)
{
	enum sluice_monitor_verdict verdict = sluice_monitor_probe(wanted.start);

	if (verdict == SLUICE_MONITOR_REPLACED)
		forget(cache, wanted);
	sluice_cache_sweep(cache);
	return verdict == SLUICE_MONITOR_CURRENT;
}

/*
 * Evicts, least recently used first, until `bytes` more fit. Entries used after `since` stay:
 * buffers that are used in rotation and do not all fit would otherwise keep evicting each other.
 */
static bool make_room(struct sluice_cache *cache, size_t bytes, uint64_t since)
{
	struct sluice_registration *entry;
	size_t limit = budget();

	if (bytes > limit)
		return false;
	sluice_list_for_each_safe(&cache->by_age, entry, link) {
		if (entry->last_use >= since ||
		    (committed + bytes <= limit && cache->entries.count < SLUICE_CACHE_ENTRIES))
			break;
		if (!entry->holders)
			retire(cache, entry);
	}
	if (cache->entries.count == SLUICE_CACHE_ENTRIES)
		return false;
	if (atomic_fetch_add(&committed, bytes) + bytes <= limit)
		return true;
	committed -= bytes;
	return false;
}

/* The longest run of slices for which make_room() is sure to find the bytes. */
static size_t longest_run(struct sluice_cache *cache, uint64_t since)
{
	size_t limit = budget(), kept = committed, partial_pages = 2 * (size_t)getpagesize();
	struct sluice_registration *entry;

	sluice_list_for_each(&cache->by_age, entry, link) {
		if (entry->last_use >= since)
			break;
		if (!entry->holders)
			kept -= charge(entry->span);
	}
	kept += partial_pages;
	return kept < limit ? sluice_min(limit - kept, limit / 2) : 0;
}

/*
 * Widens `run` over the idle entries of the same rights that adjoin it. One that is longer than the
 * run stays, or slices that come one by one would each pin all the earlier ones again.
 */
static struct sluice_span join_neighbours(struct sluice_cache *cache, struct sluice_span run,
					  unsigned int rights, size_t max_len)
{
	size_t len;

	do {
		struct sluice_span around = { run.start - 1, run.end + 1 }, *span;

		len = sluice_span_len(run);
		sluice_span_set_for_each(&cache->entries, around, span) {
			if (sluice_span_adjoins(*span, run) && entry_of(span)->rights == rights &&
			    !entry_of(span)->holders && sluice_span_len(*span) <= len &&
			    sluice_span_len(*span) + sluice_span_len(run) <= max_len)
				run = sluice_span_hull(run, *span);
		}
	} while (sluice_span_len(run) > len);
	return run;
}

/* Widens `wanted` over overlapping entries of the same rights, and retires those it supersedes. */
static struct sluice_span absorb(struct sluice_cache *cache, struct sluice_span wanted,
				 unsigned int rights)
{
	struct sluice_span merged = wanted, *span;

	sluice_span_set_for_each(&cache->entries, wanted, span) {
		if (entry_of(span)->rights == rights && !entry_of(span)->exclusive)
			merged = sluice_span_hull(merged, *span);
	}
	if (charge(merged) > budget() / 2)
		merged = wanted;
	sluice_span_set_for_each(&cache->entries, merged, span) {
		if (sluice_span_covers(merged, *span) && !(entry_of(span)->rights & ~rights) &&
		    !entry_of(span)->exclusive)
			retire(cache, entry_of(span));
	}
	return merged;
}

static void run_pin(struct sluice_task *task)
{
	struct sluice_registration *entry = container_of(task, struct sluice_registration, task);
	const struct sluice_cache_attr *attr = &entry->cache->attr;

	entry->handle = attr->pin(attr->owner, entry->span, entry->rights);
}

/* Whether the entry has been pinned by now. One that could not be is dropped. */
static bool settle(struct sluice_cache *cache, struct sluice_registration *entry)
{
	if (likely(entry->usable) || sluice_task_is_pending(&entry->task))
		return entry->usable;
	if (!entry->handle) {
		if (cache->attr.executor)
			cache->refused_until = cache->uses + LOOKUPS_AFTER_REFUSAL;
		retire(cache, entry);
		return false;
	}
	entry->usable = true;
	cache->pin_ns = sluice_min(cache->pin_ns ?: entry->task.took_ns, entry->task.took_ns);
	cache->attr.counters->registrations++;
	return true;
}

/* Watches the span before pinning it, so that no unmapping in between can be missed. */
static struct sluice_registration *insert(struct sluice_cache *cache, struct sluice_span span,
					  unsigned int rights, uint64_t since)
{
	struct sluice_span watched;
	struct sluice_registration *entry;

	if (!make_room(cache, charge(span), since))
		return NULL;
	entry = malloc(sizeof(*entry));
	if (!entry || sluice_monitor_watch(span, &watched))
		goto refund;
	*entry = (struct sluice_registration){ .span = span,
					       .rights = rights,
					       .cache = cache,
					       .task.run = run_pin,
					       .last_use = cache->uses };
	if (!sluice_span_set_add(&cache->entries, &entry->span))
		goto refund;
	sluice_list_append(&cache->by_age, &entry->link);
	sluice_task_submit(cache->attr.executor, &entry->task);
	return cache->attr.executor || settle(cache, entry) ? entry : NULL;

refund:
	free(entry);
	committed -= charge(span);
	return NULL;
}

/* Whether the copies made so far have cost as much as a registration, at least, does. */
static bool would_have_repaid(const struct sluice_cache *cache, const struct sluice_candidate *hot)
{
	const uint16_t *copy_ps = cache->attr.copy_ps_per_byte;

	return !copy_ps || hot->uses >= MOST_USES ||
	       sluice_span_len(hot->span) * hot->uses * *copy_ps / 1000 >= cache->pin_ns;
}

static struct sluice_registration *miss(struct sluice_cache *cache, struct sluice_span wanted,
					unsigned int rights)
{
	struct sluice_candidate *hot = sluice_reuse_use(&cache->reuse, wanted, rights, cache->uses);
	struct sluice_registration *entry;
	size_t max_len;

	cache->attr.counters->cache_misses++;
	if (!hot || cache->uses < cache->refused_until || !would_have_repaid(cache, hot))
		return NULL;
	max_len = longest_run(cache, hot->since);
	sluice_reuse_widen(&cache->reuse, hot, max_len);
	/* Keep the rights of an entry that already covers these bytes: peers gain no new access. */
	entry = find(cache, hot->span, 0);
	rights = hot->rights | (entry ? entry->rights : 0);
	entry = insert(cache,
		       absorb(cache, join_neighbours(cache, hot->span, rights, max_len), rights),
		       rights, hot->since);
	if (entry)
		sluice_reuse_pinned(&cache->reuse, hot);
	else
		sluice_reuse_refused(hot);
	return entry && entry->usable ? entry : NULL;
}

/*
 * Whether pinning and unpinning cost less than one copy, even if every other rank of the node has
 * a command in the device's queue. The estimate fades while it says no, so that it is tested again.
 */
static bool single_use_pays(struct sluice_cache *cache, size_t len)
{
	uint64_t others = sluice_max(sluice_host_local_ranks(), 1) - 1;
	uint64_t copy_ns = len * *cache->attr.copy_ps_per_byte / 1000;
	uint64_t queue_ns = others * (cache->pin_ns ?: FIRST_COMMAND_NS),
		 own_ns = 2 * FIRST_COMMAND_NS;

	if (copy_ns <= queue_ns + own_ns || cache->uses < cache->refused_until)
		return false;
	if (cache->single_len)
		own_ns = cache->single_ns * sluice_max(len / cache->single_len, 1);
	if (queue_ns + own_ns < copy_ns)
		return true;
	cache->single_ns -= cache->single_ns / 16;
	return false;
}

/*
 * No lookup finds such a registration, and its buffer is in use throughout, so it needs no watch.
 * But it must be ordinary memory too: pinning would dirty the pages of a file.
 */
static struct sluice_registration *pin_for_single_use(struct sluice_cache *cache,
						      struct sluice_span span, unsigned int rights)
{
	uint64_t began_ns = sluice_clock_refresh(cache->attr.clock);
	struct sluice_registration *entry = malloc(sizeof(*entry));

	/* The kernel still counts what the executor has yet to unpin. */
	free_unpinned(cache, false);
	if (!entry || !sluice_list_empty(&cache->unpinning) || !sluice_monitor_could_watch(span) ||
	    !make_room(cache, charge(span), 0)) {
		free(entry);
		return NULL;
	}
	*entry = (struct sluice_registration){ .span = span,
					       .rights = rights,
					       .cache = cache,
					       .holders = 1,
					       .retired = true,
					       .single_use = true };
	sluice_list_append(&cache->retired, &entry->link);
	run_pin(&entry->task);
	entry->task.took_ns = sluice_clock_refresh(cache->attr.clock) - began_ns;
	if (entry->handle) {
		cache->attr.counters->single_use_pins++;
		return entry;
	}
	cache->refused_until = cache->uses + LOOKUPS_AFTER_REFUSAL;
	destroy(cache, entry);
	return NULL;
}

/*
 * Without the unmap monitor all data is copied. That is correct and nearly as fast, so no warning.
 */
static bool can_see(struct sluice_cache *cache)
{
	if (!cache->reader.generation && !cache->blind)
		cache->blind = sluice_monitor_join(&cache->reader) != 0;
	return !cache->blind && !sluice_monitor_inherited(&cache->reader);
}

static struct sluice_registration *look_up(struct sluice_cache *cache, const void *base, size_t len,
					   unsigned int rights)
{
	struct sluice_span wanted = { (uintptr_t)base, (uintptr_t)base + len };
	struct sluice_registration *entry;

	if (wanted.end <= wanted.start || !can_see(cache)) {
		cache->attr.counters->cache_misses++;
		return NULL;
	}
	cache->uses++;
	sluice_cache_sweep(cache);
	entry = find(cache, wanted, rights);
	if (!entry) {
		entry = miss(cache, wanted, rights);
	} else {
		entry = settle(cache, entry) && confirm(cache, wanted) ?
				find(cache, wanted, rights) :
				NULL;
		if (entry && !entry->usable)
			entry = NULL;
		if (entry)
			cache->attr.counters->cache_hits++;
		else
			cache->attr.counters->cache_misses++;
	}
	if (!entry)
		return cache->attr.clock && single_use_pays(cache, len) ?
			       pin_for_single_use(cache, wanted, rights) :
			       NULL;
	entry->holders++;
	entry->last_use = cache->uses;
	sluice_list_remove(&entry->link);
	sluice_list_append(&cache->by_age, &entry->link);
	return entry;
}

struct sluice_registration *sluice_cache_get(struct sluice_cache *cache, const void *base,
					     size_t len, unsigned int rights)
{
	uint64_t began_ns = sluice_phase_begin();
	struct sluice_registration *entry = look_up(cache, base, len, rights);

	sluice_phase_end(SLUICE_PHASE_REGISTER, began_ns);
	return entry;
}

void sluice_cache_count_use(struct sluice_cache *cache, const void *base, size_t len,
			    unsigned int rights)
{
	struct sluice_span span = { (uintptr_t)base, (uintptr_t)base + len };

	if (span.end <= span.start || !can_see(cache))
		return;
	sluice_cache_sweep(cache);
	if (!find(cache, span, rights))
		sluice_reuse_use(&cache->reuse, span, rights, ++cache->uses);
}

void sluice_cache_put(struct sluice_cache *cache, struct sluice_registration *registration)
{
	if (--registration->holders)
		return;
	if (registration->retired)
		discard(cache, registration);
	else if (registration->exclusive)
		retire(cache, registration);
}

struct sluice_registration *sluice_cache_pin(struct sluice_cache *cache, const void *base,
					     size_t len, unsigned int rights)
{
	struct sluice_span span = { (uintptr_t)base, (uintptr_t)base + len };
	struct sluice_registration *entry;

	if (span.end <= span.start || len > budget() || !can_see(cache))
		return NULL;
	sluice_cache_sweep(cache);
	entry = insert(cache, span, rights, cache->uses + 1);
	if (entry) {
		entry->exclusive = true;
		entry->holders++;
	}
	return entry;
}

bool sluice_cache_is_current(struct sluice_cache *cache, struct sluice_registration *registration)
{
	sluice_cache_sweep(cache);
	return !registration->retired && settle(cache, registration) &&
	       confirm(cache, registration->span) && !registration->retired;
}

struct sluice_cache *sluice_cache_open(const struct sluice_cache_attr *attr)
{
	struct sluice_cache *cache = calloc(1, sizeof(*cache));

	if (!cache)
		return NULL;
	cache->attr = *attr;
	sluice_list_init(&cache->by_age);
	sluice_list_init(&cache->retired);
	sluice_list_init(&cache->unpinning);
	sluice_reuse_init(&cache->reuse);
	committed += attr->reserved;
	return cache;
}

void sluice_cache_reserve(struct sluice_cache *cache, size_t bytes)
{
	cache->attr.reserved += bytes;
	committed += bytes;
}

void sluice_cache_close(struct sluice_cache *cache)
{
	struct sluice_registration *entry;

	sluice_list_for_each_safe(&cache->by_age, entry, link)
		destroy(cache, entry);
	sluice_list_for_each_safe(&cache->retired, entry, link)
		destroy(cache, entry);
	free_unpinned(cache, true);
	sluice_span_set_free(&cache->entries);
	sluice_reuse_free(&cache->reuse);
	sluice_monitor_leave(&cache->reader);
	committed -= cache->attr.reserved;
	free(cache);
}
