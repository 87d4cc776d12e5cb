/*
 * What an endpoint shares: one sealed, sparse memfd that holds a header, the pages that it lends
 * out for bulk, and rings. See docs/protocol.md.
 */
#pragma once

#include <stdatomic.h>
#include <sys/uio.h>

#include "base/addr.h"

/* Rings in a segment, and bits in its doorbell. */
#define SHM_MAX_PEERS 4096
#define SHM_LINE SLUICE_CACHE_LINE
/* Neighbouring lines are fetched together, so what two sides write is kept this far apart. */
#define SHM_APART 128
#define SHM_PAGE 4096
#define SHM_PAGES 192
/* What one reader may hold, and the first rings, are backed at once: first contact would wait. */
#define SHM_FIRST_PAGES (SHM_PAGES * 2 / 3)
#define SHM_FIRST_RINGS 4

#define SHM_PAGES_OFFSET SHM_PAGE
/* Large rings that the owner lends to the routes that outgrow their own. */
#define SHM_SPARE_RINGS 8
#define SHM_SPARES_OFFSET (SHM_PAGES_OFFSET + SHM_PAGES * SHM_PAGE)
#define SHM_RINGS_OFFSET (SHM_SPARES_OFFSET + SHM_SPARE_RINGS * SHM_LARGEST_RING)
#define SHM_SMALLEST_RING (4 * SLUICE_KIB)
#define SHM_LARGEST_RING (32 * SLUICE_KIB)
/* The first peers are likely the busiest, and 191 rings stay within 1 MiB. */
#define SHM_LARGE_RINGS 7
#define SHM_SEGMENT_BYTES (SHM_RINGS_OFFSET + SHM_MAX_PEERS * SHM_SMALLEST_RING + SLUICE_MIB)
/*
 * Peers map this much of a segment in one call: its header, its pages and its large rings. A small
 * ring gets a mapping of its own, since the others' rings would cost each peer page tables.
 */
#define SHM_MAPPED_BYTES shm_ring_offset(SHM_LARGE_RINGS)

/* The low bits of an address's shm_name are the number of the segment's descriptor, if it fits. */
#define SHM_NAME_FD_BITS 10
#define SHM_NAME_NO_FD ((1 << SHM_NAME_FD_BITS) - 1)

#define SHM_EXPORTS 384

/* The doorbell bit that announces hellos. No ring has it. */
#define SHM_HELLO_BIT 0

/* Not a bool, which must never be read with another value than 0 or 1. */
typedef atomic_uchar shm_flag;

/* What an endpoint is to be woken for. */
enum shm_armed {
	SHM_WOKEN, /* nothing more, since a wake-up is on its way */
	SHM_ARMED_FOR_WAITERS,
	SHM_ARMED_FOR_RECORDS
};

/* Written once, before any peer has the address. */
struct shm_owner {
	uint64_t incarnation;
	uint64_t net_namespace; /* an inode number, or 0 if unknown */
	uint64_t cookie_at; /* where the owner keeps its incarnation, to test cross-memory attach */
};

struct shm_header {
	/* Bit i of `summary` says that doorbell[i] may have a bit set, for a ring with records. */
	_Alignas(SHM_APART) _Atomic uint64_t summary;
	shm_flag armed; /* enum shm_armed; whoever clears it sends a wake-up */
	_Alignas(SHM_APART) _Atomic uint64_t doorbell[SHM_MAX_PEERS / 64];
	_Alignas(SHM_APART) atomic_uint heartbeat;
	shm_flag closed;
	shm_flag copying; /* the owner is in a long copy, and needs no wake-up */
	_Alignas(SHM_APART) struct shm_owner owner;
	/* By ring number. The owner frees a claimed ring once its peer has exited. */
	_Alignas(SHM_APART) _Atomic uint64_t claimed[SHM_MAX_PEERS / 64];
	_Atomic uint64_t hellos[SHM_MAX_PEERS / 64]; /* rings that the owner has yet to read from */
	/* While the owner has exports: when its application last polled, as a heartbeat. */
	_Alignas(SHM_APART) atomic_uint polled;
	/* The guard of each export, which changes when the export ends. */
	_Alignas(SHM_APART) atomic_uint exports[SHM_EXPORTS];
};
static_assert(sizeof(struct shm_header) <= SHM_PAGES_OFFSET, "the header has one page");

