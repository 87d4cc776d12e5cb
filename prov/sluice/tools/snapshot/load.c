/* Reads a folder of trace files, trusting nothing in them. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/phrase.h"
#include "common/term.h"
#include "snapshot/timeline.h"

#define CHUNK_RECORDS 4096
#define MAX_RECORDS INT32_MAX
#define HOUR_NS (3600 * SLUICE_SECOND)
#define LONGEST_JOB_NS (HOUR_NS * 24 * 366)

/* One kind of flaw: how often it was seen, and the first example. */
struct flaw {
	size_t count;
	char *example;
};

struct contact {
	uint32_t member;
	uint8_t route;
};

struct loader {
	struct sluice_timeline *timeline;
	size_t records; /* in all files, when they were listed */
	struct flaw cut, damaged, absent;
	struct sluice_table ranks;  /* of processes */
	struct sluice_table routes; /* of the timeline's, by their rounded costs */
	struct contact *contacts;   /* of the file being read */
	size_t contact_count;
	union sluice_record chunk[CHUNK_RECORDS];
};

#define NOTE_FLAW(flaw, ...)                                          \
	do {                                                          \
		if (!(flaw)->count++)                                 \
			(flaw)->example = sluice_format(__VA_ARGS__); \
	} while (0)

#define REFUSE(...) (sluice_complain(__VA_ARGS__), false)
#define ONE_JOB "; give each run an empty folder of its own"

static FILE *open_trace(const char *path, size_t *size)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	struct stat file;
	FILE *in = NULL;

	if (fd >= 0 && !fstat(fd, &file) && !S_ISREG(file.st_mode))
		sluice_complain("%s is not a file; move it out of the folder", path);
	else if (fd < 0 || !(in = fdopen(fd, "r")))
		sluice_complain("cannot read %s: %s", path, strerror(errno));
	else
		*size = (size_t)file.st_size;
	if (!in && fd >= 0)
		close(fd);
	return in;
}

static bool read_heading(struct loader *loader, const char *path)
{
	struct sluice_status status = { 0 };
	struct sluice_snapshot_member *member;
	size_t size, got;
	FILE *in = open_trace(path, &size);

	if (!in)
		return false;
	got = fread(&status, 1, sizeof(status), in);
	fclose(in);
	if (memcmp(status.magic, SLUICE_STATUS_MAGIC, sluice_min(got, sizeof(status.magic))) != 0)
		return REFUSE("%s is not a sluice trace; move it out of the folder", path);
	if (got >= offsetof(struct sluice_status, id) &&
	    (status.version != SLUICE_TRACE_VERSION || status.size != sizeof(status)))
		return REFUSE("%s has trace format %u, and this sluice reads format %d; use the "
			      "sluice that recorded it",
			      path, status.version, SLUICE_TRACE_VERSION);
	if (got < sizeof(status)) {
		NOTE_FLAW(&loader->cut, "%s ends inside its heading", path);
		return true;
	}
	loader->records += (sluice_max(size, got) - got) / sizeof(union sluice_record);
	member = sluice_snapshot_add(&loader->timeline->job, &status);
	if (!member || loader->records > MAX_RECORDS)
		return REFUSE("%s holds %s of trace, over the limit of %d files or %d events; "
			      "record again with a lower FI_SLUICE_TRACE_MIB",
			      loader->timeline->folder, AS_BYTES(loader->timeline->file_bytes),
			      SLUICE_MAX_ENDPOINTS, MAX_RECORDS);
	member->path = path;
	return true;
}

static int is_trace(const struct dirent *entry)
{
	const char *suffix = strrchr(entry->d_name, '.');

	return entry->d_name[0] != '.' && suffix && !strcmp(suffix, SLUICE_TRACE_SUFFIX);
}

