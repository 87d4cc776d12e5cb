/*
 * Any bytes as a peer's address: inserted, described, and sent to over real UDP and shared memory.
 * Each is given as its difference from a live neighbour's. It all happens in a network namespace
 * of its own, where an address can name nothing but these two endpoints.
 */
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>

#include "base/log.h"
#include "fuzz.h"
#include "link/udp/udp.h"
#include "ofi/objects.h"
#include "route/flow/flow.h"
#include "route/shm/shm.h"

#define MOST_ADDRESSES 4
#define POLLS 4

struct end {
	struct sluice_env env;
	struct sluice_pools pools;
	struct sluice_engine engine;
};

size_t fuzz_accepted;

static struct sluice_settings settings;

/* The address vector is linked without the rest of ofi/. */
ssize_t sluice_not_supported(void)
{
	return -FI_ENOSYS;
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	struct ifreq loopback = { .ifr_name = "lo", .ifr_flags = IFF_UP };
	int fd;

	if (unshare(CLONE_NEWNET | (geteuid() ? CLONE_NEWUSER : 0))) {
		puts("needs a network namespace");
		exit(FUZZ_SKIP);
	}
	fd = socket(AF_INET, SOCK_DGRAM, 0);
	fuzz_check(!ioctl(fd, SIOCSIFFLAGS, &loopback));
	close(fd);
	sluice_settings_default(&settings);
	settings.iface = "lo";
	sluice_log_redirect(fuzz_ignore_message);
	return 0;
}

static void end_open(struct end *end, uint64_t incarnation)
{
	struct sluice_flow_attr attr = { 0 };
	struct sluice_carrier *carrier;

	end->env = (struct sluice_env){
		.clock.read = sluice_clock_system,
		.settings = &settings,
		.addr = { .version = SLUICE_WIRE_VERSION,
			  .machine = 1,
			  .incarnation = incarnation,
			  .pid = getpid() },
	};
	sluice_pools_init(&end->pools);
	fuzz_check(!sluice_engine_open(&end->engine, &end->env, &end->pools));
	fuzz_check(!sluice_shm_open(&end->env, &carrier));
	sluice_engine_add_carrier(&end->engine, carrier);
	fuzz_check(!sluice_udp_open(&end->env, &attr.link));
	fuzz_check(!sluice_flow_open(&end->env, &attr, &carrier));
	sluice_engine_add_carrier(&end->engine, carrier);
}

static void end_close(struct end *end)
{
	sluice_engine_close(&end->engine);
	sluice_pools_free(&end->pools);
}

/* Returns whether the vector took it. */
static bool insert(struct fid_av *av, const struct sluice_addr *addr)
{
	char text[SLUICE_ADDR_TEXT];
	size_t len = sizeof(text);
	struct sluice_addr found;
	fi_addr_t index;
	int err;

	fi_av_straddr(av, addr, text, &len);
	fuzz_check(len == strlen(text) + 1);
	if (fi_av_insert(av, addr, 1, &index, FI_SYNC_ERR, &err) != 1) {
		fuzz_check(err == FI_EINVAL && index == FI_ADDR_NOTAVAIL);
		return false;
	}
	len = sizeof(found);
	fuzz_check(addr->version == SLUICE_WIRE_VERSION && addr->incarnation);
	fuzz_check(!fi_av_lookup(av, index, &found, &len) && !memcmp(&found, addr, len));
	fuzz_check(sluice_av_find(container_of(av, struct sluice_av, fid), addr->incarnation) <=
		   index);
	return true;
}

/* A short message, and one that takes several packets. */
static void send_to(struct end *end, const struct sluice_addr *addr)
{
	static const char payload[3000];
	struct sluice_request request = { .flags = FI_TAGGED };
	struct sluice_peer *peer;

	if (sluice_peer_get(&end->engine, addr, &peer))
		return;
	sluice_layout_contiguous(&request.layout, payload, 8);
	sluice_send(peer, &request);
	sluice_layout_contiguous(&request.layout, payload, sizeof(payload));
	sluice_send(peer, &request);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct fuzz_input input = { data, size };
	struct sluice_domain domain = { .pid = getpid() };
	struct end own, neighbour;
	bool named = false;
	struct fid_av *av;

	sluice_lock_init(&domain.endpoints.lock);
	sluice_list_init(&domain.endpoints.bindings);
	fuzz_check(!sluice_av_open(&domain.fid, &(struct fi_av_attr){ 0 }, &av, NULL));
	end_open(&own, 2);
	end_open(&neighbour, 3);
	for (int i = 0; i < MOST_ADDRESSES && input.size; i++) {
		struct sluice_addr addr = neighbour.env.addr;

		fuzz_spoil(fuzz_take(&input, sizeof(addr)), &addr, sizeof(addr));
		if (!insert(av, &addr))
			continue;
		named |= addr.incarnation == neighbour.env.addr.incarnation;
		send_to(&own, &addr);
		for (int poll = 0; poll < POLLS; poll++) {
			sluice_engine_serve(&neighbour.engine);
			sluice_engine_serve(&own.engine);
		}
	}
	/* The right port or socket is not enough. */
	fuzz_check(named || !neighbour.engine.peers.count);
	fuzz_accepted += !!neighbour.env.counters.unexpected;
	end_close(&own);
	end_close(&neighbour);
	fuzz_check(!fi_close(&av->fid));
	sluice_lock_destroy(&domain.endpoints.lock);
	return 0;
}
