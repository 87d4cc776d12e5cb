#include "common/process.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "common/text.h"

#define OUTPUT_MAX (64 * SLUICE_KIB)
#define PATIENCE_NS (30 * SLUICE_SECOND)
#define LONGEST_NAP_MS 20

int sluice_process_wait(int pid, uint64_t deadline_ns)
{
	int status = W_EXITCODE(1, 0);

	for (int nap_ms = 1; !waitpid(pid, &status, WNOHANG); nap_ms += nap_ms < LONGEST_NAP_MS) {
		if (sluice_monotonic_ns() > deadline_ns)
			kill(pid, SIGKILL);
		poll(NULL, 0, nap_ms);
	}
	return status;
}

char *sluice_process_output(const char *const *argv, bool *succeeded)
{
	int output = memfd_create("sluice-output", MFD_CLOEXEC), status = 1;
	char *text = sluice_allocate(OUTPUT_MAX + 1, 1);
	pid_t pid;

	fflush(NULL);
	pid = output < 0 ? -1 : fork();
	if (!pid) {
		dup2(output, STDOUT_FILENO);
		dup2(output, STDERR_FILENO);
		/* A launcher would swallow input that is meant for the job. */
		if (freopen("/dev/null", "r", stdin))
			execvp(argv[0], (char *const *)argv);
		_exit(127);
	}
	if (pid > 0)
		status = sluice_process_wait(pid, sluice_monotonic_ns() + PATIENCE_NS);
	if (pid < 0 || pread(output, text, OUTPUT_MAX, 0) < 0)
		snprintf(text, OUTPUT_MAX, "%s", strerror(errno));
	if (output >= 0)
		close(output);
	if (succeeded)
		*succeeded = !status;
	return text;
}
