/*
 * Runs a command with userfaultfd denied, as a container's default profile does.
 *
 *   no-userfaultfd COMMAND [ARG...]
 */
#include "../test/mem/replace.h"

int main(int argc, char **argv)
{
	if (argc < 2) {
		fputs("usage: no-userfaultfd COMMAND [ARG...]\n", stderr);
		return 2;
	}
	deny_userfaultfd();
	execvp(argv[1], argv + 1);
	perror(argv[1]);
	return 127;
}
