/* The datagrams of a flow; little-endian, unaligned. See docs/protocol.md. */
#pragma once

#include "base/addr.h"

enum sluice_packet_kind {
	SLUICE_PACKET_DATA = 1, /* records follow */
	SLUICE_PACKET_ACK,	/* a bitmap may follow: bit i says that ack + i has arrived */
	SLUICE_PACKET_PROBE,
	SLUICE_PACKET_BYE,
	SLUICE_PACKET_ECHO, /* tests a link; it comes back on that link with ANSWER; rails follow */
	SLUICE_PACKET_FRAGMENT, /* part of a DATA packet that was cut for a larger MTU */
	SLUICE_PACKET_KINDS
};

enum sluice_packet_flags {
	SLUICE_PACKET_HELLO = 1 << 0, /* the sender's address comes before the body */
	SLUICE_PACKET_ACK_NOW = 1 << 1,
	SLUICE_PACKET_ACK_SOON = 1 << 2,  /* unless a reply piggybacks the ACK first */
	SLUICE_PACKET_ANSWER = 1 << 3,	  /* to the probe that `seq` names, or to a BYE */
	SLUICE_PACKET_DUPLICATE = 1 << 4, /* a duplicate arrived: a resend was needless */
	SLUICE_PACKET_AWAY = 1 << 5,	  /* sent by the progress thread: no RTT sample */
	SLUICE_PACKET_CONGESTED =
		1 << 6, /* the sender is short of credit, so it is slow though awake */
	SLUICE_PACKET_CONNECTED = 1 << 7, /* of a PROBE: its answer may take the connection */
	SLUICE_PACKET_OVERFLOWED = 1
				   << 7, /* of an ACK: the sender's receive queue has overflowed */
};

struct SLUICE_PACKED sluice_wire_packet {
	union {
		struct {
			uint16_t len; /* of the whole datagram */
			uint8_t kind, flags;
		};
		uint32_t start;
	};
	uint32_t seq;	   /* of data; of a probe, its place among the transmissions */
	uint64_t to, from; /* incarnations */
	uint32_t ack;	   /* everything earlier has been delivered */
	union {
		struct {
			uint16_t allow;	  /* receive window: packets allowed from `ack` on */
			uint16_t backlog; /* demand: packets queued behind this one */
		};
		uint32_t windows;
	};
};
static_assert(sizeof(struct sluice_wire_packet) == 32, "wire size");

/* A record begins with 16 bits: an envelope's length, or this. */
#define SLUICE_RECORD_BULK 0x8000

/* The last record of its packet: the payload runs to the end. */
struct SLUICE_PACKED sluice_wire_bulk {
	uint16_t record;
	uint32_t name;
	uint64_t offset;
};
static_assert(sizeof(struct sluice_wire_bulk) == 14, "wire size");

/* The body of packet `seq` is cut into pieces of this size, which every link can carry. */
#define SLUICE_FRAGMENT_BYTES 896

struct SLUICE_PACKED sluice_wire_fragment {
	uint16_t index;
	uint16_t total; /* the length of the whole body */
};

/* No packet is further than this ahead of the receiver's `ack`. */
#define SLUICE_MAX_WINDOW 2048
