//! A test file, once it has been read and checked. `docs/testing.md` describes each field.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use super::given_log::{GivenLines, PodSubjects};
use super::given_probe::GivenFindings;
use crate::api::{Amount, ConditionStatus, StepKind, UncheckedPolicy};
use crate::policy::{Policies, Policy};
use crate::time::Timestamp;

/// The policies of one test file: compiled for the agents, and as the objects that the controller lists.
pub struct TestedPolicies {
    pub compiled: Policies,
    pub objects: Vec<UncheckedPolicy>,
}

pub struct TestFile {
    /// The steps that come before those of each test.
    pub setup: Vec<TestStep>,
    pub tests: Vec<TestCase>,
}

pub struct TestCase {
    pub name: String,
    pub start: Timestamp,
    pub max_disrupted: Amount,
    pub nodes: Vec<NodeSetup>,
    pub steps: Vec<TestStep>,
}

#[derive(Clone, Default)]
pub struct NodeSetup {
    pub name: String,
    pub has_joined: bool,
    pub uptime: Duration,
    pub fields: NodeFields,
    pub of_pods: PodSubjects,
}

/// The names of a policy and of one of its probes.
pub type ProbeKey = (String, String);

/// Its parts take effect in the order of these fields.
#[derive(Default)]
pub struct TestStep {
    /// Its place in the file, such as `tests[0].steps[2]`.
    pub path: String,
    /// Empty for all nodes.
    pub nodes: Vec<String>,
    pub set: NodeFields,
    pub remove: NodeRemovals,
    pub results: Vec<(StepKind, StepResult)>,
    /// By the name of a PodTemplate, or the program of a command.
    pub named_results: Vec<(String, StepResult)>,
    pub observe: Vec<(ProbeKey, Rc<GivenFindings>)>,
    pub commands: Vec<StepCommand>,
    pub run: Option<TestRun>,
    pub log: Option<GivenLines>,
    pub wait: Duration,
    /// Null if it expects nothing.
    pub expect: Value,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct NodeFields {
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    /// Each is `KEY[=VALUE]:EFFECT`.
    pub taints: Vec<String>,
    pub conditions: BTreeMap<String, GivenCondition>,
    pub capacity: BTreeMap<String, String>,
    pub allocatable: BTreeMap<String, String>,
    pub cordoned: Option<bool>,
}

#[derive(Clone, Deserialize)]
pub struct GivenCondition {
    pub status: ConditionStatus,
    #[serde(default)]
    pub reason: String,
    #[serde(default)]
    pub message: String,
}

/// The arguments of `nodepulse run`.
pub struct TestRun {
    pub policy: String,
    pub action: String,
    pub now: bool,
}

/// The keys of what is taken off a Node.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct NodeRemovals {
    pub labels: Vec<String>,
    pub annotations: Vec<String>,
    pub taints: Vec<String>,
    pub conditions: Vec<String>,
}

/// How the steps of one kind end.
#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
pub enum StepResult {
    #[default]
    Completed,
    Failed,
    TimedOut,
    /// The step lacks its chart value.
    Refused,
}

/// Something that a person or the infrastructure does to a node.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum StepCommand {
    Ack,
    Hold,
    Release,
    Reboot,
    PowerOff,
    PowerOn,
    StopAgent,
    StartAgent,
    Join,
    Delete,
}

impl TestedPolicies {
    /// Gives each policy the identity that an API server would. Of two with one name, the later replaces the earlier.
    pub fn new(found: Vec<(Policy, Value)>) -> Self {
        let (mut compiled, mut objects) = (Policies::new(), BTreeMap::new());
        for (index, (policy, object)) in found.into_iter().enumerate() {
            let (uid, mut object) = (format!("{index:08}"), UncheckedPolicy::from(object));
            let metadata = &mut object.metadata;
            (metadata.uid, metadata.generation, metadata.creation_timestamp) = (Some(uid.clone()), Some(1), None);
            objects.insert(policy.name.clone(), object);
            compiled.insert(policy.name.clone(), Arc::new(Policy { uid, generation: 1, created: 0, ..policy }));
        }
        Self { compiled, objects: objects.into_values().collect() }
    }
}

impl TestStep {
    pub fn concerns(&self, node: &str) -> bool {
        self.nodes.is_empty() || self.nodes.iter().any(|name| name == node)
    }
}
