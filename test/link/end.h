/* One end of a real link, with numbered datagrams whose every byte can be checked. */
#pragma once

#include <string.h>

#include "../lib/unit.h"
#include "link/link.h"

struct end {
	struct sluice_settings settings;
	struct sluice_env env;
	struct sluice_device *device;
	struct sluice_link *link;
	struct sluice_dest path; /* to the other end */
	uint32_t sent, reaped, dropped, received, bounced;
	size_t received_bytes;
};

struct pair {
	struct end a, b;
};

/* All that was logged since end_init(). */
extern char end_log[4096];

void end_init(struct end *end);
void end_open_udp(struct end *end, const char *iface);
void end_open_verbs(struct end *end, const char *device);
void end_close(struct end *end);

struct pair *pair_new(void);
void pair_join(struct pair *pair);
int pair_free(void **state);

/* These number the datagrams from end->sent, and count those that the link took. */
bool end_send(struct end *end, size_t len);
bool end_send_waking(struct end *end, size_t len);
uint32_t end_burst(struct end *end, uint32_t want, size_t last_len);
/* The same, in room that has been claimed or lent. */
uint32_t end_flush(struct end *end, struct sluice_burst burst, size_t last_len);

/* Polls once. Datagrams must be whole, and come in order. */
void end_poll(struct end *end);
void end_reap(struct end *end);

/* Polls until `to` has all that `from` sent, and reaps until `from` has none in flight. */
void end_deliver(struct end *from, struct end *to);
/* The same, but for datagrams that must have been lost. */
void end_write_off(struct end *from, struct end *to);

/* Repeats the next statement until the condition holds, and fails after 30 seconds. */
#define until(condition) \
	for (uint64_t began_ = sluice_monotonic_ns(); !(condition); end_pause(began_))
void end_pause(uint64_t began_ns);

unsigned int open_descriptors(void);

/* Runs a shell command, which must succeed. */
void shell(const char *command);
