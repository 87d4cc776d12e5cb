"""Plants faults, one at a time, in models of three hosts, and has `sluice doctor` find each."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Optional, Union

# A file's text or bytes, a link's target, or None for a file that is not there.
Content = Union[str, bytes, Path, None]
Files = dict[str, Content]

CPU = "sys/devices/system/cpu"
STATUS = {"fine": 0, "note": 0, "slow": 1, "broken": 2}


@dataclass
class Nic:
    name: str
    interface: str
    bus: int
    part: int
    gbps: int
    node: int
    physical: bool = True

    @property
    def bridge(self) -> str:
        return f"sys/devices/pci0000:{self.bus - 1:02x}/0000:{self.bus - 1:02x}:01.0"

    @property
    def address(self) -> str:
        return f"0000:{self.bus:02x}:00.0"

    @property
    def pci(self) -> str:
        return f"{self.bridge}/{self.address}"

    @property
    def rdma(self) -> str:
        return f"{self.pci}/infiniband/{self.name}"

    @property
    def irqs(self) -> range:
        return range(self.bus * 100, self.bus * 100 + 16)


@dataclass
class Host:
    cores: int
    nodes: int
    nics: list[Nic]
    virtual: bool = False

    def cpus_of(self, node: int) -> range:
        each = self.cores // self.nodes
        return range(node * each, (node + 1) * each)


HOSTS = {
    "h4d": Host(192, 2, [Nic("irdma0", "eth1", 0x05, 0x145C, 200, -1, False)], virtual=True),
    "e810": Host(32, 1, [Nic("irdma0", "ens1f0", 0x3B, 0x1592, 100, 0)]),
    "two-nics": Host(
        64,
        2,
        [Nic("irdma0", "ens1", 0x3B, 0x1592, 100, 0), Nic("irdma1", "ens2", 0xAF, 0x1592, 100, 1)],
    ),
}


def config_space(payload_max: int, payload: int, read_request: int) -> bytes:
    """Power management comes first in the list of capabilities, then PCI Express."""
    space = bytearray(256)
    space[0x34], space[0x40], space[0x41], space[0xA0] = 0x40, 0x01, 0xA0, 0x10
    space[0xA4] = payload_max.bit_length() - 8
    control = (payload.bit_length() - 8) << 5 | (read_request.bit_length() - 8) << 12
    space[0xA8:0xAA] = control.to_bytes(2, "little")
    return bytes(space)


def limits(locked: str) -> str:
    return f"Max open files  1024  4096  files\nMax locked memory  {locked}  {locked}  bytes"


def nic_files(host: Host, nic: Nic) -> Files:
    port, net = f"{nic.rdma}/ports/1", f"{nic.pci}/net/{nic.interface}"
    files: Files = {
        f"sys/class/infiniband/{nic.name}": Path("../../..", nic.rdma),
        f"sys/class/net/{nic.interface}": Path("../../..", net),
        f"sys/bus/pci/devices/{nic.address}": Path("../../../..", nic.pci),
        f"{nic.rdma}/device": Path("../.."),
        f"{nic.rdma}/node_type": "1: CA",
        f"{nic.pci}/vendor": "0x8086",
        f"{nic.pci}/device": hex(nic.part),
        f"{nic.pci}/numa_node": str(nic.node),
        f"{nic.pci}/config": config_space(512, 256, 4096) if nic.physical else bytes(256),
        f"{nic.bridge}/config": config_space(256, 256, 512),
        f"{port}/state": "4: ACTIVE",
        f"{port}/link_layer": "Ethernet",
        f"{port}/rate": f"{nic.gbps} Gb/sec (4X EDR)",
        f"{port}/gids/0": "fe80:0000:0000:0000:4001:c0ff:fe00:0201",
        f"{port}/gids/1": "0000:0000:0000:0000:0000:ffff:c000:0201",
        f"{port}/gids/2": "0000:0000:0000:0000:0000:0000:0000:0000",
        f"{net}/mtu": "8896",
    }
    for which in ("current", "max"):
        files[f"{nic.pci}/{which}_link_speed"] = "16.0 GT/s PCIe" if nic.physical else "Unknown"
        files[f"{nic.pci}/{which}_link_width"] = "16" if nic.physical else "0"
    for index in (0, 1):
        files[f"{port}/gid_attrs/types/{index}"] = "RoCE v2"
        files[f"{port}/gid_attrs/ndevs/{index}"] = nic.interface
    for queue, (irq, cpu) in enumerate(zip(nic.irqs, host.cpus_of(max(nic.node, 0)))):
        files[f"{net}/queues/rx-{queue}"] = ""
        files[f"{nic.pci}/msi_irqs/{irq}"] = "msix"
        files[f"proc/irq/{irq}/smp_affinity_list"] = str(cpu)
    return files


def healthy_files(host: Host) -> Files:
    files: Files = {
        f"{CPU}/online": f"0-{host.cores - 1}",
        "proc/cpuinfo": "flags\t: fpu sse2" + " hypervisor" * host.virtual,
        "proc/self/limits": limits("unlimited"),
        "proc/sys/kernel/osrelease": "4.18.0-553.el8_10.x86_64",
        "proc/sys/kernel/yama/ptrace_scope": "0",
        "proc/sys/vm/unprivileged_userfaultfd": "1",
        "proc/sys/net/core/rmem_max": "8388608",
        "dev/infiniband/uverbs0": "",
    }
    for node in range(host.nodes):
        cpus = host.cpus_of(node)
        files[f"sys/devices/system/node/node{node}/cpulist"] = f"{cpus[0]}-{cpus[-1]}"
    for cpu in range(host.cores):
        files[f"{CPU}/cpu{cpu}/topology/thread_siblings_list"] = str(cpu)
        if host.virtual:
            continue
        files[f"{CPU}/cpu{cpu}/cpufreq/scaling_governor"] = "performance"
        for state, (name, wake_us, disabled) in enumerate([("C1", 2, 0), ("C6", 170, 1)]):
            for file, value in ("name", name), ("latency", wake_us), ("disable", disabled):
                files[f"{CPU}/cpu{cpu}/cpuidle/state{state}/{file}"] = str(value)
    for nic in host.nics:
        files.update(nic_files(host, nic))
    return files


@dataclass
class Fault:
    """The one finding that the files must cause; without a check, they must cause none."""

    check: Optional[str]
    health: str
    cure: str
    files: Files


def host_faults(host: Host) -> list[Fault]:
    last = f"{CPU}/cpu{host.cores - 1}"
    old_rules: Files = {"proc/sys/vm/unprivileged_userfaultfd": "0"}
    deep_state: Files = {
        f"{last}/cpuidle/state1/latency": "170",
        f"{last}/cpuidle/state1/disable": "0",
    }
    siblings: Files = {
        f"{CPU}/cpu{cpu}/topology/thread_siblings_list": f"{cpu & ~1}-{cpu | 1}"
        for cpu in range(host.cores)
    }
    return [
        Fault("smt", "slow", "smt/control", siblings),
        Fault("governor", "slow", "cpupower", {f"{last}/cpufreq/scaling_governor": "powersave"}),
        Fault("c-states", "slow", "idle-set", deep_state),
        Fault("memlock", "broken", "limits.conf", {"proc/self/limits": limits("65536")}),
        Fault("memlock", "slow", "limits.conf", {"proc/self/limits": limits("67108864")}),
        Fault("socket-buffer", "note", "rmem_max", {"proc/sys/net/core/rmem_max": "212992"}),
        Fault("userfaultfd", "slow", "sysctl", old_rules),
        Fault(None, "fine", "", {**old_rules, "proc/sys/kernel/osrelease": "5.14.0-427.el9"}),
        Fault("ptrace", "slow", "ptrace_scope=0", {"proc/sys/kernel/yama/ptrace_scope": "2"}),
        Fault("access", "broken", "ib_uverbs", {"dev/infiniband/uverbs0": None}),
        Fault(
            "driver",
            "slow",
            "modprobe irdma",
            {f"sys/class/infiniband/{nic.name}": None for nic in host.nics},
        ),
        Fault(
            "cores-per-nic",
            "slow",
            "ethtool",
            {f"{nic.rdma}/ports/1/rate": "10 Gb/sec" for nic in host.nics},
        ),
    ]


def nic_faults(host: Host, nic: Nic) -> list[Fault]:
    port, net = f"{nic.rdma}/ports/1", f"{nic.pci}/net/{nic.interface}"
    unusable = "broken" if len(host.nics) == 1 else "slow"

    def steer(cpus: list[int]) -> Files:
        return {f"proc/irq/{irq}/smp_affinity_list": str(cpu) for irq, cpu in zip(nic.irqs, cpus)}

    faults = [
        Fault("iwarp", unusable, f"pci/{nic.address}", {f"{nic.rdma}/node_type": "4: RNIC"}),
        Fault("port", unusable, f"ip link set {nic.interface} up", {f"{port}/state": "1: DOWN"}),
        Fault("gid", "broken", nic.interface, {f"{port}/gids/1": ":".join(["0000"] * 8)}),
        Fault("gid", "broken", nic.interface, {f"{port}/gid_attrs/types/1": "IB/RoCE v1"}),
        Fault("mtu", "slow", f"ip link set {nic.interface} mtu", {f"{net}/mtu": "1500"}),
        Fault(
            "queues",
            "slow",
            "ethtool -L",
            {f"{net}/queues/rx-{queue}": None for queue in range(1, 16)},
        ),
        Fault("interrupts", "slow", nic.address, steer([host.cpus_of(max(nic.node, 0))[0]] * 16)),
    ]
    if nic.physical:
        faults += [
            Fault("pcie-speed", "slow", "BIOS", {f"{nic.pci}/current_link_speed": "8.0 GT/s PCIe"}),
            Fault("pcie-width", "slow", "x16", {f"{nic.pci}/current_link_width": "8"}),
            Fault(
                "pcie-payload", "slow", "BIOS", {f"{nic.pci}/config": config_space(512, 128, 4096)}
            ),
            Fault(
                "pcie-read",
                "slow",
                f"setpci -s {nic.address}",
                {f"{nic.pci}/config": config_space(512, 256, 128)},
            ),
        ]
    if nic.physical and host.nodes > 1:
        faults += [
            Fault("numa", "slow", nic.address, {f"{nic.pci}/numa_node": "-1"}),
            Fault(
                "numa", "slow", "online", {f"sys/devices/system/node/node{nic.node}/cpulist": ""}
            ),
            Fault("interrupts", "slow", nic.address, steer(list(host.cpus_of(1 - nic.node)))),
        ]
    return faults


def write(root: Path, files: Files) -> None:
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        if isinstance(content, Path):
            path.symlink_to(content)
        elif content is not None:
            path.write_bytes(content if isinstance(content, bytes) else f"{content}\n".encode())


def examine(sluice: str, root: Path, fault: Fault) -> None:
    run = subprocess.run(
        [sluice, "doctor", "--json", "--root", root], stdout=subprocess.PIPE, check=False
    )
    found = [
        finding for finding in json.loads(run.stdout)["findings"] if finding["health"] != "fine"
    ]
    expected = {(fault.check, fault.health)} if fault.check else set()
    assert {(finding["check"], finding["health"]) for finding in found} == expected, (
        expected,
        found,
    )
    assert all(finding["effect"] and fault.cure in finding["cure"] for finding in found), found
    assert run.returncode == STATUS[fault.health], (run.returncode, found)


def main(sluice: str, model: str) -> None:
    host, root = HOSTS[model], Path(model)
    healthy = healthy_files(host)
    faults = host_faults(host) + [fault for nic in host.nics for fault in nic_faults(host, nic)]
    write(root, healthy)
    for fault in faults:
        write(root, fault.files)
        examine(sluice, root, fault)
        write(root, {name: healthy.get(name) for name in fault.files})
    examine(sluice, root, Fault(None, "fine", "", {}))
    print(f"{model}: found all {sum(bool(fault.check) for fault in faults)} faults, and no other")


if __name__ == "__main__":
    main(*sys.argv[1:])
