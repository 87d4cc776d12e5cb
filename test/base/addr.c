/* How an address is described to a person. */
#include "base/addr.h"

#include <arpa/inet.h>
#include <string.h>

#include "../lib/unit.h"
#include "base/settings.h"

static void the_best_link_is_named(void **state)
{
	struct sluice_addr addr = { .pid = 7, .udp_port = 4000, .qpn = 17, .shm_name = 0xabc };
	char text[SLUICE_ADDR_TEXT];

	inet_pton(AF_INET6, "::ffff:192.0.2.1", addr.ip);
	inet_pton(AF_INET6, "2001:db8::5", addr.gid);
	addr.links = SLUICE_LINK_SHM;
	assert_contains(sluice_addr_describe(&addr, text), "(shm 00abc)");
	addr.links |= SLUICE_LINK_UDP;
	assert_string_equal(sluice_addr_describe(&addr, text),
			    "process 7 on 192.0.2.1 (udp port 4000)");
	addr.links |= SLUICE_LINK_VERBS;
	assert_string_equal(sluice_addr_describe(&addr, text),
			    "process 7 on 2001:db8::5 (queue pair 17)");
}

static void the_longest_address_fits(void **state)
{
	char text[SLUICE_ADDR_TEXT];
	struct sluice_addr addr;

	memset(&addr, 0xff, sizeof(addr));
	assert_contains(sluice_addr_describe(&addr, text), "ffff:ffff (queue pair 16777215)");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_best_link_is_named),
		cmocka_unit_test(the_longest_address_fits),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
