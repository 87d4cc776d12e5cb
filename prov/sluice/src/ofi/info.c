/* fi_getinfo(): what sluice offers, narrowed to what the hints ask for. */
#include <stdlib.h>
#include <string.h>

#include "base/host.h"
#include "base/log.h"
#include "link/udp/udp.h"
#include "ofi/objects.h"

#define MESSAGE_CAPS (FI_MSG | FI_TAGGED)
#define ACCESS_CAPS (FI_RMA | FI_ATOMIC)
#define TRANSFER_CAPS (MESSAGE_CAPS | ACCESS_CAPS)
#define MESSAGE_DIRECTIONS (FI_SEND | FI_RECV)
#define ACCESS_DIRECTIONS (FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE)
#define DOMAIN_CAPS (FI_LOCAL_COMM | FI_REMOTE_COMM)
#define TX_CAPS (MESSAGE_CAPS | ACCESS_CAPS | FI_SEND | FI_READ | FI_WRITE | FI_FENCE)
#define RX_CAPS                                                                    \
	(MESSAGE_CAPS | ACCESS_CAPS | FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE | \
	 FI_DIRECTED_RECV | FI_MULTI_RECV | FI_SOURCE | FI_RMA_EVENT)
#define ALL_CAPS (TX_CAPS | RX_CAPS | DOMAIN_CAPS)

#define ORDERS                                                                            \
	(FI_ORDER_SAS | FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | \
	 FI_ORDER_ATOMIC_WAW)
#define ALL_TAG_BITS 0xaaaaaaaaaaaaaaaaULL
#define OBJECT_LIMIT 65536
#define FABRIC_NAME "sluice"

static bool tx_fits(const struct fi_tx_attr *tx)
{
	return !tx ||
	       (!(tx->caps & ~ALL_CAPS) && !(tx->op_flags & ~SLUICE_TX_OP_FLAGS) &&
		!(tx->msg_order & ~(ORDERS | SLUICE_ACCESS_ORDERS)) && !tx->comp_order &&
		tx->inject_size <= SLUICE_INJECT_LIMIT && tx->iov_limit <= SLUICE_IOV_LIMIT &&
		tx->rma_iov_limit <= SLUICE_RMA_IOV_LIMIT && tx->size <= SLUICE_OP_LIMIT);
}

static bool rx_fits(const struct fi_rx_attr *rx)
{
	return !rx || (!(rx->caps & ~ALL_CAPS) && !(rx->op_flags & ~SLUICE_RX_OP_FLAGS) &&
		       !(rx->msg_order & ~(ORDERS | SLUICE_ACCESS_ORDERS)) && !rx->comp_order &&
		       rx->iov_limit <= SLUICE_IOV_LIMIT && rx->size <= SLUICE_OP_LIMIT);
}

static bool asks_for_order(const struct fi_info *hints)
{
	return (hints->tx_attr && hints->tx_attr->msg_order & SLUICE_ACCESS_ORDERS) ||
	       (hints->rx_attr && hints->rx_attr->msg_order & SLUICE_ACCESS_ORDERS);
}

/* The sizes mean nothing to a caller that asks for no such order, so any are accepted from it. */
static bool order_sizes_fit(const struct fi_info *hints)
{
	const struct fi_ep_attr *ep = hints->ep_attr;

	return !ep || !asks_for_order(hints) ||
	       sluice_max(sluice_max(ep->max_order_raw_size, ep->max_order_war_size),
			  ep->max_order_waw_size) <= SLUICE_MAX_MESSAGE;
}

static bool ep_fits(const struct fi_ep_attr *ep)
{
	return !ep || ((ep->type == FI_EP_UNSPEC || ep->type == FI_EP_RDM) &&
		       (ep->protocol == FI_PROTO_UNSPEC || ep->protocol == SLUICE_PROTO) &&
		       ep->protocol_version <= SLUICE_WIRE_VERSION &&
		       ep->max_msg_size <= SLUICE_MAX_MESSAGE && ep->tx_ctx_cnt <= 1 &&
		       ep->rx_ctx_cnt <= 1 && !ep->auth_key_size);
}

static bool domain_fits(const struct fi_domain_attr *domain)
{
	return !domain ||
	       (!(domain->caps & ~DOMAIN_CAPS) && domain->cq_data_size <= sizeof(uint64_t) &&
		domain->mr_key_size <= sizeof(uint64_t) && domain->mr_iov_limit <= 1 &&
		domain->max_ep_tx_ctx <= 1 && domain->max_ep_rx_ctx <= 1 &&
		!domain->max_ep_stx_ctx && !domain->max_ep_srx_ctx && !domain->auth_key_size &&
		domain->av_type <= FI_AV_TABLE);
}

