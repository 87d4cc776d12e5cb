/* Checks what the kernel allows: locked memory, socket buffers, userfaultfd and ptrace. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/env.h"
#include "common/files.h"
#include "doctor/exam.h"

#define SYSCTL "%s/proc/sys/"
#define USER_MODE_ONLY 1 /* userfaultfd's flag, since Linux 5.11 */
#define SOCKET_BUFFER_WANTED (4 * (long)SLUICE_MIB)
#define LOCKED_WANTED (1024 * SLUICE_MIB)
/* Open MPI opens two endpoints in each rank. */
#define LOCKED_NEEDED (2 * SLUICE_PIN_LIMIT)

static void check_locked_memory(struct sluice_exam *exam)
{
	static const char label[] = "Max locked memory";
	SLUICE_AUTO_FREE char *limits = sluice_file_text("%s/proc/self/limits", exam->root);
	const char *line = limits ? strstr(limits, label) : NULL;
	unsigned long long bytes;
	char *end;

	if (!line)
		return;
	bytes = strtoull(line + strlen(label), &end, 10);
	if (end == line + strlen(label)) {
		sluice_exam_find(exam, SLUICE_FINE, "memlock", "locked memory is unlimited");
		return;
	}
	if (!exam->rdma_devices || bytes >= LOCKED_WANTED) {
		sluice_exam_find(exam, SLUICE_FINE, "memlock", "a process may lock %llu KiB%s",
				 bytes / 1024,
				 exam->rdma_devices ? "" : ", and without RDMA needs none");
		return;
	}
	sluice_exam_find(exam, bytes < LOCKED_NEEDED ? SLUICE_BROKEN : SLUICE_SLOW, "memlock",
			 "a process may lock only %llu KiB", bytes / 1024);
	sluice_exam_advise(exam,
			   bytes < LOCKED_NEEDED ?
				   "a rank cannot count on pinning even its own buffers" :
				   "large buffers cannot stay registered, and are copied instead",
			   "put '* - memlock unlimited' in /etc/security/limits.conf, and "
			   "LimitMEMLOCK=infinity in slurmd's unit");
}

static void check_socket_buffers(struct sluice_exam *exam)
{
	long bytes = sluice_file_number(0, SYSCTL "net/core/rmem_max", exam->root);

	if (!bytes)
		return;
	if (bytes >= SOCKET_BUFFER_WANTED) {
		sluice_exam_find(exam, SLUICE_FINE, "socket-buffer", "a socket may queue %ld KiB",
				 bytes / 1024);
		return;
	}
	sluice_exam_find(exam, exam->rdma_devices ? SLUICE_NOTE : SLUICE_SLOW, "socket-buffer",
			 "a socket may queue only %ld KiB", bytes / 1024);
	sluice_exam_advise(exam, "over UDP, senders get small windows; RDMA is not affected",
			   "sysctl -w net.core.rmem_max=8388608 net.core.wmem_max=8388608");
}

/* Tries it, since a container's filter leaves no sign in /proc. */
static bool userfaultfd_works(void)
{
	int fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | USER_MODE_ONLY);

	if (fd < 0 && errno == EINVAL)
		fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC);
	return fd >= 0 && !close(fd);
}

static bool userfaultfd_allowed(const char *root)
{
	SLUICE_AUTO_FREE char *release = sluice_file_text(SYSCTL "kernel/osrelease", root);

	return sluice_file_number(1, SYSCTL "vm/unprivileged_userfaultfd", root) ||
	       (release && strverscmp(release, "5.11") >= 0);
}

static void check_userfaultfd(struct sluice_exam *exam)
{
	if (userfaultfd_allowed(exam->root) && (*exam->root || userfaultfd_works())) {
		sluice_exam_find(exam, SLUICE_FINE, "userfaultfd",
				 "allowed, so registrations can be cached");
		return;
	}
	sluice_exam_find(exam, exam->rdma_devices ? SLUICE_SLOW : SLUICE_NOTE, "userfaultfd",
			 "denied to ordinary users");
	sluice_exam_advise(exam,
			   "over RDMA no registration is cached, so large messages are copied",
			   "sysctl -w vm.unprivileged_userfaultfd=1; in a container, allow the "
			   "call in its seccomp profile");
}

static void check_ptrace(struct sluice_exam *exam)
{
	long scope = sluice_file_number(0, SYSCTL "kernel/yama/ptrace_scope", exam->root);

	if (!scope) {
		sluice_exam_find(exam, SLUICE_FINE, "ptrace",
				 "a user's processes may read each other's memory");
		return;
	}
	sluice_exam_find(exam, SLUICE_SLOW, "ptrace", "kernel.yama.ptrace_scope is %ld", scope);
	sluice_exam_advise(exam, "large messages within a node are copied twice, not once", "%s",
			   scope < 3 ?
				   "sysctl -w kernel.yama.ptrace_scope=0" :
				   "set kernel.yama.ptrace_scope=0 in /etc/sysctl.d, and reboot");
}

void sluice_check_kernel(struct sluice_exam *exam)
{
	check_locked_memory(exam);
	check_socket_buffers(exam);
	check_userfaultfd(exam);
	check_ptrace(exam);
}
