/* A job's libfabric endpoint, of the provider in FI_PROVIDER. Any error ends the job. */
#pragma once

#include <rdma/fi_domain.h>

#include "common/fabric.h"
#include "workers/job.h"

struct sluice_transfer {
	struct fi_context2 context;
	size_t len;
	bool is_receive, done;
};

struct sluice_endpoint {
	struct sluice_job *job;
	struct sluice_libfabric libfabric;
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep;
	fi_addr_t *peers; /* by rank */
};

/* Every rank calls both. It can then reach `count` ranks from `first` on, wrapping around. */
void sluice_endpoint_open(struct sluice_endpoint *endpoint, struct sluice_job *job, uint32_t first,
			  uint32_t count);
void sluice_endpoint_close(struct sluice_endpoint *endpoint);

void sluice_endpoint_send(struct sluice_endpoint *endpoint, struct sluice_transfer *transfer,
			  uint32_t rank, uint32_t tag, const void *buffer, size_t len);
/* The message must have exactly this length. Naming its sender lets sluice invite it. */
void sluice_endpoint_receive(struct sluice_endpoint *endpoint, struct sluice_transfer *transfer,
			     uint32_t rank, uint32_t tag, void *buffer, size_t len);
void sluice_endpoint_wait(struct sluice_endpoint *endpoint, struct sluice_transfer *transfers,
			  size_t count);
