/* ordinary.c at the thread level that Open MPI 4's osc/pt2pt refuses. */
#define THREAD_LEVEL MPI_THREAD_MULTIPLE
#include "ordinary.c" /* NOLINT(bugprone-suspicious-include) */
