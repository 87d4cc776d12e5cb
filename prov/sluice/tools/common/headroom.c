#include "common/headroom.h"

#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "common/files.h"

/* Reads a line such as "VmData:  12 kB", which is never a file's first. */
static uint64_t bytes_of(const char *text, const char *name, uint64_t fallback)
{
	SLUICE_AUTO_FREE char *label = sluice_format("\n%s:", name);
	const char *line = text ? strstr(text, label) : NULL;

	return line ? strtoull(line + strlen(label), NULL, 10) * SLUICE_KIB : fallback;
}

static void tighten(struct sluice_headroom *room, uint64_t allowed, uint64_t used,
		    const char *limit)
{
	uint64_t left = allowed - sluice_min(allowed, used);

	if (left < room->bytes)
		*room = (struct sluice_headroom){ left, limit };
}

/* The lowest limit of a cgroup and its ancestors. Shortens `group`. */
static uint64_t lowest_limit(const char *root, char *group, const char *file)
{
	long lowest = INT64_MAX;

	for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
		*end = '\0';
		lowest = (long)sluice_min(lowest,
					  sluice_file_number(lowest, "%s%s/%s", root, group, file));
	}
	return lowest;
}

static uint64_t cgroup_limit(void)
{
	SLUICE_AUTO_FREE char *text = sluice_file_text("/proc/self/cgroup");
	SLUICE_AUTO_STRINGS struct sluice_strings lines = { 0 };
	uint64_t lowest = INT64_MAX;

	sluice_strings_split(&lines, text, "\n");
	for (size_t i = 0; i < lines.count; i++) {
		char *line = lines.items[i], *version_1 = strstr(line, ":memory:");

		if (version_1)
			lowest = sluice_min(lowest, lowest_limit("/sys/fs/cgroup/memory",
								 version_1 + strlen(":memory:"),
								 "memory.limit_in_bytes"));
		else if (!strncmp(line, "0::", 3))
			lowest = sluice_min(lowest,
					    lowest_limit("/sys/fs/cgroup", line + 3, "memory.max"));
	}
	return lowest;
}

struct sluice_headroom sluice_headroom(void)
{
	SLUICE_AUTO_FREE char *host = sluice_file_text("/proc/meminfo");
	SLUICE_AUTO_FREE char *own = sluice_file_text("/proc/self/status");
	uint64_t swap = bytes_of(host, "SwapFree", 0);
	struct sluice_headroom room = { bytes_of(host, "MemAvailable", INT64_MAX) + swap,
					"this host's free memory" };
	struct rlimit limit;

	/* The cgroup's own usage includes the page cache, which gives way. */
	tighten(&room, cgroup_limit() + swap, bytes_of(own, "RssAnon", 0),
		"the memory limit of this job or container");
	if (!getrlimit(RLIMIT_AS, &limit))
		tighten(&room, limit.rlim_cur, bytes_of(own, "VmSize", 0), "ulimit -v");
	if (!getrlimit(RLIMIT_DATA, &limit))
		tighten(&room, limit.rlim_cur, bytes_of(own, "VmData", 0), "ulimit -d");
	return room;
}
