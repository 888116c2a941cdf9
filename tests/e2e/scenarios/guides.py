"""One scenario for each how-to guide in docs/guides."""

import datetime
import json

import steps
from cluster import Cluster, attempts
from machine import MACHINES, ONE_REBOOT, Counts
from objects import Object, is_cordoned, kubectl, list_objects, nodepulse, record
from release import recipe
from scenarios.faults_of_the_node import XID
from scenarios.maintenance import REBOOTED
from waiting import Failure, check, check_equal, wait_for
from workload import ready_pods

GATE = "startup-taint.cluster-autoscaler.kubernetes.io/gpu"


def refusal_of(*arguments: str) -> str:
    try:
        nodepulse(*arguments)
    except Failure as failure:
        return str(failure)
    return ""


def action_of(recipes: Object) -> Object:
    return dict(next(iter(recipes.values()))["actions"][0])


def patch_night_with_ceph(cluster: Cluster) -> None:
    neighbours, (first, second, _) = steps.prepare("restricted"), MACHINES
    neighbours.is_ceph_healthy, neighbours.has_alerts = False, True
    steps.offer_update(first)
    recipes = recipe("patch-night")
    action = action_of(recipes)
    gate = {"pod": {"template": "prometheus-quiet", "runOn": "OtherNode"}, "required": True, "timeoutSeconds": 3600}
    action["repair"]["steps"].insert(0, gate)
    today = datetime.datetime.now(datetime.timezone.utc).date()
    for window in action["maintenanceWindows"]:
        window["except"] = [f"{today}/{today + datetime.timedelta(days=1)}"]
    cluster.configure(recipes=recipes, **steps.VALUES)
    why = ["get", "ncp", "patch-night", "--output=jsonpath={.status.actions[0].message}"]
    wait_for("the freeze holds the update", lambda: "maintenanceWindows" in kubectl(*why), pause_seconds=1)

    for window in action["maintenanceWindows"]:
        window["except"] = []
    cluster.configure(recipes=recipes, **steps.VALUES)
    cluster.await_message(first, "there is no PodTemplate prometheus-quiet")
    steps.apply_templates("prometheus-quiet")
    steps.apply_templates("ceph")
    wait_for("Prometheus was asked twice", lambda: neighbours.count("query=") >= 2)
    check_equal(neighbours.count("ceph"), 0, "calls to Ceph while there are alerts")
    neighbours.has_alerts = False
    wait_for("Ceph was asked twice", lambda: neighbours.count("ceph health") >= 2)
    check(not is_cordoned(cluster.node(first)), "no node is drained while Ceph is not healthy")
    neighbours.is_ceph_healthy = True
    wait_for("the node is cordoned", lambda: is_cordoned(cluster.node(first)))
    check_equal(neighbours.noout, {first.name}, "the hosts with noout")
    made = ["pod", "pod", "drain", "exec", "reboot", "verify", "finally"]
    cluster.await_end(first, "Succeeded/Verified", *(f"{step} Completed" for step in made))
    check_equal((steps.installed_version(first), neighbours.noout), ("2 installed", set()), "the package and the flag")
    cluster.await_rest()

    # An edit of a probe makes it run again at once.
    steps.offer_update(second, is_broken=True)
    recipes["patch-night"]["probes"] = {"updates": {"periodSeconds": 1800}}
    cluster.configure(recipes=recipes, **steps.VALUES)
    failed = ["pod Completed", "pod Completed", "drain Completed", "exec Failed", "finally Completed", "verify Failed"]
    wait_for("the broken package fails the test", lambda: attempts(cluster.repair_of(second) or {}) == failed)
    cluster.await_end(second, "Failed/RequiredStepFailed", *failed)
    check(is_cordoned(cluster.node(second)) and not neighbours.noout, "the node stays out, and the flag is unset")
    cluster.check_machines({first: ONE_REBOOT})
    cluster.check_service_was_kept()
    for machine in (first, second):
        steps.remove_update(machine)
    cluster.configure()


