/* Parsing the FI_SLUICE_* settings. */
#include "base/settings.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "../lib/unit.h"
#include "base/log.h"

static const char *given_name, *given_text;
static struct sluice_settings settings;
static char said[1024];
static int said_count;

static const char *lookup(const char *name)
{
	return strcmp(name, given_name) ? NULL : given_text;
}

static int load(const char *name, const char *text)
{
	given_name = name;
	given_text = text;
	return sluice_settings_load(&settings, lookup);
}

static void hear(const char *message)
{
	snprintf(said, sizeof(said), "%s", message);
	said_count++;
}

static void an_empty_value_is_unset(void **state)
{
	assert_int_equal(load("LINKS", ""), 0);
	assert_int_equal(settings.links, SLUICE_UNSET);
	assert_int_equal(settings.credits, SLUICE_UNSET);
	assert_int_equal(settings.timeout_s, 300);
	assert_null(settings.device);
}

static void values_are_read_as_people_type_them(void **state)
{
	assert_int_equal(load("LINKS", " UDP , shm\r"), 0);
	assert_int_equal(settings.links, SLUICE_LINK_UDP | SLUICE_LINK_SHM);
	assert_int_equal(load("PROTOCOL", "Invite"), 0);
	assert_int_equal(settings.protocol, SLUICE_INVITE);
	assert_int_equal(load("TCLASS", "0x68"), 0);
	assert_int_equal(settings.tclass, 104);
	assert_int_equal(load("TIMEOUT", "010 "), 0);
	assert_int_equal(settings.timeout_s, 10);
	assert_int_equal(load("CREDITS", "0"), 0);
	assert_int_equal(settings.credits, 0);
	assert_int_equal(load("PORTS", "4000-4010"), 0);
	assert_int_equal(settings.ports.first, 4000);
	assert_int_equal(settings.ports.last, 4010);
	assert_int_equal(load("PORTS", "53"), 0);
	assert_int_equal(settings.ports.last, 53);
}

static void bad_values_are_refused_in_one_line(void **state)
{
	const char *const bad[][2] = {
		{ "LINKS", "tcp" },   { "LINKS", "shm," }, { "SL", "16" },
		{ "SL", "-1" },	      { "GID", "1x" },	   { "TIMEOUT", "0" },
		{ "TIMEOUT", "1.5" }, { "PORTS", "9-8" },  { "PORTS", "1-" },
		{ "STATS", "2" },     { "PROTOCOL", "r" }, { "CREDITS", "99999999999999999999" },
	};

	sluice_log_redirect(hear);
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		assert_int_equal(load(bad[i][0], bad[i][1]), -EINVAL);
	sluice_log_redirect(NULL);
	assert_int_equal(said_count, 1);
	assert_contains(said, "FI_SLUICE_LINKS=tcp");
	assert_contains(said, "shm, verbs, udp");
}

static void every_setting_states_its_default(void **state)
{
	for (const struct sluice_setting *setting = sluice_setting_table; setting->name; setting++)
		assert_contains(setting->help, "default");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(an_empty_value_is_unset),
		cmocka_unit_test(values_are_read_as_people_type_them),
		cmocka_unit_test(bad_values_are_refused_in_one_line),
		cmocka_unit_test(every_setting_states_its_default),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
