#include "base/profile.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "base/plaintext.h"

#define FIELDS 5
#define EVERY_RANK INT_MIN

enum wildcard {
	ANY_FROM = 1,
	ANY_TO = 2,
	ANY_TAG = 4,
	SHAPES = 8
};

struct reader {
	struct sluice_plaintext text;
	char *error;
};

static bool __attribute__((format(printf, 2, 3)))
refuse(struct reader *reader, const char *format, ...)
{
	int len = reader->text.line ? sprintf(reader->error, "line %u: ", reader->text.line) : 0;
	va_list args;

	va_start(args, format);
	vsnprintf(reader->error + len, SLUICE_PROFILE_ERROR - len, format, args);
	va_end(args);
	return false;
}

static size_t split(char *line, char *fields[FIELDS])
{
	size_t count = 0;
	char *rest;

	for (char *word = strtok_r(line, " ", &rest); word; word = strtok_r(NULL, " ", &rest)) {
		if (count < FIELDS)
			fields[count] = word;
		count++;
	}
	return count;
}

/* Decimal, or hexadecimal after 0x. Returns where the number ends, or NULL. */
static const char *parse_number(const char *text, uint64_t *value)
{
	char *end;

	if (!isdigit((unsigned char)*text))
		return NULL;
	errno = 0;
	*value = strtoull(text, &end, strncasecmp(text, "0x", 2) ? 10 : 16);
	return errno ? NULL : end;
}

static bool parse_whole(const char *text, uint64_t *value)
{
	text = parse_number(text, value);
	return text && !*text;
}

static bool parse_rank(const char *text, int *rank)
{
	uint64_t value;

	*rank = SLUICE_ANY_RANK;
	if (!parse_whole(text, &value) || value > INT_MAX)
		return !strcmp(text, "*");
	*rank = (int)value;
	return true;
}

static const char *parse_bytes(const char *text, uint64_t *bytes)
{
	static const char units[] = "KMG";
	const char *unit;
	int shift;

	text = parse_number(text, bytes);
	if (!text || !*text || !(unit = strchr(units, toupper((unsigned char)*text))))
		return text;
	shift = 10 * (int)(unit - units + 1);
	if (*bytes > UINT64_MAX >> shift)
		return NULL;
	*bytes <<= shift;
	return text + (strncasecmp(text + 1, "iB", 2) ? 1 : 3);
}

static bool parse_sizes(const char *text, struct sluice_rule *rule)
{
	rule->max_len = UINT64_MAX;
	if (!strcmp(text, "*"))
		return true;
	text = parse_bytes(text, &rule->min_len);
	if (text && !*text)
		rule->max_len = rule->min_len;
	else if (text && !strcmp(text, "-*"))
		return true;
	else if (text && *text == '-')
		text = parse_bytes(text + 1, &rule->max_len);
	return text && !*text && rule->min_len <= rule->max_len;
}

static bool parse_protocol(const char *text, int *protocol)
{
	for (*protocol = 0; *protocol < SLUICE_PROTOCOLS; ++*protocol) {
		if (!strcasecmp(text, sluice_protocol_names[*protocol]))
			return true;
	}
	*protocol = SLUICE_UNSET;
	return !strcasecmp(text, "auto");
}

static bool parse_rule(struct reader *reader, char *fields[FIELDS], size_t count,
		       struct sluice_rule *rule)
{
	if (count != FIELDS)
		return refuse(reader,
			      "a rule has 5 fields with spaces between (from, to, tag, bytes, "
			      "protocol), not %zu; a comment starts with #",
			      count);
	*rule = (struct sluice_rule){ .any_tag = !strcmp(fields[2], "*") };
	for (int i = 0; i < 2; i++) {
		if (!parse_rank(fields[i], i ? &rule->to : &rule->from))
			return refuse(reader, "'%.40s' is not a rank; write a whole number or *",
				      fields[i]);
	}
	if (!rule->any_tag && !parse_whole(fields[2], &rule->tag))
		return refuse(reader, "'%.40s' is not a 64-bit tag; write it as 42, 0x2a or *",
			      fields[2]);
	if (!parse_sizes(fields[3], rule))
		return refuse(reader,
			      "'%.40s' is not a size in bytes; write it as 4096, 64K-1M (smaller "
			      "first), 1M-* or *",
			      fields[3]);
	if (!parse_protocol(fields[4], &rule->protocol))
		return refuse(reader,
			      "'%.40s' is not a protocol; write eager, hybrid, stream, read, "
			      "write, invite or auto",
			      fields[4]);
	return true;
}