def test_before_work(cluster: Cluster) -> None:
    neighbours, machine = steps.prepare("privileged"), cluster.follower()
    steps.apply_templates("gpu-diagnostic")
    recipes = recipe("reboot-now") | {"gpu-gate": True}
    action_of(recipes)["repair"]["verify"] = [{"pod": {"template": "gpu-diagnostic"}, "timeoutSeconds": 600}]
    cluster.configure(recipes=recipes, **steps.VALUES)

    neighbours.gpus_pass = False
    nodepulse("run", "reboot-now/reboot", machine.name)
    repair = cluster.await_end(machine, "Failed/TestFailed", "drain Completed", "reboot Completed", "verify Failed")
    cluster.await_renewals(machine, 2)
    check(is_cordoned(cluster.node(machine)), "a node that has failed its test stays out")
    pod = repair["status"]["attempts"][2]["pod"]["name"]
    check("500" in kubectl("logs", "--namespace", steps.NAMESPACE, pod), "the Pod is kept with its log")

    # The taint counts as one of a new node only if the controller has not seen it appear long after a boot.
    neighbours.gpus_pass = True
    neighbours.diagnostics_end.clear()
    kubectl("delete", "noderepairs", "--all")
    cluster.await_rest()
    kubectl("taint", "node", machine.name, f"{GATE}=:NoSchedule")
    wait_for("the new node's test has begun", lambda: neighbours.count("dcgmi") == 2)
    machine.shell("sync")
    kubectl("patch", "daemonset/device-plugin", "--type=json", "--patch", json.dumps([tolerate(GATE)]))
    machine.cut_power()
    machine.switch_on()
    # For all that anyone knows, the test has crashed the node.
    cluster.await_end(machine, "Failed/TestFailed", "verify Failed")
    check_equal(neighbours.count("dcgmi"), 2, "runs of the diagnostic, which the kubelet must not start again")
    check(has_gate(cluster.node(machine)), "an untested node keeps its taint")
    neighbours.diagnostics_end.set()
    nodepulse("ack", machine.name)
    wait_for("the tested node loses its taint", lambda: not has_gate(cluster.node(machine)))
    check_equal(neighbours.count("dcgmi"), 3, "runs of the diagnostic")
    cluster.check_machines({machine: Counts(boots=2, orderly_reboots=1)})
    # The Node keeps a record of the taint's removal for as long as the policy exists.
    cluster.configure()


def tolerate(key: str) -> Object:
    return {"op": "add", "path": "/spec/template/spec/tolerations/-", "value": {"key": key, "operator": "Exists"}}


def has_gate(node: Object) -> bool:
    return any(taint["key"] == GATE for taint in node["spec"].get("taints", []))


def hold_a_node(cluster: Cluster) -> None:
    cluster.configure(recipes=recipe("dead-node-remediator"))
    machine = cluster.leader()
    check("drained" in nodepulse("hold", machine.name, "--reason", "a new DIMM", "--for", "2h"), "hold waits")
    serving = [pod["spec"]["nodeName"] for pod in ready_pods("web", cluster.pods.now)]
    check(machine.name not in serving, "the held node serves nothing")
    machine.cut_power()
    cluster.leader(other_than=machine)
    cluster.await_condition(machine, "Ready", "Unknown")
    why = ["get", "ncp", "dead-node-remediator", "--output=jsonpath={.status.actions[0].message}"]
    wait_for("the policy for dead nodes leaves it alone", lambda: "on hold" in kubectl(*why), pause_seconds=1)
    check("it is not Ready" in refusal_of("release", machine.name), "release says what is wrong")
    check_equal(record(cluster.node(machine), "hold")["reason"], "a new DIMM", "the hold")

    machine.switch_on()
    cluster.await_condition(machine, "Ready", "True")
    # The new value replaces every Pod of both roles.
    cluster.configure(recipes=recipe("dead-node-remediator"), log={"format": "json"})
    check(is_cordoned(cluster.node(machine)), "it stays held after its boot, and after an upgrade")
    wait_for("release accepts it", lambda: not refusal_of("release", machine.name), pause_seconds=2)
    cluster.await_rest()
    check_equal(list_objects("noderepairs"), [], "the repairs")
    cluster.check_machines({machine: Counts(boots=1)})


def reboot_now(cluster: Cluster) -> None:
    cluster.configure(recipes=recipe("reboot-now"))
    chosen = MACHINES[1:]
    nodepulse("run", "reboot-now/reboot", *(machine.name for machine in chosen))
    for machine in chosen:
        cluster.await_end(machine, *REBOOTED)
    cluster.await_rest()
    check(not any(record(cluster.node(machine), "run") for machine in chosen), "the requests are gone")
    cluster.check_machines(dict.fromkeys(chosen, ONE_REBOOT))
    cluster.check_service_was_kept()


def evidence_for_the_vendor(cluster: Cluster) -> None:
    machine, recipes = cluster.follower(), recipe("gpu-reboot")
    collect = {"exec": {"command": ["sh", "-c", "nvidia-smi -q 2>&1; dmesg | tail -n 5000; true"]}, "required": True}
    action_of(recipes)["repair"]["steps"].insert(0, collect)
    kubectl("label", "node", machine.name, "nvidia.com/gpu.present=true")
    agent = steps.VALUES["agent"] | {"privileged": True}
    cluster.configure(recipes=recipes, catalogue={"nvidia-gpu": True}, agent=agent)
    machine.shell(f"echo '{XID}' >/dev/kmsg")
    repair = cluster.await_end(machine, "Succeeded/Verified", "exec Completed", "drain Completed", "reboot Completed")
    file = repair["status"]["attempts"][0]["outputFile"]
    check(file in nodepulse("repairs", "--node", machine.name), "the history names the file")
    check(XID in machine.shell(f"cat {file}"), "the file has the kernel's log from before the reboot")
    (group,) = json.loads(nodepulse("repairs", "--by", "node", "--output", "json"))["groups"]
    check_equal((group["key"], group["faults"]), (machine.name, 1), "the nodes that have broken")
    kubectl("label", "node", machine.name, "nvidia.com/gpu.present-")
    cluster.check_machines({machine: ONE_REBOOT})
