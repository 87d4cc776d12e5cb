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
# Intel MPI would otherwise run some collectives in its own shared memory.
mpi_run() {
	I_MPI_COLL_INTRANODE=pt2pt run-on -n "$1" "$2" sluice "$(mpi_program "$2" "$3")" "${@:4}"
}

# own_network "$@": starts the test again in namespaces of its own, with only a loopback interface.
own_network() {
	[[ ${IN_OWN_NETWORK:-} ]] || IN_OWN_NETWORK=1 exec unshare --net --mount "$0" "$@"
	mount -t sysfs sysfs /sys
	mount -t tmpfs tmpfs /run
	ip link set lo up
}

# sized USUAL SMALL: the second in the guest, whose CPU is emulated.
sized() { if [[ ${IN_GUEST:-} ]]; then echo "$2"; else echo "$1"; fi; }

# mpi_check RANKS MPI NAME [ARG...]: runs test/mpi/NAME, which must pass and cause no warning.
# The counters are left in the file "log".
mpi_check() {
	FI_SLUICE_STATS=1 LARGEST=${LARGEST:-$(sized 2097152 262144)} \
		mpi_run "$1" "$2" "test/mpi/$3" "${@:4}" >output 2>log || { cat output log; fail "$3 under $2"; }
	expect output "^$3: ok"
	expect_no log '^sluice\['
	expect_counter log malformed -eq 0
}

# pingpong_start [OPTION...]: starts libfabric's fi_pingpong twice, as $server and $client, writing
# server.log and client.log. Each gets the settings in $SERVER_SETTINGS or $CLIENT_SETTINGS too.
pingpong_start() {
	local port

	port=$(free_port)
	# shellcheck disable=SC2086 # a list of settings
	env ${SERVER_SETTINGS:-} fi_pingpong -p sluice -e rdm -B "$port" "$@" >server.log 2>&1 &
	server=$!
	await_listener "$port" "$server"
	# shellcheck disable=SC2086
	env ${CLIENT_SETTINGS:-} fi_pingpong -p sluice -e rdm -P "$port" "$@" 127.0.0.1 >client.log 2>&1 &
	# shellcheck disable=SC2034 # for the caller
	client=$!
}

# A TCP port below the ephemeral ones, which nothing uses now.
free_port() {
	local port

	while port=$((10000 + RANDOM % 20000)) && grep -qs "$(printf ':%04X ' "$port")" /proc/net/tcp{,6}; do :; done
	echo "$port"
}

# await_listener PORT PID: returns when the port listens, or the process has ended.
await_listener() {
	local pattern

	printf -v pattern ':%04X 0+:0000 0A ' "$1"
	while ! grep -qsE "$pattern" /proc/net/tcp{,6} && kill -0 "$2" 2>/dev/null; do sleep 0.02; done
}
