//! The agent's part in repairs: it says on its Node which steps it can do, and makes each attempt that is ordered at
//! most once. `order` decides, and this file has the calls around that decision, in their order.
//!
//! It is the only implementation of that protocol. It runs on a real node, in `nodepulse test` and in the simulation,
//! with another [`KubeApi`] and another [`RepairHost`].
//!
//! 1. The controller stores each attempt in the `NodeRepair`, with the node's boot ID, before it is made.
//! 2. The agent reads the repair, the policy and its Node afresh. It checks its own flag, the kernel's boot ID, the
//!    window, the inhibitors, and that nobody has cancelled.
//! 3. It says on the Node that it takes the attempt up. That write fails if the Node has changed since it was read.
//! 4. It repeats the reads and checks, so a cancel from before that write always stops the step.
//! 5. It notes the attempt in `--state-dir`, and refuses if it cannot within 10 seconds. Only then does it run the
//!    step.
//!
//! An agent that restarts in between reports the attempt as failed, and does not run it again. For a reboot it first
//! waits out the step's timeout, since the node may be going down. The controller's own steps have the same effect
//! however often they are sent.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::OptionFuture;
use tokio::sync::{mpsc, watch};

use super::order::{AgentDecision, OrderInput, RESTARTED, decide_order, has_steps_for_agent, scripts_for_agent};
use super::steps::{StepError, StepObstacle};
use crate::api::{AttemptResult, Repair, RepairAttempt, RepairStep, StepKind};
use crate::cluster::{Backoff, CallError};
use crate::kube_api::KubeApi;
use crate::node::Attempt;
use crate::policy::{Policies, compile_stored};
use crate::snapshot::{
    AgentAnswer, AgentObstacle, Guard, NodeEdit, NodeSnapshot, REPAIR_ANNOTATION, RepairLinkState, RepairRecord,
    RepairRight, Stored,
};
use crate::text::one_line;

/// How often an order that cannot be followed yet is read again.
const RECHECK: Duration = Duration::from_secs(2);
/// The longest pause before another try at what has failed on the host. Pauses double up to it.
const LONGEST_HOST_PAUSE: Duration = Duration::from_secs(30);
const OUTPUT_LIMIT: usize = 300;
const STILL_UP: &str = "the node has not gone down within the reboot's timeout";

/// The machine that an agent repairs. Every error is a line for a person.
pub trait RepairHost {
    /// What the agent's flags allow.
    fn rights(&self) -> Vec<RepairRight>;
    /// Whether the agent can reach what steps of this kind need.
    async fn reach(&self, right: RepairRight) -> Result<(), String>;
    /// What the step would have to wait for now.
    async fn obstacle(&self, step: &RepairStep) -> Option<StepObstacle>;
    /// Also returns the path of the file that has the step's whole output, or nothing if none has.
    async fn run(
        &self,
        repair: &Repair,
        step: &RepairStep,
        answer: &AgentAnswer,
    ) -> (Result<String, StepError>, String);
    /// Returns once every later heartbeat stands for probe runs from after the step.
    async fn renew_verdicts(&self, step: EndedStep);

    /// The attempts in the state folder.
    async fn noted(&self) -> Result<Vec<AgentAnswer>, String>;
    /// Both return once the disk has the change.
    async fn note(&self, answer: &AgentAnswer) -> Result<(), String>;
    async fn forget(&self, answer: &AgentAnswer) -> Result<(), String>;
}

#[derive(Clone, PartialEq)]
pub struct EndedStep {
    pub policy: String,
    pub action: String,
    /// Whether it was a cure and has completed. Only then are the log latches behind the trigger cleared.
    pub may_have_cured: bool,
}

