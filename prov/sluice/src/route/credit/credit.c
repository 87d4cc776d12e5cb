/*
 * One process's share of the transmit pool: which leases it takes, keeps and gives up. This file
 * makes no system calls and is given the time. See docs/credits.md.
 *
 * A held lease that no send uses is `spare`. Spending and returning spare credit touches only this
 * process's memory, with one atomic operation each; all else is done under `lock`.
 */
#include <pthread.h>
#include <stdlib.h>

#include "base/log.h"
#include "route/credit/member.h"

/*
 * Leases are renewed at each tick. Once renewal is this overdue they may be about to expire, so
 * spending takes the slow path, which renews them.
 */
#define RENEWAL_SLACK_NS ((SLUICE_POOL_EXPIRY_NS - SLUICE_TICK_NS) / 3)
static_assert(SLUICE_TICK_NS < SLUICE_POOL_EXPIRY_NS, "a lease outlasts a tick");
/*
 * A member that is short of credit renews this often, not just at each tick, because renewing also
 * recounts the live members and so frees the shares of dead ones.
 */
#define HUNGRY_RENEW_NS (SLUICE_POOL_EXPIRY_NS / 4)
/* How often the share is worked out again, with and without an interest in shared credit. */
#define BUSY_REVIEW_NS (16 * SLUICE_US)
#define IDLE_REVIEW_NS SLUICE_MS
/* Credits that do not divide evenly pass to the next members after this long. */
#define TURN_NS (256 * SLUICE_US)
/* The pause after a search of the whole pool came up short. */
#define SEARCH_PAUSE_NS (2 * SLUICE_US)
/* A member stays marked hungry this long after a shortage, to limit writes to the shared bitmap. */
#define HUNGER_NS (32 * SLUICE_US)
/* A caller that was refused and has not asked again for this long has lost interest. */
#define REQUEST_LAPSE_NS SLUICE_MS
/* Drops halve the ceiling at most once per step, and the ceiling regains one credit per step. */
#define DROP_STEP_NS (250 * SLUICE_US)
/* Ranks that have not joined this long after the first send are not going to. */
#define JOIN_GRACE_NS (5 * SLUICE_SECOND)
#define BATCH 4

#define peek(field) atomic_load_explicit(&(field), memory_order_relaxed)
#define poke(field, value) atomic_store_explicit(&(field), value, memory_order_relaxed)

struct lease {
	uint64_t stamp;
	uint32_t index;
};

struct sluice_credits {
	struct sluice_balance balance;
	_Atomic uint64_t review_ns, wake_ns;

	pthread_mutex_t spenders_lock; /* taken before `lock` */
	struct sluice_list spenders;

	pthread_mutex_t lock;
	struct sluice_member_attr attr; /* no pool in a forked child */
	uint64_t now_ns;		/* the latest time that any caller passed */
	uint64_t reviewed_ns, renewed_ns, search_ns;

	int entry; /* index in the pool, stamped with renewed_ns; -1 if none */
	uint32_t members, changes;
	uint32_t fixed, quota; /* leases to keep when idle, and to hold at most */

	bool refused, hungry; /* the last take fell short; our bit in the pool is set */
	uint64_t refused_ns;

	uint32_t ceiling; /* lowered by drops */
	uint64_t ceiling_ns;

	uint32_t joins_before; /* joins by processes that had gone when this one came */
	uint32_t host_peers;
	uint64_t first_take_ns;

	uint32_t cursor, held;
	struct lease leases[];
};
static_assert(!offsetof(struct sluice_credits, balance), "sluice_balance_of()");

static void acquire(struct sluice_credits *credits, uint32_t target)
{
	struct sluice_pool *pool = credits->attr.pool;
	uint32_t total = credits->attr.total, before = credits->held, index = credits->cursor;

	if (before >= target || credits->now_ns < credits->search_ns)
		return;
	for (uint32_t left = total; left && credits->held < target; left--) {
		if (sluice_stamp_claim(&pool->leases[index].word, credits->now_ns))
			credits->leases[credits->held++] = (struct lease){ credits->now_ns, index };
		index = index + 1 < total ? index + 1 : 0;
	}
	credits->cursor = index;
	if (credits->held < target)
		credits->search_ns = credits->now_ns + SEARCH_PAUSE_NS;
	atomic_fetch_add(&credits->balance.spare, credits->held - before);
}