static bool parse_heading(struct reader *reader, char *fields[FIELDS], size_t count)
{
	uint64_t version;

	if (count != 2 || strcasecmp(fields[0], SLUICE_PROFILE_MAGIC) != 0 ||
	    !parse_whole(fields[1], &version))
		return refuse(reader,
			      "a profile opens with '%s %d', not '%.40s'; make one with sluice "
			      "tune, and start a comment with #",
			      SLUICE_PROFILE_MAGIC, SLUICE_PROFILE_VERSION, fields[0]);
	if (version != SLUICE_PROFILE_VERSION)
		return refuse(reader,
			      "format %.20s is unknown to this sluice, which reads format %d; run "
			      "its sluice tune again",
			      fields[1], SLUICE_PROFILE_VERSION);
	return true;
}

static bool add_rule(struct sluice_profile *profile, const struct sluice_rule *rule)
{
	/* The array is full whenever its count is 0 or a power of two. */
	if (!(profile->count & (profile->count - 1))) {
		struct sluice_rule *rules = reallocarray(
			profile->rules, sluice_max(2 * profile->count, 1), sizeof(*rules));

		if (!rules)
			return false;
		profile->rules = rules;
	}
	profile->rules[profile->count++] = *rule;
	return true;
}

static uint64_t key_of(unsigned int shape, int from, int to, uint64_t tag)
{
	uint64_t ranks = (uint64_t)(shape & ANY_FROM ? 0 : (uint32_t)from) << 32 |
			 (shape & ANY_TO ? 0 : (uint32_t)to);

	return (ranks * SHAPES + shape) * 0x9e3779b97f4a7c15 + (shape & ANY_TAG ? 0 : tag);
}

/* Goes backwards, so that each chain is in the file's order. */
static bool index_rules(struct sluice_profile *profile)
{
	profile->min_len = UINT64_MAX;
	for (size_t i = profile->count; i--;) {
		struct sluice_rule *rule = &profile->rules[i];
		unsigned int shape = (rule->from == SLUICE_ANY_RANK ? ANY_FROM : 0) |
				     (rule->to == SLUICE_ANY_RANK ? ANY_TO : 0) |
				     (rule->any_tag ? ANY_TAG : 0);
		uint64_t key = key_of(shape, rule->from, rule->to, rule->tag);

		rule->next = sluice_table_find(&profile->index, key);
		sluice_table_remove(&profile->index, key);
		if (sluice_table_insert(&profile->index, key, rule))
			return false;
		profile->shapes |= 1U << shape;
		profile->min_len = sluice_min(profile->min_len, rule->min_len);
	}
	return true;
}

static bool concerns(const struct sluice_rule *rule, int rank)
{
	return rank == EVERY_RANK || rule->from == rank || rule->to == rank ||
	       rule->from == SLUICE_ANY_RANK || rule->to == SLUICE_ANY_RANK;
}

static bool parse_lines(struct sluice_profile *profile, struct reader *reader, int rank)
{
	bool opened = false;

	while (reader->text.at < reader->text.end) {
		char line[SLUICE_LINE_SIZE], *fields[FIELDS];
		bool whole = sluice_plaintext_line(&reader->text, line);
		struct sluice_rule rule;
		size_t count;

		if (strchr(line, SLUICE_ESCAPE))
			return refuse(reader, "it holds a terminal's colour codes; save the output "
					      "of sluice tune with >, and no filter between");
		if (!whole)
			return refuse(reader, "over %d characters; write one rule on each line",
				      SLUICE_LINE_SIZE - 1);
		count = split(line, fields);
		if (!count)
			continue;
		/* Profiles may be joined with cat, so a heading may come again. */
		if (!opened || !strcasecmp(fields[0], SLUICE_PROFILE_MAGIC)) {
			if (!parse_heading(reader, fields, count))
				return false;
			opened = true;
		} else if (!parse_rule(reader, fields, count, &rule)) {
			return false;
		} else if (concerns(&rule, rank) && !add_rule(profile, &rule)) {
			return refuse(reader, "out of memory; shorten the profile");
		}
	}
	reader->text.line = 0;
	if (!opened)
		return refuse(reader, "it is empty; make a profile with sluice tune");
	return index_rules(profile) || refuse(reader, "out of memory; shorten the profile");
}

