//! The thread that follows one source.
//!
//! A source's shared reader starts a dedicated one for each policy that takes more than its [`TimeShare`], and passes
//! that policy's subscriptions on to it from then on.
//!
//! Probes at the same position in the source form a `group`, and each `member` searches the batches that the group reads.
//! `share` bounds the time that one policy can take from others.

pub mod group;
pub mod member;
pub mod share;

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::mpsc::{self, TryRecvError};
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, eventfd};

use self::group::CursorGroup;
use self::share::TimeShare;
use super::context::LogContext;
use super::source::batch::Batch;
use super::source::watcher::FileWatcher;
use super::subscription::{HEARTBEAT_INTERVAL, LogSubscription};

/// The nice value of a dedicated reader, so that it does not compete with the rest of the agent on a busy node.
const DEDICATED_NICENESS: i32 = 10;
/// The pause after a pass that read something, so that a busy log is read in batches instead of waking the thread for
/// each line.
const BATCHING_PAUSE: Duration = Duration::from_millis(2);

/// A handle to a reader thread. The thread ends when this is dropped.
pub struct ReaderThread {
    // Declared, and so dropped, before `waker`: the woken thread must find the channel already closed.
    updates: mpsc::Sender<Vec<Arc<LogSubscription>>>,
    waker: EventFdWaker,
}

/// An eventfd that interrupts the thread's `poll`. Dropping it wakes the thread too.
struct EventFdWaker(Arc<OwnedFd>);

impl EventFdWaker {
    fn wake_thread(&self) {
        let _ = rustix::io::write(&self.0, &1_u64.to_ne_bytes());
    }
}

impl Drop for EventFdWaker {
    fn drop(&mut self) {
        self.wake_thread();
    }
}

impl ReaderThread {
    /// Makes `readers` have one thread for each key of `wanted`, which reads for that key's subscriptions.
    pub fn assign(
        readers: &mut BTreeMap<String, Self>,
        wanted: BTreeMap<String, Vec<Arc<LogSubscription>>>,
        context: &Arc<LogContext>,
        share: fn() -> TimeShare,
    ) {
        let mut earlier = std::mem::take(readers);
        for (key, subscriptions) in wanted {
            match earlier.remove(&key).map_or_else(|| Self::start(Arc::clone(context), share()), Ok) {
                Ok(reader) => {
                    let _ = reader.updates.send(subscriptions);
                    reader.waker.wake_thread();
                    readers.insert(key, reader);
                }
                Err(error) => {
                    let cause = format!("cannot start a reader: {error}; raise the agent's resource limits");
                    for subscription in subscriptions {
                        subscription.set_refusal(Some(cause.clone()));
                    }
                }
            }
        }
    }

    fn start(context: Arc<LogContext>, share: TimeShare) -> io::Result<Self> {
        let waker = Arc::new(eventfd(0, EventfdFlags::NONBLOCK | EventfdFlags::CLOEXEC)?);
        let ((updates, receiver), thread_waker) = (mpsc::channel(), Arc::clone(&waker));
        std::thread::Builder::new().name("log-reader".into()).spawn(move || {
            if let TimeShare::Dedicated { .. } = share {
                // On Linux this applies to the calling thread alone.
                let _ = rustix::process::setpriority_process(None, DEDICATED_NICENESS);
            }
            let (subscriptions, groups, dedicated) = Default::default();
            ReaderState { context, share, subscriptions, groups, dedicated }.run(&receiver, &thread_waker);
        })?;
        Ok(Self { updates, waker: EventFdWaker(waker) })
    }
}

struct ReaderState {
    context: Arc<LogContext>,
    share: TimeShare,
    /// All that this reader was given, including those that it has passed on.
    subscriptions: Vec<Arc<LogSubscription>>,
    groups: Vec<CursorGroup>,
    /// The readers of costly policies, by the policy's UID.
    dedicated: BTreeMap<String, ReaderThread>,
}

impl ReaderState {
    fn run(mut self, updates: &mpsc::Receiver<Vec<Arc<LogSubscription>>>, waker: &OwnedFd) {
        let (mut batch, watcher) = (Batch::default(), FileWatcher::new());
        let (mut heartbeat_at, mut has_read) = (Instant::now() + HEARTBEAT_INTERVAL, false);
        loop {
            let _ = rustix::io::read(waker, &mut [0; 8]);
            loop {
                match updates.try_recv() {
                    Ok(subscriptions) => {
                        self.subscriptions = subscriptions;
                        self.distribute(&[]);
                    }
                    Err(TryRecvError::Empty) => break,
                    Err(TryRecvError::Disconnected) => return,
                }
            }
            // Each group reads one batch per pass, so that a long lookback delays no probe that has caught up.
            let (mut busy, mut has_backlog) = (false, false);
            for group in &mut self.groups {
                busy |= group.step(&mut batch, &watcher, &mut self.share);
                has_read |= !batch.text.is_empty();
                has_backlog |= batch.suggests_backlog();
            }
            self.move_costly_policies();
            if has_backlog {
                self.share.not_caught_up();
            } else {
                self.share.caught_up();
            }
            CursorGroup::merge(&mut self.groups);
            if Instant::now() >= heartbeat_at {
                heartbeat_at = Instant::now() + HEARTBEAT_INTERVAL;
                self.groups.iter().for_each(CursorGroup::send_heartbeat);
            }
            if !busy {
                if std::mem::take(&mut has_read) {
                    std::thread::sleep(BATCHING_PAUSE);
                }
                let (groups, until_heartbeat) = (&self.groups, heartbeat_at.saturating_duration_since(Instant::now()));
                let timeout = groups.iter().filter_map(CursorGroup::retry_in).fold(until_heartbeat, Duration::min);
                watcher.wait(groups.iter().filter_map(CursorGroup::descriptor).chain([waker.as_fd()]), timeout);
            }
        }
    }

    fn move_costly_policies(&mut self) {
        let costly = self.share.take_exhausted();
        for subscription in self.subscriptions.iter().filter(|subscription| costly.contains(&subscription.policy_uid)) {
            tracing::debug!(probe = subscription.key, "moving a costly log probe to a reader of its policy's own");
            subscription.release();
        }
        if !costly.is_empty() {
            self.distribute(&costly);
        }
    }

    /// Gives each subscription to a group of this reader or, if its policy is or was costly, to a dedicated reader.
    fn distribute(&mut self, newly_costly: &[String]) {
        self.share.set_subscriptions(&self.subscriptions);
        self.groups.retain_mut(CursorGroup::remove_released);
        let (mut new, mut passed_on) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for subscription in &self.subscriptions {
            let policy = &subscription.policy_uid;
            if newly_costly.contains(policy) || self.dedicated.contains_key(policy) {
                passed_on.entry(policy.clone()).or_default().push(Arc::clone(subscription));
            } else if !self.groups.iter().any(|group| group.contains(subscription)) {
                new.push(Arc::clone(subscription));
            }
        }
        self.groups.extend(CursorGroup::partition(&self.context, new));
        ReaderThread::assign(&mut self.dedicated, passed_on, &self.context, TimeShare::dedicated);
    }
}
