//! What to do to a node because of its conditions.

use std::borrow::Cow;
use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::condition::{ConditionSpec, ConditionStatus, TrueWhen, is_reserved};
use super::drain::DrainSpec;
use super::repair::{MAX_SCRIPTS, RepairSpec, RepairStep, ScriptStep};
use super::schema::{DNS_LABEL, QUALIFIED_NAME, rule};
use super::selector::LabelSelector;
use super::window::MaintenanceWindow;

pub const MAX_TRANSITIONS: usize = 20;
const LABEL_VALUE: &str = "^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$";

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Mode {
    #[default]
    Enforce,
    Observe,
}

/// Effects that a node carries while its conditions call for them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [rule(
    "has(self.taint) || has(self.labels) || has(self.annotations) || has(self.extendedResources) || (has(self.cordon) && self.cordon) || has(self.drain) || has(self.removeTaint) || has(self.repair)",
    "the action has no effect: add taint, labels, annotations, extendedResources, cordon: true, drain, removeTaint or repair",
), rule(
    "!has(self.repair) || !has(self.ignoreBudget) || !self.ignoreBudget",
    "a repair always passes the budget checks: remove ignoreBudget",
), rule(
    "!has(self.repair) || (!has(self.drain) && (!has(self.taint) || self.taint.effect != 'NoExecute'))",
    "an action with a repair evicts only in its steps: replace drain, or the NoExecute taint, with the step drain: {}",
), rule(
    "!has(self.repair) || !has(self.removeTaint)",
    "removeTaint cannot be part of a repair: give it an action of its own",
), rule(
    "has(self.when) || has(self.repair)",
    "the action needs a when: only one with a repair can do without, and then starts by nodepulse run alone",
), rule(
    "!has(self.repair) || !has(self.when) || ((!has(self.when.anyOf) || self.when.anyOf.all(t, t.status != 'Unknown' || t.type == 'Ready')) && (!has(self.when.allOf) || self.when.allOf.all(t, t.status != 'Unknown' || t.type == 'Ready')))",
    "a condition that is Unknown is no evidence of a fault: a repair may ask for Unknown only of Ready",
)]))]
pub struct ActionSpec {
    /// The action's name in the status, in Events and on the Node: lower-case letters, digits and dashes, unique in
    /// the policy.
    #[schemars(length(max = 63), pattern(DNS_LABEL))]
    pub name: String,
    /// Narrows the action to some of the policy's nodes, such as canaries. Default: all of them.
    pub node_selector: Option<LabelSelector>,
    /// The conditions under which the action applies. An action with a repair may leave it out, and then starts only by
    /// `nodepulse run`.
    #[serde(default)]
    pub when: When,
    /// A taint to add. It is removed on release.
    pub taint: Option<TaintSpec>,
    /// Labels to add. They are removed on release. At most 16.
    #[serde(default)]
    #[schemars(extend(
        "minProperties" = 1, "maxProperties" = 16,
        "additionalProperties" = {"type": "string", "maxLength": 63, "pattern": LABEL_VALUE},
        "x-kubernetes-validations" = [valid_keys()],
    ))]
    pub labels: BTreeMap<String, String>,
    /// Annotations to add. They are removed on release. At most 16, of up to 256 characters each.
    #[serde(default)]
    #[schemars(extend(
        "minProperties" = 1, "maxProperties" = 16,
        "additionalProperties" = {"type": "string", "maxLength": 256},
        "x-kubernetes-validations" = [valid_keys(), rule(
            "self.all(key, !key.startsWith('nodepulse.io/'))",
            "annotations under nodepulse.io/ are nodepulse's own: use your own domain",
        )],
    ))]
    pub annotations: BTreeMap<String, String>,
    /// Extended resources to add to the node's capacity, as a name such as example.com/scratch and a whole quantity.
    /// They are removed on release. At most 16.
    #[serde(default)]
    #[schemars(extend("minProperties" = 1, "maxProperties" = 16, "x-kubernetes-validations" = [valid_keys(), rule(
        "self.all(key, key.contains('/') && !key.contains('kubernetes.io/') && !key.startsWith('requests.'))",
        "an extended resource needs a domain of your own, as in example.com/scratch",
    )]))]
    pub extended_resources: BTreeMap<String, Quantity>,
    /// Make the node unschedulable. On release it is uncordoned, unless the cordon is someone else's. Default false.
    #[serde(default)]
    pub cordon: bool,
    /// Cordon the node and evict its Pods, as kubectl drain does. Write `drain: {}` for the defaults.
    pub drain: Option<DrainSpec>,
    /// Lift a start-up taint that the node registered with, on a verdict from this boot. It is never put back.
    pub remove_taint: Option<RemoveTaint>,
    /// Steps that try to cure the node, until it is verified to be healthy. Each repair is a NodeRepair object.
    pub repair: Option<RepairSpec>,
    /// The action, and each step of its repair, starts only within one of these. A window that closes releases nothing.
    /// Default: at any time. At most 8.
    #[serde(default)]
    #[schemars(length(min = 1, max = 8))]
    pub maintenance_windows: Vec<MaintenanceWindow>,
    /// Seconds for which `when` must have been false before the action is released. Default 0.
    #[schemars(range(max = 604_800))]
    pub release_after_seconds: Option<u32>,
    /// Automatic (the default), or Manual: release also waits for a new value in the Node's annotation
    /// nodepulse.io/ack.
    pub release: Option<Release>,
    /// Skip every budget check: the policy's budget, the cluster's, and the rule for control-plane nodes. Default false.
    #[serde(default)]
    pub ignore_budget: bool,
}

