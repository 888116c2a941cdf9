//! Keeps the reader threads and the checkpoint in step with the policies and the Node.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::Duration;

use serde_json::Value;
use tokio::task::JoinSet;

use super::admission::refusals;
use super::context::LogContext;
use super::lookback::lookback;
use super::reader::ReaderThread;
use super::reader::share::TimeShare;
use super::source::cursor::millis;
use super::state::checkpoint::{self, source_key};
use super::state::targets::TargetMemory;
use super::subscription::LogSubscription;
use crate::api::ProbeKind;
use crate::api::probe::log::LogSource;
use crate::policy::{Policies, Policy, Probe};
use crate::probe::host::Host;

/// Runs the log probes of one node, with one reader thread for each source.
pub struct LogManager {
    context: Arc<LogContext>,
    /// Keyed by [`reader_key`].
    readers: BTreeMap<String, ReaderThread>,
    subscriptions: Vec<Arc<LogSubscription>>,
    /// The one thread that parses costly patterns, to learn how much memory they need.
    measuring: JoinSet<()>,
}

impl LogManager {
    /// `on_loss` is called with a source and the number of lines that it lost before they were read.
    pub fn new(host: Arc<Host>, boot_id: String, uptime: Duration, on_loss: fn(&str, u64)) -> Self {
        Self::with_context(Arc::new(LogContext::new(host, boot_id, uptime, on_loss)))
    }

    pub fn with_context(context: Arc<LogContext>) -> Self {
        Self { context, readers: BTreeMap::new(), subscriptions: Vec::new(), measuring: JoinSet::new() }
    }

    /// Restores the positions and latches that the previous agent saved. From then on the state file is kept up to
    /// date, except in a dry run.
    pub fn load_checkpoint(&self, state_dir: &Path, node_name: &str, dry_run: bool) {
        let path = state_dir.join(format!("{}.logs.json", &node_name[..node_name.floor_char_boundary(240)]));
        self.context.store.load(path, &self.context.boot_id, !dry_run);
    }

    /// Writes the state file a last time.
    pub async fn close(&self) {
        self.context.store.close().await;
    }

    /// Clears every latch and remembered target if the Node has a new ack annotation or a new UID.
    pub fn update_node(&self, node: &Value) {
        if self.context.store.update_node(node) {
            self.subscriptions.iter().for_each(|subscription| subscription.notify());
        }
    }

    /// Clears the matches of one probe so far, as after a repair's step. Its position is kept.
    pub fn clear_latch(&self, policy: &Policy, probe: &str) {
        if let Some(entry) = self.context.store.checkpoint().probes.get_mut(&checkpoint::key(&policy.uid, probe)) {
            entry.matches.clear();
        }
        self.context.store.save_soon();
        self.subscriptions.iter().for_each(|subscription| subscription.notify());
    }

    /// Drops the checkpoints of probes that no longer exist. An invalid policy may yet be fixed, so all of its
    /// checkpoints are kept.
    pub fn prune_checkpoints(&self, policies: &Policies) {
        let probes = policies.values().flat_map(|policy| policy.probes.iter().map(move |probe| (policy, probe)));
        let existing: BTreeSet<_> =
            probes.map(|(policy, probe)| checkpoint::key(&policy.uid, &probe.spec.name)).collect();
        let invalid: Vec<_> = policies
            .values()
            .filter(|policy| !policy.is_valid())
            .map(|policy| checkpoint::key(&policy.uid, ""))
            .collect();
        let is_kept = |key: &String| existing.contains(key) || invalid.iter().any(|prefix| key.starts_with(prefix));
        let mut checkpoint = self.context.store.checkpoint();
        checkpoint.probes.retain(|key, _| is_kept(key));
        checkpoint.targets.retain(|key, _| is_kept(key));
    }

