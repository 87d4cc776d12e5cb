/* What sluice qualify found, as the file to attach to a bug report. */
#include <arpa/inet.h>
#include <math.h>
#include <unistd.h>

#include "common/json.h"
#include "qualify/trial.h"

#define FORMAT_VERSION 1

static void write_strings(struct sluice_json *json, const char *key, char *const *strings)
{
	sluice_json_array(json, key);
	for (; strings && *strings; strings++)
		sluice_json_string(json, NULL, *strings);
	sluice_json_end(json);
}

/* Only what steers the fabric: the file is for strangers, and an environment holds secrets. */
static void write_settings(struct sluice_json *json)
{
	sluice_json_array(json, "settings");
	for (char **variable = environ; *variable; variable++) {
		if (sluice_trial_forwards(*variable))
			sluice_json_string(json, NULL, *variable);
	}
	sluice_json_end(json);
}

static void write_verdicts(struct sluice_json *json, const struct sluice_trial *trial,
			   bool assumptions)
{
	sluice_json_array(json, assumptions ? "assumptions" : "checks");
	for (size_t i = 0; i < trial->verdict_count; i++) {
		const struct sluice_verdict *verdict = &trial->verdicts[i];

		if (verdict->is_assumption != assumptions)
			continue;
		sluice_json_object(json, NULL);
		sluice_json_string(json, "subject", verdict->subject);
		sluice_json_string(json, "outcome",
				   sluice_outcome_name(verdict->outcome, assumptions));
		sluice_json_string(json, "evidence", verdict->evidence);
		sluice_json_string(json, "cure", verdict->advice);
		sluice_json_end(json);
	}
	sluice_json_end(json);
}

static void write_device(struct sluice_json *json, const struct sluice_device_info *device)
{
	char gid[INET6_ADDRSTRLEN];

	sluice_json_object(json, "device");
	sluice_json_string(json, "name", device->name);
	sluice_json_string(json, "driver", device->driver);
	sluice_json_uint(json, "vendor_id", device->vendor_id);
	sluice_json_uint(json, "part_id", device->part_id);
	sluice_json_uint(json, "gid_index", device->gid_index);
	sluice_json_string(json, "gid", inet_ntop(AF_INET6, device->gid, gid, sizeof(gid)));
	sluice_json_uint(json, "mtu", device->mtu);
	sluice_json_uint(json, "max_qps", device->max_qps);
	sluice_json_uint(json, "speed_bps", device->speed_bps);
	sluice_json_end(json);
}

static void write_sweep(struct sluice_json *json, const struct sluice_sweep *sweep)
{
	sluice_json_object(json, "sweep");
	sluice_json_uint(json, "credits", sweep->allowed);
	sluice_json_uint(json, "widest_clean", sweep->clean);
	sluice_json_uint(json, "narrowest_lossy", sweep->lossy);
	sluice_json_array(json, "points");
	for (size_t i = 0; i < sweep->count; i++) {
		sluice_json_object(json, NULL);
		sluice_json_uint(json, "window", sweep->points[i].window);
		sluice_json_uint(json, "sent", sweep->points[i].sent);
		sluice_json_uint(json, "lost", sweep->points[i].lost);
		sluice_json_uint(json, "reported", sweep->points[i].reported);
		sluice_json_end(json);
	}
	sluice_json_end(json);
	sluice_json_end(json);
}

/* What was not measured is null. */
static void write_costs(struct sluice_json *json, const uint64_t *costs)
{
	static const char *const keys[SLUICE_TIMINGS] = {
		[SLUICE_TIMING_ROUND_TRIP_NS] = "rc_round_trip_us",
		[SLUICE_TIMING_BYTES_PER_S] = "rc_megabytes_per_s",
		[SLUICE_TIMING_REGISTER_SMALL_NS] = "register_4kib_us",
		[SLUICE_TIMING_REGISTER_LARGE_NS] = "register_4mib_us",
		[SLUICE_TIMING_CREATE_NS] = "create_qp_us",
		[SLUICE_TIMING_CONNECT_NS] = "connect_qp_us",
		[SLUICE_TIMING_HANDLE_NS] = "address_handle_us",
		[SLUICE_TIMING_SLOT_NS] = "ud_slot_us",
	};

	sluice_json_object(json, "costs");
	for (int i = 0; i < SLUICE_TIMINGS; i++) {
		double unit = i == SLUICE_TIMING_BYTES_PER_S ? 1e6 : SLUICE_US;

		sluice_json_double(json, keys[i], costs[i] ? (double)costs[i] / unit : NAN);
	}
	sluice_json_end(json);
}

