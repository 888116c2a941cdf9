//! The built-in policy by which the controller carries out holds. Its actions are triggered by the Node's annotation
//! instead of a condition, and pass the same budget checks and drains as any other.

use std::sync::{Arc, LazyLock};

use serde_json::json;

use super::compile::compile;
use super::compiled::{Policies, Policy, Selection};
use crate::snapshot::{AppliedAction, NodeSnapshot};

/// No object can have this name. Nodes store it, so it can never change.
pub const HOLD_POLICY: &str = "nodepulse:hold";
const DRAIN_ACTION: &str = "drain";

/// They keep cluster-autoscaler and Karpenter from removing a node that was emptied, and Karpenter from repairing it.
pub const AUTOSCALER_ANNOTATIONS: [&str; 3] = [
    "cluster-autoscaler.kubernetes.io/scale-down-disabled",
    "karpenter.sh/do-not-disrupt",
    "karpenter.sh/do-not-repair",
];

static POLICY: LazyLock<Arc<Policy>> = LazyLock::new(|| {
    let annotations = AUTOSCALER_ANNOTATIONS.into_iter().map(|key| (key, "true")).collect::<serde_json::Value>();
    let when = json!({"anyOf": [{"type": "Ready", "status": "True"}]});
    let spec = json!({
        "nodeSelector": {"matchLabels": {"any": "node"}},
        // The annotations do not wait for the budget, as the drain does.
        "actions": [
            {"name": "protect", "when": when, "annotations": annotations},
            {"name": DRAIN_ACTION, "when": when, "drain": {}},
        ],
        // Only the cluster's budget limits a person.
        "budget": {"maxDisrupted": 999_999, "haltAbove": 999_999, "minIntervalSeconds": 0},
    });
    let mut policy = compile(&json!({"metadata": {"name": HOLD_POLICY}, "spec": spec}).into());
    // The schema wants a selector and a trigger.
    policy.selection = Selection::All;
    policy.actions.iter_mut().for_each(|action| action.when.any_of.clear());
    policy.foreign_types.clear();
    Arc::new(policy)
});

/// The cluster's policies, and the built-in one.
pub fn with_hold_policy(policies: &Policies) -> Policies {
    let mut all = policies.clone();
    all.insert(HOLD_POLICY.into(), Arc::clone(&POLICY));
    all
}

/// The entry of the hold's drain in the node's action record. `None` until the budget has let it start.
pub fn hold_drain(node: &NodeSnapshot) -> Option<&AppliedAction> {
    node.action_record().applied.get(HOLD_POLICY, DRAIN_ACTION)
}
