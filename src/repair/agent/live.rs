//! Connects the `repairer` to a real node: the agent's flags, the host, the state folder and the watch of repairs.

use std::sync::Arc;

use futures::future::OptionFuture;
use kube::Client;
use rustix::thread::{CapabilitySet, capabilities};
use tokio::sync::{mpsc, oneshot, watch};

use super::attempts::AttemptLog;
use super::order::is_for_an_agent;
use super::outputs::OutputFolder;
use super::repairer::{EndedStep, RepairHost, Repairer, RepairerInput};
use super::steps::{self, StepError, StepObstacle};
use crate::api::{NODE_UID_LABEL, Repair, RepairAttempt, RepairStep, StoredRepair};
use crate::cluster::{Change, Watch};
use crate::kube_api::LiveApi;
use crate::policy::Policies;
use crate::probe::{Host, Transcript};
use crate::snapshot::{AGENT, AgentAnswer, NodeSnapshot, RepairRight};

/// A value of `--allow-repair`.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
#[value(rename_all = "PascalCase")]
pub enum AllowedStep {
    RestartUnit,
    Exec,
    Reboot,
}

pub fn rights(allowed: &[AllowedStep], allow_exec: bool) -> Vec<RepairRight> {
    let allows = |step| allowed.contains(&step);
    // A command cannot reboot without this capability, which only a privileged agent has.
    let may_boot = || capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::SYS_BOOT));
    let rights = [
        allows(AllowedStep::RestartUnit).then_some(RepairRight::RestartUnit),
        (allows(AllowedStep::Exec) && allow_exec).then_some(RepairRight::Exec),
        allows(AllowedStep::Reboot).then_some(RepairRight::Reboot),
        (allows(AllowedStep::Reboot) && allow_exec && may_boot()).then_some(RepairRight::RebootCommand),
    ];
    rights.into_iter().flatten().collect()
}

/// Asks the agent's loop for verdicts from after a step. The step is answered once `done` is dropped.
pub struct StepEnded {
    pub step: EndedStep,
    pub done: oneshot::Sender<()>,
}

pub struct LiveHost {
    pub host: Arc<Host>,
    pub rights: Vec<RepairRight>,
    pub log: AttemptLog,
    pub outputs: OutputFolder,
    pub steps_ended: mpsc::Sender<StepEnded>,
}

impl RepairHost for LiveHost {
    fn rights(&self) -> Vec<RepairRight> {
        self.rights.clone()
    }

    async fn reach(&self, right: RepairRight) -> Result<(), String> {
        match right {
            RepairRight::RestartUnit => steps::reach_systemd(&self.host).await?,
            RepairRight::Reboot => steps::reach_logind(&self.host).await?,
            RepairRight::Exec | RepairRight::RebootCommand | RepairRight::Other => {}
        }
        self.log.check().await
    }

    async fn obstacle(&self, step: &RepairStep) -> Option<StepObstacle> {
        steps::obstacle(&self.host, step).await
    }

    async fn run(
        &self,
        repair: &Repair,
        step: &RepairStep,
        answer: &AgentAnswer,
    ) -> (Result<String, StepError>, String) {
        let transcript = Transcript::default();
        let is_a_test = repair.status.open_attempt().is_some_and(RepairAttempt::is_a_test);
        let outcome = steps::run_step(&self.host, step, is_a_test, transcript.clone()).await;
        if step.exec.is_none() {
            return (outcome, String::new());
        }
        let saved = self.outputs.save(&repair.name, answer.attempt, transcript.take()).await;
        (outcome, saved.inspect_err(|cause| tracing::warn!(%cause, "cannot keep a step's output")).unwrap_or_default())
    }

    async fn renew_verdicts(&self, step: EndedStep) {
        let (done, is_done) = oneshot::channel();
        let _ = self.steps_ended.send(StepEnded { step, done }).await;
        let _ = is_done.await;
    }

    async fn noted(&self) -> Result<Vec<AgentAnswer>, String> {
        self.log.read().await
    }

    async fn note(&self, answer: &AgentAnswer) -> Result<(), String> {
        self.log.note(answer.clone()).await
    }

    async fn forget(&self, answer: &AgentAnswer) -> Result<(), String> {
        self.log.forget(answer.clone()).await
    }
}

/// The repairer is a task of its own, which exists only once a policy has had a step for this node.
pub struct RepairerHandle {
    /// `None` once it runs, and in a dry run.
    idle: Option<(Client, LiveHost)>,
    inputs: watch::Sender<RepairerInput>,
}

impl RepairerHandle {
    pub fn new(parts: Option<(Client, LiveHost)>) -> Self {
        Self { idle: parts, inputs: watch::Sender::default() }
    }

    /// Tells the repairer of the present policies and Node, and starts it if there is now something for it to do.
    pub fn update(&mut self, policies: &Policies, node: &NodeSnapshot, boot_id: &str) {
        let input = RepairerInput::of(policies, node);
        let is_needed = input.has_steps || input.annotation.is_some();
        self.inputs.send_if_modified(|known| std::mem::replace(known, input) != *known);
        if let Some((client, host)) = self.idle.take_if(|_| is_needed) {
            let (sender, orders) = mpsc::unbounded_channel();
            // An agent that may do nothing needs no right to repairs. Its annotation tells the controller so.
            if !host.rights.is_empty() {
                tokio::spawn(watch_orders(client.clone(), self.inputs.subscribe(), sender));
            }
            let repairer = Repairer::new(LiveApi::new(client, AGENT), host, node.name.to_string(), boot_id.to_owned());
            tokio::spawn(repairer.run(self.inputs.subscribe(), orders));
        }
    }
}

/// Watches the repairs of this Node alone, and only while a policy has a step for it.
async fn watch_orders(
    client: Client,
    mut inputs: watch::Receiver<RepairerInput>,
    orders: mpsc::UnboundedSender<String>,
) {
    let mut watch = None::<(String, Watch<StoredRepair>)>;
    loop {
        let wanted =
            Some(inputs.borrow_and_update().clone()).filter(|input| input.has_steps).map(|input| input.node_uid);
        if watch.as_ref().map(|(uid, _)| uid) != wanted.as_ref() {
            let start =
                |uid: &str| Watch::new(client.clone(), None).with_labels(Some(format!("{NODE_UID_LABEL}={uid}")));
            watch = wanted.map(|uid| (uid.clone(), start(&uid)));
        }
        tokio::select! {
            changed = inputs.changed() => if changed.is_err() { return },
            Some(change) = OptionFuture::from(watch.as_mut().map(|(_, watch)| watch.next())) => {
                ordered_repairs(change).for_each(|name| _ = orders.send(name));
            }
        }
    }
}

/// The names of the repairs that the watch shows with an attempt for an agent.
pub fn ordered_repairs(change: Change<StoredRepair>) -> impl Iterator<Item = String> {
    let stored = match change {
        Change::Listed(all) => all,
        Change::Applied(one) => vec![one],
        Change::Deleted(_) | Change::Failed | Change::Resumed => Vec::new(),
    };
    stored.into_iter().filter_map(|stored| stored.repair).filter(is_for_an_agent).map(|repair| repair.name)
}