static bool address_fits(const void *addr, size_t len)
{
	return !addr || len == sizeof(struct sluice_addr);
}

static bool hints_fit(const struct fi_info *hints)
{
	const char *fabric = hints->fabric_attr ? hints->fabric_attr->name : NULL;

	return !(hints->caps & ~ALL_CAPS) && hints->addr_format == FI_FORMAT_UNSPEC &&
	       address_fits(hints->src_addr, hints->src_addrlen) &&
	       address_fits(hints->dest_addr, hints->dest_addrlen) &&
	       (!fabric || !strcmp(fabric, FABRIC_NAME)) && tx_fits(hints->tx_attr) &&
	       order_sizes_fit(hints) && rx_fits(hints->rx_attr) && ep_fits(hints->ep_attr) &&
	       domain_fits(hints->domain_attr);
}

/* A kind of transfer with no direction has all of its directions. */
static uint64_t with_directions(uint64_t caps)
{
	if (caps & MESSAGE_CAPS && !(caps & MESSAGE_DIRECTIONS))
		caps |= MESSAGE_DIRECTIONS;
	if (caps & ACCESS_CAPS && !(caps & ACCESS_DIRECTIONS))
		caps |= ACCESS_DIRECTIONS;
	return caps;
}

/*
 * FI_REMOTE_COMM needs a network link. A caller that asks for it gets it anyway, since Open MPI
 * asks even for a job on one host.
 */
static uint64_t caps_for(const struct fi_info *hints, const struct sluice_settings *settings)
{
	uint64_t asked = hints ? hints->caps : 0;
	uint64_t caps = asked ? with_directions(asked) : ALL_CAPS & ~FI_REMOTE_COMM;

	if (hints && hints->domain_attr)
		caps |= hints->domain_attr->caps;
	return caps | (settings->links & ~SLUICE_LINK_SHM ? DOMAIN_CAPS : FI_LOCAL_COMM);
}

/* A transmit or receive context that names no kind of transfer has the endpoint's. */
static uint64_t context_caps(uint64_t asked, uint64_t ep_caps)
{
	return with_directions(asked & TRANSFER_CAPS ? asked : asked | (ep_caps & TRANSFER_CAPS));
}

static void fill_offer(struct fi_info *info, uint64_t caps)
{
	struct fi_domain_attr *domain = info->domain_attr;

	info->caps = caps;
	info->tx_attr->caps = caps & TX_CAPS;
	info->tx_attr->msg_order = ORDERS;
	info->tx_attr->inject_size = SLUICE_INJECT_LIMIT;
	info->tx_attr->size = SLUICE_QUEUE_SIZE;
	info->tx_attr->iov_limit = SLUICE_IOV_LIMIT;
	info->tx_attr->rma_iov_limit = SLUICE_RMA_IOV_LIMIT;
	info->rx_attr->caps = caps & RX_CAPS;
	info->rx_attr->msg_order = ORDERS;
	info->rx_attr->size = SLUICE_QUEUE_SIZE;
	info->rx_attr->iov_limit = SLUICE_IOV_LIMIT;

	info->ep_attr->type = FI_EP_RDM;
	info->ep_attr->protocol = SLUICE_PROTO;
	info->ep_attr->protocol_version = SLUICE_WIRE_VERSION;
	info->ep_attr->max_msg_size = SLUICE_MAX_MESSAGE;
	info->ep_attr->max_order_raw_size = SLUICE_MAX_MESSAGE;
	info->ep_attr->max_order_war_size = SLUICE_MAX_MESSAGE;
	info->ep_attr->max_order_waw_size = SLUICE_MAX_MESSAGE;
	info->ep_attr->mem_tag_format = ALL_TAG_BITS;
	info->ep_attr->tx_ctx_cnt = 1;
	info->ep_attr->rx_ctx_cnt = 1;

	domain->caps = caps & DOMAIN_CAPS;
	domain->threading = FI_THREAD_SAFE;
	domain->control_progress = FI_PROGRESS_AUTO;
	/* The progress thread makes progress too, but polling is faster. */
	domain->data_progress = FI_PROGRESS_MANUAL;
	domain->resource_mgmt = FI_RM_ENABLED;
	domain->av_type = FI_AV_TABLE;
	domain->mr_key_size = sizeof(uint64_t);
	domain->cq_data_size = sizeof(uint64_t);
	domain->cq_cnt = OBJECT_LIMIT;
	domain->cntr_cnt = OBJECT_LIMIT;
	domain->ep_cnt = OBJECT_LIMIT;
	domain->tx_ctx_cnt = OBJECT_LIMIT;
	domain->rx_ctx_cnt = OBJECT_LIMIT;
	domain->mr_cnt = OBJECT_LIMIT;
	domain->max_ep_tx_ctx = 1;
	domain->max_ep_rx_ctx = 1;
	domain->mr_iov_limit = 1;
	info->fabric_attr->prov_version = sluice_provider.version;
}

