/*
 * What an initiator has learnt of a peer's regions. It asks with a request for a region that it
 * keeps using. A peer that cannot export the region does not answer, so it is asked ever less
 * often.
 */
#include <stdlib.h>

#include "proto/rma/internal.h"
#include "proto/transfer/stripe.h"

#define MOST_IMPORTS 256
/* Accesses before the first ask. On RDMA an export costs the peer a registration. */
#define FIRST_ASK 2
#define FIRST_ASK_OFFLOADED 8
#define LONGEST_BETWEEN_ASKS 1024

/* Regions that are used once must not fill the table, so it is emptied of all that are idle. */
static void make_room(struct sluice_table *imports)
{
	struct sluice_import *idle[MOST_IMPORTS], *import;
	size_t count = 0;

	sluice_table_for_each(imports, import) {
		if (!import->accesses)
			idle[count++] = import;
	}
	while (count--) {
		sluice_table_remove(imports, idle[count]->export.region);
		free(idle[count]);
	}
}

static struct sluice_import *add(struct sluice_table *imports, uint64_t key, uint16_t first_ask)
{
	struct sluice_import *import;

	if (imports->count == MOST_IMPORTS)
		make_room(imports);
	import = imports->count < MOST_IMPORTS ? malloc(sizeof(*import)) : NULL;
	if (!import || sluice_table_insert(imports, key, import)) {
		free(import);
		return NULL;
	}
	*import = (struct sluice_import){ .export.region = key,
					  .until_ask = first_ask,
					  .ask_every = FIRST_ASK };
	return import;
}

static bool allows(const struct sluice_wire_export *export, const struct fi_rma_iov *span,
		   bool write)
{
	return (write ? export->writable : export->readable) && span->addr >= export->start &&
	       span->len <= export->len && span->addr - export->start <= export->len - span->len;
}

static bool is_time_to_ask(struct sluice_import *import)
{
	if (--import->until_ask)
		return false;
	import->ask_every = sluice_min(2 * import->ask_every, LONGEST_BETWEEN_ASKS);
	import->until_ask = import->ask_every;
	return true;
}

/* Whether a new export would serve this access better: it lacks a rail, or its own is down. */
static bool is_outdated(struct sluice_peer *peer, const struct sluice_import *import, size_t len)
{
	struct sluice_path *path = sluice_peer_path_on(peer, import->export.key.lane);

	return !path || (sluice_stripe_applies(path, len) &&
			 sluice_stripe_could_widen(path, &import->export.key, len));
}

struct sluice_import *sluice_import_use(struct sluice_peer *peer, const struct fi_rma_iov *span,
					bool write, uint8_t *flags)
{
	struct sluice_import *import = sluice_table_find(&peer->paths->imports, span->key);
	struct sluice_path *path;

	if (import && import->known) {
		if (!is_outdated(peer, import, span->len) || !is_time_to_ask(import))
			return allows(&import->export, span, write) ? import : NULL;
		*flags |= SLUICE_WIRE_ASK;
		return NULL;
	}
	path = sluice_peer_best_path(peer);
	if (!path || !path->lane->ops->export || !sluice_path_connect(path))
		return NULL;
	if (!import)
		import = add(&peer->paths->imports, span->key,
			     path->costs->offloaded ? FIRST_ASK_OFFLOADED : FIRST_ASK);
	if (import && is_time_to_ask(import))
		*flags |= SLUICE_WIRE_ASK;
	return NULL;
}

static void answer(struct sluice_peer *peer, uint64_t key)
{
	struct sluice_wire_export wire = { .type = SLUICE_ENV_UNEXPORTED, .region = key };

	sluice_peer_tell(peer, &wire, SLUICE_WIRE_UNEXPORT_LEN, 0);
}

void sluice_import_release(struct sluice_peer *peer, struct sluice_import *import, bool failed)
{
	import->known &= !failed;
	if (failed == import->worked)
		import->until_ask = import->ask_every = FIRST_ASK;
	import->worked = !failed;
	if (--import->accesses || !import->owes_answer)
		return;
	import->owes_answer = false;
	answer(peer, import->export.region);
}

static struct sluice_import *find(struct sluice_peer *peer, const struct sluice_wire_export *wire)
{
	return peer->paths ? sluice_table_find(&peer->paths->imports, wire->region) : NULL;
}

bool sluice_on_export(struct sluice_peer *peer, const void *envelope, size_t len)
{
	const struct sluice_wire_export *wire = envelope;
	struct sluice_import *import = find(peer, wire);

	if (wire->key.shape)
		return sluice_peer_malformed(peer);
	/* Accesses that are under way rely on where the region lies. */
	if (import && (!import->accesses || (import->known && wire->start == import->export.start &&
					     wire->key.addr == import->export.key.addr))) {
		import->export = *wire;
		import->known = true;
	}
	return true;
}

bool sluice_on_unexport(struct sluice_peer *peer, const void *envelope, size_t len)
{
	const struct sluice_wire_export *wire = envelope;
	struct sluice_import *import = find(peer, wire);

	if (import) {
		import->known = false;
		import->owes_answer = import->accesses;
	}
	if (!import || !import->accesses)
		answer(peer, wire->region);
	return true;
}

void sluice_rma_forget_peer(struct sluice_peer *peer)
{
	struct sluice_import *import;

	if (!peer->paths)
		return;
	sluice_table_for_each(&peer->paths->imports, import)
		free(import);
	sluice_table_free(&peer->paths->imports);
}
