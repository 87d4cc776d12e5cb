# shellcheck shell=bash
# What every script test starts with: checks, and ways to start programs on sluice.
set -euo pipefail

export FI_PROVIDER=sluice FI_PROVIDER_PATH=$SLUICE_LIB
# Ranks outnumber the CPUs in many tests, and always may on a loaded machine.
export OMPI_MCA_mpi_yield_when_idle=1 I_MPI_THREAD_YIELD=2 I_MPI_SPIN_COUNT=1
export OMPI_MCA_hwloc_base_binding_policy=none PRTE_MCA_hwloc_default_binding_policy=none I_MPI_PIN=0

fail() { echo "failed: $*" >&2; exit 1; }
skip() { echo "$*"; exit 77; }

# expect FILE PATTERN: a line of FILE matches the extended regular expression; expect_no: none does.
expect() { grep -qE -- "$2" "$1" || { cat "$1" >&2; fail "no line matches '$2'"; }; }
expect_no() { ! grep -E -- "$2" "$1" >&2 || fail "a line matches '$2'"; }

# counter NAME FILE: the sum over the lines that FI_SLUICE_STATS=1 wrote.
counter() {
	awk -v name="$1" '/^sluice: / { for (i = 2; i <= NF; i++) if (index($i, name "=") == 1) {
		sum += substr($i, length(name) + 2); seen = 1 } }
		END { if (seen) printf "%.0f\n", sum; else exit 1 }' "$2" || fail "no counter $1 in $2"
}

# expect_counter FILE NAME OPERATOR VALUE, as in: expect_counter log udp_peers -gt 0
expect_counter() {
	local value

	value=$(counter "$2" "$1")
	test "$value" "$3" "$4" || { grep '^sluice' "$1" >&2; fail "$2 is $value, and should be $3 $4"; }
}

# use_link LINKS: what follows uses only these, and keeps UDP on the loopback interface.
use_link() { export FI_SLUICE_LINKS=$1 FI_SLUICE_IFACE=lo; }

# mpi_program MPI PROGRAM: the path of the build of PROGRAM, such as bench/burst, for that MPI.
mpi_program() { echo "$BUILD/$2.$([[ $1 == ompi* ]] && echo ompi || echo mpich)"; }

# mpi_run RANKS MPI PROGRAM [ARG...]: runs it on sluice, with the settings in the environment.
mpi_run() { run-on -n "$1" "$2" sluice "$(mpi_program "$2" "$3")" "${@:4}"; }

# own_network "$@": starts the test again in namespaces of its own, with only a loopback interface.
own_network() {
	[[ ${IN_OWN_NETWORK:-} ]] || IN_OWN_NETWORK=1 exec unshare --net --mount "$0" "$@"
	mount -t sysfs sysfs /sys
	mount -t tmpfs tmpfs /run
	ip link set lo up
}
