"""A cluster with the whole catalogue on, and what its conditions must do when one machine has a fault."""

import json
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager

import release
import services
from cluster import Cluster
from machine import HERE, MACHINES, ONE_REBOOT, Machine
from objects import Object, condition, kubectl, list_objects, nodepulse
from waiting import check_equal, wait_for

KUBELETS_OWN = {"Ready", "MemoryPressure", "DiskPressure", "PIDPressure"}
# An emulated machine takes too long over these to run them more often.
SLOW_PROBES = {"relist", "progress"}


def entries(*, hurried: bool) -> Object:
    """The value of `catalogue`. If `hurried`, the entries' times are shorter, and nothing else differs."""
    folder = release.CURRENT.chart / "catalogue"
    tuned: Object = {file.stem: True for file in folder.glob("*.yaml")}
    for entry in tuned if hurried else ():
        shipped = kubectl("create", "--dry-run=client", "--output=json", "-f", str(folder / f"{entry}.yaml"))
        probes = json.loads(shipped)["spec"]["probes"]
        for probe in probes:
            if probe.get("periodSeconds", 0) > 10:
                probe["periodSeconds"] = 20 if probe["name"] in SLOW_PROBES else 10
            for settings in (probe.get(kind, {}) for kind in ("log", "metric", "sysfs", "systemd")):
                if "windowSeconds" in settings:
                    settings["windowSeconds"] = 90
            if "expect" in probe:
                probe["expect"] = probe["expect"].replace("blockedSeconds < 300", "blockedSeconds < 30")
        tuned[entry] = {"probes": probes, "startupGraceSeconds": 0}
    return tuned


def health(node: Object) -> dict[str, str]:
    """Each of nodepulse's conditions as `healthy`, `bad` or `unknown`."""

    def of(found: Object) -> str:
        good = "True" if found["type"].endswith("Ready") else "False"
        return {good: "healthy", "Unknown": "unknown"}.get(found["status"], "bad")

    return {it["type"]: of(it) for it in node["status"]["conditions"] if it["type"] not in KUBELETS_OWN}


class Catalogue:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.healthy_at = time.monotonic()
        self.expected: set[tuple[str, str]] = set()

    def expect(self, machine: Machine, type_: str, pattern: str) -> None:
        """Waits until the condition reports a fault, with a message that names the thing."""

        def reported() -> Object | None:
            node = self.cluster.node(machine)
            found = condition(node, type_)
            return found if health(node)[type_] == "bad" and re.search(pattern, found["message"]) else None

        self.tolerate(machine, type_)
        found = wait_for(f"{machine.name} reports {type_} with {pattern!r}", reported)
        print(f"           {found['reason']}: {found['message']}")

    def expect_event(self, machine: Machine, reason: str, pattern: str) -> None:
        def recorded() -> list[str]:
            events = list_objects("events", f"--field-selector=involvedObject.name={machine.name},reason={reason}")
            return [event["message"] for event in events if re.search(pattern, event["message"])]

        messages = wait_for(f"{machine.name} has the Event {reason} with {pattern!r}", recorded, pause_seconds=2)
        print(f"           {messages[-1]}")

    def tolerate(self, machine: Machine, *types: str) -> None:
        """Until the next cure, these may report a fault too."""
        self.expected |= {(machine.name, type_) for type_ in types}

    def expect_health(self) -> None:
        """Waits until every condition is healthy. Since the last time, none but the expected ones has been bad."""
        wait_for(
            "every condition is healthy",
            lambda: all(set(health(node).values()) == {"healthy"} for node in self.cluster.nodes.now.values()),
        )
        unexpected = {
            f"{name}: {type_}: {condition(node, type_)['message']}"
            for _, nodes in self.cluster.nodes.since(self.healthy_at)
            for name, node in nodes.items()
            for type_, state in health(node).items()
            if state == "bad" and (name, type_) not in self.expected
        }
        check_equal(unexpected, set(), "faults that were reported, and that nobody had caused")
        self.healthy_at, self.expected = time.monotonic(), set()

    def await_runs(self, machine: Machine, policy: str, probe: str) -> None:
        """Returns once a run that began after this call has passed, so the probe has seen what is there now."""
        series = f'nodepulse_probe_runs_total{{policy="{policy}",probe="{probe}",result="pass"}}'

        def passes() -> int:
            return int(machine.shell(f"curl -s 127.0.0.1:20290/metrics | grep -F '{series}'").split()[-1])

        before = passes()
        wait_for(f"{policy}/{probe} has passed on {machine.name}", lambda: passes() >= before + 2, pause_seconds=3)

    def reboot(self, machine: Machine) -> None:
        """It also empties the kernel's log, in which the next scenario's policies would find old faults."""
        boot = self.cluster.agents_boot(machine)
        machine.shell("systemd-run --on-active=1 --timer-property=AccuracySec=1ms systemctl reboot")
        wait_for(f"{machine.name} reports from a new boot", lambda: self.cluster.agents_boot(machine) != boot)
        self.expect_health()
        self.cluster.check_machines({machine: ONE_REBOOT})

    def ack(self, machine: Machine) -> None:
        nodepulse("ack", machine.name)


@contextmanager
def whole_catalogue(cluster: Cluster, *, hurried: bool = True) -> Iterator[Catalogue]:
    """The entries for clouds and for GPUs are on too, and select no node."""
    services.start()
    for machine in MACHINES:
        machine.shell("systemctl enable --now systemd-timesyncd")
    plugin = str(HERE / "network-plugin.yaml")
    kubectl("apply", "-f", plugin)
    agent = {"privileged": True, "watchPods": True, "readPodEvents": True}
    release.upgrade({"catalogue": entries(hurried=hurried), "agent": agent, "podNetwork": {"enabled": True}})
    cluster.await_policies()
    catalogue = Catalogue(cluster)
    yield catalogue
    catalogue.expect_health()
    release.upgrade({})
    kubectl("delete", "-f", plugin)
    for machine in MACHINES:
        machine.shell("systemctl disable --now systemd-timesyncd")
