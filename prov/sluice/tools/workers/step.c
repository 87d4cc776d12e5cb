/* The coordinator's side of a step: sends the orders, serves the shares, collects the results. */
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "common/term.h"
#include "workers/workers.h"

/* Longer than a worker waits for its own child. */
#define GRACE_S 8

struct seat {
	struct sluice_member *member;
	struct sluice_message share;
	bool sharing, done;
};

struct sitting {
	uint32_t step;
	struct seat *seats;
	size_t count, sharing, done;
	char (*items)[SLUICE_ITEM_MAX];
	const struct sluice_member *culprit;
};

void sluice_group_add(struct sluice_group *group, struct sluice_member *member)
{
	group->members =
		sluice_reallocate(group->members, group->count + 1, sizeof(struct sluice_member *));
	group->members[group->count++] = member;
}

void sluice_group_free(struct sluice_group *group)
{
	free(group->members);
	*group = (struct sluice_group){ 0 };
}

struct sluice_counters sluice_group_counters(const struct sluice_group *group)
{
	struct sluice_counters sum = { 0 };

	for (size_t i = 0; i < group->count; i++) {
#define X(name) sum.name += group->members[i]->result.counters.name;
		SLUICE_COUNTERS(X)
#undef X
	}
	return sum;
}

char *sluice_member_failure(const struct sluice_member *member)
{
	const struct sluice_result *result = &member->result;

	return sluice_format("%s: %s%s%s%s", member->hello.host, result->error,
			     *result->said ? " (" : "", result->said, *result->said ? ")" : "");
}

static void finish(struct sitting *sitting, struct seat *seat)
{
	struct sluice_message abort = { .kind = SLUICE_MESSAGE_ABORT, .step = sitting->step };

	seat->done = true;
	sitting->done++;
	if (!*seat->member->result.error || sitting->culprit)
		return;
	sitting->culprit = seat->member;
	for (size_t i = 0; i < sitting->count; i++) {
		if (!sitting->seats[i].done && sitting->seats[i].member->fd >= 0)
			sluice_channel_send(sitting->seats[i].member->fd, &abort, NULL);
	}
}

static void lose(struct sitting *sitting, struct seat *seat, const char *how)
{
	struct sluice_member *member = seat->member;

	if (member->fd >= 0)
		close(member->fd);
	member->fd = -1;
	member->result = (struct sluice_result){ 0 };
	member->payload_len = 0;
	snprintf(member->result.error, sizeof(member->result.error), "worker %d %s",
		 member->hello.pid, how);
	finish(sitting, seat);
}

static void answer_shares(struct sitting *sitting)
{
	for (size_t i = 0; i < sitting->count; i++) {
		struct sluice_message message = sitting->seats[i].share;
		SLUICE_AUTO_FREE char *items = sluice_allocate(message.count, message.len ?: 1);

		for (size_t k = 0; k < message.count; k++)
			memcpy(items + k * message.len,
			       sitting->items[(message.first + k) % sitting->count], message.len);
		message.kind = SLUICE_MESSAGE_ANSWER;
		message.len *= message.count;
		/* A failure shows at the next read. */
		sluice_channel_send(sitting->seats[i].member->fd, &message, items);
		sitting->seats[i].sharing = false;
	}
	sitting->sharing = 0;
}

static bool read_result(struct sluice_member *member, size_t len)
{
	struct sluice_result *result = &member->result;

	if (len < sizeof(*result) || len > sizeof(*result) + SLUICE_PAYLOAD_MAX ||
	    !sluice_channel_read(member->fd, result, sizeof(*result)))
		return false;
	result->error[sizeof(result->error) - 1] = '\0';
	result->said[sizeof(result->said) - 1] = '\0';
	free(member->payload);
	member->payload_len = len - sizeof(*result);
	member->payload = sluice_allocate(member->payload_len + 1, 1);
	return sluice_channel_read(member->fd, member->payload, member->payload_len);
}

