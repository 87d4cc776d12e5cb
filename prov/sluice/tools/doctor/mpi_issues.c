/* Names the bugs of an MPI that sluice run cannot avoid. docs/mpi-issues.md is its twin. */
#include <string.h>

#include "common/mpi.h"
#include "doctor/exam.h"

static const struct issue {
	enum sluice_mpi_kind kind;
	const char *first, *fixed; /* versions; no fix is known if the second is NULL */
	const char *bug, *effect, *cure;
} issues[] = {
	{ SLUICE_OPEN_MPI, "4.1", "5",
	  "pml/cm never acknowledges an MPI_Ssend that MPI_Mprobe takes", "the sender hangs",
	  "sluice run --pml ob1, which is the default for mpi4py" },
	{ SLUICE_OPEN_MPI, "4.1", "4.1.6",
	  "pml/cm ignores the offset of a contiguous datatype in persistent sends and "
	  "MPI_Alltoallw",
	  "the wrong bytes are sent, or the rank crashes",
	  "sluice run --pml ob1, or a newer Open MPI" },
	{ SLUICE_OPEN_MPI, "4.1", "5",
	  "windows under MPI_THREAD_MULTIPLE have only osc/rdma, which sluice run also gives to a "
	  "program that a script hides",
	  "MPI_Compare_and_swap on a rank's own window can crash, and a dynamic window can hang",
	  "ask for a lower thread level, and set OMPI_MCA_osc=sm,pt2pt; for mpi4py, set "
	  "MPI4PY_RC_THREAD_LEVEL=single" },
	{ SLUICE_OPEN_MPI, "5.0", NULL, "pml/cm lacks fault tolerance (ULFM)",
	  "MPIX_Comm_revoke does not revoke", "sluice run --pml ob1" },
	{ SLUICE_MPICH, "5.0", NULL,
	  "MPI_Dist_graph_create confuses messages from this node and from others",
	  "on several nodes, over any network, the graph can be wrong",
	  "call MPI_Dist_graph_create_adjacent instead" },
	{ SLUICE_INTEL_MPI, "2021.17", NULL, "a dynamic window's MPI_WIN_SIZE is -1 instead of 0",
	  "a program that reads it can fail", "set MPIR_CVAR_CH4_OFI_ENABLE_RMA=0" },
};

void sluice_check_mpi_issues(struct sluice_exam *exam, const struct sluice_mpi *mpi)
{
	for (const struct issue *issue = issues; issue < issues + ARRAY_SIZE(issues); issue++) {
		if (issue->kind != mpi->kind || strverscmp(mpi->version, issue->first) < 0 ||
		    (issue->fixed && strverscmp(mpi->version, issue->fixed) >= 0))
			continue;
		sluice_exam_find(exam, SLUICE_NOTE, "mpi-bug", "%s %s: %s",
				 sluice_mpi_name(mpi->kind), mpi->version, issue->bug);
		sluice_exam_advise(exam, issue->effect, "%s", issue->cure);
	}
}
