/* What a process learns from its launcher and its kernel. */
#include "base/host.h"

#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "../lib/unit.h"

/* getrandom() is denied and the clock stands still, so only /dev/urandom can give two values. */
static bool sandboxed;

ssize_t __real_getrandom(void *buffer, size_t len, unsigned int flags);
ssize_t __wrap_getrandom(void *buffer, size_t len, unsigned int flags);
int __real_clock_gettime(clockid_t clock, struct timespec *now);
int __wrap_clock_gettime(clockid_t clock, struct timespec *now);

ssize_t __wrap_getrandom(void *buffer, size_t len, unsigned int flags)
{
	if (!sandboxed)
		return __real_getrandom(buffer, len, flags);
	errno = ENOSYS;
	return -1;
}

int __wrap_clock_gettime(clockid_t clock, struct timespec *now)
{
	*now = (struct timespec){ .tv_sec = 1 };
	return sandboxed ? 0 : __real_clock_gettime(clock, now);
}

static int no_launcher(void **state)
{
	return clearenv();
}

static void without_a_launcher_nothing_is_known(void **state)
{
	assert_int_equal(sluice_host_local_ranks(), 0);
	assert_int_equal(sluice_host_local_rank(), -1);
	assert_int_equal(sluice_host_rank(), -1);
}

static void the_mpi_launcher_outranks_slurm(void **state)
{
	setenv("SLURM_PROCID", "1", 1);
	setenv("SLURM_LOCALID", "0", 1);
	setenv("SLURM_NODEID", "0", 1);
	setenv("SLURM_STEP_TASKS_PER_NODE", "1(x4)", 1);
	setenv("PMI_RANK", "200", 1);
	setenv("MPI_LOCALRANKID", "8", 1);
	setenv("MPI_LOCALNRANKS", "192", 1);
	assert_int_equal(sluice_host_rank(), 200);
	assert_int_equal(sluice_host_local_rank(), 8);
	assert_int_equal(sluice_host_local_ranks(), 192);
}

static void slurm_lists_each_node(void **state)
{
	const char *const nodes[] = { "0", "2", "3", "4", "5", "6" };
	const unsigned int counts[] = { 192, 192, 64, 2, 2, 0 };

	setenv("SLURM_STEP_TASKS_PER_NODE", "192(x3),64,2(x2)", 1);
	for (size_t i = 0; i < ARRAY_SIZE(nodes); i++) {
		setenv("SLURM_NODEID", nodes[i], 1);
		assert_int_equal(sluice_host_local_ranks(), counts[i]);
	}
}

static void nonsense_counts_as_unknown(void **state)
{
	const char *const values[] = { "", "many", "-3", "99999999999999999999", "(x", "," };

	setenv("SLURM_NODEID", "0", 1);
	for (size_t i = 0; i < ARRAY_SIZE(values); i++) {
		setenv("OMPI_COMM_WORLD_LOCAL_SIZE", values[i], 1);
		setenv("OMPI_COMM_WORLD_RANK", values[i], 1);
		setenv("SLURM_STEP_TASKS_PER_NODE", values[i], 1);
		assert_int_equal(sluice_host_local_ranks(), 0);
		assert_int_equal(sluice_host_rank(), -1);
	}
}

static void the_machine_is_stable_and_randomness_is_not(void **state)
{
	uint32_t machine = sluice_host_machine();

	assert_int_equal(sluice_host_machine(), machine);
	assert_int_not_equal(sluice_host_random(), sluice_host_random());
	assert_in_range(sluice_host_cpus(), 1, sysconf(_SC_NPROCESSORS_CONF));
}

static void without_getrandom_the_clock_is_only_the_last_resort(void **state)
{
	uint64_t from_device[2], from_clock[2];
	struct rlimit files;

	assert_int_equal(getrlimit(RLIMIT_NOFILE, &files), 0);
	sandboxed = true;
	for (int i = 0; i < 2; i++) {
		from_device[i] = sluice_host_random();
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 0, files.rlim_max });
		from_clock[i] = sluice_host_random();
		setrlimit(RLIMIT_NOFILE, &files);
	}
	sandboxed = false;
	assert_int_not_equal(from_device[0], from_device[1]);
	assert_int_equal(from_clock[0], from_clock[1]);
	assert_int_not_equal(from_clock[0], 0);
}

static int status_of(pid_t child)
{
	int status = 0;

	return waitpid(child, &status, 0) == child && WIFEXITED(status) ? WEXITSTATUS(status) : 0;
}

/* The launcher binds a wrapper script to one CPU, and the script starts the rank. */
static void a_wrapper_does_not_hide_the_launchers_cpus(void **state)
{
	pid_t wrapper, rank;
	cpu_set_t all, one;

	assert_int_equal(sched_getaffinity(0, sizeof(all), &all), 0);
	setenv("PMI_RANK", "0", 1);
	wrapper = fork();
	if (!wrapper) {
		CPU_ZERO(&one);
		CPU_SET(sched_getcpu(), &one);
		if (setpgid(0, 0) || sched_setaffinity(0, sizeof(one), &one))
			_exit(0);
		rank = fork();
		_exit(rank ? status_of(rank) : (int)sluice_min(sluice_host_cpus(), 255));
	}
	assert_int_equal(status_of(wrapper), sluice_min(CPU_COUNT(&all), 255));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup(without_a_launcher_nothing_is_known, no_launcher),
		cmocka_unit_test_setup(the_mpi_launcher_outranks_slurm, no_launcher),
		cmocka_unit_test_setup(slurm_lists_each_node, no_launcher),
		cmocka_unit_test_setup(nonsense_counts_as_unknown, no_launcher),
		cmocka_unit_test_setup(a_wrapper_does_not_hide_the_launchers_cpus, no_launcher),
		cmocka_unit_test(the_machine_is_stable_and_randomness_is_not),
		cmocka_unit_test(without_getrandom_the_clock_is_only_the_last_resort),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