impl ActionSpec {
    /// The tests that a new node must pass before it loses its start-up taint.
    pub fn startup_tests(&self) -> &[RepairStep] {
        self.remove_taint.as_ref().map_or(&[], |removal| &removal.verify)
    }

    /// Whether the controller makes `NodeRepair` objects for it.
    pub fn makes_repairs(&self) -> bool {
        self.repair.is_some() || !self.startup_tests().is_empty()
    }

    /// Its lists of steps, each with the path of its field.
    pub fn step_lists(&self) -> impl Iterator<Item = (&'static str, &[RepairStep])> {
        let of_repair = self.repair.iter().flat_map(|RepairSpec { steps, verify, finally, .. }| {
            [("repair.steps", &steps[..]), ("repair.verify", verify), ("repair.finally", finally)]
        });
        of_repair.chain([("removeTaint.verify", self.startup_tests())])
    }

    pub fn all_steps(&self) -> impl Iterator<Item = &RepairStep> {
        self.step_lists().flat_map(|(_, steps)| steps)
    }

    /// Whether it takes nodes out of service, and so counts against budgets.
    pub fn disrupts(&self) -> bool {
        self.taint.is_some() || self.cordon || self.drain.is_some() || self.repair.is_some()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [rule("has(self.anyOf) != has(self.allOf)", "set either anyOf or allOf, and not both"), rule(
    "!has(self.anyOf) || !self.anyOf.exists(term, has(term.precondition) && term.precondition)",
    "under anyOf each term starts the action by itself, so none is a precondition: use allOf",
), rule(
    "!has(self.allOf) || !self.allOf.all(term, has(term.precondition) && term.precondition)",
    "every term is a precondition: leave the one that names the fault unmarked",
)]))]
pub struct When {
    /// The action applies when any of these holds. At most 16.
    #[serde(default)]
    #[schemars(length(min = 1, max = 16))]
    pub any_of: Vec<Term>,
    /// The action applies when all of these hold. At most 16.
    #[serde(default)]
    #[schemars(length(min = 1, max = 16))]
    pub all_of: Vec<Term>,
}

impl When {
    /// Whether `anyOf` lists this status of a condition, whatever its reason.
    pub fn lists(&self, type_: &str, status: ConditionStatus) -> bool {
        let is_plain = |term: &Term| term.reasons.is_empty() && term.min_transitions.is_none();
        self.any_of.iter().any(|term| term.type_ == type_ && term.status == status && is_plain(term))
    }

    /// Whether judging `term` takes more than the condition's present status and since when it has had that.
    pub fn needs_changes_of(&self, term: &Term) -> bool {
        let has_other_status = self.any_of.iter().any(|it| it.type_ == term.type_ && it.status != term.status);
        !term.reasons.is_empty() || term.min_transitions.is_some() || has_other_status
    }

    /// The terms, whether they stand under `anyOf` or `allOf`.
    pub fn terms(&self) -> impl Iterator<Item = &Term> {
        self.any_of.iter().chain(&self.all_of)
    }
}

