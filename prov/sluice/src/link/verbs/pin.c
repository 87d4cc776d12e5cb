/* The verbs link's registered buffers, which start small and grow a chunk at a time. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "base/host.h"
#include "base/log.h"
#include "base/topology.h"
#include "link/verbs/port.h"
#include "link/verbs/ud.h"

/* At every MTU, these many slots or receives fill whole pages. */
#define FIRST_SLOTS 16
#define CHUNK_RECEIVES 64
#define MAX_RECEIVES 960
/* What each further receive of a large job adds to the rings. */
#define RING_BYTES_PER_RECEIVE 128

/* Set aside for the rings of the queue pair and its completion queues, which the driver pins. */
#define RING_BYTES (200 * SLUICE_KIB)

static size_t receive_stride(const struct ud_link *ud)
{
	return UD_RECEIVE_LEAD + ud->link.mtu;
}

static size_t slots_bytes(const struct ud_link *ud)
{
	return (size_t)UD_MAX_SLOTS * ud->link.mtu;
}

static SLUICE_COLD void explain_refusal(const struct ud_link *ud, int err)
{
	const char *name = ud->device->info.name;
	size_t least_bytes = FIRST_SLOTS * (size_t)ud->link.mtu +
			     CHUNK_RECEIVES * receive_stride(ud) + RING_BYTES;
	struct rlimit limit;

	if (getrlimit(RLIMIT_MEMLOCK, &limit) || limit.rlim_cur == RLIM_INFINITY ||
	    (err != ENOMEM && err != EPERM))
		sluice_log_once("%s cannot register memory: %s; %s", name, strerror(err),
				sluice_verbs_cure(err));
	else if (!ud->receive_count)
		sluice_log_once("the locked-memory limit is %zu KiB, and each endpoint on %s needs "
				"%zu KiB to start and %zu KiB at full speed; raise it (ulimit -l "
				"unlimited, or LimitMEMLOCK=infinity for the launcher's service)",
				(size_t)limit.rlim_cur / SLUICE_KIB, name, least_bytes / SLUICE_KIB,
				SLUICE_PIN_LIMIT / SLUICE_KIB);
	else
		sluice_log_once_per_node(
			"memlock",
			"the locked-memory limit of %zu KiB keeps the queues on %s "
			"short, which may be slower; raise it (ulimit -l unlimited)",
			(size_t)limit.rlim_cur / SLUICE_KIB, name);
}

static void run_pin(struct sluice_task *task)
{
	struct ud_growth *growth = container_of(task, struct ud_growth, task);

	growth->chunk =
		sluice_device_register(growth->device, growth->start, growth->len, growth->access);
	growth->err = errno;
}

/* The first chunks are pinned at once, since the link cannot open without them. */
static void begin_growth(struct ud_link *ud, struct ud_growth *growth, char *start, uint32_t count,
			 size_t stride, int access)
{
	*growth = (struct ud_growth){ .task.run = run_pin,
				      .device = ud->device,
				      .start = start,
				      .len = count * stride,
				      .access = access,
				      .count = count };
	sluice_task_submit(ud->qp ? ud->device->executor : NULL, &growth->task);
}

/* A failure is retried later, since the registration cache may free some of the same limit. */
static struct ibv_mr *end_growth(struct ud_link *ud, struct ud_growth *growth)
{
	growth->count = 0;
	if (!growth->chunk) {
		explain_refusal(ud, growth->err);
		ud->pin_retry_ns = ud->env->clock.now_ns + SLUICE_SECOND;
		return NULL;
	}
	assert(ud->chunk_count < UD_MAX_CHUNKS);
	ud->chunks[ud->chunk_count++] = growth->chunk;
	ud->pinned_bytes += growth->len;
	ud->env->counters.pinned_bytes += growth->len;
	return growth->chunk;
}

static bool is_over(struct ud_growth *growth)
{
	return growth->count && !sluice_task_is_pending(&growth->task);
}

bool sluice_ud_pin_slots(struct ud_link *ud)
{
	uint32_t end = sluice_clamp(2 * (uint64_t)ud->slot_count, FIRST_SLOTS, UD_MAX_SLOTS);
	size_t stride = ud->link.mtu;
	char *start = ud->arena + ud->slot_count * stride;
	struct ibv_mr *chunk;

	if (!ud->new_slots.count && end > ud->slot_count &&
	    ud->env->clock.now_ns >= ud->pin_retry_ns)
		begin_growth(ud, &ud->new_slots, start, end - ud->slot_count, stride, 0);
	chunk = is_over(&ud->new_slots) ? end_growth(ud, &ud->new_slots) : NULL;
	if (!chunk)
		return false;
	for (; ud->slot_count < end; ud->slot_count++, start += stride) {
		struct ud_slot *slot = &ud->slots[ud->slot_count];

		*slot = (struct ud_slot){ .request = ud->inline_request,
					  .buffer = { (uintptr_t)start, 0, chunk->lkey } };
		slot->request.sg_list = &slot->buffer;
	}
	return true;
}

static void begin_receives(struct ud_link *ud, uint32_t count)
{
	size_t stride = receive_stride(ud);

	begin_growth(ud, &ud->new_receives,
		     ud->arena + slots_bytes(ud) + ud->receive_count * stride, count, stride,
		     IBV_ACCESS_LOCAL_WRITE);
}

/*
 * Each chunk is a firmware command, so one takes all that is wanted, and at least a quarter more.
 */
