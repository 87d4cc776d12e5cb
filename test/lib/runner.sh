# shellcheck shell=bash
# How test/run finds tests, checks what they need, and runs them here or in the guest.
# A test is one line: NAME|SECONDS|NEEDS|MAKE TARGETS|PROGRAM|ARGUMENTS

DEFAULT_LIMIT=180
SKIP_STATUS=77

unit_tests() {
	local program

	for program in $(make -s list-tests); do
		echo "${program#test/}|$DEFAULT_LIMIT||$program|$BUILD/$program|"
	done
}

declared() { sed -n "s/^# $1: *//p" "$2"; }

# Plain "all" would start a second make, which races with the first over the libraries.
script_tests() {
	local file name limit needs builds cases line arguments more

	while read -r file; do
		name=${file#"$SOURCE/test/"} name=${name%.test}
		limit=$(declared limit "$file")
		needs=$(declared needs "$file" | xargs)
		builds=$(declared builds "$file" | xargs)
		mapfile -t cases < <(declared case "$file")
		for line in "${cases[@]:-}"; do
			read -r arguments <<<"${line%%|*}"
			more=''
			[[ $line == *'|'* ]] && read -r more <<<"${line#*|}"
			echo "$name${arguments:+:${arguments// /-}}|${limit:-$DEFAULT_LIMIT}|$needs${more:+ $more}|all-am $builds|$file|$arguments"
		done
	done < <(find "$SOURCE/test" -name '*.test' | LC_ALL=C sort)
}

# Succeeds, or prints what is lacking.
need_met() {
	local lack

	case $1 in
	root)
		((EUID == 0)) && unshare -nm true 2>/dev/null && return
		lack="root, with the right to make namespaces"
		;;
	ompi)
		command -v mpicc.openmpi >/dev/null && return
		lack="Debian's Open MPI (contrib/install-deps mpi)"
		;;
	ompi5 | mpich | impi)
		# Open MPI 5 runs Debian's binaries, and Intel MPI runs MPICH's.
		[[ $1 != ompi5 ]] || need_met ompi || return
		[[ -x $PEERS/$1/bin/mpiexec && -x $PEERS/mpich/bin/mpicc ]] && return
		lack="$1 from conda-forge (contrib/install-deps peers)"
		;;
	mpi4py)
		/usr/bin/python3 -c 'import mpi4py' 2>/dev/null && return
		lack="Debian's python3-mpi4py (contrib/install-deps test)"
		;;
	guest)
		lack="a build with verbs"
		if grep -q '^#define HAVE_VERBS' "$BUILD/config.h"; then
			[[ $(uname -m) == x86_64 ]] && type qemu-system-x86_64 busybox cpio depmod rdma apt-get &>/dev/null && return
			lack="the Soft-RoCE guest, on x86-64 Debian (contrib/install-deps guest)"
		fi
		;;
	long) return ;;
	fabtests)
		[[ -x $FABTESTS/fi_rdm || -x $FABTESTS/bin/fi_rdm ]] && return
		lack="fabtests, and FABTESTS=$FABTESTS has no fi_rdm"
		;;
	*)
		command -v "$1" >/dev/null && return
		lack="the command $1"
		;;
	esac
	echo "needs $lack"
	return 1
}

needs_met() {
	local need

	for need in $1; do need_met "$need" || return; done
}

# PROGRAM.MPI stands for that program, built for each family of MPIs that is installed.
make_targets() {
	local target

	for target in $1; do
		if [[ $target == *.MPI ]]; then
			need_met ompi >/dev/null && echo "${target%.MPI}.ompi"
			need_met mpich >/dev/null && echo "${target%.MPI}.mpich"
		else
			echo "$target"
		fi
	done
	return 0
}

record() { printf '%s %-44s %s\n' "$@" | tee -a "$RESULTS"; }

