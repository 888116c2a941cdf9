"""Upgrades and the uninstall, with the chart's Jobs, as docs/install.md gives them."""

import json

import release
from cluster import Cluster, attempts
from faults import ask_for_reboot, withdraw_reboot
from machine import MACHINES, ONE_REBOOT, Counts, Machine
from objects import Object, is_cordoned, is_ready, kubectl, list_objects, name, nodepulse, patch
from release import recipe
from scenarios.maintenance import REBOOTED, RECIPE, start_rollout
from waiting import check, check_equal, wait_for

KUBELETS_CONDITIONS = ["DiskPressure", "MemoryPressure", "PIDPressure", "Ready"]


def agents(cluster: Cluster) -> dict[Machine, Object]:
    pods = (pod for pod in cluster.pods.now.values() if name(pod).startswith("nodepulse-agent-") and is_ready(pod))
    return {Machine(pod["spec"]["nodeName"]): pod for pod in pods}


def upgrade_from_a_release_during_a_repair(cluster: Cluster) -> None:
    release.upgrade({}, release.released(), hooks=True)
    cluster.await_policies()
    machine = cluster.follower()
    # The machine stays off until the new controller leads, which then has to finish what the old one began.
    machine.switch_off_at_next_reboot(True)
    ask_for_reboot(machine)
    release.upgrade({"recipes": recipe(RECIPE, release.released())}, release.released())

    def rebooting() -> Object | None:
        repair = cluster.repair_of(machine)
        return repair if repair and attempts(repair) == ["drain Completed", "reboot"] else None

    repair = wait_for("the release has ordered the reboot", rebooting)

    release.upgrade({"recipes": recipe(RECIPE)}, hooks=True)
    release.await_rollout("deployment/nodepulse-controller")
    wait_for("the machine has gone off", lambda: not machine.is_on())
    machine.switch_on()
    check_equal(name(cluster.await_end(machine, *REBOOTED)), name(repair), "the repair that succeeds")
    cluster.await_policies()
    images = {pod["spec"]["containers"][0]["image"] for pod in agents(cluster).values()}
    check_equal(images, {"test.invalid/nodepulse:current"}, "the agents' images")
    cluster.await_rest()
    cluster.check_machines({machine: ONE_REBOOT})
    cluster.check_service_was_kept()


def upgrade_with_a_dead_node(cluster: Cluster) -> None:
    def upgraded() -> set[Machine]:
        return {
            machine
            for machine, pod in agents(cluster).items()
            if "--log-level=debug" in pod["spec"]["containers"][0]["args"]
        }

    dead = cluster.leader()
    dead.cut_power()
    cluster.await_condition(dead, "Ready", "Unknown")
    release.upgrade({"log": {"level": "debug"}}, hooks=True)
    release.await_rollout("deployment/nodepulse-controller")
    kubectl("wait", "nodeconditionpolicies", "--all", "--for=condition=Ready", "--timeout=5m")
    wait_for("the agents of the other nodes are new", lambda: upgraded() == set(MACHINES) - {dead})
    dead.switch_on()
    wait_for("the last agent is new", lambda: upgraded() == set(MACHINES))
    cluster.check_machines({dead: Counts(boots=1)})


def uninstall(cluster: Cluster) -> None:
    machine = cluster.follower()
    nodepulse("ack", machine.name)
    patch("poddisruptionbudget/web", fields={"spec": {"minAvailable": 3}})
    start_rollout(cluster, [machine])
    cluster.await_message(machine, "the drain is blocked")
    check(is_cordoned(cluster.node(machine)), "the repair has cordoned its node")

    release.helm("uninstall")
    cluster.await_end(machine, "Cancelled/Uninstalled", "drain Cancelled")
    for node in list_objects("nodes"):
        check_equal(node["spec"], {}, f"the spec of {name(node)}")
        check_equal(sorted(it["type"] for it in node["status"]["conditions"]), KUBELETS_CONDITIONS, "its conditions")
        written = json.dumps([node["metadata"]["labels"], node["metadata"]["annotations"]])
        check(
            not any(word in written for word in ("nodepulse", "karpenter", "autoscaler")),
            f"nothing is left in {written}",
        )
    kinds = kubectl("api-resources", "--verbs=list", "--output=name").split()
    ours = [",".join(kinds), "--all-namespaces", "--selector=app.kubernetes.io/name=nodepulse"]
    wait_for("no object of the chart is left", lambda: not list_objects(*ours))
    check_equal(list_objects("leases", "--namespace", release.NAMESPACE), [], "the Leases")
    for each in MACHINES:
        check_equal(each.shell("pgrep -x nodepulse || true"), "", f"nodepulse's processes on {each.name}")
    withdraw_reboot(machine)
    cluster.check_machines({})
    cluster.check_service_was_kept()
