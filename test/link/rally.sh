# shellcheck shell=bash
# A rally is fi_pingpong with data checks, between two places. The test defines as_server and
# as_client, which each run a command in its place. Output goes to the files server and client.

# rally_start SERVER_ADDRESS [OPTION...]
rally_start() {
	local command=(timeout -k 2 60 fi_pingpong -p sluice -e rdm -c "${@:2}")

	FI_SLUICE_STATS=1 as_server sh -c "echo \$\$ >server.pid && exec \"\$@\"" sh "${command[@]}" \
		>server 2>&1 &
	server_pid=$!
	until as_server ss -Hltn 'sport = 47592' | grep -q .; do
		kill -0 "$server_pid" || fail "the server did not start: $(<server)"
		sleep 0.1
	done
	FI_SLUICE_STATS=1 as_client "${command[@]}" "$1" >client 2>&1 &
	client_pid=$!
}

# rally_passes LINK
rally_passes() {
	{ wait "$client_pid" && wait "$server_pid"; } || fail "$(tail server client)"
	expect_counter client "$1_peers" -eq 1
	expect_counter server "$1_peers" -eq 1
}

# rally_fails PATTERN: the client gives up by itself, and says why.
rally_fails() {
	local status=0

	wait "$client_pid" || status=$?
	((status != 0 && status != 124)) || fail "the client ended with status $status: $(<client)"
	expect client "^sluice\[.*$1"
	# A server that never heard of the client has nobody to give up on.
	kill "$(<server.pid)" 2>/dev/null || true
	wait "$server_pid" || true
}
