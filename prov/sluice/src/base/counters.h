/* What an endpoint counts. The names are public: FI_SLUICE_STATS prints them. */
#pragma once

#include "base/compiler.h"

#define SLUICE_COUNTERS(X)                                                                  \
	X(sends) /* messages sent */                                                        \
	X(send_bytes)                                                                       \
	X(recvs) /* messages received */                                                    \
	X(recv_bytes)                                                                       \
	X(unexpected)	   /* messages that arrived before their receive */                 \
	X(unexpected_peak) /* most bytes of payload held for them */                        \
	X(eager)	   /* sends by protocol */                                          \
	X(hybrid)                                                                           \
	X(stream)                                                                           \
	X(read)                                                                             \
	X(write)                                                                            \
	X(invite)                                                                           \
	X(invites_wasted)                                                                   \
	X(layout_pack) /* non-contiguous buffers, by scheme */                              \
	X(layout_pipeline)                                                                  \
	X(layout_sgl)                                                                       \
	X(layout_umr)                                                                       \
	X(layouts_described) /* to a peer */                                                \
	X(rma_writes)                                                                       \
	X(rma_reads)                                                                        \
	X(atomics)                                                                          \
	X(shm_peers) /* peers sent to, by route */                                          \
	X(verbs_peers)                                                                      \
	X(udp_peers)                                                                        \
	X(dead_peers)                                                                       \
	X(packets_sent)                                                                     \
	X(packets_received)                                                                 \
	X(acks)                                                                             \
	X(probes)                                                                           \
	X(retransmits)                                                                      \
	X(duplicates)                                                                       \
	X(strays) /* packets for another endpoint, or from an unknown one */                \
	X(malformed)                                                                        \
	X(source_drops)	 /* sends that the driver reported as dropped */                    \
	X(credit_stalls) /* times that sending waited for transmit credit */                \
	X(window_stalls) /* times that it waited for the receiver or the network */         \
	X(cma_bytes)	 /* moved by cross-memory attach */                                 \
	X(rc_pairs)                                                                         \
	X(rc_bytes)                                                                         \
	X(rc_errors)                                                                        \
	X(registrations)                                                                    \
	X(cache_hits)                                                                       \
	X(cache_misses)                                                                     \
	X(pinned_bytes) /* the endpoint's own buffers, now */                               \
	X(rma_write_bytes)                                                                  \
	X(rma_read_bytes)                                                                   \
	X(atomic_bytes)                                                                     \
	X(rma_served) /* peers' writes, reads and atomics on our memory */                  \
	X(rma_served_bytes)                                                                 \
	X(link_moves)	   /* times that a peer's traffic went to another link */           \
	X(rc_packets)	   /* those of packets_sent that went by RC, and took no UD slot */ \
	X(rma_direct)	   /* reads and writes that the target took no part in */           \
	X(displaced_peers) /* those whose traffic is off its preferred link, now */         \
	X(stripes)	   /* one-sided copies that were divided among rails */             \
	X(single_use_pins)

struct sluice_counters {
#define X(name) uint64_t name;
	SLUICE_COUNTERS(X)
#undef X
};
