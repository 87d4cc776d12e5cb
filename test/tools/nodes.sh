# shellcheck shell=bash
# Jobs that sluice run starts on the hosts of job.sh, from host a. Call own_network first.
source "$SOURCE/test/tools/lib.sh"
source "$SOURCE/test/lib/job.sh"

job_hosts own-kernel
unset FI_SLUICE_IFACE
# A launcher's temporary files must not meet another test's, whose hosts have the same names.
export TMPDIR=/run

# use_mpi MPI: programs find its library. Open MPI 5 runs those that were built against 4.
use_mpi() { if [[ $1 == ompi ]]; then unset LD_LIBRARY_PATH; else export LD_LIBRARY_PATH=$PEERS/$1/lib; fi; }

# place MPI HOST...: sets $launch to the words that start one rank on each host in the list.
place() {
	local IFS=,

	launch=("$(launcher "$1")" -n $(($# - 1)))
	case $1 in
	ompi) launch+=(--host "${*:2}" --map-by node --mca plm_rsh_agent "$HOST_SHELL") ;;
	ompi5) launch+=(--host "${*:2}" --map-by node --prtemca plm_ssh_agent "$HOST_SHELL") ;;
	*) launch+=(-hosts "${*:2}" -ppn 1 -launcher rsh -launcher-exec "$HOST_SHELL") ;;
	esac
}

# on_nodes MPI 1|2: the same, for two ranks on host a, or for one on each host.
on_nodes() { if (($2 == 1)); then launch=("$(launcher "$1")" -n 2); else place "$1" "${HOSTS[@]}"; fi; }

# from_a ARGUMENT...: runs sluice run on host a.
from_a() { "$HOST_SHELL" "${HOSTS[0]}" "exec timeout -k 5 60 sluice run $(printf '%q ' "$@")"; }
