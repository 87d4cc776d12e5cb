/* Copies to an export by a peer that is stopped between checking the guard and its system call. */
#include <errno.h>

#include "../lib/pattern.h"
#include "shm_end.h"

static struct sluice_peer initiator, target;
static char source[SLUICE_KIB], region[SLUICE_KIB];
static struct sluice_export export;
static void (*while_stopped)(void);

ssize_t __real_process_vm_writev(pid_t pid, const struct iovec *local, unsigned long local_count,
				 const struct iovec *remote, unsigned long remote_count,
				 unsigned long flags);
ssize_t __wrap_process_vm_writev(pid_t pid, const struct iovec *local, unsigned long local_count,
				 const struct iovec *remote, unsigned long remote_count,
				 unsigned long flags);

ssize_t __wrap_process_vm_writev(pid_t pid, const struct iovec *local, unsigned long local_count,
				 const struct iovec *remote, unsigned long remote_count,
				 unsigned long flags)
{
	while_stopped();
	return __real_process_vm_writev(pid, local, local_count, remote, remote_count, flags);
}

static struct sluice_path *path_between(struct sluice_peer *from, const struct sluice_peer *to)
{
	struct sluice_lane *lane = from->carrier->lane;
	struct sluice_route *route;
	struct sluice_path *path;

	assert_int_equal(from->carrier->ops->connect(from->carrier, &to->env.addr, &route), 0);
	assert_int_equal(lane->ops->open_path(lane, route, false, &path), 0);
	path->lane = lane;
	path->route = route;
	return path;
}

static int open_ends(void **state)
{
	static const struct sluice_upcalls upcalls = { .meet = on_meet, .lost = on_lost };
	struct sluice_path *path;

	sluice_settings_default(&settings);
	fill(source, sizeof(source), 1);
	memset(region, 0, sizeof(region));
	open_end_with(&initiator, &upcalls);
	open_end_with(&target, &upcalls);
	path_between(&initiator, &target);
	path = path_between(&target, &initiator);
	pass(&initiator, 0);
	pass(&target, 0);
	export = (struct sluice_export){ .base = region, .len = sizeof(region), .writable = true };
	return path->lane->ops->export(path, &export);
}

static int close_ends(void **state)
{
	close_end(&initiator);
	close_end(&target);
	return 0;
}

static void on_done(struct sluice_copy *copy, int err)
{
	assert_int_equal(err, 0);
}

static int write_region(void)
{
	struct sluice_path *path = path_between(&initiator, &target);
	struct sluice_layout layout;
	struct sluice_copy copy = { .layout = &layout,
				    .len = sizeof(source),
				    .key = export.key,
				    .write = true,
				    .guard = &export.guard,
				    .done = on_done };

	sluice_layout_contiguous(&layout, source, sizeof(source));
	return path->lane->ops->copy(path, &copy);
}

static bool unexport(void)
{
	return target.carrier->lane->ops->unexport(target.carrier->lane, &export);
}

static void try_to_close(void)
{
	assert_false(unexport());
}

static void closing_waits_for_a_copy_that_has_begun(void **state)
{
	while_stopped = try_to_close;
	assert_int_equal(write_region(), 0);
	assert_memory_equal(region, source, sizeof(source));
	assert_true(unexport());
	assert_int_equal(write_region(), -EIO);
}

static void give_up_and_close(void)
{
	try_to_close();
	sluice_shm_abandon(path_between(&target, &initiator)->route, -ETIMEDOUT);
	pass(&target, SLUICE_SECOND);
	assert_true(unexport());
}

static void a_peer_that_was_given_up_writes_nothing_when_it_resumes(void **state)
{
	static const char zeroes[sizeof(region)];

	while_stopped = give_up_and_close;
	assert_int_equal(write_region(), -EIO);
	assert_memory_equal(region, zeroes, sizeof(region));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		story(closing_waits_for_a_copy_that_has_begun),
		story(a_peer_that_was_given_up_writes_nothing_when_it_resumes),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