/// One condition of the node in one status.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [rule(
    "has(self.minTransitions) == has(self.withinSeconds)",
    "minTransitions and withinSeconds go together: set both, or neither",
), rule(
    "!has(self.minTransitions) || !has(self.forSeconds)",
    "a term counts either transitions or time in one status: remove forSeconds, or give it a term of its own",
)]))]
pub struct Term {
    /// The type of any condition on the node: this policy's, another's, the kubelet's or another tool's.
    #[serde(rename = "type")]
    #[schemars(length(max = 316), pattern(QUALIFIED_NAME))]
    pub type_: String,
    /// "True", "False" or "Unknown", in quotes. A condition that is Unknown where True or False is asked for neither
    /// starts nor releases the action.
    pub status: ConditionStatus,
    /// Seconds for which the controller must have seen that status. Default 0.
    #[schemars(range(max = 604_800))]
    pub for_seconds: Option<u32>,
    /// The condition must also have one of these reasons. Default: any reason. At most 16.
    #[serde(default)]
    #[schemars(length(min = 1, max = 16), inner(length(min = 1, max = 128)))]
    pub reasons: Vec<String>,
    /// Catches a condition that flaps: the term holds while the condition has entered that status at least this often
    /// within withinSeconds, whatever its status now. From 2 to 20.
    #[schemars(range(min = 2, max = MAX_TRANSITIONS))]
    pub min_transitions: Option<u32>,
    /// The seconds over which minTransitions counts.
    #[schemars(range(min = 1, max = 604_800))]
    pub within_seconds: Option<u32>,
    /// Under allOf: the term only says when the action may start, and is not what a repair is to cure. A term that asks
    /// for the healthy status of a policy's or the kubelet's condition is one without this. Default false.
    #[serde(default)]
    pub precondition: bool,
}

impl Term {
    /// Whether the status that it asks for is known to be the healthy one. `declared` is the condition, if a policy has it.
    pub fn asks_for_health(&self, declared: Option<&ConditionSpec>) -> bool {
        let is_true_when_healthy = match declared {
            Some(spec) => spec.true_when == TrueWhen::Passing,
            None if is_reserved(&self.type_) => self.type_ == "Ready",
            None => return false,
        };
        self.status == if is_true_when_healthy { ConditionStatus::True } else { ConditionStatus::False }
    }

    /// Whether a condition with this status and reason is what the term asks for.
    pub fn accepts(&self, status: ConditionStatus, reason: &str) -> bool {
        status == self.status && (self.reasons.is_empty() || self.reasons.iter().any(|wanted| wanted == reason))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [short_name()]))]
pub struct TaintSpec {
    /// The taint's key. With one under status-taint.cluster-autoscaler.kubernetes.io/, cluster-autoscaler does not expect
    /// the taint on new nodes.
    #[schemars(length(max = 317), pattern(QUALIFIED_NAME))]
    pub key: String,
    /// The taint's value. Default: none.
    #[serde(default)]
    #[schemars(length(max = 63), pattern(LABEL_VALUE))]
    pub value: String,
    /// NoSchedule, PreferNoSchedule or NoExecute. NoExecute evicts Pods at once, those of DaemonSets too, and heeds
    /// no PodDisruptionBudget.
    pub effect: TaintEffect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum TaintEffect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

impl TaintEffect {
    pub const ALL: [Self; 3] = [Self::NoSchedule, Self::PreferNoSchedule, Self::NoExecute];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::NoSchedule => "NoSchedule",
            Self::PreferNoSchedule => "PreferNoSchedule",
            Self::NoExecute => "NoExecute",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [short_name(), rule(
    "!self.key.startsWith('node.kubernetes.io/')",
    "taints under node.kubernetes.io/ are Kubernetes' own: register the node with a key of yours",
)]))]
pub struct RemoveTaint {
    /// The key of the taint, whatever its value and effect.
    #[schemars(length(max = 317), pattern(QUALIFIED_NAME))]
    pub key: String,
    /// Tests that the node must pass first. After a failure it keeps the taint, and is tested again after `nodepulse
    /// ack`. At most 4.
    #[serde(default)]
    #[schemars(length(max = MAX_SCRIPTS), with = "Vec<ScriptStep>")]
    pub verify: Vec<RepairStep>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Release {
    Automatic,
    Manual,
}

/// A whole quantity, such as 4 or 16Gi.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "Value")]
pub struct Quantity(pub String);

impl From<Value> for Quantity {
    fn from(value: Value) -> Self {
        Self(value.as_str().map_or_else(|| value.to_string(), str::to_owned))
    }
}

impl JsonSchema for Quantity {
    fn schema_name() -> Cow<'static, str> {
        "Quantity".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"x-kubernetes-int-or-string": true, "minimum": 0, "pattern": "^([0-9]{1,15}|[0-9]{1,6}([kMGT]|[KMGT]i))$"})
    }
}

/// A Node would refuse such a key, long after the policy was applied.
fn valid_keys() -> Value {
    let pattern = "^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$";
    rule(
        &format!("self.all(key, size(key) <= 317 && key.matches('{pattern}'))"),
        "a key is not valid: write it as example.com/name, with a name of up to 63 letters, digits, dashes and dots",
    )
}

fn short_name() -> Value {
    rule("!self.key.matches('[^/]{64}$')", "the key's name, after any slash, has more than 63 characters: shorten it")
}
