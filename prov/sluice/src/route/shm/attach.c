/*
 * The lane of shared memory: one-sided copies by cross-memory attach, where the kernel allows it.
 */
#include <errno.h>
#include <sys/uio.h>

#include "route/shm/internal.h"

#define BLOCKS_PER_CALL 256
#define BYTES_PER_CALL ((size_t)1 << 30)
#define VERIFIED_NS (50 * SLUICE_MS)

/*
 * Reads the peer's incarnation from its memory as a check: across PID namespaces, or after the
 * peer's death, its PID may be another process's.
 */
bool sluice_shm_can_attach(const struct shm_route *route)
{
	uint64_t cookie = 0;
	struct iovec local = { &cookie, sizeof(cookie) },
		     remote = { (void *)route->cookie_at, sizeof(cookie) };

	return route->pid > 0 &&
	       process_vm_readv(route->pid, &local, 1, &remote, 1, 0) == sizeof(cookie) &&
	       cookie == route->route.addr.incarnation;
}

/* The path costs what the route has timed. It is unusable until the kernel is known to allow it. */
static int open_path(struct sluice_lane *lane, struct sluice_route *base, bool asked,
		     struct sluice_path **path)
{
	struct shm_route *route = shm_route_of(base);

	if (base->carrier->lane != lane)
		return -EHOSTUNREACH;
	route->path = (struct sluice_path){ .costs = &route->costs };
	*path = &route->path;
	return 0;
}

static int expose(struct sluice_path *path, struct sluice_layout *layout, size_t len,
		  enum sluice_access access, struct sluice_exposure *exposure)
{
	if (layout->kind != SLUICE_CONTIGUOUS)
		return -ENOTSUP;
	exposure->key.addr = (uintptr_t)layout->base;
	return 0;
}

static bool is_open(const struct shm_route *route)
{
	return route->header && !atomic_load(&route->header->closed) &&
	       (!route->in.home || !atomic_load(&route->in.home->closed));
}

/* Checking takes a system call, and a PID is not reused so soon after its process has run. */
static bool is_same_process(struct shm_route *route, uint64_t now_ns)
{
	if (now_ns < route->verified_ns + VERIFIED_NS ||
	    shm_heartbeat_within(atomic_load(&route->header->heartbeat), now_ns, VERIFIED_NS))
		return true;
	if (!sluice_shm_can_attach(route))
		return false;
	route->verified_ns = now_ns;
	return true;
}

/* Announces an access to an export, and returns whether the export still holds. */
static bool enter(struct shm_route *route, const struct sluice_guard *guard, struct iovec bytes)
{
	if (guard->token >= SHM_EXPORTS || !route->out.home || !route->header)
		return false;
	route->out.home->accessed = bytes;
	atomic_store(&route->out.home->accessing, guard->token + 1);
	return atomic_load(&route->header->exports[guard->token]) == guard->value && is_open(route);
}

static void leave(struct shm_route *route)
{
	if (route->out.home)
		atomic_store_explicit(&route->out.home->accessing, 0, memory_order_release);
}

/* An empty copy only tests its guard. */
static bool move(struct shm_route *route, struct sluice_copy *copy)
{
	struct iovec blocks[BLOCKS_PER_CALL], remote[BLOCKS_PER_CALL];
	struct sluice_layout run, *theirs = copy->remote ? copy->remote : &run;

	sluice_layout_contiguous(&run, (void *)copy->key.addr, copy->len);
	if (!copy->len)
		return !copy->guard || enter(route, copy->guard, (struct iovec){ 0 });
	for (uint64_t done = 0; done < copy->len;) {
		size_t len = sluice_min(copy->len - done, BYTES_PER_CALL);
		size_t count =
			sluice_layout_blocks(copy->layout, done, len, blocks, BLOCKS_PER_CALL);
		size_t remote_count =
			sluice_layout_blocks(theirs, done, len, remote, BLOCKS_PER_CALL);
		ssize_t moved;

		if (copy->guard && !enter(route, copy->guard, remote[0]))
			return false;
		moved = (copy->write ? process_vm_writev : process_vm_readv)(
			route->pid, blocks, count,
			copy->guard ? &route->out.home->accessed : remote,
			copy->guard ? 1 : remote_count, 0);
		if (moved <= 0)
			return false;
		done += moved;
	}
	return true;
}

static struct shm *shm_of_lane(struct sluice_lane *lane)
{
	return container_of(lane, struct shm, lane);
}

static int export(struct sluice_path *path, struct sluice_export *export)
{
	struct shm *shm = shm_of_lane(path->lane);
	uint32_t word = 0, number;

	if (export->hold)
		return 0;
	if (shm->export_count == SHM_EXPORTS)
		return -ENOSPC;
	while (!~shm->exported[word])
		word++;
	number = 64 * word + __builtin_ctzll(~shm->exported[word]);
	shm->exported[word] |= (uint64_t)1 << number % 64;
	shm->export_count++;
	export->hold = &shm->header->exports[number];
	export->key.addr = (uintptr_t) export->base;
	export->guard.token = number;
	export->guard.value = atomic_load(&shm->header->exports[number]);
	return 0;
}

/* Pairs with enter(): either the peer sees the new guard, or we see that it is inside. */
static bool unexport(struct sluice_lane *lane, struct sluice_export *export)
{
	struct shm *shm = shm_of_lane(lane);
	uint32_t number = export->guard.token;
	struct shm_route *route;

	if (!export->hold)
		return true;
	atomic_store(&shm->header->exports[number], export->guard.value + 1);
	sluice_peer_table_for_each(&shm->routes, route) {
		if (route->in.home && atomic_load(&route->in.home->accessing) == number + 1 &&
		    !sluice_shm_peer_exited(route)) {
			/* It may have been stopped in its copy. */
			route->route.ops->expect(&route->route);
			return false;
		}
	}
	shm->exported[number / 64] &= ~((uint64_t)1 << number % 64);
	shm->export_count--;
	export->hold = NULL;
	return true;
}

/*
 * The peer is verified before a write, which could do harm, and after a read, which could be stale.
 */
static int start_copy(struct sluice_path *path, struct sluice_copy *copy)
{
	struct shm_route *route = shm_route_of(path->route);
	struct sluice_env *env = path->route->carrier->env;
	bool timed = copy->len >= SHM_TIMED_FROM / 2, moved;
	uint64_t began_ns = timed || copy->write ? sluice_clock_refresh(&env->clock) : 0;

	if (route->err || (copy->write && !(is_open(route) && is_same_process(route, began_ns))))
		return -EIO;
	shm_set_copying(route, true);
	moved = move(route, copy);
	if (copy->guard)
		leave(route);
	shm_set_copying(route, false);
	sluice_clock_refresh(&env->clock);
	if (!moved ||
	    (!copy->write && !(is_open(route) && is_same_process(route, env->clock.now_ns))))
		return -EIO;
	if (timed && copy->layout->kind == SLUICE_CONTIGUOUS && !copy->remote)
		sluice_shm_timed_copy(route, copy->shared ? 2 * copy->len : copy->len, copy->len,
				      env->clock.now_ns - began_ns);
	env->counters.cma_bytes += copy->len;
	copy->done(copy, 0);
	return 0;
}

const struct sluice_lane_ops sluice_shm_lane_ops = {
	.open_path = open_path,
	.expose = expose,
	.copy = start_copy,
	.export = export,
	.unexport = unexport,
};
