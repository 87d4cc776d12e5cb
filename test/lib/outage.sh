# shellcheck shell=bash
# In the guest: runs bench/outage.c, and cuts and mends the wire between rxe0 and rxe1 under it.

# A second wire, between rxe2 and rxe3. It lasts as long as the guest.
second_wire() {
	local i

	[[ ! -e /sys/class/net/v2 ]] || return 0
	ip link add v2 mtu 4200 address 02:00:00:00:00:03 type veth peer v3 mtu 4200 address 02:00:00:00:00:04
	for i in 2 3; do
		echo 1 >/proc/sys/net/ipv4/conf/v$i/accept_local
		ip addr add 198.51.100.$((i + 1))/24 dev v$i
		ip link set v$i up
		ip neigh add 198.51.100.$((6 - i)) lladdr 02:00:00:00:00:0$((6 - i)) dev v$i
		rdma link add rxe$i type rxe netdev v$i
	done
}

# Taking the veth down in mid-transfer would lock up the guest's kernel.
cut_wire() { for end in v0 v1; do tc qdisc add dev $end root netem loss 100%; done; }
mend_wire() { for end in v0 v1; do tc qdisc del dev $end root 2>/dev/null || true; done; }

# packets_sent DEVICE: by the kernel's count.
packets_sent() { cat "/sys/class/infiniband/$1/ports/1/hw_counters/sent_pkts"; }

# outage_start PROGRAM ARGUMENT DEVICES...: a rank for each list of devices, as $job.
outage_start() {
	rm -f stop trips
	# shellcheck disable=SC2016 # expanded by each rank
	timeout -k 2 200 run-on -n $(($# - 2)) ompi sluice bash -c \
		'lists=("${@:3}"); FI_SLUICE_DEVICE=${lists[OMPI_COMM_WORLD_RANK]} exec "$1" "$2"' \
		- "$@" >output 2>log &
	job=$!
}

# await_trips COUNT: returns when the last rank has made that many more, or the job has ended.
await_trips() {
	local goal=$(($(cat trips 2>/dev/null || echo 0) + $1))

	while kill -0 "$job" 2>/dev/null && (($(cat trips 2>/dev/null || echo 0) < goal)); do sleep 0.3; done
}

outage_stop() { touch stop && wait "$job"; }
