//! Makes the blocking calls of one run, any of which may hang in the kernel for good.
//!
//! One thread takes the calls from a queue, one after the other. When it makes no progress, another takes over the
//! queue. A call that is still stuck from an earlier run, or from another probe, is not made again.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use crate::api::MAX_TARGETS;
use crate::probe::error::ProbeError;
use crate::probe::host::Host;
use crate::probe::host::root::HostRoot;
use crate::probe::memory::RunMemory;
use crate::probe::observation::{Observation, Target};
use crate::probe::run::RunContext;

/// How long the queue may stand still before more threads take it over.
const STALL: Duration = Duration::from_millis(50);
/// With this many of its calls stuck, a run makes no more.
const STUCK_LIMIT: usize = 64;
/// The most calls in one run. Some list a folder, and some find that a path does not exist.
pub const CALL_LIMIT: usize = 16 * MAX_TARGETS;

pub type BlockingFn = Box<dyn FnOnce(&HostRoot) -> Result<CallResult, ProbeError> + Send>;

/// Looks at one target, or lists what one folder holds.
pub struct BlockingCall {
    /// The target's name. For a listing, the pattern of the targets that it would find.
    pub name: String,
    /// Equal for calls that do the same to the same target, and so would hang together.
    pub key: String,
    pub is_listing: bool,
    pub work: BlockingFn,
}

pub enum CallResult {
    Observed(Observation),
    /// The calls that follow from a listing.
    Listed(Vec<BlockingCall>),
    /// The target does not exist, or no longer does.
    Gone,
    /// The whole run is an Error, for this cause.
    Refused(String),
}

/// Makes `first`, and the calls that follow from it. Returns the targets in the order of their names.
pub async fn observe_all(first: BlockingCall, run: &RunContext) -> Result<Vec<Target>, ProbeError> {
    observe_until(first, run, tokio::time::Instant::now() + run.probe.timeout()).await
}

/// The same for a run that has used up some of its time.
pub async fn observe_until(
    first: BlockingCall,
    run: &RunContext,
    deadline: tokio::time::Instant,
) -> Result<Vec<Target>, ProbeError> {
    let queue = Arc::new(CallQueue {
        host: Arc::clone(&run.host),
        memory: run.memory.clone(),
        timeout: run.probe.timeout(),
        state: Mutex::new(QueueState { pending: [first].into(), ..QueueState::default() }),
        worker_ended: Notify::new(),
    });
    let _ends_the_run = EndOfRun(&queue);
    let mut has_waited = false;
    while queue.supervise(has_waited) && tokio::time::Instant::now() < deadline {
        has_waited = tokio::time::timeout(STALL, queue.worker_ended.notified()).await.is_err();
    }
    queue.finish()
}

pub fn too_many_targets() -> String {
    format!("there are more than {MAX_TARGETS} targets: narrow them, or split the probe; where does not lessen them")
}

struct CallQueue {
    host: Arc<Host>,
    memory: RunMemory,
    timeout: Duration,
    state: Mutex<QueueState>,
    worker_ended: Notify,
}

#[derive(Default)]
struct QueueState {
    pending: VecDeque<BlockingCall>,
    /// The calls that wait for the same call of another run to end.
    waiting: Vec<BlockingCall>,
    /// The key, name and `is_listing` of each call that a worker is making.
    running: Vec<(String, String, bool)>,
    /// By key, since a pattern may match a path in two ways.
    targets: BTreeMap<String, Target>,
    workers: usize,
    /// The calls that were found stuck since an earlier run.
    stuck: usize,
    listed: usize,
    has_moved: bool,
    refusal: Option<String>,
    has_ended: bool,
}

/// Stops the workers and frees the results, also if the run is cancelled. A stuck worker keeps the queue for ever.
struct EndOfRun<'a>(&'a CallQueue);

impl Drop for EndOfRun<'_> {
    fn drop(&mut self) {
        *self.0.lock() = QueueState::ended();
    }
}