#define ECHO(attr, field)                                       \
	do {                                                    \
		if (hints->attr && hints->attr->field)          \
			info->attr->field = hints->attr->field; \
	} while (0)

#define RAISE(field) (offer->field = sluice_max(offer->field, asked->field))

/* Only memory limits the number of objects, and no error has data, so any such hint is met. */
static void raise_limits(struct fi_domain_attr *offer, const struct fi_domain_attr *asked)
{
	RAISE(cq_cnt);
	RAISE(cntr_cnt);
	RAISE(ep_cnt);
	RAISE(tx_ctx_cnt);
	RAISE(rx_ctx_cnt);
	RAISE(mr_cnt);
	RAISE(max_err_data);
}

/* MPICH checks that it gets back what it asked for. */
static void echo_hints(struct fi_info *info, const struct fi_info *hints)
{
	ECHO(tx_attr, op_flags);
	ECHO(tx_attr, size);
	ECHO(rx_attr, op_flags);
	ECHO(rx_attr, size);
	ECHO(ep_attr, mem_tag_format);
	ECHO(domain_attr, threading);
	ECHO(domain_attr, control_progress);
	ECHO(domain_attr, data_progress);
	ECHO(domain_attr, resource_mgmt);
	ECHO(domain_attr, av_type);
	if (hints->domain_attr)
		raise_limits(info->domain_attr, hints->domain_attr);
	if (asks_for_order(hints))
		info->tx_attr->msg_order = info->rx_attr->msg_order = ORDERS | SLUICE_ACCESS_ORDERS;
	if (hints->tx_attr && hints->tx_attr->caps)
		info->tx_attr->caps = context_caps(hints->tx_attr->caps, info->caps) & TX_CAPS;
	if (hints->rx_attr && hints->rx_attr->caps)
		info->rx_attr->caps = context_caps(hints->rx_attr->caps, info->caps) & RX_CAPS;
}

/* Intel MPI first asks with version 0, which is not an old caller. */
static int mr_mode_for(uint32_t version, const struct fi_info *hints)
{
	int asked = hints && hints->domain_attr ? hints->domain_attr->mr_mode : 0;

	if (asked == SLUICE_MR_BASIC || asked == SLUICE_MR_SCALABLE)
		return asked;
	return version && version < FI_VERSION(1, 5) ? SLUICE_MR_SCALABLE : 0;
}

/* The source address names this host but no endpoint, like an IP address with port 0. */
static bool fill_source(struct fi_info *info)
{
	struct sluice_addr *source = calloc(1, sizeof(*source));

	if (!source)
		return false;
	source->version = SLUICE_WIRE_VERSION;
	source->machine = sluice_host_machine();
	info->src_addr = source;
	info->src_addrlen = sizeof(*source);
	return true;
}

/*
 * The site's setting decides the traffic class, and not the hints: on RoCE it selects the lossless
 * queue. Its top six bits are the DSCP.
 */
static uint32_t tclass_of(const struct sluice_settings *settings)
{
	return settings->tclass >> 2 ? fi_tc_dscp_set(settings->tclass >> 2) : FI_TC_BEST_EFFORT;
}

static struct fi_info *info_new(uint32_t version, const struct fi_info *hints,
				const struct sluice_settings *settings, const char *domain,
				const struct sluice_device_info *device)
{
	struct fi_info *info = fi_allocinfo();
	bool whole;

	if (!info)
		return NULL;
	fill_offer(info, caps_for(hints, settings));
	info->domain_attr->tclass = tclass_of(settings);
	info->tx_attr->tclass = info->domain_attr->tclass;
	info->domain_attr->mr_mode = mr_mode_for(version, hints);
	info->domain_attr->name = strdup(domain);
	info->fabric_attr->name = strdup(FABRIC_NAME);
	info->nic = device ? sluice_nic_new(device) : NULL;
	whole = info->domain_attr->name && info->fabric_attr->name && (!device || info->nic) &&
		fill_source(info);
	if (hints)
		echo_hints(info, hints);
	if (hints && hints->dest_addr) {
		info->dest_addr = malloc(hints->dest_addrlen);
		info->dest_addrlen = hints->dest_addrlen;
		whole = whole && info->dest_addr &&
			memcpy(info->dest_addr, hints->dest_addr, hints->dest_addrlen);
	}
	if (whole)
		return info;
	fi_freeinfo(info);
	return NULL;
}

