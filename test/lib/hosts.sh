# shellcheck shell=bash
# Two hosts, a and b, on different subnets with a router r between them. Call own_network first.
# Host a has 192.0.2.1 and 2001:db8:a::1 on eth0, and host b 198.51.100.1 and 2001:db8:b::1.

# attach_host HOST IPV4_PREFIX MTU
attach_host() {
	ip netns add "$1"
	ip -n "$1" link set lo up
	ip -n r link add "to-$1" mtu "$3" type veth peer eth0 netns "$1" mtu "$3"
	ip -n r addr add "$2.254/24" dev "to-$1"
	ip -n r addr add "2001:db8:$1::fe/64" dev "to-$1" nodad
	ip -n r link set "to-$1" up
	ip -n "$1" addr add "$2.1/24" dev eth0
	ip -n "$1" addr add "2001:db8:$1::1/64" dev eth0 nodad
	ip -n "$1" link set eth0 up
	ip -n "$1" route add default via "$2.254"
	ip -n "$1" route add default via "2001:db8:$1::fe"
}

# two_hosts [MTU_OF_A [MTU_OF_B]]
two_hosts() {
	ip netns add r
	ip netns exec r sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1 \
		net.ipv6.conf.default.accept_dad=0
	attach_host a 192.0.2 "${1:-1500}"
	attach_host b 198.51.100 "${2:-${1:-1500}}"
}

# on HOST COMMAND...
on() { ip netns exec "$@"; }
