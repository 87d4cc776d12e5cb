/* What stands in for the registration cache with sim_rc.pinning. It costs no commands. */
#include "heap.h"
#include "port_state.h"
#include "wrap.h"

static struct sluice_list ports = { &ports, &ports };

void sim_pinning_open(struct sim_port *port)
{
	sluice_list_init(&port->held);
	sluice_list_append(&ports, &port->link);
}

static void release(struct sluice_registration *registration)
{
	sim_region_close(registration->handle);
	sluice_list_remove(&registration->link);
	sim_free(registration);
}

void sim_pinning_close(struct sim_port *port)
{
	sim_check(sluice_list_empty(&port->held));
	sluice_list_remove(&port->link);
}

static struct sim_port *owner_of(const struct sluice_cache *cache)
{
	struct sim_port *port;

	sluice_list_for_each(&ports, port, link) {
		if (container_of(port->base, struct sluice_rc_lane, port)->cache == cache)
			return port;
	}
	sim_fail("a cache without a lane");
}

SIM_WRAP(struct sluice_registration *, sluice_cache_get,
	 (struct sluice_cache * cache, const void *base, size_t len, unsigned int rights))
{
	struct sluice_registration *registration;

	if (!sim_rc.pinning)
		return real_sluice_cache_get(cache, base, len, rights);
	if (!len || !sim_chance(sim_rc.pinning))
		return NULL;
	registration = sim_alloc(sizeof(*registration));
	registration->span = (struct sluice_span){ (uintptr_t)base, (uintptr_t)base + len };
	registration->rights = rights;
	registration->handle = sim_region_open(owner_of(cache), registration->span, rights);
	sluice_list_append(&owner_of(cache)->held, &registration->link);
	return registration;
}

SIM_WRAP(void, sluice_cache_put,
	 (struct sluice_cache * cache, struct sluice_registration *registration))
{
	if (registration->cache)
		real_sluice_cache_put(cache, registration);
	else
		release(registration);
}
