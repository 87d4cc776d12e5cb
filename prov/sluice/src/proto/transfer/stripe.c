#include "proto/transfer/stripe.h"

#include <stdlib.h>

#define SHORTEST_PART (16 * SLUICE_KIB)
#define PART_ALIGN (4 * SLUICE_KIB)
/*
 * A further rail counts for a quarter of its estimated speed at first, and for all of it after this
 * many uses. So one that is slower than it claims is found out before it holds a transfer up.
 */
#define TRUSTED_USES 24
/* A part teaches its lane about as much as this many chunks teach their sender. */
#define USES_PER_PART 4

struct part {
	struct sluice_copy copy;
	struct stripe *stripe;
	struct sluice_path *path;
};

struct stripe {
	struct sluice_list link;
	struct sluice_copy *whole;
	struct sluice_copy check; /* of an export's guard, before a write */
	int count, unfinished, err;
	struct part parts[SLUICE_MAX_RAILS];
};

uint64_t sluice_stripe_ps_per_byte(const struct sluice_path *path)
{
	uint64_t ps = path->costs->copy_ps_per_byte, third = TRUSTED_USES / 3;

	if (!path->lane->rail_bit || path->lane->id == SLUICE_LANE_RC || path->uses >= TRUSTED_USES)
		return ps;
	return ps * 4 * third / (third + path->uses);
}

static int token_index(const struct sluice_key *key, const struct sluice_path *path)
{
	return path->lane->id - (path->lane->id > key->lane);
}

void sluice_stripe_add_key(struct sluice_key *key, const struct sluice_path *path, uint32_t token)
{
	key->more_rails |= path->lane->rail_bit;
	key->more_tokens[token_index(key, path)] = token;
}

#define for_each_other_rail(own, path)                                                 \
	for ((path) = (own)->route->peer->paths->first; (path); (path) = (path)->next) \
		if ((path) != (own) && (path)->lane->rail_bit)

void sluice_stripe_expose(struct sluice_exposure *exposure, struct sluice_layout *layout,
			  size_t len)
{
	struct sluice_path *path;

	for_each_other_rail(exposure->path, path)
	{
		struct sluice_exposure *more =
			sluice_path_want(path, len) ? calloc(1, sizeof(*more)) : NULL;

		if (!more || path->lane->ops->expose(path, layout, len, exposure->access, more)) {
			free(more);
			continue;
		}
		more->path = path;
		more->next = exposure->next;
		exposure->next = more;
		sluice_stripe_add_key(&exposure->key, path, more->key.token);
	}
}

void sluice_stripe_unexpose(struct sluice_exposure *exposure)
{
	while (exposure->next) {
		struct sluice_exposure *more = exposure->next;

		exposure->next = more->next;
		more->path->lane->ops->unexpose(more->path->lane, more);
		free(more);
	}
}

bool sluice_stripe_could_widen(struct sluice_path *path, const struct sluice_key *key, size_t len)
{
	struct sluice_path *other;
	bool any = false;

	for_each_other_rail(path, other) any |=
		!(key->more_rails & other->lane->rail_bit) && sluice_path_want(other, len);
	return any;
}

static void finish_one(struct stripe *stripe, int err)
{
	struct sluice_copy *whole = stripe->whole;

	stripe->err = stripe->err ?: err;
	if (--stripe->unfinished)
		return;
	err = stripe->err;
	sluice_list_remove(&stripe->link);
	free(stripe);
	whole->done(whole, err);
}

static void part_done(struct sluice_copy *copy, int err)
{
	finish_one(container_of(copy, struct part, copy)->stripe, err);
}

static void add_part(struct stripe *stripe, struct sluice_path *path, uint32_t token, uint64_t from,
		     uint64_t to)
{
	struct part *part = &stripe->parts[stripe->count++];

	*part = (struct part){ *stripe->whole, stripe, path };
	part->copy.from = from;
	part->copy.to = to;
	part->copy.key.token = token;
	part->copy.done = part_done;
	path->uses += USES_PER_PART;
}

static double speed_of(const struct sluice_path *path)
{
	return 1.0 / (double)sluice_stripe_ps_per_byte(path);
}

/* The key's own path takes what the others leave, and checks an export's guard for all. */
static void divide(struct stripe *stripe, struct sluice_path *own)
{
	const struct sluice_copy *whole = stripe->whole;
	struct sluice_path *others[SLUICE_MAX_RAILS], *path;
	double total = speed_of(own);
	uint64_t at = 0;
	int count = 0;

	for_each_other_rail(own, path)
	{
		if (whole->key.more_rails & path->lane->rail_bit && sluice_path_connect(path)) {
			others[count++] = path;
			total += speed_of(path);
		}
	}
	for (int i = 0; i < count; i++) {
		uint64_t len = (uint64_t)((double)whole->len * speed_of(others[i]) / total) /
			       PART_ALIGN * PART_ALIGN;

		if (len < SHORTEST_PART)
			continue;
		add_part(stripe, others[i],
			 whole->key.more_tokens[token_index(&whole->key, others[i])], at, at + len);
		stripe->parts[stripe->count - 1].copy.guard = NULL;
		at += len;
	}
	add_part(stripe, own, whole->key.token, at, whole->len);
}

static void start_parts(struct stripe *stripe)
{
	uint64_t *stripes = &stripe->parts[0].path->route->carrier->env->counters.stripes,
		 first = *stripes;

	*stripes += stripe->count > 1;
	stripe->unfinished += stripe->count;
	/* Rails that share a bottleneck take turns to go first, or the later would seem slower. */
	for (int i = 0; i < stripe->count; i++) {
		struct part *part = &stripe->parts[(first + i) % stripe->count];
		int err = part->path->lane->ops->copy(part->path, &part->copy);

		stripe->err = stripe->err ?: err;
		stripe->unfinished -= !!err;
	}
}

static void checked(struct sluice_copy *check, int err)
{
	struct stripe *stripe = container_of(check, struct stripe, check);

	if (!err)
		start_parts(stripe);
	finish_one(stripe, err);
}

/* No rail may write before the guard is known to hold, and an empty copy only finds that out. */
static void check_first(struct stripe *stripe, struct sluice_path *own)
{
	int err;

	stripe->parts[stripe->count - 1].copy.guard = NULL;
	stripe->check = *stripe->whole;
	stripe->check.from = stripe->check.to = stripe->check.len;
	stripe->check.done = checked;
	err = own->lane->ops->copy(own, &stripe->check);
	if (err)
		finish_one(stripe, err);
}

int sluice_stripe_copy(struct sluice_path *path, struct sluice_copy *copy)
{
	struct stripe *stripe = NULL;

	if (copy->key.more_rails && sluice_stripe_applies(path, copy->len) &&
	    copy->layout->kind == SLUICE_CONTIGUOUS && !copy->remote)
		stripe = malloc(sizeof(*stripe));
	if (!stripe)
		return path->lane->ops->copy(path, copy);
	*stripe = (struct stripe){ .whole = copy, .unfinished = 1 };
	sluice_list_append(&path->route->peer->paths->stripes, &stripe->link);
	divide(stripe, path);
	if (copy->write && copy->guard) {
		check_first(stripe, path);
		return 0;
	}
	start_parts(stripe);
	finish_one(stripe, 0);
	return 0;
}

void sluice_stripe_free(struct sluice_paths *paths)
{
	struct stripe *stripe;

	sluice_list_for_each_safe(&paths->stripes, stripe, link)
		free(stripe);
}