static bool receive(struct sitting *sitting, struct seat *seat)
{
	struct sluice_message message;
	int fd = seat->member->fd;

	if (!sluice_channel_read(fd, &message, sizeof(message)) || message.step != sitting->step)
		return false;
	if (message.kind == SLUICE_MESSAGE_RESULT) {
		if (!read_result(seat->member, message.len))
			return false;
		finish(sitting, seat);
		return true;
	}
	if (message.kind != SLUICE_MESSAGE_SHARE || seat->sharing ||
	    message.len > SLUICE_ITEM_MAX || message.count > sitting->count ||
	    !sluice_channel_read(fd, sitting->items[seat - sitting->seats], message.len))
		return false;
	seat->share = message;
	seat->sharing = true;
	if (++sitting->sharing == sitting->count && !sitting->culprit)
		answer_shares(sitting);
	return true;
}

static void send_orders(struct sitting *sitting, const struct sluice_step *step)
{
	SLUICE_AUTO_FREE struct sluice_order *order = sluice_allocate(1, sizeof(*order));
	struct sluice_message message = { .kind = SLUICE_MESSAGE_STEP, .step = sitting->step };
	size_t len = 0;

	for (size_t i = 0; i < step->environment.count; i++) {
		size_t size = strlen(step->environment.items[i]) + 1;

		if (len + size + 2 > sizeof(order->environment)) {
			sluice_complain("no room to pass on %.40s...", step->environment.items[i]);
			continue;
		}
		memcpy(order->environment + len, step->environment.items[i], size);
		len += size;
	}
	message.len = offsetof(struct sluice_order, environment) + len;
	order->job = step->job;
	order->size = sitting->count;
	order->seconds = step->seconds;
	for (order->rank = 0; order->rank < sitting->count; order->rank++) {
		struct sluice_member *member = sitting->seats[order->rank].member;

		memcpy(order->args, member->args, sizeof(order->args));
		if (member->fd >= 0)
			sluice_channel_send(member->fd, &message, order);
	}
}

static void listen_once(struct sitting *sitting, struct pollfd *entries, bool overdue)
{
	for (size_t i = 0; i < sitting->count; i++) {
		struct seat *seat = &sitting->seats[i];

		if (!seat->done && (seat->member->fd < 0 || overdue))
			lose(sitting, seat, overdue ? "does not answer" : "has gone");
		entries[i] = (struct pollfd){ .fd = seat->done ? -1 : seat->member->fd,
					      .events = POLLIN };
	}
	if (sitting->done == sitting->count || poll(entries, sitting->count, 200) <= 0)
		return;
	for (size_t i = 0; i < sitting->count; i++) {
		if (entries[i].revents && !receive(sitting, &sitting->seats[i]))
			lose(sitting, &sitting->seats[i], "has gone");
	}
}

const struct sluice_member *sluice_workers_step(struct sluice_workers *workers,
						const struct sluice_step *step,
						const struct sluice_group *group)
{
	SLUICE_AUTO_FREE struct pollfd *entries = sluice_allocate(group->count, sizeof(*entries));
	uint64_t deadline_ns = sluice_monotonic_ns() + (step->seconds + GRACE_S) * SLUICE_SECOND;
	struct sitting sitting = {
		.step = ++workers->steps,
		.seats = sluice_allocate(group->count, sizeof(*sitting.seats)),
		.items = sluice_allocate(group->count, sizeof(*sitting.items)),
		.count = group->count,
	};

	for (size_t i = 0; i < group->count; i++)
		sitting.seats[i].member = group->members[i];
	send_orders(&sitting, step);
	while (sitting.done < sitting.count) {
		sluice_progress(step->title, 0, 0);
		listen_once(&sitting, entries, sluice_monotonic_ns() > deadline_ns);
	}
	free(sitting.seats);
	free(sitting.items);
	return sitting.culprit;
}