static void begin_wanted_receives(struct ud_link *ud)
{
	uint64_t wanted = sluice_max((uint64_t)ud->wanted_depth + UD_MAX_UNPOSTED,
				     ud->receive_count + ud->receive_count / 4);
	uint32_t count = sluice_min(sluice_align(wanted, CHUNK_RECEIVES), ud->max_receives) -
			 ud->receive_count;

	if (!ud->new_receives.count && ud->link.depth < ud->wanted_depth && count &&
	    ud->env->clock.now_ns >= ud->pin_retry_ns)
		begin_receives(ud, count);
}

static bool end_receives(struct ud_link *ud)
{
	uint32_t count = ud->new_receives.count;
	struct ibv_mr *chunk = end_growth(ud, &ud->new_receives);
	char *start = ud->new_receives.start;

	if (!chunk) {
		/* The locked-memory limit may leave room for a part, if chunks are to spare. */
		if (count > CHUNK_RECEIVES && ud->chunk_count < UD_MAX_CHUNKS / 3)
			begin_receives(ud, sluice_align(count / 2, CHUNK_RECEIVES));
		return false;
	}
	for (uint32_t i = 0; i < count; i++, start += receive_stride(ud)) {
		struct ud_receive *receive = &ud->receives[ud->receive_count++];

		*receive = (struct ud_receive){
			.request = { (uintptr_t)receive, NULL, &receive->buffer, 1 },
			.buffer = { (uintptr_t)start + UD_RECEIVE_LEAD - UD_HEADER_BYTES,
				    UD_HEADER_BYTES + ud->link.mtu, chunk->lkey },
		};
		ud_spend(ud, receive);
	}
	ud->spent_count += count;
	ud->link.depth = ud->receive_count - UD_MAX_UNPOSTED;
	return true;
}

bool sluice_ud_pin_receives(struct ud_link *ud, uint32_t depth)
{
	bool added = false;

	ud->wanted_depth = sluice_max(ud->wanted_depth, depth);
	for (begin_wanted_receives(ud); is_over(&ud->new_receives); begin_wanted_receives(ud))
		added |= end_receives(ud);
	ud->link.deepening = ud->new_receives.count;
	return added;
}

/* Receives to add so that every rank of the job has a place, with a quarter to spare. */
static uint32_t extra_receives(const struct ud_link *ud)
{
	size_t ranks = sluice_host_ranks() < 0 ? 0 : sluice_host_ranks();
	uint64_t wanted = ranks + ranks / 4 + UD_MAX_UNPOSTED;
	size_t room_bytes = sluice_pin_extra(ranks).receive_bytes;

	if (wanted <= ud->max_receives)
		return 0;
	return sluice_min(sluice_align(wanted - ud->max_receives, CHUNK_RECEIVES),
			  room_bytes / (receive_stride(ud) + RING_BYTES_PER_RECEIVE) /
				  CHUNK_RECEIVES * CHUNK_RECEIVES);
}

int sluice_ud_pin_open(struct ud_link *ud)
{
	size_t room_bytes = SLUICE_PIN_LIMIT_LINK - RING_BYTES - slots_bytes(ud);
	uint32_t extra;
	void *arena;

	ud->max_receives = sluice_min(room_bytes / receive_stride(ud), MAX_RECEIVES) /
			   CHUNK_RECEIVES * CHUNK_RECEIVES;
	extra = extra_receives(ud);
	ud->max_receives += extra;
	ud->env->extra_pinned_bytes = extra * (receive_stride(ud) + RING_BYTES_PER_RECEIVE);
	ud->link.max_depth = ud->max_receives - UD_MAX_UNPOSTED;
	ud->arena_bytes = slots_bytes(ud) + ud->max_receives * receive_stride(ud);
	arena = mmap(NULL, ud->arena_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1,
		     0);
	ud->arena = arena == MAP_FAILED ? NULL : arena;
	ud->slots = malloc(UD_MAX_SLOTS * sizeof(*ud->slots));
	ud->receives = malloc(ud->max_receives * sizeof(*ud->receives));
	if (!ud->arena || !ud->slots || !ud->receives) {
		sluice_log_once("no memory for the verbs link's buffers; give the job more memory");
		return -ENOMEM;
	}
	/* Before Linux 5.12, a fork could leave the device with the child's pages. */
	madvise(arena, ud->arena_bytes, MADV_DONTFORK);
	madvise(arena, ud->arena_bytes, MADV_NOHUGEPAGE);
	sluice_topology_place(arena, ud->arena_bytes, ud->device->info.numa_node);
	return sluice_ud_pin_slots(ud) && sluice_ud_pin_receives(ud, 1) ? 0 : -ENOMEM;
}

static void cancel_growth(struct ud_link *ud, struct ud_growth *growth)
{
	sluice_task_wait(ud->device->executor, &growth->task, true);
	if (growth->count && growth->chunk)
		ibv_dereg_mr(growth->chunk);
}

void sluice_ud_pin_close(struct ud_link *ud)
{
	cancel_growth(ud, &ud->new_slots);
	cancel_growth(ud, &ud->new_receives);
	while (ud->chunk_count)
		ibv_dereg_mr(ud->chunks[--ud->chunk_count]);
	ud->env->counters.pinned_bytes -= ud->pinned_bytes;
	if (ud->arena)
		munmap(ud->arena, ud->arena_bytes);
	free(ud->slots);
	free(ud->receives);
}
