/* The findings about one host, and the checks that make them. No check changes anything. */
#pragma once

#include "common/json.h"
#include "common/text.h"

/* From best to worst. */
enum sluice_health {
	SLUICE_FINE,
	SLUICE_NOTE, /* worth knowing, but costs nothing here or cannot be told */
	SLUICE_SLOW,
	SLUICE_BROKEN,
};

struct sluice_finding {
	enum sluice_health health;
	const char *check; /* a public name */
	char *text, *effect, *cure;
};

struct sluice_exam {
	const char *root; /* what holds sys and proc: "" for this host */
	struct sluice_finding *findings;
	size_t count;

	/* What earlier checks have learnt. */
	bool is_virtual;
	unsigned int cpus, cores, numa_nodes;
	unsigned int rdma_devices;
};

void sluice_exam_find(struct sluice_exam *exam, enum sluice_health health, const char *check,
		      const char *format, ...) __attribute__((format(printf, 4, 5)));
/* Adds the effect and the cure to the last finding. */
void sluice_exam_advise(struct sluice_exam *exam, const char *effect, const char *cure_format, ...)
	__attribute__((format(printf, 3, 4)));

enum sluice_health sluice_exam_verdict(const struct sluice_exam *exam);
void sluice_exam_print(const struct sluice_exam *exam);
void sluice_exam_write(const struct sluice_exam *exam, struct sluice_json *json);
void sluice_exam_free(struct sluice_exam *exam);

/* These read only files under the root, and must come in this order. */
void sluice_check_processors(struct sluice_exam *exam);
void sluice_check_nics(struct sluice_exam *exam);
void sluice_check_kernel(struct sluice_exam *exam);

/* `device` is a PCI function's folder in sysfs. */
void sluice_check_pcie(struct sluice_exam *exam, const char *name, const char *device);
void sluice_check_locality(struct sluice_exam *exam, const char *name, const char *device);

/* These try things on this host. `launcher` and `libfabric` may be NULL. */
void sluice_check_software(struct sluice_exam *exam, const char *launcher, const char *libfabric);
void sluice_check_links(struct sluice_exam *exam);

struct sluice_mpi;
void sluice_check_mpi_issues(struct sluice_exam *exam, const struct sluice_mpi *mpi);

/* Says in one line whether the chosen libfabric loads sluice. It spoils the environment. */
bool sluice_try_loading(void);

/* Says how `slots` UD sends would be shared if every core ran a rank. */
void sluice_check_credits(struct sluice_exam *exam, const char *name, unsigned int slots);
