#include "link/verbs/device.h"

#include <arpa/inet.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/host.h"
#include "base/list.h"
#include "base/log.h"
#include "base/table.h"
#include "link/verbs/irdma.h"
#include "link/verbs/mlx5.h"
#include "link/verbs/port.h"

#define DESTROY_RETRY_US 100000
/* IBV_ACCESS_RELAXED_ORDERING, which old headers lack. A driver that lacks it ignores it. */
#define RELAXED_ORDERING (1U << 20)
/* IBV_FORK_DISABLED, likewise: neither the kernel nor libibverbs protects pinned pages. */
#define FORK_DISABLED 0

struct open_device {
	struct sluice_device device;
	struct sluice_list link;
	unsigned int references;
	pid_t owner;
	atomic_uint next_vector, handles;
	/*
	 * Looking up a host that is out of reach takes a second, which must delay nothing else. So
	 * first tries at address handles run side by side, and retries apart from them.
	 */
	struct sluice_executor *first_tries, *retries;
	/* Looked up by name, so that sluice still loads with an old libibverbs. */
	struct ibv_mr *(*reg_mr_iova2)(struct ibv_pd *pd, void *start, size_t len, uint64_t iova,
				       unsigned int access);

	pthread_mutex_t lock; /* for what follows */
	struct sluice_table destinations;
	int64_t queue_events;
	bool gone;
};

static pthread_mutex_t devices_lock = PTHREAD_MUTEX_INITIALIZER;
static struct sluice_list devices = { &devices, &devices };

static struct open_device *open_of(const struct sluice_device *device)
{
	return container_of(device, struct open_device, device);
}

bool sluice_device_inherited(const struct sluice_device *device)
{
	return open_of(device)->owner != getpid();
}

static struct ibv_context *open_by_name(const char *name, bool umr)
{
	struct ibv_device **list = ibv_get_device_list(NULL);
	struct ibv_context *context = NULL;
	int err = ENODEV;

	if (!list)
		return NULL;
	for (int i = 0; list[i] && !context; i++) {
		if (!strcmp(name, ibv_get_device_name(list[i]))) {
			context = umr ? sluice_mlx5_open_device(list[i]) : ibv_open_device(list[i]);
			err = errno;
		}
	}
	ibv_free_device_list(list);
	errno = err;
	return context;
}

static void warn_of_fork(void)
{
	sluice_log_once(
		"the program forked, which under this kernel can cut irdma off from its queues; "
		"set RDMAV_FORK_SAFE=1, or use Linux 5.12 or later");
}

/*
 * irdma's rings are on the heap, where copy-on-write can move the parent off them. sluice cannot
 * call ibv_fork_init() itself, since that would change what the program's children inherit.
 */
static void watch_for_fork(const struct sluice_device_info *info)
{
	int (*fork_status)(void) = dlsym(RTLD_DEFAULT, "ibv_is_fork_initialized");
	static bool watching;

	if (!watching && info->vendor_id == SLUICE_IRDMA_VENDOR && fork_status &&
	    fork_status() == FORK_DISABLED)
		watching = !pthread_atfork(NULL, warn_of_fork, NULL);
}

static int device_open(const struct sluice_device_info *info, struct sluice_device **device)
{
	struct open_device *opened = calloc(1, sizeof(*opened));
	struct ibv_context *context = opened ? open_by_name(info->name, info->umr) : NULL;
	struct ibv_pd *pd = context ? ibv_alloc_pd(context) : NULL;

	if (!pd) {
		int err = sluice_verbs_true_error(errno ? errno : EIO);

		sluice_log_once("cannot open RDMA device %s: %s; %s", info->name, strerror(err),
				sluice_verbs_cure(err));
		if (context)
			ibv_close_device(context);
		free(opened);
		return -err;
	}
	fcntl(context->async_fd, F_SETFL, O_NONBLOCK);
	opened->device =
		(struct sluice_device){ *info, context, pd, .executor = sluice_executor_open(1) };
	opened->first_tries = sluice_executor_open(SLUICE_LINK_PREPARES);
	opened->retries = sluice_executor_open(1);
	opened->references = 1;
	opened->owner = getpid();
	opened->next_vector =
		sluice_host_local_rank() < 0 ? opened->owner : sluice_host_local_rank();
	opened->reg_mr_iova2 = dlsym(RTLD_DEFAULT, "ibv_reg_mr_iova2");
	pthread_mutex_init(&opened->lock, NULL);
	sluice_list_append(&devices, &opened->link);
	watch_for_fork(info);
	*device = &opened->device;
	return 0;
}

static struct open_device *device_find(const struct sluice_device_info *info)
{
	struct open_device *opened;

	sluice_list_for_each(&devices, opened, link) {
		const struct sluice_device_info *known = &opened->device.info;

		if (!strcmp(known->name, info->name) && known->port == info->port &&
		    known->gid_index == info->gid_index && known->mtu == info->mtu &&
		    known->umr == info->umr && !sluice_device_inherited(&opened->device))
			return opened;
	}
	return NULL;
}

