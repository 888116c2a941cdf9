//! Evaluates a probe's expressions so that their cost holds up no other policy.
//!
//! Expressions are first tried on the agent's one main thread, with a small cost budget that nearly all of them stay
//! within. Those that do not are evaluated again on a thread that ends with them. A policy has one such thread at a
//! time, and a node has two, so one policy's costly probes wait only for each other.
//!
//! A run that finds no room for what it reads, or for its observation to wait in, waits for room and is repeated.
//!
//! The budget is 20,000 units for a run, or 256,000 divided by the number of the policy's probes if that is less. On
//! the main thread, a microsecond of CPU time also counts as a unit.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, Semaphore, oneshot};
use tokio::time::Instant;

use crate::cel::CostBudget;
use crate::policy::Probe;
use crate::probe::log::TargetMemory;
use crate::probe::memory::{MemoryClaim, MemoryPool, PolicyMemory, RunMemory, UNCOUNTED_BYTES};
use crate::probe::verdict::outcome::{Outcome, evaluate};
use crate::probe::{Findings, Observation, ProbeError, TargetsOutcome};

/// The cost units that one run may spend on the main thread, and that one run of each probe of a policy may together.
const MAIN_THREAD_UNITS_PER_RUN: usize = 20_000;
const MAIN_THREAD_UNITS_PER_POLICY: usize = 256_000;
/// Each evaluation in progress holds the values that it has built, so their number is part of the bound on memory.
const THREADS_PER_NODE: usize = 2;
/// The least that is reserved to repeat a run whose reading was cut short. It is enough for any but a `metric` probe.
const REPEATED_READ_BYTES: usize = 512 << 10;
/// As the main thread's, since the interpreter recurses. Only the part that is used takes memory.
const STACK_BYTES: usize = 8 << 20;

type RunResult = Result<Observation, ProbeError>;

/// What all policies on the node share.
pub struct NodeCapacity {
    threads: Arc<Semaphore>,
    memory: MemoryPool,
}

impl Default for NodeCapacity {
    fn default() -> Self {
        Self { threads: Arc::new(Semaphore::new(THREADS_PER_NODE)), memory: MemoryPool::default() }
    }
}

/// What the probes of one policy share.
#[derive(Clone)]
pub struct EvaluationQueue {
    thread: Arc<Mutex<()>>,
    node_threads: Arc<Semaphore>,
    memory: Arc<PolicyMemory>,
}

impl EvaluationQueue {
    pub fn new(node: &NodeCapacity) -> Self {
        let memory = PolicyMemory::new(node.memory.clone());
        Self { thread: Arc::default(), node_threads: Arc::clone(&node.threads), memory }
    }
}

/// The memory of one run.
pub struct Reservation(Arc<MemoryClaim>);

impl Reservation {
    pub fn memory(&self) -> RunMemory {
        RunMemory::within(&self.0)
    }
}

pub struct Evaluator {
    probe: Arc<Probe>,
    targets: Option<TargetMemory>,
    queue: EvaluationQueue,
    main_thread_units: usize,
    /// The memory that the last run needed.
    needed_bytes: usize,
    /// How long the probe has waited for memory since its last outcome.
    waited: Duration,
}

impl Evaluator {
    pub fn new(
        probe: Arc<Probe>,
        targets: Option<TargetMemory>,
        probes_in_policy: usize,
        queue: EvaluationQueue,
    ) -> Self {
        let main_thread_units = MAIN_THREAD_UNITS_PER_RUN.min(MAIN_THREAD_UNITS_PER_POLICY / probes_in_policy.max(1));
        Self { probe, targets, queue, main_thread_units, needed_bytes: 0, waited: Duration::ZERO }
    }

    /// Call it before each run. It waits for as much room as the last one needed, while the probe's patience lasts.
    pub async fn reserve_memory(&mut self) -> Reservation {
        let claim = MemoryClaim::new(Arc::clone(&self.queue.memory));
        if self.needed_bytes > UNCOUNTED_BYTES {
            let since = Instant::now();
            _ = Box::pin(tokio::time::timeout(self.patience(), claim.hold(self.needed_bytes))).await;
            self.waited += since.elapsed();
        }
        Reservation(claim)
    }

