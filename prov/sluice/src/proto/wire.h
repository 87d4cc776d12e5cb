/* The envelopes that protocols exchange; little-endian, unaligned. See docs/protocol.md. */
#pragma once

#include "route/path.h"

enum sluice_envelope_type {
	SLUICE_ENV_MESSAGE = 1,
	SLUICE_ENV_RTS,
	SLUICE_ENV_CTS,
	SLUICE_ENV_FIN,
	SLUICE_ENV_RTR,
	SLUICE_ENV_REVOKE,
	SLUICE_ENV_REVOKED,
	SLUICE_ENV_BUDGET,
	SLUICE_ENV_FETCH,
	SLUICE_ENV_WRITE,
	SLUICE_ENV_READ,
	SLUICE_ENV_ATOMIC,
	SLUICE_ENV_SHAPE,
	SLUICE_ENV_CHUNK,
	SLUICE_ENV_CHUNK_ACK,
	SLUICE_ENV_CONTROL,
	SLUICE_ENV_EXPORT,
	SLUICE_ENV_UNEXPORT,
	SLUICE_ENV_UNEXPORTED,
	SLUICE_ENV_TYPES
};

enum sluice_envelope_flags {
	SLUICE_WIRE_TAGGED = 1 << 0,
	SLUICE_WIRE_DATA = 1 << 1,    /* `data` is for the receiver's completion */
	SLUICE_WIRE_KEY = 1 << 2,     /* a one-sided copy is offered or under way */
	SLUICE_WIRE_STARVED = 1 << 3, /* the sender lacked the budget to send eagerly */
	SLUICE_WIRE_ASK =
		1 << 4, /* an RTS asks for budget, a BUDGET answers; RMA asks for EXPORT */
	SLUICE_WIRE_INLINE = 1 << 5, /* the payload is in the envelope; or after an RTS, a chunk */
	SLUICE_WIRE_SHARED = 1 << 6, /* the CTS is for a part, and the receiver reads the rest */
	SLUICE_WIRE_FLOOD = 1 << 7, /* with STARVED: the sender is running out of room for copies */
};

/* A bulk's name is the id of the sender's operation or, with this bit, of the receiver's. */
#define SLUICE_NAME_YOURS (1U << 31)

/* A payload up to this size counts as part of its envelope, and needs no budget. */
#define SLUICE_TINY 64
/* No sender's budget with one receiver grows beyond this. */
#define SLUICE_LARGEST_BUDGET (4 * SLUICE_MIB)

/* The whole payload follows. */
struct SLUICE_PACKED sluice_wire_message {
	uint8_t type, flags;
	uint64_t tag, data;
};
static_assert(sizeof(struct sluice_wire_message) == 18, "wire size");

struct SLUICE_PACKED sluice_wire_rts {
	struct sluice_wire_message message;
	uint8_t protocol;
	uint32_t id;
	uint32_t invite_id; /* the receive being written to, for an invite with a key */
	uint64_t len;
	struct sluice_key key;
};
static_assert(sizeof(struct sluice_wire_rts) == 62, "wire size");

struct SLUICE_PACKED sluice_wire_cts {
	uint8_t type, flags;
	uint32_t your_id, id;
	uint32_t away_ns; /* how long this receiver computes after it posts */
	uint32_t age_ns;  /* how long ago it posted this receive */
	uint64_t len;
	struct sluice_key key;
};
static_assert(sizeof(struct sluice_wire_cts) == 53, "wire size");

enum sluice_wire_status {
	SLUICE_WIRE_OK,
	SLUICE_WIRE_BAD_KEY,
	SLUICE_WIRE_BAD_RANGE,
	SLUICE_WIRE_DENIED,
	SLUICE_WIRE_PARTIAL /* results of a piece of an atomic operation, which goes on */
};

