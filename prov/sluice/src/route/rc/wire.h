/* The control messages that two lanes exchange over their datagram route. See docs/rdma.md. */
#pragma once

#include "base/compiler.h"

/* A chunk is at most this long, and a pair has at most this many offered and not released. */
#define SLUICE_RC_CHUNK ((uint32_t)(64 * SLUICE_KIB))
#define SLUICE_RC_WINDOW 8

enum sluice_rc_control_type {
	SLUICE_RC_ASK = 1,
	SLUICE_RC_HELLO,
	SLUICE_RC_READY,
	SLUICE_RC_OFFER,
	SLUICE_RC_RELEASE,
	SLUICE_RC_RESET,
};

/* ASK and READY are the type alone. */
struct SLUICE_PACKED sluice_rc_hello {
	uint8_t type;
	uint8_t reads; /* RDMA reads that the sender's queue pair can serve at once */
	uint16_t zero;
	uint32_t qpn, psn;
	uint32_t shared_bounce_key;
	uint64_t shared_bounce;
};
static_assert(sizeof(struct sluice_rc_hello) == 24, "wire size");

/* Consecutive bytes of one bulk, in chunks that are full but for the last. */
struct SLUICE_PACKED sluice_rc_offer {
	uint8_t type;
	uint8_t zero[3];
	uint32_t name;
	uint64_t offset;
	uint32_t len;
	uint8_t slots[SLUICE_RC_WINDOW]; /* the shared bounce buffer of each chunk */
};
static_assert(sizeof(struct sluice_rc_offer) == 28, "wire size");

/* RELEASE and RESET. */
struct SLUICE_PACKED sluice_rc_receipt {
	uint8_t type;
	uint8_t zero[3];
	uint32_t landed; /* chunks since the pair was made */
};
static_assert(sizeof(struct sluice_rc_receipt) == 8, "wire size");

union sluice_rc_control {
	uint8_t type;
	struct sluice_rc_hello hello;
	struct sluice_rc_offer offer;
	struct sluice_rc_receipt receipt;
};