static uint32_t spend(struct sluice_credits *credits, uint32_t want)
{
	int32_t spare = peek(credits->balance.spare);

	while (spare > 0) {
		int32_t count = (int32_t)sluice_min(want, spare);

		if (atomic_compare_exchange_weak(&credits->balance.spare, &spare, spare - count))
			return count;
	}
	return 0;
}

/* The next search starts at the last lease given up, whose line this core probably still has. */
static void release_last(struct sluice_credits *credits)
{
	const struct lease *lease = &credits->leases[--credits->held];

	sluice_stamp_replace(&credits->attr.pool->leases[lease->index].word, lease->stamp, 0);
	credits->cursor = lease->index;
}

static void release_spare(struct sluice_credits *credits, uint32_t keep)
{
	if (credits->held <= keep)
		return;
	for (uint32_t count = spend(credits, credits->held - keep); count; count--)
		release_last(credits);
}

static void set_hungry(struct sluice_credits *credits, bool hungry)
{
	if (credits->entry >= 0 && (hungry || credits->hungry))
		sluice_pool_mark_hungry(credits->attr.pool, credits->entry, hungry);
	credits->hungry = hungry;
}

static void count_members(struct sluice_credits *credits)
{
	struct sluice_pool *pool = credits->attr.pool;

	credits->changes = pool->joins + pool->leaves;
	credits->members = sluice_max(sluice_pool_count_members(pool, credits->now_ns), 1);
}

/*
 * Restamps our entry and leases. After a long stop, any of them may have gone to other processes.
 */
static void renew(struct sluice_credits *credits)
{
	struct sluice_pool *pool = credits->attr.pool;
	uint64_t now_ns = credits->now_ns;

	if (credits->entry < 0 ||
	    !sluice_stamp_replace(&pool->entries[credits->entry], credits->renewed_ns, now_ns))
		credits->entry = sluice_pool_add_member(pool, now_ns);
	else if (!sluice_stamp_live(credits->renewed_ns, now_ns))
		atomic_fetch_add(&pool->joins, 1); /* make the others count us again */
	for (uint32_t i = credits->held; i--;) {
		struct lease *lease = &credits->leases[i];

		if (sluice_stamp_replace(&pool->leases[lease->index].word, lease->stamp, now_ns)) {
			lease->stamp = now_ns;
		} else {
			*lease = credits->leases[--credits->held];
			atomic_fetch_sub(&credits->balance.spare, 1);
		}
	}
	credits->renewed_ns = now_ns;
	count_members(credits);
}

/* Processes that have been in the pool with this one, itself included. */
static uint32_t members_met(const struct sluice_credits *credits)
{
	return credits->attr.pool->joins - credits->joins_before;
}

static uint32_t members_expected(const struct sluice_credits *credits)
{
	return sluice_max(credits->attr.local_ranks, credits->host_peers + 1);
}

/*
 * Local ranks that are missing from this pool may each believe that they own the NIC, so until all
 * have joined we take only an equal part of the total.
 */
static uint32_t safe_limit(const struct sluice_credits *credits)
{
	uint32_t expected = members_expected(credits), total = credits->attr.total;

	return members_met(credits) < expected ? sluice_max(total / expected, 1) : total;
}

static void warn_if_private(struct sluice_credits *credits)
{
	if (!credits->attr.dir || members_met(credits) >= members_expected(credits))
		return;
	sluice_log_once_per_node(
		"pool",
		"only %u of this node's %u processes share the transmit pool in %s, so each takes "
		"just %u of the %u credits; set FI_SLUICE_POOL_DIR to a folder that all can see",
		members_met(credits), members_expected(credits), credits->attr.dir,
		safe_limit(credits), credits->attr.total);
	credits->attr.dir = NULL;
}

/*
 * Hungry members split the shared credits evenly, and the remainder rotates among them with time.
 * All see the same bitmap and the same clock, so they agree without communicating.
 */
static uint32_t fair_share(const struct sluice_credits *credits)
{
	uint32_t shared = credits->attr.total - credits->fixed * credits->members;
	struct sluice_contenders contenders =
		sluice_pool_contenders(credits->attr.pool, credits->entry);
	uint32_t hungry = contenders.count + 1, remainder = shared % hungry;
	uint64_t place = (contenders.ahead + credits->now_ns / TURN_NS * remainder) % hungry;

	return credits->fixed + shared / hungry + (place < remainder);
}