/// What the agent's loop knows, and the repairer goes by.
#[derive(Clone, Default, PartialEq)]
pub struct RepairerInput {
    pub node_uid: String,
    /// Whether a policy has a step that is this agent's to do, or the node is not back from one.
    pub has_steps: bool,
    /// The Node's annotation `nodepulse.io/repair`.
    pub annotation: Option<String>,
    /// The commands of `verify` and `finally` that the policies have for this node.
    scripts: Vec<RepairStep>,
    /// Whether the Node shows an active repair.
    is_under_repair: bool,
    /// The latest cure that a Pod has completed in that repair, with the repair's name and the number of the attempt.
    cure_by_pod: Option<(EndedStep, String, usize)>,
}

impl RepairerInput {
    pub fn of(policies: &Policies, node: &NodeSnapshot) -> Self {
        let annotation = node.annotation(REPAIR_ANNOTATION).map(str::to_owned);
        // The answer keeps a reboot's budget slot, and so has to outlast the steps of the policy.
        let answer = node.repair_record().and_then(|record| record.answer).filter(|_| !node.is_ready());
        let is_away = answer.is_some_and(|answer| answer.kind == StepKind::Reboot && answer.result.is_none());
        let links = node.action_record().applied.iter().filter_map(|(policy, action, applied)| {
            Some((policy, action, applied.repair.as_ref().filter(|link| link.state == RepairLinkState::Active)?))
        });
        let active = links.last();
        let cure_by_pod = active.and_then(|(policy, action, link)| {
            let step = EndedStep { policy: policy.into(), action: action.into(), may_have_cured: true };
            Some((step, link.name.clone(), link.cured_by_pod?))
        });
        // A repair's `finally` steps also come when its policy is gone.
        let may_have_finally = active.is_some() && annotation.is_some();
        Self {
            node_uid: node.uid.clone(),
            has_steps: is_away || may_have_finally || has_steps_for_agent(policies, node),
            annotation,
            scripts: policies.values().flat_map(|policy| scripts_for_agent(policy, node)).cloned().collect(),
            is_under_repair: active.is_some(),
            cure_by_pod,
        }
    }

    /// The Node, as far as this tells of it.
    fn node(&self) -> NodeSnapshot {
        let node = NodeSnapshot { uid: self.node_uid.clone(), ..NodeSnapshot::default() };
        node.with_annotation(REPAIR_ANNOTATION, self.annotation.as_deref())
    }
}

pub struct Repairer<A, H> {
    api: A,
    host: H,
    node_name: String,
    /// The kernel's.
    boot_id: String,
    started: Duration,
    /// The rights that it has found it can use. A bus that fails later may be the very fault to repair.
    reached: BTreeSet<RepairRight>,
    unreached: BTreeMap<RepairRight, String>,
    /// The names of the repairs that may have an attempt for it.
    orders: BTreeSet<String>,
    /// The latest attempt that this process has set out to take up, with its result once it has one.
    own: Option<AgentAnswer>,
    obstacle: Option<AgentObstacle>,
    /// The commands that the policies have had for this node since it was last seen without a repair.
    known_scripts: Vec<RepairStep>,
    /// The pause before the next try at what has failed on the host, and the time of that try.
    host_pause: Duration,
    host_retry_at: Duration,
    backoff: Backoff,
}

impl<A: KubeApi, H: RepairHost> Repairer<A, H> {
    pub fn new(api: A, host: H, node_name: String, boot_id: String) -> Self {
        let (reached, unreached, orders, own, obstacle, host_pause, host_retry_at, backoff) = Default::default();
        let started = api.monotonic();
        Self {
            api,
            host,
            node_name,
            boot_id,
            started,
            reached,
            unreached,
            orders,
            own,
            obstacle,
            known_scripts: Vec::new(),
            host_pause,
            host_retry_at,
            backoff,
        }
    }

