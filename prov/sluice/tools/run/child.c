/*
 * A signal sent to this process alone must be passed on. One sent to the process group, as by a
 * terminal, timeout(1) or Slurm, has reached the launcher already, and launchers take a second
 * one as the order to quit without cleaning up. The kernel does not tell the two apart, so an idle
 * process in the same group, the witness, reports the signals that it gets.
 */
#include "run/child.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"

/* How long the witness is given to report a signal, and how long its report holds. */
#define WITNESS_DELAY_MS 100
#define WITNESS_MEMORY_NS SLUICE_SECOND

struct sighting {
	int signal;
	uint64_t time_ns;
};

/* SIGKILL cannot be caught and passed on, so the kernel is asked to. */
static pid_t fork_dependent(void)
{
	pid_t parent = getpid(), pid = fork();

	if (!pid && (prctl(PR_SET_PDEATHSIG, SIGKILL) || getppid() != parent))
		_exit(EXIT_FAILURE);
	return pid;
}

static void __attribute__((noreturn)) run_witness(int out, const sigset_t *all, const char *command)
{
	/*
	 * A signal sent by name, as by killall or pkill -f, must reach the witness only if it
	 * reaches the launcher. So it drops this command's name and words, and keeps the
	 * launcher's.
	 */
	prctl(PR_SET_NAME, "signal-witness");
	memset(program_invocation_name, ' ', (size_t)(command - program_invocation_name));
	for (;;) {
		struct sighting sighting = { .signal = sigwaitinfo(all, NULL) };

		sighting.time_ns = sluice_monotonic_ns();
		if (sighting.signal > 0 && write(out, &sighting, sizeof(sighting)) < 0)
			_exit(EXIT_FAILURE);
	}
}

static bool start_witness(struct sluice_child *child, const sigset_t *all, const char *command)
{
	int ends[2];

	if (pipe2(ends, O_CLOEXEC | O_NONBLOCK))
		return false;
	child->witnessed = ends[0];
	child->witness = fork_dependent();
	if (!child->witness)
		run_witness(ends[1], all, command);
	close(ends[1]);
	return child->witness > 0;
}

pid_t sluice_child_fork(struct sluice_child *child, const char *command)
{
	struct sigaction inherited;
	sigset_t all, mask;

	*child = (struct sluice_child){ .pid = -1 };
	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, &mask);
	/* An ignored SIGCHLD would discard the exit status. */
	sigaction(SIGCHLD, &(struct sigaction){ .sa_handler = SIG_DFL }, &inherited);
	child->signals = signalfd(-1, &all, SFD_CLOEXEC | SFD_NONBLOCK);
	fflush(NULL);
	if (child->signals >= 0 && start_witness(child, &all, command))
		child->pid = fork_dependent();
	if (child->pid <= 0) {
		sigaction(SIGCHLD, &inherited, NULL);
		sigprocmask(SIG_SETMASK, &mask, NULL);
	}
	return child->pid;
}

static void take_signals(const struct sluice_child *child, sigset_t *received)
{
	struct signalfd_siginfo info;

	while (read(child->signals, &info, sizeof(info)) > 0) {
		if (info.ssi_signo != SIGCHLD)
			sigaddset(received, (int)info.ssi_signo);
	}
}

static void take_sightings(const struct sluice_child *child, sigset_t *witnessed)
{
	struct sighting sighting;

	while (read(child->witnessed, &sighting, sizeof(sighting)) > 0) {
		if (sluice_monotonic_ns() - sighting.time_ns < WITNESS_MEMORY_NS)
			sigaddset(witnessed, sighting.signal);
	}
}

static void pass_signals(struct sluice_child *child)
{
	sigset_t received, witnessed;
	bool any = false;

	sigemptyset(&received);
	sigemptyset(&witnessed);
	take_signals(child, &received);
	for (int number = 1; number < NSIG; number++)
		any |= sigismember(&received, number) > 0;
	if (!any)
		return;
	poll(NULL, 0, WITNESS_DELAY_MS);
	take_signals(child, &received);
	take_sightings(child, &witnessed);
	for (int number = 1; number < NSIG; number++) {
		if (sigismember(&received, number) <= 0)
			continue;
		if (number == SIGTSTP || number == SIGTTIN || number == SIGTTOU ||
		    number == SIGCONT)
			child->asked_to_stop = number != SIGCONT;
		if (!sigismember(&witnessed, number) || getpgid(child->pid) != getpgrp())
			kill(child->pid, number);
	}
}

bool sluice_child_attend(struct sluice_child *child)
{
	pass_signals(child);
	while (waitpid(child->pid, &child->status, WNOHANG | WUNTRACED | WCONTINUED) > 0) {
		if (WIFEXITED(child->status) || WIFSIGNALED(child->status))
			return false;
	}
	/* Whoever stops the launcher alone will continue it alone, so this process must run on. */
	if (child->asked_to_stop && WIFSTOPPED(child->status)) {
		child->asked_to_stop = false;
		raise(SIGSTOP);
	}
	return true;
}

int sluice_child_finish(struct sluice_child *child)
{
	int number = WTERMSIG(child->status);
	sigset_t fatal;

	kill(child->witness, SIGKILL);
	waitpid(child->witness, NULL, 0);
	if (WIFEXITED(child->status))
		return WEXITSTATUS(child->status);
	/* A core of this process would overwrite the launcher's. */
	prctl(PR_SET_DUMPABLE, 0);
	signal(number, SIG_DFL);
	sigemptyset(&fatal);
	sigaddset(&fatal, number);
	sigprocmask(SIG_UNBLOCK, &fatal, NULL);
	raise(number);
	return 128 + number;
}
