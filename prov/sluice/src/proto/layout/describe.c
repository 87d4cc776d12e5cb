/*
 * Tells a peer the shapes that it is to read or write for us. Each side keeps a few for the other,
 * in slots that the describing side hands out, so a shape that is reused is described only once.
 * Envelopes arrive in order: whatever names a slot follows its description.
 */
#include <stdlib.h>

#include "mem/shape.h"
#include "mem/stopwatch.h"
#include "proto/layout/scheme.h"

#define SLOTS 32
/* This many slots are never held, since an RMA request with a shape fails without a slot. */
#define SLOTS_NEVER_HELD 4

struct sluice_descriptions {
	struct {
		uint64_t shape_id, last_use;
		uint32_t holders;
	} ours[SLOTS];
	uint64_t uses;
	uint32_t held_slots;

	struct sluice_shape *theirs[SLOTS];
	char *arriving; /* a description longer than an envelope */
	uint32_t arriving_len, arrived;
};

/* Few peers ever exchange shapes, so descriptions are in a table and not in struct sluice_peer. */
static struct sluice_descriptions *find_descriptions(const struct sluice_peer *peer)
{
	return sluice_table_find(&peer->engine->descriptions, peer->incarnation);
}

static struct sluice_descriptions *descriptions_of(struct sluice_peer *peer)
{
	struct sluice_descriptions *known = find_descriptions(peer);

	if (known)
		return known;
	known = calloc(1, sizeof(*known));
	if (known && !sluice_table_insert(&peer->engine->descriptions, peer->incarnation, known))
		return known;
	free(known);
	return NULL;
}

static bool send_description(struct sluice_peer *peer, const struct sluice_shape *shape,
			     uint8_t number)
{
	struct sluice_route *route = peer->route;
	size_t len = shape->encoded_len, sent = 0;
	char *encoded = malloc(len);

	if (!encoded)
		return false;
	sluice_shape_encode(shape, encoded);
	while (sent < len) {
		struct sluice_wire_shape *wire;
		size_t piece = sluice_min(len - sent, route->max_envelope - sizeof(*wire));

		wire = route->ops->reserve(route, sizeof(*wire) + piece);
		if (!wire)
			break;
		*wire = (struct sluice_wire_shape){ SLUICE_ENV_SHAPE, number, len, sent };
		memcpy(wire + 1, encoded + sent, piece);
		route->ops->commit(route, sizeof(*wire) + piece, 0);
		sent += piece;
	}
	free(encoded);
	sluice_counters_of(peer->engine)->layouts_described++;
	return sent == len;
}

/* The slot that has the shape, or else the idle one that was used longest ago. */
static int find_slot(const struct sluice_descriptions *known, const struct sluice_shape *shape)
{
	uint64_t oldest_use = UINT64_MAX;
	int oldest = 0;

	for (int slot = 0; slot < SLOTS; slot++) {
		if (known->ours[slot].shape_id == shape->id)
			return slot;
		if (!known->ours[slot].holders && known->ours[slot].last_use < oldest_use) {
			oldest_use = known->ours[slot].last_use;
			oldest = slot;
		}
	}
	return oldest;
}

uint8_t sluice_describe(struct sluice_peer *peer, const struct sluice_shape *shape, bool hold)
{
	struct sluice_descriptions *known = descriptions_of(peer);
	int slot;

	if (!known)
		return 0;
	slot = find_slot(known, shape);
	if (hold && !known->ours[slot].holders && known->held_slots == SLOTS - SLOTS_NEVER_HELD)
		return 0;
	if (known->ours[slot].shape_id != shape->id) {
		uint64_t began_ns = sluice_phase_begin();
		bool sent = send_description(peer, shape, slot + 1);

		sluice_phase_end(SLUICE_PHASE_SERIALIZE, began_ns);
		known->ours[slot].shape_id = sent ? shape->id : 0;
		if (!sent)
			return 0;
	}
	known->ours[slot].last_use = ++known->uses;
	if (hold && !known->ours[slot].holders++)
		known->held_slots++;
	return slot + 1;
}

void sluice_describe_release(struct sluice_peer *peer, uint8_t number)
{
	struct sluice_descriptions *known = find_descriptions(peer);

	if (!--known->ours[number - 1].holders)
		known->held_slots--;
}

struct sluice_shape *sluice_describe_find(const struct sluice_peer *peer, uint8_t number)
{
	struct sluice_descriptions *known = find_descriptions(peer);

	return known && number && number <= SLOTS ? known->theirs[number - 1] : NULL;
}

static void drop_arriving(struct sluice_descriptions *known)
{
	free(known->arriving);
	known->arriving = NULL;
	known->arriving_len = known->arrived = 0;
}

static int learn_shape(struct sluice_descriptions *known, const struct sluice_wire_shape *wire,
		       size_t piece)
{
	uint64_t began_ns;
	int err;

	if (!wire->offset) {
		drop_arriving(known);
		known->arriving = malloc(wire->len);
		if (!known->arriving)
			return -FI_ENOMEM;
		known->arriving_len = wire->len;
	}
	if (wire->len != known->arriving_len || wire->offset != known->arrived ||
	    piece > wire->len - wire->offset)
		return -FI_EINVAL;
	memcpy(known->arriving + wire->offset, wire + 1, piece);
	if (wire->offset + piece < wire->len) {
		known->arrived += piece;
		return 0;
	}
	began_ns = sluice_phase_begin();
	err = sluice_shape_decode(known->arriving, wire->len, &known->theirs[wire->number - 1]);
	sluice_phase_end(SLUICE_PHASE_SERIALIZE, began_ns);
	if (err != -FI_ENOMEM)
		drop_arriving(known);
	return err;
}

bool sluice_on_shape(struct sluice_peer *peer, const void *envelope, size_t len)
{
	const struct sluice_wire_shape *wire = envelope;
	struct sluice_descriptions *known = descriptions_of(peer);
	int err;

	if (!known)
		return false;
	if (!wire->number || wire->number > SLOTS)
		return sluice_peer_malformed(peer);
	/* Drop the slot's old shape first, so that it is not used if the new one is malformed. */
	sluice_shape_put(known->theirs[wire->number - 1]);
	known->theirs[wire->number - 1] = NULL;
	if (!wire->len || wire->len > SLUICE_SHAPE_MAX_ENCODED)
		return sluice_peer_malformed(peer);
	err = learn_shape(known, wire, len - sizeof(*wire));
	if (err == -FI_ENOMEM)
		return false;
	return err ? sluice_peer_malformed(peer) : true;
}

void sluice_describe_free(struct sluice_peer *peer)
{
	struct sluice_descriptions *known = find_descriptions(peer);

	if (!known)
		return;
	for (int slot = 0; slot < SLOTS; slot++)
		sluice_shape_put(known->theirs[slot]);
	drop_arriving(known);
	free(known);
}
