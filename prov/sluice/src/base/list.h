/* Intrusive circular lists. */
#pragma once

#include "base/compiler.h"

struct sluice_list {
	struct sluice_list *next, *prev;
};

static inline void sluice_list_init(struct sluice_list *list)
{
	list->next = list;
	list->prev = list;
}

/* Also tells whether an item that was initialised or detached is on no list. */
static inline bool sluice_list_empty(const struct sluice_list *list)
{
	return list->next == list;
}

/* Inserts before `list`, which is the tail when `list` is the head. */
static inline void sluice_list_append(struct sluice_list *list, struct sluice_list *item)
{
	struct sluice_list *last = list->prev;

	item->next = list;
	item->prev = last;
	last->next = item;
	list->prev = item;
}

static inline void sluice_list_prepend(struct sluice_list *list, struct sluice_list *item)
{
	sluice_list_append(list->next, item);
}

static inline void sluice_list_remove(struct sluice_list *item)
{
	struct sluice_list *next = item->next, *prev = item->prev;

	prev->next = next;
	next->prev = prev;
}

/* Removes the item so that detaching it again is harmless. */
static inline void sluice_list_detach(struct sluice_list *item)
{
	sluice_list_remove(item);
	sluice_list_init(item);
}

#define sluice_list_first(list, type, field) container_of((list)->next, type, field)

#define sluice_list_for_each(list, item, field)                            \
	for ((item) = sluice_list_first(list, __typeof__(*(item)), field); \
	     &(item)->field != (list);                                     \
	     (item) = sluice_list_first(&(item)->field, __typeof__(*(item)), field))

/* The body may remove `item`, and no other. */
#define sluice_list_for_each_safe(list, item, field)                                       \
	for (struct sluice_list *at_ = (list)->next, *next_ = at_->next;                   \
	     at_ != (list) && ((item) = container_of(at_, __typeof__(*(item)), field), 1); \
	     at_ = next_, next_ = at_->next)