int sluice_info_devices(const struct sluice_settings *settings, struct sluice_device_info *devices)
{
	int count = settings->links & SLUICE_LINK_VERBS ? sluice_device_list(settings, devices) : 0;

	if (count || settings->links == SLUICE_UNSET || !(settings->links & SLUICE_LINK_VERBS))
		return count;
	sluice_log_once("FI_SLUICE_LINKS names verbs, but this host has no usable RDMA device; use "
			"shm,udp, or run sluice doctor");
	return -FI_ENODEV;
}

/* Without a device, the one domain is named after its link. */
static const char *plain_domain_name(const struct sluice_settings *settings)
{
	return settings->links & SLUICE_LINK_UDP ? "udp" : "shm";
}

/*
 * Open MPI spreads its ranks over all the domains that it is offered, which would override our
 * choice of device and use the management NIC too. So a rank that asks for capabilities is offered
 * only the device chosen for it.
 */
static bool asks_as_rank(const struct fi_info *hints)
{
	return hints && hints->caps && sluice_host_local_rank() >= 0;
}

static const char *name_of(const struct sluice_domain *domain)
{
	return domain->rail_count ? domain->rails[0].name : plain_domain_name(&domain->settings);
}

/*
 * The open domain that the hints name, if the caller can use it. Any other handle is ignored, and
 * the caller then opens a domain of its own.
 */
static struct sluice_domain *domain_to_share(const struct fi_info *hints)
{
	const struct fi_domain_attr *attr = hints ? hints->domain_attr : NULL;
	struct sluice_domain *domain = attr ? sluice_domain_from(attr->domain) : NULL;

	if (!domain || sluice_domain_inherited(domain) || domain->mr_mode & ~attr->mr_mode)
		return NULL;
	return !attr->name || !strcmp(attr->name, name_of(domain)) ? domain : NULL;
}

/*
 * Only the handles that were asked for are returned. Open MPI 5 adopts any that it is given, and
 * would close those of another library in the process.
 */
static void fill_handles(struct fi_info *info, const struct fi_info *hints,
			 struct sluice_domain *domain)
{
	if (domain) {
		info->domain_attr->domain = &domain->fid;
		info->domain_attr->mr_mode = domain->mr_mode;
		info->fabric_attr->fabric = &domain->fabric->fid;
	} else if (hints && hints->fabric_attr && sluice_fabric_from(hints->fabric_attr->fabric)) {
		info->fabric_attr->fabric = hints->fabric_attr->fabric;
	}
}

int sluice_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
		   const struct fi_info *hints, struct fi_info **list)
{
	const char *wanted = hints && hints->domain_attr ? hints->domain_attr->name : NULL;
	struct sluice_domain *shared = domain_to_share(hints);
	struct sluice_device_info devices[SLUICE_MAX_DEVICES];
	struct sluice_settings settings;
	struct sluice_udp_iface iface;
	struct fi_info **tail = list;
	int count;

	*list = NULL;
	/*
	 * An address contains a random incarnation, so it cannot be built from a host and a port.
	 */
	if ((hints && !hints_fit(hints)) || (node && service && !(flags & FI_SOURCE)))
		return -FI_ENODATA;
	if (sluice_provider_settings(&settings))
		return -FI_ENODATA;
	if (settings.iface && settings.links & SLUICE_LINK_UDP &&
	    sluice_udp_choose(&settings, &iface))
		return -FI_ENODATA;
	if (shared)
		wanted = name_of(shared);
	count = sluice_info_devices(&settings, devices);
	if (count > 1 && !wanted && (settings.device || asks_as_rank(hints)))
		count = 1;
	for (int i = 0; i < count || (!i && !count); i++) {
		const char *name = count ? devices[i].name : plain_domain_name(&settings);

		if (wanted && strcmp(wanted, name) != 0)
			continue;
		*tail = info_new(version, hints, &settings, name, count ? &devices[i] : NULL);
		if (!*tail) {
			fi_freeinfo(*list);
			*list = NULL;
			return -FI_ENOMEM;
		}
		fill_handles(*tail, hints, shared);
		tail = &(*tail)->next;
	}
	return *list ? 0 : -FI_ENODATA;
}
