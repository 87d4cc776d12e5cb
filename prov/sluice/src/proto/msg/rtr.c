/* A sender's table of the RTRs that it has had and may still use: see invite.c. */
#include <stdlib.h>

#include "proto/msg/internal.h"

#define LIVE_INVITES 8
#define RECENT_TAGS 16

struct sluice_invites {
	uint32_t live_count;
	uint32_t first_recorded;
	uint64_t recent_tags[RECENT_TAGS]; /* by message number */
	struct sluice_wire_rtr live[LIVE_INVITES];
};

static bool rtr_fits(const struct sluice_wire_rtr *rtr, uint64_t tag)
{
	return !((rtr->tag ^ tag) & ~rtr->ignore);
}

static void rtr_drop(struct sluice_invites *invites, struct sluice_wire_rtr *rtr)
{
	*rtr = invites->live[--invites->live_count];
}

/* Whether a message that crossed the RTR in flight may have matched its receive. */
static bool rtr_crossed(const struct sluice_peer *peer, const struct sluice_wire_rtr *rtr)
{
	const struct sluice_invites *invites = peer->invites;
	uint32_t crossing = peer->messages_sent - rtr->next_message;

	if (crossing > sluice_min(peer->messages_sent - invites->first_recorded, RECENT_TAGS))
		return true;
	for (uint32_t number = rtr->next_message; number != peer->messages_sent; number++) {
		if (rtr_fits(rtr, invites->recent_tags[number % RECENT_TAGS]))
			return true;
	}
	return false;
}

bool sluice_on_rtr(struct sluice_peer *peer, const void *envelope, size_t len)
{
	const struct sluice_wire_rtr *rtr = envelope;

	peer->away_ns = rtr->away_ns;
	if (!peer->invites) {
		peer->invites = calloc(1, sizeof(*peer->invites));
		if (!peer->invites)
			return true;
		peer->invites->first_recorded = peer->messages_sent;
	}
	if (peer->invites->live_count < LIVE_INVITES && !rtr_crossed(peer, rtr))
		peer->invites->live[peer->invites->live_count++] = *rtr;
	return true;
}

bool sluice_on_revoke(struct sluice_peer *peer, const void *envelope, size_t len)
{
	const struct sluice_wire_word *revoke = envelope;
	struct sluice_invites *invites = peer->invites;

	for (uint32_t i = 0; invites && i < invites->live_count; i++) {
		if (invites->live[i].id == revoke->value)
			rtr_drop(invites, &invites->live[i]);
	}
	if (revoke->flags & SLUICE_WIRE_KEY)
		sluice_peer_tell_word(peer, SLUICE_ENV_REVOKED, 0, revoke->value);
	return true;
}

struct sluice_wire_rtr *sluice_invite_find(struct sluice_peer *peer, bool tagged, uint64_t tag)
{
	struct sluice_invites *invites = peer->invites;

	for (uint32_t i = 0; tagged && i < invites->live_count; i++) {
		if (rtr_fits(&invites->live[i], tag))
			return &invites->live[i];
	}
	return NULL;
}

void sluice_invite_note_send(struct sluice_peer *peer, bool tagged, uint64_t tag)
{
	struct sluice_wire_rtr *rtr = sluice_invite_find(peer, tagged, tag);

	peer->invites->recent_tags[peer->messages_sent % RECENT_TAGS] = tag;
	if (rtr)
		rtr_drop(peer->invites, rtr);
}
