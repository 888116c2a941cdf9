"""The catalogue's entries for the kubelet, the runtime and the network plugin; and a day with no fault."""

import json
import time

import release
import services
from catalogue import Catalogue, whole_catalogue
from certificates import sign_next_request
from cluster import Cluster
from faults import freeze_runtime
from machine import MACHINES, Counts, Machine
from objects import Object, kubectl, nodepulse
from waiting import check, check_equal, wait_for


def kubernetes_faults(cluster: Cluster) -> None:
    with whole_catalogue(cluster) as catalogue:
        machine = cluster.follower()
        for fault in (
            kubelet_freezes,
            runtime_freezes,
            runtime_lacks_its_cri,
            certificate_is_not_renewed,
            plugin_crashes,
        ):
            fault(catalogue, machine)
            catalogue.expect_health()
    cluster.check_machines({machine: Counts(runtime_restarts=2)})


def kubelet_freezes(catalogue: Catalogue, machine: Machine) -> None:
    # The node may turn NotReady, and its Pods with it.
    catalogue.tolerate(machine, "NetworkPluginReady")
    machine.shell("systemctl kill --signal=STOP kubelet")
    catalogue.expect(machine, "KubeletProblem", "healthz: timed out")
    machine.shell("systemctl kill --signal=CONT kubelet")


def runtime_freezes(catalogue: Catalogue, machine: Machine) -> None:
    freeze_runtime(machine)
    catalogue.expect(machine, "ContainerRuntimeProblem", "containerd: timed out")
    # The kubelet asks the runtime for some of its metrics, and so serves none. PLEGSlow is only Unknown meanwhile.
    catalogue.tolerate(machine, "PLEGSlow")
    machine.shell("systemctl kill --kill-whom=main --signal=CONT containerd")


def runtime_lacks_its_cri(catalogue: Catalogue, machine: Machine) -> None:
    """Each of the kubelet's listings then fails at once, while containerd's health service says SERVING."""
    config = "/etc/containerd/config.toml"
    machine.shell(
        f"""sed -i '1a disabled_plugins = ["io.containerd.grpc.v1.cri"]' {config} && systemctl restart containerd"""
    )
    catalogue.expect(machine, "ContainerRuntimeProblem", "does not offer the service runtime.v1.RuntimeService")
    catalogue.expect(machine, "PLEGSlow", "unable to list its containers")
    machine.shell(f"sed -i 2d {config} && systemctl restart containerd")


def certificate_is_not_renewed(catalogue: Catalogue, machine: Machine) -> None:
    config = "/etc/kubernetes/kubelet.yaml"
    machine.shell(f"echo 'rotateCertificates: true' >>{config} && systemctl restart kubelet")
    # The kubelet asks for the next one at once, and nobody approves that.
    sign_next_request(machine, days_used=362, days_left=3)
    catalogue.expect(machine, "KubeletCertificateExpiring", "expires in 72 hours")
    sign_next_request(machine, days_used=1, days_left=364)
    catalogue.expect_health()
    machine.shell(f"sed -i '$d' {config} && rm /var/lib/kubelet/pki/kubelet-client-* && systemctl restart kubelet")


def plugin_crashes(catalogue: Catalogue, machine: Machine) -> None:
    machine.shell("touch /run/break-network-plugin")
    catalogue.expect(machine, "NetworkPluginReady", "0 of 1 matching Pods are Ready")
    machine.shell("rm /run/break-network-plugin")


def run_job(name: str, pods: int, container: Object) -> None:
    """Runs this many Pods, three at a time, whether they succeed or not."""
    spec = {
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "containers": [{"name": name, "image": "test.invalid/busybox:1"} | container],
    }
    counts = {"completions": pods, "parallelism": 3, "completionMode": "Indexed", "backoffLimitPerIndex": 0}
    job = {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name},
        "spec": counts | {"template": {"spec": spec}},
    }
    kubectl("create", "-f", "-", stdin=json.dumps(job))

    def ended() -> int:
        status = json.loads(kubectl("get", "job", name, "--output=json"))["status"]
        return int(status.get("succeeded", 0) + status.get("failed", 0))

    wait_for(f"the {pods} Pods of {name} have ended", lambda: ended() == pods, pause_seconds=2)
    kubectl("delete", "job", name)


def baseline(cluster: Cluster) -> None:
    """The README's install, with the preset for bare metal."""
    services.start()
    for machine in MACHINES:
        machine.shell("systemctl enable --now systemd-timesyncd")
    release.helm("uninstall")
    chart, catalogue, began = release.CURRENT.chart, Catalogue(cluster), time.monotonic()
    image = "--set=image.repository=test.invalid/nodepulse,image.tag=current,image.pullPolicy=Never"
    release.helm("install", str(chart), f"--values={chart}/presets/bare-metal.yaml", image)
    installed = time.monotonic()
    cluster.await_policies()
    catalogue.expect_health()
    taken = time.monotonic() - began
    print(f"  helm install took {installed - began:.0f} s, and all was healthy {taken:.0f} s after it began")
    check(taken < 120, "all is healthy within two minutes")
    check_equal(nodepulse("status").split("\nNODE")[0], "3 nodes: 3 healthy\n", "the summary")
    release.upgrade({})
    for machine in MACHINES:
        machine.shell("systemctl disable --now systemd-timesyncd")


def ordinary_day(cluster: Cluster) -> None:
    """With the entries exactly as they are shipped, none reports a fault."""
    with whole_catalogue(cluster, hurried=False) as catalogue:
        machine = MACHINES[0]
        run_job("churn", 30, {"command": ["true"]})
        run_job("tenant", 9, {"command": ["tail", "/dev/zero"], "resources": {"limits": {"memory": "16Mi"}}})
        kills = [it.shell("dmesg | grep -c 'Memory cgroup out of memory: Killed'; true") for it in MACHINES]
        check_equal(sum(map(int, kills)) >= 9, True, "whether the tenant's Pods were killed at their limit")

        machine.shell("systemctl restart kubelet")
        catalogue.await_runs(machine, "slow-pleg", "progress")

        catalogue.reboot(machine)
        catalogue.await_runs(machine, "slow-pleg", "progress")
