/* An OpenSHMEM program, in which each process puts its number into the next one. */
#include <shmem.h>
#include <stdio.h>

int main(void)
{
	static long cell = -1;

	shmem_init();
	shmem_long_p(&cell, shmem_my_pe(), (shmem_my_pe() + 1) % shmem_n_pes());
	shmem_barrier_all();
	printf("process %d was put %ld\n", shmem_my_pe(), cell);
	shmem_finalize();
	return 0;
}