    /// Runs for as long as the sender of `inputs` lives. `orders` brings the name of a repair whenever a watch shows it
    /// with an attempt for an agent.
    pub async fn run(
        mut self,
        mut inputs: watch::Receiver<RepairerInput>,
        mut orders: mpsc::UnboundedReceiver<String>,
    ) {
        let mut earlier = RepairerInput::default();
        loop {
            let input = inputs.borrow_and_update().clone();
            self.follow_input(&std::mem::replace(&mut earlier, input.clone()), &input).await;
            let pause = match self.work(&input).await {
                Ok(pause) => {
                    self.backoff = Backoff::default();
                    pause
                }
                Err(error) if error.code() == Some(409) => Some(self.backoff.next_wait_after_conflict()),
                Err(error) => {
                    tracing::warn!(cause = %error, "cannot follow this node's repairs, and will keep trying");
                    Some(self.backoff.next_wait())
                }
            };
            tokio::select! {
                biased;
                changed = inputs.changed() => if changed.is_err() { return },
                Some(name) = orders.recv() => self.orders.extend([name]),
                Some(()) = OptionFuture::from(pause.map(|pause| self.api.sleep(pause))) => {}
            }
        }
    }

    async fn follow_input(&mut self, earlier: &RepairerInput, input: &RepairerInput) {
        self.known_scripts.retain(|step| input.is_under_repair && !input.scripts.contains(step));
        self.known_scripts.extend(input.scripts.iter().cloned());
        // A new process does not know whether the log has spoken again since a Pod that had ended before it began.
        let is_news = !earlier.node_uid.is_empty() && earlier.cure_by_pod != input.cure_by_pod;
        if let Some((step, ..)) = input.cure_by_pod.as_ref().filter(|_| is_news) {
            self.host.renew_verdicts(step.clone()).await;
        }
    }

    /// Returns when to look again even if nothing changes.
    async fn work(&mut self, input: &RepairerInput) -> Result<Option<Duration>, CallError> {
        if input.has_steps {
            self.try_rights().await;
        }
        let mut result = Ok(());
        for name in self.orders.clone() {
            match self.follow_order(&name).await {
                Ok(true) => {}
                Ok(false) => _ = self.orders.remove(&name),
                Err(error) => result = Err(error),
            }
        }
        self.obstacle.take_if(|_| self.orders.is_empty());
        self.publish(input).await?;
        let now = self.api.monotonic();
        let pauses = [
            (!self.orders.is_empty()).then_some(RECHECK),
            (input.has_steps && !self.unreached.is_empty()).then(|| self.host_retry_at.saturating_sub(now)),
            self.open_answer(&input.node())
                .map(|open| (self.started + open.timeout()).saturating_sub(now).max(RECHECK)),
        ];
        result.map(|()| pauses.into_iter().flatten().min())
    }

    /// It offers a step only once it has found that it can reach what the step needs.
    async fn try_rights(&mut self) {
        let rights = self.host.rights();
        self.reached.retain(|right| rights.contains(right));
        if self.api.monotonic() < self.host_retry_at {
            return;
        }
        self.unreached.clear();
        for right in rights {
            match if self.reached.contains(&right) { Ok(()) } else { self.host.reach(right).await } {
                Ok(()) => _ = self.reached.insert(right),
                Err(cause) => _ = self.unreached.insert(right, one_line(&cause, OUTPUT_LIMIT)),
            }
        }
        if !self.unreached.is_empty() {
            self.pause_host();
        }
    }

    fn pause_host(&mut self) {
        self.host_pause = (self.host_pause * 2).clamp(RECHECK / 2, LONGEST_HOST_PAUSE);
        self.host_retry_at = self.api.monotonic() + self.host_pause;
    }

