/*
 * Spare rings: large rings in the writer's segment, for routes that fill the small one that they
 * got at first contact. A spare is recalled when it is idle and another route needs one.
 */
#include <fcntl.h>

#include "route/shm/internal.h"

/* Longer than most programs' time steps, so that a halo's neighbours do not trade rings. */
#define IDLE_NS (100 * SLUICE_MS)

static struct shm_ring *ring_of(const struct shm *shm, uint32_t number)
{
	return (struct shm_ring *)((char *)shm->header + shm_spare_offset(number));
}

static struct shm_spare *spare_of(const struct shm_route *route)
{
	struct shm *shm = shm_of(route);

	for (int i = 0; i < SHM_SPARE_RINGS; i++) {
		if (shm->spares[i].route == route)
			return &shm->spares[i];
	}
	return NULL;
}

void sluice_shm_spare_touch(struct shm_route *route)
{
	spare_of(route)->used_ns = route->route.carrier->env->clock.now_ns;
}

void sluice_shm_spare_free(struct shm_route *route)
{
	struct shm_spare *spare = spare_of(route);

	if (spare)
		spare->route = NULL;
}

/* A reader that was given up may resume, so its spare stays until sluice_shm_spare_free(). */
static bool is_free(struct shm_spare *spare)
{
	struct shm_route *route = spare->route;

	if (!route || route->err || route->out.ring != route->out.home)
		return !route;
	sluice_shm_look_at_reader(route);
	if (route->out.position - route->consumed > route->out.position - spare->until)
		return false;
	spare->route = NULL;
	return true;
}

/* The ring must be empty, since the home ring could not account for more unread lines. */
static bool recall(struct shm_spare *spare, uint64_t now_ns)
{
	struct shm_route *route = spare->route;

	if (route->err || route->out.ring == route->out.home || now_ns < spare->used_ns + IDLE_NS)
		return false;
	sluice_shm_look_at_reader(route);
	if (route->consumed != route->out.position)
		return false;
	sluice_shm_move(route, SHM_HOME);
	spare->until = route->out.position;
	return true;
}

/* Returns a free spare's number. Otherwise it recalls one for a later try, and returns -1. */
static int find_spare(struct shm *shm, uint64_t now_ns)
{
	int found = -1;

	for (int i = SHM_SPARE_RINGS; i--;) {
		if (is_free(&shm->spares[i]))
			found = i;
	}
	for (int i = 0; found < 0 && i < SHM_SPARE_RINGS && !recall(&shm->spares[i], now_ns); i++)
		;
	return found;
}

void sluice_shm_spare_take(struct shm_route *route)
{
	struct shm *shm = shm_of(route);
	uint64_t now_ns = shm->carrier.env->clock.now_ns;
	int number = find_spare(shm, now_ns);

	if (number < 0 || spare_of(route) || !sluice_shm_share_segment(route) ||
	    fallocate(shm->memfd, 0, shm_spare_offset(number), SHM_LARGEST_RING))
		return;
	memset(ring_of(shm, number), 0, SHM_LARGEST_RING);
	ring_of(shm, number)->reader = route->route.addr.incarnation;
	shm->spares[number] = (struct shm_spare){ .route = route, .used_ns = now_ns };
	sluice_shm_move(route, number);
}