/* The sender of a FIN has finished with `your_id`. The result of a read or an atomic may follow. */
struct SLUICE_PACKED sluice_wire_fin {
	uint8_t type, status;
	uint32_t your_id;
	uint32_t away_ns, age_ns; /* as in a CTS */
};
static_assert(sizeof(struct sluice_wire_fin) == 14, "wire size");

struct SLUICE_PACKED sluice_wire_rtr {
	uint8_t type, flags;
	uint32_t id;
	uint32_t next_message; /* how many messages had arrived when the receive was posted */
	uint32_t away_ns;
	uint64_t tag, ignore, len;
	struct sluice_key key;
};
static_assert(sizeof(struct sluice_wire_rtr) == 65, "wire size");

enum sluice_chunk_flags {
	SLUICE_CHUNK_EARLY = 1 << 0,  /* sent before the CTS, so there may be no receive for it */
	SLUICE_CHUNK_LAST = 1 << 1,   /* of a batch: the sender waits for its answer */
	SLUICE_CHUNK_FAILED = 1 << 2, /* in a CHUNK_ACK: it has not landed */
};

/* Part of a bulk, which the receiver is to read from a bounce buffer and acknowledge. */
struct SLUICE_PACKED sluice_wire_chunk {
	uint8_t type, flags;
	uint32_t id, name, len;
	uint64_t offset;
	struct sluice_key key;
};
static_assert(sizeof(struct sluice_wire_chunk) == 49, "wire size");

/* Followed by a message for that lane. */
struct SLUICE_PACKED sluice_wire_control {
	uint8_t type, lane;
};

/* REVOKE and REVOKED name an RTR, and CHUNK_ACK a chunk; BUDGET gives bytes; FETCH carries 0. */
struct SLUICE_PACKED sluice_wire_word {
	uint8_t type, flags;
	uint32_t value;
};
static_assert(sizeof(struct sluice_wire_word) == 6, "wire size");

/* Followed by the bytes from `offset` of an encoded shape, which later envelopes name by number. */
struct SLUICE_PACKED sluice_wire_shape {
	uint8_t type, number;
	uint32_t len, offset;
};
static_assert(sizeof(struct sluice_wire_shape) == 10, "wire size");

#define SLUICE_RMA_IOV_LIMIT 4
/* Bytes that one atomic operation may cover, and one piece of it if it fetches its results. */
#define SLUICE_ATOMIC_LIMIT (256 * SLUICE_KIB)
#define SLUICE_ATOMIC_PIECE 768

struct SLUICE_PACKED sluice_wire_span {
	uint64_t addr, len, key;
};

/* Followed by `spans` spans, then a key, a payload, or the operands and compare values. */
struct SLUICE_PACKED sluice_wire_rma {
	uint8_t type, flags, spans;
	uint8_t form, datatype, op; /* of an atomic operation */
	uint8_t shape;		    /* 0, or the number of a shape whose extent is the only span */
	uint32_t id;
	uint64_t data;
	uint32_t offset; /* of this piece of an atomic operation, within its spans */
	uint16_t piece;	 /* its length */
};
static_assert(sizeof(struct sluice_wire_rma) == 25, "wire size");
static_assert(sizeof(struct sluice_wire_rma) +
			      SLUICE_RMA_IOV_LIMIT * sizeof(struct sluice_wire_span) +
			      SLUICE_ATOMIC_PIECE <=
		      SLUICE_MIN_ENVELOPE,
	      "a piece of an atomic operation is one envelope, which keeps it in order");

/* A region that the peer may reach by itself. UNEXPORT and UNEXPORTED end with `region`. */
struct SLUICE_PACKED sluice_wire_export {
	uint8_t type;
	uint64_t region; /* its key */
	uint64_t start, len;
	uint8_t readable, writable;
	struct sluice_key key;
	struct sluice_guard guard;
};
static_assert(sizeof(struct sluice_wire_export) == 74, "wire size");
#define SLUICE_WIRE_UNEXPORT_LEN offsetof(struct sluice_wire_export, start)
