#include "base/cpu_wait.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/sysfs.h"
#include "base/watchdog.h"

/* After a shorter yield, the CPU is taken to be free soon enough. */
#define CONTENDED_NS (250 * SLUICE_US)
/* Among fewer threads, such as two ranks that share a CPU for a moment, a delay would be felt. */
#define RUNNABLE_PER_CPU 4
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
	atomic_long sleeps;	 /* the thread's voluntary context switches until then */
} application;

void sluice_cpu_wait_yielded(uint64_t yield_ns)
{
	struct rusage usage;
	clockid_t clock;

	if (yield_ns >= CONTENDED_NS && !pthread_getcpuclockid(pthread_self(), &clock) &&
	    !getrusage(RUSAGE_THREAD, &usage)) {
		application.sleeps = usage.ru_nvcsw;
		application.tid = (pid_t)syscall(SYS_gettid);
		application.clock = clock;
	}
	/* Even among many ranks, the scheduler now and then returns from a yield at once. */
	yield_ns = sluice_max(sluice_min(yield_ns, LONGEST_PAUSE_NS),
			      atomic_load(&application.yield_ns) / 2);
	atomic_store_explicit(&application.yield_ns, yield_ns, memory_order_release);
}

/* Of the whole host, at this moment. */
static unsigned long runnable_threads(void)
{
	unsigned long count = 0;
	char line[128];

	sluice_sysfs_read(line, sizeof(line), "/proc/loadavg");
	return sscanf(line, "%*s %*s %*s %lu", &count) == 1 ? count : 0;
}

/* Once the thread has slept, its earlier yields no longer show that the CPU is contended. */
static bool has_stayed_runnable(void)
{
	static const char sleeps_field[] = "\nvoluntary_ctxt_switches:";
	char path[64], status[8 * SLUICE_KIB] = "", *sleeps;
	bool has_read;
	int fd;

	snprintf(path, sizeof(path), "/proc/self/task/%d/status", application.tid);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return false;
	has_read = read(fd, status, sizeof(status) - 1) > 0;
	close(fd);
	sleeps = strstr(status, sleeps_field);
	return has_read && sleeps &&
	       strtol(sleeps + strlen(sleeps_field), NULL, 10) == application.sleeps;
}

uint64_t sluice_cpu_wait_pause_ns(struct sluice_cpu_wait *wait, uint64_t polled_ns, uint64_t now_ns,
				  unsigned int cpus)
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
	    runnable_threads() <= (unsigned long)RUNNABLE_PER_CPU * cpus || !has_stayed_runnable())
		return 0;
	return sluice_min(PAUSE_FACTOR * sluice_max(waited_ns, yield_ns), LONGEST_PAUSE_NS);
}
