#include "link/udp/splice.h"

#include <fcntl.h>

#include "base/madvise.h"
#include "link/udp/state.h"

#define ALL_BYTES (SLUICE_UDP_LOANS * SLUICE_UDP_LOAN_BYTES)
/* After this many errors in a row, the kernel or a sandbox is taken not to allow splicing. */
#define MOST_FAILURES 3

static_assert(SLUICE_UDP_LOANS == 32, "`lent` has a bit for each");

/* The pages cost memory only once they are used, and the lowest are used first. */
static bool start(struct sluice_udp_splicer *splicer)
{
	char *pages =
		mmap(NULL, ALL_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (pages == MAP_FAILED)
		return false;
	if (pipe2(splicer->pipe, O_CLOEXEC | O_NONBLOCK)) {
		munmap(pages, ALL_BYTES);
		return false;
	}
	madvise(pages, ALL_BYTES, MADV_NOHUGEPAGE);
	/* After mlockall(), the pages could not be discarded. */
	munlock(pages, ALL_BYTES);
	splicer->pages = pages;
	return true;
}

uint8_t sluice_udp_splicer_lend(struct sluice_udp_splicer *splicer)
{
	unsigned int index;

	if (splicer->failures >= MOST_FAILURES || !~splicer->lent)
		return 0;
	if (!splicer->pages && !start(splicer)) {
		splicer->failures++;
		return 0;
	}
	index = __builtin_ctz(~splicer->lent);
	splicer->lent |= 1U << index;
	/* One call is much quicker than a fault for each page. */
	if (!(splicer->backed & 1U << index))
		madvise(sluice_udp_loan_data(splicer, index + 1), SLUICE_UDP_LOAN_BYTES,
			MADV_POPULATE_WRITE);
	splicer->backed |= 1U << index;
	return index + 1;
}

/* Pages that the kernel may still read are left to it, and the next use gets fresh ones. */
void sluice_udp_splicer_take_back(struct sluice_udp_splicer *splicer, uint8_t loan, bool received)
{
	uint32_t bit = 1U << (loan - 1);

	if (!received) {
		if (madvise(sluice_udp_loan_data(splicer, loan), SLUICE_UDP_LOAN_BYTES,
			    MADV_DONTNEED))
			return;
		splicer->backed &= ~bit;
	}
	splicer->lent &= ~bit;
}

static void empty_pipe(struct sluice_udp_splicer *splicer)
{
	char discarded[4096];

	while (udp_call(SYS_read, splicer->pipe[0], discarded, sizeof(discarded), 0, NULL, 0) > 0)
		;
}

/* splice() takes no control message, so the stride is an option of the socket. */
static long splice_out(struct sluice_udp_splicer *splicer, struct sluice_udp_connected *connected,
		       struct iovec burst, uint16_t stride)
{
	long result;

	if (connected->stride != stride &&
	    setsockopt(connected->fd, SOL_UDP, UDP_SEGMENT, &(int){ stride }, sizeof(int)))
		return -errno;
	connected->stride = stride;
	result = udp_call(SYS_vmsplice, splicer->pipe[1], &burst, 1, SPLICE_F_NONBLOCK, NULL, 0);
	if (result != (long)burst.iov_len)
		return -EIO;
	result = syscall(SYS_splice, (long)splicer->pipe[0], NULL, (long)connected->fd, NULL,
			 burst.iov_len, (long)SPLICE_F_NONBLOCK);
	return result < 0 ? -errno : result;
}

int sluice_udp_splicer_send(struct sluice_udp_splicer *splicer,
			    struct sluice_udp_connected *connected, uint8_t loan, size_t len,
			    uint16_t stride)
{
	struct iovec burst = { sluice_udp_loan_data(splicer, loan), len };
	long result = splice_out(splicer, connected, burst, stride);

	if (likely(result == (long)len)) {
		splicer->failures = 0;
		return 0;
	}
	empty_pipe(splicer);
	if (result == -EAGAIN)
		return -EAGAIN;
	splicer->failures++;
	return -EIO;
}

void sluice_udp_splicer_close(struct sluice_udp_splicer *splicer)
{
	if (!splicer->pages)
		return;
	close(splicer->pipe[0]);
	close(splicer->pipe[1]);
	munmap(splicer->pages, ALL_BYTES);
}
