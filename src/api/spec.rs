//! What a user writes.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::schema::{DNS_LABEL, QUALIFIED_NAME, REASON, rule, rule_naming};
use super::{ActionSpec, Budget, LabelSelector, Mode, PolicyStatus, ProbeSpec, RESERVED_TYPES};

pub const MAX_PROBES: usize = 64;

/// Which nodes to watch, what to probe on them, which conditions to report, and what to do about those.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[serde(rename_all = "camelCase")]
#[kube(
    group = "nodepulse.io",
    version = "v1alpha1",
    kind = "NodeConditionPolicy",
    status = "PolicyStatus",
    // The probe kinds are part of the schema, so `crd` assembles it.
    schema = "disabled"
)]
#[schemars(extend("x-kubernetes-validations" = [
    rule(
        "(has(self.probes) && size(self.probes) > 0) || (has(self.actions) && size(self.actions) > 0)",
        "the policy does nothing: add a probe under spec.probes, or an action under spec.actions",
    ),
    rule(
        "has(self.nodeSelector) || !has(self.actions) || self.actions.all(a, !has(a.taint) && !has(a.drain) && !(has(a.cordon) && a.cordon))",
        "a policy that taints, cordons or drains must name its nodes: add a nodeSelector, such as matchLabels: {kubernetes.io/os: linux}",
    ),
    rule(
        "!has(self.staleAfterSeconds) || self.staleAfterSeconds >= 2 * (has(self.heartbeatSeconds) ? self.heartbeatSeconds : 60)",
        "staleAfterSeconds must be at least twice heartbeatSeconds (default 60): raise it, or leave it out",
    ),
    rule_naming(
        "!has(self.conditions) || self.conditions.all(c, c.probes.all(n, has(self.probes) && self.probes.exists(p, p.name == n)))",
        "'a condition names the unknown probe \"%s\": use the name of an entry in spec.probes'.format([self.conditions.map(c, c.probes.filter(n, !has(self.probes) || !self.probes.exists(p, p.name == n))).filter(l, size(l) > 0)[0][0]])",
    ),
]))]
pub struct PolicySpec {
    /// The nodes that this policy applies to, as a label selector. Leave it out for every node.
    pub node_selector: Option<LabelSelector>,
    /// Seconds between refreshes of lastHeartbeatTime. A node gets one write per heartbeat for all its policies, at
    /// the shortest period among them. Default 60.
    #[schemars(range(min = 1, max = 86400))]
    pub heartbeat_seconds: Option<u32>,
    /// Seconds without a heartbeat after which a condition turns Unknown, with reason HeartbeatStale. At least twice
    /// heartbeatSeconds. Default: three times heartbeatSeconds, plus 30.
    #[schemars(range(min = 2, max = 604_800))]
    pub stale_after_seconds: Option<u32>,
    /// For this many seconds after the node boots, a probe that has not yet passed is pending instead of failing.
    /// Default 0.
    #[schemars(range(max = 86400))]
    pub startup_grace_seconds: Option<u32>,
    /// The checks to run on each node. A probe that no condition names only raises Events and metrics. At most 64.
    #[serde(default)]
    #[schemars(length(max = MAX_PROBES), extend("x-kubernetes-validations" = [unique("name", "probe")]))]
    pub probes: Vec<ProbeSpec>,
    /// The conditions to keep on each node. At most 32.
    #[serde(default)]
    #[schemars(length(max = 32), extend("x-kubernetes-validations" = [unique("type", "condition")]))]
    pub conditions: Vec<ConditionSpec>,
    /// Enforce (the default) carries the actions out. Observe releases them, and only reports what they would do.
    #[serde(default)]
    pub mode: Mode,
    /// What to do to a node because of its conditions. At most 16.
    #[serde(default)]
    #[schemars(length(max = 16), extend("x-kubernetes-validations" = [unique("name", "action")]))]
    pub actions: Vec<ActionSpec>,
    /// Limits on how many nodes the actions disrupt, and how fast.
    #[serde(default)]
    pub budget: Budget,
}

/// A node condition, decided by one or more probes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [rule(
    "!has(self.minPassing) || self.minPassing <= size(self.probes)",
    "minPassing is more than the number of probes, so the condition could never be healthy: lower it",
)]))]
pub struct ConditionSpec {
    /// The condition's type on the Node, such as RootDiskProblem. Ready, MemoryPressure, DiskPressure, PIDPressure
    /// and NetworkUnavailable are reserved.
    #[serde(rename = "type")]
    #[schemars(length(max = 128), pattern(QUALIFIED_NAME), extend("x-kubernetes-validations" = [not_reserved()]))]
    pub type_: String,
    /// When the status is True: Failing for a type that names a problem, Passing for a type that names health.
    pub true_when: TrueWhen,
    /// The names of the probes that decide this condition, from spec.probes. At most 16.
    #[schemars(length(min = 1, max = 16), inner(length(max = 63), pattern(DNS_LABEL)))]
    #[schemars(extend("x-kubernetes-validations" = [rule(
        "self.all(a, self.exists_one(b, a == b))",
        "a probe is named twice: name each one once",
    )]))]
    pub probes: Vec<String>,
    /// How many of the probes must pass for the condition to be healthy. Default: all of them.
    #[schemars(range(min = 1, max = 16))]
    pub min_passing: Option<u32>,
    /// The reason while the condition is healthy, in CamelCase. Default ProbesPassing.
    #[schemars(length(max = 128), pattern(REASON))]
    pub healthy_reason: Option<String>,
    /// The message while the condition is healthy. Default: how many probes pass.
    #[schemars(length(max = 1024))]
    pub healthy_message: Option<String>,
    /// Take the condition over if another tool wrote it. Without this, it is left alone and the policy reports
    /// Conflict. Default false.
    #[serde(default)]
    pub adopt: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum TrueWhen {
    Failing,
    Passing,
}

fn unique(field: &str, noun: &str) -> serde_json::Value {
    let once = format!("self.exists_one(b, a.{field} == b.{field})");
    rule_naming(
        &format!("self.all(a, {once})"),
        &format!(
            "'duplicate {noun} {field} \"%s\": give each {noun} its own {field}'.format([self.filter(a, !{once})[0].{field}])"
        ),
    )
}

fn not_reserved() -> serde_json::Value {
    let lower_case = RESERVED_TYPES.map(|name| format!("'{}'", name.to_lowercase()));
    rule(
        &format!("!(self.lowerAscii() in [{}])", lower_case.join(", ")),
        &format!("this type is reserved for Kubernetes itself: choose a name other than {}", RESERVED_TYPES.join(", ")),
    )
}
