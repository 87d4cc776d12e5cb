/* What full_nodes.c uses of full_nodes_job.c. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Both print their figures, and return whether those meet the marks. */
bool play_full_job(uint32_t command_us, uint32_t hold_us);
bool play_small_job(void);
