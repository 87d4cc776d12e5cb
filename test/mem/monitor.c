/* How the unmap monitor judges a mocked kernel's answer to its request for features. */
#include "mem/monitor.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include "../lib/unit.h"

static uint64_t lacking;
static int fd;

long __wrap_syscall(long number, ...);
int __wrap_ioctl(int descriptor, unsigned long request, void *argument);

long __wrap_syscall(long number, ...)
{
	assert_int_equal(number, SYS_userfaultfd);
	return fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
}

/* A kernel that knows a feature, but was built without it, succeeds and leaves its bit out. */
int __wrap_ioctl(int descriptor, unsigned long request, void *argument)
{
	if (request == UFFDIO_API)
		((struct uffdio_api *)argument)->features = ~lacking;
	return 0;
}

static void every_feature_that_it_needs_must_be_granted(void **state)
{
	static const uint64_t needed[] = { UFFD_FEATURE_PAGEFAULT_FLAG_WP, UFFD_FEATURE_EVENT_UNMAP,
					   UFFD_FEATURE_EVENT_REMOVE, UFFD_FEATURE_EVENT_REMAP };
	struct sluice_monitor_reader reader;

	for (size_t i = 0; i < ARRAY_SIZE(needed); i++) {
		lacking = needed[i];
		assert_int_equal(sluice_monitor_join(&reader), -ENOTSUP);
		assert_int_equal(fcntl(fd, F_GETFD), -1);
	}
}

static void others_may_be_missing(void **state)
{
	struct sluice_monitor_reader reader;

	lacking = UFFD_FEATURE_EVENT_FORK | UFFD_FEATURE_MISSING_SHMEM;
	assert_int_equal(sluice_monitor_join(&reader), 0);
	sluice_monitor_leave(&reader);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(others_may_be_missing),
		cmocka_unit_test(every_feature_that_it_needs_must_be_granted),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
