/*
 * Sends bulk from unregistered buffers. Chunks are gathered into the shared bounce buffers and
 * offered; the peer reads them by RDMA, lands them and releases them in order. An offer travels
 * behind the envelopes committed before it, so its data cannot overtake them.
 */
#include "mem/long_copy.h"
#include "route/rc/lane.h"

/*
 * Most slots that one peer may hold, so that a peer that stops reading leaves some for the others.
 */
#define MAX_SHARE (SLUICE_RC_SHARED_BOUNCE_SLOTS - 2)
/* Far longer than a peer takes to answer unless it is stopped or cut off. */
#define SPILL_NS (250 * SLUICE_MS)

static_assert(MAX_SHARE <= SLUICE_RC_WINDOW, "a share fits the window");

static uint32_t chunks_out(const struct sluice_rc_pair *pair)
{
	return pair->chunks_offered - pair->chunks_released;
}

static void set_spill_time(struct sluice_rc_lane *lane)
{
	lane->spill_at_ns = sluice_clock_refresh(&lane->env->clock) + SPILL_NS;
}

void sluice_rc_offer_stop(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair)
{
	lane->sender_count -= !sluice_list_empty(&pair->sender_link);
	sluice_list_detach(&pair->sender_link);
}

void sluice_rc_offer_add(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair,
			 struct sluice_bulk *bulk)
{
	bulk->sent = bulk->released = 0;
	sluice_list_append(&pair->waiting, &bulk->link);
	if (sluice_list_empty(&pair->sender_link)) {
		if (!lane->sender_count++)
			set_spill_time(lane);
		sluice_list_append(&lane->senders, &pair->sender_link);
	}
	sluice_rc_offer_more(lane);
}

static void offer(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair, uint32_t chunks)
{
	struct sluice_bulk *bulk = sluice_list_first(&pair->waiting, struct sluice_bulk, link);
	struct sluice_rc_slots *shared_bounce = &lane->port.shared_bounce;
	struct sluice_rc_offer control = {
		.type = SLUICE_RC_OFFER,
		.name = bulk->name,
		.offset = bulk->sent,
	};

	for (uint32_t i = 0; i < chunks && shared_bounce->free && bulk->sent < bulk->len; i++) {
		uint32_t len = sluice_min(bulk->len - bulk->sent, SLUICE_RC_CHUNK);
		uint8_t slot = sluice_rc_slot_take(shared_bounce);

		sluice_gather_long(bulk->layout, bulk->sent,
				   sluice_rc_slot_data(shared_bounce, slot), len);
		pair->slots[pair->chunks_offered++ % SLUICE_RC_WINDOW] = slot;
		control.slots[i] = slot;
		control.len += len;
		bulk->sent += len;
	}
	if (bulk->sent == bulk->len) {
		sluice_list_remove(&bulk->link);
		sluice_list_append(&pair->offered, &bulk->link);
		if (sluice_list_empty(&pair->waiting))
			sluice_rc_offer_stop(lane, pair);
	}
	sluice_rc_pair_tell(pair, &control, sizeof(control));
}

/*
 * Peers take turns, each within an equal share of the slots. A pair with nothing outstanding offers
 * one chunk, so that its peer starts at once. Later offers are of half a share, so that the peer
 * reads one half while we refill the other.
 */
void sluice_rc_offer_more(struct sluice_rc_lane *lane)
{
	for (uint32_t passed = 0; lane->port.shared_bounce.free && passed < lane->sender_count;) {
		struct sluice_rc_pair *pair =
			sluice_list_first(&lane->senders, struct sluice_rc_pair, sender_link);
		uint32_t share = sluice_clamp(SLUICE_RC_SHARED_BOUNCE_SLOTS / lane->sender_count, 1,
					      MAX_SHARE);
		uint32_t out = chunks_out(pair);

		sluice_list_remove(&pair->sender_link);
		sluice_list_append(&lane->senders, &pair->sender_link);
		if (out >= share) {
			passed++;
			continue;
		}
		passed = 0;
		offer(lane, pair, out ? sluice_min(share - out, (share + 1) / 2) : 1);
	}
}

/* Bulks are offered in order, so the oldest chunk is the oldest bulk's. */
static struct sluice_bulk *oldest_bulk(struct sluice_rc_pair *pair)
{
	struct sluice_list *list =
		sluice_list_empty(&pair->offered) ? &pair->waiting : &pair->offered;

	return sluice_list_empty(list) ? NULL : sluice_list_first(list, struct sluice_bulk, link);
}

static void free_oldest_slot(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair)
{
	sluice_rc_slot_give(&lane->port.shared_bounce,
			    pair->slots[pair->chunks_released++ % SLUICE_RC_WINDOW]);
}

bool sluice_rc_offer_release(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair,
			     uint32_t landed)
{
	if (landed - pair->chunks_released > chunks_out(pair))
		return false;
	if (lane->sender_count && landed != pair->chunks_released)
		set_spill_time(lane);
	while (pair->chunks_released != landed) {
		struct sluice_bulk *bulk = oldest_bulk(pair);
		uint64_t len = sluice_min(bulk->len - bulk->released, SLUICE_RC_CHUNK);

		free_oldest_slot(lane, pair);
		lane->env->counters.rc_bytes += len;
		bulk->released += len;
		if (bulk->released == bulk->len) {
			sluice_list_remove(&bulk->link);
			bulk->done(bulk, 0);
		}
	}
	return true;
}

void sluice_rc_offer_end(struct sluice_rc_lane *lane, struct sluice_rc_pair *pair, int err)
{
	struct sluice_list ending;
	struct sluice_bulk *bulk;

	/* Move the bulks to a private list, since a done() may add others to the pair. */
	sluice_list_init(&ending);
	while ((bulk = oldest_bulk(pair))) {
		sluice_list_remove(&bulk->link);
		sluice_list_append(&ending, &bulk->link);
	}
	while (chunks_out(pair))
		free_oldest_slot(lane, pair);
	if (pair->state != SLUICE_RC_UP)
		pair->chunks_offered = pair->chunks_released = 0;

	sluice_list_for_each_safe(&ending, bulk, link) {
		sluice_list_remove(&bulk->link);
		bulk->sent = bulk->released;
		if (err)
			bulk->done(bulk, err);
		else
			sluice_flow_send_bulk(pair->route, bulk);
	}
}

void sluice_rc_offer_spill(struct sluice_rc_lane *lane)
{
	for (uint32_t turns = lane->sender_count; turns && lane->sender_count; turns--) {
		struct sluice_rc_pair *pair =
			sluice_list_first(&lane->senders, struct sluice_rc_pair, sender_link);

		sluice_list_remove(&pair->sender_link);
		sluice_list_append(&lane->senders, &pair->sender_link);
		if (!chunks_out(pair)) {
			sluice_rc_offer_stop(lane, pair);
			sluice_rc_offer_end(lane, pair, 0);
		}
	}
	set_spill_time(lane);
}
