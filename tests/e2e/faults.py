"""What can be wrong with a machine. A reboot ends each of these."""

from machine import Machine
from waiting import wait_for

SENTINEL = "/run/reboot-required"
RUNTIME_DROP_IN = "/run/systemd/system/containerd.service.d"
DROP_API_TRAFFIC = "iptables {0} OUTPUT -d 198.51.100.1 -j DROP && iptables {0} FORWARD -d 198.51.100.1 -j DROP"


def ask_for_reboot(machine: Machine) -> None:
    machine.shell(f"touch {SENTINEL}")


def withdraw_reboot(machine: Machine) -> None:
    machine.shell(f"rm {SENTINEL}")


def inhibit_shutdown(machine: Machine) -> None:
    machine.shell("systemd-run --unit=backup systemd-inhibit --what=shutdown --who=backup --why=halfway sleep inf")
    wait_for("the lock is taken", lambda: "halfway" in machine.shell("systemd-inhibit --list"))


def allow_shutdown(machine: Machine) -> None:
    machine.shell("systemctl stop backup")


def stall_shutdown(machine: Machine) -> None:
    """Starts a service that never stops, so that a shutdown begins and does not end."""
    machine.shell("systemd-run -p TimeoutStopSec=infinity -p ExecStop='sleep inf' sleep inf")


def cut_off(machine: Machine) -> None:
    """Packets to the API server vanish, so the connections that are open learn nothing of it."""
    machine.shell(DROP_API_TRAFFIC.format("--insert"))


def reconnect(machine: Machine) -> None:
    machine.shell(DROP_API_TRAFFIC.format("--delete"))


def freeze_runtime(machine: Machine) -> None:
    machine.shell("systemctl kill --kill-whom=main --signal=STOP containerd")


def change_runtime_unit(machine: Machine, line: str) -> None:
    """Adds a line to the [Service] of containerd's unit, for its next starts."""
    machine.shell(
        f"mkdir -p {RUNTIME_DROP_IN} && printf '[Service]\\n%s\\n' '{line}' >{RUNTIME_DROP_IN}/fault.conf"
        " && systemctl daemon-reload"
    )


def restore_runtime_unit(machine: Machine) -> None:
    machine.shell(f"rm -r {RUNTIME_DROP_IN} && systemctl daemon-reload")
