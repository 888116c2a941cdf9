"""What `pod` and `exec` steps need: the shipped PodTemplates, stand-ins for what those call, and updates to install."""

import functools
import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from machine import MACHINES, Machine
from objects import Object, kubectl
from release import REPOSITORY
from services import ADDRESS

NAMESPACE = "maintenance"
URL = f"http://{ADDRESS}:9090"
VALUES: Object = {
    "agent": {"allowExec": True, "allowRepair": ["RestartUnit", "Exec", "Reboot"]},
    "controller": {"podNamespace": NAMESPACE},
}
# Each of these programs has the server below carry it out.
STAND_IN = f'#!/bin/sh\nwget -q -O - --post-data "${{0##*/}} $*" {URL}/run || exit 2\n'
PROGRAMS = ["ceph", "nv-hostengine", "dcgmi"]


@dataclass
class Neighbours:
    """Ceph, Prometheus and the GPUs, as far as the templates look at them."""

    is_ceph_healthy: bool = True
    noout: set[str] = field(default_factory=set)
    keys: set[str] = field(default_factory=set)
    has_alerts: bool = False
    gpus_pass: bool = True
    # A diagnostic ends only while this is set.
    diagnostics_end: threading.Event = field(default_factory=threading.Event)
    calls: list[str] = field(default_factory=list)

    def answer(self, request: str) -> str | None:
        """None is a failure."""
        self.calls.append(request)
        match request.split():
            case ["ceph", "health"]:
                return "HEALTH_OK" if self.is_ceph_healthy and not self.noout else "HEALTH_WARN 1 osds down"
            case ["ceph", "osd", "crush", "dump"]:
                return json.dumps({"buckets": [{"name": machine.name} for machine in MACHINES]}, indent=4)
            case ["ceph", "osd", "set-group", "noout", host]:
                self.noout.add(host)
            case ["ceph", "osd", "unset-group", "noout", host]:
                self.noout.discard(host)
            case ["ceph", "config-key", "set", key, _]:
                self.keys.add(key)
            case ["ceph", "config-key", "exists", key] if key not in self.keys:
                return None
            case ["ceph", "config-key", "rm", key]:
                self.keys.remove(key)
            case ["dcgmi", "diag", *_]:
                self.diagnostics_end.wait()
                return "Pass" if self.gpus_pass else None
            case [query, *_] if query.startswith("query="):
                result = [{"metric": {"alertname": "DiskFull"}}] if self.has_alerts else []
                return json.dumps({"status": "success", "data": {"result": result}}, separators=(",", ":"))
        return ""

    def count(self, start: str) -> int:
        return sum(call.startswith(start) for call in self.calls)


class Handler(BaseHTTPRequestHandler):
    neighbours = Neighbours()

    def do_POST(self) -> None:
        answer = self.neighbours.answer(self.rfile.read(int(self.headers["Content-Length"])).decode())
        self.send_response(500 if answer is None else 200)
        self.end_headers()
        self.wfile.write(f"{answer}\n".encode())

    def log_message(self, *_: object) -> None:
        """The scenario prints what matters."""


@functools.cache
def start_server() -> None:
    threading.Thread(target=ThreadingHTTPServer((ADDRESS, 9090), Handler).serve_forever, daemon=True).start()


def apply(kind: str, name: str, **fields: object) -> None:
    found = {"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "namespace": NAMESPACE}, **fields}
    kubectl("apply", "--filename=-", stdin=json.dumps(found))


def prepare(pod_security: str) -> Neighbours:
    """Makes the namespace, at this level of Pod Security and with no templates."""
    start_server()
    apply("Namespace", NAMESPACE)
    kubectl("label", "--overwrite", "namespace", NAMESPACE, f"pod-security.kubernetes.io/enforce={pod_security}")
    kubectl("delete", "pods,podtemplates", "--all", "--namespace", NAMESPACE)
    apply("Secret", "ceph")
    apply("ConfigMap", "stand-ins", data=dict.fromkeys(PROGRAMS, STAND_IN))
    Handler.neighbours = Neighbours()
    Handler.neighbours.diagnostics_end.set()
    return Handler.neighbours


def apply_templates(file: str) -> None:
    """Their scripts are the shipped ones. They run in busybox, with the stand-ins, on nodes that offer one GPU."""
    for document in (REPOSITORY / "examples/templates" / f"{file}.yaml").read_text().split("\n---\n"):
        shipped = json.loads(kubectl("create", "--dry-run=client", "--output=json", "--filename=-", stdin=document))
        spec = shipped["template"]["spec"]
        (container,) = spec["containers"]
        spec.pop("runtimeClassName", None)
        spec.setdefault("volumes", []).append({"name": "bin", "configMap": {"name": "stand-ins", "defaultMode": 0o755}})
        container.setdefault("volumeMounts", []).append({"name": "bin", "mountPath": "/stand-ins"})
        own = [variable for variable in container.get("env", []) if variable["name"] != "PROMETHEUS"]
        container["env"] = [*own, {"name": "PATH", "value": "/stand-ins:/bin"}, {"name": "PROMETHEUS", "value": URL}]
        container["image"] = "test.invalid/busybox:1"
        if "resources" in container:
            container["resources"]["limits"]["nvidia.com/gpu"] = 1
        apply("PodTemplate", shipped["metadata"]["name"], template=shipped["template"])


def offer_update(machine: Machine, *, is_broken: bool = False) -> None:
    """Installs version 1 of a package, and puts version 2 into the machine's only repository, which is a folder."""
    script = "exit 1" if is_broken else "touch /run/reboot-required"
    machine.shell(f"""set -e; mkdir -p /var/updates/package/DEBIAN; cd /var/updates
        describe() {{ printf '%s: e2e\\n' Package Maintainer Description; echo Architecture: all; echo Version: $1; }}
        build() {{ describe $1 >package/DEBIAN/control; dpkg-deb -Znone --build package e2e.deb 2>/dev/null; }}
        rm -f package/DEBIAN/postinst; build 1; dpkg --install e2e.deb
        printf '#!/bin/sh\\n{script}\\n' >package/DEBIAN/postinst; chmod 755 package/DEBIAN/postinst; build 2
        {{ describe 2; echo Filename: ./e2e.deb; echo Size: $(stat -c %s e2e.deb)
          echo SHA256: $(sha256sum <e2e.deb | cut -c -64); }} >Packages
        echo 'deb [trusted=yes] file:/var/updates ./' >/etc/apt/sources.list; apt-get update; sync""")


def installed_version(machine: Machine) -> str:
    return machine.shell("dpkg-query --show --showformat='${Version} ${db:Status-Status}' e2e").strip()


def remove_update(machine: Machine) -> None:
    machine.shell("dpkg --purge e2e")