impl CallQueue {
    fn lock(&self) -> MutexGuard<'_, QueueState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Starts the workers that are needed, and returns whether there is anything left to wait for.
    fn supervise(self: &Arc<Self>, has_waited: bool) -> bool {
        let mut state = self.lock();
        let is_held =
            |call: &BlockingCall| self.host.in_flight.began(&call.key).is_some_and(|it| it.elapsed() < self.timeout);
        let (held, free): (Vec<_>, Vec<_>) = std::mem::take(&mut state.waiting).into_iter().partition(is_held);
        state.waiting = held;
        for call in free {
            state.pending.push_front(call);
        }

        let has_stalled = has_waited && !std::mem::take(&mut state.has_moved);
        // Doubling gets past many mounts of one dead server in a few steps. A worker that is not needed ends at once.
        let wanted = if has_stalled { state.workers.max(1) } else { usize::from(state.workers == 0) };
        let room = STUCK_LIMIT.saturating_sub(state.held());
        for _ in 0..wanted.min(room).min(state.pending.len()) {
            state.workers += 1;
            let queue = Arc::clone(self);
            tokio::task::spawn_blocking(move || queue.work());
        }
        state.refusal.is_none() && (state.workers > 0 || !state.waiting.is_empty())
    }

    fn work(&self) {
        let mut state = self.lock();
        while state.refusal.is_none()
            && state.stuck + state.waiting.len() < STUCK_LIMIT
            && let Some(call) = state.pending.pop_front()
        {
            state.has_moved = true;
            let guard = match self.host.in_flight.begin(&call.key) {
                Ok(guard) => guard,
                Err(began) if began.elapsed() < self.timeout => {
                    state.waiting.push(call);
                    continue;
                }
                Err(_) => {
                    state.stuck += 1;
                    state.add(call.key, call.name, call.is_listing, Err(self.no_answer()));
                    continue;
                }
            };
            let BlockingCall { name, key, is_listing, work } = call;
            state.running.push((key.clone(), name.clone(), is_listing));
            drop(state);
            let started = Instant::now();
            let result = work(&self.host.root);
            drop(guard);
            state = self.lock();
            if state.has_ended {
                return;
            }
            state.running.retain(|(running, ..)| *running != key);
            match result {
                Ok(CallResult::Observed(mut observation)) => {
                    observation.complete(Some(&name), started.elapsed());
                    let kept = self.memory.add(observation.memory_bytes()).map(|()| observation);
                    state.add(key, name, false, kept);
                }
                Ok(CallResult::Listed(calls)) => state.enqueue(calls),
                Ok(CallResult::Gone) => {}
                Ok(CallResult::Refused(cause)) => state.refusal = Some(cause),
                Err(error) => state.add(key, name, is_listing, Err(error)),
            }
        }
        state.workers = state.workers.saturating_sub(1);
        self.worker_ended.notify_one();
    }

    fn no_answer(&self) -> ProbeError {
        ProbeError::Unreachable(format!("no answer within {}s", self.timeout.as_secs()))
    }

    /// Gives each call that has not ended a result. Only one that has had half of the time is blamed for that.
    fn finish(&self) -> Result<Vec<Target>, ProbeError> {
        let mut state = std::mem::replace(&mut *self.lock(), QueueState::ended());
        let not_reached = ProbeError::CannotObserve(if state.held() >= STUCK_LIMIT {
            format!("not looked at, since {STUCK_LIMIT} other targets hang")
        } else {
            "not reached in time: raise timeoutSeconds, or narrow the targets".into()
        });
        let unmade = std::mem::take(&mut state.waiting).into_iter().chain(std::mem::take(&mut state.pending));
        let unmade = unmade.map(|call| (call.key, call.name, call.is_listing));
        for (key, name, is_listing) in std::mem::take(&mut state.running).into_iter().chain(unmade) {
            let hangs = self.host.in_flight.began(&key).is_some_and(|began| began.elapsed() >= self.timeout / 2);
            state.add(key, name, is_listing, Err(if hangs { self.no_answer() } else { not_reached.clone() }));
        }
        if let Some(cause) = state.refusal {
            return Err(ProbeError::CannotObserve(cause));
        }
        let mut targets: Vec<_> = state.targets.into_values().collect();
        targets.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(targets)
    }
}

impl QueueState {
    fn ended() -> Self {
        Self { has_ended: true, ..Self::default() }
    }

    /// The threads, of this run or another, that are busy with its targets.
    fn held(&self) -> usize {
        self.stuck + self.waiting.len() + self.workers
    }

    fn add(&mut self, key: String, name: String, is_unlisted: bool, result: Result<Observation, ProbeError>) {
        self.targets.insert(key, Target { name, result, is_unlisted });
        if self.targets.len() > MAX_TARGETS {
            self.refusal.get_or_insert_with(too_many_targets);
        }
    }

