/*
 * The addresses of a peer's further rails. Its own address has room for two ways to it at most, so
 * every ECHO brings the whole list.
 */
#include <errno.h>

#include "route/flow/internal.h"

struct rail_list {
	struct sluice_rail_addr rails[SLUICE_MAX_RAILS];
};

static struct rail_list *list_of(const struct flow_route *route)
{
	return sluice_table_find(&flow_of(route)->group->rails, route->route.addr.incarnation);
}

bool sluice_flow_knows_rails(const struct flow_route *route)
{
	return list_of(route);
}

static bool choose_rail(struct sluice_addr *addr, const struct rail_list *list, uint8_t number)
{
	struct sluice_rail_addr rail = { 0 };

	if (!number)
		return true;
	if (list)
		rail = list->rails[number];
	else if (number == 1)
		rail = sluice_addr_second_rail(addr);
	sluice_addr_set_rail(addr, &rail);
	return rail.mtu;
}

bool sluice_flow_rail_address(struct sluice_route *base, uint8_t rail, struct sluice_addr *addr)
{
	*addr = base->addr;
	return choose_rail(addr, rail ? list_of(flow_route_of(base)) : NULL, rail);
}

int sluice_flow_resolve(struct flow *flow, const struct sluice_addr *addr, struct sluice_dest *dest)
{
	struct sluice_link *link = flow->link;
	struct sluice_addr on_rail = *addr;

	*dest = (struct sluice_dest){ 0 };
	if (!choose_rail(&on_rail, sluice_table_find(&flow->group->rails, addr->incarnation),
			 link->rail))
		return -EHOSTUNREACH;
	return link->ops->resolve(link, &on_rail, dest);
}

size_t sluice_flow_write_rails(const struct flow *flow, char *body)
{
	const struct sluice_env *env = flow->carrier.env;
	size_t len = env->rail_count * sizeof(*env->rails);

	memcpy(body, env->rails, len);
	return len;
}

/* Without memory the list is not kept, and the next ECHO brings it again. */
bool sluice_flow_read_rails(struct flow_route *route, const char *body, size_t len)
{
	struct sluice_table *lists = &flow_of(route)->group->rails;
	struct rail_list told = { 0 }, *list = list_of(route);

	if (len > sizeof(told) || len % sizeof(*told.rails)) {
		flow_counters(flow_of(route))->malformed++;
		return false;
	}
	memcpy(&told, body, len);
	if (flow_of(route)->carrier.env->rail_count < 2 ||
	    (list && !memcmp(list, &told, sizeof(told))))
		return false;
	if (!list) {
		list = malloc(sizeof(*list));
		if (!list || sluice_table_insert(lists, route->route.addr.incarnation, list)) {
			free(list);
			return false;
		}
	}
	*list = told;
	return true;
}

void sluice_flow_free_rails(struct flow_group *group)
{
	struct rail_list *list;

	sluice_table_for_each(&group->rails, list)
		free(list);
	sluice_table_free(&group->rails);
}
