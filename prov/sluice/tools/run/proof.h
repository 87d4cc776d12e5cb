/* Collects the notices of a job's ranks, and says so if they show that it did not use sluice. */
#pragma once

#include "base/notice.h"

#define SLUICE_PROOF_SOCKETS 2

struct sluice_proof {
	int sockets[SLUICE_PROOF_SOCKETS]; /* -1 for one that could not be opened */
	char token[SLUICE_NOTICE_TOKEN_LEN + 1];
	enum sluice_notice verdict;
};

/* Returns the job's FI_SLUICE_NOTIFY, which the caller frees; or complains and returns NULL. */
char *sluice_proof_open(struct sluice_proof *proof);

/* Takes what has arrived, without waiting. */
void sluice_proof_read(struct sluice_proof *proof);

/* For when the job has ended. Closes the sockets. */
void sluice_proof_conclude(struct sluice_proof *proof, bool failed);
