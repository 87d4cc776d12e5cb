#include "ofi/progress.h"

/* For a sleeper that cannot be woken by all that it waits for. */
#define BLIND_NAP_NS SLUICE_MS

bool sluice_domain_nudged(struct sluice_domain *domain)
{
	unsigned int ranks = domain->local_ranks;
	struct sluice_ep *ep;

	atomic_store_explicit(&domain->nudged, false, memory_order_relaxed);
	sluice_list_for_each(&domain->endpoints, ep, link)
		ranks = sluice_max(ranks, ep->env.host_peers + 1);
	domain->crowded = ranks > domain->cpus;
	return sluice_domain_poll(domain, true);
}

static bool serve(struct sluice_domain *domain)
{
	struct sluice_ep *ep;
	bool worked = false;

	sluice_list_for_each(&domain->endpoints, ep, link)
		worked |= sluice_engine_serve(&ep->engine);
	return worked;
}

void sluice_sleep_add(struct sluice_sleep *sleep, int fd)
{
	if (fd >= 0 && sleep->count < SLUICE_SLEEP_FDS)
		sleep->fds[sleep->count++] = (struct pollfd){ .fd = fd, .events = POLLIN };
	else
		sleep->wake_ns = sluice_min(sleep->wake_ns, sluice_monotonic_ns() + BLIND_NAP_NS);
}

bool sluice_domain_prepare_sleep(struct sluice_domain *domain, struct sluice_sleep *sleep)
{
	struct sluice_ep *ep;

	if (serve(domain))
		return false;
	sluice_list_for_each(&domain->endpoints, ep, link) {
		sleep->wake_ns = sluice_min(sleep->wake_ns, sluice_engine_arm(&ep->engine));
		for (int i = 0; i < ep->engine.carrier_count; i++) {
			for (int j = 0; j < ep->engine.carriers[i]->fd_count; j++)
				sluice_sleep_add(sleep, ep->engine.carriers[i]->fds[j]);
		}
	}
	return !serve(domain);
}

bool sluice_sleep(struct sluice_sleep *sleep)
{
	uint64_t now_ns = sluice_monotonic_ns(),
		 nap_ns = sleep->wake_ns - sluice_min(sleep->wake_ns, now_ns);
	struct timespec nap = { (time_t)(nap_ns / SLUICE_SECOND), (long)(nap_ns % SLUICE_SECOND) };

	return ppoll(sleep->fds, sleep->count, &nap, NULL) >= 0 || errno != EINTR;
}
