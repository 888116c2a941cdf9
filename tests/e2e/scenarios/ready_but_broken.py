"""The entries pod-starts and pod-network, and the recipe pods-not-starting."""

import json
import time

import steps
from catalogue import Catalogue
from cluster import Cluster, attempts
from faults import change_runtime_unit, restore_runtime_unit
from machine import MACHINES, Counts, Machine
from objects import condition, is_cordoned, kubectl
from release import recipe
from waiting import check, check_equal

NAMESPACES = ("default", "kube-public")
CONFIGURATION = "/etc/cni/net.d/pods.conflist"
# The runtime takes the first by name, and a boot writes only the other afresh.
BROKEN_CONFIGURATION = "/etc/cni/net.d/00-gone.conflist"


def start_pods(machine: Machine, namespaces: tuple[str, ...], count: int = 1, **spec: object) -> None:
    """They have an owner, so that a drain evicts them."""
    owner = {"apiVersion": "v1", "kind": "Node", "name": machine.name, "controller": True}
    owner["uid"] = kubectl("get", "node", machine.name, "--output=jsonpath={.metadata.uid}")
    container = {"name": "c", "image": "test.invalid/busybox:1"}
    metadata = {"generateName": "tries-", "labels": {"tries": "yes"}, "ownerReferences": [owner]}
    fields = {"nodeName": machine.name, "containers": [container], **spec}
    pods = [
        {"apiVersion": "v1", "kind": "Pod", "metadata": metadata | {"namespace": namespace}, "spec": fields}
        for namespace in namespaces * count
    ]
    kubectl("create", "--filename=-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": pods}))


def remove_pods() -> None:
    kubectl("delete", "pods", "--all-namespaces", "--selector=tries", "--grace-period=1", "--timeout=5m")


def exhaust_addresses(machine: Machine) -> None:
    """As leaked leases do. They are in /run, so a reboot ends it."""
    machine.shell(
        f"cd /run/cni-addresses/pods; for n in $(seq 2 254); do lease=10.201.{machine.name[1]}.$n;"
        " [ -e $lease ] || echo leaked >$lease; done"
    )


def check_time(began: float, limit_seconds: int) -> None:
    taken = time.monotonic() - began
    print(f"           after {taken:.0f} s")
    check(taken <= limit_seconds, f"it is reported within {limit_seconds} s")


def pods_do_not_start(cluster: Cluster) -> None:
    steps.prepare("restricted")
    steps.apply_templates("pod-starts")
    recipes = recipe("pods-not-starting", restartUnit=60, drain=60)
    recipes["pods-not-starting"]["actions"][0]["repair"]["verify"][0]["timeoutSeconds"] = 90
    agent = {"watchPods": True, "readPodEvents": True}
    entries = {"pod-starts": True}
    cluster.configure(recipes=recipes, catalogue=entries, agent=agent, controller=steps.VALUES["controller"])
    machine, catalogue = cluster.follower(), Catalogue(cluster)
    start_pods(
        machine,
        NAMESPACES,
        volumes=[{"name": "v", "secret": {"secretName": "missing"}}],
        containers=[
            {"name": "c", "image": "test.invalid/busybox:1", "volumeMounts": [{"name": "v", "mountPath": "/v"}]}
        ],
    )
    start_pods(
        machine, NAMESPACES[:1], 3, securityContext={"sysctls": [{"name": "kernel.shm_rmid_forced", "value": "x"}]}
    )
    cluster.await_renewals(machine, 9)
    catalogue.expect_health()
    remove_pods()

    def fall_sick(pattern: str) -> None:
        kubectl("delete", "noderepairs", "--all")
        began = time.monotonic()
        start_pods(machine, NAMESPACES)
        catalogue.expect(machine, "PodStartProblem", pattern)
        check_time(began, 180)

    exhaust_addresses(machine)
    change_runtime_unit(machine, 'ExecStartPre=sh -c "grep -rl leaked /run/cni-addresses | xargs -r rm"')
    fall_sick("no IP addresses available")
    cluster.await_end(machine, "Succeeded/Verified", "restartUnit Completed", "verify Completed")
    restore_runtime_unit(machine)
    remove_pods()
    cluster.await_rest()

    exhaust_addresses(machine)
    fall_sick("no IP addresses available")
    made = ["restartUnit Completed", "drain Completed", "reboot Completed"]
    cluster.await_end(machine, "Succeeded/Verified", *made, "verify Completed")
    cluster.await_rest()
    cluster.check_machines({machine: Counts(boots=1, orderly_reboots=1, runtime_restarts=2)})

    # /usr cannot be written, so the plugin's binary goes missing by a change of its name.
    machine.shell(f'sed \'s/"type": "bridge"/"type": "gone"/\' {CONFIGURATION} >{BROKEN_CONFIGURATION}; sync')
    fall_sick("failed to find plugin")
    repair = cluster.await_stop(machine)
    check(repair["status"]["waitsForAck"] and is_cordoned(cluster.node(machine)), "the node stays out")
    check("reboot Completed" in attempts(repair) and "verify Completed" not in attempts(repair), "no reboot cures it")
    machine.shell(f"rm {BROKEN_CONFIGURATION}; sync")
    remove_pods()
    kubectl("delete", "noderepairs", "--all")
    catalogue.expect_health()
    cluster.counts_before[machine] = machine.counts()


def pod_network_faults(cluster: Cluster) -> None:
    entries = {"pod-network": {"startupGraceSeconds": 0}}
    cluster.configure(catalogue=entries, podNetwork={"enabled": True})
    machine, catalogue = MACHINES[1], Catalogue(cluster)

    def expect(reason: str, pattern: str) -> None:
        began = time.monotonic()
        catalogue.expect(machine, "PodNetworkProblem", pattern)
        check_time(began, 60)
        check_equal(condition(cluster.node(machine), "PodNetworkProblem")["reason"], reason, "the reason")
        versions = [
            node for _, nodes in cluster.nodes.since(began) for key, node in nodes.items() if key != machine.name
        ]
        check_equal({condition(it, "PodNetworkProblem")["status"] for it in versions}, {"False"}, "the other nodes")

    for rule, pattern in (
        ("-o eth0 -p udp", "from this node's Pods"),
        ("-i eth0 -p udp --dport 20292", "to this node's"),
    ):
        machine.shell(f"iptables --insert FORWARD {rule} -j DROP")
        expect("PeersUnreachable", pattern)
        machine.shell(f"iptables --delete FORWARD {rule} -j DROP")
        catalogue.expect_health()
    machine.shell("ip link set eth0 mtu 1400")
    expect("LargePacketsLost", "MTU")
    machine.shell("ip link set eth0 mtu 1500")
    catalogue.expect_health()
    cluster.configure()
