#include "base/thread.h"

#include <link.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"

/* Leaves room for the application's fault handlers. Untouched pages cost nothing. */
#define STACK_BYTES SLUICE_MIB
/* The shortest time slice that the kernel allows. */
#define SLICE_NS (100 * SLUICE_US)

static int add_thread_local_bytes(struct dl_phdr_info *object, size_t size, void *sum)
{
	for (int i = 0; i < object->dlpi_phnum; i++) {
		const ElfW(Phdr) *segment = &object->dlpi_phdr[i];

		/* Alignment can pad both the segment and the block that holds them all. */
		if (segment->p_type == PT_TLS)
			*(size_t *)sum += segment->p_memsz + 4 * segment->p_align;
	}
	return 0;
}

/*
 * The signals that a helper thread blocks, so that they go to the application's own threads. Faults
 * stay unblocked: we cause one if we touch a buffer that the application has protected, and a
 * blocked fault kills the process instead of running its handler.
 */
static sigset_t all_but_faults(void)
{
	static const int faults[] = { SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS };
	sigset_t signals;

	sigfillset(&signals);
	for (size_t i = 0; i < ARRAY_SIZE(faults); i++)
		sigdelset(&signals, faults[i]);
	return signals;
}

int sluice_thread_start(pthread_t *thread, void *(*run)(void *argument), void *argument,
			const char *name)
{
	sigset_t blocked = all_but_faults(), saved;
	size_t stack_bytes = STACK_BYTES;
	pthread_attr_t attr;
	int err;

	/* glibc takes the program's thread-local data out of the stack that it is asked for. */
	dl_iterate_phdr(add_thread_local_bytes, &stack_bytes);
	pthread_attr_init(&attr);
	pthread_attr_setstacksize(&attr, stack_bytes);
	pthread_sigmask(SIG_SETMASK, &blocked, &saved);
	err = pthread_create(thread, &attr, run, argument);
	pthread_sigmask(SIG_SETMASK, &saved, NULL);
	pthread_attr_destroy(&attr);
	if (!err)
		pthread_setname_np(*thread, name);
	return -err;
}

void sluice_thread_ask_for_prompt_scheduling(void)
{
	struct {
		uint32_t size, policy;
		uint64_t flags;
		int32_t nice;
		uint32_t priority;
		uint64_t runtime_ns, deadline_ns, period_ns;
	} attr = { 0 };

	prctl(PR_SET_TIMERSLACK, SLUICE_US);
	if (syscall(SYS_sched_getattr, 0, &attr, sizeof(attr), 0) || attr.policy != SCHED_OTHER)
		return;
	attr.runtime_ns = SLICE_NS;
	syscall(SYS_sched_setattr, 0, &attr, 0);
}
