/*
 * User-mode memory registration on mlx5: an indirect key makes a layout look to the device, and to
 * peers, like one run of bytes at address 0. Keys are programmed through a queue pair connected to
 * itself, and work on every queue pair of the device's protection domain.
 */
#pragma once

#include "link/verbs/verbs.h"
#include "mem/layout.h"

struct sluice_umr;

struct sluice_window {
	uint32_t lkey, rkey;
};

/* Runs a self-test through each kind of key first. Logs why and returns NULL if anything fails. */
struct sluice_umr *sluice_umr_open(struct sluice_device *device);
/* The caller must hold no window. */
void sluice_umr_close(struct sluice_umr *umr);

/*
 * A window onto the layout, ready for use, or NULL: use another scheme. `lkeys` has one key for
 * each iovec, or one for the layout's extent, which must stay registered while the window is held.
 * `access` is of enum ibv_access_flags. Windows stay programmed, so asking again costs little.
 */
struct sluice_window *sluice_umr_get(struct sluice_umr *umr, const struct sluice_layout *layout,
				     const uint32_t *lkeys, unsigned int access);
void sluice_umr_put(struct sluice_umr *umr, struct sluice_window *window);

/* Closes the windows onto a region that is about to be deregistered. */
void sluice_umr_forget(struct sluice_umr *umr, uint32_t lkey);
