/* Creating an endpoint's segment, and opening and mapping those of its peers. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "route/shm/internal.h"

static uint64_t own_net_namespace(void)
{
	struct stat status;

	return stat("/proc/thread-self/ns/net", &status) ? 0 : status.st_ino;
}

int sluice_shm_segment_create(struct shm *shm)
{
	const struct sluice_addr *addr = &shm->carrier.env->addr;
	struct rlimit size_limit;
	void *segment;

	/* Growing a file past this limit raises a signal that would end the process. */
	if (!getrlimit(RLIMIT_FSIZE, &size_limit) && size_limit.rlim_cur < SHM_SEGMENT_BYTES)
		return -EFBIG;
	shm->memfd = memfd_create("sluice", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	if (shm->memfd < 0 || fchmod(shm->memfd, 0600) ||
	    ftruncate(shm->memfd, SHM_SEGMENT_BYTES) ||
	    fcntl(shm->memfd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) ||
	    TEMP_FAILURE_RETRY(fallocate(shm->memfd, 0, 0, SHM_PAGES_OFFSET)))
		return -errno;
	segment = mmap(NULL, SHM_SEGMENT_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, shm->memfd, 0);
	if (segment == MAP_FAILED)
		return -errno;
	shm->header = segment;
	shm->net_namespace = own_net_namespace();
	shm->header->owner = (struct shm_owner){ .incarnation = addr->incarnation,
						 .net_namespace = shm->net_namespace,
						 .cookie_at = (uintptr_t)&addr->incarnation };
	return 0;
}

static bool looks_like_segment(const struct stat *status)
{
	return S_ISREG(status->st_mode) && !status->st_nlink &&
	       status->st_size == SHM_SEGMENT_BYTES;
}

/* The memfd must be sealed against shrinking, or touching its mapping could raise SIGBUS. */
static bool check(int memfd, struct stat *status, struct shm_owner *owner)
{
	int seals = fcntl(memfd, F_GET_SEALS);

	return seals >= 0 && seals & F_SEAL_SHRINK && !fstat(memfd, status) &&
	       looks_like_segment(status) &&
	       pread(memfd, owner, sizeof(*owner), offsetof(struct shm_header, owner)) ==
		       sizeof(*owner);
}

bool sluice_shm_segment_check(int memfd, struct shm_owner *owner)
{
	struct stat status;

	return check(memfd, &status, owner);
}

/*
 * In another PID namespace, or after the peer's death, the path may name any file. Opening a device
 * or a FIFO has effects, so the file is examined first. A peer in another network namespace is
 * refused, since neither side could wake the other or notice its exit.
 */
int sluice_shm_segment_open(const struct shm *shm, const struct sluice_addr *addr,
			    struct shm_owner *owner)
{
	unsigned int number = addr->shm_name & SHM_NAME_NO_FD;
	uid_t user = geteuid();
	struct stat status;
	char path[32];
	int memfd;

	if (number == SHM_NAME_NO_FD || !shm->net_namespace)
		return -1;
	snprintf(path, sizeof(path), "/proc/%u/fd/%u", (unsigned int)addr->pid, number);
	if (stat(path, &status) || !looks_like_segment(&status) || status.st_uid != user)
		return -1;
	memfd = open(path, O_RDWR | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
	if (memfd < 0)
		return -1;
	if (check(memfd, &status, owner) && status.st_uid == user &&
	    owner->incarnation == addr->incarnation && owner->net_namespace == shm->net_namespace)
		return memfd;
	close(memfd);
	return -1;
}

bool sluice_shm_segment_map(struct shm_route *route, int memfd)
{
	void *header = mmap(NULL, SHM_MAPPED_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, memfd, 0);

	if (header == MAP_FAILED)
		return false;
	route->header = header;
	return true;
}

/* The kernel's pages may be larger than SHM_PAGE. */
static size_t page_skew(uintptr_t at)
{
	return at % (size_t)sysconf(_SC_PAGESIZE);
}

struct shm_ring *sluice_shm_segment_map_alone(int memfd, uint32_t offset, uint32_t bytes)
{
	size_t skew = page_skew(offset);
	char *start = mmap(NULL, skew + bytes, PROT_READ | PROT_WRITE, MAP_SHARED, memfd,
			   (off_t)(offset - skew));

	return start == MAP_FAILED ? NULL : (struct shm_ring *)(start + skew);
}

static void unmap_alone(struct shm_ring *ring, uint32_t lines)
{
	char *start = (char *)ring - page_skew((uintptr_t)ring);

	munmap(start, ring->lines[lines] - start);
}

bool sluice_shm_segment_map_ring(struct shm_route *route, struct shm_cursor *cursor, int memfd,
				 uint32_t offset, uint32_t bytes)
{
	struct shm_ring *ring;

	if (offset + bytes <= SHM_MAPPED_BYTES) {
		*cursor = shm_cursor_at(route->header, offset, bytes);
		return true;
	}
	ring = sluice_shm_segment_map_alone(memfd, offset, bytes);
	if (!ring)
		return false;
	*cursor = shm_cursor_at(ring, 0, bytes);
	cursor->own_mapping = true;
	return true;
}

static void unmap_ring(struct shm_cursor *cursor)
{
	if (cursor->ring && cursor->ring != cursor->home)
		shm_cursor_move(cursor, NULL);
	if (cursor->ring && cursor->own_mapping)
		unmap_alone(cursor->ring, cursor->lines);
	cursor->ring = NULL;
	cursor->home = NULL;
}

void sluice_shm_segment_unmap(struct shm_route *route)
{
	unmap_ring(&route->in);
	unmap_ring(&route->out);
	if (route->prepared)
		unmap_alone(route->prepared, shm_ring_lines(SHM_SMALLEST_RING));
	route->prepared = NULL;
	if (route->header)
		munmap(route->header, SHM_MAPPED_BYTES);
	route->header = NULL;
}