    /// Restores the latches that the Node's conditions show and the state file lacks. The file cannot be relied on
    /// alone, because the latched fault may be in the very disk that holds it.
    pub fn restore_latches(&self, policy: &Policy, latched: &[(&Probe, String)]) {
        for (probe, message) in latched {
            self.context.store.checkpoint().restore_latch(checkpoint::key(&policy.uid, &probe.spec.name), message);
        }
    }

    /// Returns `None` for a probe that remembers no targets.
    pub fn target_memory(&self, policy: &Policy, probe: &Probe) -> Option<TargetMemory> {
        TargetMemory::new(Arc::clone(&self.context.store), policy, probe)
    }

    /// Returns `None` for a probe of another kind. The subscription gets no updates until it is passed to
    /// [`Self::set_subscriptions`].
    pub fn subscribe(&self, policy: &Policy, probe: &Probe) -> Option<Arc<LogSubscription>> {
        let ProbeKind::Log(settings) = probe.spec.kind.clone() else { return None };
        // A file's lines may have no timestamps, so its existing lines are read only if the probe sets lookbackSeconds.
        let lookback = match (settings.source, settings.lookback_seconds) {
            (LogSource::File, None) => Duration::ZERO,
            _ => lookback(&settings),
        };
        Some(Arc::new(LogSubscription::new(
            Arc::clone(&self.context),
            (&policy.uid, &probe.spec.name),
            (settings, probe.pattern_memory),
            lookback,
            policy.references_probe(&probe.spec.name),
        )))
    }

    /// Replaces the active subscriptions, starting and stopping reader threads to match.
    pub fn set_subscriptions(&mut self, subscriptions: Vec<Arc<LogSubscription>>) {
        let mut by_source = BTreeMap::<_, Vec<_>>::new();
        let (now, mut checkpoint) = (self.context.now(), self.context.store.checkpoint());
        // Cancel under the checkpoint's lock, so that a reader commits nothing more for a subscription once its
        // replacement may start.
        self.subscriptions
            .iter()
            .filter(|subscription| !subscription.is_among(&subscriptions))
            .for_each(|subscription| subscription.cancel());
        let memory: Vec<_> = subscriptions
            .iter()
            .filter_map(|probe| Some((probe.policy_uid.as_str(), *probe.pattern_memory.get()?)))
            .collect();
        let mut unmeasured = Vec::new();
        let refusals = refusals(&memory);
        for subscription in &subscriptions {
            checkpoint.register(
                &subscription.key,
                &source_key(&subscription.settings),
                now.saturating_sub(millis(subscription.lookback)),
            );
            let refusal = refusals.iter().find(|(policy, _)| *policy == subscription.policy_uid);
            subscription.set_refusal(refusal.map(|(_, cause)| cause.clone()));
            match refusal {
                Some(_) => {}
                None if subscription.pattern_memory.get().is_none() => unmeasured.push(Arc::downgrade(subscription)),
                None => by_source.entry(reader_key(subscription)).or_default().push(Arc::clone(subscription)),
            }
        }
        drop(checkpoint);
        ReaderThread::assign(&mut self.readers, by_source, &self.context, TimeShare::shared);
        self.subscriptions = subscriptions;
        if self.measuring.is_empty() && !unmeasured.is_empty() {
            self.measuring.spawn_blocking(move || {
                unmeasured.iter().filter_map(Weak::upgrade).for_each(|subscription| _ = subscription.measure_patterns())
            });
        }
    }

    /// Waits until costly patterns have been measured, and starts their probes if they fit. Safe to cancel.
    pub async fn admit_measured(&mut self) {
        if self.measuring.join_next().await.is_none() {
            std::future::pending::<()>().await;
        }
        self.set_subscriptions(self.subscriptions.clone());
    }
}

/// Probes share the reader of their source. A reader compiles their patterns, so a policy's costly ones get another.
fn reader_key(subscription: &LogSubscription) -> String {
    let policy = if subscription.is_costly { subscription.policy_uid.as_str() } else { "" };
    format!("{} {policy}", source_key(&subscription.settings))
}