static void set_quota(struct sluice_credits *credits)
{
	uint64_t steps = (credits->now_ns - credits->ceiling_ns) / DROP_STEP_NS;
	uint64_t limit = sluice_min(credits->ceiling + steps, safe_limit(credits));

	if (credits->attr.most)
		limit = sluice_min(limit, credits->attr.most);
	credits->fixed = credits->entry >= 0 && credits->members <= credits->attr.total;
	credits->quota = sluice_min(credits->entry >= 0 ? fair_share(credits) : 1, limit);
}

static void review(struct sluice_credits *credits)
{
	struct sluice_pool *pool = credits->attr.pool;
	uint64_t since_refusal_ns = credits->now_ns - credits->refused_ns;

	if (credits->now_ns >= sluice_next_tick(credits->renewed_ns) ||
	    (credits->hungry && credits->now_ns >= credits->renewed_ns + HUNGRY_RENEW_NS))
		renew(credits);
	else if (credits->changes != pool->joins + pool->leaves)
		count_members(credits);
	if (since_refusal_ns >= REQUEST_LAPSE_NS)
		credits->refused = false;
	set_hungry(credits, credits->refused || (credits->hungry && since_refusal_ns < HUNGER_NS));
	set_quota(credits);
	release_spare(credits, credits->hungry ? credits->quota : credits->fixed);
	acquire(credits, credits->fixed);
	credits->reviewed_ns = credits->now_ns;
}

static bool enter(struct sluice_credits *credits, uint64_t now_ns)
{
	if (!credits->attr.pool)
		return false;
	pthread_mutex_lock(&credits->lock);
	credits->now_ns = sluice_max(credits->now_ns, now_ns);
	if (credits->now_ns >= credits->reviewed_ns + BUSY_REVIEW_NS)
		review(credits);
	return true;
}

/* Publishes the deadlines that the lock-free paths check, and unlocks. */
static void publish_and_exit(struct sluice_credits *credits)
{
	bool sharing = credits->hungry || credits->held != credits->fixed;
	uint64_t renew_ns = sluice_next_tick(credits->renewed_ns);
	uint64_t review_ns = credits->reviewed_ns + (sharing ? BUSY_REVIEW_NS : IDLE_REVIEW_NS);
	uint64_t wake_ns = credits->hungry ? review_ns : renew_ns;

	if (credits->refused && credits->held < credits->quota)
		wake_ns = credits->now_ns + SEARCH_PAUSE_NS;
	else if (!credits->hungry && sharing)
		wake_ns = credits->reviewed_ns + IDLE_REVIEW_NS;
	poke(credits->balance.sharing, sharing);
	/* The first take, and the first after a refusal, must use the slow path to be recorded. */
	poke(credits->balance.spend_until_ns,
	     credits->refused || !credits->first_take_ns ? 0 : renew_ns + RENEWAL_SLACK_NS);
	poke(credits->review_ns, sluice_min(review_ns, renew_ns));
	poke(credits->wake_ns, wake_ns);
	pthread_mutex_unlock(&credits->lock);
}

static void reap_spenders(struct sluice_credits *credits, uint64_t now_ns)
{
	struct sluice_spender *spender;

	if (pthread_mutex_trylock(&credits->spenders_lock))
		return;
	sluice_list_for_each(&credits->spenders, spender, link)
		spender->reap(spender, now_ns);
	pthread_mutex_unlock(&credits->spenders_lock);
}

uint32_t sluice_credits_take_slowly(struct sluice_credits *credits, uint32_t want, uint64_t now_ns)
{
	uint32_t got;

	if (credits->attr.pool && peek(credits->balance.spare) <= 0)
		reap_spenders(credits, now_ns);
	if (!enter(credits, now_ns))
		return 0;
	got = spend(credits, want);
	if (got < want) {
		uint64_t need = (uint64_t)((int64_t)want - got - peek(credits->balance.spare));

		acquire(credits,
			sluice_min(credits->held + sluice_max(need, BATCH), credits->quota));
		got += spend(credits, want - got);
	}
	if (!credits->first_take_ns)
		credits->first_take_ns = credits->now_ns;
	credits->refused = got < want;
	if (credits->refused) {
		credits->refused_ns = credits->now_ns;
		set_hungry(credits, true);
	}
	publish_and_exit(credits);
	return got;
}

