/* The pages that a writer lends to its readers for bulk. */
#include <fcntl.h>

#include "route/shm/internal.h"

/* No reader holds over twice what is left, so those that stop cannot take all the pages. */
uint32_t sluice_shm_pages_allowed(const struct shm_route *route)
{
	uint32_t most = 2 * shm_of(route)->free_page_count;

	return (most - sluice_min(most, route->lent_pages)) / 3;
}

static uint64_t run_mask(uint32_t first, uint32_t pages)
{
	return (((uint64_t)1 << pages) - 1) << first % 64;
}

/* The lowest run that fits, which is the one most likely to be in a cache. */
static uint16_t find_run(const struct shm *shm, uint32_t pages)
{
	for (uint32_t word = 0; word < ARRAY_SIZE(shm->free_pages); word++) {
		uint64_t starts = shm->free_pages[word];

		for (uint32_t i = 1; i < pages; i++)
			starts &= shm->free_pages[word] >> i;
		if (starts)
			return 64 * word + __builtin_ctzll(starts);
	}
	return SHM_NO_LOAN;
}

/*
 * Touching a page that the kernel then cannot supply would be a SIGBUS. Backing costs a few
 * microseconds a page, so a message pays only for the pages that it needs.
 */
static bool back_pages(struct shm *shm, uint32_t end)
{
	size_t first = shm->backed_pages;
	size_t offset = SHM_PAGES_OFFSET + first * SHM_PAGE, len = (end - first) * SHM_PAGE;

	if (end <= first)
		return true;
	if (fallocate(shm->memfd, 0, (off_t)offset, (off_t)len))
		return false;
	shm->backed_pages += shm_populate((char *)shm->header + offset, len, MADV_POPULATE_WRITE);
	return true;
}

void sluice_shm_pages_init(struct shm *shm)
{
	memset(shm->free_pages, 0xff, sizeof(shm->free_pages));
	shm->free_page_count = SHM_PAGES;
	back_pages(shm, SHM_FIRST_PAGES);
	shm_populate((char *)shm->header + SHM_RINGS_OFFSET, SHM_FIRST_RINGS * SHM_LARGEST_RING,
		     MADV_POPULATE_WRITE);
}

uint16_t sluice_shm_pages_lend(struct shm_route *route, uint32_t pages, uint32_t until)
{
	struct shm *shm = shm_of(route);
	uint16_t first;

	if (pages > sluice_shm_pages_allowed(route))
		return SHM_NO_LOAN;
	first = find_run(shm, pages);
	if (first == SHM_NO_LOAN || !back_pages(shm, first + pages))
		return SHM_NO_LOAN;
	shm->free_pages[first / 64] &= ~run_mask(first, pages);
	shm->free_page_count -= pages;
	shm->loans[first] = (struct shm_loan){ until, SHM_NO_LOAN, pages };
	*(route->lent_pages ? &shm->loans[route->last_loan].next : &route->first_loan) = first;
	route->last_loan = first;
	route->lent_pages += pages;
	return first;
}

void sluice_shm_pages_collect(struct shm_route *route, uint32_t consumed)
{
	struct shm *shm = shm_of(route);

	while (route->lent_pages && !sluice_before(consumed, shm->loans[route->first_loan].until)) {
		const struct shm_loan *loan = &shm->loans[route->first_loan];

		shm->free_pages[route->first_loan / 64] |= run_mask(route->first_loan, loan->pages);
		shm->free_page_count += loan->pages;
		route->lent_pages -= loan->pages;
		route->first_loan = loan->next;
	}
}
