/* What the benchmarks that call libfabric directly have in common. Any failure ends the program. */
#pragma once

#include <errno.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/addr.h"

struct endpoint {
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep;
};

#define must(call)                                                                               \
	((call) < 0 ? (fprintf(stderr, "%s: %s failed\n", program_invocation_short_name, #call), \
		       exit(1)) :                                                                \
		      (void)0)

static struct fi_info *endpoint_info;

/* It has the settings that the environment holds now. */
static inline struct fid_domain *domain_open(void)
{
	static struct fid_fabric *fabric;
	struct fid_domain *domain;

	if (!fabric) {
		struct fi_info *hints = fi_allocinfo();

		hints->caps = FI_TAGGED | FI_DIRECTED_RECV;
		hints->fabric_attr->prov_name = "sluice";
		must(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &endpoint_info));
		must(fi_fabric(endpoint_info->fabric_attr, &fabric, NULL));
	}
	must(fi_domain(fabric, endpoint_info, &domain, NULL));
	return domain;
}

static inline struct endpoint endpoint_open_in(struct fid_domain *domain)
{
	struct endpoint end;

	must(fi_av_open(domain, &(struct fi_av_attr){ .type = FI_AV_TABLE }, &end.av, NULL));
	must(fi_cq_open(domain, &(struct fi_cq_attr){ .format = FI_CQ_FORMAT_TAGGED }, &end.cq,
			NULL));
	must(fi_endpoint(domain, endpoint_info, &end.ep, NULL));
	must(fi_ep_bind(end.ep, &end.av->fid, 0));
	must(fi_ep_bind(end.ep, &end.cq->fid, FI_TRANSMIT | FI_RECV));
	must(fi_enable(end.ep));
	return end;
}

/* Each has a domain of its own. */
static inline struct endpoint endpoint_open(void)
{
	return endpoint_open_in(domain_open());
}

/* Swaps names with the endpoint at the other end of the socket. */
static inline fi_addr_t meet(struct endpoint end, int sock)
{
	struct sluice_addr name;
	fi_addr_t peer;

	must(fi_getname(&end.ep->fid, &name, &(size_t){ sizeof(name) }));
	must(write(sock, &name, sizeof(name)));
	must(read(sock, &name, sizeof(name)) - 1);
	must(fi_av_insert(end.av, &name, 1, &peer, 0, NULL) - 1);
	return peer;
}

static inline void send_word(struct endpoint end, fi_addr_t peer)
{
	ssize_t result;

	while ((result = fi_tinject(end.ep, &peer, sizeof(peer), peer, 0)) == -FI_EAGAIN)
		fi_cq_read(end.cq, NULL, 0);
	must(result);
}
