/* A scratch folder for each cmocka test, with its path as the test's state. */
#pragma once

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "unit.h"

static inline int folder_make(void **state)
{
	*state = strdup("scratch-XXXXXX");
	return !*state || !mkdtemp(*state);
}

static inline int folder_remove_entry(const char *path, const struct stat *file, int type,
				      struct FTW *walk)
{
	return remove(path);
}

static inline int folder_remove(void **state)
{
	int err = nftw(*state, folder_remove_entry, 4, FTW_DEPTH | FTW_PHYS);

	free(*state);
	return err;
}

#define folder_test(test) cmocka_unit_test_setup_teardown(test, folder_make, folder_remove)
