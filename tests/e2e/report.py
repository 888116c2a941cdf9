"""What a person needs to understand a scenario that has failed."""

from collections.abc import Callable
from functools import partial

from machine import MACHINES, Machine
from objects import kubectl
from release import NAMESPACE
from waiting import Failure


def tail(text: str, lines: int) -> str:
    return "\n".join(text.splitlines()[-lines:])


def section(title: str, read: Callable[[], str]) -> None:
    try:
        text = read()
    except Failure as failure:
        text = f"(not to be had: {failure})"
    print(f"\n--- {title}\n{text}")


def report_machine(machine: Machine) -> None:
    section(f"the console of {machine.name}", lambda: tail(machine.console(), 15))
    if not machine.is_on():
        print("(it is switched off)")
        return
    # From the files, since the kubelet or the runtime may be what is broken.
    logs = f"tail -n 25 /var/log/pods/{NAMESPACE}_*/*/*.log"
    section(f"nodepulse's logs on {machine.name}", partial(machine.shell, logs))
    section(f"the journal of {machine.name}", partial(machine.shell, "journalctl --no-pager --lines=15 | cut -c 1-300"))


def report() -> None:
    section("the repairs", partial(kubectl, "get", "noderepairs", "--output=yaml"))
    section(
        "the cluster", partial(kubectl, "get", "nodes,nodeconditionpolicies,pods", "--all-namespaces", "--output=wide")
    )
    problems = '{range .items[*].status.problems[*]}{.nodeName} {.type} {.reason}: {.message}{"\\n"}{end}'
    section(
        "conditions that are not healthy",
        partial(kubectl, "get", "nodeconditionpolicies", f"--output=jsonpath={problems}"),
    )
    section("the latest Events", lambda: tail(kubectl("events", "--all-namespaces"), 50))
    for machine in MACHINES:
        report_machine(machine)
