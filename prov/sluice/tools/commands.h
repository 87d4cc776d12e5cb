/* The subcommands. Each gets its own name as argv[0], and returns the exit status. */
#pragma once

#define SLUICE_COMMANDS(X)

#define X(name, summary) int sluice_##name##_main(int argc, char **argv);
SLUICE_COMMANDS(X)
#undef X
