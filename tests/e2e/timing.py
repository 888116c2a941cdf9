"""Splits the time from a fault to the node's return into the policy's waits, the machine's time, and nodepulse's own.

Each moment is when this process saw it in a watch. The figures are printed, and no scenario fails on them.
"""

import time
from collections import defaultdict
from collections.abc import Callable
from datetime import datetime

import release
from cluster import Cluster
from machine import Machine
from objects import Object, condition, is_cordoned, is_ready, name, record
from workload import FINISHED, pods_of

POLICY, MACHINE, NODEPULSE = "policy", "machine", "nodepulse"


class Timeline:
    """Each call ends one span of time, which began where the one before it ended."""

    def __init__(self, cluster: Cluster, machine: Machine, repair: Object, start: float) -> None:
        self.cluster, self.machine, self.repair_name, self.at = cluster, machine, name(repair), start
        self.spans: list[tuple[str, str, float]] = []
        # nodepulse's time for each step, from what leads to its order. The last one's includes the verification.
        self.ours_by_step: dict[str, float] = defaultdict(float)
        self.step = ""

    def until(self, owner: str, what: str, end: float) -> None:
        self.spans.append((owner, what, end - self.at))
        if owner == NODEPULSE:
            self.ours_by_step[self.step] += end - self.at
        self.at = end

    def until_node(self, owner: str, what: str, holds: Callable[[Object], object]) -> None:
        self.until(owner, what, self.cluster.nodes.first_time(self.at, lambda nodes: holds(nodes[self.machine.name])))

    def until_status(self, owner: str, what: str, holds: Callable[[Object], object]) -> None:
        def has_status(repairs: dict[str, Object]) -> object:
            return self.repair_name in repairs and holds(repairs[self.repair_name]["status"])

        self.until(owner, what, self.cluster.repairs.first_time(self.at, has_status))

    def until_web_pod(self, owner: str, what: str, holds: Callable[[list[Object]], object]) -> None:
        def on_node(pods: dict[str, Object]) -> object:
            unfinished = (pod for pod in pods_of("web", pods) if pod["status"]["phase"] not in FINISHED)
            return holds([pod for pod in unfinished if pod["spec"].get("nodeName") == self.machine.name])

        self.until(owner, what, self.cluster.pods.first_time(self.at, on_node))

    def agent_started_at(self) -> float:
        """By the node's clock, and rounded down to a second, since the kubelet reports the start only later."""
        pods = (pod for pod in self.cluster.pods.now.values() if pod["spec"].get("nodeName") == self.machine.name)
        (agent,) = (pod for pod in pods if name(pod).startswith("nodepulse-agent-") and is_ready(pod))
        started = agent["status"]["containerStatuses"][0]["state"]["running"]["startedAt"]
        return datetime.strptime(started, "%Y-%m-%dT%H:%M:%S%z").timestamp() - time.time() + time.monotonic()

    def follow_attempt(self, number: int, kind: str, is_recovered: Callable[[Object], object]) -> None:
        self.step = kind
        self.until_status(NODEPULSE, f"{kind} is ordered", lambda status: len(status.get("attempts", [])) >= number)
        if kind == "drain":
            self.until_web_pod(NODEPULSE, "the Pod is evicted", lambda pods: not any(map(is_ready, pods)))
            self.until_web_pod(MACHINE, "the Pod has stopped", lambda pods: not pods)
            return

        def answer(node: Object) -> Object:
            found: Object = record(node, "repair").get("answer", {})
            is_this = found.get("repairUID") == self.cluster.repairs.now[self.repair_name]["metadata"]["uid"]
            return found if is_this and found["attempt"] == number else {}

        self.until_node(NODEPULSE, f"the agent takes {kind} up", answer)
        if kind == "reboot":
            boot = self.cluster.node(self.machine)["status"]["nodeInfo"]["bootID"]
            self.until_node(MACHINE, "the node has booted", lambda node: node["status"]["nodeInfo"]["bootID"] == boot)
            self.until(MACHINE, "the agent's container has started", max(self.at, self.agent_started_at()))
            # The agent starts while the machine recovers, and holds the node up only if it takes longer.
            self.until_node(MACHINE, "the node has all that it had before", is_recovered)
            self.until_node(
                NODEPULSE, "the agent reports", lambda node: record(node, "conditions").get("bootID") == boot
            )
        else:
            self.until_node(MACHINE, f"{kind} has ended", lambda node: "result" in answer(node))
            self.until_node(MACHINE, "the node has all that it had before", is_recovered)

    def print(self) -> None:
        totals: dict[str, float] = defaultdict(float)
        print(f"  From the fault until {self.machine.name} is back in service:")
        for owner, what, seconds in self.spans:
            totals[owner] += seconds
            print(f"    {seconds:6.1f} s  {owner:9}  {what}")
        shares = ", ".join(f"{owner} {seconds:.1f} s" for owner, seconds in totals.items())
        print(f"    {sum(totals.values()):6.1f} s  in all: {shares}")
        print("    nodepulse, by step:", ", ".join(f"{step} {it:.1f} s" for step, it in self.ours_by_step.items()))


def print_timing(
    cluster: Cluster,
    machine: Machine,
    repair: Object,
    fault_at: float,
    for_seconds: int = 0,
    is_recovered: Callable[[Object], object] = is_ready,
) -> None:
    """For a repair whose first cure has succeeded. `is_recovered` tells that the machine has done its part."""
    cluster.await_release(machine)
    release.await_rollout("daemonset/nodepulse-agent")
    timeline = Timeline(cluster, machine, repair, fault_at)
    trigger = repair["spec"]["trigger"][0]["type"]
    timeline.until_node(POLICY, f"{trigger} is True", lambda node: condition(node, trigger).get("status") == "True")
    timeline.until(POLICY, "forSeconds", timeline.at + for_seconds)
    for number, attempt in enumerate(repair["status"]["attempts"], start=1):
        timeline.follow_attempt(number, attempt["kind"], is_recovered)
    timeline.until_status(
        NODEPULSE, "it is seen to be healthy", lambda status: "must stay healthy" in status["message"]
    )
    timeline.until(POLICY, "verifySeconds", timeline.at + release.VERIFY_SECONDS)
    timeline.until_node(NODEPULSE, "it is confirmed and uncordoned", lambda node: not is_cordoned(node))
    timeline.print()
