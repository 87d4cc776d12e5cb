/*
 * Sending a long burst by reference. An ordinary send makes the kernel allocate pages, often clear
 * them, and copy the burst into them. With vmsplice() and splice() it uses our pages instead, so
 * these must stay as they are until the datagrams have been received.
 */
#pragma once

#include "link/udp/connected.h"

/* Enough for one peer's window. Bursts beyond that are copied. */
#define SLUICE_UDP_LOANS 32
/* One burst, in whole pages; and what an ordinary pipe holds. */
#define SLUICE_UDP_LOAN_BYTES (64 * SLUICE_KIB)

/* Loans are numbered from 1. A zeroed splicer has made nothing yet. */
struct sluice_udp_splicer {
	char *pages;
	uint32_t lent, backed; /* a bit for each loan */
	int pipe[2];
	uint8_t failures;
};

/* Returns a loan, or 0 if all are out or this kernel cannot splice. */
uint8_t sluice_udp_splicer_lend(struct sluice_udp_splicer *splicer);
/* As take_back() in struct sluice_link_ops. */
void sluice_udp_splicer_take_back(struct sluice_udp_splicer *splicer, uint8_t loan, bool received);
/*
 * Sends the loan's first `len` bytes as datagrams of `stride`. Returns 0 or a negative errno. After
 * any error but -EAGAIN, the socket may hold a part of them, and must be closed.
 */
int sluice_udp_splicer_send(struct sluice_udp_splicer *splicer,
			    struct sluice_udp_connected *connected, uint8_t loan, size_t len,
			    uint16_t stride);
void sluice_udp_splicer_close(struct sluice_udp_splicer *splicer);

static inline char *sluice_udp_loan_data(const struct sluice_udp_splicer *splicer, uint8_t loan)
{
	return splicer->pages + (size_t)(loan - 1) * SLUICE_UDP_LOAN_BYTES;
}
