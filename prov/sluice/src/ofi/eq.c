/* Event queues. They hold only what the application writes, since sluice generates no events. */
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "ofi/progress.h"

struct event {
	struct sluice_list link;
	uint32_t type;
	size_t len;
	char data[];
};

struct eq {
	struct fid_eq fid;
	struct sluice_fabric *fabric;
	pthread_mutex_t lock;
	struct sluice_list events;
	int fd; /* readable while there are events */
	enum fi_wait_obj wait_obj;
};

static struct eq *eq_of(struct fid *fid)
{
	return container_of(fid, struct eq, fid.fid);
}

static ssize_t take_event(struct eq *eq, uint32_t *type, void *buf, size_t len, uint64_t flags)
{
	struct event *event = sluice_list_first(&eq->events, struct event, link);
	eventfd_t value;

	if (sluice_list_empty(&eq->events))
		return -FI_EAGAIN;
	if (len < event->len)
		return -FI_ETOOSMALL;
	len = event->len;
	memcpy(buf, event->data, len);
	if (type)
		*type = event->type;
	if (!(flags & FI_PEEK)) {
		sluice_list_remove(&event->link);
		free(event);
		eventfd_read(eq->fd, &value);
	}
	return (ssize_t)len;
}

static ssize_t eq_read(struct fid_eq *fid, uint32_t *type, void *buf, size_t len, uint64_t flags)
{
	struct eq *eq = eq_of(&fid->fid);
	ssize_t result;

	pthread_mutex_lock(&eq->lock);
	result = take_event(eq, type, buf, len, flags);
	pthread_mutex_unlock(&eq->lock);
	return result;
}

static ssize_t eq_sread(struct fid_eq *fid, uint32_t *type, void *buf, size_t len, int timeout_ms,
			uint64_t flags)
{
	struct pollfd event = { .fd = eq_of(&fid->fid)->fd, .events = POLLIN };
	struct sluice_sleep sleep = { .fds = &event, .count = 1 };
	ssize_t result;

	sleep.wake_ns =
		timeout_ms < 0 ? SLUICE_NEVER : sluice_monotonic_ns() + timeout_ms * SLUICE_MS;
	while ((result = eq_read(fid, type, buf, len, flags)) == -FI_EAGAIN &&
	       sluice_monotonic_ns() < sleep.wake_ns && sluice_sleep(&sleep))
		;
	return result;
}

static ssize_t eq_readerr(struct fid_eq *fid, struct fi_eq_err_entry *entry, uint64_t flags)
{
	return -FI_EAGAIN;
}

static ssize_t eq_write(struct fid_eq *fid, uint32_t type, const void *buf, size_t len,
			uint64_t flags)
{
	struct eq *eq = eq_of(&fid->fid);
	struct event *event = len <= SLUICE_MIB ? malloc(sizeof(*event) + len) : NULL;

	if (!event)
		return -FI_ENOMEM;
	event->type = type;
	event->len = len;
	memcpy(event->data, buf, len);
	pthread_mutex_lock(&eq->lock);
	sluice_list_append(&eq->events, &event->link);
	eventfd_write(eq->fd, 1);
	pthread_mutex_unlock(&eq->lock);
	return (ssize_t)len;
}

static const char *eq_strerror(struct fid_eq *fid, int prov_errno, const void *err_data, char *buf,
			       size_t len)
{
	return sluice_describe_error(prov_errno, buf, len);
}

int sluice_eq_trywait(struct fid *fid)
{
	struct pollfd ready = { .fd = eq_of(fid)->fd, .events = POLLIN };

	return poll(&ready, 1, 0) ? -FI_EAGAIN : 0;
}

static int eq_control(struct fid *fid, int command, void *argument)
{
	if (command == FI_GETWAIT)
		*(int *)argument = eq_of(fid)->fd;
	else if (command == FI_GETWAITOBJ)
		*(enum fi_wait_obj *)argument = eq_of(fid)->wait_obj;
	else
		return -FI_ENOSYS;
	return 0;
}

static int eq_close(struct fid *fid)
{
	struct eq *eq = eq_of(fid);
	struct event *event;

	sluice_list_for_each_safe(&eq->events, event, link)
		free(event);
	close(eq->fd);
	pthread_mutex_destroy(&eq->lock);
	eq->fabric->users--;
	free(eq);
	return 0;
}

static struct fi_ops eq_fid_ops = SLUICE_FID_OPS(eq_close, SLUICE_NOSYS, eq_control);

static struct fi_ops_eq eq_ops = {
	.size = sizeof(struct fi_ops_eq),
	.read = eq_read,
	.readerr = eq_readerr,
	.write = eq_write,
	.sread = eq_sread,
	.strerror = eq_strerror,
};

int sluice_eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **fid,
		   void *context)
{
	enum fi_wait_obj kind;
	struct eq *eq;
	int fd;

	if (!attr)
		return -FI_EINVAL;
	kind = attr->wait_obj;
	if (kind != FI_WAIT_NONE && kind != FI_WAIT_UNSPEC && kind != FI_WAIT_FD &&
	    kind != FI_WAIT_YIELD)
		return -FI_ENOSYS;
	fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK | EFD_SEMAPHORE);
	if (fd < 0)
		return -errno;
	eq = calloc(1, sizeof(*eq));
	if (!eq) {
		close(fd);
		return -FI_ENOMEM;
	}
	eq->fid.fid = (struct fid){ FI_CLASS_EQ, context, &eq_fid_ops };
	eq->fid.ops = &eq_ops;
	eq->fabric = container_of(fabric, struct sluice_fabric, fid);
	eq->fabric->users++;
	eq->fd = fd;
	eq->wait_obj = kind;
	pthread_mutex_init(&eq->lock, NULL);
	sluice_list_init(&eq->events);
	*fid = &eq->fid;
	return 0;
}
