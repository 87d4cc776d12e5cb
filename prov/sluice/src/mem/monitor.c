/*
 * Learns of unmapping from userfaultfd. Mappings are registered in write-protect mode with nothing
 * protected, so events arrive and faults never do. Whoever unmaps watched memory sleeps until the
 * thread here has read the event, perhaps holding the allocator's lock or ours: so the thread takes
 * no lock and allocates nothing, and only appends to a ring.
 */
#include "mem/monitor.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "base/thread.h"
#include "mem/mappings.h"

#ifndef UFFD_USER_MODE_ONLY
#define UFFD_USER_MODE_ONLY 1
#endif

#define FEATURES                                                                                 \
	(UFFD_FEATURE_PAGEFAULT_FLAG_WP | UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE | \
	 UFFD_FEATURE_EVENT_REMAP)
#define RING_SIZE 1024
#define ALL_MEMORY ((struct sluice_span){ 0, UINTPTR_MAX })

static struct {
	pthread_mutex_t lock; /* guards the fields down to stop_fd */
	unsigned int readers;
	bool handles_fork;
	pthread_t thread;
	int fd, stop_fd;

	unsigned int generation;
	atomic_bool reading; /* an unmapping may have returned that is not yet in the ring */
	_Atomic uint32_t epoch, delay_ns;
	_Atomic uint64_t head;
	struct {
		_Atomic uintptr_t start, end;
	} ring[RING_SIZE];
} monitor = { .lock = PTHREAD_MUTEX_INITIALIZER, .generation = 1 };

static void publish(uintptr_t start, uintptr_t end)
{
	uint64_t head = monitor.head;

	monitor.ring[head % RING_SIZE].start = start;
	monitor.ring[head % RING_SIZE].end = end;
	monitor.head++;
}

static void read_events(void)
{
	struct timespec delay = { 0 };
	struct uffd_msg event;

	monitor.reading = true;
	monitor.epoch++;
	delay.tv_nsec = atomic_exchange(&monitor.delay_ns, 0);
	while (delay.tv_nsec && nanosleep(&delay, &delay))
		;
	while (read(monitor.fd, &event, sizeof(event)) == sizeof(event)) {
		if (event.event == UFFD_EVENT_REMAP)
			publish(event.arg.remap.from, event.arg.remap.from + event.arg.remap.len);
		else
			publish(event.arg.remove.start, event.arg.remove.end);
	}
	monitor.reading = false;
}

static void *run(void *unused)
{
	struct pollfd fds[] = { { monitor.fd, POLLIN, 0 }, { monitor.stop_fd, POLLIN, 0 } };

	while (!fds[1].revents) {
		if (poll(fds, ARRAY_SIZE(fds), -1) > 0)
			read_events();
	}
	/*
	 * Close before exiting: an exiting thread discards its stack, and if that is watched, the
	 * thread would wait for itself to read the event.
	 */
	close(monitor.fd);
	return NULL;
}

static int register_span(struct sluice_span span)
{
	struct uffdio_register request = {
		.range = { span.start, sluice_span_len(span) },
		.mode = UFFDIO_REGISTER_MODE_WP,
	};

	return ioctl(monitor.fd, UFFDIO_REGISTER, &request) ? -errno : 0;
}

/*
 * Unregisters every mapping. Closing the userfaultfd is not enough while a child of a raw clone()
 * holds the descriptor: the next munmap() would wait for ever. Each mapping is registered first,
 * which fails on one that another library watches, so that those are left alone.
 */
static void unwatch_all(void)
{
	struct sluice_mappings mappings;
	struct sluice_span mapping;

	if (sluice_mappings_open(&mappings))
		return;
	while (sluice_mappings_next(&mappings, &mapping)) {
		struct uffdio_range range = { mapping.start, sluice_span_len(mapping) };

		if (!register_span(mapping))
			ioctl(monitor.fd, UFFDIO_UNREGISTER, &range);
	}
	sluice_mappings_close(&mappings);
}

/* Should a device be left with the old page of `epoch`, it has a value that is never handed out. */
static void before_fork(void)
{
	pthread_mutex_lock(&monitor.lock);
	monitor.epoch++;
}

/*
 * Before Linux 5.12, copy-on-write can move the parent off its pinned pages. Overrunning the ring
 * tells every reader that all memory has changed.
 */
static void after_fork_in_parent(void)
{
	monitor.head += RING_SIZE;
	monitor.epoch++;
	pthread_mutex_unlock(&monitor.lock);
}

static void after_fork_in_child(void)
{
	if (monitor.readers) {
		close(monitor.fd);
		close(monitor.stop_fd);
	}
	monitor.readers = 0;
	monitor.reading = false;
	monitor.generation++;
	pthread_mutex_unlock(&monitor.lock);
}