static bool read_headings(struct loader *loader)
{
	struct sluice_strings *paths = &loader->timeline->paths;
	struct dirent **entries;
	int count = scandir(loader->timeline->folder, &entries, is_trace, versionsort);

	if (count < 0)
		return REFUSE("cannot read %s: %s; name the folder that FI_SLUICE_TRACE named",
			      loader->timeline->folder, strerror(errno));
	for (int i = 0; i < count; i++) {
		sluice_strings_add(paths, "%s/%s", loader->timeline->folder, entries[i]->d_name);
		free(entries[i]);
	}
	free(entries);
	if (!count)
		return REFUSE(
			"%s holds no trace; record one with 'sluice run --trace DIR -- mpirun ...'",
			loader->timeline->folder);
	if (!sluice_timeline_headings_fit(loader->timeline))
		return false;
	for (size_t i = 0; i < paths->count; i++) {
		if (!read_heading(loader, paths->items[i]))
			return false;
	}
	if (!loader->timeline->job.member_count)
		return REFUSE("every trace is cut short (%s); copy or record them again",
			      loader->cut.example);
	return true;
}

static bool check_one_job(struct loader *loader)
{
	struct sluice_snapshot *job = &loader->timeline->job;

	for (size_t i = 0; i < job->process_count; i++) {
		struct sluice_process *process = &job->processes[i];
		const struct sluice_process *twin =
			sluice_table_find(&loader->ranks, (uint64_t)process->rank);

		if (twin)
			return REFUSE("%s mixes jobs: %s and %s are both rank %d" ONE_JOB,
				      loader->timeline->folder, twin->members->path,
				      process->members->path, process->rank);
		if (process->rank != SLUICE_NO_RANK)
			sluice_table_put(&loader->ranks, (uint64_t)process->rank, process);
	}
	for (size_t i = 1; i < job->member_count; i++) {
		if (job->members[i].status.job != job->members->status.job)
			return REFUSE("%s mixes jobs: %s and %s were launched apart" ONE_JOB,
				      loader->timeline->folder, job->members->path,
				      job->members[i].path);
	}
	return true;
}

/* Keeps the leading four bits, so that routes that cost about the same share an entry. */
static uint64_t rounded(uint32_t value)
{
	unsigned int bits = sluice_size_class(value);

	return bits <= 4 ? value : bits << 4 | (value >> (bits - 4));
}

static uint8_t intern_route(struct loader *loader, const struct sluice_trace_costs *costs)
{
	struct sluice_timeline *timeline = loader->timeline;
	uint64_t key = rounded(costs->latency_ns) | rounded(costs->bulk_ps_per_byte) << 10 |
		       rounded(costs->copy_ps_per_byte) << 20 |
		       rounded(costs->copy_setup_ns) << 30 |
		       (uint64_t)sluice_size_class(costs->room) << 40 |
		       (uint64_t)costs->link << 48 | (uint64_t) !!costs->slows_rewriting << 56;
	struct sluice_trace_costs *route = sluice_table_find(&loader->routes, key);

	if (!route && timeline->route_count < SLUICE_ROUTE_KINDS) {
		route = &timeline->routes[timeline->route_count++];
		*route = *costs;
		sluice_table_put(&loader->routes, key, route);
	}
	if (!route) {
		for (route = timeline->routes; route->link != costs->link;) {
			if (++route == &timeline->routes[SLUICE_ROUTE_KINDS - 1])
				break;
		}
	}
	return (uint8_t)(route - timeline->routes);
}

enum verdict {
	GOOD,
	DAMAGED,
	MIXED
};

static enum verdict take_peer(struct loader *loader, const struct sluice_snapshot_member *member,
			      const struct sluice_trace_peer *peer)
{
	uint32_t index = sluice_snapshot_find(&loader->timeline->job, peer->id);
	const struct sluice_process *impostor;

	if (peer->peer > loader->contact_count || peer->peer >= SLUICE_MAX_ENDPOINTS)
		return DAMAGED;
	if (index == SLUICE_ABSENT) {
		impostor = sluice_table_find(&loader->ranks, (uint64_t)peer->rank);
		/* If a file was cut short, this may just be that process's other endpoint. */
		if (impostor && !loader->cut.count) {
			sluice_complain("%s mixes jobs or lacks a file: %s talked to another rank "
					"%d than %s" ONE_JOB,
					loader->timeline->folder, member->path, peer->rank,
					impostor->members->path);
			return MIXED;
		}
		if (peer->rank < 0)
			NOTE_FLAW(&loader->absent, "endpoint %016" PRIx64, peer->id);
		else
			NOTE_FLAW(&loader->absent, "rank %d", peer->rank);
	}
	if (peer->peer == loader->contact_count)
		loader->contacts = sluice_grow(loader->contacts, loader->contact_count++,
					       sizeof(*loader->contacts));
	loader->contacts[peer->peer] =
		(struct contact){ index, intern_route(loader, &peer->costs) };
	return GOOD;
}

