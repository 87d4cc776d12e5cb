/*
 * The chooser. Every choice of a protocol is made here, by the first of these that applies:
 * FI_SLUICE_PROTOCOL; a profile; the measured times of a layout that is reused (autotune.c); and
 * the cost of each protocol (model.c). The costs come from those of the peer's best path
 * (route/costs.h), and from how late each side has been (learn.c).
 */
#pragma once

#include "proto/choose/autotune.h"
#include "proto/core/peer.h"

#define SLUICE_IMPOSSIBLE UINT64_MAX

/* Programs that send before they receive count on this much being buffered, as every MPI does. */
#define SLUICE_ALWAYS_BUFFERED (16 * SLUICE_KIB)

/* The inputs to the choice of a protocol. */
struct sluice_cost_inputs {
	const struct sluice_costs *costs;
	uint64_t len;
	uint64_t room;	  /* bytes that can leave without the receiver's help */
	uint64_t late_ns; /* from the send's post to the receive's */
	uint64_t sender_away_ns, receiver_away_ns; /* from each side's post until it waits */
	uint64_t blocks_ns; /* what a non-contiguous send buffer adds to a one-sided copy */
	bool budgeted;	    /* the budget covers the payload */
	bool may_copy;	    /* the send may complete early by copying its buffer */
	bool exposable;	    /* the sender's buffer can be read by the peer, as far as is known */
	bool fans_out;	    /* it overlaps with long sends to many other peers */
	bool exchanges;	    /* the sender has a long receive to wait for too */
	bool invited, invited_to_write;
	enum sluice_way way; /* of a non-contiguous buffer, as measured */
};

/* choose.c */

/* What FI_SLUICE_PROTOCOL, or else the profile, asks for a message to or from the peer. */
int sluice_choose_forced(const struct sluice_peer *peer, bool sending, uint64_t tag, uint64_t len);
/*
 * `forced` is an enum sluice_protocol, used where it can apply, or SLUICE_UNSET. Takes out of
 * `inputs` the options that measurement has ruled out.
 */
enum sluice_protocol sluice_choose(struct sluice_cost_inputs *inputs, int forced);
/* Whether the payload of an RMA access should move by a one-sided copy. */
bool sluice_choose_rma_copy(const struct sluice_cost_inputs *inputs);
/* Whether a receiver should send an RTR. Sets `inputs` to the better kind of invite. */
bool sluice_choose_invite(struct sluice_cost_inputs *inputs);
/* Counts a use of the operation's layout, and returns the way that it should take. */
enum sluice_way sluice_choose_way(const struct sluice_op *op, size_t remote_blocks);

/* model.c */

/* Nanoseconds that the two sides would spend on the message, or SLUICE_IMPOSSIBLE. */
uint64_t sluice_protocol_cost(enum sluice_protocol protocol,
			      const struct sluice_cost_inputs *inputs);
/* Whether a write is quicker with the receiver copying half. */
bool sluice_sharing_pays(const struct sluice_cost_inputs *inputs);

/* The parts that costs are made of. */

#define SLUICE_MEMCPY_PS_PER_BYTE 70

static inline uint64_t sluice_memcpy_ns(const struct sluice_cost_inputs *inputs)
{
	return inputs->len *
	       sluice_max(inputs->costs->memcpy_ps_per_byte, SLUICE_MEMCPY_PS_PER_BYTE) / 1000;
}

static inline uint64_t sluice_bulk_ns(const struct sluice_cost_inputs *inputs)
{
	return inputs->len * inputs->costs->bulk_ps_per_byte / 1000;
}

static inline uint64_t sluice_one_sided_ns(const struct sluice_cost_inputs *inputs)
{
	return inputs->costs->copy_setup_ns + inputs->blocks_ns +
	       inputs->len * inputs->costs->copy_ps_per_byte / 1000;
}

/* How long an RTS waits for its answer: a receiver that came first may be computing. */
static inline uint64_t sluice_answer_delay_ns(const struct sluice_cost_inputs *inputs)
{
	return inputs->late_ns ? inputs->late_ns : inputs->receiver_away_ns;
}

/* learn.c */

/*
 * A long operation of this kind was just posted: time how long the application computes before it
 * polls.
 */
void sluice_learn_posted(struct sluice_engine *engine, enum sluice_op_kind kind);
/* Counts a long send to the peer. Returns whether it is one of a wide fan-out. */
bool sluice_learn_fan_out(const struct sluice_peer *peer);
/* A long receive is being posted. */
void sluice_learn_long_receive(struct sluice_op *op);
/*
 * Counts a long send that is active. Returns whether it is half of an exchange: a long receive was
 * posted for its peer, or one has just been posted for another and is not yet seen to be complete.
 */
bool sluice_learn_exchanges(struct sluice_peer *peer);
/* Counts a long send that might be copied. False if the copy would only slow a stream down. */
bool sluice_learn_copy_pays(const struct sluice_peer *peer, size_t len);
void sluice_learn_returned(struct sluice_engine *engine);
/* Starts timing a send. A receiver that is not late would answer within `expected_ns`. */
void sluice_learn_start(struct sluice_op *op, uint64_t expected_ns);
/* The route has delivered a send's bulk, which its receiver need not have matched. */
void sluice_learn_delivered(struct sluice_op *op);
/* A CTS or FIN has come from a receive that had been posted for `age_ns`. */
void sluice_learn_answered(struct sluice_op *op, uint32_t age_ns);
/* That age, at the receiver. */
uint32_t sluice_learn_age(const struct sluice_op *op);
