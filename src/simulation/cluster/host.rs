//! The machine on which an agent's steps run. What they do to it is up to whoever reads `completed`.

use std::cell::{RefCell, RefMut};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use super::network::MemoryApi;
use super::step_behaviour::StepBehaviour;
use crate::api::{Repair, RepairStep, StepKind};
use crate::repair::agent::repairer::{EndedStep, RepairHost};
use crate::repair::agent::steps::{StepError, StepObstacle};
use crate::snapshot::{AgentAnswer, RepairRight};
use crate::text::Text;

pub struct HostState {
    /// A kind that has none behaves as `by_default`.
    behaviours: Vec<(StepKind, StepBehaviour)>,
    by_default: StepBehaviour,
    /// By the program of a command. These go before those of its kind.
    pub programs: BTreeMap<String, StepBehaviour>,
    pub has_bus: bool,
    pub is_inhibited: bool,
    /// The state folder, which outlasts the process and the boot.
    noted: Vec<AgentAnswer>,
    /// The steps that have worked, since someone last took them.
    pub completed: Vec<RepairStep>,
    /// The steps after which the probes are to start afresh.
    pub(super) renewals: Vec<EndedStep>,
}

/// A clone is the same machine.
#[derive(Clone)]
pub struct MemoryHost(Rc<RefCell<HostState>>);

/// The host as one agent process has it.
pub struct HostOfProcess {
    pub host: MemoryHost,
    pub api: MemoryApi,
    pub node_name: Text,
}

impl HostState {
    pub fn set_behaviour(&mut self, kind: StepKind, behaviour: StepBehaviour) {
        self.behaviours.retain(|(known, _)| *known != kind);
        self.behaviours.push((kind, behaviour));
    }

    pub fn reset_behaviours(&mut self) {
        self.behaviours.clear();
        self.programs.clear();
    }

    fn behaviour(&self, kind: StepKind) -> StepBehaviour {
        self.behaviours.iter().find(|(known, _)| *known == kind).map_or(self.by_default, |(_, behaviour)| *behaviour)
    }
}

impl MemoryHost {
    pub fn new(step_time: Duration) -> Self {
        let (behaviours, programs, noted, completed, renewals) = Default::default();
        let by_default = StepBehaviour::Completes(step_time);
        let state = HostState {
            behaviours,
            by_default,
            programs,
            has_bus: true,
            is_inhibited: false,
            noted,
            completed,
            renewals,
        };
        Self(Rc::new(RefCell::new(state)))
    }

    pub fn state(&self) -> RefMut<'_, HostState> {
        self.0.borrow_mut()
    }
}

impl HostOfProcess {
    async fn carry_out(&self, step: &RepairStep, answer: &AgentAnswer) -> Result<String, StepError> {
        // logind too refuses a reboot for a lock that was taken since the agent looked.
        if let Some(obstacle) = self.obstacle(step).await {
            return Err(StepError::NotBegun(obstacle));
        }
        let of_program = step.name().and_then(|name| self.host.state().programs.get(name).copied());
        let behaviour = of_program.unwrap_or_else(|| self.host.state().behaviour(answer.kind));
        let (takes, failure) = match behaviour {
            StepBehaviour::Completes(_) if answer.kind == StepKind::Reboot => (Duration::ZERO, None),
            StepBehaviour::Completes(time) => (time, None),
            StepBehaviour::Fails(time) => (time, Some("the test lets it fail")),
            StepBehaviour::Hangs => (step.timeout(), Some("the test lets it time out")),
            StepBehaviour::IsDenied | StepBehaviour::IsNotAllowed => {
                return Err(StepError::NotBegun(StepObstacle::Unreachable("the call is denied".into())));
            }
        };
        // A call for a reboot that fails has done nothing.
        if answer.kind != StepKind::Reboot || failure.is_none() {
            let made = self.api.step(&self.node_name, &answer.repair_uid, answer.attempt);
            self.api.network.server().note(|| made);
        }
        self.api.network.sleep(takes).await;
        self.host.state().completed.extend(failure.is_none().then(|| step.clone()));
        failure.map_or(Ok("the test lets it complete".into()), |cause| Err(StepError::Failed(cause.into())))
    }

    fn bus(&self, is_needed: bool) -> Result<(), String> {
        if is_needed && !self.host.state().has_bus { Err("the system bus refused the agent".into()) } else { Ok(()) }
    }
}

impl RepairHost for HostOfProcess {
    fn rights(&self) -> Vec<RepairRight> {
        let rights = [
            (StepKind::RestartUnit, RepairRight::RestartUnit),
            (StepKind::Exec, RepairRight::Exec),
            (StepKind::Reboot, RepairRight::Reboot),
            (StepKind::Reboot, RepairRight::RebootCommand),
        ];
        let allowed =
            rights.into_iter().filter(|(kind, _)| self.host.state().behaviour(*kind) != StepBehaviour::IsNotAllowed);
        allowed.map(|(_, right)| right).collect()
    }

    async fn reach(&self, right: RepairRight) -> Result<(), String> {
        self.bus(matches!(right, RepairRight::RestartUnit | RepairRight::Reboot))
    }

    async fn obstacle(&self, step: &RepairStep) -> Option<StepObstacle> {
        let is_inhibited = step.reboot.is_some() && self.host.state().is_inhibited;
        let inhibited = is_inhibited.then(|| StepObstacle::Inhibited("a backup inhibits a shutdown".into()));
        self.bus(step.command().is_none()).err().map(StepObstacle::Unreachable).or(inhibited)
    }

    async fn run(&self, _: &Repair, step: &RepairStep, answer: &AgentAnswer) -> (Result<String, StepError>, String) {
        (self.carry_out(step, answer).await, String::new())
    }

    async fn renew_verdicts(&self, step: EndedStep) {
        self.host.state().renewals.push(step);
    }

    async fn noted(&self) -> Result<Vec<AgentAnswer>, String> {
        Ok(self.host.state().noted.clone())
    }

    async fn note(&self, answer: &AgentAnswer) -> Result<(), String> {
        self.forget(answer).await?;
        self.host.state().noted.push(answer.clone());
        Ok(())
    }

    async fn forget(&self, answer: &AgentAnswer) -> Result<(), String> {
        self.host.state().noted.retain(|noted| !noted.is_about(&answer.repair_uid, answer.attempt));
        Ok(())
    }
}
