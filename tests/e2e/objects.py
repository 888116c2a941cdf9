"""Kubernetes objects: changing them with kubectl and nodepulse, as a user would, and following them with watches."""

import http.client
import json
import ssl
import threading
import time
from collections.abc import Callable
from typing import Any

from machine import cluster_file
from waiting import run

Object = dict[str, Any]


def kubectl(*arguments: str, stdin: str = "") -> str:
    return run("kubectl", *arguments, stdin=stdin)


def nodepulse(*arguments: str) -> str:
    return run(str(cluster_file("nodepulse")), *arguments)


def list_objects(*arguments: str) -> list[Object]:
    return list(json.loads(kubectl("get", "--output=json", *arguments))["items"])


def patch(*target: str, fields: Object) -> None:
    kubectl("patch", *target, "--type=merge", "--patch", json.dumps(fields))


def name(found: Object) -> str:
    return str(found["metadata"]["name"])


def condition(found: Object, type_: str) -> Object:
    return next((it for it in found.get("status", {}).get("conditions", []) if it["type"] == type_), {})


def is_ready(found: Object) -> bool:
    """For a Node or a Pod."""
    return condition(found, "Ready").get("status") == "True" and "deletionTimestamp" not in found["metadata"]


def is_cordoned(node: Object) -> bool:
    return node["spec"].get("unschedulable") is True


def record(node: Object, key: str) -> Object:
    """One of nodepulse's annotations."""
    return dict(json.loads(node["metadata"].get("annotations", {}).get(f"nodepulse.io/{key}", "{}")))


class Watch:
    """Follows one collection in a thread, until the process ends. It keeps every version, with the time it arrived."""

    def __init__(self, path: str) -> None:
        self.path = path
        # Each is the monotonic time, and all objects by name from then on.
        self.history: list[tuple[float, dict[str, Object]]] = [(time.monotonic(), {})]
        threading.Thread(target=self._follow, daemon=True).start()

    @property
    def now(self) -> dict[str, Object]:
        return self.history[-1][1]

    def since(self, start: float) -> list[tuple[float, dict[str, Object]]]:
        """The state at `start`, and each later one."""
        history = list(self.history)
        first = max((index for index, (at, _) in enumerate(history) if at <= start), default=0)
        return [(max(at, start), objects) for at, objects in history[first:]]

    def first_time(self, start: float, holds: Callable[[dict[str, Object]], object]) -> float:
        return next(at for at, objects in self.since(start) if holds(objects))

    def _follow(self) -> None:
        while True:
            try:
                listed = json.load(self._get(""))
                self.history.append((time.monotonic(), {name(it): it for it in listed["items"]}))
                for line in self._get(
                    f"watch=1&timeoutSeconds=86400&resourceVersion={listed['metadata']['resourceVersion']}"
                ):
                    event = json.loads(line)
                    objects = self.now | {name(event["object"]): event["object"]}
                    if event["type"] == "DELETED":
                        del objects[name(event["object"])]
                    self.history.append((time.monotonic(), objects))
            except (OSError, http.client.HTTPException, KeyError, ValueError):
                # A CRD may be missing, or be replaced.
                time.sleep(0.5)

    def _get(self, query: str) -> http.client.HTTPResponse:
        users = (line.split(",") for line in cluster_file("tokens.csv").read_text().splitlines())
        token = next(user[0] for user in users if user[1] == "admin")
        context = ssl.create_default_context(cafile=cluster_file("ca.crt"))
        # The API server's own certificates lack an extension that Python 3.13 began to insist on.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        server = http.client.HTTPSConnection("198.51.100.1", context=context)
        server.request("GET", f"{self.path}?{query}", headers={"Authorization": f"Bearer {token}"})
        return server.getresponse()