static bool parse(struct sluice_profile *profile, const char *text, size_t len, int rank,
		  char *error)
{
	struct reader reader = { .error = error };

	*profile = (struct sluice_profile){ 0 };
	sluice_plaintext_open(&reader.text, text, len);
	if (parse_lines(profile, &reader, rank))
		return true;
	sluice_profile_free(profile);
	return false;
}

bool sluice_profile_parse(struct sluice_profile *profile, const char *text, size_t len,
			  char error[SLUICE_PROFILE_ERROR])
{
	return parse(profile, text, len, EVERY_RANK, error);
}

static bool read_file(struct sluice_profile *profile, const char *path, int rank, char *error)
{
	/* Without O_NONBLOCK a named pipe would hang the job here. */
	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	const char *problem = NULL;
	struct stat file = { 0 };
	char *text = NULL;
	size_t len = 0;
	bool parsed;

	*profile = (struct sluice_profile){ 0 };
	if (fd < 0 || fstat(fd, &file))
		problem = strerror(errno);
	else if (!S_ISREG(file.st_mode))
		problem = "it is not a file";
	else if ((size_t)file.st_size > SLUICE_PROFILE_MAX_BYTES)
		problem = "it is over the limit of 16 MiB";
	else if (!(text = malloc((size_t)file.st_size + 1)))
		problem = strerror(ENOMEM);
	while (!problem && len < (size_t)file.st_size) {
		ssize_t got = read(fd, text + len, (size_t)file.st_size - len);

		if (got > 0)
			len += (size_t)got;
		else if (!got)
			break;
		else if (errno != EINTR)
			problem = strerror(errno);
	}
	if (problem)
		snprintf(error, SLUICE_PROFILE_ERROR,
			 "%s; name a file that sluice tune wrote and every node can read", problem);
	parsed = !problem && parse(profile, text, len, rank, error);
	free(text);
	if (fd >= 0)
		close(fd);
	return parsed;
}

bool sluice_profile_read(struct sluice_profile *profile, const char *path,
			 char error[SLUICE_PROFILE_ERROR])
{
	return read_file(profile, path, EVERY_RANK, error);
}

void sluice_profile_load(struct sluice_profile *profile, const char *path, int rank)
{
	char error[SLUICE_PROFILE_ERROR];

	if (!read_file(profile, path, rank, error))
		sluice_log_once_per_node("profile", "running without FI_SLUICE_PROFILE=%s: %s",
					 path, error);
}

void sluice_profile_free(struct sluice_profile *profile)
{
	free(profile->rules);
	sluice_table_free(&profile->index);
	*profile = (struct sluice_profile){ 0 };
}

static bool matches(const struct sluice_rule *rule, int from, int to, uint64_t tag, uint64_t len)
{
	return len >= rule->min_len && len <= rule->max_len &&
	       (rule->any_tag || rule->tag == tag) &&
	       (rule->from == SLUICE_ANY_RANK || rule->from == from) &&
	       (rule->to == SLUICE_ANY_RANK || rule->to == to);
}

int sluice_profile_find(const struct sluice_profile *profile, int from, int to, uint64_t tag,
			uint64_t len)
{
	const struct sluice_rule *first = NULL;

	if (len < profile->min_len)
		return SLUICE_UNSET;
	for (unsigned int shapes = profile->shapes; shapes; shapes &= shapes - 1) {
		const struct sluice_rule *rule = sluice_table_find(
			&profile->index, key_of(__builtin_ctz(shapes), from, to, tag));

		while (rule && !matches(rule, from, to, tag, len))
			rule = rule->next;
		if (rule && (!first || rule < first))
			first = rule;
	}
	return first ? first->protocol : SLUICE_UNSET;
}
