/*
 * sluice's extension to libfabric: describe non-contiguous data once, then send, receive, read or
 * write it without packing. See fi_sluice_layout(3).
 */
#ifndef FI_EXT_SLUICE_H
#define FI_EXT_SLUICE_H

#include <rdma/fabric.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Give this name and a domain to fi_open_ops() for a struct fi_sluice_layout_ops. */
#define FI_SLUICE_LAYOUT_OPS "sluice_layout_v1"

#define FI_SLUICE_LAYOUT_MAX_DEPTH 8

/* Where some bytes lie, relative to a buffer's address, and their order in a message. */
struct fi_sluice_layout;

/* `len` bytes at `offset`; or, if `inner` is set, that layout moved by `offset`. */
struct fi_sluice_part {
	ptrdiff_t offset;
	size_t len;
	struct fi_sluice_layout *inner;
};

struct fi_sluice_layout_attr {
	size_t len;	     /* bytes of data */
	size_t blocks;	     /* unbroken runs, at most */
	ptrdiff_t low, high; /* every byte lies in [low, high) */
};

struct fi_sluice_msg {
	void *buf;
	struct fi_sluice_layout *layout;
	fi_addr_t addr;
	uint64_t tag, ignore; /* with FI_TAGGED */
	uint64_t data;	      /* with FI_REMOTE_CQ_DATA */
	void *context;
};

struct fi_sluice_msg_rma {
	void *buf;
	struct fi_sluice_layout *layout; /* NULL is contiguous, as long as remote_layout */
	fi_addr_t addr;
	uint64_t remote_addr, key;
	struct fi_sluice_layout *remote_layout; /* NULL is contiguous, as long as layout */
	uint64_t data;				/* with FI_REMOTE_CQ_DATA */
	void *context;
};

/* Nanoseconds that this process has spent on non-contiguous data. */
struct fi_sluice_layout_times {
	uint64_t serialize_ns; /* describing layouts to a peer, the kernel or the NIC */
	uint64_t register_ns;  /* finding or making registrations and indirect keys */
	uint64_t pack_ns;      /* packing and unpacking */
};

/* Each returns 0 or a negative fi_errno(3) value. */
struct fi_sluice_layout_ops {
	size_t size;

	/* `count` times `part`, each `stride` bytes after the one before. */
	int (*strided)(const struct fi_sluice_part *part, size_t count, ptrdiff_t stride,
		       struct fi_sluice_layout **layout);
	/* `parts`, in the order given. */
	int (*indexed)(const struct fi_sluice_part *parts, size_t count,
		       struct fi_sluice_layout **layout);
	int (*query)(const struct fi_sluice_layout *layout, struct fi_sluice_layout_attr *attr);
	/* Outer layouts and transfers in flight keep what they need of it. */
	int (*close)(struct fi_sluice_layout *layout);

	/* As fi_sendmsg() and fi_recvmsg(); with FI_TAGGED, as fi_tsendmsg() and fi_trecvmsg(). */
	ssize_t (*send)(struct fid_ep *ep, const struct fi_sluice_msg *msg, uint64_t flags);
	ssize_t (*recv)(struct fid_ep *ep, const struct fi_sluice_msg *msg, uint64_t flags);
	/* As fi_readmsg() and fi_writemsg(). */
	ssize_t (*read)(struct fid_ep *ep, const struct fi_sluice_msg_rma *msg, uint64_t flags);
	ssize_t (*write)(struct fid_ep *ep, const struct fi_sluice_msg_rma *msg, uint64_t flags);

	/* Timing slows transfers a little, so it is off until started. Stopping gives the sums. */
	int (*start_timing)(void);
	int (*stop_timing)(struct fi_sluice_layout_times *times);
};

#ifdef __cplusplus
}
#endif

#endif