    /// The outcome of a run. `None` if there was no room for it and the probe can still wait: it must then be repeated.
    pub async fn evaluate_run(&mut self, findings: Findings, Reservation(claim): Reservation) -> Option<Outcome> {
        let mut budget = CostBudget(self.main_thread_units);
        let mut judgement = TargetMemory::judge(self.targets.as_ref(), &self.probe, &findings, &mut budget);
        let queued_bytes = budget.is_used_up().then(|| findings.observations().map(Observation::memory_bytes).sum());
        self.needed_bytes = match claim.refused_bytes() {
            Some(bytes) => bytes.max(REPEATED_READ_BYTES),
            None => claim.read_bytes().max(queued_bytes.unwrap_or(0)),
        };
        let has_room = claim.refused_bytes().is_none() && claim.try_hold(self.needed_bytes);
        if !has_room && !self.patience().is_zero() {
            return None;
        }
        if has_room && queued_bytes.is_some() {
            let finished = Box::pin(self.on_a_thread(vec![findings], Some(claim))).await;
            judgement = finished.and_then(|mut judgements| judgements.pop()).unwrap_or(judgement);
        }
        self.waited = Duration::ZERO;
        Some(judgement.outcome)
    }

    /// How much longer the probe may wait for memory and for its policy's thread.
    fn patience(&self) -> Duration {
        self.probe.period().max(self.probe.timeout()).saturating_sub(self.waited)
    }

    /// The outcomes of a log probe's result and of each match that may become an Event. They are a few lines of text,
    /// so they need no reservation.
    pub async fn evaluate_log_update(&self, result: RunResult, events: Vec<RunResult>) -> (Outcome, Vec<Outcome>) {
        let mut budget = CostBudget(self.main_thread_units);
        let mut within_budget = |result| evaluate(&self.probe, result, &mut budget);
        let outcomes = (within_budget(&result), events.iter().map(within_budget).collect());
        if !budget.is_used_up() {
            return outcomes;
        }
        let all = events.into_iter().chain([result]).map(Findings::Single).collect();
        let finished = Box::pin(self.on_a_thread(all, None)).await;
        let mut finished: Vec<_> = finished.into_iter().flatten().map(|judgement| judgement.outcome).collect();
        finished.pop().map_or(outcomes, |result| (result, finished))
    }

