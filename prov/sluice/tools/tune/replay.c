/*
 * A discrete-event model of the six protocols. As in the engine, what arrives for an endpoint is
 * handled only while its application polls, or once its progress thread has been started.
 */
#include "tune/replay.h"

#include <stdlib.h>

#include "base/watchdog.h"

/* Sooner if a peer waits and wakes it, which this model leaves out. */
#define HANDOVER_NS ((int64_t)SLUICE_GRACE_TRANSFER_NS)
#define HANDLING_NS 100
#define NO_END UINT32_MAX

enum happening {
	/* To a member. */
	NEXT_STEP,
	HANDOVER,
	/* To an end, which has at most one of these on its way. */
	ANNOUNCED,
	GRANTED,
	CHUNK,
	ROOM,
	DONE,
};

struct event {
	int64_t time;
	uint32_t subject;
	enum happening what;
};

struct end {
	uint32_t next; /* in its member's inbox */
	uint8_t what;  /* it is there for */
	bool posted, awaited, complete;
};

struct message {
	struct end ends[2];
	int64_t invited_at;
	uint8_t protocol, chunks_sent;
	bool announced; /* the receiver knows of it */
	bool held;	/* some payload arrived before the receive */
	bool arrived;	/* all of it has */
};

struct member {
	int64_t now; /* when its CPU is next free */
	int64_t entered, left;
	uint32_t step, awaited;
	uint32_t inbox, inbox_tail;
	bool polling, handover_due;
};

struct replay {
	const struct sluice_script *script;
	const struct sluice_class *classes;
	struct message *messages;
	struct member *members;
	struct event *heap;
	size_t heap_count;
	enum sluice_manner manner;
	struct sluice_replay_outcome *outcome;
};

/* One end at the moment that its member attends to it. */
struct turn {
	struct replay *replay;
	const struct sluice_scripted_message *scripted;
	struct message *message;
	struct member *member;
	uint32_t end;
	int64_t now;
};

static void schedule(struct replay *replay, int64_t time, enum happening what, uint32_t subject)
{
	size_t at = replay->heap_count++;

	for (; at && replay->heap[(at - 1) / 2].time > time; at = (at - 1) / 2)
		replay->heap[at] = replay->heap[(at - 1) / 2];
	replay->heap[at] = (struct event){ time, subject, what };
}

static struct event next_event(struct replay *replay)
{
	struct event *heap = replay->heap, first = heap[0], last = heap[--replay->heap_count];
	size_t at = 0;

	for (size_t child = 1; child < replay->heap_count; at = child, child = 2 * at + 1) {
		child += heap[child + 1].time < heap[child].time;
		if (heap[child].time >= last.time)
			break;
		heap[at] = heap[child];
	}
	heap[at] = last;
	return first;
}

static struct end *end_at(const struct replay *replay, uint32_t end)
{
	return &replay->messages[end / 2].ends[end % 2];
}

static struct turn take_turn(struct replay *replay, uint32_t end, int64_t now)
{
	const struct sluice_scripted_message *scripted = &replay->script->messages[end / 2];

	return (struct turn){ replay,
			      scripted,
			      &replay->messages[end / 2],
			      &replay->members[scripted->member[end % 2]],
			      end,
			      now };
}

static void tell_peer(const struct turn *turn, enum happening what, int64_t after_ns)
{
	schedule(turn->replay, turn->now + after_ns + turn->scripted->latency_ns, what,
		 turn->end ^ 1);
}

static void complete(const struct turn *turn)
{
	struct end *end = end_at(turn->replay, turn->end);

	turn->member->awaited -= end->awaited && !end->complete;
	end->complete = true;
}

static void copy_one_sided(struct turn *turn)
{
	int64_t copy_ns = turn->scripted->one_sided_ns;

	tell_peer(turn, DONE, copy_ns);
	if (turn->scripted->offloaded) {
		schedule(turn->replay, turn->now + copy_ns, DONE, turn->end);
	} else {
		turn->now += copy_ns;
		complete(turn);
	}
}

