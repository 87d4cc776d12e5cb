"""The media that benchmarks compare transports on, and how to run a script on one."""
import os
import subprocess
from pathlib import Path

HERE = Path(__file__).resolve().parent

OWN_NETWORK = """
mount -t sysfs sys /sys
ip link set lo up mtu 1500
ip link add d0 type veth peer d1
ip addr add 192.0.2.1/24 dev d0
ip link set d0 up; ip link set d1 up
"""
# Without the first line, one drop would take a whole 64 KiB batch.
LOSS = """
ip link set lo gso_max_segs 1
nft add table inet loss
nft add chain inet loss input '{ type filter hook input priority 0; }'
nft add rule inet loss input numgen random mod 10000 lt %d drop
"""
# What the peers need before they start on Soft-RoCE at all.
SOFT_ROCE = """
export FI_UNIVERSE_SIZE=16 FI_VERBS_IFACE=v0 FI_VERBS_GID_IDX=1 PSM3_NIC=rxe0
export UCX_NET_DEVICES=rxe0:1 UCX_IB_GID_INDEX=1 UCX_UD_VERBS_ETH_DGID_CHECK=n
export FI_SLUICE_DEVICE=rxe0
"""
# medium: (sluice's link, set-up, peers as MPI:TRANSPORT)
MEDIA = {
    "node": ("shm", OWN_NETWORK, ["ompi:vader", "ompi:ucx=sm", "ompi5:psm3=shm", "mpich:shm"]),
    "ethernet": ("udp", OWN_NETWORK, ["ompi:tcp;ofi_rxm", "ompi:udp;ofi_rxd", "ompi:ucx=tcp",
                                      "impi:tcp", "impi:psm3=sockets"]),
    "roce": ("verbs", SOFT_ROCE, ["ompi:verbs;ofi_rxm", "ompi:verbs;ofi_rxd", "ompi:ucx=ud_v",
                                  "ompi:ucx=rc_v,ud_v", "impi:psm3=verbs"]),
}


def run_script(medium: str, lines: list[str], work: str) -> str:
    """Runs shell lines in the folder `work`, in the guest or in namespaces. Returns the output."""
    Path(work, "script").write_text("\n".join(lines) + "\n")
    host: list[str | Path] = ["unshare", "-nm"]
    if medium == "roce":
        host = [HERE.parent / "test/guest/rxe-run", "-t", "7200", "-k", HERE.parent]
        for build in filter(None, map(os.environ.get, ("SLUICE_LIB", "SLUICE_BEFORE"))):
            host += ["-k", build]
    return subprocess.run([*host, "bash", "script"], cwd=work, stdout=subprocess.PIPE,
                          errors="replace").stdout
