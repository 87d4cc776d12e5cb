"""Stands in for a wheel of mpi4py, which loads an MPI library before it chooses a module."""
import ctypes

library = ctypes.CDLL("libmpi.so.12")
