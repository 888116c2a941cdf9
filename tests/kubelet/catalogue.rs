//! The catalogue, switched on in the chart, with an agent that has no extra privilege.

use serde_json::json;

use crate::cluster::{Applied, await_condition, quick_spec};
use crate::release::{NAMESPACE, Release};

pub fn examples_find_a_real_node_healthy() {
    let examples = [
        ("container-runtime", "ContainerRuntimeProblem"),
        ("hung-mount", "MountHung"),
        ("kubelet-health", "KubeletProblem"),
        ("pid-exhaustion", "PIDsLow"),
        ("read-only-filesystem", "FilesystemReadOnly"),
    ];
    let catalogue: serde_json::Value = examples.iter().map(|(name, _)| (*name, true)).collect();
    Release::install(&json!({"catalogue": catalogue, "agent": {"watchPods": true}}));
    let agent = json!({"namespace": NAMESPACE, "selector": {"matchLabels": {"app.kubernetes.io/component": "agent"}}});
    let _policy = Applied::policy(
        "reach",
        &quick_spec(&[
            ("OwnPodUnseen", json!({"pod": agent})),
            // The runtime's seccomp profile must let the call through.
            ("ClockUnread", json!({"system": {}, "expect": "has(self.clock)"})),
        ]),
    );
    for type_ in examples.map(|(_, type_)| type_).into_iter().chain(["OwnPodUnseen", "ClockUnread"]) {
        await_condition(type_, "False", "ProbesPassing");
    }
}