    /// Returns whether the order has to be looked at again although the repair does not change.
    async fn follow_order(&mut self, name: &str) -> Result<bool, CallError> {
        let Some((node, repair, next)) = self.read_order(name).await? else { return Ok(false) };
        let step = repair.status.open_attempt().and_then(|attempt| repair.step_of(attempt));
        let (claim, step) = match (next, step) {
            (AgentDecision::TakeUp(claim), Some(step)) => (claim, step),
            (AgentDecision::Wait, _) => return Ok(true),
            (AgentDecision::Answer(answer), _) => {
                self.own = Some(answer);
                return Ok(false);
            }
            (AgentDecision::Ignore | AgentDecision::TakeUp(_), _) => return Ok(false),
        };
        if let Some(obstacle) = self.host.obstacle(step).await {
            self.meet_obstacle(&claim, obstacle);
            return Ok(true);
        } else if self.own.as_ref() == Some(&claim)
            && self.obstacle.is_some()
            && self.api.monotonic() < self.host_retry_at
        {
            return Ok(true);
        }
        self.own = Some(claim.clone());
        let text = self.annotation(&node.uid, Some(claim.clone()));
        self.write(node, text.as_deref()).await?;
        // That write cannot fail for a cancel in the repair or the policy, so the order is read once more after it.
        match self.read_order(name).await? {
            Some((node, _, AgentDecision::TakeUp(again)))
                if again == claim && self.open_answer(&node) == Some(again.clone()) =>
            {
                Ok(!self.make_attempt(&repair, step, claim).await)
            }
            _ => Ok(true),
        }
    }

    /// `None` if the repair is gone.
    async fn read_order(&self, name: &str) -> Result<Option<(NodeSnapshot, Repair, AgentDecision)>, CallError> {
        let mut noted = self.host.noted().await.unwrap_or_default();
        // A result that the disk did not take is known all the same.
        noted.splice(..0, self.own.clone().filter(|own| own.result.is_some()));
        // The Node is read first, so that a write from it fails if it has changed since any of the three reads.
        let node = self.api.node(&self.node_name).await?;
        let Some(repair) = self.api.repair(name).await? else { return Ok(None) };
        let policy = self.api.policy(&repair.spec.policy_name).await?.as_ref().map(compile_stored);
        let next = decide_order(&OrderInput {
            repair: &repair,
            policy: policy.as_ref(),
            node: &node,
            boot_id: &self.boot_id,
            allowed: &self.host.rights(),
            known_scripts: &self.known_scripts,
            noted: &noted,
            claimed: self.own.as_ref(),
            now: self.api.wall_clock(),
        });
        Ok(Some((node, repair, next)))
    }

    fn meet_obstacle(&mut self, claim: &AgentAnswer, obstacle: StepObstacle) {
        let inhibited = matches!(obstacle, StepObstacle::Inhibited(_));
        let (StepObstacle::Inhibited(cause) | StepObstacle::Unreachable(cause)) = obstacle;
        let cause = one_line(&cause, OUTPUT_LIMIT);
        self.obstacle =
            Some(AgentObstacle { repair_uid: claim.repair_uid.clone(), attempt: claim.attempt, cause, inhibited });
    }

    /// Notes the attempt and makes it. Returns false if it is known not to have begun, and so may be tried again.
    async fn make_attempt(&mut self, repair: &Repair, step: &RepairStep, claim: AgentAnswer) -> bool {
        let attempt = repair.status.open_attempt();
        let (outcome, output_file) = match self.host.note(&claim).await {
            Ok(()) => {
                tracing::warn!(repair = repair.name, step = repair.status.step, "making a repair's step");
                self.host.run(repair, step, &claim).await
            }
            Err(cause) => (Err(StepError::NotBegun(StepObstacle::Unreachable(cause))), String::new()),
        };
        let is_a_test = attempt.is_some_and(RepairAttempt::is_a_test);
        let (result, output) = match outcome {
            Ok(_) if claim.kind == StepKind::Reboot => {
                self.api.sleep(step.timeout()).await;
                (AttemptResult::Failed, STILL_UP.into())
            }
            Ok(output) => (AttemptResult::Completed, output),
            // Rule 2: a test that lacks its program has not tested the node.
            Err(StepError::CannotRun(cause)) if is_a_test => (AttemptResult::Refused, cause),
            Err(StepError::Failed(cause) | StepError::CannotRun(cause)) => (AttemptResult::Failed, cause),
            // A note that cannot be taken back fails the attempt at the next reading, which is safe.
            Err(StepError::NotBegun(obstacle)) => {
                let _ = self.host.forget(&claim).await;
                self.meet_obstacle(&claim, obstacle);
                self.pause_host();
                return false;
            }
        };
        let (policy, action) = (repair.spec.policy_name.clone(), repair.spec.action_name.clone());
        let may_have_cured = result == AttemptResult::Completed && attempt.is_some_and(RepairAttempt::is_cure);
        self.host.renew_verdicts(EndedStep { policy, action, may_have_cured }).await;
        let output = one_line(&output, OUTPUT_LIMIT);
        tracing::info!(repair = repair.name, ?result, output, "a repair's step has ended");
        let answer = AgentAnswer { result: Some(result), output, output_file, ..claim };
        if let Err(cause) = self.host.note(&answer).await {
            tracing::warn!(cause, "cannot note a step's result");
        }
        (self.own, self.obstacle, self.host_pause) = (Some(answer), None, Duration::ZERO);
        true
    }

