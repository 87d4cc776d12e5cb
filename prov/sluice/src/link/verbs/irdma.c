#include "link/verbs/irdma.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define REPORT_DROPS "IRDMA_PASS_CIE_VENDOR_ERR"

/*
 * setenv() may free the array that another thread's getenv() is reading, so this publishes a
 * longer copy and leaves the old one alone. The text is on the heap to outlive this library.
 */
static void add_to_environment(void)
{
	static const char setting[] = REPORT_DROPS "=1";
	static char **volatile published;
	char **old = environ, **copy;
	size_t count = 0;

	if (getenv(REPORT_DROPS))
		return;
	while (old && old[count])
		count++;
	copy = calloc(1, (count + 2) * sizeof(*copy) + sizeof(setting));
	if (!copy)
		return;
	for (size_t i = 0; i < count; i++)
		copy[i] = old[i];
	copy[count] = memcpy(&copy[count + 2], setting, sizeof(setting));
	published = copy;
	__atomic_store_n(&environ, published, __ATOMIC_RELEASE);
}

void sluice_irdma_ask_for_drop_reports(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, add_to_environment);
}
