/* Starting a helper thread inside somebody else's program. */
#pragma once

#include <pthread.h>

/* Returns 0 or a negative errno. `name` is what ps shows. */
int sluice_thread_start(pthread_t *thread, void *(*run)(void *unused), const char *name);
