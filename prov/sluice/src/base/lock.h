/*
 * A biased mutex: the thread that keeps taking it pays no atomic instruction. An atomic would wait
 * for the store that has just published a shared-memory message, which is most of a send's cost.
 * Any other thread first revokes the bias, with membarrier(2) standing in for the owner's fence.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "base/compiler.h"

struct sluice_lock {
	_Atomic uintptr_t bias; /* 0 or `owner` */
	atomic_bool inside;	/* the owner holds the lock without the mutex */
	bool by_mutex;
	atomic_uint waiters;
	uint32_t streak;
	uintptr_t owner, last; /* only ever one owner, since only one thread may write `inside` */
	pthread_mutex_t mutex;
};

/* No lock is biased before this call, which can take milliseconds. */
void sluice_lock_allow_bias(void);

void sluice_lock_init(struct sluice_lock *lock);
void sluice_lock_destroy(struct sluice_lock *lock);
void sluice_lock_slowly(struct sluice_lock *lock);
void sluice_unlock_slowly(struct sluice_lock *lock);
/* For a thread that only sets things up, and must not earn the bias in place of their user. */
void sluice_lock_as_visitor(struct sluice_lock *lock);
/* For a helper thread, which never earns the bias, and gives way to a thread that waits. */
bool sluice_trylock(struct sluice_lock *lock);

static inline uintptr_t sluice_thread_self(void)
{
#if defined(__x86_64__)
	uintptr_t self;

	__asm__("mov %%fs:0, %0" : "=r"(self));
	return self;
#else
	return (uintptr_t)pthread_self();
#endif
}

static SLUICE_INLINE void sluice_unlock_biased(struct sluice_lock *lock)
{
	atomic_store_explicit(&lock->inside, false, memory_order_release);
}

/* Succeeds only for the thread that has the bias, and makes no call. */
static SLUICE_INLINE bool sluice_trylock_biased(struct sluice_lock *lock)
{
	if (unlikely(atomic_load_explicit(&lock->bias, memory_order_relaxed) !=
		     sluice_thread_self()))
		return false;
	atomic_store_explicit(&lock->inside, true, memory_order_relaxed);
	atomic_signal_fence(memory_order_seq_cst);
	if (likely(atomic_load_explicit(&lock->bias, memory_order_acquire)))
		return true;
	sluice_unlock_biased(lock);
	return false;
}

static SLUICE_INLINE void sluice_lock(struct sluice_lock *lock)
{
	if (unlikely(!sluice_trylock_biased(lock)))
		sluice_lock_slowly(lock);
}

static SLUICE_INLINE void sluice_unlock(struct sluice_lock *lock)
{
	if (likely(!lock->by_mutex))
		sluice_unlock_biased(lock);
	else
		sluice_unlock_slowly(lock);
}
