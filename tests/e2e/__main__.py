"""Runs the scenarios that are named, or lists them all. scripts/e2e starts it, in the network of machines.sh.

A scenario is a function in scenarios/. It gets the cluster at rest, and undoes its own faults before it returns.
"""

import sys
import time
import traceback
from collections.abc import Callable

from cluster import Cluster
from report import report
from scenarios import (
    faults_of_the_node,
    guides,
    hardware,
    kernel,
    kubernetes,
    lifecycle,
    maintenance,
    outages,
    ready_but_broken,
)

SCENARIOS: list[Callable[[Cluster], None]] = [
    maintenance.patch_night,
    maintenance.node_does_not_come_back,
    maintenance.blocked_drain,
    maintenance.block_inhibitor,
    maintenance.bus_denied_by_apparmor,
    guides.patch_night_with_ceph,
    guides.test_before_work,
    guides.hold_a_node,
    guides.reboot_now,
    guides.evidence_for_the_vendor,
    faults_of_the_node.gpu_fault,
    faults_of_the_node.runtime_cured_by_restart,
    faults_of_the_node.runtime_cured_by_reboot,
    outages.power_lost_on_the_repaired_node,
    outages.power_lost_on_the_leader,
    outages.power_lost_during_a_reboot,
    outages.cut_off_from_the_api_server,
    outages.cut_off_with_a_reboot_ordered,
    outages.dead_node_goes_to_a_remediator,
    ready_but_broken.pods_do_not_start,
    ready_but_broken.pod_network_faults,
    kubernetes.baseline,
    kubernetes.ordinary_day,
    kubernetes.kubernetes_faults,
    hardware.disk_faults,
    hardware.network_faults,
    kernel.kernel_faults,
    lifecycle.upgrade_with_a_dead_node,
    lifecycle.uninstall,
    lifecycle.upgrade_from_a_release_during_a_repair,
]


def main(names: list[str]) -> int:
    by_name = {scenario.__name__.replace("_", "-"): scenario for scenario in SCENARIOS}
    if names == ["--list"]:
        print("\n".join(by_name))
        return 0
    cluster = Cluster()
    for position, name in enumerate(names):
        print(f"{name}:", flush=True)
        started = time.monotonic()
        try:
            cluster.begin(installs=by_name[name] is not lifecycle.upgrade_from_a_release_during_a_repair)
            by_name[name](cluster)
            cluster.finish()
        except Exception:
            traceback.print_exc(file=sys.stdout)
            report()
            # The cluster is no longer at rest, and the person who looks at it wants it as it is.
            print(f"\nFAILED: {name}. Not run: {', '.join(names[position + 1 :]) or 'none'}.")
            return 1
        print(f"passed: {name}, in {time.monotonic() - started:.0f} s", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
