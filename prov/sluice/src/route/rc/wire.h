/* The control messages that two RC lanes exchange over their route. See docs/rdma.md. */
#pragma once

#include "base/compiler.h"

enum sluice_rc_control_type {
	SLUICE_RC_ASK = 1,
	SLUICE_RC_HELLO,
	SLUICE_RC_READY,
	SLUICE_RC_RESET,
	SLUICE_RC_EVICT, /* a RESET that is no failure */
	SLUICE_RC_COSTS,
	SLUICE_RC_PING, /* means nothing, but the route must deliver it */
};

/* Every message but these two is its type alone. */
struct SLUICE_PACKED sluice_rc_hello {
	uint8_t type;
	uint8_t reads; /* RDMA reads that the sender's queue pair can serve at once */
	uint16_t zero;
	uint32_t qpn, psn;
	uint32_t ring_key;
	uint64_t ring; /* the address of the sender's message ring, or 0 if it has none */
};
static_assert(sizeof(struct sluice_rc_hello) == 24, "wire size");

/* What the sender has measured of its device. */
struct SLUICE_PACKED sluice_rc_measured {
	uint8_t type, zero;
	uint16_t ps_per_byte;
	uint32_t round_trip_ns;
};
static_assert(sizeof(struct sluice_rc_measured) == 8, "wire size");

/*
 * A ring takes writes of whole datagrams. Each starts on a line, and at 0 if little room is left.
 */
#define SLUICE_RC_RING_BYTES (88 * SLUICE_KIB)
#define SLUICE_RC_RING_LINE 64
#define SLUICE_RC_LONGEST_DATAGRAM (4 * SLUICE_KIB)
/* Writes that may be unreported, since each uses up a receive. */
#define SLUICE_RC_RING_WRITES 48

/*
 * The immediate data of such a write. The counts wrap, and are of the ring in the other direction.
 */
union sluice_rc_immediate {
	struct {
		uint32_t len : 15;
		uint32_t freed_lines : 11;
		uint32_t freed_writes : 6;
	};
	uint32_t word;
};
