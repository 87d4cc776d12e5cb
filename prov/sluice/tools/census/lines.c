#include "census/lines.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/settings.h"
#include "common/json.h"
#include "common/term.h"

#define MAX_LINE 16384
#define MAX_DEPTH 8
#define MAX_FIELDS 160

static const char *const activities[SLUICE_ACTIVITIES + 1] = { "computing", "polling", "closed",
							       "silent" };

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

static void write_endpoint(const struct sluice_census_member *member, FILE *out)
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
	sluice_json_end(&json);
}

void sluice_lines_write(const struct sluice_census *job, FILE *out)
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

/* A line's scalars as text: those at the top, and those of its "counters". */
struct line {
	const char *at;
	char text[2 * MAX_LINE], *free_text;
	struct field {
		const char *key, *value;
		bool counter;
	} fields[MAX_FIELDS];
	size_t count;
};

static bool take(struct line *line, char c)
{
	line->at += strspn(line->at, " \t\r");
	line->at += *line->at == c ? 1 : (c = 0);
	return c;
}

static bool take_escape(struct line *line)
{
	static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
	const char *letter = *line->at ? strchr(letters, *line->at) : NULL;
	char digits[5] = "";
	unsigned long code;

	if (letter) {
		*line->free_text++ = meanings[letter - letters];
		line->at++;
		return true;
	}
	if (*line->at != 'u' || strspn(line->at + 1, "0123456789abcdefABCDEF") < 4)
		return false;
	code = strtoul(memcpy(digits, line->at + 1, 4), NULL, 16);
	*line->free_text++ = (char)(code && code < 0x80 ? code : '?');
	line->at += 5;
	return true;
}

/* A string without its quotes, or the spelling of any other scalar. */
static const char *take_scalar(struct line *line)
{
	const char *text = line->free_text;

	if (take(line, '"')) {
		while (*line->at != '"') {
			char c = *line->at++;

			if (!c || (c == '\\' && !take_escape(line)))
				return NULL;
			if (c != '\\')
				*line->free_text++ = c;
		}
		line->at++;
	} else {
		while (isalnum((unsigned char)*line->at) || (*line->at && strchr("+-.", *line->at)))
			*line->free_text++ = *line->at++;
		if (text == line->free_text)
			return NULL;
	}
	*line->free_text++ = '\0';
	return text;
}

static bool parse_line(struct line *line, const char *text)
{
	char closers[MAX_DEPTH] = "}";
	bool in_counters = false;
	int depth = 1;

	line->at = text + 1;
	line->free_text = line->text;
	line->count = 0;
	while (depth) {
		const char *key = "", *value;

		if (take(line, closers[depth - 1])) {
			depth--;
			take(line, ',');
			continue;
		}
		if (closers[depth - 1] == '}' && (!(key = take_scalar(line)) || !take(line, ':')))
			return false;
		if (take(line, '{') || take(line, '[')) {
			if (depth == MAX_DEPTH)
				return false;
			in_counters = depth == 1 ? !strcmp(key, "counters") : in_counters;
			closers[depth++] = line->at[-1] == '{' ? '}' : ']';
			continue;
		}
		if (!(value = take_scalar(line)))
			return false;
		if ((depth == 1 || (depth == 2 && in_counters)) && line->count < MAX_FIELDS)
			line->fields[line->count++] = (struct field){ key, value, depth == 2 };
		take(line, ',');
	}
	return !line->at[strspn(line->at, " \t\r")];
}

static const char *text_of(const struct line *line, const char *key)
{
	for (size_t i = 0; i < line->count; i++) {
		if (!line->fields[i].counter && !strcmp(line->fields[i].key, key))
			return line->fields[i].value;
	}
	return "";
}

static uint64_t number_of(const struct line *line, const char *key)
{
	return strtoull(text_of(line, key), NULL, 0);
}

static void add_endpoint(struct sluice_census *job, const struct line *line)
{
	struct sluice_status status = {
		.id = number_of(line, "id"),
		.job = number_of(line, "job"),
		.rank = (int32_t)number_of(line, "rank"),
		.pid = (uint32_t)number_of(line, "pid"),
		.machine = (uint32_t)number_of(line, "machine"),
		.now_ns = number_of(line, "age_ns"),
		.quiet_ns = number_of(line, "quiet_ns"),
		.waits_omitted = number_of(line, "waits_omitted"),
	};
	struct sluice_census_member *member;

	strncpy(status.host, text_of(line, "host"), sizeof(status.host) - 1);
	strncpy(status.program, text_of(line, "program"), sizeof(status.program) - 1);
	while (status.activity < SLUICE_ACTIVITIES &&
	       strcmp(text_of(line, "state"), activities[status.activity]) != 0)
		status.activity++;
	for (size_t i = 0; i < line->count && status.counter_count < SLUICE_STATUS_COUNTERS; i++) {
		struct sluice_status_counter *counter = &status.counters[status.counter_count];

		if (line->fields[i].counter) {
			strncpy(counter->name, line->fields[i].key, sizeof(counter->name) - 1);
			counter->value = strtoull(line->fields[i].value, NULL, 10);
			status.counter_count++;
		}
	}
	member = sluice_census_add(job, &status);
	if (member)
		member->silent = status.activity == SLUICE_ACTIVITIES;
}

static void add_wait(struct sluice_status *status, const struct line *line, bool sending)
{
	struct sluice_status_wait wait = {
		.peer_id = number_of(line, "peer"),
		.peer_rank = (int32_t)number_of(line, "peer_rank"),
		.tag = number_of(line, "tag"),
		.len = number_of(line, "bytes"),
		.count = (uint32_t)number_of(line, "count"),
		.sending = sending,
	};

	/* Several tasks on a node each report it. */
	for (uint32_t i = 0; i < status->wait_count; i++) {
		if (status->waits[i].peer_id == wait.peer_id && status->waits[i].sending == sending)
			return;
	}
	if (status->wait_count < SLUICE_STATUS_WAITS)
		status->waits[status->wait_count++] = wait;
}

/* `latest` holds, by id, the index + 1 of each endpoint. False for a line that has no place. */
static bool add_line(struct sluice_census *job, struct sluice_table *latest,
		     const struct line *line)
{
	const char *type = text_of(line, "type");
	uint64_t id = number_of(line, "id");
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
static bool read_line(FILE *in, char text[MAX_LINE])
{
	size_t len = 0;
	int c;

	while ((c = getc_unlocked(in)) != EOF && c != '\n') {
		if (len < MAX_LINE - 1)
			text[len++] = (char)c;
	}
	text[len] = '\0';
	return len || c != EOF;
}

bool sluice_lines_read(struct sluice_census *job, FILE *in)
{
	SLUICE_AUTO_FREE struct line *line = sluice_allocate(1, sizeof(*line));
	SLUICE_AUTO_FREE char *text = sluice_allocate(MAX_LINE, 1);
	size_t number = 0, skipped = 0, first_skipped = 0;
	uint64_t version = SLUICE_LINES_VERSION;
	struct sluice_table latest = { 0 };

	while (version == SLUICE_LINES_VERSION && read_line(in, text)) {
		/* srun --label and pdsh put a name before each line. */
		const char *object = strchr(text, '{');
		bool ours = object && parse_line(line, object) && *text_of(line, "sluice_stat");

		number++;
		version = ours ? number_of(line, "sluice_stat") : version;
		if (text[strspn(text, " \t\r")] && !(ours && add_line(job, &latest, line)) &&
		    !skipped++)
			first_skipped = number;
	}
	sluice_table_free(&latest);
	sluice_census_gather(job);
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
