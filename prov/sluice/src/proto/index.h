/* A hash index of queues: the nodes with one key stay in the order that they were added. */
#pragma once

#include "base/list.h"
#include "base/table.h"

struct sluice_index_node {
	/* Only a key's oldest node is in a bucket's chain; `slot` is the pointer to it there. */
	struct sluice_index_node *next, **slot;
	struct sluice_list same;
	uint64_t tag, source;
};

/* An index must not move once initialised. If it cannot grow, it gets slower but stays correct. */
struct sluice_index {
	struct sluice_index_node **buckets;
	uint32_t mask, keys;
	struct sluice_index_node *first_bucket;
};

/* Programs often use consecutive tags, so neighbouring tags share a cache line of buckets. */
static inline uint32_t sluice_index_hash(uint64_t tag, uint64_t source)
{
	return sluice_hash(tag >> 5 ^ source) + (tag & 31);
}

static inline struct sluice_index_node **sluice_index_slot(const struct sluice_index *index,
							   uint64_t tag, uint64_t source)
{
	struct sluice_index_node **slot =
		&index->buckets[sluice_index_hash(tag, source) & index->mask];

	while (*slot && ((*slot)->tag != tag || (*slot)->source != source))
		slot = &(*slot)->next;
	return slot;
}

static inline struct sluice_index_node *sluice_index_oldest(const struct sluice_index *index,
							    uint64_t tag, uint64_t source)
{
	return *sluice_index_slot(index, tag, source);
}

void sluice_index_init(struct sluice_index *index);
/* Forgets every node, and leaves the index ready for use. */
void sluice_index_clear(struct sluice_index *index);
void sluice_index_add(struct sluice_index *index, struct sluice_index_node *node, uint64_t tag,
		      uint64_t source);

static inline void sluice_index_link(struct sluice_index_node **slot,
				     struct sluice_index_node *node)
{
	node->next = *slot;
	node->slot = slot;
	if (node->next)
		node->next->slot = &node->next;
	*slot = node;
}

static SLUICE_INLINE void sluice_index_remove(struct sluice_index *index,
					      struct sluice_index_node *node)
{
	if (node->slot) {
		*node->slot = node->next;
		if (node->next)
			node->next->slot = node->slot;
		if (sluice_list_empty(&node->same))
			index->keys--;
		else
			sluice_index_link(
				node->slot,
				sluice_list_first(&node->same, struct sluice_index_node, same));
	}
	sluice_list_remove(&node->same);
}
