#include "snapshot/lines.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/settings.h"
#include "common/fields.h"
#include "common/json.h"
#include "common/term.h"

static const char *const activities[SLUICE_ACTIVITIES + 1] = { "computing", "polling", "closed",
							       "silent" };

static const char *const operations[SLUICE_WAIT_KINDS] = {
	[SLUICE_WAIT_RECEIVE] = "receive", [SLUICE_WAIT_SEND] = "send",
	[SLUICE_WAIT_PROBE] = "probe",	   [SLUICE_WAIT_WRITE] = "write",
	[SLUICE_WAIT_READ] = "read",	   [SLUICE_WAIT_ATOMIC] = "atomic",
};

/* 64-bit names are strings, since many JSON readers keep only 53 bits of a number. */
static void write_hex(struct sluice_json *json, const char *key, uint64_t value)
{
	char text[20];

	sprintf(text, "0x%" PRIx64, value);
	sluice_json_string(json, key, text);
}

static void begin_line(struct sluice_json *json, FILE *out, const char *type, uint64_t id)
{
	*json = (struct sluice_json){ .out = out, .one_line = true };
	sluice_json_object(json, NULL);
	sluice_json_int(json, "sluice_stat", SLUICE_LINES_VERSION);
	sluice_json_string(json, "type", type);
	write_hex(json, "id", id);
}

static void write_endpoint(const struct sluice_snapshot_member *member, FILE *out)
{
	const struct sluice_status *status = &member->status;
	struct sluice_json json;

	begin_line(&json, out, "endpoint", status->id);
	write_hex(&json, "job", status->job);
	sluice_json_int(&json, "rank", status->rank);
	sluice_json_string(&json, "host", status->host);
	sluice_json_uint(&json, "machine", status->machine);
	sluice_json_uint(&json, "pid", status->pid);
	sluice_json_string(&json, "program", status->program);
	sluice_json_string(&json, "state",
			   activities[member->silent ? SLUICE_ACTIVITIES : status->activity]);
	sluice_json_uint(&json, "age_ns", status->now_ns - status->opened_ns);
	sluice_json_uint(&json, "quiet_ns", status->quiet_ns);
	sluice_json_uint(&json, "waits_omitted", status->waits_omitted);
	sluice_json_object(&json, "counters");
	for (uint32_t i = 0; i < status->counter_count; i++) {
		if (status->counters[i].value)
			sluice_json_uint(&json, status->counters[i].name,
					 status->counters[i].value);
	}
	sluice_json_end(&json);
	sluice_json_end(&json);
}

static void write_wait(uint64_t id, const struct sluice_status_wait *wait, FILE *out)
{
	struct sluice_json json;

	begin_line(&json, out, wait->sending ? "send" : "receive", id);
	write_hex(&json, "peer", wait->peer_id);
	sluice_json_int(&json, "peer_rank", wait->peer_rank);
	write_hex(&json, "tag", wait->tag);
	sluice_json_uint(&json, "bytes", wait->len);
	sluice_json_uint(&json, "count", wait->count);
	sluice_json_string(&json, "operation", operations[sluice_wait_kind(wait)]);
	sluice_json_end(&json);
}

void sluice_lines_write(const struct sluice_snapshot *job, FILE *out)
{
	for (size_t i = 0; i < job->member_count; i++) {
		const struct sluice_status *status = &job->members[i].status;

		write_endpoint(&job->members[i], out);
		fflush(out);
		for (uint32_t j = 0; j < status->wait_count; j++) {
			write_wait(status->id, &status->waits[j], out);
			fflush(out);
		}
	}
}

static void add_endpoint(struct sluice_snapshot *job, const struct sluice_fields *line)
{
	struct sluice_status status = {
		.id = sluice_fields_number(line, "id"),
		.job = sluice_fields_number(line, "job"),
		.rank = (int32_t)sluice_fields_number(line, "rank"),
		.pid = (uint32_t)sluice_fields_number(line, "pid"),
		.machine = (uint32_t)sluice_fields_number(line, "machine"),
		.now_ns = sluice_fields_number(line, "age_ns"),
		.quiet_ns = sluice_fields_number(line, "quiet_ns"),
		.waits_omitted = sluice_fields_number(line, "waits_omitted"),
	};
	struct sluice_snapshot_member *member;

	strncpy(status.host, sluice_fields_text(line, "host"), sizeof(status.host) - 1);
	strncpy(status.program, sluice_fields_text(line, "program"), sizeof(status.program) - 1);
	while (status.activity < SLUICE_ACTIVITIES &&
	       strcmp(sluice_fields_text(line, "state"), activities[status.activity]) != 0)
		status.activity++;
	for (size_t i = 0; i < line->count && status.counter_count < SLUICE_STATUS_COUNTERS; i++) {
		struct sluice_status_counter *counter = &status.counters[status.counter_count];

		if (line->items[i].inner) {
			strncpy(counter->name, line->items[i].key, sizeof(counter->name) - 1);
			counter->value = strtoull(line->items[i].value, NULL, 10);
			status.counter_count++;
		}
	}
	member = sluice_snapshot_add(job, &status);
	if (member)
		member->silent = status.activity == SLUICE_ACTIVITIES;
}