/* An ordinary user needs UFFD_USER_MODE_ONLY, which kernels before 5.11 refuse. */
static int open_userfaultfd(void)
{
	struct uffdio_api api = { .api = UFFD_API, .features = FEATURES };
	int fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY);

	if (fd < 0 && errno == EINVAL)
		fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK);
	if (fd < 0)
		return -errno;
	/* A kernel built without write-protect mode accepts the request, and clears that bit. */
	if (ioctl(fd, UFFDIO_API, &api) || (api.features & FEATURES) != FEATURES) {
		close(fd);
		return -ENOTSUP;
	}
	return fd;
}

static int start(void)
{
	int err;

	if (!monitor.handles_fork &&
	    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child))
		return -ENOMEM;
	monitor.handles_fork = true;

	monitor.fd = open_userfaultfd();
	if (monitor.fd < 0)
		return monitor.fd;
	monitor.stop_fd = eventfd(0, EFD_CLOEXEC);
	if (monitor.stop_fd < 0) {
		err = -errno;
		goto close_fd;
	}
	err = sluice_thread_start(&monitor.thread, run, NULL, "sluice-unmap");
	if (err)
		goto close_stop_fd;
	return 0;

close_stop_fd:
	close(monitor.stop_fd);
close_fd:
	close(monitor.fd);
	return err;
}

static void stop(void)
{
	unwatch_all();
	eventfd_write(monitor.stop_fd, 1);
	pthread_join(monitor.thread, NULL);
	close(monitor.stop_fd);
}

int sluice_monitor_join(struct sluice_monitor_reader *reader)
{
	int err;

	pthread_mutex_lock(&monitor.lock);
	err = monitor.readers ? 0 : start();
	if (!err) {
		monitor.readers++;
		*reader = (struct sluice_monitor_reader){ monitor.head, monitor.generation };
	}
	pthread_mutex_unlock(&monitor.lock);
	return err;
}

void sluice_monitor_leave(struct sluice_monitor_reader *reader)
{
	pthread_mutex_lock(&monitor.lock);
	if (reader->generation == monitor.generation && !--monitor.readers)
		stop();
	pthread_mutex_unlock(&monitor.lock);
	reader->generation = 0;
}

bool sluice_monitor_inherited(const struct sluice_monitor_reader *reader)
{
	return reader->generation && reader->generation != monitor.generation;
}

/* Watching part of a mapping would split it, and a later mremap() of the whole would fail. */
int sluice_monitor_watch(struct sluice_span span, struct sluice_span *watched)
{
	int err = sluice_mappings_around(span, watched);

	return err ? err : register_span(*watched);
}

bool sluice_monitor_could_watch(struct sluice_span span)
{
	return !sluice_mappings_around(span, &(struct sluice_span){ 0 });
}

_Atomic uint32_t *sluice_monitor_epoch(void)
{
	return &monitor.epoch;
}

void sluice_monitor_delay_next(uint32_t delay_ns)
{
	uint32_t before = monitor.delay_ns;

	while (before < delay_ns &&
	       !atomic_compare_exchange_weak(&monitor.delay_ns, &before, delay_ns))
		;
}

bool sluice_monitor_next(struct sluice_monitor_reader *reader, struct sluice_span *changed)
{
	uint64_t head;

	while (monitor.reading)
		sched_yield();
	if (reader->next == monitor.head)
		return false;
	changed->start = monitor.ring[reader->next % RING_SIZE].start;
	changed->end = monitor.ring[reader->next % RING_SIZE].end;

	head = monitor.head;
	if (head - reader->next++ >= RING_SIZE) {
		*changed = ALL_MEMORY;
		reader->next = head;
	}
	return true;
}

/*
 * Another thread's munmap() frees the address before its event is read; in that interval
 * UFFDIO_ZEROPAGE fails with EAGAIN. That request is the probe because it changes nothing on a page
 * that is present, whereas UFFDIO_WRITEPROTECT would split a huge page and could make a pinned one
 * copy-on-write.
 */
enum sluice_monitor_verdict sluice_monitor_probe(uintptr_t address)
{
	size_t page = (size_t)getpagesize();
	struct uffdio_zeropage request = { .range = { address & ~(page - 1), page } };

	if (!ioctl(monitor.fd, UFFDIO_ZEROPAGE, &request))
		return SLUICE_MONITOR_REPLACED;
	if (errno == EEXIST)
		return SLUICE_MONITOR_CURRENT;
	return errno == EAGAIN ? SLUICE_MONITOR_CHANGING : SLUICE_MONITOR_REPLACED;
}
