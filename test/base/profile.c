/* Reading profiles, and finding the rule for a message. */
#include "base/profile.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../lib/unit.h"
#include "base/log.h"

#define HEADING "sluice-profile 1\n"

static struct sluice_profile profile;
static char error[SLUICE_PROFILE_ERROR], logged[1024];

static bool parse(const char *text)
{
	sluice_profile_free(&profile);
	return sluice_profile_parse(&profile, text, strlen(text), error);
}

static int find(int from, int to, uint64_t tag, uint64_t len)
{
	return sluice_profile_find(&profile, from, to, tag, len);
}

static void first_matching_rule_wins(void **state)
{
	assert_true(parse(HEADING "0 1 7 64K-128K auto\n"
				  "* 1 7 * write\n"
				  "0 1 7 * read\n"
				  "* * 0xffffffffffffffff 100 eager\n"
				  "* * * 1M-* hybrid\n"));
	assert_int_equal(find(0, 1, 7, 65536), SLUICE_UNSET);
	assert_int_equal(find(0, 1, 7, 131072), SLUICE_UNSET);
	assert_int_equal(find(0, 1, 7, 131073), SLUICE_WRITE);
	assert_int_equal(find(0, 1, 7, 65535), SLUICE_WRITE);
	assert_int_equal(find(-1, -1, UINT64_MAX, 100), SLUICE_EAGER);
	assert_int_equal(find(-1, -1, UINT64_MAX, 101), SLUICE_UNSET);
	assert_int_equal(find(1, 0, 7, 1 << 20), SLUICE_HYBRID);
	assert_int_equal(find(1, 0, 7, (1 << 20) - 1), SLUICE_UNSET);
}

static void expect_the_one_rule(void)
{
	assert_int_equal(profile.count, 1);
	assert_int_equal(find(2, 3, 42, 65536), SLUICE_WRITE);
	assert_int_equal(find(2, 3, 42, 1048576), SLUICE_WRITE);
	assert_int_equal(find(2, 3, 42, 1048577), SLUICE_UNSET);
}

static void editors_change_nothing(void **state)
{
	static const char *const spellings[] = {
		HEADING "2 3 42 65536-1048576 write",
		HEADING "2 3 42 64K-1M write # \033[1mbold\033[0m",
		"\xef\xbb\xbfsluice-profile 1\r\n\r\n2 3 0x2a 64K-1M write\r\n\x1a",
		"# mine\r\rSLUICE-PROFILE 1\r 2\t3\t0X2A\t64kib - 1m\tWrite # caf\xe9\r",
		HEADING "02\xc2\xa0"
			"3 042 64K\xe2\x80\x93"
			"1M write\n" HEADING,
	};
	const char *plain = HEADING "2 3 42 64K-1M write\r\n";
	char wide[128];

	for (size_t i = 0; i < ARRAY_SIZE(spellings); i++) {
		if (!parse(spellings[i]))
			fail_msg("spelling %zu: %s", i, error);
		expect_the_one_rule();
	}
	for (int big = 0; big < 2; big++) {
		memset(wide, 0, sizeof(wide));
		wide[big] = '\xff';
		wide[!big] = '\xfe';
		for (size_t i = 0; plain[i]; i++)
			wide[2 + 2 * i + big] = plain[i];
		sluice_profile_free(&profile);
		assert_true(sluice_profile_parse(&profile, wide, 2 + 2 * strlen(plain), error));
		expect_the_one_rule();
	}
}

static void a_bad_line_is_named(void **state)
{
	static const char *const cases[][2] = {
		{ "", "it is empty" },
		{ "\n\n* * * * read\n", "line 3: a profile opens with" },
		{ "sluice-profile 2\n", "line 1: format 2 is unknown" },
		{ HEADING "\r\n* * * read\n", "line 3: a rule has 5 fields" },
		{ HEADING "* * * * read now\n", "not 6" },
		{ HEADING "x * * * read\n", "line 2: 'x' is not a rank" },
		{ HEADING "* 4294967296 * * read\n", "is not a rank" },
		{ HEADING "* * 0x10000000000000000 * read\n", "is not a 64-bit tag" },
		{ HEADING "* * 0x * read\n", "is not a 64-bit tag" },
		{ HEADING "* * * 65,536 read\n", "'65,536' is not a size" },
		{ HEADING "* * * 1.5M read\n", "is not a size" },
		{ HEADING "* * * 2M-1M read\n", "is not a size" },
		{ HEADING "* * * 17179869184G read\n", "is not a size" },
		{ HEADING "* * * * read\n* * * * \areed\n", "line 3: '?reed' is not a" },
		{ "\033[1msluice-profile 1\033[0m\n", "line 1: it holds a terminal's colour" },
		{ HEADING "\033[2m# from\033[0m\n", "line 2: it holds a terminal's colour" },
		{ HEADING "* * * * \033[01;31m\033[Kread\033[m\n",
		  "line 2: it holds a terminal's" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_false(parse(cases[i][0]));
		assert_contains(error, cases[i][1]);
		assert_int_equal(find(0, 1, 2, 3), SLUICE_UNSET);
	}
}

static void damage_is_read_or_refused(void **state)
{
	static const char sample[] = HEADING "0 1 0x7 64K-128K write # why\n* * * 1M-* hybrid\n";
	unsigned int seed = 1;

	for (int round = 0; round < 20000; round++) {
		size_t len = 1 + (size_t)rand_r(&seed) % (sizeof(sample) - 1);
		char *text = memcpy(malloc(len), sample, len);

		text[(size_t)rand_r(&seed) % len] = (char)rand_r(&seed);
		sluice_profile_free(&profile);
		if (sluice_profile_parse(&profile, text, len, error))
			assert_in_range(find(0, 1, 7, 1 << 16) + 1, 0, SLUICE_PROTOCOLS);
		else
			assert_true(!profile.count && *error && !strchr(error, '\n'));
		free(text);
	}
}

static void remember(const char *message)
{
	snprintf(logged, sizeof(logged), "%s", message);
}

static void a_rank_keeps_its_own_rules(void **state)
{
	char path[] = "profile-XXXXXX";
	int fd = mkstemp(path);

	dprintf(fd, HEADING "0 1 * * read\n1 2 * * write\n2 3 * * eager\n* 3 * * hybrid\n");
	sluice_profile_free(&profile);
	sluice_profile_load(&profile, path, 1);
	assert_int_equal(profile.count, 3);
	assert_int_equal(find(0, 1, 0, 1), SLUICE_READ);
	assert_int_equal(find(1, 3, 0, 1), SLUICE_HYBRID);
	sluice_profile_free(&profile);

	assert_int_equal(ftruncate(fd, SLUICE_PROFILE_MAX_BYTES + 1), 0);
	sluice_log_redirect(remember);
	sluice_profile_load(&profile, path, 1);
	assert_contains(logged, "over the limit");
	assert_int_equal(find(0, 1, 0, 1), SLUICE_UNSET);
	close(fd);
	unlink(path);
	assert_false(sluice_profile_read(&profile, ".", error));
	assert_contains(error, "not a file");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(first_matching_rule_wins),
		cmocka_unit_test(editors_change_nothing),
		cmocka_unit_test(a_bad_line_is_named),
		cmocka_unit_test(damage_is_read_or_refused),
		cmocka_unit_test(a_rank_keeps_its_own_rules),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