static void add_wait(struct sluice_status *status, const struct sluice_fields *line, bool sending)
{
	struct sluice_status_wait wait = {
		.peer_id = sluice_fields_number(line, "peer"),
		.peer_rank = (int32_t)sluice_fields_number(line, "peer_rank"),
		.tag = sluice_fields_number(line, "tag"),
		.len = sluice_fields_number(line, "bytes"),
		.count = (uint32_t)sluice_fields_number(line, "count"),
	};
	enum sluice_wait_kind kind = sending ? SLUICE_WAIT_SEND : SLUICE_WAIT_RECEIVE;

	for (int i = 0; i < SLUICE_WAIT_KINDS; i++) {
		if (!strcmp(sluice_fields_text(line, "operation"), operations[i]))
			kind = i;
	}
	sluice_wait_set_kind(&wait, kind);
	/* Several tasks on a node each report it. */
	for (uint32_t i = 0; i < status->wait_count; i++) {
		if (status->waits[i].peer_id == wait.peer_id &&
		    sluice_wait_kind(&status->waits[i]) == kind)
			return;
	}
	if (status->wait_count < SLUICE_STATUS_WAITS)
		status->waits[status->wait_count++] = wait;
}

/* `latest` holds, by id, the index + 1 of each endpoint. False for a line that has no place. */
static bool add_line(struct sluice_snapshot *job, struct sluice_table *latest,
		     const struct sluice_fields *line)
{
	const char *type = sluice_fields_text(line, "type");
	uint64_t id = sluice_fields_number(line, "id");
	uintptr_t known = (uintptr_t)sluice_table_find(latest, id);

	if (!strcmp(type, "endpoint") && id) {
		if (!known) {
			add_endpoint(job, line);
			sluice_table_put(latest, id, (void *)(uintptr_t)job->member_count);
		}
		return true;
	}
	if (!known || (strcmp(type, "send") != 0 && strcmp(type, "receive") != 0))
		return false;
	add_wait(&job->members[known - 1].status, line, !strcmp(type, "send"));
	return true;
}

/* What does not fit is dropped, and the line then fails to parse. */
static bool read_line(FILE *in, char text[SLUICE_FIELDS_LINE])
{
	size_t len = 0;
	int c;

	while ((c = getc_unlocked(in)) != EOF && c != '\n') {
		if (len < SLUICE_FIELDS_LINE - 1)
			text[len++] = (char)c;
	}
	text[len] = '\0';
	return len || c != EOF;
}

bool sluice_lines_read(struct sluice_snapshot *job, FILE *in)
{
	SLUICE_AUTO_FREE struct sluice_fields *line = sluice_allocate(1, sizeof(*line));
	SLUICE_AUTO_FREE char *text = sluice_allocate(SLUICE_FIELDS_LINE, 1);
	size_t number = 0, skipped = 0, first_skipped = 0;
	uint64_t version = SLUICE_LINES_VERSION;
	struct sluice_table latest = { 0 };

	while (version == SLUICE_LINES_VERSION && read_line(in, text)) {
		/* srun --label and pdsh put a name before each line. */
		const char *object = strchr(text, '{');
		bool ours = object && sluice_fields_parse(line, object, "counters") &&
			    *sluice_fields_text(line, "sluice_stat");

		number++;
		version = ours ? sluice_fields_number(line, "sluice_stat") : version;
		if (text[strspn(text, " \t\r")] && !(ours && add_line(job, &latest, line)) &&
		    !skipped++)
			first_skipped = number;
	}
	sluice_table_free(&latest);
	sluice_snapshot_gather(job);
	if (version != SLUICE_LINES_VERSION) {
		sluice_complain(
			"line %zu has format %" PRIu64
			", and this sluice reads format %d; use the same sluice on every node",
			number, version, SLUICE_LINES_VERSION);
		return false;
	}
	if (!job->member_count) {
		sluice_complain("%s; pipe in 'sluice stat --once --json', run on the job's nodes "
				"as its user",
				skipped ? "no line of the input describes a rank" :
					  "the input is empty");
		return false;
	}
	if (skipped)
		sluice_strings_add(&job->notes,
				   "Lines skipped as not from sluice stat, or cut short: %zu (the "
				   "first is line %zu).",
				   skipped, first_skipped);
	return true;
}
