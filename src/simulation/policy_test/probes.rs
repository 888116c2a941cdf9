//! One agent's probes in a test. Each runs on its period against what the test last gave it, and keeps its verdict.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::given_log::{GivenLines, GivenLog, PodSubjects};
use super::given_probe::{GivenFindings, GivenProber, changes_with_time, observe_node};
use super::scenario::ProbeKey;
use crate::api::ProbeKind;
use crate::cel::CostBudget;
use crate::condition::update::Verdicts;
use crate::policy::{Policy, Probe};
use crate::probe::log::TargetMemory;
use crate::probe::verdict::outcome::{Outcome, evaluate};
use crate::probe::verdict::threshold::ThresholdCounter;
use crate::scheduler::count_outcome;
use crate::telemetry::events::NodeEvent;

/// Every `Duration` here is the node's uptime.
pub struct TestProbes {
    /// The instant that stands for the boot. Only distances from it matter.
    epoch: Instant,
    given: BTreeMap<ProbeKey, Rc<GivenFindings>>,
    running: Vec<RunningProbe>,
    /// The Node, as the API server would give it.
    node: Value,
    /// No probe is due before this.
    next_due: Duration,
}

struct RunningProbe {
    policy: Arc<Policy>,
    probe: Arc<Probe>,
    log: Option<GivenLog>,
    targets: Option<TargetMemory>,
    prober: GivenProber,
    counter: ThresholdCounter,
    /// `None` for a log probe that only a line can change.
    due: Option<Duration>,
    /// The outcome of the last run, for as long as the next would have the same. It is what makes a day quick.
    steady: Option<Outcome>,
}

impl TestProbes {
    pub fn new() -> Self {
        let (given, running) = (BTreeMap::new(), Vec::new());
        Self { epoch: Instant::now(), given, running, node: Value::Null, next_due: Duration::ZERO }
    }

    /// Runs the probes of exactly these policies, each of which comes with whether its initial delays apply.
    pub fn select<'a>(&mut self, policies: impl Iterator<Item = (&'a Arc<Policy>, bool)>, uptime: Duration) {
        let mut earlier = std::mem::take(&mut self.running);
        for (policy, is_delayed) in policies {
            for probe in &policy.probes {
                let kept = earlier.iter().position(|running| Arc::ptr_eq(&running.probe, probe));
                self.running.push(kept.map_or_else(
                    || {
                        let log = GivenLog::new(policy, probe).inspect(|log| log.update_node(&self.node));
                        let due = uptime + if is_delayed { probe.initial_delay() } else { Duration::ZERO };
                        let targets = TargetMemory::unsaved(policy, probe).inspect(|it| it.update_node(&self.node));
                        RunningProbe::new(Arc::clone(policy), Arc::clone(probe), log, targets, due)
                    },
                    |index| earlier.swap_remove(index),
                ));
            }
        }
        self.next_due = Duration::ZERO;
    }

    /// Drops the verdicts of the periodic probes, and runs them again at once. Latches and remembered targets stay.
    pub fn start_afresh(&mut self, uptime: Duration) {
        for running in self.running.iter_mut().filter(|running| running.log.is_none()) {
            let (policy, probe) = (Arc::clone(&running.policy), Arc::clone(&running.probe));
            *running = RunningProbe::new(policy, probe, None, running.targets.take(), uptime);
        }
        self.wake_logs(uptime);
    }

    /// Forgets all but what the test has given, as a reboot does.
    pub fn stop(&mut self) {
        self.running.clear();
    }

    pub fn give(&mut self, key: &ProbeKey, findings: &Rc<GivenFindings>) {
        self.given.insert(key.clone(), Rc::clone(findings));
        self.running.iter_mut().filter(|running| running.is(&key.0, &key.1)).for_each(|running| running.steady = None);
        self.next_due = Duration::ZERO;
    }

    pub fn give_lines(&mut self, lines: &GivenLines, of_pods: &PodSubjects, uptime: Duration) {
        let logs = self.running.iter_mut().filter_map(|running| running.log.as_mut());
        logs.for_each(|log| log.read(lines, of_pods, uptime));
        self.wake_logs(uptime);
    }

    pub fn set_node(&mut self, node: Value, uptime: Duration) {
        for running in &mut self.running {
            running.log.iter().for_each(|log| log.update_node(&node));
            running.targets.iter().for_each(|targets| targets.update_node(&node));
            running
                .steady
                .take_if(|_| running.targets.is_some() || matches!(running.probe.spec.kind, ProbeKind::Node(_)));
        }
        self.node = node;
        self.wake_logs(uptime);
    }

    pub fn clear_latch(&self, policy: &Policy, probe: &str) {
        self.find(&policy.name, probe).and_then(|it| it.log.as_ref()).inspect(|log| log.clear_latch(policy, probe));
    }

    fn wake_logs(&mut self, uptime: Duration) {
        // One that has not run yet keeps its initial delay.
        let logs = self
            .running
            .iter_mut()
            .filter(|running| running.log.is_some() && running.counter.provisional_verdict().is_some());
        logs.for_each(|running| running.due = Some(uptime));
        self.next_due = Duration::ZERO;
    }

    /// Runs the probes that are due. Returns whether a condition may have changed in more than its message.
    pub fn run_due(&mut self, uptime: Duration, events: &mut Vec<NodeEvent>) -> bool {
        if uptime < self.next_due {
            return false;
        }
        let mut changed = false;
        for running in self.running.iter_mut().filter(|running| running.due.is_some_and(|due| due <= uptime)) {
            let ran = if running.log.is_some() {
                running.read_log(uptime).map(|(outcome, matches)| (outcome, Some(matches)))
            } else {
                running.observe(&self.given, &self.node, self.epoch, uptime).map(|outcome| (outcome, None))
            };
            let Some((outcome, matches)) = ran else { continue };
            let probe = (&*running.policy, &*running.probe);
            let update = count_outcome(&mut running.counter, probe, outcome, matches.as_deref(), uptime);
            changed |= update.changed;
            events.extend(update.events);
        }
        // A probe that is still due has no observation, and `give` wakes it.
        let dues = self.running.iter().filter_map(|running| running.due).filter(|due| *due > uptime);
        self.next_due = dues.min().unwrap_or(Duration::MAX);
        changed
    }

    fn find(&self, policy: &str, probe: &str) -> Option<&RunningProbe> {
        self.running.iter().find(|running| running.is(policy, probe))
    }
}

