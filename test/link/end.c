#include "end.h"

#include <dirent.h>
#include <errno.h>
#include <sched.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/host.h"
#include "base/log.h"
#include "link/udp/udp.h"
#include "link/verbs/verbs.h"

#define MAX_BYTES 9000

struct header {
	uint16_t len;
	uint16_t unused;
	uint32_t number;
};

char end_log[4096];

static void keep_message(const char *message)
{
	size_t len = strlen(end_log);

	snprintf(end_log + len, sizeof(end_log) - len, "%s\n", message);
}

void end_init(struct end *end)
{
	*end = (struct end){ .env = { .clock.read = sluice_clock_system,
				      .settings = &end->settings } };
	end->env.addr.machine = sluice_host_machine();
	sluice_settings_default(&end->settings);
	sluice_log_redirect(keep_message);
	*end_log = '\0';
}

void end_open_udp(struct end *end, const char *iface)
{
	end->settings.iface = iface;
	if (sluice_udp_open(&end->env, &end->link))
		fail_msg("%s", end_log);
}

void end_open_verbs(struct end *end, const char *device)
{
	struct sluice_device_info infos[SLUICE_MAX_DEVICES];

	end->settings.device = device;
	if (sluice_device_list(&end->settings, infos) != 1 ||
	    sluice_device_get(infos, &end->device) ||
	    sluice_verbs_open(&end->env, end->device, &end->link))
		fail_msg("%s", end_log);
}

void end_close(struct end *end)
{
	if (end->link)
		end->link->ops->close(end->link);
	if (end->device)
		sluice_device_put(end->device);
	end->link = NULL;
	end->device = NULL;
}

struct pair *pair_new(void)
{
	struct pair *pair = malloc(sizeof(*pair));

	end_init(&pair->a);
	end_init(&pair->b);
	return pair;
}

void pair_join(struct pair *pair)
{
	struct end *a = &pair->a, *b = &pair->b;

	assert_int_equal(a->link->ops->resolve(a->link, &b->env.addr, &a->path), 0);
	assert_int_equal(b->link->ops->resolve(b->link, &a->env.addr, &b->path), 0);
}

int pair_free(void **state)
{
	struct pair *pair = *state;

	end_close(&pair->a);
	end_close(&pair->b);
	free(pair);
	return 0;
}

static void fill(char *datagram, uint32_t number, size_t len)
{
	memcpy(datagram, &(struct header){ len, 0, number }, sizeof(struct header));
	for (size_t i = sizeof(struct header); i < len; i++)
		datagram[i] = (char)(number + i + i / 251);
}

static bool send_next(struct end *end, size_t len, bool waking)
{
	char datagram[MAX_BYTES];
	int err;

	fill(datagram, end->sent, len);
	err = (waking ? end->link->ops->send_waking : end->link->ops->send)(end->link, &end->path,
									    datagram, len);
	assert_true(!err || err == -EAGAIN);
	end->sent += !err;
	return !err;
}

bool end_send(struct end *end, size_t len)
{
	return send_next(end, len, false);
}

bool end_send_waking(struct end *end, size_t len)
{
	return send_next(end, len, true);
}

uint32_t end_burst(struct end *end, uint32_t want, size_t last_len)
{
	struct sluice_burst burst = end->link->ops->claim(end->link, &end->path, want);

	assert_in_range(burst.count, 0, want);
	return burst.count ? end_flush(end, burst, last_len) : 0;
}

uint32_t end_flush(struct end *end, struct sluice_burst burst, size_t last_len)
{
	uint32_t count;

	for (uint32_t i = 0; i < burst.count; i++)
		fill(burst.base + (size_t)i * burst.stride, end->sent + i,
		     i + 1 < burst.count ? end->path.mtu : last_len);
	count = end->link->ops->flush(end->link, &end->path, burst.count, last_len);
	end->sent += count;
	return count;
}

static void take(struct end *end, const struct sluice_arrival *arrival)
{
	char expected[MAX_BYTES];

	assert_in_range(arrival->segment, 1, end->link->mtu);
	for (size_t at = 0; at < arrival->len; at += arrival->segment) {
		size_t len = sluice_min(arrival->segment, arrival->len - at);

		fill(expected, end->received++, len);
		assert_memory_equal(arrival->data + at, expected, len);
		end->received_bytes += len;
	}
}

void end_poll(struct end *end)
{
	struct sluice_arrival arrivals[SLUICE_LINK_POLL_MAX];
	struct header header;
	int count;

	sluice_clock_refresh(&end->env.clock);
	count = end->link->ops->poll(end->link, arrivals);
	assert_in_range(count, 0, SLUICE_LINK_POLL_MAX);
	for (int i = 0; i < count; i++) {
		if (!arrivals[i].bounced) {
			take(end, &arrivals[i]);
			continue;
		}
		assert_int_equal(arrivals[i].bounced, ECONNREFUSED);
		memcpy(&header, arrivals[i].data, sizeof(header));
		assert_in_range(header.number, 0, end->sent - 1);
		end->bounced++;
	}
}

void end_reap(struct end *end)
{
	struct sluice_reaped reaped = { end->sent - end->reaped, 0 };

	if (end->link->ops->reap)
		reaped = end->link->ops->reap(end->link);
	end->reaped += reaped.count;
	end->dropped += reaped.dropped;
}

void end_pause(uint64_t began_ns)
{
	if (sluice_monotonic_ns() - began_ns > 30 * SLUICE_SECOND)
		fail_msg("it never happened; the log has: %s", end_log);
	sched_yield();
}

void end_deliver(struct end *from, struct end *to)
{
	until(to->received == from->sent && from->reaped == from->sent) {
		end_poll(to);
		end_reap(from);
	}
}

void end_write_off(struct end *from, struct end *to)
{
	to->received = from->sent;
	end_deliver(from, to);
}

unsigned int open_descriptors(void)
{
	DIR *folder = opendir("/proc/self/fd");
	unsigned int count = 0;

	while (folder && readdir(folder))
		count++;
	if (folder)
		closedir(folder);
	return count;
}

void shell(const char *command)
{
	char *arguments[] = { "sh", "-ec", (char *)command, NULL };
	int status = -1;
	pid_t child;

	assert_int_equal(posix_spawnp(&child, "sh", NULL, NULL, arguments, environ), 0);
	waitpid(child, &status, 0);
	assert_int_equal(status, 0);
}
