/*
 * Fragments. A packet keeps its sequence number and its contents when it is sent again, so one that
 * was cut for a larger MTU than the route now has is sent in pieces. This happens only to what was
 * queued or in flight when the route moved, or its MTU shrank.
 */
#include "route/flow/packet.h"

#define MAX_FRAGMENTS (UINT16_MAX / SLUICE_FRAGMENT_BYTES + 1)
/* Beyond this many incomplete packets, a fragment that would start another is dropped. */
#define MAX_PARTIALS 256

static_assert(FLOW_HEADER_LEN + sizeof(struct sluice_addr) + sizeof(struct sluice_wire_fragment) +
			      SLUICE_FRAGMENT_BYTES <=
		      SLUICE_LINK_MIN_MTU,
	      "a fragment fits every link");

/* It is kept across transmissions, so that each need only fill the gaps of the last. */
struct partial {
	struct sluice_list link;
	const struct flow_route *route;
	uint32_t seq;
	uint16_t total, missing;
	bool arrived[MAX_FRAGMENTS];
	char *body;
};

bool sluice_flow_send_fragments(struct flow *flow, struct flow_route *route,
				struct flow_packet *packet, const char *datagram)
{
	size_t header_len = flow_header_len(route);
	size_t total = ((const struct sluice_wire_packet *)datagram)->len - header_len;
	size_t count = (total + SLUICE_FRAGMENT_BYTES - 1) / SLUICE_FRAGMENT_BYTES;
	struct sluice_wire_fragment *fragment = (void *)(flow->scratch + header_len);
	struct sluice_wire_packet *header = memcpy(flow->scratch, datagram, header_len);

	header->kind = SLUICE_PACKET_FRAGMENT;
	for (; packet->fragments_sent < count; packet->fragments_sent++) {
		/*
		 * Each transmission starts elsewhere, since a queue that overflows drops the last.
		 */
		size_t index =
			(sluice_hash(packet->order) + (size_t)packet->fragments_sent) % count;
		size_t at = index * SLUICE_FRAGMENT_BYTES,
		       len = sluice_min(total - at, SLUICE_FRAGMENT_BYTES);

		*fragment = (struct sluice_wire_fragment){ index, total };
		memcpy(fragment + 1, datagram + header_len + at, len);
		header->len = header_len + sizeof(*fragment) + len;
		if (!flow_send_packet(flow, route, header->len, false))
			return false;
	}
	return true;
}

static char *take_body(struct flow_group *group, struct partial *partial)
{
	char *body = partial->body;

	sluice_list_remove(&partial->link);
	group->partial_count--;
	free(partial);
	return body;
}

void sluice_flow_drop_fragments(struct flow_group *group, bool all)
{
	struct partial *partial;

	sluice_list_for_each_safe(&group->partials, partial, link) {
		if (all || partial->route->err ||
		    sluice_before(partial->seq, partial->route->next_expected))
			free(take_body(group, partial));
	}
}

/* The packet that its route needs next is always taken, or a full list could stop all progress. */
static struct partial *find_partial(struct flow_group *group, const struct flow_route *route,
				    uint32_t seq, uint16_t total)
{
	struct partial *partial;

	sluice_list_for_each(&group->partials, partial, link) {
		if (partial->route == route && partial->seq == seq)
			return partial->total == total ? partial : NULL;
	}
	if (group->partial_count >= MAX_PARTIALS && seq != route->next_expected)
		return NULL;
	partial = malloc(sizeof(*partial));
	if (!partial)
		return NULL;
	*partial = (struct partial){
		.route = route, .seq = seq, .total = total, .missing = total, .body = malloc(total)
	};
	if (!partial->body) {
		free(partial);
		return NULL;
	}
	sluice_list_append(&group->partials, &partial->link);
	group->partial_count++;
	return partial;
}

char *sluice_flow_reassemble(struct flow_route *route, uint32_t seq, const char *fragment,
			     size_t *len)
{
	struct sluice_wire_fragment header = { 0 };
	struct flow *flow = flow_of(route);
	struct partial *partial;
	size_t at, piece;

	memcpy(&header, fragment, sluice_min(*len, sizeof(header)));
	at = (size_t)header.index * SLUICE_FRAGMENT_BYTES;
	piece = sluice_min(header.total - at, SLUICE_FRAGMENT_BYTES);
	if (at >= header.total || *len != sizeof(header) + piece) {
		flow_counters(flow)->malformed++;
		return NULL;
	}
	if (seq - route->next_expected >= SLUICE_MAX_WINDOW) {
		sluice_flow_want(route, WANTS_ACK);
		return NULL;
	}
	partial = find_partial(flow->group, route, seq, header.total);
	if (!partial || partial->arrived[header.index])
		return NULL;
	memcpy(partial->body + at, fragment + sizeof(header), piece);
	partial->arrived[header.index] = true;
	partial->missing -= piece;
	*len = header.total;
	return partial->missing ? NULL : take_body(flow->group, partial);
}
