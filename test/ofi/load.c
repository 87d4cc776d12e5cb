/* Loading the library does nothing, since libfabric loads it into every process that it serves. */
#include <dlfcn.h>
#include <rdma/providers/fi_prov.h>
#include <signal.h>

#include "rig.h"

static void loading_is_silent_and_starts_nothing(void **state)
{
	struct sigaction before[NSIG] = { 0 }, after;
	int descriptors = count_entries("/proc/self/fd");
	struct fi_provider *(*prov_ini)(void), *provider;
	void *library;

	for (int number = 1; number < NSIG; number++)
		sigaction(number, NULL, &before[number]);
	setenv("FI_SLUICE_LINKS", "nonsense", 1);
	stderr_capture();
	library = dlopen(rig_library, RTLD_NOW);
	assert_non_null(library);
	prov_ini = dlsym(library, "fi_prov_ini");
	assert_non_null(prov_ini);
	provider = prov_ini();
	assert_string_equal(stderr_release(), "");

	assert_string_equal(provider->name, "sluice");
	assert_int_equal(provider->fi_version, fi_version());
	assert_int_equal(count_entries("/proc/self/task"), 1);
	assert_int_equal(count_entries("/proc/self/fd"), descriptors);
	for (int number = 1; number < NSIG; number++) {
		if (!sigaction(number, NULL, &after))
			assert_ptr_equal(after.sa_handler, before[number].sa_handler);
	}
	provider->cleanup();
}

int main(void)
{
	const struct CMUnitTest tests[] = { rig_test(loading_is_silent_and_starts_nothing) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
