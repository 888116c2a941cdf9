"""Signs a kubelet's request for a client certificate, in place of the controller manager, which cannot backdate one."""

import base64
import json
import tempfile
import time
from pathlib import Path

from machine import Machine, cluster_file
from objects import kubectl, list_objects, name
from waiting import run, wait_for

CONFIG = """
[ca]
default_ca = this
[this]
database = {folder}/index
new_certs_dir = {folder}
rand_serial = yes
default_md = sha256
policy = any
[any]
organizationName = supplied
commonName = supplied
"""


def sign_next_request(machine: Machine, *, days_used: int, days_left: int) -> None:
    def pending() -> list[dict[str, str]]:
        own = (it for it in list_objects("csr") if it["spec"]["username"] == f"system:node:{machine.name}")
        return [{"name": name(it), "pem": it["spec"]["request"]} for it in own if not it["status"]]

    request = wait_for(f"the kubelet of {machine.name} asks for a certificate", pending, pause_seconds=1)[0]
    start, end = (
        time.strftime("%Y%m%d%H%M%SZ", time.gmtime(time.time() + days * 86400)) for days in (-days_used, days_left)
    )
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "index").touch()
        Path(folder, "config").write_text(CONFIG.format(folder=folder))
        Path(folder, "request").write_bytes(base64.b64decode(request["pem"]))
        authority = cluster_file("kubelet-client")
        files = [
            "-config",
            f"{folder}/config",
            "-in",
            f"{folder}/request",
            "-cert",
            f"{authority}.crt",
            "-keyfile",
            f"{authority}.key",
        ]
        certificate = run("openssl", "ca", "-batch", "-notext", "-startdate", start, "-enddate", end, *files)
    kubectl("certificate", "approve", request["name"])
    status = json.dumps({"status": {"certificate": base64.b64encode(certificate.encode()).decode()}})
    kubectl("patch", "csr", request["name"], "--subresource=status", "--type=merge", "--patch", status)
