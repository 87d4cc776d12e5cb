/* Asks the dynamic linker which libraries a file gets, and changes which this process has. */
#pragma once

/*
 * The file that `file` gets for the first library that it needs whose name has one of these
 * prefixes, or NULL. If the linker finds none, the name goes to *missing, which may be NULL.
 */
char *sluice_linker_find(const char *file, const char *const *prefixes, char **missing);

/*
 * A process holds one library of a name. If `file` would get another than this process has, the
 * command starts again with that one. It must have done nothing yet, and must make this call again.
 */
void sluice_linker_adopt(const char *file, const char *name);
