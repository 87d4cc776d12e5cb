/* The settings that make each MPI use sluice and nothing else. */
#include <stdlib.h>
#include <string.h>

#include "common/fabric.h"
#include "common/files.h"
#include "common/process.h"
#include "common/term.h"
#include "run/plan.h"

/* An inherited list of one-sided components holds if it rules out UCX. */
static const char *choose_osc(void)
{
	const char *list = getenv("OMPI_MCA_osc") ?: "";
	bool excludes = *list == '^', names_ucx = strstr(list, "ucx");

	return *list && excludes == names_ucx ? list : "^ucx";
}

/* docs/mpi-issues.md describes these bugs. */
static void avoid_osc_rdma_bugs(struct sluice_plan *plan)
{
	/* With the btl's atomics, MPI_MAX aborts in version 4 and ignores the sign in 5. */
	sluice_plan_suggest(plan, "OMPI_MCA_osc_rdma_acc_use_amo", "0");
	/*
	 * Version 4 crashes on shared memory and deadlocks on dynamic windows, so osc/sm (priority
	 * 100) goes first. So does osc/pt2pt (10) where it surely can: under MPI_THREAD_MULTIPLE it
	 * fails the window, and Open MPI tries no other component.
	 * Naming the components instead would fail in version 5, which has no pt2pt.
	 */
	if (plan->mpi.major < 5)
		sluice_plan_suggest(plan, "OMPI_MCA_osc_rdma_priority",
				    plan->below_thread_multiple ? "1" : "50");
}

/* Whether the launcher is given another value for that parameter of Open MPI. */
static bool sets_otherwise(const struct sluice_plan *plan, const char *name, const char *value)
{
	for (size_t i = plan->launcher_index; i + 1 < plan->program_index; i++) {
		if (!strcmp(plan->command[i], name) && strcmp(plan->command[i + 1], value) != 0)
			return true;
	}
	return false;
}

/* Under Open MPI 4's pml/cm, a synchronous send hangs on the matched probe that mpi4py uses. */
static bool prefers_ob1(const struct sluice_plan *plan)
{
	return plan->uses_mpi4py && plan->mpi.major == 4 && !sets_otherwise(plan, "pml", "ob1") &&
	       !sets_otherwise(plan, "btl", "self,ofi");
}

static void select_open_mpi(struct sluice_plan *plan, const char *pml)
{
	if (pml ? !strcmp(pml, "ob1") : prefers_ob1(plan)) {
		sluice_plan_require(plan, "OMPI_MCA_pml", "ob1");
		sluice_plan_require(plan, "OMPI_MCA_btl", "self,ofi");
		/* Both sends and one-sided operations. */
		sluice_plan_require(plan, "OMPI_MCA_btl_ofi_mode", "2");
	} else {
		sluice_plan_require(plan, "OMPI_MCA_pml", "cm");
		/* One-sided operations bypass the mtl, and would go to UCX or TCP. */
		sluice_plan_set(plan, "OMPI_MCA_btl", "self,ofi");
	}
	sluice_plan_require(plan, "OMPI_MCA_mtl", "ofi");
	sluice_plan_require(plan, "OMPI_MCA_mtl_ofi_provider_include", "sluice");
	sluice_plan_set(plan, "OMPI_MCA_mtl_ofi_provider_exclude", NULL);
	sluice_plan_set(plan, "OMPI_MCA_opal_common_ofi_provider_include", NULL);
	sluice_plan_set(plan, "OMPI_MCA_opal_common_ofi_provider_exclude", NULL);
	sluice_plan_set(plan, "OMPI_MCA_osc", choose_osc());
	avoid_osc_rdma_bugs(plan);
}

/* Observing a job must not change its results, as MPIR_CVAR_NOLOCAL=1 can, so this only warns. */
static void warn_of_unseen_traffic(const struct sluice_plan *plan,
				   const struct sluice_choices *choices)
{
	if (!choices->observes || choices->mpi_shm || choices->no_mpi_shm ||
	    getenv("MPIR_CVAR_NOLOCAL"))
		return;
	sluice_complain("%s keeps traffic within a node to itself, so counters and traces leave "
			"that out; --no-mpi-shm gives it to sluice, and --mpi-shm omits this line",
			plan->mpi.kind ? "MPICH" : "if the job's MPI is MPICH, it");
}

static void select_mpich(struct sluice_plan *plan, const struct sluice_choices *choices)
{
	sluice_plan_require(plan, "MPIR_CVAR_CH4_NETMOD", "ofi");
	sluice_plan_set(plan, "MPIR_CVAR_OFI_USE_PROVIDER", NULL);
	if (choices->mpi_shm || choices->no_mpi_shm)
		sluice_plan_set(plan, "MPIR_CVAR_NOLOCAL", choices->mpi_shm ? "0" : "1");
	else
		sluice_plan_suggest(plan, "MPIR_CVAR_NOLOCAL", "0");
	warn_of_unseen_traffic(plan, choices);
}

static bool is_listed(const char *word, const char *const *list)
{
	while (*list && strcasecmp(word, *list) != 0)
		list++;
	return *list;
}

static bool select_intel_mpi(struct sluice_plan *plan, const struct sluice_choices *choices)
{
	static const char *const retired[] = { "dapl", "tcp", "tmi", "ofa", NULL };
	static const char *const current[] = { "", "shm", "ofi", NULL };
	const char *fabrics = getenv("I_MPI_FABRICS") ?: "";
	const char *colon = strchr(fabrics, ':'), *network = colon ? colon + 1 : fabrics;
	bool own_shm =
		choices->mpi_shm || (!choices->no_mpi_shm && !strncasecmp(fabrics, "shm", 3));
	const char *chosen = own_shm ? "shm:ofi" : "ofi";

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
	/* On Intel CPUs, a job on one node would poll the provider only every few hundred µs. */
	if (!own_shm)
		sluice_plan_suggest(plan, "I_MPI_SHM_SPIN_RATIO", "1");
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

bool sluice_plan_select(struct sluice_plan *plan, const char *provider_folder,
			const struct sluice_choices *choices)
{
	SLUICE_AUTO_FREE char *path = sluice_provider_path(provider_folder, plan->mpi.libfabric);
	enum sluice_mpi_kind kind = plan->mpi.kind;

	sluice_plan_require(plan, "FI_PROVIDER", "sluice");
	sluice_plan_require(plan, "FI_PROVIDER_PATH", path);
	if (kind == SLUICE_OPEN_MPI || (!kind && plan->launcher != SLUICE_LAUNCHER_HYDRA))
		select_open_mpi(plan, choices->pml);
	if (kind == SLUICE_MPICH || !kind)
		select_mpich(plan, choices);
	if ((kind == SLUICE_INTEL_MPI || !kind) && !select_intel_mpi(plan, choices))
		return false;
	return plan->launcher != SLUICE_LAUNCHER_SRUN || select_slurm_interface(plan);
}
