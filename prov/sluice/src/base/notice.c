#include "base/notice.h"

#include <link.h>
#include <net/if.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/host.h"
#include "base/log.h"

socklen_t sluice_notice_socket_name(const char *token, struct sockaddr_un *name)
{
	*name = (struct sockaddr_un){ .sun_family = AF_UNIX };
	/* Other users can list the name, so it leaves out half of the token. */
	return offsetof(struct sockaddr_un, sun_path) + 1 +
	       sprintf(name->sun_path + 1, "sluice-run-%.*s", SLUICE_NOTICE_TOKEN_LEN / 2, token);
}

static void compose(const char *token, enum sluice_notice notice, char *datagram)
{
	memcpy(datagram, token, SLUICE_NOTICE_TOKEN_LEN);
	datagram[SLUICE_NOTICE_TOKEN_LEN] = ' ';
	datagram[SLUICE_NOTICE_TOKEN_LEN + 1] = (char)('0' + notice);
}

enum sluice_notice sluice_notice_parse(const char *token, const char *datagram, size_t len)
{
	char expected[SLUICE_NOTICE_SIZE];

	for (enum sluice_notice notice = SLUICE_NOTICE_OPENED; notice < SLUICE_NOTICES; notice++) {
		compose(token, notice, expected);
		if (len == sizeof(expected) && !memcmp(datagram, expected, len))
			return notice;
	}
	return SLUICE_NOTICE_NONE;
}

static bool send_to(const void *address, socklen_t len, const char *datagram)
{
	const struct sockaddr *to = address;
	int fd = socket(to->sa_family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	bool sent = fd >= 0 && sendto(fd, datagram, SLUICE_NOTICE_SIZE, 0, to, len) > 0;

	if (fd >= 0)
		close(fd);
	return sent;
}

/* A link-local address does not say which of this host's interfaces leads to it. */
static void send_on_each_interface(struct sockaddr_in6 *address, const char *datagram)
{
	struct if_nameindex *interfaces = if_nameindex();

	if (!interfaces)
		return;
	for (const struct if_nameindex *each = interfaces; each->if_index; each++) {
		address->sin6_scope_id = each->if_index;
		send_to(address, sizeof(*address), datagram);
	}
	if_freenameindex(interfaces);
}

static bool send_by_udp(const char *address, const char *port, const char *datagram)
{
	struct addrinfo *found,
		hints = { .ai_socktype = SOCK_DGRAM, .ai_flags = AI_NUMERICHOST | AI_NUMERICSERV };
	struct sockaddr_in6 *ipv6;

	if (getaddrinfo(address, port, &hints, &found))
		return false;
	ipv6 = (void *)found->ai_addr;
	if (found->ai_family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&ipv6->sin6_addr))
		send_on_each_interface(ipv6, datagram);
	else
		send_to(found->ai_addr, found->ai_addrlen, datagram);
	freeaddrinfo(found);
	return true;
}

/* Returns whether `list` is well formed. Parsing modifies it. */
static bool deliver(char *list, enum sluice_notice notice)
{
	const char *token = strsep(&list, ","), *port = strsep(&list, ",");
	char datagram[SLUICE_NOTICE_SIZE];
	struct sockaddr_un name;
	bool valid = true;

	if (!port || strlen(token) != SLUICE_NOTICE_TOKEN_LEN)
		return false;
	compose(token, notice, datagram);
	if (send_to(&name, sluice_notice_socket_name(token, &name), datagram))
		return true;
	while (list)
		valid &= send_by_udp(strsep(&list, ","), port, datagram);
	return valid;
}

void sluice_notice_send(const char *notify, enum sluice_notice notice)
{
	char *list = notify ? strdup(notify) : NULL;

	if (list && !deliver(list, notice))
		sluice_log_once("FI_SLUICE_NOTIFY was not set by sluice run, and is ignored; "
				"unset it");
	free(list);
}

static int matches_name(struct dl_phdr_info *library, size_t size, void *start)
{
	return !strncmp(basename(library->dlpi_name), start, strlen(start));
}

static bool has_library(const char *name_start)
{
	return dl_iterate_phdr(matches_name, (void *)name_start);
}

void sluice_notice_endpoint(const char *notify, bool has_messages)
{
	/* Open MPI opens an endpoint for windows even when its messages go another way. */
	if (!notify || (!has_messages && has_library("libmpi")))
		return;
	sluice_notice_send(notify,
			   has_library("liboshmem") ? SLUICE_NOTICE_OSHMEM : SLUICE_NOTICE_OPENED);
}

void sluice_notice_av(const char *notify, size_t expected_addresses)
{
	/* MPI libraries size the address vector for MPI_COMM_WORLD; only Open MPI's btl gives 0. */
	bool alone = expected_addresses == 1 || !strcmp(getenv("OMPI_MCA_ess") ?: "", "singleton");

	if (notify && alone && sluice_host_ranks() > 1 && has_library("libmpi"))
		sluice_notice_send(notify, SLUICE_NOTICE_ALONE);
}
