/* Any bytes as a profile: refused in one printable line, or followed rule by rule in order. */
#include "base/profile.h"

#include "fuzz.h"

size_t fuzz_accepted;

static int find_by_walking(const struct sluice_profile *profile, int from, int to, uint64_t tag,
			   uint64_t len)
{
	for (size_t i = 0; i < profile->count; i++) {
		const struct sluice_rule *rule = &profile->rules[i];

		if ((rule->from == SLUICE_ANY_RANK || rule->from == from) &&
		    (rule->to == SLUICE_ANY_RANK || rule->to == to) &&
		    (rule->any_tag || rule->tag == tag) && rule->min_len <= len &&
		    len <= rule->max_len)
			return rule->protocol;
	}
	return SLUICE_UNSET;
}

/* Asks about the edges of each rule, with the sender of the one before for variety. */
static void check_rules(const struct sluice_profile *profile)
{
	for (size_t i = 0; i < profile->count; i++) {
		const struct sluice_rule *rule = &profile->rules[i];
		uint64_t lens[] = { rule->min_len - 1, rule->min_len, rule->max_len,
				    rule->max_len + 1 };

		fuzz_check(rule->protocol >= SLUICE_UNSET && rule->protocol < SLUICE_PROTOCOLS);
		for (size_t j = 0; j < ARRAY_SIZE(lens); j++) {
			int from = (i && j % 2 ? rule - 1 : rule)->from;

			fuzz_check(
				sluice_profile_find(profile, from, rule->to, rule->tag, lens[j]) ==
				find_by_walking(profile, from, rule->to, rule->tag, lens[j]));
		}
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char error[SLUICE_PROFILE_ERROR] = "";
	struct sluice_profile profile;

	if (sluice_profile_parse(&profile, (const char *)data, size, error)) {
		fuzz_accepted++;
		check_rules(&profile);
		sluice_profile_free(&profile);
		return 0;
	}
	fuzz_check(*error && !profile.count);
	for (const char *c = error; *c; c++)
		fuzz_check(*c >= ' ' && *c <= '~');
	return 0;
}
