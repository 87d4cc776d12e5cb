/* The FI_SLUICE_* settings, declared once in the table in settings.c. */
#pragma once

#include "base/compiler.h"

enum sluice_link_kind {
	SLUICE_LINK_SHM = 1 << 0,
	SLUICE_LINK_VERBS = 1 << 1,
	SLUICE_LINK_UDP = 1 << 2,
};

enum sluice_protocol {
	SLUICE_EAGER,
	SLUICE_HYBRID,
	SLUICE_STREAM,
	SLUICE_READ,
	SLUICE_WRITE,
	SLUICE_INVITE,
	SLUICE_PROTOCOLS
};

enum sluice_scheme {
	SLUICE_PACK,
	SLUICE_PIPELINE,
	SLUICE_SGL,
	SLUICE_UMR,
	SLUICE_SCHEMES
};

/* Both end with NULL. */
extern const char *const sluice_protocol_names[];
extern const char *const sluice_scheme_names[];

/* The value of a number or choice that the user did not set. An unset text setting is NULL. */
#define SLUICE_UNSET (-1)
#define SLUICE_DEFAULT_POOL_DIR "/dev/shm"
/* A warning names a silent peer after this long, well before the timeout declares it dead. */
#define SLUICE_WARN_AFTER_S 30

struct sluice_range {
	int first, last;
};

struct sluice_settings {
	int links; /* of enum sluice_link_kind */
	const char *device, *iface;
	int gid, tclass, sl, mtu;
	struct sluice_range ports;
	int credits;
	const char *pool_dir;
	int protocol, layout, umr;
	int rc_pairs;
	int timeout_s;
	int stats;
	const char *trace, *profile;
	int trace_mib;
	const char *notify;
};

struct sluice_setting {
	const char *name; /* after FI_SLUICE_ */
	const char *help;
	size_t offset;
	bool (*parse)(const struct sluice_setting *setting, const char *text, void *value);
	const char *const *words;
	int low, high;
};

/* Ends with an entry that has no name. */
extern const struct sluice_setting sluice_setting_table[];

void sluice_settings_default(struct sluice_settings *settings);

/*
 * Fills in what `lookup` gives for each name; NULL looks in the environment. A bad value logs the
 * accepted ones, once, and gives -EINVAL. Text settings point into what `lookup` returned.
 */
int sluice_settings_load(struct sluice_settings *settings, const char *(*lookup)(const char *name));
