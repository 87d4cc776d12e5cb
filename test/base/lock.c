/* Which thread a lock is biased toward. process/threads tests that it excludes. */
#include "base/lock.h"

#include "../lib/unit.h"

#define TURNS 1000

static struct sluice_lock lock;

static void *use_lock(void *biased)
{
	for (int i = 0; i < TURNS; i++) {
		sluice_lock(&lock);
		sluice_unlock(&lock);
	}
	*(bool *)biased = lock.bias == sluice_thread_self();
	return NULL;
}

static void a_visitor_leaves_the_bias_to_the_user(void **state)
{
	pthread_t thread;
	bool biased;

	sluice_lock_allow_bias();
	sluice_lock_init(&lock);
	use_lock(&biased);
	sluice_lock_destroy(&lock);
	if (!biased)
		skip();

	sluice_lock_init(&lock);
	for (int i = 0; i < TURNS; i++) {
		sluice_lock_as_visitor(&lock);
		sluice_unlock(&lock);
	}
	assert_int_equal(pthread_create(&thread, NULL, use_lock, &biased), 0);
	pthread_join(thread, NULL);
	assert_true(biased);
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(
		a_visitor_leaves_the_bias_to_the_user) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
