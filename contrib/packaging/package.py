"""A Spack recipe. Untried: Spack has never run it.

Copy it to packages/sluice/ in a Spack repository, and install from a checkout:

    spack dev-build sluice@main
"""

from spack.package import AutotoolsPackage, EnvironmentModifications, depends_on, variant, version


class Sluice(AutotoolsPackage):  # type: ignore[misc]
    """A libfabric provider for MPI on RDMA NICs, UDP and shared memory."""

    has_code = False

    version("main")

    variant("verbs", default=True, description="Use RDMA NICs")

    depends_on("c", type="build")
    for tool in ("autoconf", "automake", "libtool", "m4"):
        depends_on(tool, type="build")
    depends_on("libfabric@1.17:")
    depends_on("rdma-core", when="+verbs")

    def configure_args(self) -> list[str]:
        libfabric = self.spec["libfabric"].prefix
        return [f"--with-libfabric={libfabric}", *self.with_or_without("verbs")]

    def setup_run_environment(self, env: EnvironmentModifications) -> None:
        env.prepend_path("FI_PROVIDER_PATH", self.prefix.lib.libfabric)
