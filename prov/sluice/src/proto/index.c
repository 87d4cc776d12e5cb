#include "proto/index.h"

#include <stdlib.h>

void sluice_index_init(struct sluice_index *index)
{
	*index = (struct sluice_index){ .buckets = &index->first_bucket };
}

void sluice_index_clear(struct sluice_index *index)
{
	if (index->mask)
		free(index->buckets);
	sluice_index_init(index);
}

static void grow(struct sluice_index *index)
{
	uint32_t size = sluice_max(4 * ((uint64_t)index->mask + 1), 64);
	struct sluice_index_node **buckets = calloc(size, sizeof(struct sluice_index_node *));

	if (!buckets)
		return;
	for (uint32_t i = 0; i <= index->mask; i++) {
		while (index->buckets[i]) {
			struct sluice_index_node *node = index->buckets[i];
			uint32_t bucket = sluice_index_hash(node->tag, node->source) & (size - 1);

			index->buckets[i] = node->next;
			sluice_index_link(&buckets[bucket], node);
		}
	}
	if (index->mask)
		free(index->buckets);
	index->buckets = buckets;
	index->mask = size - 1;
}

void sluice_index_add(struct sluice_index *index, struct sluice_index_node *node, uint64_t tag,
		      uint64_t source)
{
	struct sluice_index_node **slot = sluice_index_slot(index, tag, source);

	node->tag = tag;
	node->source = source;
	if (*slot) {
		node->slot = NULL;
		sluice_list_append(&(*slot)->same, &node->same);
		return;
	}
	sluice_list_init(&node->same);
	sluice_index_link(slot, node);
	if (++index->keys > index->mask / 2)
		grow(index);
}
