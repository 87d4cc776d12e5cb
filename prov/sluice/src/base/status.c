#include "base/status.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/host.h"

static_assert(sizeof(struct sluice_counters) <= SLUICE_STATUS_COUNTERS * sizeof(uint64_t),
	      "a snapshot holds every counter");

static uint64_t rotate(uint64_t value, int bits)
{
	return value << bits | value >> (64 - bits);
}

static void sip_rounds(uint64_t v[4], int rounds)
{
	while (rounds--) {
		v[0] += v[1];
		v[2] += v[3];
		v[1] = rotate(v[1], 13) ^ v[0];
		v[3] = rotate(v[3], 16) ^ v[2];
		v[0] = rotate(v[0], 32) + v[3];
		v[2] += v[1];
		v[1] = rotate(v[1], 17) ^ v[2];
		v[3] = rotate(v[3], 21) ^ v[0];
		v[2] = rotate(v[2], 32);
	}
}

/* SipHash-2-4 of the empty message, with the incarnation as the first half of the key. */
uint64_t sluice_status_id(const struct sluice_addr *addr)
{
	uint64_t v[4] = { 0x736f6d6570736575 ^ addr->incarnation, 0x646f72616e646f6d,
			  0x6c7967656e657261 ^ addr->incarnation, 0x7465646279746573 };

	sip_rounds(v, 2);
	v[2] ^= 0xff;
	sip_rounds(v, 4);
	return sluice_max(v[0] ^ v[1] ^ v[2] ^ v[3], 1);
}

static uint64_t job_digest(void)
{
	static const char *const variables[] = { "SLURM_JOB_ID", "PMIX_NAMESPACE", "PALS_APID" };
	uint64_t digest = 0;

	for (size_t i = 0; i < ARRAY_SIZE(variables); i++) {
		for (const char *c = getenv(variables[i]); c && *c; c++)
			digest = (digest ^ (uint8_t)*c) * 0x100000001b3;
	}
	return digest;
}

void sluice_status_init(struct sluice_status *status, const struct sluice_env *env)
{
	struct timespec wall;

	*status = (struct sluice_status){
		.version = SLUICE_TRACE_VERSION,
		.size = sizeof(*status),
		.id = sluice_status_id(&env->addr),
		.job = job_digest(),
		.rank = sluice_host_rank(),
		.pid = (uint32_t)getpid(),
		.machine = env->addr.machine,
		.links = env->addr.links,
		.opened_ns = sluice_monotonic_ns(),
	};
	clock_gettime(CLOCK_REALTIME, &wall);
	status->epoch_ns =
		(uint64_t)wall.tv_sec * SLUICE_SECOND + (uint64_t)wall.tv_nsec - status->opened_ns;
	memcpy(status->magic, SLUICE_STATUS_MAGIC, sizeof(status->magic));
	gethostname(status->host, sizeof(status->host) - 1);
	strncpy(status->program, program_invocation_short_name, sizeof(status->program) - 1);
#define X(counter)                                                                     \
	static_assert(sizeof(#counter) <= sizeof(status->counters->name), "too long"); \
	memcpy(status->counters[status->counter_count++].name, #counter, sizeof(#counter));
	SLUICE_COUNTERS(X)
#undef X
	sluice_status_refresh(status, env);
}

void sluice_status_refresh(struct sluice_status *status, const struct sluice_env *env)
{
	struct sluice_status_counter *next = status->counters;

#define X(counter) (next++)->value = env->counters.counter;
	SLUICE_COUNTERS(X)
#undef X
	status->now_ns = sluice_monotonic_ns();
	status->wait_count = 0;
	status->waits_omitted = 0;
}

void sluice_status_add_wait(struct sluice_status *status, const struct sluice_addr *peer,
			    enum sluice_wait_kind kind, uint64_t tag, uint64_t len)
{
	uint64_t id = peer ? sluice_status_id(peer) : 0;

	for (uint32_t i = 0; i < status->wait_count; i++) {
		if (status->waits[i].peer_id == id && sluice_wait_kind(&status->waits[i]) == kind) {
			status->waits[i].count++;
			return;
		}
	}
	if (status->wait_count == SLUICE_STATUS_WAITS) {
		status->waits_omitted++;
		return;
	}
	status->waits[status->wait_count] = (struct sluice_status_wait){
		.peer_id = id,
		.peer_rank = peer ? sluice_addr_rank(peer) : SLUICE_NO_RANK,
		.tag = tag,
		.len = len,
		.count = 1,
	};
	sluice_wait_set_kind(&status->waits[status->wait_count++], kind);
}

uint64_t sluice_status_counter(const struct sluice_status *status, const char *name)
{
	for (uint32_t i = 0; i < status->counter_count; i++) {
		if (!strcmp(status->counters[i].name, name))
			return status->counters[i].value;
	}
	return 0;
}
