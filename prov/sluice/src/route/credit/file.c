/* The pool's file, and this process's memberships: one per device, shared by all its endpoints. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/host.h"
#include "base/log.h"
#include "route/credit/member.h"

#define OPEN_TRIES 100
#define THROTTLE_DEFAULT_SHARED 64

struct membership {
	struct sluice_list link;
	struct sluice_credits *credits;
	struct sluice_pool *pool;
	size_t size;
	unsigned int references;
	bool inherited; /* from the parent, through fork() */
	int fd;		/* -1 if the pool is this process's own */
	char dir[PATH_MAX], path[PATH_MAX + NAME_MAX];
};

static pthread_mutex_t memberships_lock = PTHREAD_MUTEX_INITIALIZER;
static struct sluice_list memberships = { &memberships, &memberships };

static void lock_memberships(void)
{
	pthread_mutex_lock(&memberships_lock);
}

static void unlock_memberships(void)
{
	pthread_mutex_unlock(&memberships_lock);
}

static void disown_memberships(void)
{
	struct membership *membership;

	sluice_list_for_each(&memberships, membership, link) {
		membership->inherited = true;
		sluice_credits_disown(membership->credits);
		/* Close now: a later close would drop the child's own fcntl lock on this file. */
		if (membership->fd >= 0)
			close(membership->fd);
		membership->fd = -1;
	}
	unlock_memberships();
}

static void watch_forks(void)
{
	pthread_atfork(lock_memberships, unlock_memberships, disown_memberships);
}

/*
 * Each member holds a read lock until it exits, so only the last to leave can get the write lock.
 */
static int lock_file(int fd, short type)
{
	struct flock lock = { .l_type = type, .l_whence = SEEK_SET };

	return fcntl(fd, F_SETLK, &lock) ? errno : 0;
}

/* Returns NULL with the file open and locked, or why it cannot be used. */
static const char *open_file(struct membership *membership)
{
	for (int tries = 0; tries < OPEN_TRIES; tries++) {
		struct stat status;
		int err;

		membership->fd = open(membership->path,
				      O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600);
		if (membership->fd < 0 && errno == EINTR)
			continue;
		if (membership->fd < 0)
			return strerror(errno);
		err = lock_file(membership->fd, F_RDLCK);
		if (fstat(membership->fd, &status))
			return strerror(errno);
		if (!S_ISREG(status.st_mode) || status.st_nlink > 1)
			return "it is not a plain file";
		if (status.st_uid != geteuid())
			return "it belongs to another user";
		if (status.st_mode & 077)
			return "other users may open it";
		/* Where locks do not work, nobody ever removes the file. */
		if (status.st_nlink && err != EAGAIN && err != EACCES)
			return NULL;
		/* The last member of an earlier job is removing it. */
		close(membership->fd);
		membership->fd = -1;
		usleep(1000);
	}
	return "another process keeps it locked";
}

static const char *map_file(struct membership *membership)
{
	const char *problem = open_file(membership);
	int err;

	if (problem)
		return problem;
	/* With its blocks reserved, a full file system is an error here and never a SIGBUS. */
	do
		err = fallocate(membership->fd, 0, 0, (off_t)membership->size) ? errno : 0;
	while (err == EINTR);
	if (err)
		return strerror(err);
	membership->pool =
		mmap(NULL, membership->size, PROT_READ | PROT_WRITE, MAP_SHARED, membership->fd, 0);
	return membership->pool == MAP_FAILED ? strerror(errno) : NULL;
}