/* The receiver works on a chunk while the sender does, so it hears of one as it begins. */
static void send_chunk(struct turn *turn)
{
	tell_peer(turn, CHUNK, 0);
	turn->now += turn->scripted->bulk_ns / turn->scripted->chunks;
	if (++turn->message->chunks_sent == turn->scripted->chunks && !turn->scripted->acknowledged)
		complete(turn);
}

static void receive_chunk(struct turn *turn)
{
	const struct sluice_scripted_message *scripted = turn->scripted;
	struct message *message = turn->message;

	message->arrived = message->chunks_sent == scripted->chunks;
	message->held |= !message->ends[0].posted;
	if (!message->arrived)
		tell_peer(turn, ROOM, 0);
	turn->now += scripted->bulk_ns / scripted->chunks;
	if (message->arrived && scripted->acknowledged)
		tell_peer(turn, DONE, 0);
	if (message->arrived && message->ends[0].posted)
		complete(turn);
}

static bool is_shared(const struct turn *turn)
{
	return turn->message->protocol == SLUICE_WRITE && turn->scripted->shares;
}

static void match(struct turn *turn)
{
	enum sluice_protocol protocol = turn->message->protocol;

	if (turn->scripted->one_sided && (protocol == SLUICE_READ || protocol == SLUICE_HYBRID))
		copy_one_sided(turn);
	else
		tell_peer(turn, GRANTED, 0);
	if (is_shared(turn))
		turn->now += turn->scripted->one_sided_ns / 2;
}

static void handle(struct turn *turn, enum happening what)
{
	turn->now += HANDLING_NS;
	if (what == ANNOUNCED) {
		turn->message->announced = true;
		if (turn->message->ends[0].posted)
			match(turn);
	} else if (what == GRANTED && is_shared(turn)) {
		turn->now += turn->scripted->one_sided_ns / 2;
		tell_peer(turn, DONE, 0);
	} else if (what == GRANTED && turn->message->protocol == SLUICE_WRITE &&
		   turn->scripted->one_sided) {
		copy_one_sided(turn);
	} else if (what == GRANTED || what == ROOM) {
		send_chunk(turn);
	} else if (what == CHUNK) {
		receive_chunk(turn);
	} else {
		if (is_shared(turn) && turn->end % 2 == 0)
			tell_peer(turn, DONE, 0);
		complete(turn);
	}
}

static enum sluice_protocol choose(const struct turn *turn)
{
	const struct sluice_scripted_message *scripted = turn->scripted;
	int planned = scripted->class == SLUICE_NO_CLASS ?
			      SLUICE_UNSET :
			      turn->replay->classes[scripted->class].rule.protocol;

	if (planned == SLUICE_UNSET || !(scripted->possible & 1U << planned))
		planned = scripted->traced;
	if (planned == SLUICE_INVITE &&
	    !(turn->message->ends[0].posted && turn->message->invited_at <= turn->now))
		return scripted->fallback;
	return planned;
}

static void post_send(struct turn *turn)
{
	enum sluice_protocol protocol = turn->message->protocol = choose(turn);

	if (protocol == SLUICE_INVITE && turn->scripted->one_sided) {
		copy_one_sided(turn);
	} else if (protocol == SLUICE_INVITE || protocol == SLUICE_EAGER) {
		send_chunk(turn);
	} else {
		turn->now += protocol == SLUICE_HYBRID ? turn->scripted->hybrid_ns : 0;
		tell_peer(turn, ANNOUNCED, 0);
		if (protocol == SLUICE_HYBRID && !turn->scripted->confirmed)
			complete(turn);
	}
}

static void post_receive(struct turn *turn)
{
	struct message *message = turn->message;

	message->invited_at = turn->now + turn->scripted->latency_ns;
	if (message->held)
		turn->now += turn->scripted->memcpy_ns;
	if (message->arrived)
		complete(turn);
	else if (message->announced)
		match(turn);
}

/* Returns when it is through. */
static int64_t empty_inbox(struct replay *replay, struct member *member, int64_t now)
{
	while (member->inbox != NO_END) {
		struct turn turn = take_turn(replay, member->inbox, now);

		member->inbox = end_at(replay, turn.end)->next;
		handle(&turn, end_at(replay, turn.end)->what);
		now = turn.now;
	}
	return now;
}