run_test() {
	local name limit program arguments log scratch start=$SECONDS status=0

	IFS='|' read -r name limit _ _ program arguments <<<"$1"
	log=$LOGS/${name//\//-}.log
	scratch=$(mktemp -d)
	# shellcheck disable=SC2086 # a case's words are separate arguments
	(cd "$BUILD" && { [[ $program != *.test ]] || cd "$scratch"; } &&
		srcdir=$SOURCE exec timeout -k 10 "$limit" "$program" $arguments) </dev/null >"$log" 2>&1 &
	# timeout(1) leaves the terminal's process group, so pass an interrupt on.
	trap 'kill $! 2>/dev/null; wait; rm -rf "$scratch"; exit 130' INT TERM
	wait $! || status=$?
	trap - INT TERM
	rm -rf "$scratch"

	if ((status == SKIP_STATUS)); then
		record SKIP "$name" "$(tail -n 1 "$log")"
	elif ((status == 0)) && grep -q '^\[  SKIPPED \]' "$log"; then
		record SKIP "$name" "$(grep -m 1 '^\[  SKIPPED \]' "$log")"
	elif ((status == 0)); then
		[[ $VERBOSE ]] && sed 's/^/    /' "$log"
		record PASS "$name" "$((SECONDS - start)) s"
	else
		grep -vE '^\[ +(RUN|OK) +\]' "$log" | tail -n 40 | sed 's/^/    /' || true
		((SECONDS - start >= limit)) && status="$status after its limit of $limit s"
		record FAIL "$name" "status $status; see $log"
	fi
}

# A coverage build's counts stay in the guest's memory until the end, and apart from the host's:
# each process rewrites them all, 9p is slow, and its locks do not reach the host.
run_as_guest() {
	local test counts=${GCOV_PREFIX:-}

	if [[ $counts ]]; then
		export GCOV_PREFIX=/tmp/counts
		# Some tests run as another user, who must be able to add to them.
		find "$BUILD" -name '*.gcno' | sed "s|^|$GCOV_PREFIX|; s/gcno$/gcda/" >/tmp/count-files
		sed 's|/[^/]*$||' /tmp/count-files | xargs -d '\n' mkdir -p
		(umask 0 && xargs -d '\n' touch </tmp/count-files)
	fi
	for test; do run_test "$test"; done
	[[ $counts ]] || return 0
	find "$GCOV_PREFIX" -type f -empty -delete
	cp -r "$GCOV_PREFIX" "$(mktemp -du "${counts%/*}/guest.XXXXXX")"
}

# One boot serves them all. A test that it never reached has failed.
run_in_guest() {
	# The guest cannot append to a file that others write meanwhile.
	local test name limit total=120 verdicts=$RESULTS.guest

	for test; do
		IFS='|' read -r _ limit _ <<<"$test"
		total=$((total + limit))
	done
	echo "test/run: booting the Soft-RoCE guest"
	h4d-model --build
	: >"$verdicts"
	# shellcheck disable=SC2016 # expanded in the guest
	(cd "$LOGS" && IN_GUEST=1 RESULTS=$verdicts \
		rxe-run -t "$total" -k "$SOURCE" -k "$BUILD" -k "${FABTESTS:-$BUILD}" -- \
		bash -c 'source "$SOURCE/test/lib/runner.sh"; run_as_guest "$@"' - "$@") || true
	cat "$verdicts" >>"$RESULTS"
	for test; do
		name=${test%%|*}
		grep -qF " $name " "$verdicts" || record FAIL "$name" "the guest ended first"
	done
}

# A job is one test, or all the guest's tests, a line each.
run_job() {
	local tests needs

	mapfile -t tests <<<"$1"
	IFS='|' read -r _ _ needs _ <<<"$1"
	if [[ " $needs " == *" guest "* ]]; then run_in_guest "${tests[@]}"; else run_test "$1"; fi
}

# run_jobs AT_ONCE JOB...
run_jobs() {
	(($# > 1)) || return 0
	# shellcheck disable=SC2016 # expanded for each job
	printf '%s\0' "${@:2}" |
		xargs -0 -n 1 -P "$1" bash -euo pipefail -c 'source "$SOURCE/test/lib/runner.sh"; run_job "$1"' -
}
