"""An mpi4py program: objects by each kind of send, a collective, and atomics on a window."""
from array import array

from mpi4py import MPI

world = MPI.COMM_WORLD
rank, size = world.Get_rank(), world.Get_size()
after, before = (rank + 1) % size, (rank - 1) % size

request = world.issend({"from": rank}, after)
assert world.recv(source=before) == {"from": before}
request.wait()
assert world.sendrecv(bytes([rank]) * 2**20, after, source=before) == bytes([before]) * 2**20
assert world.allgather(rank) == list(range(size))

cell, old = array("l", [-1]), array("l", [0])
window = MPI.Win.Create(cell, cell.itemsize, comm=world)
window.Fence()
window.Fetch_and_op(array("l", [rank]), old, after, op=MPI.MAX)
window.Fence()
window.Free()
assert (old[0], cell[0]) == (-1, before)
print(f"rank {rank} of {size} is right\n", end="")