static void go_on(struct replay *replay, struct member *member)
{
	uint32_t index = (uint32_t)(member - replay->members);

	replay->outcome->inside_ns[replay->manner] += (double)(member->now - member->entered);
	member->left = member->polling ? member->now : member->left;
	member->polling = false;
	if (member->step < replay->script->first[index + 1])
		schedule(replay, member->now + replay->script->steps[member->step].compute_ns,
			 NEXT_STEP, index);
	else
		replay->outcome->unfinished--;
}

static void take_step(struct replay *replay, struct member *member, int64_t now)
{
	const struct sluice_script_step *step = &replay->script->steps[member->step++];

	member->entered = now;
	if (step->waits) {
		for (;; step++, member->step++) {
			end_at(replay, step->end)->awaited = true;
			member->awaited += !end_at(replay, step->end)->complete;
			if (!step->joined)
				break;
		}
		member->polling = member->awaited || replay->manner == SLUICE_POLLS_ALWAYS;
		member->now = member->polling ? empty_inbox(replay, member, now) : now;
	} else {
		struct turn turn = take_turn(replay, step->end, now);

		end_at(replay, step->end)->posted = true;
		turn.now += turn.scripted->call_ns[step->end % 2];
		(step->end % 2 ? post_send : post_receive)(&turn);
		member->now = turn.now;
	}
	if (!member->awaited)
		go_on(replay, member);
}

static void schedule_handover(struct replay *replay, struct member *member, int64_t now)
{
	if (member->handover_due || member->inbox == NO_END)
		return;
	member->handover_due = true;
	schedule(replay, sluice_later(now, member->left + HANDOVER_NS), HANDOVER,
		 (uint32_t)(member - replay->members));
}

static void hand_over(struct replay *replay, struct member *member, int64_t now)
{
	member->handover_due = false;
	if (now >= member->left + HANDOVER_NS)
		empty_inbox(replay, member, now);
	schedule_handover(replay, member, now);
}

static void arrive(struct replay *replay, const struct event *event)
{
	struct turn turn = take_turn(replay, event->subject, event->time);
	struct member *member = turn.member;

	if (member->polling) {
		turn.now = sluice_later(turn.now, member->now);
		handle(&turn, event->what);
		member->now = turn.now;
		if (!member->awaited)
			go_on(replay, member);
		return;
	}
	end_at(replay, turn.end)->what = event->what;
	end_at(replay, turn.end)->next = NO_END;
	*(member->inbox == NO_END ? &member->inbox : &end_at(replay, member->inbox_tail)->next) =
		turn.end;
	member->inbox_tail = turn.end;
	schedule_handover(replay, member, event->time);
}

static void replay_once(const struct sluice_script *script, const struct sluice_class *classes,
			enum sluice_manner manner, struct sluice_replay_outcome *outcome)
{
	size_t members = script->member_count;
	struct replay replay = {
		.script = script,
		.classes = classes,
		.messages = sluice_allocate(script->message_count + 1, sizeof(*replay.messages)),
		.members = sluice_allocate(members, sizeof(*replay.members)),
		.heap = sluice_reallocate(NULL, 2 * (script->message_count + members) + 1,
					  sizeof(*replay.heap)),
		.manner = manner,
		.outcome = outcome,
	};

	outcome->unfinished += members;
	for (size_t i = 0; i < members; i++) {
		replay.members[i] = (struct member){ .step = script->first[i], .inbox = NO_END };
		go_on(&replay, &replay.members[i]);
	}
	for (; replay.heap_count; outcome->effort++) {
		struct event event = next_event(&replay);

		if (event.what == NEXT_STEP)
			take_step(&replay, &replay.members[event.subject], event.time);
		else if (event.what == HANDOVER)
			hand_over(&replay, &replay.members[event.subject], event.time);
		else
			arrive(&replay, &event);
	}
	free(replay.messages);
	free(replay.members);
	free(replay.heap);
}

struct sluice_replay_outcome sluice_replay(const struct sluice_script *script,
					   const struct sluice_class *classes)
{
	struct sluice_replay_outcome outcome = { 0 };

	for (int manner = 0; manner < SLUICE_MANNERS; manner++)
		replay_once(script, classes, manner, &outcome);
	return outcome;
}