    /// The Node's answer, if it says that an attempt is under way in this boot.
    fn open_answer(&self, node: &NodeSnapshot) -> Option<AgentAnswer> {
        node.repair_record()?.answer.filter(|answer| answer.result.is_none() && answer.boot_id == self.boot_id)
    }

    /// Brings the annotation in line with what this process knows. It makes no attempt meanwhile, so none stays open: an
    /// open one keeps other steps waiting, and a reboot keeps a budget slot.
    async fn publish(&self, input: &RepairerInput) -> Result<(), CallError> {
        // The input may be from before this process's own last write.
        if self.own.is_none() && self.wanted(&input.node(), input.has_steps).await == input.annotation {
            return Ok(());
        }
        let node = self.api.node(&self.node_name).await?;
        let text = self.wanted(&node, input.has_steps).await;
        self.write(node, text.as_deref()).await
    }

    async fn wanted(&self, node: &NodeSnapshot, has_steps: bool) -> Option<String> {
        let failed =
            |open, cause: &str| AgentAnswer { result: Some(AttemptResult::Failed), output: cause.into(), ..open };
        let answer = match (&self.own, self.open_answer(node)) {
            (Some(own), _) if own.result.is_some() => Some(own.clone()),
            (Some(own), Some(open)) if *own == open => None,
            // An earlier process has taken it up. It may have noted a result, or have begun the reboot.
            (_, Some(open)) => {
                let mut noted = self.host.noted().await.unwrap_or_default().into_iter();
                Some(match noted.find(|it| it.is_about(&open.repair_uid, open.attempt) && it.result.is_some()) {
                    Some(ended) => ended,
                    None if open.kind != StepKind::Reboot => failed(open, RESTARTED),
                    None if self.api.monotonic() >= self.started + open.timeout() => failed(open, STILL_UP),
                    // The answer keeps the reboot's budget slot, even if its action has just been removed.
                    None => return self.annotation(&node.uid, Some(open)),
                })
            }
            (_, None) => node.repair_record().and_then(|record| record.answer),
        };
        self.annotation(&node.uid, answer).filter(|_| has_steps)
    }

    fn annotation(&self, node_uid: &str, answer: Option<AgentAnswer>) -> Option<String> {
        let (allowed, unavailable) = (self.reached.iter().copied().collect(), self.unreached.clone());
        let record =
            RepairRecord { node_uid: node_uid.into(), allowed, unavailable, obstacle: self.obstacle.clone(), answer };
        Stored::Valid(Arc::new(record)).text()
    }

    /// It fails if the Node is no longer as it was read.
    async fn write(&self, before: NodeSnapshot, text: Option<&str>) -> Result<(), CallError> {
        if before.annotation(REPAIR_ANNOTATION) == text {
            return Ok(());
        }
        let (after, guard) =
            (before.with_annotation(REPAIR_ANNOTATION, text), Guard::plain(self.backoff.is_contended()));
        match self.api.write_node(NodeEdit { before, after, guard }).await? {
            Attempt::Written(_) | Attempt::NotSent => Ok(()),
            Attempt::Outdated(_) => Err(CallError::Answer { code: 409, message: "the Node has changed".into() }),
        }
    }
}
