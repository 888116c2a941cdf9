//! The resources `NodeConditionPolicy` and `NodeRepair` as Rust types, with the schema rules that the API server enforces.
//!
//! Doc comments on fields are the text of `kubectl explain`. Defaults are applied in code and not by the schema,
//! because schema defaults inside lists make `kubectl apply` report a change every time.

mod action;
pub mod annotations;
mod budget;
mod condition;
mod drain;
mod generated;
mod node_repair;
mod policy;
pub mod probe;
pub mod reason;
mod repair;
mod schema;
mod selector;
mod status;
mod stored_repair;
mod unchecked;
mod window;

pub use action::{ActionSpec, MAX_TRANSITIONS, Mode, Release, TaintEffect, Term, When};
pub use budget::{Amount, Budget};
pub use condition::{ConditionSpec, ConditionStatus, Severity, TrueWhen, is_reserved};
pub use drain::DrainSpec;
pub use generated::{POLICY_SPEC_SCHEMA, crds, observation_schema, policy_schema};
pub use node_repair::{
    AttemptPod, AttemptPurpose, AttemptResult, AwaitedReport, END_TIME_LABEL, FINALLY_FAILED_LABEL, FINALLY_FINALIZER,
    NODE_UID_LABEL, NodeRepairSpec, Phase, RepairAttempt, RepairCondition, RepairEnding, RepairReason, RepairRequest,
    RepairStatus, TriggerCondition,
};
pub use policy::{MAX_PROBES, NodeConditionPolicy, PROBE_REFERENCES_RULE, PolicySpec};
pub use probe::kind::{PROBE_KINDS, ProbeKind};
pub use probe::spec::{MAX_TARGETS, OnUnreachable, ProbeSpec};
pub use repair::{DrainStep, PodStep, RepairLimit, RepairSpec, RepairStep, StepKind, TemplateRef};
pub use selector::{LabelSelector, Operator};
pub use status::{
    ActionStatus, ConditionCounts, NodeCounts, NodeProblem, NodeSilence, PolicyCondition, PolicyStatus, ProblemState,
    STATUS_LIST_LIMIT,
};
pub use stored_repair::{Repair, StoredRepair};
pub use unchecked::UncheckedPolicy;
pub use window::MaintenanceWindow;
