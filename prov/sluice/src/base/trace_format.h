/* A trace file: a struct sluice_status, then these records. Keep in step with docs/tracing.md. */
#pragma once

#include "base/status.h"

#define SLUICE_TRACE_SUFFIX ".trace"
#define SLUICE_TRACE_PEERS (1 << 24)
#define SLUICE_TRACE_MAX_LEN (((uint64_t)1 << 40) - 1)
#define SLUICE_TRACE_CALL_UNIT_NS 16
#define SLUICE_TRACE_MAX_CALL ((1 << 22) - 1)

enum sluice_record_kind {
	SLUICE_RECORD_SEND = 1,
	SLUICE_RECORD_RECV,
	SLUICE_RECORD_PEER,
};

/* One send or receive. Events are written in order of completion. */
struct sluice_event {
	uint32_t kind : 3;
	uint32_t protocol : 3;	 /* of a send */
	uint32_t confirmed : 1;	 /* a send that had to wait until the peer had it */
	uint32_t any_source : 1; /* of a receive */
	uint32_t peer : 24;
	uint32_t number; /* among the messages from this sender to this receiver */
	uint64_t len : 40;
	uint64_t call : 24; /* time inside the posting call, in SLUICE_TRACE_CALL_UNIT_NS */
	uint64_t tag;
	uint64_t post_ns;
	uint64_t wait_ns; /* when the polling that collected it began; 0 if there was none */
	uint64_t done_ns;
};

/* What the route to a peer said it costs. */
struct sluice_trace_costs {
	uint32_t latency_ns;
	uint32_t bulk_ps_per_byte;
	uint32_t copy_ps_per_byte; /* 0 where there is no one-sided copy */
	uint32_t copy_setup_ns;
	uint32_t room; /* bytes that can leave without the peer's help */
	uint8_t link;  /* enum sluice_link_kind; 0 for the endpoint itself */
	uint8_t offloaded;
	uint8_t slows_rewriting;
	uint8_t padding;
};

/* Defines the next peer number, or updates the costs of an earlier one. */
struct sluice_trace_peer {
	uint32_t kind : 3;
	uint32_t padding : 5;
	uint32_t peer : 24;
	int32_t rank;
	uint64_t id;
	struct sluice_trace_costs costs;
	uint64_t reserved;
};

union sluice_record {
	struct sluice_event event;
	struct sluice_trace_peer peer;
};
static_assert(sizeof(struct sluice_event) == 48 && sizeof(struct sluice_trace_peer) == 48,
	      "file format");
