/* The first stage: learns which NICs each rank would use, and how each host is tuned. */
#include <string.h>
#include <sys/utsname.h>

#include "common/files.h"
#include "doctor/exam.h"
#include "qualify/trial.h"

/* The job's argument. */
enum {
	EXAMINES_HOST
};

/* The start of its payload; a line for each of the host's faults follows. */
struct description {
	struct sluice_device_info rails[SLUICE_MAX_RAILS]; /* those not in use have no name */
	char kernel[sizeof(((struct utsname *)NULL)->release)];
};

static void append_faults(struct sluice_job *job)
{
	struct sluice_exam exam = { .root = "" };

	sluice_check_processors(&exam);
	sluice_check_nics(&exam);
	sluice_check_kernel(&exam);
	for (size_t i = 0; i < exam.count; i++) {
		const struct sluice_finding *finding = &exam.findings[i];
		SLUICE_AUTO_FREE char *line =
			sluice_format("%s: %s\n", finding->check, finding->text);

		if (finding->health >= SLUICE_SLOW)
			sluice_job_append(job, line, strlen(line));
	}
	sluice_exam_free(&exam);
}

void sluice_survey_job(struct sluice_job *job)
{
	struct sluice_device_info infos[SLUICE_MAX_DEVICES];
	struct description description;
	struct sluice_settings settings;
	struct utsname system;
	int count = 0;

	if (sluice_settings_load(&settings, NULL))
		sluice_job_fail(job, "a setting is not valid");
	if (settings.links & SLUICE_LINK_VERBS)
		count = sluice_device_list(&settings, infos);
	/* As in sluice run, a NIC that is there must work. */
	if (count <= 0 && settings.links & SLUICE_LINK_VERBS) {
		SLUICE_AUTO_STRINGS struct sluice_strings present = { 0 };

		sluice_folder_list(&present, "*", "/sys/class/infiniband");
		if (count < 0 || present.count || settings.links != SLUICE_UNSET)
			sluice_job_fail(job, "no RDMA device can be used");
	}
	memset(&description, 0, sizeof(description));
	for (int i = 0; i < count && i < SLUICE_MAX_RAILS && infos[i].rail; i++)
		description.rails[i] = infos[i];
	uname(&system);
	memcpy(description.kernel, system.release, sizeof(description.kernel));
	sluice_job_append(job, &description, sizeof(description));
	if (job->order->args[EXAMINES_HOST])
		append_faults(job);
}

static bool starts_host(const struct sluice_workers *workers, size_t index)
{
	return !index || strcmp(workers->members[index].hello.host,
				workers->members[index - 1].hello.host) != 0;
}

/* The port is named only where it tells two of a rank's rails apart. */
static char *name_site(const char *host, const struct description *description, size_t rail)
{
	const struct sluice_device_info *device = &description->rails[rail];

	for (size_t i = 0; i < rail; i++) {
		if (!strncmp(description->rails[i].name, device->name, sizeof(device->name)))
			return sluice_format("%s/%s:%u", host, device->name, device->port);
	}
	return sluice_format("%s%s%s", host, *device->name ? "/" : "", device->name);
}

/* Members come host by host, so this host's sites are those from `first` on. */
static void place(struct sluice_trial *trial, struct sluice_member *member, size_t rail,
		  size_t first)
{
	struct description description = { 0 };
	struct sluice_device_info *device = &description.rails[rail];
	struct sluice_site *site;
	size_t index = first;

	memcpy(&description, member->payload, sluice_min(sizeof(description), member->payload_len));
	device->name[sizeof(device->name) - 1] = '\0';
	device->driver[sizeof(device->driver) - 1] = '\0';
	device->reason = NULL;
	if (rail && !*device->name)
		return;
	while (index < trial->all_site_count &&
	       strcmp(trial->sites[index].device.name, device->name) != 0)
		index++;
	site = &trial->sites[index];
	if (index == trial->all_site_count) {
		trial->all_site_count++;
		trial->rails[rail].site_count++;
		site->name = name_site(member->hello.host, &description, rail);
		site->kernel =
			sluice_format("%.*s", (int)sizeof(description.kernel), description.kernel);
		site->ordinal = index - first;
		site->device = *device;
	}
	if (!rail && member->payload_len > sizeof(description))
		sluice_strings_split(&site->findings, member->payload + sizeof(description), "\n");
	sluice_group_add(&site->ranks, member);
}

static void place_all(struct sluice_trial *trial, size_t rail)
{
	struct sluice_workers *workers = &trial->workers;
	size_t first = 0;

	trial->rails[rail].sites = &trial->sites[trial->all_site_count];
	for (size_t i = 0; i < workers->count; i++) {
		if (starts_host(workers, i))
			first = trial->all_site_count;
		place(trial, &workers->members[i], rail, first);
	}
	if (trial->rails[rail].site_count && *trial->rails[rail].sites->device.name)
		trial->rail_count = rail + 1;
}

static bool choose_network(struct sluice_trial *trial)
{
	const struct sluice_site *with = NULL, *without = NULL;

	for (size_t i = 0; i < trial->site_count; i++)
		*(*trial->sites[i].device.name ? &with : &without) = &trial->sites[i];
	trial->network = with ? "verbs" : "udp";
	if (with && without)
		sluice_trial_check(trial, SLUICE_FAILED, "survey", "run sluice doctor on that host",
				   "%s has no RDMA device, though there is %s", without->name,
				   with->name);
	return !with || !without;
}

bool sluice_trial_survey(struct sluice_trial *trial)
{
	SLUICE_AUTO_GROUP struct sluice_group all = { 0 };
	struct sluice_workers *workers = &trial->workers;

	for (size_t i = 0; i < workers->count; i++) {
		workers->members[i].args[EXAMINES_HOST] = starts_host(workers, i);
		trial->host_count += starts_host(workers, i);
		sluice_group_add(&all, &workers->members[i]);
	}
	if (!sluice_trial_step(trial, "survey", SLUICE_JOB_SURVEY, &all, ""))
		return false;
	trial->sites = sluice_allocate(workers->count * SLUICE_MAX_RAILS, sizeof(*trial->sites));
	for (size_t rail = 0; rail < SLUICE_MAX_RAILS; rail++)
		place_all(trial, rail);
	trial->site_count = trial->rails[0].site_count;
	return choose_network(trial);
}
