#include "workers/endpoint.h"

#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

/* Old enough for every libfabric that sluice supports, and for the one in Intel MPI. */
#define API_VERSION FI_VERSION(1, 9)
#define SPINS_BEFORE_YIELD 64

struct name {
	char bytes[128];
};

static void require(struct sluice_endpoint *endpoint, const char *call, ssize_t status)
{
	if (status < 0)
		sluice_job_fail(endpoint->job, "%s: %s", call,
				endpoint->libfabric.strerror((int)-status));
}

static void report_error(struct sluice_endpoint *endpoint)
{
	/* A newer libfabric's entry is longer than our headers may know. */
	struct fi_cq_err_entry entries[2] = { 0 };

	require(endpoint, "fi_cq_readerr", fi_cq_readerr(endpoint->cq, entries, 0));
	require(endpoint, "a transfer failed", -(ssize_t)(entries[0].err ?: FI_EOTHER));
}

static bool progress(struct sluice_endpoint *endpoint)
{
	struct fi_cq_tagged_entry entries[16];
	ssize_t count = fi_cq_read(endpoint->cq, entries, ARRAY_SIZE(entries));

	if (count == -FI_EAGAIN)
		return false;
	if (count == -FI_EAVAIL)
		report_error(endpoint);
	require(endpoint, "fi_cq_read", count);
	for (ssize_t i = 0; i < count; i++) {
		struct sluice_transfer *transfer = entries[i].op_context;

		if (transfer->is_receive && entries[i].len != transfer->len)
			sluice_job_fail(endpoint->job, "a message of %zu bytes arrived with %zu",
					transfer->len, entries[i].len);
		transfer->done = true;
	}
	return true;
}

static void progress_while_idle(struct sluice_job *job)
{
	while (progress(job->context))
		;
}

static void find_provider(struct sluice_endpoint *endpoint)
{
	struct sluice_libfabric *libfabric = &endpoint->libfabric;
	const char *error = sluice_libfabric_load(libfabric);
	struct fi_info *hints;

	if (error)
		sluice_job_fail(endpoint->job, "cannot load libfabric: %s", error);
	sluice_provider_expose(libfabric);
	hints = libfabric->dupinfo(NULL);
	if (!hints)
		sluice_job_fail(endpoint->job, "out of memory");
	hints->caps = FI_TAGGED | FI_DIRECTED_RECV;
	hints->mode = FI_CONTEXT | FI_CONTEXT2;
	hints->ep_attr->type = FI_EP_RDM;
	hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
	hints->domain_attr->mr_mode = FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_VIRT_ADDR;
	if (libfabric->getinfo(API_VERSION, NULL, NULL, 0, hints, &endpoint->info))
		sluice_job_fail(endpoint->job, "%s offers no usable provider '%s'", libfabric->path,
				getenv("FI_PROVIDER") ?: "");
	libfabric->freeinfo(hints);
}

static void open_objects(struct sluice_endpoint *endpoint)
{
	struct fi_av_attr av_attr = { .type = FI_AV_TABLE, .count = endpoint->job->size };
	struct fi_cq_attr cq_attr = { .format = FI_CQ_FORMAT_TAGGED };
	struct fi_info *info = endpoint->info;

	require(endpoint, "fi_fabric",
		endpoint->libfabric.fabric(info->fabric_attr, &endpoint->fabric, NULL));
	require(endpoint, "fi_domain", fi_domain(endpoint->fabric, info, &endpoint->domain, NULL));
	require(endpoint, "fi_av_open",
		fi_av_open(endpoint->domain, &av_attr, &endpoint->av, NULL));
	require(endpoint, "fi_cq_open",
		fi_cq_open(endpoint->domain, &cq_attr, &endpoint->cq, NULL));
	require(endpoint, "fi_endpoint", fi_endpoint(endpoint->domain, info, &endpoint->ep, NULL));
	require(endpoint, "fi_ep_bind", fi_ep_bind(endpoint->ep, &endpoint->av->fid, 0));
	require(endpoint, "fi_ep_bind",
		fi_ep_bind(endpoint->ep, &endpoint->cq->fid, FI_TRANSMIT | FI_RECV));
	require(endpoint, "fi_enable", fi_enable(endpoint->ep));
}

void sluice_endpoint_open(struct sluice_endpoint *endpoint, struct sluice_job *job, uint32_t first,
			  uint32_t count)
{
	SLUICE_AUTO_FREE struct name *names = sluice_allocate(count, sizeof(*names));
	struct name own = { 0 };

	*endpoint = (struct sluice_endpoint){ .job = job };
	endpoint->peers = sluice_allocate(job->size, sizeof(*endpoint->peers));
	find_provider(endpoint);
	open_objects(endpoint);
	require(endpoint, "fi_getname",
		fi_getname(&endpoint->ep->fid, &own, &(size_t){ sizeof(own) }));
	sluice_job_share(job, &own, sizeof(own), names, first, count);
	for (uint32_t i = 0; i < count; i++) {
		fi_addr_t *peer = &endpoint->peers[(first + i) % job->size];

		if (fi_av_insert(endpoint->av, &names[i], 1, peer, 0, NULL) != 1)
			sluice_job_fail(job, "another rank's address was refused");
	}
	job->context = endpoint;
	job->idle = progress_while_idle;
	sluice_job_barrier(job);
}

void sluice_endpoint_close(struct sluice_endpoint *endpoint)
{
	struct fid *objects[] = { &endpoint->ep->fid, &endpoint->cq->fid, &endpoint->av->fid,
				  &endpoint->domain->fid, &endpoint->fabric->fid };

	sluice_job_barrier(endpoint->job);
	endpoint->job->idle = NULL;
	for (size_t i = 0; i < ARRAY_SIZE(objects); i++)
		require(endpoint, "fi_close", fi_close(objects[i]));
	endpoint->libfabric.freeinfo(endpoint->info);
	free(endpoint->peers);
}

static bool must_retry(struct sluice_endpoint *endpoint, const char *call, ssize_t status)
{
	if (status != -FI_EAGAIN) {
		require(endpoint, call, status);
		return false;
	}
	if (!progress(endpoint))
		sched_yield();
	sluice_job_check(endpoint->job, call);
	return true;
}

void sluice_endpoint_send(struct sluice_endpoint *endpoint, struct sluice_transfer *transfer,
			  uint32_t rank, uint32_t tag, const void *buffer, size_t len)
{
	*transfer = (struct sluice_transfer){ .len = len };
	while (must_retry(
		endpoint, "fi_tsend",
		fi_tsend(endpoint->ep, buffer, len, NULL, endpoint->peers[rank], tag, transfer)))
		;
}

void sluice_endpoint_receive(struct sluice_endpoint *endpoint, struct sluice_transfer *transfer,
			     uint32_t rank, uint32_t tag, void *buffer, size_t len)
{
	*transfer = (struct sluice_transfer){ .len = len, .is_receive = true };
	while (must_retry(
		endpoint, "fi_trecv",
		fi_trecv(endpoint->ep, buffer, len, NULL, endpoint->peers[rank], tag, 0, transfer)))
		;
}

void sluice_endpoint_wait(struct sluice_endpoint *endpoint, struct sluice_transfer *transfers,
			  size_t count)
{
	unsigned int spins = 0;

	for (size_t i = 0; i < count; i++) {
		while (!transfers[i].done) {
			if (progress(endpoint) || ++spins % SPINS_BEFORE_YIELD)
				continue;
			sluice_job_check(endpoint->job,
					 transfers[i].is_receive ? "a message" : "a send");
			sched_yield();
		}
	}
}
