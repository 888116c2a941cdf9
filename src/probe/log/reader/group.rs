//! Reads a source for a group of probes that are at the same position in it, and so share one cursor and one search.
//!
//! A probe that is added later has its own lookback to read. It gets a group of its own, which is merged with the
//! others once it has caught up.

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

use super::member::{BatchInput, GroupMember};
use super::share::TimeShare;
use crate::api::probe::log::LogSource;
use crate::probe::log::context::LogContext;
use crate::probe::log::search::matcher::Matcher;
use crate::probe::log::search::meter::SearchMeter;
use crate::probe::log::search::scan::Scanner;
use crate::probe::log::search::subject::SubjectLookup;
use crate::probe::log::source::batch::Batch;
use crate::probe::log::source::cursor::{Cursor, StartPosition};
use crate::probe::log::source::watcher::FileWatcher;
use crate::probe::log::source::{file, journal, kernel};
use crate::probe::log::state::checkpoint::source_key;
use crate::probe::log::subscription::{LogSubscription, SourceStatus};

const FIRST_RETRY: Duration = Duration::from_millis(100);

/// One cursor, and the probes that read through it.
pub struct CursorGroup {
    context: Arc<LogContext>,
    cursor: Box<dyn Cursor>,
    /// Lines from before this time, in milliseconds since boot, do not count. `None` once the group has caught up.
    since: Option<u64>,
    /// `None` while the group is catching up.
    status: Option<SourceStatus>,
    retry_in: Option<Duration>,
    members: Vec<GroupMember>,
    scanner: Scanner,
}

impl CursorGroup {
    /// Takes these subscriptions over, and makes one group for each distinct starting position among them.
    pub fn partition(context: &Arc<LogContext>, subscriptions: Vec<Arc<LogSubscription>>) -> Vec<Self> {
        let mut starts = Vec::<(_, Vec<_>)>::new();
        for subscription in subscriptions {
            // Claimed under the checkpoint's lock, so that an earlier reader commits nothing after this position.
            let checkpoint = context.store.checkpoint();
            let start = checkpoint.probes.get(&subscription.key).map(|entry| (entry.position.clone(), entry.since));
            let Some((start, claim)) = start.zip(subscription.claim()) else { continue };
            drop(checkpoint);
            match Matcher::new(&subscription.settings) {
                Ok(matcher) => {
                    let member = GroupMember::new(subscription, claim, matcher);
                    match starts.iter_mut().find(|(other, _)| *other == start) {
                        Some((_, members)) => members.push(member),
                        None => starts.push((start, vec![member])),
                    }
                }
                Err(cause) => subscription.set_refusal(Some(format!("a pattern {cause}"))),
            }
        }
        let group = |((position, since), members): ((_, Option<u64>), Vec<GroupMember>)| {
            let lookback = Duration::from_millis(context.now().saturating_sub(since.unwrap_or(0)));
            let LogSubscription { settings, lookback: asked_for, .. } = &*members.first()?.subscription;
            let lookback = if settings.source == LogSource::File { lookback.min(*asked_for) } else { lookback };
            let (start, root) = (StartPosition { position, lookback }, context.host.root.clone());
            let cursor: Box<dyn Cursor> = match settings.source {
                LogSource::Kernel => Box::new(kernel::KernelCursor::new(root, &start)),
                LogSource::Journal => {
                    Box::new(journal::JournalCursor::new(root, settings.path.as_deref(), &context.boot_id, start))
                }
                LogSource::File => Box::new(file::FileCursor::new(root, settings.path.as_deref()?, start)),
            };
            let scanner = scanner_for(&members);
            Some(Self { context: Arc::clone(context), cursor, since, status: None, retry_in: None, members, scanner })
        };
        starts.into_iter().filter_map(group).collect()
    }

    /// Merges the groups that have caught up and are at the same position.
    pub fn merge(groups: &mut Vec<Self>) {
        for later in (1..groups.len()).rev() {
            let is_at_same_position = |other: &Self| {
                let both = [other, &groups[later]];
                both.iter().all(|group| group.status == Some(Ok(())))
                    && other.cursor.position() == both[1].cursor.position()
            };
            if let Some(earlier) = groups[..later].iter().position(is_at_same_position) {
                let Self { members, .. } = groups.remove(later);
                groups[earlier].members.extend(members);
                groups[earlier].scanner = scanner_for(&groups[earlier].members);
            }
        }
    }

