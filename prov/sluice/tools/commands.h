/* The subcommands. Each gets its own name as argv[0], and returns the exit status. */
#pragma once

#define SLUICE_COMMANDS(X)                                                             \
	X(run, "start an MPI job so that it uses sluice or fails clearly")             \
	X(doctor, "check this host's software, devices and tuning")                    \
	X(qualify, "test the fabric, and what sluice assumes of it, on an allocation") \
	X(stat, "show what this node's ranks are doing, and what they wait for")       \
	X(report, "sum up a job's trace, in the terminal or as a page")                \
	X(tune, "make a protocol profile from a trace")

#define X(name, summary) int sluice_##name##_main(int argc, char **argv);
SLUICE_COMMANDS(X)
#undef X