/* Returns whether the pool is shared. If not, it is private memory or MAP_FAILED. */
static bool map_pool(struct membership *membership)
{
	const char *problem = map_file(membership);

	if (!problem)
		return true;
	sluice_log_once_per_node("pool",
				 "cannot use the transmit pool %s: %s; each process takes only an "
				 "equal part of the credits; set FI_SLUICE_POOL_DIR to a writable "
				 "local folder that all of this node's processes can see",
				 membership->path, problem);
	if (membership->fd >= 0)
		close(membership->fd);
	membership->fd = -1;
	membership->pool = mmap(NULL, membership->size, PROT_READ | PROT_WRITE,
				MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	return false;
}

static void destroy(struct membership *membership)
{
	struct stat status;

	if (membership->credits)
		sluice_credits_leave(membership->credits);
	if (membership->pool != MAP_FAILED)
		munmap(membership->pool, membership->size);
	if (membership->fd >= 0) {
		/* Of several that leave at once, the last to unlock finds the file free. */
		lock_file(membership->fd, F_UNLCK);
		if (!lock_file(membership->fd, F_WRLCK) && !fstat(membership->fd, &status) &&
		    status.st_nlink)
			unlink(membership->path);
		close(membership->fd);
	}
	free(membership);
}

static uint32_t driver_setting(const char *name, uint32_t otherwise)
{
	const char *text = getenv(name);

	return text ? sluice_min(strtoul(text, NULL, 10), UINT16_MAX) : otherwise;
}

/*
 * Google's driver throttle queues the sends that exceed its credits, and an urgent packet cannot
 * overtake that queue. So we stay within its limit. Returns 0 if the throttle is off.
 */
static uint32_t throttle_limit(void)
{
	uint32_t own = driver_setting("IRDMA_TRANSPARENT_UD_QD_OVERRIDE", 0);

	return own ? own + driver_setting("IRDMA_SHARED_UD_CREDITS", THROTTLE_DEFAULT_SHARED) : 0;
}

static int join(struct membership *membership, uint32_t total)
{
	struct sluice_member_attr attr = {
		.total = total,
		.local_ranks = sluice_host_local_ranks(),
		.most = throttle_limit(),
	};

	membership->size = sluice_pool_size(total);
	if (map_pool(membership))
		attr.dir = membership->dir;
	if (membership->pool == MAP_FAILED)
		return -ENOMEM;
	attr.pool = membership->pool;
	membership->credits = sluice_credits_join(&attr, sluice_monotonic_ns());
	return membership->credits ? 0 : -ENOMEM;
}

/* The file's name identifies the running kernel, as the folder may outlive it or span nodes. */
static struct membership *create(const char *dir, const char *device)
{
	struct membership *membership = calloc(1, sizeof(*membership));

	if (!membership)
		return NULL;
	snprintf(membership->dir, sizeof(membership->dir), "%s", dir);
	snprintf(membership->path, sizeof(membership->path), "%s/sluice-pool%d-%u-%08x-%.64s",
		 membership->dir, SLUICE_POOL_VERSION, geteuid(), sluice_host_machine(), device);
	membership->pool = MAP_FAILED;
	membership->fd = -1;
	return membership;
}

static struct membership *find(const char *path)
{
	struct membership *membership;

	sluice_list_for_each(&memberships, membership, link) {
		if (!membership->inherited && !strcmp(membership->path, path))
			return membership;
	}
	return NULL;
}

int sluice_credits_get(const struct sluice_settings *settings, const char *device, uint32_t slots,
		       struct sluice_credits **credits)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	uint32_t total = settings->credits == SLUICE_UNSET ? slots : (uint32_t)settings->credits;
	struct membership *fresh, *membership;
	int err = 0;

	*credits = NULL;
	if (!total)
		return 0;
	fresh = create(settings->pool_dir ? settings->pool_dir : SLUICE_DEFAULT_POOL_DIR, device);
	if (!fresh)
		return -ENOMEM;
	pthread_once(&once, watch_forks);

	lock_memberships();
	membership = find(fresh->path);
	if (!membership) {
		err = join(fresh, total);
		if (!err) {
			membership = fresh;
			sluice_list_append(&memberships, &membership->link);
		}
	}
	if (membership) {
		membership->references++;
		*credits = membership->credits;
	}
	if (membership != fresh)
		destroy(fresh);
	unlock_memberships();
	return err;
}

void sluice_credits_put(struct sluice_credits *credits)
{
	struct membership *membership;

	lock_memberships();
	sluice_list_for_each(&memberships, membership, link) {
		if (membership->credits != credits)
			continue;
		if (!--membership->references) {
			sluice_list_remove(&membership->link);
			destroy(membership);
		}
		break;
	}
	unlock_memberships();
}
