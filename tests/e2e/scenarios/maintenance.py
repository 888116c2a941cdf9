"""The recipe reboot-for-updates, and what can be in its way."""

import time

import release
from cluster import Cluster, attempts
from faults import allow_shutdown, ask_for_reboot, inhibit_shutdown, withdraw_reboot
from machine import MACHINES, ONE_REBOOT, Machine
from objects import is_cordoned, is_ready, kubectl, list_objects, name, patch, record
from release import recipe
from timing import print_timing
from waiting import check, check_equal, wait_for

RECIPE = "reboot-for-updates"
REBOOTED = ("Succeeded/Verified", "drain Completed", "reboot Completed")

# Ubuntu's kernel lets dbus-daemon deny the bus to a confined container, and Debian's does not. This profile stands in
# for containerd's own, and denies the bus one layer below, at its socket.
PROFILE = """
abi <abi/3.0>,
profile cri-containerd.apparmor.d flags=(attach_disconnected,mediate_deleted) {
  file, capability, signal, ptrace, umount, network,
  deny network unix,
}
"""


def start_rollout(cluster: Cluster, machines: list[Machine], **timeouts: int) -> float:
    """The updates come first, so that the probe's first run finds them. Returns when the recipe was applied."""
    for machine in machines:
        ask_for_reboot(machine)
    recipes = recipe(RECIPE, release.CURRENT, **timeouts)
    applied_at = time.monotonic()
    release.upgrade({"recipes": recipes})
    return applied_at


def patch_night(cluster: Cluster) -> None:
    applied_at = start_rollout(cluster, MACHINES)
    first = Machine(wait_for("a repair has started", lambda: list(cluster.repairs.now.values()))[0]["spec"]["nodeName"])
    print_timing(cluster, first, cluster.await_end(first, *REBOOTED), applied_at)
    for machine in MACHINES:
        cluster.await_end(machine, *REBOOTED)
    cluster.await_rest()
    cluster.check_machines(dict.fromkeys(MACHINES, ONE_REBOOT))
    cluster.check_service_was_kept()


def node_does_not_come_back(cluster: Cluster) -> None:
    asking = MACHINES[:2]
    for machine in asking:
        machine.switch_off_at_next_reboot(True)
    start_rollout(cluster, asking, drain=30, reboot=30)
    lost = wait_for("a machine has gone off", lambda: next((it for it in asking if not it.is_on()), None))
    (other,) = set(asking) - {lost}
    other.switch_off_at_next_reboot(False)

    repair = cluster.await_end(lost, "Failed/NotCured", "drain Completed", "reboot TimedOut")
    check(repair["status"]["waitsForAck"] and is_cordoned(cluster.node(lost)), "the failed repair keeps its node")
    why = "--output=jsonpath={.status.actions[0].message}"
    wait_for("the policy says why it stops", lambda: "failed" in kubectl("get", "ncp", RECIPE, why))
    check_equal(cluster.repair_of(other), None, "the next repair")

    # No emulated boot fits into the short timeout, so the next repair is kept from getting past its drain.
    patch("poddisruptionbudget/web", fields={"spec": {"minAvailable": 3}})
    lost.switch_on()
    cluster.await_release(lost)
    message = cluster.await_end(lost, "Failed/NotCured", "drain Completed", "reboot TimedOut")["status"]["message"]
    check("released, since the node has recovered" in message, f"the repair says why it let go, in {message!r}")
    cluster.await_end(other, "Cancelled/DrainTimedOut", "drain TimedOut")
    withdraw_reboot(other)
    cluster.await_rest()
    cluster.check_machines({lost: ONE_REBOOT})
    cluster.check_service_was_kept()


def blocked_drain(cluster: Cluster) -> None:
    machine = cluster.follower()
    pod = cluster.web_pod(machine)
    patch("poddisruptionbudget/web", fields={"spec": {"minAvailable": 3}})
    start_rollout(cluster, [machine], drain=15)
    repair = cluster.await_end(machine, "Cancelled/DrainTimedOut", "drain TimedOut")
    check(pod in repair["status"]["message"], "the message names the Pod")
    cluster.await_release(machine)
    check_equal(cluster.web_pod(machine), pod, "the protected Pod")
    withdraw_reboot(machine)
    cluster.check_machines({})
    cluster.check_service_was_kept()


def block_inhibitor(cluster: Cluster) -> None:
    machine = cluster.follower()
    inhibit_shutdown(machine)
    start_rollout(cluster, [machine])
    repair = cluster.await_message(machine, "inhibits a shutdown: halfway")
    check_equal(attempts(repair), ["drain Completed", "reboot"], "the attempts")
    cluster.await_renewals(machine, 2)
    versions = [nodes[machine.name] for _, nodes in cluster.nodes.since(cluster.began)]
    check(all(map(is_ready, versions)), "the kubelet has seen no shutdown begin")
    cluster.check_machines({})
    allow_shutdown(machine)
    cluster.await_end(machine, *REBOOTED)
    cluster.check_machines({machine: ONE_REBOOT})
    cluster.check_service_was_kept()


def bus_denied_by_apparmor(cluster: Cluster) -> None:
    machine = cluster.follower()
    # An agent that has reached the bus once goes on offering its steps, so this needs a new one.
    on_node = f"--field-selector=spec.nodeName={machine.name}"
    agent = ["pods", "--namespace", release.NAMESPACE, on_node, "--selector=app.kubernetes.io/component=agent"]
    kubectl("delete", *agent)
    wait_for("the node has a new agent", lambda: list_objects(*agent))
    kubectl("wait", *agent, "--for=condition=Ready", "--timeout=5m")
    label = machine.shell("cat /proc/$(pgrep -f 'nodepulse agent ' | head -n 1)/attr/current")
    check_equal(label.strip(), "cri-containerd.apparmor.d (enforce)", "the agent's AppArmor profile")
    machine.shell(f"echo '{PROFILE}' | apparmor_parser --replace")

    pod = cluster.web_pod(machine)
    start_rollout(cluster, [machine])
    repair = cluster.await_message(machine, "agent.privileged")
    check_equal((attempts(repair), cluster.web_pod(machine)), ([], pod), "the attempts, and the node's Pod")
    check(not is_cordoned(cluster.node(machine)), "the node stays in service")
    check_equal(record(cluster.node(machine), "repair").get("allowed", []), [], "the steps that the agent offers")

    release.upgrade({"recipes": recipe(RECIPE), "agent": {"privileged": True}})
    check_equal(name(cluster.await_end(machine, *REBOOTED)), name(repair), "the repair that the remedy lets go on")
    cluster.check_machines({machine: ONE_REBOOT})
    cluster.check_service_was_kept()
