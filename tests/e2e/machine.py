"""The virtual machines of machines.sh, from the outside."""

import json
import os
import re
import socket
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from waiting import check, run

HERE = Path(__file__).resolve().parent


def cluster_file(name: str) -> Path:
    return Path(os.environ["CLUSTER_DIR"], name)


@dataclass(frozen=True)
class Counts:
    """What a machine has been seen to do on its console, which outlasts a loss of power."""

    boots: int = 0
    orderly_reboots: int = 0
    runtime_restarts: int = 0

    def __sub__(self, earlier: "Counts") -> "Counts":
        return Counts(
            self.boots - earlier.boots,
            self.orderly_reboots - earlier.orderly_reboots,
            self.runtime_restarts - earlier.runtime_restarts,
        )


ONE_REBOOT = Counts(boots=1, orderly_reboots=1)


@dataclass(frozen=True)
class Machine:
    name: str

    def shell(self, command: str) -> str:
        return run(str(HERE / "machines.sh"), "on", self.name, command)

    def console(self) -> str:
        return cluster_file(f"{self.name}.console").read_text(errors="replace")

    def counts(self) -> Counts:
        console = self.console()
        boots = console.count("e2e: the machine boots")
        return Counts(
            boots, console.count("reboot: Restarting system"), console.count("e2e: containerd starts") - boots
        )

    def is_on(self) -> bool:
        return self._qmp("query-status")["running"] is True

    def cut_power(self) -> None:
        self._qmp("stop")

    def switch_off_at_next_reboot(self, is_wanted: bool) -> None:
        self._qmp("set-action", reboot="shutdown" if is_wanted else "reset")

    def switch_on(self) -> None:
        """Boots it afresh. Whatever it had not written to its disk is lost."""
        self.switch_off_at_next_reboot(False)
        self._qmp("system_reset")
        self._qmp("cont")

    def monitor(self, command: str) -> None:
        answer = self._qmp("human-monitor-command", **{"command-line": command})
        check(answer == "" or answer.startswith("OK"), f"QEMU carries out {command!r}, but it said {answer!r}")

    def swap_memory(self, address: int, data: bytes) -> bytes:
        """Writes to the kernel's memory as a debugger does, and returns what was there."""
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(60)
            connection.connect(str(cluster_file(f"{self.name}.gdb")))

            def ask(packet: str, answer: str) -> str:
                connection.sendall(f"${packet}#{sum(packet.encode()) % 256:02x}".encode())
                received = ""
                while not (found := re.search(rf"\$({answer})#", received)):
                    received += connection.recv(4096).decode()
                return found[1]

            original = ask(f"m{address:x},{len(data):x}", "[0-9a-f]+")
            ask(f"M{address:x},{len(data):x}:{data.hex()}", "OK")
            ask("D;1", "OK")
        return bytes.fromhex(original)

    def _qmp(self, command: str, **arguments: str) -> Any:  # noqa: ANN401 (any JSON)
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(60)
            connection.connect(str(cluster_file(f"{self.name}.qmp")))
            messages = (json.loads(line) for line in connection.makefile())
            for request in [{"execute": "qmp_capabilities"}, {"execute": command, "arguments": arguments}]:
                connection.sendall(json.dumps(request).encode())
                answer = next(message for message in messages if "return" in message or "error" in message)
                check("return" in answer, f"QEMU carries out {request}, but it said {answer}")
        return answer["return"]


MACHINES = [Machine(f"n{number}") for number in (1, 2, 3)]
