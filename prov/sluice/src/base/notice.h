/*
 * What a rank tells the `sluice run` that started its job: one datagram, "TOKEN KIND", with no
 * reply. FI_SLUICE_NOTIFY holds "TOKEN,PORT,ADDRESS...". A rank on that command's host uses the
 * abstract socket named after the token; any other sends to the UDP port at each address.
 */
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include "base/compiler.h"

#define SLUICE_NOTICE_TOKEN_LEN 16
#define SLUICE_NOTICE_SIZE (SLUICE_NOTICE_TOKEN_LEN + 2)
#define SLUICE_NOTICE_ADDRESSES 16

/* From best to worst; the worst of a job's notices is its verdict. */
enum sluice_notice {
	SLUICE_NOTICE_NONE,
	SLUICE_NOTICE_OPENED,
	SLUICE_NOTICE_OSHMEM, /* by Open MPI's OpenSHMEM, whose puts and gets go through UCX */
	SLUICE_NOTICE_ALONE,  /* by a one-rank MPI job, though the launcher started more */
	SLUICE_NOTICES
};

/* Each takes the value of FI_SLUICE_NOTIFY, which may be NULL. None waits, and none fails. */
void sluice_notice_send(const char *notify, enum sluice_notice notice);
void sluice_notice_endpoint(const char *notify, bool has_messages);
void sluice_notice_av(const char *notify, size_t expected_addresses);

/* For the command, which receives them. */
socklen_t sluice_notice_socket_name(const char *token, struct sockaddr_un *name);
enum sluice_notice sluice_notice_parse(const char *token, const char *datagram, size_t len);
