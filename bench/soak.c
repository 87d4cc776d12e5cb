/*
 * Rounds of mixed, checked traffic with a pause after each, while resident memory is sampled.
 *
 *   soak SECONDS PAUSE_MS
 *
 * Prints "memory SECONDS ROUNDS KIB" twenty times, with the largest rank's resident size.
 */
#include <sys/mman.h>
#include <unistd.h>

#include "../test/mpi/check.h"

#define SAMPLES 20
#define HUNG_AFTER_S 300
#define BURST 12
/* Open MPI 4.1 leaks 104 bytes at each MPI_Mprobe(), so only one round in this many uses it. */
#define MPROBE_ROUNDS 32
/* Before each sample. By then sluice has freed the buffers that it kept for reuse. */
#define REST_MS 2200
#define WINDOW_BYTES (256 << 10)

static char *window_base;
static MPI_Win window;

/* All ranks can work out any message's size: evenly spread over the powers of two. */
static int size_of(uint64_t seed, int limit)
{
	uint64_t random = pattern_word(seed, 0);

	return (int)((random >> 8) % limit >> (random >> 48) % 18);
}

static uint64_t seed_of(int round, int sender, int number)
{
	return ((uint64_t)round * ranks + sender) * BURST + number;
}

/*
 * From malloc, buffers this large would leave some ten megabytes free but resident, more after each
 * record round, and that would hide a leak. So the heap holds only what the libraries ask for.
 */
static char *map(size_t len)
{
	char *buf = mmap(NULL, len + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	check(buf != MAP_FAILED);
	return buf;
}

static void unmap(char *buf, size_t len)
{
	check(!munmap(buf, len + 1));
}

/* Fresh buffers each time; the receiver comes first, second, or by a probe. */
static void burst(int round)
{
	int distance = 1 + round % (ranks - 1), to = (rank + distance) % ranks,
	    from = (rank + ranks - distance) % ranks, count;
	MPI_Request sends[BURST], receives[BURST];
	char *out[BURST], *in[BURST];
	MPI_Message message;
	MPI_Status status;

	for (int i = 0; i < BURST; i++) {
		int len = size_of(seed_of(round, from, i), largest);

		in[i] = map(len);
		if (i % 3 == 0)
			MPI_Irecv(in[i], len, MPI_BYTE, from, i, WORLD, &receives[i]);
	}
	for (int i = 0; i < BURST; i++) {
		int len = size_of(seed_of(round, rank, i), largest);

		out[i] = map(len);
		fill(out[i], len, seed_of(round, rank, i));
		/* Open MPI 4.1 never completes a synchronous send that MPI_Mrecv() takes. */
		(i % 3 == 2 || i % 2 ? MPI_Isend : MPI_Issend)(out[i], len, MPI_BYTE, to, i, WORLD,
							       &sends[i]);
	}
	for (int i = BURST; i--;) {
		int len = size_of(seed_of(round, from, i), largest);

		if (i % 3 == 0) {
			MPI_Wait(&receives[i], &status);
		} else if (i % 3 == 1) {
			MPI_Recv(in[i], len, MPI_BYTE, MPI_ANY_SOURCE, i, WORLD, &status);
		} else if (round % MPROBE_ROUNDS) {
			MPI_Probe(from, i, WORLD, &status);
			MPI_Recv(in[i], len, MPI_BYTE, from, i, WORLD, &status);
		} else {
			MPI_Mprobe(from, i, WORLD, &message, &status);
			MPI_Mrecv(in[i], len, MPI_BYTE, &message, &status);
		}
		MPI_Get_count(&status, MPI_BYTE, &count);
		check(count == len && holds(in[i], len, seed_of(round, from, i)));
		unmap(in[i], len);
	}
	MPI_Waitall(BURST, sends, MPI_STATUSES_IGNORE);
	for (int i = 0; i < BURST; i++)
		unmap(out[i], size_of(seed_of(round, rank, i), largest));
}

static void cancel(int round)
{
	int len = size_of(round, largest), cancelled;
	char *in = map(len);
	MPI_Request request;
	MPI_Status status;

	MPI_Irecv(in, len, MPI_BYTE, left, BURST, WORLD, &request);
	MPI_Cancel(&request);
	MPI_Wait(&request, &status);
	MPI_Test_cancelled(&status, &cancelled);
	check(cancelled);
	unmap(in, len);
}

static void all_to_all(int round)
{
	size_t len = size_of(round, largest / 32);
	char *out = map(len * ranks), *in = map(len * ranks);

	for (int peer = 0; peer < ranks; peer++)
		fill(out + peer * len, len, seed_of(round, rank, 0) + peer);
	MPI_Alltoall(out, (int)len, MPI_BYTE, in, (int)len, MPI_BYTE, WORLD);
	for (int peer = 0; peer < ranks; peer++)
		check(holds(in + peer * len, len, seed_of(round, peer, 0) + rank));
	unmap(out, len * ranks);
	unmap(in, len * ranks);
}

/* The window starts with a count of rounds. */
static void one_sided(int round)
{
	const MPI_Aint payload = sizeof(int64_t);
	int len = size_of(round, WINDOW_BYTES - payload);
	char *local = map(len);
	int64_t one = 1, count;

	fill(local, len, seed_of(round, rank, 1));
	MPI_Put(local, len, MPI_BYTE, right, payload, len, MPI_BYTE, window);
	MPI_Fetch_and_op(&one, &count, MPI_INT64_T, right, 0, MPI_SUM, window);
	MPI_Win_flush(right, window);
	check(count == round);
	memset(local, 0, len);
	MPI_Get(local, len, MPI_BYTE, right, payload, len, MPI_BYTE, window);
	MPI_Win_flush(right, window);
	check(holds(local, len, seed_of(round, rank, 1)));
	unmap(local, len);
}

static void sample(double seconds, int rounds)
{
	FILE *status = fopen("/proc/self/status", "r");
	long kib = 0, most;
	char line[256];

	check(status);
	while (fgets(line, sizeof(line), status)) {
		if (!strncmp(line, "VmRSS:", 6))
			kib = strtol(line + 6, NULL, 10);
	}
	fclose(status);
	MPI_Reduce(&kib, &most, 1, MPI_LONG, MPI_MAX, 0, WORLD);
	if (!rank)
		printf("memory %.0f %d %ld\n", seconds, rounds, most);
	fflush(stdout);
}

int main(int argc, char **argv)
{
	double seconds, start, elapsed;

	check_begin(&argc, &argv);
	check(argc == 3);
	seconds = strtod(argv[1], NULL);
	MPI_Win_allocate(WINDOW_BYTES, 1, MPI_INFO_NULL, WORLD, &window_base, &window);
	memset(window_base, 0, WINDOW_BYTES);
	MPI_Win_lock_all(0, window);
	MPI_Barrier(WORLD);
	start = MPI_Wtime();
	for (int round = 0, samples = 0; samples < SAMPLES; round++) {
		alarm(HUNG_AFTER_S);
		burst(round);
		cancel(round);
		all_to_all(round);
		one_sided(round);
		elapsed = MPI_Wtime() - start;
		MPI_Allreduce(MPI_IN_PLACE, &elapsed, 1, MPI_DOUBLE, MPI_MAX, WORLD);
		if (elapsed >= seconds * (samples + 1) / SAMPLES) {
			usleep(REST_MS * 1000);
			start += REST_MS / 1e3;
			sample(elapsed, round + 1);
			samples++;
		}
		usleep(strtoul(argv[2], NULL, 10) * 1000);
	}
	MPI_Win_unlock_all(window);
	MPI_Win_free(&window);
	return check_end("soak");
}
