/* The control messages that two RC lanes exchange over their route. See docs/rdma.md. */
#pragma once

#include "base/compiler.h"

enum sluice_rc_control_type {
	SLUICE_RC_ASK = 1,
	SLUICE_RC_HELLO,
	SLUICE_RC_READY,
	SLUICE_RC_RESET,
	SLUICE_RC_EVICT, /* a RESET that is no failure */
};

/* Every other message is its type alone. */
struct SLUICE_PACKED sluice_rc_hello {
	uint8_t type;
	uint8_t reads; /* RDMA reads that the sender's queue pair can serve at once */
	uint16_t zero;
	uint32_t qpn, psn;
};
static_assert(sizeof(struct sluice_rc_hello) == 12, "wire size");
