/* Puts an endpoint together: its address, its engine, and a carrier for each link that works. */
#include <unistd.h>

#include "base/host.h"
#include "link/udp/udp.h"
#include "ofi/objects.h"
#include "route/flow/flow.h"
#include "route/rc/rc.h"
#include "route/shm/shm.h"

static int add_shm(struct sluice_ep *ep)
{
	struct sluice_carrier *carrier;
	int err = sluice_shm_open(&ep->env, &carrier);

	if (!err)
		sluice_engine_add_carrier(&ep->engine, carrier);
	return err;
}

static int add_flow(struct sluice_ep *ep, struct sluice_flow_attr *attr)
{
	int err;

	attr->sibling = ep->flow;
	err = sluice_flow_open(&ep->env, attr, &ep->flow);
	if (!err)
		sluice_engine_add_carrier(&ep->engine, ep->flow);
	return err;
}

static void put_rail(struct sluice_ep *ep, int rail)
{
	if (ep->credits[rail])
		sluice_credits_put(ep->credits[rail]);
	if (ep->devices[rail])
		sluice_device_put(ep->devices[rail]);
	ep->credits[rail] = NULL;
	ep->devices[rail] = NULL;
}

/* A rail's link and its lane come together or not at all. */
static int add_carriers(struct sluice_ep *ep, int rail, struct sluice_link *link)
{
	struct sluice_flow_attr attr = { .link = link, .credits = ep->credits[rail] };
	struct sluice_carrier *rc;
	int err = sluice_rc_open(&ep->env, ep->devices[rail], rail, &rc);

	if (err)
		return err;
	err = add_flow(ep, &attr);
	if (err)
		rc->ops->close(rc);
	else
		sluice_engine_add_carrier(&ep->engine, rc);
	return err;
}

static int add_rail(struct sluice_ep *ep, const struct sluice_device_info *device)
{
	int rail = ep->env.rail_count, err = sluice_device_get(device, &ep->devices[rail]);
	struct sluice_link *link = NULL;

	if (!err)
		err = sluice_credits_get(ep->env.settings, device->name, device->ud_slots,
					 &ep->credits[rail]);
	if (!err)
		err = sluice_verbs_open(&ep->env, ep->devices[rail], &link);
	if (!err)
		err = add_carriers(ep, rail, link);
	if (!err)
		return 0;
	if (link)
		link->ops->close(link);
	put_rail(ep, rail);
	ep->env.rail_count = rail;
	return err;
}

/* A further rail that the user did not name is left out if it fails, with those after it. */
static int add_verbs(struct sluice_ep *ep)
{
	int err = 0;

	for (int i = 0; !err && i < ep->domain->rail_count; i++)
		err = add_rail(ep, &ep->domain->rails[i]);
	return ep->env.rail_count && !ep->env.settings->device ? 0 : err;
}

static int add_udp(struct sluice_ep *ep)
{
	struct sluice_flow_attr attr = { 0 };
	int err = sluice_udp_open(&ep->env, &attr.link);

	if (err)
		return err;
	err = add_flow(ep, &attr);
	if (err)
		attr.link->ops->close(attr.link);
	return err;
}

/* A link that fails logs why. The failure is an error only if the user asked for that link. */
static int try_link(struct sluice_ep *ep, enum sluice_link_kind kind, bool named,
		    int (*add)(struct sluice_ep *ep))
{
	int links = ep->env.settings->links, err = links & kind ? add(ep) : 0;

	if (err)
		ep->env.addr.links &= ~kind;
	return named || links != SLUICE_UNSET ? err : 0;
}

static const struct sluice_addr *address(struct sluice_env *env, size_t n)
{
	const struct sluice_av *av = container_of(env, struct sluice_ep, env)->av;

	return av && n < av->count ? &av->addrs[n] : NULL;
}

int sluice_ep_assemble(struct sluice_ep *ep)
{
	const struct sluice_settings *settings = &ep->domain->settings;
	int err;

	ep->env.settings = settings;
	ep->env.address = address;
	ep->env.watchdog = &ep->watchdog;
	sluice_clock_open(&ep->env.clock);
	ep->env.addr.version = SLUICE_WIRE_VERSION;
	ep->env.addr.machine = sluice_host_machine();
	ep->env.addr.incarnation = sluice_host_random();
	ep->env.addr.pid = getpid();
	ep->env.addr.rank = sluice_host_rank() + 1;
	err = sluice_engine_open(&ep->engine, &ep->env, &ep->pools);
	if (err)
		return err;

	err = try_link(ep, SLUICE_LINK_SHM, false, add_shm);
	if (!err && ep->domain->rail_count)
		err = try_link(ep, SLUICE_LINK_VERBS, settings->device, add_verbs);
	if (!err)
		err = try_link(ep, SLUICE_LINK_UDP,
			       settings->iface || settings->ports.first != SLUICE_UNSET, add_udp);
	if (!err && !ep->env.addr.links)
		err = -FI_ENETDOWN;
	if (err)
		sluice_ep_disassemble(ep);
	else if (ep->env.rail_count > 1)
		sluice_addr_put_second_rail(&ep->env.addr, &ep->env.rails[1]);
	return err;
}

void sluice_ep_disassemble(struct sluice_ep *ep)
{
	sluice_engine_close(&ep->engine);
	for (int rail = 0; rail < SLUICE_MAX_RAILS; rail++)
		put_rail(ep, rail);
}
