//! An action's `repair`: the steps that try to cure a node, and the bounds on them.

use std::fmt;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::drain::DrainSpec;
use super::probe::exec::{EnvVar, ExecProbe, RunIn};
use super::probe::systemd::UNIT_NAME;
use super::schema::{DNS_LABEL, OBJECT_NAME, QUALIFIED_NAME, rule};
use crate::time::seconds;

pub const MAX_STEPS: usize = 8;
/// For `verify`, and for `finally`.
pub const MAX_SCRIPTS: usize = 4;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RepairSpec {
    /// What to try, the mildest first. The next step follows only if the one before has not cured the node, or is a
    /// drain or required. At most 8.
    #[schemars(length(min = 1, max = MAX_STEPS), extend("x-kubernetes-validations" = [drain_comes_first()]))]
    pub steps: Vec<RepairStep>,
    /// Tests that run after each cure, once the conditions look healthy and while the node is still out of service. All
    /// must pass, or the node is not cured. At most 4.
    #[serde(default)]
    #[schemars(length(max = MAX_SCRIPTS), with = "Vec<ScriptStep>")]
    pub verify: Vec<RepairStep>,
    /// Steps that run when the repair ends in any way, if any step had begun. At most 4.
    #[serde(default)]
    #[schemars(length(max = MAX_SCRIPTS), with = "Vec<ScriptStep>")]
    pub finally: Vec<RepairStep>,
    /// Seconds for which the node must be healthy after a step before the repair has succeeded. Default 120.
    #[schemars(range(min = 1, max = 86400))]
    pub verify_seconds: Option<u32>,
    /// How often this action may repair one node. Past that, a fault waits for a person, and planned maintenance for
    /// time to pass. It also bounds how many Nodes the action deletes in the whole cluster. Default: 2 in a day.
    #[serde(default)]
    pub limit: RepairLimit,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RepairLimit {
    /// The number of repairs, from 1 to 10. Default 2.
    #[schemars(range(min = 1, max = 10))]
    pub count: Option<u32>,
    /// The seconds over which they are counted, up to 30 days. Default 86400.
    #[schemars(range(min = 1, max = 2_592_000))]
    pub within_seconds: Option<u32>,
}

/// One thing to try. Set exactly one of restartUnit, exec, pod, drain, reboot, remediation and deleteNode.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [rule(
    "[has(self.restartUnit), has(self.exec), has(self.pod), has(self.drain), has(self.reboot), has(self.remediation), has(self.deleteNode)].exists_one(isSet, isSet)",
    "a step needs exactly one of restartUnit, exec, pod, drain, reboot, remediation and deleteNode: write drain: {} for one with no settings",
), rule(
    "!has(self.maxAttempts) || has(self.restartUnit) || has(self.exec) || has(self.pod) || has(self.reboot)",
    "only restartUnit, exec, pod and reboot can be repeated: remove maxAttempts",
), rule(
    "!has(self.required) || !self.required || has(self.restartUnit) || has(self.exec) || has(self.pod)",
    "only restartUnit, exec and pod can be required: remove required",
), rule(
    "!has(self.drain) || !has(self.timeoutSeconds)",
    "a drain has its own timeout: move timeoutSeconds under drain",
)]))]
pub struct RepairStep {
    /// The agent restarts a systemd unit, even one that hangs or has hit its start limit. Needs the chart value
    /// agent.allowRepair=[RestartUnit].
    pub restart_unit: Option<RestartUnitStep>,
    /// The agent runs a command. Needs the chart values agent.allowRepair=[Exec] and agent.allowExec.
    pub exec: Option<ExecStep>,
    /// The controller runs a PodTemplate once. Needs the chart value controller.podNamespace.
    pub pod: Option<PodStep>,
    /// The controller cordons the node and evicts its Pods. A drain is no cure: the next step follows even if the
    /// trigger has cleared, unless it is a remediation or deleteNode. Needs the chart value controller.allowEviction.
    pub drain: Option<DrainStep>,
    /// The agent reboots the node through logind. Needs the chart value agent.allowRepair=[Reboot].
    pub reboot: Option<RebootStep>,
    /// The controller hands the node to another operator, as NodeHealthCheck does. Needs the chart value
    /// controller.allowRemediation.
    pub remediation: Option<RemediationStep>,
    /// The controller deletes the Node, so that its provisioner ends the machine. Needs the chart value
    /// controller.allowNodeDeletion.
    pub delete_node: Option<DeleteNodeStep>,
    /// Makes the step a part of a sequence, and no cure. If it succeeds, the next follows at once, even if the trigger
    /// has cleared. If it fails, the repair stops. Default false.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub required: bool,
    /// How often to try the step before the next one. Default 1, and 5 at most.
    #[schemars(range(min = 1, max = 5))]
    pub max_attempts: Option<u32>,
    /// Seconds from the start of an attempt within which the node must have begun to be healthy, or a required step
    /// must have ended. Default 300; for reboot, remediation and deleteNode, 900.
    #[schemars(range(min = 1, max = 86400))]
    pub timeout_seconds: Option<u32>,
}