    /// `None` if the policy's thread stays busy for a whole period and a whole timeout of this probe. The outcome from the
    /// main thread then stands, and says so.
    async fn on_a_thread(&self, runs: Vec<Findings>, claim: Option<Arc<MemoryClaim>>) -> Option<Vec<TargetsOutcome>> {
        let turn = tokio::time::timeout(self.patience(), Arc::clone(&self.queue.thread).lock_owned()).await.ok()?;
        // This wait is for other policies, for one turn each at most, and so is no reason for an Error of this one.
        let thread = Arc::clone(&self.queue.node_threads).acquire_owned().await.ok()?;
        let (probe, (sender, outcomes)) = (Arc::clone(&self.probe), oneshot::channel());
        let targets = self.targets.clone();
        let work = move || {
            let judge = |run| TargetMemory::judge(targets.as_ref(), &probe, &run, &mut CostBudget::unlimited());
            let outcomes = runs.into_iter().map(judge).collect();
            // The thread keeps these until here even if an edit of the policy stops the probe.
            drop((claim, thread, turn));
            _ = sender.send(outcomes);
        };
        if let Err(cause) = std::thread::Builder::new().name("expressions".into()).stack_size(STACK_BYTES).spawn(work) {
            tracing::warn!(probe = self.probe.spec.name, %cause, "cannot start a thread for a costly expression");
        }
        outcomes.await.ok()
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::{merged, policy};

    const COSTLY: &str = "self.json.all(a, self.json.all(b, a == b))";

    fn queue() -> EvaluationQueue {
        EvaluationQueue::new(&NodeCapacity::default())
    }

    fn evaluator(fields: Value, queue: &EvaluationQueue) -> Evaluator {
        let policy = policy("p", json!({"probes": [merged(json!({"name": "a", "file": {"path": "/"}}), fields)]}));
        Evaluator::new(Arc::clone(&policy.probes[0]), None, 1, queue.clone())
    }

    #[expect(clippy::unnecessary_wraps, reason = "the type of a run's result")]
    fn saw(content_bytes: usize) -> RunResult {
        let fields = json!({"json": vec![0; 100], "content": "x".repeat(content_bytes)});
        Ok(Observation { fields, passes: true, summary: "seen".into(), absent: Vec::new() })
    }

    async fn run(evaluator: &mut Evaluator, result: RunResult) -> Option<Outcome> {
        let reservation = evaluator.reserve_memory().await;
        evaluator.evaluate_run(Findings::Single(result), reservation).await
    }

    #[tokio::test]
    async fn a_cheap_expression_needs_no_thread_and_a_costly_one_waits_only_for_its_own_policy() {
        let node = NodeCapacity::default();
        let (busy, other) = (EvaluationQueue::new(&node), EvaluationQueue::new(&node));
        let turn = busy.thread.lock().await;
        for cheap in ["self.json.all(a, a < 1)", r"self.content.matches('^(ok|x+)\\s*$')"] {
            let outcome = run(&mut evaluator(json!({"expect": cheap}), &busy), saw(100)).now_or_never();
            assert_eq!(outcome, Some(Some(Outcome::Pass)), "{cheap}");
        }
        let mut costly = evaluator(json!({"expect": COSTLY, "periodSeconds": 3600}), &busy);
        let mut waiting = Box::pin(run(&mut costly, saw(0)));
        assert_eq!((&mut waiting).now_or_never(), None);
        assert_eq!(run(&mut evaluator(json!({"expect": COSTLY}), &other), saw(0)).await, Some(Outcome::Pass));
        drop(turn);
        assert_eq!(waiting.await, Some(Outcome::Pass));
    }

    #[tokio::test(start_paused = true)]
    async fn a_probe_that_never_gets_its_turn_names_the_cause() {
        let queue = queue();
        let _turn = queue.thread.lock().await;
        let outcome = run(&mut evaluator(json!({"expect": COSTLY}), &queue), saw(0)).await;
        assert!(
            matches!(&outcome, Some(Outcome::Error(cause)) if cause.contains("raise periodSeconds")),
            "{outcome:?}"
        );
        // The message never changes the result.
        let fields = json!({"expect": "false", "messageExpression": format!("string({COSTLY})")});
        let outcome = run(&mut evaluator(fields, &queue), saw(0)).await;
        assert!(matches!(&outcome, Some(Outcome::Fail(cause)) if cause.contains("raise periodSeconds")), "{outcome:?}");
    }

    #[tokio::test]
    async fn large_observations_of_any_policy_wait_for_room_before_their_run() {
        let (node, large) = (NodeCapacity::default(), || saw(6 << 20));
        let queues = [0; 2].map(|_| EvaluationQueue::new(&node));
        let turn = queues[0].thread.lock().await;
        let [mut first, mut second] =
            queues.each_ref().map(|queue| evaluator(json!({"expect": COSTLY, "periodSeconds": 3600}), queue));
        let mut waiting = Box::pin(run(&mut first, large()));
        assert_eq!((&mut waiting).now_or_never(), None);
        assert_eq!(run(&mut second, large()).await, None);
        assert!(second.reserve_memory().now_or_never().is_none());
        drop(turn);
        assert_eq!(waiting.await, Some(Outcome::Pass));
        assert_eq!(run(&mut second, large()).await, Some(Outcome::Pass));
    }

    #[tokio::test(start_paused = true)]
    async fn a_run_that_never_finds_room_to_read_is_repeated_once_and_then_names_the_cause() {
        let queue = queue();
        let full = MemoryClaim::new(Arc::clone(&queue.memory));
        assert!(full.try_hold(usize::MAX));
        let (mut evaluator, mut outcomes) = (evaluator(json!({}), &queue), Vec::new());
        for _ in 0..2 {
            let reservation = evaluator.reserve_memory().await;
            let result = reservation.memory().append(&mut Vec::new(), &vec![0; 100_000]).and_then(|()| saw(0));
            outcomes.push(evaluator.evaluate_run(Findings::Single(result), reservation).await);
        }
        assert!(
            matches!(&outcomes[..], [None, Some(Outcome::Error(cause))] if cause.contains("read less")),
            "{outcomes:?}"
        );
    }

    #[tokio::test]
    async fn the_threads_stack_fits_the_deepest_expression() {
        let expect = format!("self.json{}.size() == 100", ".map(x, x)".repeat(58));
        let mut evaluator = evaluator(json!({"expect": expect}), &queue());
        // The test's own thread has a smaller stack than the agent's main thread.
        evaluator.main_thread_units = 0;
        assert_eq!(run(&mut evaluator, saw(0)).await, Some(Outcome::Pass));
    }

    #[tokio::test]
    async fn a_log_update_keeps_its_result_apart_from_its_events() {
        let fields = json!({"expect": format!("{COSTLY} && self.content == ''"), "messageExpression": "self.content"});
        let evaluator = evaluator(fields, &queue());
        let expected = (Outcome::Pass, vec![Outcome::Fail("x".into()), Outcome::Fail("xx".into())]);
        assert_eq!(evaluator.evaluate_log_update(saw(0), vec![saw(1), saw(2)]).await, expected);
    }
}