/*
 * The driver dropped sends: processes outside the pool use the NIC too, or the total is too high.
 */
static void back_off(struct sluice_credits *credits)
{
	if (credits->now_ns < credits->ceiling_ns + DROP_STEP_NS)
		return;
	credits->ceiling = sluice_max(credits->held / 2, 1);
	credits->ceiling_ns = credits->now_ns;
	set_quota(credits);
}

void sluice_credits_settle(struct sluice_credits *credits, uint32_t dropped, uint64_t now_ns)
{
	bool finished;

	if (!enter(credits, now_ns))
		return;
	if (dropped)
		back_off(credits);
	/* With no send in flight the process may go to compute, so it gives up shared credit. */
	finished = !credits->refused && peek(credits->balance.spare) >= (int32_t)credits->held;
	if (finished)
		set_hungry(credits, false);
	release_spare(credits, finished ? credits->fixed : credits->quota);
	publish_and_exit(credits);
}

static SLUICE_NOINLINE void do_housekeeping(struct sluice_credits *credits, unsigned int host_peers,
					    uint64_t now_ns)
{
	if (!enter(credits, now_ns))
		return;
	if (host_peers > credits->host_peers) {
		credits->host_peers = host_peers;
		set_quota(credits);
	}
	/* A local peer that has talked to us should have joined already, so warn at once. */
	if (members_met(credits) <= credits->host_peers ||
	    (credits->first_take_ns && credits->now_ns > credits->first_take_ns + JOIN_GRACE_NS))
		warn_if_private(credits);
	publish_and_exit(credits);
}

uint64_t sluice_credits_tick(struct sluice_credits *credits, unsigned int host_peers,
			     uint64_t now_ns)
{
	if (unlikely(now_ns >= peek(credits->review_ns)))
		do_housekeeping(credits, host_peers, now_ns);
	return peek(credits->wake_ns);
}

void sluice_credits_attach(struct sluice_credits *credits, struct sluice_spender *spender)
{
	pthread_mutex_lock(&credits->spenders_lock);
	sluice_list_append(&credits->spenders, &spender->link);
	pthread_mutex_unlock(&credits->spenders_lock);
}

void sluice_credits_detach(struct sluice_credits *credits, struct sluice_spender *spender)
{
	pthread_mutex_lock(&credits->spenders_lock);
	sluice_list_remove(&spender->link);
	pthread_mutex_unlock(&credits->spenders_lock);
}

struct sluice_credits *sluice_credits_join(const struct sluice_member_attr *attr, uint64_t now_ns)
{
	struct sluice_credits *credits =
		calloc(1, sizeof(*credits) + attr->total * sizeof(credits->leases[0]));
	uint32_t joins;

	if (!credits)
		return NULL;
	pthread_mutex_init(&credits->lock, NULL);
	pthread_mutex_init(&credits->spenders_lock, NULL);
	sluice_list_init(&credits->spenders);
	credits->attr = *attr;
	credits->ceiling = attr->total;
	credits->entry = -1;

	pthread_mutex_lock(&credits->lock);
	credits->now_ns = sluice_max(now_ns, 1);
	/*
	 * Read before counting, so that a process joining meanwhile is counted twice, not missed.
	 */
	joins = attr->pool->joins;
	renew(credits);
	credits->joins_before = joins + 1 - credits->members;
	credits->cursor = (uint32_t)credits->entry % attr->total;
	review(credits);
	publish_and_exit(credits);
	return credits;
}

void sluice_credits_leave(struct sluice_credits *credits)
{
	if (credits->attr.pool) {
		if (credits->first_take_ns)
			warn_if_private(credits);
		while (credits->held)
			release_last(credits);
		if (credits->entry >= 0)
			sluice_pool_remove_member(credits->attr.pool, credits->entry,
						  credits->renewed_ns);
	}
	pthread_mutex_destroy(&credits->lock);
	pthread_mutex_destroy(&credits->spenders_lock);
	free(credits);
}

void sluice_credits_disown(struct sluice_credits *credits)
{
	pthread_mutex_init(&credits->lock, NULL);
	pthread_mutex_init(&credits->spenders_lock, NULL);
	credits->attr.pool = NULL;
	poke(credits->balance.spend_until_ns, 0);
	poke(credits->wake_ns, SLUICE_NEVER);
}
