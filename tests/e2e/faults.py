"""What can be wrong with a machine. A reboot ends each of these."""

from machine import Machine

SENTINEL = "/run/reboot-required"
RUNTIME_DROP_IN = "/run/systemd/system/containerd.service.d"


def ask_for_reboot(machine: Machine) -> None:
    machine.shell(f"touch {SENTINEL}")


def withdraw_reboot(machine: Machine) -> None:
    machine.shell(f"rm {SENTINEL}")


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
