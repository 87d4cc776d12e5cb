/*
 * Another user of the host gets nothing from the sockets and files of this test's endpoints, even
 * knowing their addresses. Each attempt is first made as the owner, to show that it could succeed.
 */
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <grp.h>
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../ofi/rig.h"
#include "base/status.h"
#include "route/credit/credit.h"
#include "route/shm/segment.h"

#define OWNER 0
#define NOBODY 65534

/* Like /dev/shm: all may add files, and remove their own. */
#define COMMON_FOLDER "/run/common"

static struct sluice_addr target;
static char path[PATH_MAX];

/* Runs `deed` in a process of that user, and returns its result. */
static int as_user(uid_t user, int (*deed)(void))
{
	pid_t child = fork();
	int status;

	if (!child) {
		setenv("CMOCKA_TEST_ABORT", "1", 1);
		assert_false(setgroups(0, NULL) || setgid(user) || setuid(user));
		_exit(deed());
	}
	poll_until(waitpid(child, &status, WNOHANG) == child);
	assert_true(WIFEXITED(status));
	return WEXITSTATUS(status);
}

static void open_target(void)
{
	open_pair();
	round_trip(a, b);
	memcpy(&target, a->name, sizeof(target));
}

static struct sockaddr_un shm_socket_name(const char *purpose)
{
	struct sockaddr_un name = { .sun_family = AF_UNIX };

	sprintf(name.sun_path + 1, "sluice-%u-%05x-%s", (unsigned int)target.pid,
		(unsigned int)target.shm_name, purpose);
	return name;
}

static bool file_mentions(const char *file, const char *word)
{
	FILE *stream = fopen(file, "re");
	bool found = false;
	char line[512];

	assert_non_null(stream);
	while (!found && fgets(line, sizeof(line), stream))
		found = strstr(line, word);
	fclose(stream);
	return found;
}

/* Introduces itself as a peer does, and waits until the endpoint has hung up. */
static int offer_a_ring(void)
{
	struct shm_hello hello = { .from = target,
				   .to = target.incarnation,
				   .ring_offset = SHM_RINGS_OFFSET,
				   .ring_bytes = SHM_SMALLEST_RING };
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))] = { 0 };
	struct msghdr message = { .msg_iov = &(struct iovec){ &hello, sizeof(hello) },
				  .msg_iovlen = 1,
				  .msg_control = control,
				  .msg_controllen = sizeof(control) };
	struct cmsghdr *rights = (struct cmsghdr *)control;
	struct sockaddr_un name = shm_socket_name("meet");
	int memfd = memfd_create("offered-ring", MFD_ALLOW_SEALING);
	int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);

	hello.from.incarnation ^= 1;
	assert_false(ftruncate(memfd, SHM_SEGMENT_BYTES) ||
		     fcntl(memfd, F_ADD_SEALS, F_SEAL_SHRINK));
	*rights = (struct cmsghdr){ CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS };
	memcpy(CMSG_DATA(rights), &memfd, sizeof(memfd));
	assert_int_equal(connect(fd, (struct sockaddr *)&name, sizeof(name)), 0);
	sendmsg(fd, &message, MSG_NOSIGNAL);
	return recv(fd, &hello, sizeof(hello), 0) > 0;
}

static void its_memory_is_not_mapped(void **state)
{
	open_target();
	assert_int_equal(as_user(NOBODY, offer_a_ring), 0);
	assert_false(file_mentions("/proc/self/maps", "offered-ring"));
	round_trip(a, b);
	assert_int_equal(as_user(OWNER, offer_a_ring), 0);
	assert_true(file_mentions("/proc/self/maps", "offered-ring"));
}

/* Whether b hands its memory to a user who has taken the socket's name of a closed endpoint. */
static bool memory_goes_to(uid_t user)
{
	int listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0), fd;
	struct sockaddr_un name;
	bool given;
	char byte;

	open_pair();
	memcpy(&target, a->name, sizeof(target));
	node_close(a);
	name = shm_socket_name("meet");
	assert_int_equal(bind(listener, (struct sockaddr *)&name, sizeof(name)), 0);
	/* A listener belongs to whoever calls listen(). */
	assert_false(seteuid(user) || listen(listener, 1) || seteuid(OWNER));
	fi_tinject(b->ep, "x", 1, 0, 0);
	fd = accept(listener, NULL, NULL);
	assert_true(fd >= 0);
	given = recv(fd, &byte, 1, 0) > 0;
	close(fd);
	close(listener);
	return given;
}

static void it_is_given_no_memory(void **state)
{
	stderr_capture();
	assert_true(memory_goes_to(OWNER));
	assert_false(memory_goes_to(NOBODY));
	assert_contains(stderr_release(), "run both as one user");
}

static int send_wake_ups(void)
{
	struct sockaddr_un name = shm_socket_name("wake");
	int fd = socket(AF_UNIX, SOCK_DGRAM, 0), sent = 0;
	char junk[256];

	fill(junk, sizeof(junk), 1);
	for (size_t len = 0; len < 100; len++)
		sent += sendto(fd, junk, len, MSG_DONTWAIT, (void *)&name, sizeof(name)) >= 0;
	return sent;
}

