/* Starting a helper thread inside somebody else's program. */
#pragma once

#include <pthread.h>

/* Returns 0 or a negative errno. `name` is what ps shows. */
int sluice_thread_start(pthread_t *thread, void *(*run)(void *argument), void *argument,
			const char *name);
/*
 * A helper thread usually shares its core with the application. From Linux 6.12 it preempts the
 * application at once only if its time slice is the shorter; earlier kernels ignore the request.
 */
void sluice_thread_ask_for_prompt_scheduling(void);
