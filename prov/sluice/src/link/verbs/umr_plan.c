/* Cuts a layout into what mlx5's indirect keys can describe. */
#include "link/verbs/umr_plan.h"

#include "mem/shape.h"

/* libmlx5 cuts a repeated entry's length and stride to 16 bits, and reports no error. */
#define MAX_STRIDE UINT16_MAX
/* libmlx5 adds up a key's length in an int. */
#define MAX_LEN INT32_MAX

static struct sluice_umr_leaf *leaf_begin(struct sluice_umr_plan *plan)
{
	if (plan->leaf_count == SLUICE_UMR_ENTRIES)
		return NULL;
	plan->leaves[plan->leaf_count] = (struct sluice_umr_leaf){ .first = plan->entry_count };
	return &plan->leaves[plan->leaf_count++];
}

static void leaf_append(struct sluice_umr_plan *plan, struct sluice_umr_leaf *leaf, uintptr_t addr,
			size_t len, uint32_t lkey)
{
	plan->entries[plan->entry_count++] = (struct sluice_umr_entry){ addr, len, lkey };
	leaf->count++;
	leaf->len += len * sluice_max(leaf->repeat, 1);
}

static bool plan_block(struct sluice_umr_plan *plan, uintptr_t addr, size_t len, uint32_t lkey)
{
	struct sluice_umr_leaf *leaf = plan->leaves + plan->leaf_count - !!plan->leaf_count;

	if (!plan->leaf_count || leaf->repeat || leaf->count == SLUICE_UMR_ENTRIES)
		leaf = leaf_begin(plan);
	if (leaf)
		leaf_append(plan, leaf, addr, len, lkey);
	return leaf;
}

/*
 * Lists the blocks of one stride of the shape, or returns 0 if the device cannot repeat them. A
 * repeating key spends one of its entries on a header.
 */
static size_t list_period(const struct sluice_shape *shape, uintptr_t base,
			  struct iovec blocks[SLUICE_UMR_ENTRIES])
{
	size_t count;

	if (shape->kind != SLUICE_SHAPE_STRIDED || shape->blocks <= SLUICE_UMR_ENTRIES ||
	    shape->stride <= 0 || shape->stride > MAX_STRIDE)
		return 0;
	count = sluice_shape_blocks(shape, (char *)base, 0, shape->each.len, blocks,
				    SLUICE_UMR_ENTRIES);
	for (size_t i = 0; i < count; i++) {
		if (blocks[i].iov_len > (size_t)shape->stride)
			return 0;
	}
	return count < SLUICE_UMR_ENTRIES ? count : 0;
}

/* Every step adds an entry, so a shape too large to plan is given up early. */
static bool plan_shape(struct sluice_umr_plan *plan, const struct sluice_shape *shape,
		       uintptr_t base, uint32_t lkey)
{
	struct iovec blocks[SLUICE_UMR_ENTRIES];
	size_t count = list_period(shape, base, blocks);
	struct sluice_umr_leaf *leaf;

	if (!count) {
		for (size_t i = 0; i < shape->count; i++) {
			struct sluice_part part = sluice_shape_part(shape, i);

			if (part.inner ? !plan_shape(plan, part.inner, base + part.offset, lkey) :
					 !plan_block(plan, base + part.offset, part.len, lkey))
				return false;
		}
		return true;
	}
	leaf = leaf_begin(plan);
	if (!leaf)
		return false;
	leaf->repeat = shape->count;
	leaf->stride = shape->stride;
	for (size_t i = 0; i < count; i++)
		leaf_append(plan, leaf, (uintptr_t)blocks[i].iov_base, blocks[i].iov_len, lkey);
	return true;
}

bool sluice_umr_plan(struct sluice_umr_plan *plan, const struct sluice_layout *layout,
		     const uint32_t *lkeys)
{
	plan->leaf_count = 0;
	plan->entry_count = 0;
	if (!layout->len || layout->len > MAX_LEN)
		return false;
	if (layout->kind == SLUICE_SHAPED)
		return plan_shape(plan, layout->shape, (uintptr_t)layout->base, *lkeys);
	if (layout->kind == SLUICE_CONTIGUOUS)
		return plan_block(plan, (uintptr_t)layout->base, layout->len, *lkeys);
	for (size_t i = 0; i < layout->iov_count; i++) {
		const struct iovec *iov = &layout->iov[i];

		/* To the device, an entry of length 0 is one of 2 GiB. */
		if (iov->iov_len &&
		    !plan_block(plan, (uintptr_t)iov->iov_base, iov->iov_len, lkeys[i]))
			return false;
	}
	return true;
}
