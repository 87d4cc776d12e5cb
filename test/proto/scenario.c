/* Chooses a run's settings, network, devices and faults from its seed. */
#include "scenario.h"

struct run run;

static void choose_devices(void)
{
	sim_world.devices = true;
	sim_net_set_commands(ONE_OF(0, 2000, 100000, 1000000));
	sim_rc.pinning = ONE_OF(0.3, 1);
	sim_world.two_rails = run.troubles & RAILS || sim_chance(0.3);
	/* Only copies this long are striped. */
	if (sim_world.two_rails && sim_chance(0.5))
		run.longest = MODEL_MAX_LEN;
	if (!(run.troubles & PAIRS))
		return;
	sim_rc.failure = ONE_OF(0, 0.01, 0.1);
	sim_world.settings.rc_pairs = (int)ONE_OF(SLUICE_UNSET, 1, 2);
}

static void choose_network(void)
{
	bool real_lane = sim_has_rc && (run.troubles & (PAIRS | RAILS) || sim_chance(0.25));

	sim_net.mtu = ONE_OF(SLUICE_LINK_MIN_MTU, 1472, 4096, 8972);
	sim_net.latency_ns = ONE_OF(1000, 5000, run.troubles & DEPARTURES ? 2000 : 100000);
	sim_net.ps_per_byte = ONE_OF(40, 80, 800);
	sim_world.first_seq = sim_chance(0.5) ? 0 : -(uint32_t)sim_below(200);
	if (real_lane || sim_chance(0.5)) {
		sim_net.hold_ns = ONE_OF(2000, 50000);
		sim_net.send_depth = ONE_OF(4, 128);
		sim_net.reports_drops = sim_chance(0.5);
		sim_net.slots = sim_world.credits = ONE_OF(0, 1, 3, 16, 256);
	} else {
		sim_net.bounces = sim_chance(0.5);
	}
	if (real_lane) {
		sim_net.mtu = sluice_min(sim_net.mtu, 4096);
		choose_devices();
	} else if (sim_chance(0.7)) {
		sim_lanes.costs = (struct sluice_costs){ .latency_ns = sim_net.latency_ns,
							 .bulk_ps_per_byte = 200,
							 .copy_ps_per_byte = ONE_OF(40, 150),
							 .copy_setup_ns = ONE_OF(500, 20000),
							 .offloaded = sim_chance(0.7) };
		sim_lanes.costs.local_block_ns = ONE_OF(0, 20, 70);
		sim_lanes.costs.remote_block_ns = ONE_OF(0, 20, 280);
		sim_lanes.immediate = !sim_lanes.costs.offloaded;
		if (sim_lanes.costs.offloaded) {
			sim_lanes.costs.window_block_ns = ONE_OF(0, 17);
			sim_lanes.chunk_bytes = ONE_OF(0, 8192, 65536);
			sim_lanes.two = sim_chance(0.3);
		}
	}
}

static void choose_faults(void)
{
	sim_net.loss = ONE_OF(0, 0.01, 0.05, 0.2);
	sim_net.duplication = ONE_OF(0, 0.01, 0.2);
	sim_net.reordering = ONE_OF(0, 0.02, 0.5);
	sim_net.reorder_ns = ONE_OF(5000, 200000, 20000000);
	sim_net.refusal = ONE_OF(0, 0, 0.1);
	sim_net.depth = ONE_OF(32, 128, 1024);
	sim_world.job_size = ONE_OF(0, 0, 2000);
	sim_net.max_depth = ONE_OF(0, 512);
	sim_net.queue_bytes = ONE_OF(0, 0, 32768);
	if (sim_net.hold_ns && sim_chance(0.2))
		sim_net.slots = 8;
	sim_lanes.refusal = ONE_OF(0, 0.2);
	sim_lanes.failure = ONE_OF(0, 0.2);
}

static void choose_settings(int protocol)
{
	if (protocol == BY_RUN)
		protocol = (int)ONE_OF(SLUICE_UNSET, BY_MESSAGE, sim_below(SLUICE_PROTOCOLS));
	run.mixed = protocol == BY_MESSAGE;
	sim_world.settings.protocol = run.mixed ? SLUICE_UNSET : protocol;
	sim_world.settings.layout = (int)ONE_OF(SLUICE_UNSET, sim_below(SLUICE_SCHEMES));
	sim_world.settings.timeout_s = TIMEOUT_S;
}

static unsigned int choose_troubles(unsigned int troubles)
{
	if (!(troubles & SOME))
		return troubles;
	troubles &= ~SOME;
	for (unsigned int trouble = FAULTS; trouble < SOME; trouble *= 2) {
		if (sim_chance(trouble <= OUTAGES ? 0.2 : 0.55))
			troubles &= ~trouble;
	}
	return troubles & ALWAYS_LINKS ? troubles | LINKS : troubles;
}

void scenario_choose(const struct scenario *scenario)
{
	bool brief = scenario->troubles & SOME;

	run = (struct run){ .troubles = choose_troubles(scenario->troubles) };
	run.longest = ONE_OF(20000, brief ? 40000 : MODEL_MAX_LEN, 70000);
	run.tags = ONE_OF(1, 4, 32);
	run.crossings = ONE_OF(0, 10, 60);
	run.gap_ns = ONE_OF(500, 20000, 500000);
	run.receive_share = ONE_OF(0.2, 0.5, 0.7);
	run.wildcards = ONE_OF(0, 0.1, 0.5);
	choose_settings(scenario->protocol);
	choose_network();
	if (run.troubles & FAULTS)
		choose_faults();
	if (run.troubles & LINKS) {
		run.lifeline = sim_below(SIM_MAX_LINKS);
		sim_world.hides_rail = run.lifeline != 1 && sim_chance(0.5);
		for (int i = 1; i < SIM_MAX_LINKS; i++)
			sim_net.other_mtus[i] = ONE_OF(0, SLUICE_LINK_MIN_MTU, 1472, 8972);
		if (sim_world.two_rails)
			sim_net.other_mtus[1] = sluice_min(sim_net.other_mtus[1], 4096);
	}
	/* As in a large job, where a window is a packet or two. */
	if (run.troubles & DEPARTURES && sim_chance(0.5)) {
		sim_net.depth = 64;
		sim_world.job_size = 32;
	}
}
