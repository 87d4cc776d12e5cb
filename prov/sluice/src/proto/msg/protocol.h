/* The six protocols for a message that does not go in one envelope. */
#pragma once

#include "proto/choose/choose.h"
#include "proto/msg/internal.h"

/* A long send, while its protocol is chosen and started. */
struct sluice_long_send {
	struct sluice_op *op;
	struct sluice_cost_inputs inputs;
	struct sluice_wire_rts rts;
	struct sluice_wire_rtr rtr; /* if inputs.invited */
};

struct sluice_protocol_ops {
	/*
	 * Sends the RTS with sluice_send_rts() and begins the transfer. Returns -FI_EAGAIN, after
	 * correcting `inputs`, to have another protocol chosen, or -FI_EBUSY to ask for progress
	 * and a retry. On any error nothing was sent.
	 */
	int (*send)(struct sluice_long_send *send);
	/* A receive has matched: remote_id is set, and wire_len is what fits its buffer. */
	void (*accept)(struct sluice_op *op, const struct sluice_wire_rts *rts);
};

extern const struct sluice_protocol_ops sluice_eager, sluice_hybrid, sluice_stream, sluice_read,
	sluice_write, sluice_invite;
extern const struct sluice_protocol_ops *const sluice_protocols[SLUICE_PROTOCOLS];

/* Returns 0, -FI_ENOMEM, or -FI_EBUSY if the route refuses a send that completes. */
int sluice_send_rts(struct sluice_long_send *send, enum sluice_protocol protocol,
		    unsigned int commit_flags);
/* The steps of the eager protocol, which an invite without a key shares. */
int sluice_eager_send_as(struct sluice_long_send *send, enum sluice_protocol protocol);
/* Reads the payload if the RTS has a key, and otherwise sends a CTS. */
void sluice_read_accept(struct sluice_op *op, const struct sluice_wire_rts *rts);
