/* Who waits on whom, from snapshots that have been through JSON Lines and back. */
#include "snapshot/waits.h"

#include <stdlib.h>
#include <string.h>

#include "../lib/synthetic.h"
#include "../lib/unit.h"
#include "snapshot/lines.h"

#define ANY (-1)
#define END (-2)

static struct sluice_snapshot sent, received;
static char *finding;

/* The rank waits on those in the list. */
static void add(int rank, enum sluice_activity activity, const int *awaited)
{
	struct sluice_env env = { .addr = synthetic_addr(1, rank), .counters.retransmits = 7 };
	struct sluice_status status;

	sluice_status_init(&status, &env);
	status.rank = rank;
	status.activity = activity;
	status.quiet_ns = 5 * SLUICE_SECOND;
	strcpy(status.host, "a\"\\<b>\n");
	for (; *awaited != END; awaited++) {
		struct sluice_addr peer = synthetic_addr(1, *awaited);

		sluice_status_add_wait(&status, *awaited == ANY ? NULL : &peer, SLUICE_WAIT_RECEIVE,
				       UINT64_MAX, 8);
	}
	sluice_snapshot_add(&sent, &status);
}

#define STUCK(rank, ...) add(rank, SLUICE_POLLING, (const int[]){ __VA_ARGS__, END })

static bool read_text(const char *text)
{
	FILE *in = fmemopen((void *)text, strlen(text), "r");
	bool usable;

	sluice_snapshot_free(&received);
	usable = sluice_lines_read(&received, in);
	fclose(in);
	return usable;
}

static char *write_text(void)
{
	char *text;
	size_t len;
	FILE *out = open_memstream(&text, &len);

	sluice_lines_write(&sent, out);
	fclose(out);
	sluice_snapshot_free(&sent);
	return text;
}

static void explain(void)
{
	SLUICE_AUTO_FREE char *text = write_text();
	struct sluice_page page = { 0 };
	const struct sluice_section *section;

	assert_true(read_text(text));
	section = sluice_waits_explain(&received, &page);
	free(finding);
	finding = section ? sluice_strings_join(&section->sentences, "\n") : NULL;
	sluice_page_free(&page);
}

static void a_cycle_is_named_without_its_tail(void **state)
{
	STUCK(0, 1);
	STUCK(1, 2);
	STUCK(2, ANY, 3);
	STUCK(3, 1);
	explain();
	assert_contains(finding, "Deadlock: rank 1 -> rank 2 -> rank 3 -> rank 1.");
	assert_string_equal(received.nodes->host, "a\"\\<b>\n");
	assert_int_equal(sluice_snapshot_counter(&received, "retransmits"), 28);
	assert_int_equal(received.members->status.waits->tag, UINT64_MAX);
}

static void a_chain_leads_to_the_rank_that_computes(void **state)
{
	STUCK(0, 1);
	STUCK(1, 2);
	add(2, SLUICE_COMPUTING, (const int[]){ 0, END });
	explain();
	assert_contains(finding, "Look at rank 2");
	assert_contains(finding, "at least 2 wait on it");
	assert_null(strstr(finding, "eadlock"));
}

static void a_cycle_with_a_way_out_is_only_possible(void **state)
{
	STUCK(0, 1, 9);
	STUCK(1, 0);
	explain();
	assert_contains(finding, "Possible deadlock: rank 0 -> rank 1 -> rank 0.");
}

static void a_cycle_with_omitted_waits_is_only_possible(void **state)
{
	STUCK(0, 1);
	STUCK(1, 0);
	sent.members[1].status.waits_omitted = 1;
	explain();
	assert_contains(finding, "Possible deadlock: rank 0 -> rank 1 -> rank 0.");
	assert_contains(finding, "more waits than could be listed");
}

static void a_long_cycle_stays_one_line(void **state)
{
	for (int rank = 0; rank < 6144; rank++)
		STUCK(rank, (rank + 1) % 6144);
	explain();
	assert_contains(finding, "rank 11 -> 6,132 more -> rank 0.");
}

static void a_job_that_computes_is_not_stuck(void **state)
{
	add(0, SLUICE_COMPUTING, (const int[]){ 1, END });
	add(1, SLUICE_COMPUTING, (const int[]){ 0, END });
	explain();
	assert_null(finding);
}

static void every_kind_of_wait_is_described(void **state)
{
	static const char *const endings[SLUICE_WAIT_KINDS] = {
		[SLUICE_WAIT_RECEIVE] = "receive from rank 1, tag 0xffffffffffffffff, 8 B",
		[SLUICE_WAIT_SEND] = "send to rank 1, tag 0xffffffffffffffff, 8 B",
		[SLUICE_WAIT_PROBE] = "probe for a message from rank 1, tag 0xffffffffffffffff",
		[SLUICE_WAIT_WRITE] = "RMA write to rank 1",
		[SLUICE_WAIT_READ] = "RMA read from rank 1",
		[SLUICE_WAIT_ATOMIC] = "atomic operation on rank 1",
	};

	for (int kind = 0; kind < SLUICE_WAIT_KINDS; kind++) {
		SLUICE_AUTO_FREE char *text = NULL;

		STUCK(0, 1);
		sluice_wait_set_kind(sent.members->status.waits, kind);
		explain();
		text = sluice_process_describe(&received, received.processes);
		assert_string_equal(text + strlen("stuck 5 s: "), endings[kind]);
	}
}

static void labels_repeats_and_other_output_are_passed_over(void **state)
{
	SLUICE_AUTO_FREE char *text = NULL, *noisy = NULL;

	STUCK(0, 0);
	text = write_text();
	noisy = sluice_format("srun: warning\r\n\n 12: %s%s%.30s", text, text, text);
	assert_true(read_text(noisy));
	assert_int_equal(received.member_count, 1);
	assert_int_equal(received.members->status.wait_count, 1);
	assert_contains(received.notes.items[0], "2 (the first is line 1)");
	assert_false(read_text("{\"sluice_stat\":2,\"type\":\"endpoint\",\"id\":1}\n"));
	for (size_t len = strcspn(text, "\n") - 1; len > strcspn(text, "\n") - 40; len--) {
		text[len] = '\0';
		assert_false(read_text(text));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_cycle_is_named_without_its_tail),
		cmocka_unit_test(a_chain_leads_to_the_rank_that_computes),
		cmocka_unit_test(a_cycle_with_a_way_out_is_only_possible),
		cmocka_unit_test(a_cycle_with_omitted_waits_is_only_possible),
		cmocka_unit_test(a_long_cycle_stays_one_line),
		cmocka_unit_test(a_job_that_computes_is_not_stuck),
		cmocka_unit_test(every_kind_of_wait_is_described),
		cmocka_unit_test(labels_repeats_and_other_output_are_passed_over),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
