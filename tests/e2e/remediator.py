"""A remediator that keeps to medik8s's contract, under the names of its Self Node Remediation.

For each object it adds a finalizer, taints the Node, and resets the machine through QEMU's monitor. It takes the taint
off only once the object is being deleted.
"""

import threading
from types import TracebackType

from machine import HERE, Machine
from objects import Object, Watch, kubectl, name, patch

NAMESPACE = "self-node-remediation"
TAINT = "medik8s.io/remediation=self-node-remediation:NoExecute"


class Remediator:
    def __init__(self) -> None:
        self.objects = Watch("/apis/self-node-remediation.medik8s.io/v1alpha1/selfnoderemediations")
        self.reset_machines: list[Machine] = []
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._work, daemon=True)

    def __enter__(self) -> "Remediator":
        kubectl("apply", "-f", str(HERE / "remediator.yaml"))
        kubectl(
            "wait", "--for=condition=Established", "crd/selfnoderemediationtemplates.self-node-remediation.medik8s.io"
        )
        kubectl("apply", "-f", str(HERE / "remediator-template.yaml"))
        self._thread.start()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self._stop.set()
        self._thread.join()

    def _work(self) -> None:
        done: set[tuple[str, bool]] = set()
        while not self._stop.wait(0.2):
            for found in self.objects.now.values():
                task = (found["metadata"]["uid"], "deletionTimestamp" in found["metadata"])
                if task not in done:
                    done.add(task)
                    self._reconcile(found)

    def _reconcile(self, found: Object) -> None:
        target = ["selfnoderemediation", name(found), "--namespace", NAMESPACE]
        if "deletionTimestamp" in found["metadata"]:
            kubectl("taint", "node", name(found), f"{TAINT}-")
            patch(*target, fields={"metadata": {"finalizers": None}})
            return
        patch(*target, fields={"metadata": {"finalizers": ["self-node-remediation.medik8s.io/snr-finalizer"]}})
        kubectl("taint", "node", name(found), TAINT)
        self.reset_machines.append(Machine(name(found)))
        self.reset_machines[-1].switch_on()
        patch(*target, fields={"status": {"conditions": [{"type": "Succeeded", "status": "True"}]}})