static void its_wake_ups_change_nothing(void **state)
{
	char *in = rig_buffer(SLUICE_MIB);

	open_target();
	post(fi_trecv(a->ep, in, SLUICE_MIB, NULL, FI_ADDR_UNSPEC, 0, 0, CONTEXT(1)));
	assert_true(as_user(NOBODY, send_wake_ups) > 0);
	assert_int_equal(a->done_count, 0);
	post(fi_tsend(b->ep, rig_pattern(SLUICE_MIB, 2), SLUICE_MIB, NULL, a->addr, 0, CONTEXT(2)));
	await(a, 1);
	assert_pattern(in, SLUICE_MIB, 2);
}

static int ask_for_status(void)
{
	struct sockaddr_un name = { .sun_family = AF_UNIX };
	int len = sprintf(name.sun_path + 1, SLUICE_STATUS_SOCKET "%u-%u-%u-0x%" PRIx64, OWNER,
			  (unsigned int)target.pid, (unsigned int)SLUICE_NO_RANK,
			  sluice_status_id(&target));
	int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);
	char byte;

	assert_int_equal(
		connect(fd, (void *)&name, offsetof(struct sockaddr_un, sun_path) + 1 + len), 0);
	return recv(fd, &byte, 1, 0) > 0;
}

static void it_gets_no_status(void **state)
{
	open_target();
	assert_true(as_user(OWNER, ask_for_status));
	assert_false(as_user(NOBODY, ask_for_status));
}

static void socket_names_do_not_give_the_incarnation_away(void **state)
{
	char number[24];

	open_target();
	sprintf(number, "%" PRIx64, sluice_status_id(&target));
	assert_true(file_mentions("/proc/net/unix", number));
	sprintf(number, "%" PRIx64, target.incarnation);
	assert_false(file_mentions("/proc/net/unix", number));
}

/* How many of five ways to read or spoil the file succeed. The last takes it away. */
static int handle_file(void)
{
	int ways = open(path, O_RDONLY) >= 0;

	ways += open(path, O_WRONLY) >= 0;
	ways += !chmod(path, 0666);
	ways += !truncate(path, SLUICE_MIB);
	return ways + !unlink(path);
}

static void find_one(const char *pattern)
{
	glob_t found;

	assert_int_equal(glob(pattern, 0, NULL, &found), 0);
	snprintf(path, sizeof(path), "%s", found.gl_pathv[0]);
	globfree(&found);
}

static void assert_private(const char *pattern)
{
	find_one(pattern);
	assert_int_equal(as_user(NOBODY, handle_file), 0);
	assert_int_equal(as_user(OWNER, handle_file), 5);
}

static void it_cannot_touch_a_trace(void **state)
{
	setenv("FI_SLUICE_TRACE", COMMON_FOLDER "/new", 1);
	open_target();
	assert_private(COMMON_FOLDER "/new/*");
	setenv("FI_SLUICE_TRACE", COMMON_FOLDER, 1);
	open_target();
	unsetenv("FI_SLUICE_TRACE");
	assert_private(COMMON_FOLDER "/*.*");
}

static struct sluice_credits *join_pool(void)
{
	struct sluice_settings settings;
	struct sluice_credits *credits;

	sluice_settings_default(&settings);
	settings.pool_dir = COMMON_FOLDER;
	assert_int_equal(sluice_credits_get(&settings, "nic", 64, &credits), 0);
	return credits;
}

static void it_cannot_touch_the_pool(void **state)
{
	struct sluice_credits *credits = join_pool();

	assert_private(COMMON_FOLDER "/sluice-pool*");
	sluice_credits_put(credits);
}

static int plant_file(void)
{
	return open(path, O_WRONLY | O_CREAT | O_EXCL, 0666) < 0;
}

static void a_pool_that_it_planted_is_not_used(void **state)
{
	struct sluice_credits *credits = join_pool();
	struct stat planted;

	find_one(COMMON_FOLDER "/sluice-pool*");
	sluice_credits_put(credits);
	assert_int_equal(as_user(NOBODY, plant_file), 0);
	stderr_capture();
	credits = join_pool();
	assert_contains(stderr_release(), "set FI_SLUICE_POOL_DIR");
	assert_true(sluice_credits_take(credits, 1, sluice_monotonic_ns()));
	assert_false(file_mentions("/proc/self/maps", path));
	assert_int_equal(stat(path, &planted), 0);
	assert_int_equal(planted.st_size, 0);
	sluice_credits_give(credits, 1, 0, sluice_monotonic_ns());
	sluice_credits_put(credits);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		rig_test(its_memory_is_not_mapped),
		rig_test(it_is_given_no_memory),
		rig_test(its_wake_ups_change_nothing),
		rig_test(it_gets_no_status),
		rig_test(socket_names_do_not_give_the_incarnation_away),
		rig_test(it_cannot_touch_a_trace),
		rig_test(it_cannot_touch_the_pool),
		rig_test(a_pool_that_it_planted_is_not_used),
	};

	/* Nothing may depend on a careful umask. */
	umask(0);
	return mkdir(COMMON_FOLDER, 01777) || rig_main(argc, argv, tests);
}
