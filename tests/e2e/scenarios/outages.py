"""Machines that lose their power or their network."""

from cluster import Cluster
from faults import (
    allow_shutdown,
    change_runtime_unit,
    cut_off,
    freeze_runtime,
    inhibit_shutdown,
    reconnect,
    restore_runtime_unit,
    stall_shutdown,
    withdraw_reboot,
)
from machine import Counts, Machine
from objects import condition, is_ready, record
from release import recipe
from remediator import Remediator
from scenarios.maintenance import REBOOTED, start_rollout
from waiting import check, check_equal, wait_for

GO_ON = "/run/go-on"


def begin_slow_restart(cluster: Cluster) -> Machine:
    """Returns a machine on which the step restartUnit is under way, until the file GO_ON exists."""
    cluster.configure(recipes=recipe("hung-runtime", restartUnit=300))
    machine = cluster.follower()
    change_runtime_unit(machine, f'TimeoutStartSec=600\nExecStartPre=sh -c "until rm {GO_ON}; do sleep 1; done"')
    freeze_runtime(machine)
    wait_for("containerd is being started again", lambda: cluster.done_by(machine).runtime_restarts)
    return machine


def power_lost_on_the_repaired_node(cluster: Cluster) -> None:
    machine = begin_slow_restart(cluster)
    machine.cut_power()
    machine.switch_on()
    repair = cluster.await_end(machine, "Succeeded/Verified", "restartUnit Failed")
    output = repair["status"]["attempts"][0]["output"]
    check_equal(output, "the node was rebooted before the step had completed", "the attempt's output")
    cluster.check_machines({machine: Counts(boots=1, runtime_restarts=1)})


def power_lost_on_the_leader(cluster: Cluster) -> None:
    machine = begin_slow_restart(cluster)
    leader = cluster.leader()
    boot = cluster.agents_boot(leader)
    leader.cut_power()
    cluster.leader(other_than=leader)
    machine.shell(f"touch {GO_ON}")
    cluster.await_end(machine, "Succeeded/Verified", "restartUnit Completed")
    restore_runtime_unit(machine)
    leader.switch_on()
    # The machine can be back before Kubernetes has missed it, so the state of its Node and its Pods shows nothing.
    wait_for("the agent of the old leader's machine reports again", lambda: cluster.agents_boot(leader) != boot)
    cluster.await_policies()
    cluster.await_rest()
    cluster.check_machines({machine: Counts(runtime_restarts=1), leader: Counts(boots=1)})


def power_lost_during_a_reboot(cluster: Cluster) -> None:
    """It is the leader's own node, so the power goes for both the agent and the controller that ordered the step."""
    machine = cluster.leader()
    stall_shutdown(machine)
    start_rollout(cluster, [machine])
    wait_for("the kubelet has seen the shutdown begin", lambda: not is_ready(cluster.node(machine)))
    machine.cut_power()
    machine.switch_on()
    cluster.await_end(machine, *REBOOTED)
    cluster.check_machines({machine: Counts(boots=1)})
    cluster.check_service_was_kept()


def cut_off_from_the_api_server(cluster: Cluster) -> None:
    cluster.configure(recipes=recipe("hung-runtime"))
    machine = cluster.leader()
    cut_off(machine)
    freeze_runtime(machine)
    cluster.await_condition(machine, "Ready", "Unknown")
    cluster.leader(other_than=machine)
    check_equal(cluster.repairs.now, {}, "the repairs, while nobody can know of the fault")

    reconnect(machine)
    cluster.await_end(machine, "Succeeded/Verified", "restartUnit Completed")
    cluster.check_machines({machine: Counts(runtime_restarts=1)})


def cut_off_with_a_reboot_ordered(cluster: Cluster) -> None:
    machine = cluster.follower()
    # The lock keeps the order waiting until the network is cut. After that, nothing on the machine is in its way.
    inhibit_shutdown(machine)
    start_rollout(cluster, [machine], reboot=25)
    cluster.await_message(machine, "inhibits a shutdown")
    cut_off(machine)
    allow_shutdown(machine)
    cluster.await_end(machine, "Cancelled/StepNotPossible", "drain Completed", "reboot Refused")

    cut_off_agent_said = record(cluster.node(machine), "repair")
    check("obstacle" in cut_off_agent_said, "the agent has not heard of the cancel")
    reconnect(machine)
    wait_for("the agent has caught up", lambda: record(cluster.node(machine), "repair") != cut_off_agent_said)
    cluster.await_renewals(machine, 2)
    withdraw_reboot(machine)
    cluster.check_machines({})


def dead_node_goes_to_a_remediator(cluster: Cluster) -> None:
    with Remediator() as remediator:
        cluster.configure(recipes=recipe("dead-node-remediator"))
        machine = cluster.leader()
        machine.cut_power()
        cluster.await_end(machine, "Succeeded/Verified", "remediation Completed")
        node = cluster.node(machine)
        check(condition(node, "ContainerRuntimeProblem")["status"] == "False", "its agent has reported again")
        check_equal(node["spec"].get("taints", []), [], "the taints, once the repair has succeeded")
        check_equal(remediator.objects.now, {}, "the remediator's objects")
        check_equal(remediator.reset_machines, [machine], "the machines that the remediator has reset")
        cluster.check_machines({machine: Counts(boots=1)})