impl RunningProbe {
    fn new(
        policy: Arc<Policy>,
        probe: Arc<Probe>,
        log: Option<GivenLog>,
        targets: Option<TargetMemory>,
        due: Duration,
    ) -> Self {
        let (prober, counter) = (GivenProber::default(), ThresholdCounter::default());
        Self { policy, probe, log, targets, prober, counter, due: Some(due), steady: None }
    }

    fn is(&self, policy: &str, probe: &str) -> bool {
        self.probe.spec.name == probe && self.policy.name == policy
    }

    /// `None` until the test has given the probe an observation.
    fn observe(
        &mut self,
        given: &BTreeMap<ProbeKey, Rc<GivenFindings>>,
        node: &Value,
        epoch: Instant,
        uptime: Duration,
    ) -> Option<Outcome> {
        let outcome = if let Some(steady) = &self.steady {
            steady.clone()
        } else {
            let findings = if matches!(self.probe.spec.kind, ProbeKind::Node(_)) {
                observe_node(&self.probe, node)
            } else {
                let given = given.get(&(self.policy.name.clone(), self.probe.spec.name.clone()))?;
                self.prober.observe(&self.probe, given, epoch + uptime)
            };
            let outcome =
                TargetMemory::judge(self.targets.as_ref(), &self.probe, &findings, &mut CostBudget::unlimited())
                    .outcome;
            self.steady = (!changes_with_time(&self.probe, &findings)).then(|| outcome.clone());
            outcome
        };
        self.due = Some(uptime + self.probe.period());
        Some(outcome)
    }

    /// The outcome, and the messages of the matches that become Events.
    fn read_log(&mut self, uptime: Duration) -> Option<(Outcome, Vec<String>)> {
        let (update, wait) = self.log.as_ref()?.update(uptime)?;
        self.due = wait.map(|wait| uptime + wait.max(Duration::from_secs(1)));
        let outcome = |result| evaluate(&self.probe, result, &mut CostBudget::unlimited());
        let messages = update.events.iter().filter_map(|event| match outcome(event) {
            Outcome::Fail(message) => Some(message),
            Outcome::Pass | Outcome::Error(_) => None,
        });
        Some((outcome(&update.result), messages.collect()))
    }
}

impl Verdicts for TestProbes {
    fn verdict(&self, policy: &str, probe: &str) -> Option<&Outcome> {
        self.find(policy, probe)?.counter.verdict()
    }

    fn on_schedule(&self, policy: &str, probe: &str) -> bool {
        self.find(policy, probe).is_some()
    }

    fn provisional_verdict(&self, policy: &str, probe: &str) -> Option<&Outcome> {
        self.find(policy, probe)?.counter.provisional_verdict()
    }

    fn waits_for(&self, policy: &str, probe: &str) -> Option<String> {
        let running = self.find(policy, probe)?;
        let needs_none = running.log.is_some() || matches!(running.probe.spec.kind, ProbeKind::Node(_));
        let cause = match running.counter.progress() {
            Some(progress) => progress,
            None if needs_none || self.given.contains_key(&(policy.into(), probe.into())) => {
                "its first run comes after initialDelaySeconds"
            }
            None => "the test has given it no observation",
        };
        Some(cause.to_owned())
    }
}
