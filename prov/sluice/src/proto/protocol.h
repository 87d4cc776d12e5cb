/* The six protocols for a message, and the choice among them. */
#pragma once

#include "proto/internal.h"

#define SLUICE_IMPOSSIBLE UINT64_MAX

/* Programs that send before they receive count on this much being buffered, as every MPI does. */
#define SLUICE_ALWAYS_BUFFERED (16 * SLUICE_KIB)

/* The inputs to the choice of a protocol. */
struct sluice_case {
	const struct sluice_costs *costs;
	uint64_t len;
	uint64_t room;	  /* bytes that can leave without the receiver's help */
	uint64_t late_ns; /* from the send's post to the receive's */
	uint64_t sender_away_ns, receiver_away_ns; /* from each side's post until it waits */
	uint64_t blocks_ns; /* what a non-contiguous send buffer adds to a one-sided copy */
	bool budgeted;	    /* the budget covers the payload */
	bool may_copy;	    /* the send may complete early by copying its buffer */
	bool exposable;	    /* the sender's buffer can be read by the peer, as far as is known */
	bool invited, invited_to_write;
};

/* A long send, while its protocol is chosen and started. */
struct sluice_departure {
	struct sluice_op *op;
	struct sluice_case known;
	struct sluice_wire_rts rts;
	struct sluice_wire_rtr invite; /* if known.invited */
};

struct sluice_protocol_ops {
	/* Nanoseconds that the two sides would spend on the message, as sluice_cost() adds them. */
	uint64_t (*cost)(const struct sluice_case *known);
	/*
	 * Sends the RTS with sluice_send_rts() and begins the transfer. Returns -FI_EAGAIN, after
	 * correcting `known`, to have another protocol chosen, or -FI_EBUSY to ask for progress and
	 * a retry. On any error nothing was sent.
	 */
	int (*send)(struct sluice_departure *departure);
	/* A receive has matched: remote_id is set, and wire_len is what fits its buffer. */
	void (*accept)(struct sluice_op *op, const struct sluice_wire_rts *rts);
};

extern const struct sluice_protocol_ops sluice_eager, sluice_hybrid, sluice_stream, sluice_read,
	sluice_write, sluice_invite;
extern const struct sluice_protocol_ops *const sluice_protocols[SLUICE_PROTOCOLS];

/* What FI_SLUICE_PROTOCOL, or else the profile, asks for a message to or from the peer. */
int sluice_choose_forced(const struct sluice_peer *peer, bool sending, uint64_t tag, uint64_t len);

/* `forced` is an enum sluice_protocol, used where it can apply, or SLUICE_UNSET. */
enum sluice_protocol sluice_choose(const struct sluice_case *known, int forced);

/* Returns 0, -FI_ENOMEM, or -FI_EBUSY if the route refuses a send that completes. */
int sluice_send_rts(struct sluice_departure *departure, enum sluice_protocol protocol,
		    unsigned int commit_flags);
/* The steps of the eager protocol, which an invite without a key shares. */
int sluice_eager_send_as(struct sluice_departure *departure, enum sluice_protocol protocol);
uint64_t sluice_eager_push_cost(const struct sluice_case *known);
/* Reads the payload if the RTS has a key, and otherwise sends a CTS. */
void sluice_read_accept(struct sluice_op *op, const struct sluice_wire_rts *rts);

/* The parts that costs are made of. */

#define SLUICE_MEMCPY_PS_PER_BYTE 70

static inline uint64_t sluice_memcpy_ns(const struct sluice_case *known)
{
	return known->len *
	       sluice_max(known->costs->memcpy_ps_per_byte, SLUICE_MEMCPY_PS_PER_BYTE) / 1000;
}

static inline uint64_t sluice_bulk_ns(const struct sluice_case *known)
{
	return known->len * known->costs->bulk_ps_per_byte / 1000;
}

static inline uint64_t sluice_one_sided_ns(const struct sluice_case *known)
{
	return known->costs->copy_setup_ns + known->blocks_ns +
	       known->len * known->costs->copy_ps_per_byte / 1000;
}

static inline bool sluice_rma_copy_pays(const struct sluice_case *known)
{
	return known->len > SLUICE_ALWAYS_BUFFERED &&
	       sluice_one_sided_ns(known) + known->costs->latency_ns < sluice_bulk_ns(known);
}

/* What a message costs one side: CPU time, and the time until its part is over. */
struct sluice_effort {
	uint64_t work_ns, elapsed_ns;
};

uint64_t sluice_cost(const struct sluice_case *known, struct sluice_effort sender,
		     struct sluice_effort receiver);

/* How long an RTS waits for its answer: a receiver that came first may be computing. */
static inline uint64_t sluice_answer_delay_ns(const struct sluice_case *known)
{
	return known->late_ns ? known->late_ns : known->receiver_away_ns;
}

/* learn.c */

/*
 * A long operation of this kind was just posted: time how long the application computes before it
 * polls.
 */
void sluice_learn_posted(struct sluice_engine *engine, enum sluice_op_kind kind);
void sluice_learn_returned(struct sluice_engine *engine);
/* Starts timing a send. A receiver that is not late would answer within `expected_ns`. */
void sluice_learn_start(struct sluice_op *op, uint64_t expected_ns);
void sluice_learn_answered(struct sluice_op *op);
