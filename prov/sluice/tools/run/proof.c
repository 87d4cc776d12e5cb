#include "run/proof.h"

#include <errno.h>
#include <ifaddrs.h>
#include <inttypes.h>
#include <net/if.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/host.h"
#include "common/term.h"
#include "common/text.h"

/* A bounded number at a time, so that a flood cannot hold up the job's signals. */
#define READ_BATCH 1024

static int bind_socket(const void *address, socklen_t len)
{
	const struct sockaddr *name = address;
	int fd = socket(name->sa_family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (fd >= 0 && name->sa_family == AF_INET6)
		setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){ 0 }, sizeof(int));
	if (fd >= 0 && bind(fd, name, len)) {
		close(fd);
		return -1;
	}
	return fd;
}

/* On any port, for both families if the kernel has IPv6. */
static int bind_udp(unsigned int *port)
{
	struct sockaddr_in6 ipv6 = { .sin6_family = AF_INET6 };
	struct sockaddr_in ipv4 = { .sin_family = AF_INET };
	int fd = bind_socket(&ipv6, sizeof(ipv6));

	if (fd < 0)
		fd = bind_socket(&ipv4, sizeof(ipv4));
	if (fd >= 0)
		getsockname(fd, (struct sockaddr *)&ipv6, &(socklen_t){ sizeof(ipv6) });
	*port = ntohs(ipv6.sin6_port); /* which lies where IPv4 has it */
	return fd;
}

/* Which of this host's addresses the other nodes can reach is unknown, so ranks try them all. */
static void add_addresses(struct sluice_strings *addresses, int family, bool link_local)
{
	struct ifaddrs *all;

	if (getifaddrs(&all))
		return;
	for (const struct ifaddrs *each = all; each; each = each->ifa_next) {
		const struct sockaddr_in6 *ipv6 = (const void *)each->ifa_addr;
		char text[NI_MAXHOST];

		if (!ipv6 || ipv6->sin6_family != family ||
		    (each->ifa_flags & (IFF_UP | IFF_LOOPBACK)) != IFF_UP ||
		    (family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&ipv6->sin6_addr)) != link_local ||
		    getnameinfo(each->ifa_addr, sizeof(*ipv6), text, sizeof(text), NULL, 0,
				NI_NUMERICHOST))
			continue;
		*strchrnul(text, '%') = '\0';
		if (addresses->count < SLUICE_NOTICE_ADDRESSES &&
		    !sluice_strings_has(addresses, text))
			sluice_strings_add(addresses, "%s", text);
	}
	freeifaddrs(all);
}

char *sluice_proof_open(struct sluice_proof *proof)
{
	SLUICE_AUTO_STRINGS struct sluice_strings addresses = { 0 };
	SLUICE_AUTO_FREE char *list = NULL;
	struct sockaddr_un name;
	unsigned int port;

	*proof = (struct sluice_proof){ 0 };
	snprintf(proof->token, sizeof(proof->token), "%016" PRIx64, sluice_host_random());
	proof->sockets[0] = bind_socket(&name, sluice_notice_socket_name(proof->token, &name));
	if (proof->sockets[0] < 0) {
		sluice_complain("cannot open a socket (%s), so whether the job uses sluice goes "
				"unchecked; --no-check omits this line",
				strerror(errno));
		return NULL;
	}
	proof->sockets[1] = bind_udp(&port);
	if (proof->sockets[1] >= 0) {
		add_addresses(&addresses, AF_INET, false);
		add_addresses(&addresses, AF_INET6, false);
		add_addresses(&addresses, AF_INET6, true);
	}
	list = sluice_strings_join(&addresses, ",");
	return sluice_format("%s,%u%s%s", proof->token, port, addresses.count ? "," : "", list);
}

void sluice_proof_read(struct sluice_proof *proof)
{
	char datagram[SLUICE_NOTICE_SIZE + 1];

	for (int i = 0; i < SLUICE_PROOF_SOCKETS; i++) {
		for (int count = 0; count < READ_BATCH && proof->sockets[i] >= 0; count++) {
			ssize_t len = recv(proof->sockets[i], datagram, sizeof(datagram), 0);
			enum sluice_notice notice;

			if (len < 0)
				break;
			notice = sluice_notice_parse(proof->token, datagram, len);
			proof->verdict = sluice_max(proof->verdict, notice);
		}
	}
}

static void complain(enum sluice_notice verdict, bool failed)
{
	/* Its own error is the likelier reason, such as a mistyped program or a bad setting. */
	if (failed && verdict == SLUICE_NOTICE_NONE) {
		sluice_complain("no rank reported opening sluice before the job failed");
		return;
	}
	switch (verdict) {
	case SLUICE_NOTICE_NONE:
		sluice_complain("no rank reported opening sluice, so the job did not use it; look "
				"for a script that chooses another transport, as --mca pml ob1 "
				"does, or say --no-check if a firewall keeps UDP from this host");
		break;
	case SLUICE_NOTICE_OSHMEM:
		sluice_complain("the job's puts and gets did not use sluice, since Open MPI's "
				"OpenSHMEM sends them only through UCX; build the program with an "
				"OpenSHMEM that uses libfabric, such as Sandia OpenSHMEM");
		break;
	case SLUICE_NOTICE_ALONE:
		sluice_complain("the processes ran as separate jobs of one rank each; use the "
				"launcher of the program's own MPI, or give srun --mpi=pmix for "
				"Open MPI and --mpi=pmi2 for MPICH or Intel MPI");
		break;
	case SLUICE_NOTICE_OPENED:
	case SLUICE_NOTICES:
		break;
	}
}

void sluice_proof_conclude(struct sluice_proof *proof, bool failed)
{
	sluice_proof_read(proof);
	complain(proof->verdict, failed);
	/* An enclosing `sluice run` hears of the ranks only from here. */
	if (proof->verdict)
		sluice_notice_send(getenv("FI_SLUICE_NOTIFY"), SLUICE_NOTICE_OPENED);
	for (int i = 0; i < SLUICE_PROOF_SOCKETS; i++) {
		if (proof->sockets[i] >= 0)
			close(proof->sockets[i]);
	}
}
