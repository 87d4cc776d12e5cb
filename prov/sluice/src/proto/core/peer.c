#include "proto/core/peer.h"

#include <stdlib.h>

/* Transfers that are further apart than this do not add up to a path's demand. */
#define DEMAND_LIFE_NS (10 * SLUICE_SECOND)
/* The first tests of a rail may only find the peer's address, and make the address handles. */
#define FIRST_TEST_GAP_NS (250 * SLUICE_US)
#define LONGEST_TEST_GAP_NS SLUICE_SECOND

bool sluice_peer_malformed(struct sluice_peer *peer)
{
	sluice_counters_of(peer->engine)->malformed++;
	return true;
}

void sluice_peer_tell(struct sluice_peer *peer, const void *envelope, size_t len,
		      unsigned int commit_flags)
{
	struct sluice_route *route = peer->route;
	void *room;

	if (peer->err)
		return;
	room = route->ops->reserve(route, len);
	if (!room) {
		route->ops->abandon(route, -FI_ENOMEM);
		return;
	}
	memcpy(room, envelope, len);
	route->ops->commit(route, len, commit_flags);
}

void sluice_peer_tell_word(struct sluice_peer *peer, uint8_t type, uint8_t flags, uint32_t value)
{
	struct sluice_wire_word word = { type, flags, value };

	sluice_peer_tell(peer, &word, sizeof(word), 0);
}

static struct sluice_path *find_path(const struct sluice_paths *paths, uint8_t lane_id)
{
	struct sluice_path *path = paths->first;

	while (path && path->lane->id != lane_id)
		path = path->next;
	return path;
}

/* Returns 0 if the peer now has a path on the lane. */
static int open_path(struct sluice_paths *paths, struct sluice_lane *lane, bool asked)
{
	struct sluice_path *path, **end = &paths->first;
	int err;

	if (paths->peer->err || find_path(paths, lane->id))
		return paths->peer->err;
	err = lane->ops->open_path(lane, paths->peer->route, asked, &path);
	if (err)
		return err;
	path->lane = lane;
	path->route = paths->peer->route;
	while (*end)
		end = &(*end)->next;
	*end = path;
	return 0;
}

struct sluice_paths *sluice_peer_paths(struct sluice_peer *peer)
{
	struct sluice_engine *engine = peer->engine;
	struct sluice_paths *paths = peer->paths;

	if (!paths) {
		paths = peer->paths = calloc(1, sizeof(*paths));
		if (!paths)
			return NULL;
		paths->peer = peer;
		sluice_list_init(&paths->bulks);
		sluice_list_init(&paths->chunks);
		sluice_list_init(&paths->reads);
		sluice_list_init(&paths->stripes);
		sluice_list_init(&paths->turn);
		sluice_list_init(&paths->deferred);
		sluice_list_init(&paths->deferring);
	}
	/* A route that has moved to another link may have come within reach of another lane. */
	if (likely(paths->asked_for == peer->route->carrier))
		return paths;
	paths->asked_for = peer->route->carrier;
	for (int i = 0; i < engine->carrier_count; i++) {
		struct sluice_lane *lane = engine->carriers[i]->lane;

		if (lane && open_path(paths, lane, false) == -FI_ENOMEM)
			paths->asked_for = NULL;
	}
	return paths;
}

static SLUICE_COLD void test_rail(struct sluice_path *path)
{
	struct sluice_route *route = path->route;
	uint64_t now_ns = sluice_clock_refresh(&route->carrier->env->clock);

	if (now_ns < path->test_ns || !route->ops->test_rail || !path->costs->copy_ps_per_byte)
		return;
	path->test_gap_ns = sluice_clamp(2 * (uint64_t)path->test_gap_ns, FIRST_TEST_GAP_NS,
					 LONGEST_TEST_GAP_NS);
	path->test_ns = now_ns + path->test_gap_ns;
	route->ops->test_rail(route, path->lane->id);
}

bool sluice_path_connect(struct sluice_path *path)
{
	if (unlikely(!sluice_path_reaches(path)))
		test_rail(path);
	return sluice_path_is_usable(path) &&
	       (!path->lane->ops->connect || path->lane->ops->connect(path));
}

bool sluice_path_want(struct sluice_path *path, size_t len)
{
	uint64_t now_ns = sluice_clock_refresh(&path->route->carrier->env->clock);

	if (now_ns > path->used_ns + DEMAND_LIFE_NS)
		path->demand_bytes = 0;
	path->used_ns = now_ns;
	path->demand_bytes =
		sluice_min(path->demand_bytes + sluice_min(len, UINT32_MAX), UINT32_MAX);
	return sluice_path_connect(path);
}

void sluice_peer_connect(struct sluice_peer *peer)
{
	struct sluice_paths *paths = sluice_peer_paths(peer);

	for (struct sluice_path *path = paths ? paths->first : NULL; path; path = path->next)
		sluice_path_connect(path);
}

struct sluice_path *sluice_peer_best_path(struct sluice_peer *peer)
{
	struct sluice_paths *paths = sluice_peer_paths(peer);
	struct sluice_path *best = NULL;

	for (struct sluice_path *path = paths ? paths->first : NULL; path; path = path->next) {
		if (sluice_path_is_usable(path) &&
		    (!best || path->costs->copy_ps_per_byte < best->costs->copy_ps_per_byte))
			best = path;
	}
	return best;
}

struct sluice_path *sluice_peer_path_on(struct sluice_peer *peer, uint8_t lane_id)
{
	struct sluice_paths *paths = sluice_peer_paths(peer);
	struct sluice_path *path = paths ? find_path(paths, lane_id) : NULL;

	return path && sluice_path_is_usable(path) ? path : NULL;
}

const struct sluice_costs *sluice_peer_costs(struct sluice_peer *peer)
{
	struct sluice_path *path = sluice_peer_best_path(peer);

	return path ? path->costs : peer->route->costs;
}

void sluice_peer_tell_lane(struct sluice_path *path, const void *data, size_t len,
			   unsigned int flags)
{
	struct SLUICE_PACKED {
		struct sluice_wire_control header;
		char body[SLUICE_MAX_CONTROL];
	} control = { .header = { SLUICE_ENV_CONTROL, path->lane->id } };

	assert(len <= sizeof(control.body));
	memcpy(control.body, data, len);
	sluice_peer_tell(path->route->peer, &control, sizeof(control.header) + len, flags);
}

/* A message for a lane that we lack is dropped, and the peer's path then never comes up. */
bool sluice_on_control(struct sluice_peer *peer, const void *envelope, size_t len)
{
	const struct sluice_wire_control *control = envelope;
	struct sluice_paths *paths = sluice_peer_paths(peer);

	for (int i = 0; paths && i < peer->engine->carrier_count; i++) {
		struct sluice_lane *lane = peer->engine->carriers[i]->lane;
		int err;

		if (!lane || lane->id != control->lane || !lane->ops->control)
			continue;
		err = open_path(paths, lane, true);
		if (!err)
			lane->ops->control(find_path(paths, lane->id), control + 1,
					   len - sizeof(*control));
		return err != -FI_ENOMEM;
	}
	return paths;
}
