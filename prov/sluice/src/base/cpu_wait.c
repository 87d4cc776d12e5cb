#include "base/cpu_wait.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/sysfs.h"
#include "base/watchdog.h"

/* After a shorter yield, the CPU is taken to be free soon enough. */
#define CONTENDED_NS (250 * SLUICE_US)
/* A thread that has run for this long without a poll computes. Until then it may be posting. */
#define COMPUTING_NS (10 * SLUICE_MS)
/* A pause is this many times the wait so far, so that a long wait costs few looks. */
#define PAUSE_FACTOR 8
/* A yield also lasts as long as a job is suspended, and housekeeping must not be much delayed. */
#define LONGEST_PAUSE_NS (SLUICE_TICK_NS / 4)

static struct {
	_Atomic uint64_t yield_ns; /* how long the latest yields took */
	_Atomic pid_t tid;
	_Atomic clockid_t clock; /* of the thread's CPU time */
} application;

void sluice_cpu_wait_yielded(uint64_t yield_ns)
{
	clockid_t clock;

	if (yield_ns >= CONTENDED_NS && !pthread_getcpuclockid(pthread_self(), &clock)) {
		application.tid = (pid_t)syscall(SYS_gettid);
		application.clock = clock;
	}
	/* Even among many ranks, the scheduler now and then returns from a yield at once. */
	yield_ns = sluice_max(sluice_min(yield_ns, LONGEST_PAUSE_NS),
			      atomic_load(&application.yield_ns) / 2);
	atomic_store_explicit(&application.yield_ns, yield_ns, memory_order_release);
}

static bool is_runnable(pid_t tid)
{
	char line[64], *name_end;

	/* The line begins "TID (NAME) STATE", and only the name can hold a parenthesis. */
	sluice_sysfs_read(line, sizeof(line), "/proc/self/task/%d/stat", tid);
	name_end = strrchr(line, ')');
	return name_end && !strncmp(name_end, ") R", 3);
}

uint64_t sluice_cpu_wait_pause_ns(struct sluice_cpu_wait *wait, uint64_t polled_ns, uint64_t now_ns)
{
	uint64_t yield_ns = application.yield_ns, cpu_ns, waited_ns;
	struct timespec used;

	if (yield_ns < CONTENDED_NS || clock_gettime(application.clock, &used))
		return 0;
	cpu_ns = used.tv_sec * SLUICE_SECOND + used.tv_nsec;
	if (polled_ns != wait->polled_ns) {
		wait->polled_ns = polled_ns;
		wait->since_ns = now_ns;
		wait->cpu_ns = cpu_ns;
	}
	waited_ns = now_ns - wait->since_ns;
	/* A thread that gets over half of the time has a CPU. */
	if (waited_ns >= SLUICE_TICK_NS ||
	    cpu_ns - wait->cpu_ns > sluice_min(waited_ns / 2, COMPUTING_NS) ||
	    !is_runnable(application.tid))
		return 0;
	return sluice_min(PAUSE_FACTOR * sluice_max(waited_ns, yield_ns), LONGEST_PAUSE_NS);
}