static void write_nic(struct sluice_json *json, const struct sluice_site *site)
{
	write_device(json, &site->device);
	write_sweep(json, &site->sweep);
	write_costs(json, site->costs);
}

/* Apart from "nodes", whose readers count each rank once. */
static void write_further_rails(struct sluice_json *json, const struct sluice_trial *trial)
{
	sluice_json_array(json, "further_rails");
	for (size_t rail = 1; rail < trial->rail_count; rail++) {
		for (size_t i = 0; i < trial->rails[rail].site_count; i++) {
			const struct sluice_site *site = &trial->rails[rail].sites[i];

			sluice_json_object(json, NULL);
			sluice_json_string(json, "name", site->name);
			sluice_json_uint(json, "rail", rail + 1);
			sluice_json_uint(json, "ranks", site->ranks.count);
			write_nic(json, site);
			sluice_json_end(json);
		}
	}
	sluice_json_end(json);
}

static void write_site(struct sluice_json *json, const struct sluice_site *site)
{
	sluice_json_object(json, NULL);
	sluice_json_string(json, "name", site->name);
	sluice_json_string(json, "kernel", site->kernel);
	sluice_json_uint(json, "ranks", site->ranks.count);
	write_strings(json, "host_findings", site->findings.items);
	if (*site->device.name)
		write_nic(json, site);
	sluice_json_end(json);
}

static void write_measurement(struct sluice_json *json, const struct sluice_trial *trial,
			      const struct sluice_measurement *measurement)
{
	if (!measurement->path_count)
		return;
	sluice_json_object(json, NULL);
	sluice_json_string(json, "provider", measurement->provider);
	sluice_json_double(json, "latency_us", measurement->latency_us);
	sluice_json_double(json, "megabytes_per_s", measurement->megabytes_per_s);
	sluice_json_double(json, "all_to_all_s", measurement->all_to_all_s);
	if (measurement == &trial->own) {
		sluice_json_object(json, "all_to_all_counters");
#define X(name) sluice_json_uint(json, #name, measurement->all_to_all_counters.name);
		SLUICE_COUNTERS(X)
#undef X
		sluice_json_end(json);
	}
	sluice_json_array(json, "paths");
	for (size_t i = 0; i < measurement->path_count; i++) {
		const struct sluice_path_speed *path = &measurement->paths[i];

		sluice_json_object(json, NULL);
		json->one_line = true;
		sluice_json_string(json, "from", sluice_trial_path_end(trial, path->from));
		sluice_json_string(json, "to", sluice_trial_path_end(trial, path->to));
		sluice_json_double(json, "latency_us", path->latency_us);
		sluice_json_double(json, "megabytes_per_s", path->megabytes_per_s);
		sluice_json_end(json);
		json->one_line = false;
	}
	sluice_json_end(json);
	sluice_json_end(json);
}

void sluice_trial_write(const struct sluice_trial *trial, const char *launcher, FILE *out)
{
	struct sluice_json json = { .out = out };

	sluice_json_object(&json, NULL);
	sluice_json_uint(&json, "format", FORMAT_VERSION);
	sluice_json_string(&json, "version", PACKAGE_VERSION);
	sluice_json_string(&json, "result",
			   sluice_outcome_name(sluice_trial_outcome(trial), false));
	sluice_json_uint(&json, "assumptions_tested",
			 SLUICE_ASSUMPTIONS - sluice_trial_untested(trial));
	sluice_json_uint(&json, "assumptions_untested", sluice_trial_untested(trial));
	sluice_json_double(&json, "seconds",
			   (double)(sluice_monotonic_ns() - trial->start_ns) / SLUICE_SECOND);
	sluice_json_string(&json, "launcher", launcher);
	write_settings(&json);
	sluice_json_uint(&json, "ranks", trial->workers.count);
	sluice_json_string(&json, "network", trial->network);
	if (trial->safe_credits)
		sluice_json_uint(&json, "advised_credits", trial->safe_credits);
	write_verdicts(&json, trial, false);
	write_verdicts(&json, trial, true);
	sluice_json_array(&json, "nodes");
	for (size_t i = 0; i < trial->site_count; i++)
		write_site(&json, &trial->sites[i]);
	sluice_json_end(&json);
	write_further_rails(&json, trial);
	sluice_json_array(&json, "speeds");
	write_measurement(&json, trial, &trial->own);
	write_measurement(&json, trial, &trial->other);
	sluice_json_end(&json);
	sluice_json_end(&json);
}
