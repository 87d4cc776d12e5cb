"""Starts MPICH on import, as mpi4py does, and prints this process's place in the job."""
import ctypes

from . import library

COMM_WORLD = 0x44000000

rank, size = ctypes.c_int(), ctypes.c_int()
library.MPI_Init(None, None)
library.MPI_Comm_rank(COMM_WORLD, ctypes.byref(rank))
library.MPI_Comm_size(COMM_WORLD, ctypes.byref(size))
print(f"rank {rank.value} of {size.value}\n", end="")
library.MPI_Finalize()
