/* The first stage: learns which NIC each rank would use, and how each host is tuned. */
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
	struct sluice_device_info device;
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
	if (count > 0)
		description.device = infos[0];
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

/* Members come host by host, so this host's sites are those from `first` on. */
static void place(struct sluice_trial *trial, struct sluice_member *member, size_t first)
{
	struct description description = { 0 };
	const char *device = description.device.name;
	struct sluice_site *site;
	size_t index = first;

	memcpy(&description, member->payload, sluice_min(sizeof(description), member->payload_len));
	description.device.name[sizeof(description.device.name) - 1] = '\0';
	description.device.driver[sizeof(description.device.driver) - 1] = '\0';
	description.device.reason = NULL;
	while (index < trial->site_count && strcmp(trial->sites[index].device.name, device) != 0)
		index++;
	site = &trial->sites[index];
	if (index == trial->site_count) {
		trial->site_count++;
		site->name =
			sluice_format("%s%s%s", member->hello.host, *device ? "/" : "", device);
		site->kernel =
			sluice_format("%.*s", (int)sizeof(description.kernel), description.kernel);
		site->ordinal = index - first;
		site->device = description.device;
	}
	if (member->payload_len > sizeof(description))
		sluice_strings_split(&site->findings, member->payload + sizeof(description), "\n");
	sluice_group_add(&site->ranks, member);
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
	size_t first = 0;

	for (size_t i = 0; i < workers->count; i++) {
		workers->members[i].args[EXAMINES_HOST] = starts_host(workers, i);
		sluice_group_add(&all, &workers->members[i]);
	}
	if (!sluice_trial_step(trial, "survey", SLUICE_JOB_SURVEY, &all, ""))
		return false;
	trial->sites = sluice_allocate(workers->count, sizeof(*trial->sites));
	for (size_t i = 0; i < workers->count; i++) {
		if (starts_host(workers, i)) {
			first = trial->site_count;
			trial->host_count++;
		}
		place(trial, &workers->members[i], first);
	}
	return choose_network(trial);
}
