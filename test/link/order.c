/* Which device a rank prefers, on a modelled host with two sockets. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../lib/unit.h"
#include "link/verbs/choose.h"

static char folder[] = "nodes-XXXXXX";

/* Node 2 is offline, and node 3 has only memory. */
static const char *const nodes[] = { "node0", "node1", "node3" };
static const char *const files[][2] = {
	{ "online", "0-1,3" },
	{ "node0/cpulist", "0-3,8-11" },
	{ "node0/distance", "10 32 20" },
	{ "node1/cpulist", "4-7,12-15" },
	{ "node1/distance", "32 10 40" },
	{ "node3/cpulist", "" },
};

static const char *path_of(const char *name)
{
	static char path[64];

	snprintf(path, sizeof(path), "%s/%s", folder, name);
	return path;
}

static int make_host(void **state)
{
	if (!mkdtemp(folder))
		return -1;
	for (size_t i = 0; i < ARRAY_SIZE(nodes); i++)
		mkdir(path_of(nodes[i]), 0700);
	for (size_t i = 0; i < ARRAY_SIZE(files); i++) {
		FILE *file = fopen(path_of(files[i][0]), "w");

		if (!file)
			return -1;
		fprintf(file, "%s\n", files[i][1]);
		fclose(file);
	}
	return 0;
}

static int remove_host(void **state)
{
	for (size_t i = 0; i < ARRAY_SIZE(files); i++)
		unlink(path_of(files[i][0]));
	for (size_t i = 0; i < ARRAY_SIZE(nodes); i++)
		rmdir(path_of(nodes[i]));
	return rmdir(folder);
}

static struct sluice_topology on_cpus(int first, int last)
{
	struct sluice_topology topology;
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	for (int cpu = first; cpu <= last; cpu++)
		CPU_SET(cpu, &cpus);
	sluice_topology_read(&topology, folder, &cpus);
	return topology;
}

/* Returns the index of the device that comes first. */
static int preferred(const struct sluice_device_info *devices, int count,
		     struct sluice_topology topology, unsigned int rank)
{
	struct sluice_device_info infos[SLUICE_MAX_DEVICES];
	unsigned int seen = 0;

	for (int i = 0; i < count; i++) {
		infos[count - 1 - i] = devices[i];
		sprintf(infos[count - 1 - i].name, "%d", i);
	}
	sluice_device_order(infos, count, &topology, rank, 0);
	for (int i = 0; i < count; i++)
		seen |= 1U << (*infos[i].name - '0');
	assert_int_equal(seen, (1U << count) - 1);
	return *infos[0].name - '0';
}

static void the_home_node_holds_all_of_the_cpus(void **state)
{
	assert_int_equal(on_cpus(9, 11).home, 0);
	assert_int_equal(on_cpus(12, 12).home, 1);
	assert_int_equal(on_cpus(3, 4).home, -1);
	assert_int_equal(on_cpus(0, 0).nodes, 2);
	assert_int_equal(on_cpus(4, 4).distance[3], 40);
}

/* Returns the rails' indices as digits, for rank 1 on the second socket. */
static const char *rails(const struct sluice_device_info *devices, int count, int local_ranks)
{
	const struct sluice_topology topology = on_cpus(4, 4);
	struct sluice_device_info infos[SLUICE_MAX_DEVICES];
	static char digits[SLUICE_MAX_DEVICES + 1];

	for (int i = 0; i < count; i++) {
		infos[i] = devices[i];
		sprintf(infos[i].name, "%d", i);
	}
	sluice_device_order(infos, count, &topology, 1, local_ranks);
	memset(digits, 0, sizeof(digits));
	for (int i = 0; i < count && infos[i].rail; i++)
		digits[i] = *infos[i].name;
	return digits;
}

static void fewer_ranks_than_equal_cards_use_them_all(void **state)
{
	const struct sluice_device_info cards[] = {
		{ .numa_node = 1, .speed_bps = 25 },  { .numa_node = 0, .speed_bps = 200 },
		{ .numa_node = 1, .speed_bps = 200 }, { .numa_node = 1, .speed_bps = 200 },
		{ .numa_node = 0, .speed_bps = 200 }, { .numa_node = 0, .speed_bps = 200 },
	};

	assert_string_equal(rails(cards, 4, 2), "231");
	assert_string_equal(rails(cards, 6, 2), "2314");
	assert_string_equal(rails(cards, 4, 3), "");
	assert_string_equal(rails(cards, 4, -1), "");
	assert_string_equal(rails(cards, 2, 1), "");
}

static void the_nearest_card_wins(void **state)
{
	const struct sluice_device_info cards[] = { { .numa_node = -1 },
						    { .numa_node = 0 },
						    { .numa_node = 1 } };

	for (unsigned int rank = 0; rank < 4; rank++) {
		assert_int_equal(preferred(cards, 3, on_cpus(8, 8), rank), 1);
		assert_int_equal(preferred(cards, 3, on_cpus(3, 7), rank), 2);
	}
}

static void a_near_card_loses_if_slow_or_unroutable(void **state)
{
	const struct sluice_device_info cards[] = {
		{ .numa_node = 0, .routable = true, .speed_bps = 25 },
		{ .numa_node = 0, .routable = false, .speed_bps = 400 },
		{ .numa_node = 1, .routable = true, .speed_bps = 200 },
	};

	assert_int_equal(preferred(cards, 3, on_cpus(0, 0), 0), 2);
}

static void ties_spread_evenly_however_ranks_are_dealt(void **state)
{
	const struct sluice_topology sockets[] = { on_cpus(0, 0), on_cpus(4, 4) };
	struct sluice_device_info cards[8] = { 0 };

	for (int count = 2; count <= 8; count += 2) {
		int in_blocks[8] = { 0 }, in_turns[8] = { 0 }, unbound[8] = { 0 };

		for (int i = 0; i < count; i++)
			cards[i].numa_node = i % 2;
		for (unsigned int rank = 0; rank < 48; rank++) {
			in_blocks[preferred(cards, count, sockets[rank / 24], rank)]++;
			in_turns[preferred(cards, count, sockets[rank % 2], rank)]++;
			unbound[preferred(cards, count, on_cpus(0, 15), rank)]++;
		}
		for (int i = 0; i < count; i++) {
			assert_int_equal(in_blocks[i], 48 / count);
			assert_int_equal(in_turns[i], 48 / count);
			assert_int_equal(unbound[i], 48 / count);
		}
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_home_node_holds_all_of_the_cpus),
		cmocka_unit_test(the_nearest_card_wins),
		cmocka_unit_test(fewer_ranks_than_equal_cards_use_them_all),
		cmocka_unit_test(a_near_card_loses_if_slow_or_unroutable),
		cmocka_unit_test(ties_spread_evenly_however_ranks_are_dealt),
	};

	return cmocka_run_group_tests(tests, make_host, remove_host);
}
