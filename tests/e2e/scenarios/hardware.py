"""The catalogue's entries for disks, filesystems, network cards and PCIe, each with a real fault."""

from catalogue import Catalogue, whole_catalogue
from cluster import Cluster
from machine import MACHINES, Machine
from waiting import wait_for

SPARE, NVME = "/dev/vdc", "/dev/nvme0n1"


def disk_faults(cluster: Cluster) -> None:
    with whole_catalogue(cluster) as catalogue:
        machine = MACHINES[0]
        for fault in (raid_loses_a_disk, nvme_vanishes, disk_fails_under_a_filesystem):
            fault(catalogue, machine)
            catalogue.expect_health()
        filesystem_freezes(catalogue, machine)
        catalogue.reboot(machine)


def network_faults(cluster: Cluster) -> None:
    with whole_catalogue(cluster) as catalogue:
        machine = MACHINES[1]
        plug_cards_in(catalogue, machine)
        for fault in (link_is_lost, link_flaps, cards_go_away, pcie_error, conntrack_fills_up):
            fault(catalogue, machine)
            catalogue.expect_health()


def await_path(machine: Machine, path: str, *, exists: bool = True) -> None:
    wanted = "yes" if exists else "no"
    wait_for(
        f"{path} exists: {wanted}", lambda: machine.shell(f"test -e {path} && echo yes || echo no").strip() == wanted
    )


def raid_loses_a_disk(catalogue: Catalogue, machine: Machine) -> None:
    machine.shell(f"mdadm --create /dev/md0 --run --level=1 --raid-devices=2 --assume-clean --size=32M {SPARE} {NVME}")
    catalogue.await_runs(machine, "raid-and-nvme", "raid")
    machine.shell(f"mdadm /dev/md0 --fail {SPARE}")
    catalogue.expect(machine, "RAIDDegraded", "md0.*degraded=1")
    catalogue.expect_event(machine, "DiskFailure", "md0: Disk failure on vdc")
    machine.shell(f"mdadm /dev/md0 --remove {SPARE} --add {SPARE}")
    catalogue.expect_health()

    # As at a boot with one of its disks missing.
    machine.shell(f"mdadm --stop /dev/md0 && mdadm --incremental {NVME}")
    catalogue.expect(machine, "RAIDDegraded", "md0.*inactive")
    machine.shell(f"mdadm --stop /dev/md0 && mdadm --zero-superblock {SPARE} {NVME}")


def nvme_vanishes(catalogue: Catalogue, machine: Machine) -> None:
    machine.monitor("device_del ssd")
    catalogue.expect(machine, "NVMeControllerDown", "nvme0 is gone")
    machine.monitor("device_add nvme,id=ssd,bus=slot1,drive=nvme,serial=1")
    await_path(machine, NVME)


def disk_fails_under_a_filesystem(catalogue: Catalogue, machine: Machine) -> None:
    for kind, options, complaint in (("xfs", "rw", "XFS"), ("ext4", "errors=remount-ro", "journal|EXT4")):
        machine.shell(
            f"wipefs -aq {SPARE} && dmsetup create data --table '0 2097152 linear {SPARE} 0'"
            f" && mkfs.{kind} -q /dev/mapper/data && mount -o {options} /dev/mapper/data /mnt && touch /mnt/a && sync"
        )
        catalogue.await_runs(machine, "local-disks", "stopped")
        # A filesystem stops only once a write to its journal fails.
        machine.shell("dmsetup wipe_table data --force --nolockfs; touch /mnt/b; sync; touch /mnt/c; true")
        catalogue.expect(machine, "LocalDiskReadOnly", "/mnt is read-only")
        catalogue.expect(machine, "FilesystemFault", f"({complaint}).*dm-0")
        machine.shell("umount /mnt && dmsetup remove --retry data")
        catalogue.ack(machine)
        catalogue.expect_health()


def filesystem_freezes(catalogue: Catalogue, machine: Machine) -> None:
    machine.shell(f"mkfs.ext4 -qF {SPARE} && mount {SPARE} /mnt && fsfreeze --freeze /mnt")
    machine.shell("sysctl kernel.hung_task_timeout_secs=20 kernel.hung_task_warnings=10")
    # The container's shim blocks as it creates the log file.
    machine.shell(
        "systemd-run ctr -n k8s.io run --rm --runc-binary crun --log-uri file:///mnt/log"
        " test.invalid/busybox:1 stuck true"
    )
    catalogue.expect(machine, "ProcessesStuck", r"blocked: containerd-shim\[\d+\]")
    catalogue.expect(machine, "KernelStalling", r"containerd-shim:\d+ blocked for more than")
    machine.shell("fsfreeze --unfreeze /mnt")


