/*
 * A job's first and last moments. $STARTS jobs of $RANKS ranks start, and the receiver sleeps for
 * $SLEEP_MS. Under ending.test, $SENDERS_DEVICE puts a lossy wire between the ranks.
 */
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../ofi/rig.h"

#define MOST_RANKS 16
#define LONGEST_DELAY_US 20000
#define SENDERS (getenv("IN_GUEST") ? 1 : 4)
#define PARTING_MESSAGES 24

enum {
	SENT = 1,
	RECEIVED
};

/* What a launcher would pass between the ranks. */
static struct directory {
	char names[MOST_RANKS][RIG_NAME_SIZE];
	atomic_bool published[MOST_RANKS];
} * directory;

static int ranks;

static void join(int rank, uint64_t tx_flags)
{
	a = node_open((struct node_options){ .tx_flags = tx_flags });
	memcpy(directory->names[rank], a->name, RIG_NAME_SIZE);
	directory->published[rank] = true;
}

static fi_addr_t look_up(int rank)
{
	poll_until(directory->published[rank]);
	return node_insert(a, directory->names[rank]);
}

/* Each rank closes and exits as soon as `body` returns. None may complain. */
static void run_job(void (*body)(int rank, unsigned int seed), unsigned int seed)
{
	int status, failures = 0;
	struct fi_info *info;

	/* Loads the providers once for all. */
	assert_int_equal(fi_getinfo(RIG_API, NULL, NULL, 0, NULL, &info), 0);
	fi_freeinfo(info);
	directory = mmap(NULL, sizeof(*directory), PROT_READ | PROT_WRITE,
			 MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	fflush(NULL);
	stderr_capture();
	for (int rank = 0; rank < ranks; rank++) {
		if (fork())
			continue;
		rig_become_child();
		body(rank, seed);
		node_close(a);
		_exit(0);
	}
	for (int rank = 0; rank < ranks; rank++)
		failures += wait(&status) < 0 || status;
	munmap(directory, sizeof(*directory));
	assert_string_equal(stderr_release(), "");
	assert_int_equal(failures, 0);
}

static size_t block_size(int from, int to, unsigned int seed)
{
	static const size_t sizes[] = { 0, 8, 700, 3000, 12000, 70000 };

	return sizes[(from * 7 + to + seed) % ARRAY_SIZE(sizes)];
}

/* With no barrier before or after, so messages meet ranks that have only begun, or nearly ended. */
static void all_to_all(int rank, unsigned int seed)
{
	unsigned int random = seed * MOST_RANKS + rank;
	char *in[MOST_RANKS];

	usleep(rand_r(&random) % LONGEST_DELAY_US);
	join(rank, seed % 2 ? FI_DELIVERY_COMPLETE : 0);
	usleep(rand_r(&random) % LONGEST_DELAY_US);
	for (int i = 0; i < ranks; i++) {
		int peer = (rank + i) % ranks;
		size_t in_len = block_size(peer, rank, seed), len = block_size(rank, peer, seed);
		char *out = rig_pattern(len, rank * MOST_RANKS + peer);
		fi_addr_t addr = look_up(peer);

		in[peer] = rig_buffer(in_len);
		post(fi_trecv(a->ep, in[peer], in_len, NULL, addr, 0, 0, CONTEXT(RECEIVED + peer)));
		post(fi_tsend(a->ep, out, len, NULL, addr, 0, CONTEXT(SENT)));
	}
	for (int peer = 0; peer < ranks; peer++) {
		size_t len = block_size(peer, rank, seed);

		assert_int_equal(await(a, RECEIVED + peer).len, len);
		assert_pattern(in[peer], len, peer * MOST_RANKS + rank);
		await(a, SENT);
	}
}

static void ranks_start_at_random_straight_into_an_all_to_all(void **state)
{
	ranks = (int)sluice_clamp(rig_setting("RANKS", MOST_RANKS), 1, MOST_RANKS);
	for (int start = rig_setting("STARTS", rig_scaled(6)); start; start--)
		run_job(all_to_all, start);
}

/* Together they pass the receiver's first budget, so some are still with their sender. */
static size_t parting_size(int i)
{
	return i % 3 ? (size_t)i * 40 : 16000;
}

static void send_and_leave(int rank)
{
	char *out = rig_buffer(parting_size(0));
	fi_addr_t receiver;

	if (getenv("SENDERS_DEVICE"))
		setenv("FI_SLUICE_DEVICE", getenv("SENDERS_DEVICE"), 1);
	join(rank, 0);
	receiver = look_up(0);
	for (int i = 0; i < PARTING_MESSAGES; i++) {
		fill(out, parting_size(i), rank * PARTING_MESSAGES + i);
		post(fi_tsend(a->ep, out, parting_size(i), NULL, receiver, 0, CONTEXT(SENT)));
		await(a, SENT);
	}
}

static void sleep_then_receive(void)
{
	char *in = rig_buffer(parting_size(0));

	join(0, 0);
	usleep(rig_setting("SLEEP_MS", 500) * 1000);
	for (int rank = 1; rank <= SENDERS; rank++) {
		fi_addr_t sender = look_up(rank);

		for (int i = 0; i < PARTING_MESSAGES; i++) {
			post(fi_trecv(a->ep, in, parting_size(0), NULL, sender, 0, 0,
				      CONTEXT(RECEIVED)));
			assert_int_equal(await(a, RECEIVED).len, parting_size(i));
			assert_pattern(in, parting_size(i), rank * PARTING_MESSAGES + i);
		}
	}
}

static void part(int rank, unsigned int seed)
{
	if (rank)
		send_and_leave(rank);
	else
		sleep_then_receive();
}

static void ranks_send_and_end_while_the_receiver_sleeps(void **state)
{
	ranks = 1 + SENDERS;
	run_job(part, 0);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		rig_test(ranks_start_at_random_straight_into_an_all_to_all),
		rig_test(ranks_send_and_end_while_the_receiver_sleeps),
	};

	return rig_main(argc, argv, tests);
}
