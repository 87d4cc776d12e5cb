/* A profile: the protocol to use for each class of message. docs/tracing.md has the format. */
#pragma once

#include "base/settings.h"
#include "base/table.h"

#define SLUICE_PROFILE_MAGIC "sluice-profile"
#define SLUICE_PROFILE_VERSION 1
#define SLUICE_PROFILE_MAX_BYTES (16 * SLUICE_MIB)
#define SLUICE_PROFILE_ERROR 320
#define SLUICE_ANY_RANK (-1)

struct sluice_rule {
	int from, to;
	bool any_tag;
	int protocol; /* SLUICE_UNSET leaves the choice to sluice */
	uint64_t tag;
	uint64_t min_len, max_len;
	struct sluice_rule *next; /* the next that differs only in size and protocol */
};

/* A zeroed profile is empty. */
struct sluice_profile {
	struct sluice_rule *rules; /* in the file's order */
	size_t count;
	uint64_t min_len;
	unsigned int shapes; /* bit n: some rule's wildcards (enum wildcard) equal n */
	struct sluice_table index;
};

/* Keeps every rule. On failure the profile is empty, and `error` names the line and the cure. */
bool sluice_profile_parse(struct sluice_profile *profile, const char *text, size_t len,
			  char error[SLUICE_PROFILE_ERROR]);
bool sluice_profile_read(struct sluice_profile *profile, const char *path,
			 char error[SLUICE_PROFILE_ERROR]);

/* Keeps the rules that can concern `rank`. A bad file is logged, and leaves the profile empty. */
void sluice_profile_load(struct sluice_profile *profile, const char *path, int rank);
void sluice_profile_free(struct sluice_profile *profile);

/* The protocol of the first rule that matches, or SLUICE_UNSET. An unknown rank is negative. */
int sluice_profile_find(const struct sluice_profile *profile, int from, int to, uint64_t tag,
			uint64_t len);
