"""The Pods of workload.yaml, and the client that calls them throughout."""

import http.client
import random
import threading
import time

from objects import Object, Watch, is_ready, name

FINISHED = ("Succeeded", "Failed")


def pods_of(app: str, pods: dict[str, Object]) -> list[Object]:
    return [pod for pod in pods.values() if pod["metadata"].get("labels", {}).get("app") == app]


def ready_pods(app: str, pods: dict[str, Object]) -> list[Object]:
    return [pod for pod in pods_of(app, pods) if is_ready(pod)]


class Client:
    """Calls a Ready Pod of `web` four times a second, as a Service would, and tries the others if that one fails."""

    def __init__(self, pods: Watch) -> None:
        self.pods = pods
        self.reset()
        threading.Thread(target=self._call_forever, daemon=True).start()

    def reset(self) -> None:
        self.answered = 0
        self.unanswered = 0
        # Each Pod that was Ready and did not answer, with the cause.
        self.retried: list[str] = []

    def _call_forever(self) -> None:
        while True:
            ready = ready_pods("web", self.pods.now)
            if any(self._call(pod) for pod in random.sample(ready, len(ready))):
                self.answered += 1
            else:
                self.unanswered += 1
            time.sleep(0.25)

    def _call(self, pod: Object) -> bool:
        server = http.client.HTTPConnection(pod["status"]["podIP"], 8080, timeout=10)
        try:
            server.request("GET", "/")
            return server.getresponse().read() == b"ok\n"
        except (OSError, http.client.HTTPException) as error:
            self.retried.append(f"{time.strftime('%H:%M:%S')} {name(pod)} on {pod['spec']['nodeName']}: {error}")
            return False
        finally:
            server.close()
