/* Recognises an MPI from its launcher, or from the libraries of a program. */
#pragma once

#include "common/text.h"

enum sluice_mpi_kind {
	SLUICE_MPI_UNKNOWN,
	SLUICE_OPEN_MPI,
	SLUICE_MPICH,
	SLUICE_INTEL_MPI,
};

struct sluice_mpi {
	enum sluice_mpi_kind kind;
	char version[32]; /* only a launcher tells it */
	int major;	  /* of Open MPI's version; 0 if unknown */
	char *library;	  /* NULL if not found, as is the next */
	char *libfabric;  /* its own; without one it takes the system's */
	char *missing;	  /* the MPI library that a program needs and cannot find */
	bool lacks_ofi;
};

const char *sluice_mpi_name(enum sluice_mpi_kind kind);

/* Each says whether it recognised one. The first runs `launcher --version`. */
bool sluice_mpi_from_launcher(struct sluice_mpi *mpi, const char *launcher);
bool sluice_mpi_from_program(struct sluice_mpi *mpi, const char *program);
bool sluice_mpi_from_library(struct sluice_mpi *mpi, const char *library);

/* The PATH that the launcher named by `word` needs, or NULL if the present one will do. */
char *sluice_mpi_search_path(const char *word);

void sluice_mpi_free(struct sluice_mpi *mpi);
