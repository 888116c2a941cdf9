"""Machines that lose their power or their network."""

from cluster import Cluster
from faults import change_runtime_unit, freeze_runtime, restore_runtime_unit
from machine import Counts, Machine
from objects import condition
from release import recipe
from remediator import Remediator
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
    repair = cluster.await_end(machine, "Succeeded/Verified", "restartUnit Completed")
    check_equal(repair["status"]["attempts"][0]["output"], "the node was rebooted meanwhile", "the attempt's output")
    cluster.check_machines({machine: Counts(boots=1, runtime_restarts=1)})


def power_lost_on_the_leader(cluster: Cluster) -> None:
    machine = begin_slow_restart(cluster)
    leader = cluster.leader()
    boot = cluster.agents_boot(leader)
    leader.cut_power()
    wait_for("another replica leads", lambda: cluster.leader() != leader)
    machine.shell(f"touch {GO_ON}")
    cluster.await_end(machine, "Succeeded/Verified", "restartUnit Completed")
    restore_runtime_unit(machine)
    leader.switch_on()
    # The machine can be back before Kubernetes has missed it, so the state of its Node and its Pods shows nothing.
    wait_for("the agent of the old leader's machine reports again", lambda: cluster.agents_boot(leader) != boot)
    cluster.await_policies()
    cluster.await_rest()
    cluster.check_machines({machine: Counts(runtime_restarts=1), leader: Counts(boots=1)})


def cut_off_from_the_api_server(cluster: Cluster) -> None:
    with Remediator() as remediator:
        cluster.configure(recipes=recipe("hung-runtime") | recipe("dead-node-remediator", for_seconds=300))
        machine = cluster.leader()
        # Packets vanish, so the connections that are open learn nothing of it.
        rules = "iptables -{0} OUTPUT -d 198.51.100.1 -j DROP && iptables -{0} FORWARD -d 198.51.100.1 -j DROP"
        machine.shell(rules.format("I"))
        freeze_runtime(machine)
        cluster.await_condition(machine, "Ready", "Unknown")
        wait_for("another replica leads", lambda: cluster.leader() != machine)
        check_equal(cluster.repairs.now, {}, "the repairs, while nobody can know of the fault")

        machine.shell(rules.format("D"))
        repair = cluster.await_end(machine, "Succeeded/Verified", "restartUnit Completed")
        check_equal(repair["spec"]["policyName"], "hung-runtime", "the policy that repairs it")
        check_equal(remediator.reset_machines, [], "the machines that the remediator has reset")
        cluster.check_machines({machine: Counts(runtime_restarts=1)})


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
