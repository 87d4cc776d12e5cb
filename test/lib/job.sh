# shellcheck shell=bash
# MPI jobs that span the two hosts of hosts.sh, which a launcher knows by their addresses.

HOSTS=(192.0.2.1 198.51.100.1)
HOST_SHELL=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/host-shell
# shellcheck source=test/lib/hosts.sh
source "${HOST_SHELL%/*}/hosts.sh"

# job_host NAME ADDRESS BOOT_ID_FILE
job_host() {
	echo "$1" >"/run/$2.name"
	cat "$3" >"/run/$2.boot_id"
	# Otherwise a batch of packets would cross the router as one.
	ip -n "$1" link set eth0 gso_max_segs 1
}

# job_hosts own-kernel|same-kernel: whether the hosts seem to be machines, or containers on one.
job_hosts() {
	local id=/proc/sys/kernel/random/uuid

	[[ $1 == own-kernel ]] || id=/proc/sys/kernel/random/boot_id
	two_hosts 1500
	job_host a "${HOSTS[0]}" $id
	job_host b "${HOSTS[1]}" $id
	# Intel MPI's launcher looks the addresses up, and would wait for a name server.
	printf '127.0.0.1 localhost\n%s a\n%s b\n' "${HOSTS[@]}" >/run/hosts
	mount --bind /run/hosts /etc/hosts
}

# job_loss PERCENT: the router drops that many UDP packets, and counts them.
job_loss() {
	on r nft -f - <<-END
		table inet loss {
			chain forward {
				type filter hook forward priority 0
				meta l4proto udp numgen random mod 100 < $1 counter drop
			}
		}
	END
}

# job_run RANKS_ON_A RANKS_ON_B MPI TRANSPORT PROGRAM [ARG...]: launched from host a.
job_run() {
	local slots=${HOSTS[0]}:$1,${HOSTS[1]}:$2 placement

	placement=(-hosts "$slots" -launcher rsh -launcher-exec "$HOST_SHELL")
	[[ $3 == ompi ]] && placement=(--host "$slots" --mca plm_rsh_agent "$HOST_SHELL")
	"$HOST_SHELL" "${HOSTS[0]}" "$(printf '%q ' run-on -n $(($1 + $2)) "$3" "$4" "${placement[@]}" "${@:5}")"
}
