/*
 * The regions that peers reach without us. On a node, the lane itself turns away an access to a
 * region that has closed. On RDMA such an access breaks the queue pair, so peers are told first.
 */
#include <stdlib.h>

#include "mem/memcheck.h"
#include "proto/rma/internal.h"
#include "proto/transfer/stripe.h"

struct exported {
	struct sluice_region *region;
	struct sluice_export by_carrier[SLUICE_MAX_CARRIERS];
	struct sluice_table peers; /* that must be told of the end, or have yet to answer */
	bool ending;
};

/* An access that we do not see cannot be counted, nor shown to Valgrind. */
static bool may_export(const struct sluice_engine *engine, const struct sluice_region *region)
{
	return !region->writes && !engine->sinks[SLUICE_OP_REMOTE_WRITE].comp_counter &&
	       !engine->sinks[SLUICE_OP_REMOTE_READ].comp_counter && !engine->closing &&
	       !sluice_memcheck_is_running();
}

/* An export that is ending, or that is of an earlier region with this key, must be over first. */
static struct exported *find_or_add(struct sluice_engine *engine, struct sluice_region *region)
{
	struct exported *exported = sluice_table_find(&engine->exports, region->key);

	if (exported && !exported->ending && exported->region == region)
		return exported;
	if (exported && !sluice_rma_unexported(engine, exported->region, false))
		return NULL;
	exported = calloc(1, sizeof(*exported));
	if (!exported || sluice_table_insert(&engine->exports, region->key, exported)) {
		free(exported);
		return NULL;
	}
	exported->region = region;
	region->exporters++;
	return exported;
}

static bool remember(struct exported *exported, struct sluice_peer *peer)
{
	return sluice_table_find(&exported->peers, peer->incarnation) ||
	       !sluice_table_insert(&exported->peers, peer->incarnation, peer);
}

/* NULL if the path's lane cannot export the region, or not yet. */
static const struct sluice_export *export_on(struct exported *exported, struct sluice_path *path)
{
	struct sluice_engine *engine = path->route->peer->engine;
	const struct sluice_region *region = exported->region;
	uint64_t access = region->access & engine->remote_access;
	struct sluice_export *export;
	int carrier = 0, err;

	while (engine->carriers[carrier]->lane != path->lane)
		carrier++;
	export = &exported->by_carrier[carrier];
	export->base = region->base;
	export->len = region->len;
	export->readable = access & FI_REMOTE_READ;
	export->writable = access & FI_REMOTE_WRITE;
	err = path->lane->ops->export(path, export);
	if (err == -ESTALE)
		sluice_rma_unexport(engine, region);
	return err ? NULL : export;
}

static void add_rails(struct exported *exported, struct sluice_path *own, struct sluice_key *key)
{
	for (struct sluice_path *path = own->route->peer->paths->first; path; path = path->next) {
		const struct sluice_export *export =
			path != own && path->lane->rail_bit && sluice_path_is_usable(path) ?
				export_on(exported, path) :
				NULL;

		if (export)
			sluice_stripe_add_key(key, path, export->key.token);
	}
}

void sluice_export_offer(struct sluice_peer *peer, struct sluice_region *region)
{
	struct sluice_engine *engine = peer->engine;
	struct sluice_path *path = may_export(engine, region) ? sluice_peer_best_path(peer) : NULL;
	struct exported *exported =
		path && path->lane->ops->export ? find_or_add(engine, region) : NULL;
	const struct sluice_export *export = exported ? export_on(exported, path) : NULL;
	struct sluice_wire_export wire;

	if (!export || (path->costs->offloaded && !remember(exported, peer)))
		return;
	wire = (struct sluice_wire_export){ SLUICE_ENV_EXPORT, region->key,	 region->start,
					    region->len,       export->readable, export->writable,
					    export->key,       export->guard };
	wire.key.lane = path->lane->id;
	if (sluice_stripe_applies(path, region->len))
		add_rails(exported, path, &wire.key);
	if (!exported->ending)
		sluice_peer_tell(peer, &wire, sizeof(wire), 0);
}

static void begin_ending(struct exported *exported)
{
	struct sluice_wire_export wire = { .type = SLUICE_ENV_UNEXPORT,
					   .region = exported->region->key };
	struct sluice_peer *peer;

	if (exported->ending)
		return;
	exported->ending = true;
	sluice_table_for_each(&exported->peers, peer)
		sluice_peer_tell(peer, &wire, SLUICE_WIRE_UNEXPORT_LEN, SLUICE_COMMIT_AWAITED);
}

static struct exported *find(struct sluice_engine *engine, const struct sluice_region *region)
{
	struct exported *exported = sluice_table_find(&engine->exports, region->key);

	return exported && exported->region == region ? exported : NULL;
}

void sluice_rma_unexport(struct sluice_engine *engine, const struct sluice_region *region)
{
	struct exported *exported = region ? find(engine, region) : NULL;

	if (exported)
		begin_ending(exported);
	if (region)
		return;
	sluice_table_for_each(&engine->exports, exported)
		begin_ending(exported);
}

bool sluice_on_unexported(struct sluice_peer *peer, const void *envelope, size_t len)
{
	const struct sluice_wire_export *wire = envelope;
	struct exported *exported = sluice_table_find(&peer->engine->exports, wire->region);

	if (exported && exported->ending && sluice_table_find(&exported->peers, peer->incarnation))
		sluice_table_remove(&exported->peers, peer->incarnation);
	return true;
}

static bool all_agreed(const struct exported *exported)
{
	struct sluice_peer *peer;

	sluice_table_for_each(&exported->peers, peer) {
		if (!peer->err)
			return false;
	}
	return true;
}

static bool close_lanes(struct sluice_engine *engine, struct exported *exported)
{
	bool closed = true;

	for (int i = 0; i < engine->carrier_count; i++) {
		struct sluice_lane *lane = engine->carriers[i]->lane;

		if (exported->by_carrier[i].hold)
			closed &= lane->ops->unexport(lane, &exported->by_carrier[i]);
	}
	return closed;
}

static void destroy(struct sluice_engine *engine, struct exported *exported)
{
	sluice_table_remove(&engine->exports, exported->region->key);
	sluice_table_free(&exported->peers);
	exported->region->exporters--;
	free(exported);
}

static struct exported *any_export(struct sluice_engine *engine)
{
	struct exported *exported;

	sluice_table_for_each(&engine->exports, exported)
		return exported;
	return NULL;
}

bool sluice_rma_unexported(struct sluice_engine *engine, const struct sluice_region *region,
			   bool hurry)
{
	struct exported *exported;

	while ((exported = region ? find(engine, region) : any_export(engine))) {
		begin_ending(exported);
		if ((!hurry && !all_agreed(exported)) || !close_lanes(engine, exported))
			return false;
		destroy(engine, exported);
	}
	return true;
}

void sluice_rma_close(struct sluice_engine *engine)
{
	struct exported *exported;

	while ((exported = any_export(engine))) {
		close_lanes(engine, exported);
		destroy(engine, exported);
	}
	sluice_table_free(&engine->exports);
}
