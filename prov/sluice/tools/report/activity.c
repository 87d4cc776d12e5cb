#include "report/activity.h"

#include <stdlib.h>

/* These keep the grid within about 600 kB of a page. */
#define MOST_ROWS 64
#define MOST_BINS 4096
#define MOST_CELLS 32768

static size_t bin_of(const struct sluice_activity_grid *grid, int64_t ns)
{
	return (size_t)((ns - grid->begin_ns) / grid->bin_ns);
}

/* Shares a stretch of time out among its bins, and returns its end. */
static int64_t add_time(struct sluice_activity_grid *grid, size_t row, int state, int64_t from,
			int64_t ns)
{
	int64_t to = from + ns, at = sluice_later(from, grid->begin_ns);

	for (size_t bin = bin_of(grid, at); at < to && bin < grid->bins; bin++) {
		int64_t next =
			sluice_earlier(to, grid->begin_ns + (int64_t)(bin + 1) * grid->bin_ns);

		grid->spent_ns[row * grid->bins + bin][state] += (double)(next - at);
		at = next;
	}
	return to;
}

static void add_member(struct sluice_activity_grid *grid, const struct sluice_timeline *timeline,
		       uint32_t member)
{
	size_t row = timeline->job.members[member].process / grid->group;
	int64_t last = grid->begin_ns;

	for (uint32_t i = timeline->first[member]; i < timeline->first[member + 1]; i++) {
		const struct sluice_end *end = &timeline->ends[i];
		struct sluice_delay delay = sluice_delay_of(timeline, member, i);
		int64_t at = add_time(grid, row,
				      end->sending ? SLUICE_LATE_RECEIVER : SLUICE_LATE_SENDER,
				      delay.from, delay.late_ns);

		at = add_time(grid, row, SLUICE_BUSY_PEER, at, delay.busy_ns);
		add_time(grid, row, SLUICE_TRANSFER, at, end->done - at);
		add_time(grid, row, SLUICE_POSTING, end->post, sluice_end_call_ns(end));
		if (end->sending)
			grid->bytes[bin_of(grid, end->done)] += end->len;
		last = sluice_later(last, end->done);
	}
	if (timeline->job.members[member].status.unrecorded)
		add_time(grid, row, SLUICE_UNRECORDED, last, (int64_t)grid->bins * grid->bin_ns);
}

void sluice_activity_make(struct sluice_activity_grid *grid, const struct sluice_timeline *timeline)
{
	size_t processes = timeline->job.process_count;
	int64_t end_ns = INT64_MIN;

	*grid = (struct sluice_activity_grid){ .group = (processes - 1) / MOST_ROWS + 1,
					       .begin_ns = INT64_MAX };
	for (const struct sluice_end *end = timeline->ends; end < timeline->ends + timeline->count;
	     end++) {
		grid->begin_ns =
			sluice_earlier(grid->begin_ns, sluice_earlier(end->post, end->done));
		end_ns = sluice_later(end_ns, end->done);
	}
	grid->rows = (processes - 1) / grid->group + 1;
	grid->bin_ns = (end_ns - grid->begin_ns) /
			       (int64_t)sluice_min(MOST_BINS, MOST_CELLS / grid->rows) +
		       1;
	grid->bins = bin_of(grid, end_ns) + 1;
	grid->spent_ns = sluice_allocate(grid->rows * grid->bins, sizeof(*grid->spent_ns));
	grid->bytes = sluice_allocate(grid->bins, sizeof(*grid->bytes));
	for (uint32_t member = 0; member < timeline->job.member_count; member++)
		add_member(grid, timeline, member);
}

void sluice_activity_free(struct sluice_activity_grid *grid)
{
	free(grid->spent_ns);
	free(grid->bytes);
}