def plug_cards_in(catalogue: Catalogue, machine: Machine) -> None:
    """Two cards in a bond, each with a cable to a hub that leads nowhere."""
    # With MSI-X, QEMU's card does not tell its driver that the link has changed.
    machine.shell("modprobe --remove e1000e && modprobe e1000e IntMode=1,1")
    for number in (1, 2):
        machine.monitor(f"netdev_add hubport,id=cable{number},hubid={number}")
        machine.monitor(f"device_add e1000e,id=card{number},bus=slot{number + 1},netdev=cable{number},romfile=")
        await_path(machine, f"/sys/class/net/eth{number}")
    machine.shell(
        "ip link add uplink up type bond mode active-backup miimon 500"
        " && ip link set eth1 master uplink && ip link set eth2 master uplink"
    )
    wait_for("both cards have a link", lambda: machine.shell("cat /sys/class/net/eth[12]/carrier") == "1\n1\n")
    for probe in ("carrier", "bond-members"):
        catalogue.await_runs(machine, "network-links", probe)


def set_link(machine: Machine, number: int, *, is_up: bool) -> None:
    machine.monitor(f"set_link card{number} {'on' if is_up else 'off'}")
    carrier = f"cat /sys/class/net/eth{number}/carrier"
    wait_for(f"eth{number} has a link: {is_up}", lambda: int(machine.shell(carrier)) == is_up)


def link_is_lost(catalogue: Catalogue, machine: Machine) -> None:
    set_link(machine, 1, is_up=False)
    catalogue.expect(machine, "LinkDown", "eth1 has lost its link")
    catalogue.expect(machine, "BondDegraded", "eth1")
    set_link(machine, 1, is_up=True)


def link_flaps(catalogue: Catalogue, machine: Machine) -> None:
    # Runs in a row may each meet the link while it is down.
    catalogue.tolerate(machine, "LinkDown", "BondDegraded")
    for is_up in [False, True] * 4:
        set_link(machine, 2, is_up=is_up)
    catalogue.expect(machine, "LinkFlapping", "eth2 lost its link 4 times")


def cards_go_away(catalogue: Catalogue, machine: Machine) -> None:
    machine.shell("ip link set eth1 down")
    machine.monitor("device_del card2")
    catalogue.expect(machine, "LinkDown", "eth2 is gone")
    catalogue.expect(machine, "LinkDown", "eth1")
    catalogue.expect(machine, "BondDegraded", "eth2")
    machine.shell("ip link delete uplink")
    machine.monitor("device_del card1")
    await_path(machine, "/sys/class/net/eth1", exists=False)
    for number in (1, 2):
        machine.monitor(f"netdev_del cable{number}")
    catalogue.ack(machine)


def pcie_error(catalogue: Catalogue, machine: Machine) -> None:
    """In an empty slot, since QEMU's cards do not come back from the reset that follows."""
    port = "0000:00:05.0"
    machine.monitor("pcie_aer_inject_error slot3 MALF_TLP")
    catalogue.expect(machine, "PCIeErrors", port)
    catalogue.expect_event(machine, "PCIeError", port)


def conntrack_fills_up(catalogue: Catalogue, machine: Machine) -> None:
    # Only these packets are tracked, so that no others fill the table.
    rules = [
        "raw {0} OUTPUT ! -d 127.0.0.9 -j NOTRACK",
        "raw {0} PREROUTING -j NOTRACK",
        "filter {0} OUTPUT -m conntrack --ctstate NEW",
    ]
    machine.shell(" && ".join(f"iptables -t {rule.format('-A')}" for rule in rules))
    # Connections from before those rules stay in the table for a while, and would take the room of those below.
    wait_for(
        "the conntrack table is nearly empty",
        lambda: int(machine.shell("sysctl -n net.netfilter.nf_conntrack_count")) < 50,
        pause_seconds=3,
    )
    limits = "sysctl net.netfilter.nf_conntrack_max={} net.netfilter.nf_conntrack_udp_timeout={}"
    machine.shell(limits.format(1000, 90))
    # Not to the brim, where the kernel would make room by dropping entries that have had no reply.
    machine.shell("bash -c 'for port in {1..930}; do echo >/dev/udp/127.0.0.9/$port; done'; true")
    catalogue.expect(machine, "ConntrackTableFull", "of 1000 conntrack entries")
    machine.shell(limits.format(65536, 30))
    machine.shell(" && ".join(f"iptables -t {rule.format('-D')}" for rule in rules))
