#include "base/reschedule.h"

#include <errno.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/thread.h"

/* Covers the context switches, which the kernel charges to the helper and its clock misses. */
#define MARGIN_NS (100 * SLUICE_US)
#define RETRIES 3
#define RETRY_US 100
/* Beyond this the tick comes as soon, and a helper with a CPU of its own has no lead at all. */
#define LONGEST_LEAD_NS (2 * SLUICE_MS)

/* A delay of 0 disarms the timer. */
static void set_timer(struct sluice_reschedule *reschedule, uint64_t delay_ns)
{
	struct itimerspec timer = { .it_value.tv_nsec = (long)delay_ns };

	timerfd_settime(reschedule->timer_fd, 0, &timer, NULL);
	reschedule->armed = delay_ns;
}

static void *run(void *argument)
{
	struct sluice_reschedule *reschedule = argument;
	uint64_t expirations;

	sluice_thread_ask_for_prompt_scheduling();
	while (!reschedule->stopping) {
		if (read(reschedule->timer_fd, &expirations, sizeof(expirations)) < 0 &&
		    errno != EINTR)
			break;
		/* This thread may just have preempted the helper, which then needs it again. */
		for (int i = 0; i < RETRIES && !reschedule->asleep; i++)
			usleep(RETRY_US);
	}
	return NULL;
}

int sluice_reschedule_start(struct sluice_reschedule *reschedule)
{
	int err;

	*reschedule = (struct sluice_reschedule){
		.timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC),
		.asleep = true,
	};
	if (reschedule->timer_fd < 0)
		return -errno;
	err = sluice_thread_start(&reschedule->id, run, reschedule, "sluice-resched");
	if (err)
		close(reschedule->timer_fd);
	return err;
}

void sluice_reschedule_stop(struct sluice_reschedule *reschedule)
{
	reschedule->stopping = true;
	set_timer(reschedule, 1);
	pthread_join(reschedule->id, NULL);
	close(reschedule->timer_fd);
}

void sluice_reschedule_before_sleep(struct sluice_reschedule *reschedule, uint64_t now_ns,
				    bool busy)
{
	reschedule->lead_ns =
		sluice_min(reschedule->lead_ns + now_ns - reschedule->since_ns, LONGEST_LEAD_NS);
	reschedule->since_ns = now_ns;
	reschedule->asleep = true;
	if (busy)
		set_timer(reschedule, reschedule->lead_ns + MARGIN_NS);
}

void sluice_reschedule_after_sleep(struct sluice_reschedule *reschedule, uint64_t now_ns)
{
	uint64_t slept_ns = now_ns - reschedule->since_ns;

	if (!reschedule->asleep)
		return;
	reschedule->asleep = false;
	/* A decision made while the helper runs would hand the CPU to the program. */
	if (reschedule->armed && slept_ns < reschedule->lead_ns + 2 * MARGIN_NS)
		set_timer(reschedule, 0);
	reschedule->lead_ns -= sluice_min(reschedule->lead_ns, slept_ns);
	reschedule->since_ns = now_ns;
	reschedule->armed = false;
}
