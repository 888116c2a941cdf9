"""The recipes hung-runtime and gpu-reboot."""

import time

from cluster import Cluster
from faults import change_runtime_unit, freeze_runtime
from machine import ONE_REBOOT, Counts
from objects import Object, kubectl
from release import recipe
from timing import print_timing
from waiting import check, check_equal, wait_for
from workload import ready_pods

XID = "NVRM: Xid (PCI:0000:3b:00): 79, pid=1234, name=trainer, GPU has fallen off the bus."


def offers_a_gpu(node: Object) -> bool:
    return bool(node["status"]["allocatable"].get("nvidia.com/gpu") == "1")


def runtime_cured_by_restart(cluster: Cluster) -> None:
    # A frozen runtime also upsets the kubelet, and verification has to see these two healthy again.
    as_shipped = dict.fromkeys(["container-runtime", "slow-pleg", "restart-loops"], True)
    cluster.configure(recipes=recipe("hung-runtime", for_seconds=60), catalogue=as_shipped)
    machine = cluster.follower()
    pod, fault_at = cluster.web_pod(machine), time.monotonic()
    freeze_runtime(machine)
    repair = cluster.await_end(machine, "Succeeded/Verified", "restartUnit Completed")
    print_timing(cluster, machine, repair, fault_at, for_seconds=60)
    cluster.await_rest()
    check_equal(cluster.web_pod(machine), pod, "the Pod, which outlasts the restart")
    cluster.check_machines({machine: Counts(runtime_restarts=1)})
    cluster.check_service_was_kept()


def runtime_cured_by_reboot(cluster: Cluster) -> None:
    cluster.configure(recipes=recipe("hung-runtime", restartUnit=30, drain=10))
    machine = cluster.follower()
    change_runtime_unit(machine, "ExecStartPost=kill -STOP $MAINPID")
    freeze_runtime(machine)
    steps = ["restartUnit Completed", "restartUnit Completed", "drain TimedOut", "reboot Completed"]
    cluster.await_end(machine, "Succeeded/Verified", *steps)
    cluster.check_machines({machine: Counts(boots=1, orderly_reboots=1, runtime_restarts=2)})
    cluster.check_service_was_kept(can_stop_pods=False)


def gpu_fault(cluster: Cluster) -> None:
    machine = cluster.follower()
    kubectl("label", "node", machine.name, "nvidia.com/gpu.present=true")
    cluster.configure(recipes=recipe("gpu-reboot"), catalogue={"nvidia-gpu": True}, agent={"privileged": True})
    fault_at = time.monotonic()
    machine.shell(f"echo '{XID}' >/dev/kmsg")
    repair = cluster.await_end(machine, "Succeeded/Verified", "drain Completed", "reboot Completed")
    check("GPUsMissing" in repair["status"]["healthyAtStart"], "verification covers the GPUs that the node offers")
    versions = [nodes[machine.name] for _, nodes in cluster.nodes.since(fault_at)]
    check(not all(map(offers_a_gpu, versions)), "the reboot took the GPU away, until the DaemonSet's Pod was back")
    check(offers_a_gpu(cluster.node(machine)), "the GPU is back by the time that the repair succeeds")
    wait_for("the DaemonSet is whole", lambda: len(ready_pods("device-plugin", cluster.pods.now)) == 3)
    print_timing(cluster, machine, repair, fault_at, is_recovered=offers_a_gpu)
    kubectl("label", "node", machine.name, "nvidia.com/gpu.present-")
    cluster.check_machines({machine: ONE_REBOOT})
    cluster.check_service_was_kept()