static enum verdict take_event(struct loader *loader, const struct sluice_snapshot_member *member,
			       const struct sluice_event *event, int64_t opened)
{
	uint64_t post = event->post_ns - member->status.opened_ns;
	uint64_t done = event->done_ns - member->status.opened_ns;
	uint64_t wait = event->wait_ns ? event->wait_ns - member->status.opened_ns : post;

	if ((event->kind != SLUICE_RECORD_SEND && event->kind != SLUICE_RECORD_RECV) ||
	    event->peer >= loader->contact_count || event->protocol >= SLUICE_PROTOCOLS ||
	    post > done || post > wait || sluice_max(done, wait) > LONGEST_JOB_NS)
		return DAMAGED;
	loader->timeline->ends[loader->timeline->count++] = (struct sluice_end){
		.post = opened + (int64_t)post,
		.wait = opened + (int64_t)wait,
		.done = opened + (int64_t)done,
		.tag = event->tag,
		.len = event->len,
		.call = sluice_min(sluice_min(event->call, SLUICE_TRACE_MAX_CALL),
				   (done - post) / SLUICE_TRACE_CALL_UNIT_NS),
		.confirmed = event->confirmed,
		.any_source = event->any_source,
		.number = event->number,
		.peer = event->peer,
		.protocol = event->protocol,
		.sending = event->kind == SLUICE_RECORD_SEND,
	};
	return GOOD;
}

static bool read_records(struct loader *loader, const struct sluice_snapshot_member *member,
			 int64_t opened)
{
	struct sluice_timeline *timeline = loader->timeline;
	size_t size, got, seen = 0, first = timeline->count;
	FILE *in = open_trace(member->path, &size);
	enum verdict verdict = GOOD;

	if (!in)
		return false;
	loader->contact_count = 0;
	fseek(in, sizeof(struct sluice_status), SEEK_SET);
	/* A running job's files grow, but only what was counted has room. */
	while (verdict == GOOD &&
	       (got = fread(loader->chunk, sizeof(*loader->chunk),
			    sluice_min(CHUNK_RECORDS, loader->records - timeline->count), in))) {
		for (size_t i = 0; i < got && verdict == GOOD; i++, seen++) {
			const union sluice_record *record = &loader->chunk[i];

			verdict = record->event.kind == SLUICE_RECORD_PEER ?
					  take_peer(loader, member, &record->peer) :
					  take_event(loader, member, &record->event, opened);
		}
		sluice_progress("reading the trace", timeline->count, loader->records);
	}
	fclose(in);
	if (verdict == DAMAGED)
		NOTE_FLAW(&loader->damaged, "%s, from record %zu on", member->path, seen);
	else if (seen < member->status.events)
		NOTE_FLAW(&loader->cut, "%s has %zu of its %" PRIu64 " records", member->path, seen,
			  member->status.events);
	for (struct sluice_end *end = timeline->ends + first;
	     end < timeline->ends + timeline->count; end++) {
		end->route = loader->contacts[end->peer].route;
		end->peer = loader->contacts[end->peer].member;
	}
	return verdict != MIXED;
}

static uint64_t wall_time(const struct sluice_snapshot_member *member)
{
	return member->status.epoch_ns + member->status.opened_ns;
}

