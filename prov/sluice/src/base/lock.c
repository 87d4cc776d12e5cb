#include "base/lock.h"

#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MEMBARRIER_PRIVATE_EXPEDITED 8
#define MEMBARRIER_REGISTER_PRIVATE_EXPEDITED 16
/*
 * Consecutive acquisitions that earn a thread the bias. Revoking it costs a membarrier(2), which
 * threads that share a lock must not pay often.
 */
#define STREAK_FOR_BIAS 256

static atomic_bool bias_allowed;

void sluice_lock_allow_bias(void)
{
	if (!bias_allowed &&
	    !syscall(SYS_membarrier, MEMBARRIER_REGISTER_PRIVATE_EXPEDITED, 0, 0) &&
	    !syscall(SYS_membarrier, MEMBARRIER_PRIVATE_EXPEDITED, 0, 0))
		bias_allowed = true;
}

void sluice_lock_init(struct sluice_lock *lock)
{
	*lock = (struct sluice_lock){ .mutex = PTHREAD_MUTEX_INITIALIZER };
}

void sluice_lock_destroy(struct sluice_lock *lock)
{
	pthread_mutex_destroy(&lock->mutex);
}

/* After this, either we see the owner's `inside` flag, or the owner sees that its bias is gone. */
static void revoke_bias(struct sluice_lock *lock)
{
	if (!atomic_load_explicit(&lock->bias, memory_order_relaxed))
		return;
	atomic_store(&lock->bias, 0);
	/*
	 * A seccomp filter installed after start-up may deny membarrier(2). Then sleep instead, for
	 * long enough that the owner's buffered stores become visible.
	 */
	if (syscall(SYS_membarrier, MEMBARRIER_PRIVATE_EXPEDITED, 0, 0)) {
		bias_allowed = false;
		usleep(1000);
	}
}

void sluice_lock_slowly(struct sluice_lock *lock)
{
	uintptr_t self = sluice_thread_self();

	if (pthread_mutex_trylock(&lock->mutex)) {
		lock->waiters++;
		pthread_mutex_lock(&lock->mutex);
		lock->waiters--;
	}
	revoke_bias(lock);
	while (atomic_load_explicit(&lock->inside, memory_order_acquire))
		sched_yield();
	lock->by_mutex = true;
	lock->streak = lock->last == self ? lock->streak + 1 : 0;
	lock->last = self;
}

void sluice_lock_as_visitor(struct sluice_lock *lock)
{
	sluice_lock(lock);
	if (lock->by_mutex)
		lock->streak = 0;
}

bool sluice_trylock(struct sluice_lock *lock)
{
	if (atomic_load_explicit(&lock->inside, memory_order_relaxed) || lock->waiters ||
	    pthread_mutex_trylock(&lock->mutex))
		return false;
	revoke_bias(lock);
	if (atomic_load_explicit(&lock->inside, memory_order_acquire)) {
		pthread_mutex_unlock(&lock->mutex);
		return false;
	}
	lock->by_mutex = true;
	lock->streak = 0;
	return true;
}

void sluice_unlock_slowly(struct sluice_lock *lock)
{
	lock->by_mutex = false;
	if (lock->streak >= STREAK_FOR_BIAS && (!lock->owner || lock->owner == lock->last) &&
	    atomic_load_explicit(&bias_allowed, memory_order_relaxed)) {
		lock->owner = lock->last;
		atomic_store_explicit(&lock->bias, lock->owner, memory_order_relaxed);
	}
	pthread_mutex_unlock(&lock->mutex);
}