    fn enqueue(&mut self, calls: Vec<BlockingCall>) {
        self.listed += calls.len();
        if self.listed > CALL_LIMIT {
            self.refusal = Some(format!("the pattern leads to more than {CALL_LIMIT} paths: narrow it"));
        } else {
            self.pending.extend(calls);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::RwLock;
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use serde_json::json;

    use super::*;
    use crate::testing::policy;

    /// Targets of which the first `hung` do not answer while `gate` is held. It counts the calls to those.
    #[derive(Default)]
    struct Disks {
        gate: RwLock<()>,
        hung_calls: AtomicUsize,
    }

    async fn results(run: &RunContext, disks: &Arc<Disks>, count: usize, hung: usize) -> Result<String, ProbeError> {
        let call = |index: usize| {
            let disks = Arc::clone(disks);
            let work = Box::new(move |_: &HostRoot| {
                if index < hung {
                    disks.hung_calls.fetch_add(1, SeqCst);
                    drop(disks.gate.read());
                }
                let (summary, absent) = (String::new(), Vec::new());
                Ok(CallResult::Observed(Observation { fields: json!({}), passes: true, summary, absent }))
            });
            BlockingCall { name: format!("{index:04}"), key: index.to_string(), is_listing: false, work }
        };
        let calls = (0..count).map(call).collect();
        let work = Box::new(|_: &HostRoot| Ok(CallResult::Listed(calls)));
        let first = BlockingCall { name: "all".into(), key: "all".into(), is_listing: true, work };
        let letter = |target: &Target| match target.result {
            Ok(_) => '.',
            Err(ProbeError::Unreachable(_)) => 'H',
            Err(_) => '?',
        };
        Ok(observe_all(first, run).await?.iter().map(letter).collect())
    }

    fn context() -> RunContext {
        let policy = policy("p", json!({"probes": [{"name": "a", "file": {"glob": "/*"}, "timeoutSeconds": 4}]}));
        let host = Arc::new(Host::new("/".as_ref(), "n", false).unwrap());
        RunContext::new(host, Arc::clone(&policy.probes[0]), String::new())
    }

    #[tokio::test]
    #[expect(clippy::await_holding_lock, clippy::readonly_write_lock, reason = "the lock makes the calls hang")]
    async fn a_hung_target_is_called_once_by_all_runs_and_hides_no_other() {
        let (run, disks) = (context(), Arc::new(Disks::default()));
        let gate = disks.gate.write().unwrap();
        let expected = Ok(format!("HHH{}", ".".repeat(47)));
        let at_once = tokio::join!(results(&run, &disks, 50, 3), results(&run, &disks, 50, 3));
        assert_eq!(at_once, (expected.clone(), expected.clone()));
        assert_eq!(results(&run, &disks, 50, 3).await, expected);
        assert_eq!(disks.hung_calls.load(SeqCst), 3);
        drop(gate);
        while ["0", "1", "2"].iter().any(|key| run.host.in_flight.began(key).is_some()) {
            tokio::task::yield_now().await;
        }
        assert_eq!(results(&run, &disks, 50, 3).await, Ok(".".repeat(50)));
    }

    #[tokio::test]
    #[expect(clippy::await_holding_lock, reason = "the lock is what makes the calls hang")]
    async fn when_every_target_hangs_the_threads_are_limited() {
        let (run, disks) = (context(), Arc::new(Disks::default()));
        let _gate = disks.gate.write().unwrap();
        for _ in 0..2 {
            let expected = "H".repeat(STUCK_LIMIT) + &"?".repeat(500 - STUCK_LIMIT);
            assert_eq!(results(&run, &disks, 500, 500).await, Ok(expected));
        }
        assert_eq!(disks.hung_calls.load(SeqCst), STUCK_LIMIT);
    }

    #[tokio::test]
    async fn too_many_targets_are_an_error() {
        let (run, disks) = (context(), Arc::new(Disks::default()));
        assert_eq!(results(&run, &disks, MAX_TARGETS, 0).await, Ok(".".repeat(MAX_TARGETS)));
        assert_eq!(results(&run, &disks, MAX_TARGETS + 1, 0).await, Err(ProbeError::CannotObserve(too_many_targets())));
    }
}
