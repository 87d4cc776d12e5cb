/* Text from outside stays text, in JSON and on a terminal. */
#include <math.h>

#include "../lib/unit.h"
#include "common/json.h"
#include "common/text.h"

static void json_nests_and_escapes(void **state)
{
	SLUICE_AUTO_FREE char *text = NULL;
	size_t len;
	struct sluice_json json = { .out = open_memstream(&text, &len), .one_line = true };

	sluice_json_object(&json, NULL);
	sluice_json_array(&json, "a\"");
	sluice_json_string(&json, NULL, "</script>\n\\ \xc3\xa9 \xff\xc0\xaf");
	sluice_json_double(&json, NULL, NAN);
	sluice_json_object(&json, NULL);
	sluice_json_end(&json);
	sluice_json_end(&json);
	sluice_json_uint(&json, "b", UINT64_MAX);
	sluice_json_end(&json);
	fclose(json.out);
	assert_string_equal(text, "{\"a\\\"\":[\"\\u003c/script>\\u000a\\\\ \xc3\xa9 "
				  "\\ufffd\\ufffd\\ufffd\",null,{}],"
				  "\"b\":18446744073709551615}\n");
}

static void a_terminal_gets_no_controls(void **state)
{
	SLUICE_AUTO_FREE char *text = NULL;
	size_t len;
	FILE *out = open_memstream(&text, &len);

	sluice_print_text(out, "\033[2J\r\xc2\x9b \xc3\xa9 \xe2\x82");
	fclose(out);
	assert_string_equal(text, "?[2J?? \xc3\xa9 ??");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(json_nests_and_escapes),
		cmocka_unit_test(a_terminal_gets_no_controls),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