/* Wall clocks give a first guess at when each node began; messages correct it later. */
static bool read_members(struct loader *loader)
{
	struct sluice_timeline *timeline = loader->timeline;
	const struct sluice_snapshot *job = &timeline->job;
	SLUICE_AUTO_FREE uint64_t *began = sluice_allocate(job->node_count, sizeof(*began));
	uint64_t job_began = UINT64_MAX;

	memset(began, 0xff, job->node_count * sizeof(*began));
	for (size_t i = 0; i < job->member_count; i++) {
		uint64_t *node = &began[job->processes[job->members[i].process].node];

		*node = sluice_min(*node, wall_time(&job->members[i]));
		job_began = sluice_min(job_began, *node);
	}
	for (size_t i = 0; i < job->member_count; i++) {
		const struct sluice_snapshot_member *member = &job->members[i];
		uint64_t node = began[job->processes[member->process].node];
		uint64_t opened = sluice_min(node - job_began, HOUR_NS) +
				  sluice_min(wall_time(member) - node, LONGEST_JOB_NS);

		if (!read_records(loader, member, (int64_t)opened))
			return false;
		timeline->first[i + 1] = (uint32_t)timeline->count;
	}
	return true;
}

static void write_notes(const struct loader *loader)
{
	struct sluice_snapshot *job = &loader->timeline->job;
	uint64_t unrecorded = 0;
	size_t unclosed = 0;

	for (size_t i = 0; i < job->member_count; i++) {
		unrecorded += job->members[i].status.unrecorded;
		unclosed += job->members[i].status.activity != SLUICE_CLOSED;
	}
	if (loader->cut.count)
		sluice_strings_add(&job->notes,
				   "Files cut short: %zu (%s). The rest is used; copy them again, "
				   "or check the disk for room.",
				   loader->cut.count, loader->cut.example);
	if (loader->damaged.count)
		sluice_strings_add(
			&job->notes,
			"Files damaged: %zu (%s). The rest is used; copy or record them again.",
			loader->damaged.count, loader->damaged.example);
	if (loader->absent.count)
		sluice_strings_add(&job->notes,
				   "Some peers left no trace here, such as %s. Gather every node's "
				   "files in this folder.",
				   loader->absent.example);
	if (unclosed)
		sluice_strings_add(&job->notes,
				   "%zu of %zu endpoints never closed: the job was killed, or is "
				   "still running.",
				   unclosed, job->member_count);
	if (unrecorded)
		sluice_strings_add(&job->notes,
				   "The trace filled up before the last %" PRIu64
				   " sends and receives. Counters cover the whole run; raise "
				   "FI_SLUICE_TRACE_MIB for more.",
				   unrecorded);
}

/* Faulting in small pages would take longer than reading the files. */
static struct sluice_end *allocate_ends(size_t count)
{
	struct sluice_end *ends = sluice_allocate(count + 1, sizeof(*ends));
	size_t skipped = -(uintptr_t)ends % (2 * SLUICE_MIB), size = count * sizeof(*ends);

	if (size > skipped)
		madvise((char *)ends + skipped, size - skipped, MADV_HUGEPAGE);
	return ends;
}

bool sluice_timeline_load(struct sluice_timeline *timeline, const char *folder)
{
	struct loader *loader = sluice_allocate(1, sizeof(*loader));
	bool loaded;

	*timeline = (struct sluice_timeline){ .folder = folder };
	loader->timeline = timeline;
	loaded = read_headings(loader);
	if (loaded) {
		sluice_snapshot_gather(&timeline->job);
		loaded = sluice_timeline_events_fit(timeline, loader->records);
	}
	if (loaded) {
		timeline->ends = allocate_ends(loader->records);
		timeline->first =
			sluice_allocate(timeline->job.member_count + 1, sizeof(*timeline->first));
		loaded = check_one_job(loader) && read_members(loader);
	}
	sluice_progress_end();
	if (loaded) {
		write_notes(loader);
		sluice_timeline_pair(timeline);
		sluice_timeline_align_clocks(timeline);
	} else {
		sluice_timeline_free(timeline);
	}
	free(loader->cut.example);
	free(loader->damaged.example);
	free(loader->absent.example);
	free(loader->contacts);
	sluice_table_free(&loader->ranks);
	sluice_table_free(&loader->routes);
	free(loader);
	return loaded;
}

void sluice_timeline_free(struct sluice_timeline *timeline)
{
	sluice_snapshot_free(&timeline->job);
	sluice_strings_free(&timeline->paths);
	free(timeline->ends);
	free(timeline->first);
	*timeline = (struct sluice_timeline){ 0 };
}