/* Comes with the memfd over the reader's socket. */
struct shm_hello {
	struct sluice_addr from;
	uint64_t to;
	uint32_t ring_offset,
		ring_bytes; /* in the memfd; 0 if the ring is in the reader's segment */
};

/*
 * A spare ring does not use `can_ring`, `accessing`, `accessed`, `closed` and `heartbeat`, which
 * stay in the home ring.
 */
struct shm_ring {
	/* Read at each send, and seldom written. */
	_Alignas(SHM_APART)
		atomic_uint doorbell; /* the reader's bit plus 1; 0 while it watches the ring */
	shm_flag can_ring;	      /* the writer has mapped the reader's doorbell */
	shm_flag closed;	      /* the writer has closed, or given the reader up */
	struct sluice_addr writer;    /* set only in a ring of the reader's segment */
	atomic_uint accessing; /* 0, or 1 plus the reader's export that the writer is copying */
	uint64_t reader;       /* of a spare ring: the incarnation that it is lent for */
	/*
	 * The bytes of that export, as the writer's system call reads them. A reader that gives the
	 * writer up empties this, so a writer that was stopped before the call copies nothing.
	 */
	struct iovec accessed;
	/* Mostly written by the reader. */
	_Alignas(SHM_APART) atomic_uint consumed; /* lines */
	union { /* set by a writer that needs the reader to move on */
		struct {
			shm_flag writer_blocked; /* wake the writer if it writes no more */
			shm_flag writer_asleep;	 /* wake the writer at once */
		};
		_Atomic uint16_t writer_waits;
	};
	atomic_uint reading_ps; /* the reader's time per byte, in the last timed piece */
	atomic_uint heartbeat;	/* the reader's, for a writer that lacks its header */
	_Alignas(SHM_APART) char lines[][SHM_LINE];
};

enum shm_record_type {
	SHM_ENVELOPE = 1,
	SHM_BULK,	/* struct shm_bulk, then its payload */
	SHM_BULK_PAGES, /* struct shm_bulk, with the payload in lent pages */
	SHM_WRAP,	/* fills the ring's end */
	SHM_MOVE,	/* one byte: the spare ring in which the next records are, or SHM_HOME */
};

#define SHM_HOME UINT8_MAX

/*
 * The first word of a record's first line, written last. The reader zeroes the first word of its
 * other lines, so a line starts with 0 or with a tag of this lap or the last.
 */
union shm_tag {
	struct {
		uint16_t len;
		uint8_t type, lap;
	};
	uint32_t word;
};

struct SLUICE_PACKED shm_bulk {
	uint32_t name;
	uint64_t offset;
	uint32_t first_page, len; /* of SHM_BULK_PAGES */
};

static inline uint32_t shm_ring_offset(uint32_t number)
{
	uint32_t large = sluice_min(number, SHM_LARGE_RINGS);

	return SHM_RINGS_OFFSET + large * SHM_LARGEST_RING + (number - large) * SHM_SMALLEST_RING;
}

static inline uint32_t shm_spare_offset(uint32_t number)
{
	return SHM_SPARES_OFFSET + number * SHM_LARGEST_RING;
}

static inline uint32_t shm_ring_bytes(uint32_t number)
{
	return shm_ring_offset(number + 1) - shm_ring_offset(number);
}

static inline uint32_t shm_ring_lines(size_t ring_bytes)
{
	return (ring_bytes - sizeof(struct shm_ring)) / SHM_LINE;
}

static inline uint32_t shm_record_lines(size_t len)
{
	return (sizeof(union shm_tag) + len + SHM_LINE - 1) / SHM_LINE;
}

static inline _Atomic uint32_t *shm_tag_at(struct shm_ring *ring, uint32_t line)
{
	return (_Atomic uint32_t *)ring->lines[line];
}

static inline char *shm_body_at(struct shm_ring *ring, uint32_t line)
{
	return ring->lines[line] + sizeof(union shm_tag);
}
