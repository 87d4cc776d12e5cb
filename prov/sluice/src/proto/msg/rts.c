/* Sends the RTS with which every protocol begins. */
#include "proto/msg/protocol.h"

int sluice_send_rts(struct sluice_long_send *send, enum sluice_protocol protocol,
		    unsigned int commit_flags)
{
	const struct sluice_wire_message *message = &send->rts.message;
	bool asks = message->flags & SLUICE_WIRE_ASK;
	struct sluice_op *op = send->op;
	struct sluice_route *route = op->peer->route;
	struct sluice_wire_rts *rts = route->ops->reserve(route, sizeof(*rts));

	if (!rts)
		return -FI_ENOMEM;
	*rts = send->rts;
	rts->protocol = protocol;
	if (op->exposure.path) {
		rts->message.flags |= SLUICE_WIRE_KEY;
		rts->key = op->exposure.key;
	}
	if (!route->ops->commit(route, sizeof(*rts), commit_flags))
		return -FI_EBUSY;
	sluice_send_set_state(op, SLUICE_SEND_AWAITING_ANSWER);
	op->peer->asked_for_budget |= asks;
	sluice_send_count(sluice_counters_of(op->engine), op->peer,
			  message->flags & SLUICE_WIRE_TAGGED, message->tag, op->layout.len);
	return 0;
}
