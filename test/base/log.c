/* Messages are single lines, said once. */
#include "base/log.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../lib/unit.h"
#include "base/host.h"

static const char *stderr_of(void (*action)(void))
{
	static char text[4096];
	int saved = dup(STDERR_FILENO), file = memfd_create("stderr", 0);
	ssize_t len;

	dup2(file, STDERR_FILENO);
	action();
	dup2(saved, STDERR_FILENO);
	len = pread(file, text, sizeof(text) - 1, 0);
	assert_true(len >= 0);
	text[len] = '\0';
	close(saved);
	close(file);
	return text;
}

static void assert_one_line(const char *text)
{
	assert_memory_equal(text, "sluice[", 7);
	assert_ptr_equal(strchr(text, '\n'), text + strlen(text) - 1);
}

static void say_controls(void)
{
	sluice_log("value %s", "a\nb\033[2J");
}

static void control_characters_are_replaced(void **state)
{
	const char *text = stderr_of(say_controls);

	assert_one_line(text);
	assert_contains(text, "]: value a?b?[2J\n");
}

static void say_much(void)
{
	sluice_log("%3000d", 1);
}

static void a_long_message_is_cut(void **state)
{
	assert_one_line(stderr_of(say_much));
}

static void say_repeatedly(void)
{
	for (int i = 0; i < 3; i++)
		sluice_log_once("round %d", i);
}

static void a_cause_is_said_once(void **state)
{
	const char *text = stderr_of(say_repeatedly);

	assert_one_line(text);
	assert_contains(text, "round 0");
}

static void errno_survives_a_closed_stderr(void **state)
{
	int saved = dup(STDERR_FILENO), seen;

	close(STDERR_FILENO);
	errno = ENOSPC;
	sluice_log("unheard");
	seen = errno;
	dup2(saved, STDERR_FILENO);
	close(saved);
	assert_int_equal(seen, ENOSPC);
}

static void a_node_claim_lasts_until_its_release(void **state)
{
	char cause[32];

	sprintf(cause, "test-%llx", (unsigned long long)sluice_host_random());
	assert_true(sluice_log_first_on_node(cause));
	assert_false(sluice_log_first_on_node(cause));
	sluice_log_release();
	assert_true(sluice_log_first_on_node(cause));
	sluice_log_release();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(control_characters_are_replaced),
		cmocka_unit_test(a_long_message_is_cut),
		cmocka_unit_test(a_cause_is_said_once),
		cmocka_unit_test(errno_survives_a_closed_stderr),
		cmocka_unit_test(a_node_claim_lasts_until_its_release),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