int sluice_device_get(const struct sluice_device_info *info, struct sluice_device **device)
{
	struct open_device *opened;
	int err = 0;

	pthread_mutex_lock(&devices_lock);
	opened = device_find(info);
	if (opened) {
		opened->references++;
		*device = &opened->device;
	} else {
		err = device_open(info, device);
	}
	pthread_mutex_unlock(&devices_lock);
	return err;
}

static void device_close(struct open_device *opened)
{
	struct sluice_destination *destination, *next;

	sluice_table_for_each(&opened->destinations, destination) {
		for (; destination; destination = next) {
			next = destination->next;
			sluice_task_wait(opened->first_tries, &destination->first_try, true);
			sluice_task_wait(opened->retries, &destination->retry, true);
			if (destination->handle)
				ibv_destroy_ah(destination->handle);
			free(destination);
		}
	}
	sluice_table_free(&opened->destinations);
	sluice_executor_close(opened->device.executor);
	sluice_executor_close(opened->first_tries);
	sluice_executor_close(opened->retries);
	ibv_dealloc_pd(opened->device.pd);
	ibv_close_device(opened->device.context);
	pthread_mutex_destroy(&opened->lock);
	free(opened);
}

void sluice_device_put(struct sluice_device *device)
{
	struct open_device *opened = open_of(device);

	if (sluice_device_inherited(device))
		return;
	pthread_mutex_lock(&devices_lock);
	if (!--opened->references) {
		sluice_list_remove(&opened->link);
		device_close(opened);
	}
	pthread_mutex_unlock(&devices_lock);
}

/* Subnets are never compared on RoCE: every H4D NIC is a /32, and all traffic is routed. */
static struct ibv_ah_attr describe_route(const struct sluice_device_info *info,
					 const struct sluice_settings *settings,
					 const struct sluice_addr *addr)
{
	struct ibv_ah_attr attr = {
		.grh = { .sgid_index = info->gid_index,
			 .hop_limit = 255,
			 .traffic_class = settings->tclass },
		.dlid = addr->lid,
		.sl = settings->sl,
		.is_global = info->needs_grh || memcmp(info->gid, addr->gid, 8) != 0,
		.port_num = info->port,
	};

	memcpy(attr.grh.dgid.raw, addr->gid, sizeof(addr->gid));
	return attr;
}

static bool is_same_route(const struct ibv_ah_attr *a, const struct ibv_ah_attr *b)
{
	return !memcmp(a->grh.dgid.raw, b->grh.dgid.raw, sizeof(a->grh.dgid.raw)) &&
	       a->dlid == b->dlid && a->sl == b->sl && a->grh.traffic_class == b->grh.traffic_class;
}

static struct sluice_destination *find_or_add(struct sluice_table *table,
					      const struct ibv_ah_attr *attr)
{
	uint64_t key = attr->grh.dgid.global.interface_id ^
		       sluice_hash(attr->grh.dgid.global.subnet_prefix);
	struct sluice_destination *first = sluice_table_find(table, key), *destination;

	for (destination = first; destination; destination = destination->next) {
		if (is_same_route(&destination->attr, attr))
			return destination;
	}
	destination = calloc(1, sizeof(*destination));
	if (!destination)
		return NULL;
	destination->attr = *attr;
	if (first) {
		destination->next = first->next;
		first->next = destination;
	} else if (sluice_table_insert(table, key, destination)) {
		free(destination);
		return NULL;
	}
	return destination;
}

struct sluice_destination *sluice_device_destination(struct sluice_device *device,
						     const struct sluice_settings *settings,
						     const struct sluice_addr *addr)
{
	struct ibv_ah_attr attr = describe_route(&device->info, settings, addr);
	struct open_device *opened = open_of(device);
	struct sluice_destination *destination;

	pthread_mutex_lock(&opened->lock);
	destination = find_or_add(&opened->destinations, &attr);
	if (destination && !destination->device)
		destination->device = device;
	pthread_mutex_unlock(&opened->lock);
	return destination;
}

/* Processes cannot share address handles, and each of a node's ranks is likely to need as many. */
static void check_handle_limit(struct open_device *opened)
{
	const struct sluice_device_info *info = &opened->device.info;
	unsigned int ranks = sluice_max(sluice_host_local_ranks(), 1);

	if (info->max_handles && opened->handles >= info->max_handles / ranks)
		sluice_log_once_per_node(
			"handles",
			"%s has %u address handles, too few for %u ranks to reach %u hosts each; "
			"if some hosts stay out of reach, run fewer ranks on the node",
			info->name, info->max_handles, ranks, opened->handles + 1);
}

