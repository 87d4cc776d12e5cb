/* Ways to hobble userfaultfd, for the rest of a process's life. */
#pragma once

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <linux/userfaultfd.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define IF_EQUAL_FAIL_WITH(value, err)                    \
	BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, 1), \
		BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | (err))

static inline void install_filter(struct sock_filter *filter, size_t size)
{
	struct sock_fprog program = { size / sizeof(*filter), filter };

	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
	    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program)) {
		perror("seccomp");
		abort();
	}
}

/* As a container's default profile does. */
static inline void deny_userfaultfd(void)
{
	struct sock_filter filter[] = {
		LOAD(nr),
		IF_EQUAL_FAIL_WITH(SYS_userfaultfd, EPERM),
		BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
	};

	install_filter(filter, sizeof(filter));
}

/* Disables invalidation: watching seems to succeed but does nothing, and every probe is content. */
static inline void deafen_userfaultfd(void)
{
	struct sock_filter filter[] = {
		LOAD(nr),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ioctl, 0, 5),
		LOAD(args[1]),
		IF_EQUAL_FAIL_WITH(UFFDIO_REGISTER, 0),
		IF_EQUAL_FAIL_WITH(UFFDIO_ZEROPAGE, EEXIST),
		BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
	};

	install_filter(filter, sizeof(filter));
}
