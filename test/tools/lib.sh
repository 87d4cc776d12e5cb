# shellcheck shell=bash
# What the tests of the sluice command share. The command must need none of the tests' settings.
unset FI_PROVIDER FI_PROVIDER_PATH
export PATH=$BUILD:$PATH FI_SLUICE_IFACE=lo
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe

# exits STATUSES COMMAND...: runs it into the files out and err; STATUSES is a pattern such as '0|1'.
exits() {
	local status=0

	"${@:2}" >out 2>err || status=$?
	[[ $status =~ ^($1)$ ]] || { cat out err >&2; fail "${*:2} exited with $status, not $1"; }
}

launcher() { if [[ $1 == ompi ]]; then command -v mpirun.openmpi; else echo "$PEERS/$1/bin/mpirun"; fi; }

# script NAME: makes a shell script in bin/ from standard input.
script() {
	mkdir -p bin
	{ echo '#!/usr/bin/env bash'; cat; } >"bin/$1"
	chmod +x "bin/$1"
}
