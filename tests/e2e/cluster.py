"""The cluster as a scenario sees it: at rest when the scenario begins, and watched from then on."""

import time

import release
from machine import HERE, MACHINES, Counts, Machine
from objects import Object, Watch, condition, is_cordoned, is_ready, kubectl, list_objects, name, record
from waiting import Failure, check, check_equal, wait_for
from workload import FINISHED, Client, pods_of, ready_pods


def state(repair: Object) -> str:
    return f"{repair['status']['phase']}/{repair['status']['reason']}"


def attempts(repair: Object) -> list[str]:
    """The kind and the result of each, or only the kind while it has no result. Tests and finally go by those names."""
    names = {"Verify": "verify", "Finally": "finally"}
    made = repair.get("status", {}).get("attempts", [])
    return [f"{names.get(it.get('purpose'), it['kind'])} {it.get('result', '')}".strip() for it in made]


class Cluster:
    def __init__(self) -> None:
        self.nodes = Watch("/api/v1/nodes")
        self.pods = Watch("/api/v1/pods")
        self.repairs = Watch("/apis/nodepulse.io/v1alpha1/noderepairs")
        self.client = Client(self.pods)
        self.began = time.monotonic()
        # What each machine has done that is accounted for. It carries over from one scenario to the next.
        self.counts_before = {machine: machine.counts() for machine in MACHINES}

    def begin(self, *, installs: bool) -> None:
        """Brings the cluster to rest, with no repairs: under the chart's base values, or with no nodepulse."""
        kubectl("apply", "-f", str(HERE / "workload.yaml"))
        # A reboot with no drain leaves these behind.
        for phase in FINISHED:
            kubectl("delete", "pods", f"--field-selector=status.phase={phase}")
        if installs:
            release.upgrade({}, hooks=not release.is_installed())
            kubectl("delete", "noderepairs", "--all")
            self.await_policies()
        else:
            release.helm("uninstall", "--ignore-not-found")
            kubectl("delete", "--ignore-not-found", "-f", str(release.REPOSITORY / "crds"))
        self.await_rest()
        self.client.reset()
        self.began = time.monotonic()
        self.check_machines({})

    def finish(self) -> None:
        """What holds at the end of every scenario."""
        self.await_rest()
        self.check_machines({})
        check(self.client.answered > 0, "the client has been calling")
        check_equal(self.client.unanswered, 0, "calls that no Pod answered")

    def await_rest(self) -> None:
        def is_in_service(node: Object) -> bool:
            return is_ready(node) and not node["spec"].get("taints") and not record(node, "actions")

        wait_for(
            "all nodes are in service, with their Pods",
            lambda: (
                sum(map(is_in_service, self.nodes.now.values())) == 3
                and all(len(ready_pods(app, self.pods.now)) == 3 for app in ("web", "device-plugin"))
            ),
        )

    def await_policies(self) -> None:
        for workload in ("deployment/nodepulse-controller", "daemonset/nodepulse-agent"):
            release.await_rollout(workload)

        def is_healthy(policy: Object) -> bool:
            is_current = policy["status"]["observedGeneration"] == policy["metadata"]["generation"]
            reason = condition(policy, "Healthy").get("reason")
            return is_current and reason in ("NodesHealthy", "NoConditions", "NoNodes")

        # Not from a watch, which may not have brought the policies that were just applied.
        wait_for("every policy is healthy", lambda: all(map(is_healthy, list_objects("ncp"))), pause_seconds=1)

    def configure(self, **values: Object) -> None:
        """Upgrades the release with these values, and returns once every node is healthy under them."""
        release.upgrade(values)
        self.await_policies()

    def leader(self, other_than: Machine | None = None) -> Machine:
        """Waits until a controller leads, and returns its machine."""

        def leading() -> Machine | None:
            leases = list_objects("leases", "--namespace", release.NAMESPACE)
            holders = [lease["spec"].get("holderIdentity", "") for lease in leases]
            for pod in filter(is_ready, self.pods.now.values()):
                if any(holder.startswith(name(pod)) for holder in holders):
                    machine = Machine(pod["spec"]["nodeName"])
                    return None if machine == other_than else machine
            return None

        return wait_for("another replica leads" if other_than else "a replica leads", leading, pause_seconds=1)

    def follower(self) -> Machine:
        """A machine on which the leading controller does not run."""
        leader = self.leader()
        return next(machine for machine in MACHINES if machine != leader)

    def node(self, machine: Machine) -> Object:
        return self.nodes.now[machine.name]

    def agents_boot(self, machine: Machine) -> str:
        """The ID of the boot in which the machine's agent has last reported."""
        return str(record(self.node(machine), "conditions")["bootID"])

    def web_pod(self, machine: Machine) -> str:
        return next(name(pod) for pod in ready_pods("web", self.pods.now) if pod["spec"]["nodeName"] == machine.name)

    def await_condition(self, machine: Machine, type_: str, status: str) -> None:
        wait_for(
            f"{machine.name} has {type_}={status}", lambda: condition(self.node(machine), type_).get("status") == status
        )

    def await_renewals(self, machine: Machine, count: int) -> None:
        """Lets time pass for showing that something does not happen. A kubelet renews its Lease every 10 seconds."""
        seen = set()

        def has_renewed() -> bool:
            lease = ["lease", machine.name, "--namespace=kube-node-lease"]
            seen.add(kubectl("get", *lease, "--output=jsonpath={.spec.renewTime}"))
            return len(seen) > count

        wait_for(f"the kubelet of {machine.name} has renewed its Lease {count} times", has_renewed, pause_seconds=1)

    def repair_of(self, machine: Machine) -> Object | None:
        """No scenario needs two repairs of one node."""
        found = [repair for repair in self.repairs.now.values() if repair["spec"]["nodeName"] == machine.name]
        check(len(found) <= 1, f"{machine.name} has only one repair")
        return found[0] if found else None

    def await_stop(self, machine: Machine) -> Object:
        def ended() -> Object | None:
            repair = self.repair_of(machine)
            return repair if repair and repair["status"]["phase"] != "Running" else None

        return wait_for(f"the repair of {machine.name} has ended", ended)

    def await_end(self, machine: Machine, expected: str, *expected_attempts: str) -> Object:
        repair = self.await_stop(machine)
        check_equal([state(repair), *attempts(repair)], [expected, *expected_attempts], f"the repair of {machine.name}")
        return repair

    def await_message(self, machine: Machine, part: str) -> Object:
        def saying() -> Object | None:
            repair = self.repair_of(machine)
            if repair and part not in repair["status"]["message"] and repair["status"]["phase"] != "Running":
                raise Failure(f"the repair of {machine.name} has ended without saying {part!r}")
            return repair if repair and part in repair["status"]["message"] else None

        return wait_for(f"the repair of {machine.name} says {part!r}", saying)

    def await_release(self, machine: Machine) -> None:
        wait_for(f"{machine.name} is uncordoned", lambda: not is_cordoned(self.node(machine)))

    def done_by(self, machine: Machine) -> Counts:
        return machine.counts() - self.counts_before[machine]

    def check_machines(self, expected: dict[Machine, Counts]) -> None:
        """These machines have done exactly this since the last check, and the others nothing."""
        for machine in MACHINES:
            counts = machine.counts()
            done = counts - self.counts_before[machine]
            check_equal(done, expected.get(machine, Counts()), f"what {machine.name} has done")
            self.counts_before[machine] = counts

    def check_service_was_kept(self, *, can_stop_pods: bool = True) -> None:
        """For scenarios in which only nodepulse has taken nodes away.

        Where the runtime cannot stop Pods, those that were evicted are still there at the shutdown.
        """
        for _, nodes in self.nodes.since(self.began):
            out = [name(node) for node in nodes.values() if is_cordoned(node) or not is_ready(node)]
            check(len(out) <= 1, f"one node at a time is out of service, and not {out}")
        for _, pods in self.pods.since(self.began):
            check(len(ready_pods("web", pods)) >= 2, "the PodDisruptionBudget holds throughout")
            failed = [
                pod
                for pod in pods_of("web", pods)
                if condition(pod, "DisruptionTarget").get("reason") == "TerminationByKubelet"
                and (can_stop_pods or "deletionTimestamp" not in pod["metadata"])
            ]
            check_equal(list(map(name, failed)), [], "Pods that a shutdown ended, and no drain")
        check_equal(self.client.retried, [], "calls to Ready Pods that failed")
