"""The Helm release, installed as docs/install.md says, and its recipes."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from machine import HERE
from objects import Object, kubectl
from waiting import Failure, run

NAMESPACE = "nodepulse-system"
VERIFY_SECONDS = 10
REPOSITORY = HERE.parent.parent

BASE_VALUES: Object = {
    "agent": {"allowRepair": ["RestartUnit", "Reboot"], "readKubeletMetrics": True},
    "controller": {"allowEviction": True, "allowRemediation": True},
    "catalogue": {"container-runtime": {"probes": {"containerd": {"periodSeconds": 5}}}, "kubelet-health": True},
}


@dataclass(frozen=True)
class Version:
    """A chart, and the tag under which scripts/e2e has loaded its image."""

    chart: Path
    tag: str


CURRENT = Version(REPOSITORY / "charts/nodepulse", "current")


def released() -> Version:
    return Version(Path(os.environ["NODEPULSE_RELEASED_CHART"]), "released")


def helm(verb: str, *arguments: str, stdin: str = "") -> str:
    return run("helm", verb, "nodepulse", "--namespace", NAMESPACE, *arguments, stdin=stdin)


def is_installed() -> bool:
    return run("helm", "list", "--short", "--namespace", NAMESPACE) != ""


def upgrade(values: Object, version: Version = CURRENT, *, hooks: bool = False) -> None:
    """Installs or upgrades, with `values` on top of the base. Few scenarios run the Jobs, which are slow."""
    merged = {key: BASE_VALUES.get(key, {}) | values.get(key, {}) for key in BASE_VALUES | values}
    merged["image"] = {"repository": "test.invalid/nodepulse", "tag": version.tag, "pullPolicy": "Never"}
    flags = ["--install", "--create-namespace", "--reset-values", "--values=-"] + ([] if hooks else ["--no-hooks"])
    try:
        helm("upgrade", str(version.chart), *flags, stdin=json.dumps(merged))
    except Failure as failure:
        # Helm 4 does not wait for the CRDs that it has just created. docs/install.md says to run it again.
        if "no matches for kind" not in str(failure):
            raise
        kubectl("wait", "--for=condition=Established", "--filename", str(version.chart / "crds"))
        helm("upgrade", str(version.chart), *flags, stdin=json.dumps(merged))


def await_rollout(workload: str) -> None:
    kubectl("rollout", "status", "--namespace", NAMESPACE, "--timeout=7m", workload)


def recipe(file: str, version: Version = CURRENT, *, for_seconds: int = 10, **timeouts: int) -> Object:
    """The value of `recipes` for a shipped recipe, with only its times and windows tuned.

    `timeouts` has the timeoutSeconds for kinds of steps. Windows are always open.
    """
    shipped = kubectl(
        "create", "--dry-run=client", "--output=json", "-f", str(version.chart / "recipes" / f"{file}.yaml")
    )
    actions = json.loads(shipped)["spec"]["actions"]
    for action in actions:
        action["repair"]["verifySeconds"] = VERIFY_SECONDS
        for term in action.get("when", {}).get("anyOf", []):
            if "forSeconds" in term:
                term["forSeconds"] = for_seconds
        if "maintenanceWindows" in action:
            action["maintenanceWindows"] = [{"start": "00:00", "end": "12:00"}, {"start": "11:00", "end": "01:00"}]
        for step in action["repair"]["steps"]:
            for kind in step.keys() & timeouts.keys():
                (step["drain"] if kind == "drain" else step)["timeoutSeconds"] = timeouts[kind]
    return {file: {"actions": actions, "budget": {"minIntervalSeconds": 0}}}
