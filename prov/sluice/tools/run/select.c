/* The settings that make each MPI use sluice and nothing else. */
#include <stdlib.h>
#include <string.h>

#include "common/fabric.h"
#include "common/files.h"
#include "common/process.h"
#include "common/term.h"
#include "run/plan.h"

static void select_open_mpi(struct sluice_plan *plan)
{
	sluice_plan_require(plan, "OMPI_MCA_pml", "cm");
	sluice_plan_require(plan, "OMPI_MCA_mtl", "ofi");
	sluice_plan_require(plan, "OMPI_MCA_mtl_ofi_provider_include", "sluice");
	sluice_plan_set(plan, "OMPI_MCA_mtl_ofi_provider_exclude", NULL);
	sluice_plan_set(plan, "OMPI_MCA_opal_common_ofi_provider_include", NULL);
	sluice_plan_set(plan, "OMPI_MCA_opal_common_ofi_provider_exclude", NULL);
	/* One-sided operations bypass the mtl, and would go to UCX or TCP. */
	sluice_plan_set(plan, "OMPI_MCA_btl", "self,ofi");
	sluice_plan_set(plan, "OMPI_MCA_osc", "^ucx");
}

static void select_mpich(struct sluice_plan *plan, bool mpi_shm)
{
	sluice_plan_require(plan, "MPIR_CVAR_CH4_NETMOD", "ofi");
	sluice_plan_set(plan, "MPIR_CVAR_OFI_USE_PROVIDER", NULL);
	sluice_plan_set(plan, "MPIR_CVAR_NOLOCAL",
			mpi_shm ? "0" : (getenv("MPIR_CVAR_NOLOCAL") ?: "1"));
}

static bool is_listed(const char *word, const char *const *list)
{
	while (*list && strcasecmp(word, *list) != 0)
		list++;
	return *list;
}

static bool select_intel_mpi(struct sluice_plan *plan, bool mpi_shm)
{
	static const char *const retired[] = { "dapl", "tcp", "tmi", "ofa", NULL };
	static const char *const current[] = { "", "shm", "ofi", NULL };
	const char *fabrics = getenv("I_MPI_FABRICS") ?: "";
	const char *colon = strchr(fabrics, ':'), *network = colon ? colon + 1 : fabrics;
	const char *chosen = mpi_shm || !strncasecmp(fabrics, "shm", 3) ? "shm:ofi" : "ofi";

	if (is_listed(network, retired)) {
		sluice_complain(
			"I_MPI_FABRICS=%s dates from Intel MPI 2018; since 2019 every network is "
			"reached through libfabric (ofi), so using I_MPI_FABRICS=%s",
			fabrics, chosen);
	} else if (!is_listed(network, current) && plan->mpi.kind == SLUICE_INTEL_MPI) {
		sluice_complain("I_MPI_FABRICS=%s is not valid; use ofi or shm:ofi", fabrics);
		return false;
	}
	sluice_plan_set(plan, "I_MPI_FABRICS", chosen);
	sluice_plan_require(plan, "I_MPI_OFI_PROVIDER", "sluice");
	sluice_plan_set(plan, "I_MPI_FABRICS_LIST", NULL);
	return true;
}

static bool names_slurm_interface(const struct sluice_plan *plan)
{
	for (size_t i = plan->launcher_index; i < plan->program_index; i++) {
		if (!strcmp(plan->command[i], "--mpi") || !strncmp(plan->command[i], "--mpi=", 6))
			return true;
	}
	return getenv("SLURM_MPI_TYPE");
}

/* Without the process-management interface that its MPI speaks, each rank runs as a job of one. */
static bool select_slurm_interface(struct sluice_plan *plan)
{
	const char *srun = plan->command[plan->launcher_index];
	const char *wanted = plan->mpi.kind == SLUICE_OPEN_MPI ? "pmix" : "pmi2";
	SLUICE_AUTO_FREE char *offered = NULL;

	if (!plan->mpi.kind || names_slurm_interface(plan))
		return true;
	if (plan->mpi.kind == SLUICE_MPICH &&
	    sluice_file_contains(plan->mpi.library, "PMIx_Init") &&
	    !sluice_file_contains(plan->mpi.library, "PMI_FD"))
		wanted = "pmix";
	if (plan->mpi.kind == SLUICE_INTEL_MPI &&
	    strstr(getenv("I_MPI_PMI_LIBRARY") ?: "", "libpmix"))
		wanted = "pmix";
	offered = sluice_process_output((const char *[]){ srun, "--mpi=list", NULL }, NULL);
	if (!strstr(offered, wanted)) {
		sluice_complain("%s needs %s, which 'srun --mpi=list' does not offer; name another "
				"interface with srun --mpi, or launch with mpirun",
				sluice_mpi_name(plan->mpi.kind), wanted);
		return false;
	}
	sluice_plan_set(plan, "SLURM_MPI_TYPE", wanted);
	return true;
}

bool sluice_plan_select(struct sluice_plan *plan, const char *provider_folder, bool mpi_shm)
{
	SLUICE_AUTO_FREE char *path = sluice_provider_path(provider_folder, plan->mpi.libfabric);
	enum sluice_mpi_kind kind = plan->mpi.kind;

	sluice_plan_require(plan, "FI_PROVIDER", "sluice");
	sluice_plan_require(plan, "FI_PROVIDER_PATH", path);
	if (kind == SLUICE_OPEN_MPI || (!kind && plan->launcher != SLUICE_LAUNCHER_HYDRA))
		select_open_mpi(plan);
	if (kind == SLUICE_MPICH || !kind)
		select_mpich(plan, mpi_shm);
	if ((kind == SLUICE_INTEL_MPI || !kind) && !select_intel_mpi(plan, mpi_shm))
		return false;
	return plan->launcher != SLUICE_LAUNCHER_SRUN || select_slurm_interface(plan);
}