static void make_handle(struct sluice_destination *destination)
{
	struct sluice_device *device = destination->device;
	uint64_t start_ns = sluice_monotonic_ns();
	char gid[INET6_ADDRSTRLEN];
	int err;

	check_handle_limit(open_of(device));
	destination->handle = ibv_create_ah(device->pd, &destination->attr);
	if (destination->handle) {
		open_of(device)->handles++;
		return;
	}
	err = errno;
	/* A failed neighbour lookup holds a thread for a second, so back off. */
	destination->retry_ns = start_ns + 100 * SLUICE_MS + 5 * (sluice_monotonic_ns() - start_ns);
	sluice_log_once("%s finds no way to %s (%s) and will keep trying; check the route between "
			"the hosts, or choose another with FI_SLUICE_DEVICE or FI_SLUICE_GID",
			device->info.name,
			inet_ntop(AF_INET6, destination->attr.grh.dgid.raw, gid, sizeof(gid)),
			strerror(err));
}

static void run_first_try(struct sluice_task *task)
{
	make_handle(container_of(task, struct sluice_destination, first_try));
}

static void run_retry(struct sluice_task *task)
{
	make_handle(container_of(task, struct sluice_destination, retry));
}

bool sluice_device_reach(struct sluice_destination *destination, bool wait)
{
	struct open_device *opened = open_of(destination->device);
	struct sluice_task *first_try = &destination->first_try, *retry = &destination->retry;

	pthread_mutex_lock(&opened->lock);
	if (!first_try->run) {
		first_try->run = run_first_try;
		sluice_task_submit(opened->first_tries, first_try);
	} else if (!sluice_task_is_pending(first_try) && !sluice_task_is_pending(retry) &&
		   !destination->handle && sluice_monotonic_ns() >= destination->retry_ns) {
		retry->run = run_retry;
		sluice_task_submit(opened->retries, retry);
	}
	pthread_mutex_unlock(&opened->lock);
	if (wait)
		sluice_task_wait(opened->first_tries, first_try, false);
	return !sluice_task_is_pending(first_try);
}

/*
 * A completion never overtakes the bytes that it reports. A peer's RDMA write has no completion
 * here, and word of it may come by another link, so memory that peers write stays strictly ordered.
 */
struct ibv_mr *sluice_device_register(struct sluice_device *device, void *start, size_t len,
				      unsigned int access)
{
	struct open_device *opened = open_of(device);

	if (!opened->reg_mr_iova2 || access & IBV_ACCESS_REMOTE_WRITE)
		return (ibv_reg_mr)(device->pd, start, len, (int)access);
	return opened->reg_mr_iova2(device->pd, start, len, (uintptr_t)start,
				    access | RELAXED_ORDERING);
}

/* irdma shares vector 0 with the completions of its firmware commands. */
int sluice_device_vector(struct sluice_device *device)
{
	int others = device->context->num_comp_vectors - 1;

	return others > 0 ? 1 + (int)(open_of(device)->next_vector++ % others) : 0;
}

/* Once the kernel has detached a device from the process, it answers every verb with EIO. */
static bool is_detached(struct ibv_context *context)
{
	struct ibv_device_attr attr;

	return ibv_query_device(context, &attr) == EIO;
}

/* Waiting may hang the job, but a device that still writes would corrupt it in silence. */
bool sluice_device_destroy_qp(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_ERR };
	int err;

	while ((err = ibv_destroy_qp(qp))) {
		sluice_log_once("%s cannot destroy a queue pair (%s), so its buffers wait until it "
				"has stopped; see the driver's messages in dmesg",
				ibv_get_device_name(qp->context->device), strerror(err));
		if (!ibv_modify_qp(qp, &attr, IBV_QP_STATE) || is_detached(qp->context))
			return false;
		usleep(DESTROY_RETRY_US);
	}
	return true;
}

static void note_event(struct open_device *opened, const struct ibv_async_event *event)
{
	const struct sluice_device_info *info = &opened->device.info;

	switch (event->event_type) {
	case IBV_EVENT_DEVICE_FATAL:
		opened->gone = true;
		break;
	case IBV_EVENT_PORT_ERR:
		if (event->element.port_num == info->port)
			sluice_log_once_per_node(
				"port",
				"port %u of %s went down, and its traffic takes another link or "
				"waits "
				"for it to come back; check its cable and its interface",
				info->port, info->name);
		break;
	case IBV_EVENT_CQ_ERR:
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_QP_ACCESS_ERR:
		opened->queue_events++;
		break;
	default:
		break;
	}
}

int64_t sluice_device_watch(struct sluice_device *device)
{
	struct open_device *opened = open_of(device);
	struct ibv_async_event event;
	int64_t result;

	/* Another thread is at it, and the caller asks again soon. */
	if (pthread_mutex_trylock(&opened->lock))
		return 0;
	while (!ibv_get_async_event(device->context, &event)) {
		note_event(opened, &event);
		ibv_ack_async_event(&event);
	}
	opened->gone |= errno == EIO;
	result = opened->gone ? -ENODEV : opened->queue_events;
	pthread_mutex_unlock(&opened->lock);
	return result;
}