/// A command or a Pod, which has succeeded if it exits with 0. Set exactly one of exec and pod.
// Only the schema has this type. It admits a part of the fields of `RepairStep`, which is what the code holds.
#[derive(JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [rule("has(self.exec) != has(self.pod)", "set either exec or pod, and not both")]))]
#[expect(dead_code, reason = "it is never constructed")]
pub struct ScriptStep {
    /// The agent runs a command. Needs the chart values agent.allowRepair=[Exec] and agent.allowExec.
    exec: Option<ExecStep>,
    /// The controller runs a PodTemplate once. Needs the chart value controller.podNamespace.
    pod: Option<PodStep>,
    /// Seconds within which it must have begun, and then within which it must have ended. Default 300.
    #[schemars(range(min = 1, max = 86400))]
    timeout_seconds: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodStep {
    /// The name of a PodTemplate in the namespace that the chart value controller.podNamespace names. Its containers get
    /// the variable NODE_NAME.
    #[schemars(length(max = 253), pattern(OBJECT_NAME))]
    pub template: String,
    /// Node (the default) runs the Pod on the node under repair, past its cordon and nodepulse's taints. OtherNode runs
    /// it on any other.
    pub run_on: Option<RunOn>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum RunOn {
    Node,
    OtherNode,
}

impl PodStep {
    pub fn runs_on_the_node(&self) -> bool {
        self.run_on != Some(RunOn::OtherNode)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RestartUnitStep {
    /// The unit's name. With no suffix such as .mount, it is a service.
    #[schemars(length(max = 247), pattern(UNIT_NAME))]
    pub unit: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ExecStep {
    /// The program and its arguments, as in an exec probe. The step has failed unless it exits with 0. At most 64
    /// entries.
    #[schemars(length(min = 1, max = 64), inner(length(max = 65536)))]
    pub command: Vec<String>,
    /// Environment variables. Besides these, the command gets only PATH. At most 32.
    #[serde(default)]
    #[schemars(length(max = 32))]
    pub env: Vec<EnvVar>,
    /// Host (the default) runs the node's programs on the node's filesystem. Container runs those of the agent's
    /// image.
    pub run_in: Option<RunIn>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DrainStep {
    #[serde(flatten)]
    pub settings: DrainSpec,
    /// What follows if the drain times out: Fail (the default) ends the repair, and Continue goes on to the next step,
    /// provided that every Pod which is left was asked to leave.
    pub on_timeout: Option<OnTimeout>,
}

impl DrainStep {
    pub fn continues_on_timeout(&self) -> bool {
        self.on_timeout == Some(OnTimeout::Continue)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum OnTimeout {
    Fail,
    Continue,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RebootStep {
    /// For a node without systemd: the node's own program that reboots it, with its arguments. Also needs the chart
    /// values agent.allowExec and agent.privileged. At most 64 entries.
    #[schemars(length(min = 1, max = 64), inner(length(max = 4096)))]
    pub command: Option<Vec<String>>,
    /// Allows the step although no drain comes before it. Default false.
    #[serde(default)]
    pub without_drain: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RemediationStep {
    /// The template from which the other operator's object is made.
    pub template_ref: TemplateRef,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TemplateRef {
    /// The template's group and version, such as self-node-remediation.medik8s.io/v1alpha1.
    #[schemars(length(max = 317), pattern(r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?/[a-z0-9]+$"))]
    pub api_version: String,
    /// The template's kind, which ends in Template. The object that is made has the same kind without that word.
    #[schemars(length(max = 63), pattern("^[A-Z][A-Za-z0-9]*Template$"))]
    pub kind: String,
    /// The namespace of the template, and of the object. Leave it out if they have none.
    #[schemars(length(max = 63), pattern(DNS_LABEL))]
    pub namespace: Option<String>,
    /// The template's name.
    #[schemars(length(max = 253), pattern(OBJECT_NAME))]
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DeleteNodeStep {
    /// Allows the step although no drain comes before it. Default false.
    #[serde(default)]
    pub without_drain: bool,
    /// The finalizer by which the provisioner ends the machine. A Node without it is not deleted. Default
    /// karpenter.sh/termination.
    #[schemars(length(max = 317), pattern(QUALIFIED_NAME))]
    pub finalizer: Option<String>,
}

impl DeleteNodeStep {
    pub fn finalizer(&self) -> &str {
        self.finalizer.as_deref().unwrap_or("karpenter.sh/termination")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum StepKind {
    RestartUnit,
    Exec,
    Pod,
    Drain,
    Reboot,
    Remediation,
    DeleteNode,
}

impl StepKind {
    /// The name of its field in a step.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::RestartUnit => "restartUnit",
            Self::Exec => "exec",
            Self::Pod => "pod",
            Self::Drain => "drain",
            Self::Reboot => "reboot",
            Self::Remediation => "remediation",
            Self::DeleteNode => "deleteNode",
        }
    }

    pub fn is_done_by_agent(self) -> bool {
        matches!(self, Self::RestartUnit | Self::Exec | Self::Reboot)
    }

    /// Whether it can end the machine for good.
    pub fn destroys(self) -> bool {
        matches!(self, Self::Remediation | Self::DeleteNode)
    }

    /// Whether it stops the node's Pods.
    pub fn evicts(self) -> bool {
        !matches!(self, Self::RestartUnit | Self::Exec | Self::Pod)
    }
}

impl RepairStep {
    /// `None` for a kind that a later release has added.
    pub fn kind(&self) -> Option<StepKind> {
        let kinds = [
            (self.restart_unit.is_some(), StepKind::RestartUnit),
            (self.exec.is_some(), StepKind::Exec),
            (self.pod.is_some(), StepKind::Pod),
            (self.drain.is_some(), StepKind::Drain),
            (self.reboot.is_some(), StepKind::Reboot),
            (self.remediation.is_some(), StepKind::Remediation),
            (self.delete_node.is_some(), StepKind::DeleteNode),
        ];
        kinds.into_iter().find_map(|(is_set, kind)| is_set.then_some(kind))
    }

    /// The command of an `exec` step, or of a `reboot` that has one, in the form of the probe that runs commands.
    pub fn command(&self) -> Option<ExecProbe> {
        let of_reboot =
            || Some(ExecStep { command: self.reboot.as_ref()?.command.clone()?, env: Vec::new(), run_in: None });
        let ExecStep { command, env, run_in } = self.exec.clone().or_else(of_reboot)?;
        Some(ExecProbe { command, env, run_in, exit_codes: None })
    }

    pub fn timeout(&self) -> Duration {
        let default = if self.kind().is_some_and(StepKind::evicts) { 900 } else { 300 };
        self.drain.as_ref().map_or(seconds(self.timeout_seconds.unwrap_or(default)), |drain| drain.settings.timeout())
    }

    /// Whether it is meant to make the node healthy. Any other step prepares the next, which follows it in any case.
    pub fn is_cure(&self) -> bool {
        self.drain.is_none() && !self.required
    }

    /// The name of its PodTemplate, or the program of its command.
    pub fn name(&self) -> Option<&str> {
        let program = || self.exec.as_ref()?.command.first();
        self.pod.as_ref().map(|pod| &pod.template).or_else(program).map(String::as_str)
    }

    pub fn max_attempts(&self) -> usize {
        self.max_attempts.unwrap_or(1) as usize
    }
}

impl RepairSpec {
    pub fn verify_for(&self) -> Duration {
        seconds(self.verify_seconds.unwrap_or(120))
    }
}

impl RepairLimit {
    pub fn count(&self) -> usize {
        self.count.unwrap_or(2) as usize
    }

    pub fn within(&self) -> Duration {
        seconds(self.within_seconds.unwrap_or(86400))
    }
}

impl fmt::Display for RepairLimit {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} in {} seconds", self.count(), self.within().as_secs())
    }
}

/// CEL gives a list's items no index, so the rule looks at the first step that is a drain or needs one.
fn drain_comes_first() -> serde_json::Value {
    let needs_drain = |kind| format!("(has(s.{kind}) && !(has(s.{kind}.withoutDrain) && s.{kind}.withoutDrain))");
    rule(
        &format!(
            "(self.filter(s, has(s.drain) || {} || {}).map(s, has(s.drain)) + [true])[0]",
            needs_drain("reboot"),
            needs_drain("deleteNode")
        ),
        "reboot and deleteNode stop the node's Pods: put the step drain: {} before them, or set their withoutDrain: true",
    )
}
