"""The catalogue's entries for the kernel and its limits, each with a real fault."""

from collections.abc import Iterator
from contextlib import contextmanager

from catalogue import Catalogue, whole_catalogue
from cluster import Cluster
from machine import MACHINES, Machine
from waiting import wait_for

# x86 instructions.
UNDEFINED, JUMP_TO_ITSELF = b"\x0f\x0b", b"\xeb\xfe"


def kernel_faults(cluster: Cluster) -> None:
    with whole_catalogue(cluster) as catalogue:
        machine = MACHINES[2]
        for fault in (pids_run_out, clock_is_set_by_hand, oops, lockup, memory_fails):
            fault(catalogue, machine)
            catalogue.expect_health()
        memory_runs_out(catalogue, machine)
        catalogue.reboot(machine)


@contextmanager
def bug_in_the_kernel(machine: Machine, instruction: bytes) -> Iterator[None]:
    """Whoever reads /proc/execdomains meanwhile runs into the instruction. Nothing else reads that file."""
    address = int(machine.shell("grep -w execdomains_proc_show /proc/kallsyms").split()[0], 16)
    original = machine.swap_memory(address, instruction)
    yield
    machine.swap_memory(address, original)


def oops(catalogue: Catalogue, machine: Machine) -> None:
    # The kubelet has the kernel panic on an oops, and reboot. A node that does so reports nothing.
    machine.shell("sysctl kernel.panic_on_oops=0")
    with bug_in_the_kernel(machine, UNDEFINED):
        machine.shell("! cat /proc/execdomains")
    machine.shell("sysctl kernel.panic_on_oops=1")
    catalogue.expect(machine, "KernelFault", "invalid opcode")
    catalogue.ack(machine)


def lockup(catalogue: Catalogue, machine: Machine) -> None:
    machine.shell("sysctl kernel.watchdog_thresh=4")
    lockups = machine.console().count("soft lockup")
    with bug_in_the_kernel(machine, JUMP_TO_ITSELF):
        machine.shell("systemd-run --on-active=3 --timer-property=AccuracySec=1ms cat /proc/execdomains")
        wait_for("the kernel has noticed", lambda: machine.console().count("soft lockup") > lockups)
    machine.shell("sysctl kernel.watchdog_thresh=10")
    catalogue.expect_event(machine, "CPUStall", r"soft lockup - CPU#\d+ stuck for \d+s! \[cat:")


def memory_fails(catalogue: Catalogue, machine: Machine) -> None:
    """The kernel is told that the top page of a process's stack is bad, as a machine check would tell it."""
    machine.shell(
        r"""sysctl vm.memory_failure_early_kill=1; sleep inf >/dev/null 2>&1 & victim=$!
        until grep -q sleep /proc/$victim/comm; do :; done
        top=$(sed -n 's/.*-\([0-9a-f]*\) .*\[stack\]/\1/p' /proc/$victim/maps)
        entry=$(dd if=/proc/$victim/pagemap bs=8 skip=$((0x$top / 4096 - 1)) count=1 status=none | od -An -tx8)
        echo $((0x${entry#???} * 4096)) >/sys/devices/system/memory/hard_offline_page
        sysctl vm.memory_failure_early_kill=0"""
    )
    catalogue.expect(machine, "KernelFault", "Memory failure.*sleep")
    catalogue.ack(machine)


def memory_runs_out(catalogue: Catalogue, machine: Machine) -> None:
    # Before it kills, the kernel drops the runtime's code from memory, and that can slow PLEG down for real.
    catalogue.tolerate(machine, "PLEGSlow")
    for _ in range(3):
        machine.shell("! systemd-run --wait --property=OOMScoreAdjust=1000 dd if=/dev/zero of=/dev/null bs=3G count=1")
    catalogue.expect(machine, "FrequentOOMKills", "3 processes killed.*dd")


def pids_run_out(catalogue: Catalogue, machine: Machine) -> None:
    tasks = int(machine.shell("cut -d ' ' -f 4 /proc/loadavg").split("/")[1])
    before = int(machine.shell("cat /proc/sys/kernel/threads-max"))
    machine.shell(f"sysctl kernel.threads-max={int((tasks + 400) / 0.94)}")
    catalogue.await_runs(machine, "pid-exhaustion", "pids")
    # Subshells that wait for a pipe, since an emulated machine is slow to load a program.
    leak = "mkfifo /run/leak; for n in $(seq 400); do read -r line </run/leak & done; wait"
    machine.shell(f"systemd-run --unit=leak --property=TasksMax=infinity sh -c '{leak}'")
    catalogue.expect(machine, "PIDsLow", "pids|PIDs")
    machine.shell("systemctl stop leak; rm /run/leak")
    catalogue.expect_health()
    machine.shell(f"sysctl kernel.threads-max={before}")


def clock_is_set_by_hand(catalogue: Catalogue, machine: Machine) -> None:
    """Setting the clock marks it unsynchronised at once. Stopping the time daemon alone would take nine hours."""
    machine.shell("systemctl stop systemd-timesyncd && date --set='+2 seconds'")
    catalogue.expect(machine, "ClockUnsynchronized", "clock")
    machine.shell("systemctl start systemd-timesyncd")
