# shellcheck shell=bash
# A one-node Slurm for a test that has namespaces of its own. It ends with the test.

start_slurm() {
	local state=/run/slurm-test deadline=$((SECONDS + 40))

	mkdir -p "$state"/{controller,node}
	head -c 128 /dev/urandom >"$state/key"
	chmod 600 "$state/key"
	export SLURM_CONF=$state/slurm.conf
	cat >"$SLURM_CONF" <<-CONF
		ClusterName=test
		SlurmctldHost=$(hostname -s)(127.0.0.1)
		SlurmUser=root
		AuthInfo=socket=$state/munge
		StateSaveLocation=$state/controller
		SlurmdSpoolDir=$state/node
		SlurmctldPidFile=$state/controller.pid
		SlurmdPidFile=$state/node.pid
		ProctrackType=proctrack/linuxproc
		SlurmdParameters=config_overrides
		SchedulerParameters=batch_sched_delay=0
		NodeName=$(hostname -s) NodeAddr=127.0.0.1 CPUs=4
		PartitionName=all Nodes=ALL Default=YES
	CONF
	# This plugin leaves the machine's control groups alone until asked to use them.
	echo CgroupPlugin=cgroup/v1 >"$state/cgroup.conf"
	# Slurm resolves no IPv4 address on a host that has only loopback's.
	ip address add 192.0.2.1/32 dev lo
	trap 'kill $(jobs -p) 2>/dev/null; wait' EXIT
	munged --foreground --force --key-file "$state/key" --socket "$state/munge" \
		--pid-file "$state/munge.pid" --seed-file "$state/seed" &>munged.log &
	until [[ -S $state/munge ]] || ((SECONDS > deadline)); do sleep 0.1; done
	slurmctld -D &>slurmctld.log &
	slurmd -D &>slurmd.log &
	until [[ $(sinfo -h -o %t 2>/dev/null) == idle ]]; do
		((SECONDS < deadline)) || { tail ./*.log >&2; fail "Slurm did not start"; }
		sleep 0.2
	done
}
