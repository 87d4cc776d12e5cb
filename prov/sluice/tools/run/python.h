/* Recognises the MPI behind a Python interpreter's mpi4py. */
#pragma once

#include "common/mpi.h"

/* `program` is an interpreter, or a script that names one. Says whether it recognised an MPI. */
bool sluice_mpi_from_python(struct sluice_mpi *mpi, const char *program);

/* Whether mpi4py will ask for MPI_THREAD_MULTIPLE, as it does unless told otherwise. */
bool sluice_mpi4py_wants_threads(void);