    /// Reads, searches and commits one batch. Returns whether there may be more to read.
    pub fn step(&mut self, batch: &mut Batch, watcher: &FileWatcher, share: &mut TimeShare) -> bool {
        batch.clear();
        let read = self.cursor.read(batch, watcher);
        let status = match &read {
            Ok(true) => self.status.clone().filter(Result::is_ok),
            Ok(false) => Some(Ok(())),
            Err(cause) => Some(Err(cause.clone())),
        };
        self.retry_in = read.is_err().then(|| self.retry_in.map_or(FIRST_RETRY, |wait| wait.saturating_mul(2)));
        // The status is unset before a backlog's matches are committed and set again afterwards, so that no probe
        // reports a result from a partly read backlog.
        if status.is_none() {
            self.set_status(None);
        }
        let lookups_changed = self.search(batch, share);
        self.since.take_if(|_| read == Ok(false));
        self.commit(status != self.status);
        self.set_status(status);
        if lookups_changed {
            self.send_heartbeat();
        }
        if let (Some(member), 1..) = (self.members.first(), batch.lost) {
            (self.context.on_loss)(&source_key(&member.subscription.settings), batch.lost);
        }
        read == Ok(true)
    }

    /// Returns whether a `nodeOnly` probe has become unable to look a device up, or able again. A member that is
    /// interrupted leaves the group, with its checkpoint still at the start of the batch.
    fn search(&mut self, batch: &Batch, share: &mut TimeShare) -> bool {
        let (candidates, subjects) = (self.scanner.candidates(batch), SubjectLookup::new(&self.context.host.root));
        let mut input = BatchInput { batch, candidates, now: self.context.now(), since: self.since, subjects };
        let (count, mut lookups_changed) = (self.members.len(), false);
        self.members.retain_mut(|member| {
            let (subscription, claim) = (Arc::clone(&member.subscription), member.claim());
            let (policy, could_look_up) = (&subscription.policy_uid, member.lookup_error.is_none());
            let mut may_continue =
                |used, steps| subscription.is_held_by(claim) && share.may_continue(policy, used, steps);
            let mut meter = SearchMeter::new(&mut may_continue);
            let (has_finished, used) = (member.search(&mut input, &mut meter).is_ok(), meter.used());
            share.add(policy, used);
            if !has_finished && member.is_current() {
                share.exhaust(policy);
            }
            lookups_changed |= could_look_up != member.lookup_error.is_none();
            has_finished
        });
        if self.members.len() < count {
            self.scanner = scanner_for(&self.members);
        }
        lookups_changed
    }

    /// Moves the batch's matches into the checkpoint, together with the new position.
    fn commit(&mut self, mut worth_saving: bool) {
        let position = self.cursor.position();
        let mut checkpoint = self.context.store.checkpoint();
        for member in self.members.iter_mut().filter(|member| member.is_current()) {
            if let Some(entry) = checkpoint.probes.get_mut(&member.subscription.key) {
                entry.position.clone_from(&position);
                entry.since = self.since;
                worth_saving |= member.commit(entry);
            }
        }
        drop(checkpoint);
        if worth_saving {
            self.context.store.save_soon();
        }
    }

    fn set_status(&mut self, status: Option<SourceStatus>) {
        if status != self.status {
            self.status = status;
            self.send_heartbeat();
        }
    }

    /// Repeats the source's status to every subscription, which shows that the reader is not stuck.
    pub fn send_heartbeat(&self) {
        for member in self.members.iter().filter(|member| member.is_current()) {
            let status = self.status.clone().map(|status| status.and(member.lookup_error.clone().map_or(Ok(()), Err)));
            member.subscription.set_status(status);
        }
    }

    /// Removes the probes that this reader no longer reads for. Returns whether any probe is left.
    pub fn remove_released(&mut self) -> bool {
        if !self.members.iter().all(GroupMember::is_current) {
            self.members.retain(GroupMember::is_current);
            self.scanner = scanner_for(&self.members);
        }
        !self.members.is_empty()
    }

    pub fn contains(&self, subscription: &Arc<LogSubscription>) -> bool {
        self.members.iter().any(|member| Arc::ptr_eq(&member.subscription, subscription))
    }

    /// The delay before the next attempt while the source cannot be read. It doubles with each failure.
    pub fn retry_in(&self) -> Option<Duration> {
        self.retry_in
    }

    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.cursor.descriptor()
    }
}

fn scanner_for(members: &[GroupMember]) -> Scanner {
    Scanner::new(members.iter().map(|member| &member.matcher))
}
