//! Finds the policy whose conditions the server refuses, as an admission rule may, so that the others keep theirs.
//!
//! The agent writes all policies in one patch. When that is refused, every policy in it is suspect. Suspects are then
//! added back one write at a time, and one that is refused again waits for its next try.
//!
//! A refusal that lasts gets an Event, and a note in the agent's record on the Node, from which the controller copies it
//! to the policy's status. The server may refuse the notes too, so they are tried like any other suspect.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::cluster::{CallError, wait_after_refusals};
use crate::condition::update::ORPHANS;
use crate::policy::Policies;
use crate::snapshot::{ConditionRecord, NodeSnapshot, PolicyRecord, Stored, short_uid};
use crate::telemetry::events::NodeEvent;
use crate::text::{DETAIL_LIMIT, Text, one_line};

/// Stands for the notes in a list of policy names. No policy can have this name.
pub const NOTES: &str = "/notes";
/// A refusal is reported once it has lasted this long, so that a passing fault of the server is not blamed on a policy.
const REPORT_AFTER: Duration = Duration::from_secs(1);
/// The server's message may differ each time, and another writer may remove the note.
const NOTE_SPACING: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Refusals {
    suspects: BTreeMap<String, Suspect>,
    /// While nothing can be written, the cause is more likely the agent's rights than any policy.
    all_suspect: bool,
}

#[derive(Default)]
struct Suspect {
    retry_at: Duration,
    refusals: u32,
    first_refused_at: Duration,
    /// The server's latest message, once the refusal has lasted.
    cause: Option<Text>,
    has_event: bool,
    next_note_at: Duration,
}

impl Refusals {
    /// The suspect to include in the next write, and those to leave out. `policies` are those that have conditions here.
    pub fn select(&mut self, policies: &[&str], node: &NodeSnapshot, now: Duration) -> (Option<String>, Vec<String>) {
        self.suspects.retain(|name, _| policies.contains(&name.as_str()) || name == NOTES);
        if self.unwritten_notes(node, now).next().is_some() {
            self.suspects.entry(NOTES.into()).or_default();
        } else {
            self.suspects.remove(NOTES);
        }
        self.all_suspect = policies.iter().all(|policy| self.suspects.contains_key(*policy));
        let due = self.suspects.iter().filter(|(_, suspect)| self.all_suspect || suspect.retry_at <= now);
        let on_trial =
            due.min_by_key(|(_, suspect)| (suspect.refusals.min(1), suspect.retry_at)).map(|(name, _)| name.clone());
        let left_out = self.suspects.keys().filter(|name| Some(*name) != on_trial.as_ref()).cloned().collect();
        (on_trial, left_out)
    }

    /// Each refused policy whose note on `node` is missing or outdated, with the note that it should have.
    fn unwritten_notes(&self, node: &NodeSnapshot, now: Duration) -> impl Iterator<Item = (&str, &Text)> {
        let due = self.suspects.iter().filter(move |(name, suspect)| *name != ORPHANS && suspect.next_note_at <= now);
        due.filter_map(|(name, suspect)| Some((name.as_str(), suspect.cause.as_ref()?))).filter(|(name, cause)| {
            node.condition_record().policies.get(*name).and_then(|entry| entry.refused.as_ref()) != Some(cause)
        })
    }

    /// A copy of `node` with the notes, and with no other change that the server could refuse. A policy's next accepted
    /// write replaces its entry, and so removes its note.
    pub fn with_notes(&self, node: &NodeSnapshot, policies: &Policies, boot_id: &str, now: Duration) -> NodeSnapshot {
        let mut record = match &node.condition_annotation {
            Stored::Valid(record) => ConditionRecord::clone(record),
            _ => node.new_condition_record(boot_id),
        };
        for (name, cause) in self.unwritten_notes(node, now) {
            let uid = policies.get(name).map_or("", |policy| short_uid(&policy.uid)).into();
            let entry = record.entries_mut().entry(name.into()).or_insert(PolicyRecord { uid, ..Default::default() });
            entry.refused = Some(Text::clone(cause));
        }
        NodeSnapshot { condition_annotation: record.stored(), ..node.clone() }
    }

    pub fn next_retry(&self, now: Duration) -> Option<Duration> {
        self.suspects.values().map(|suspect| suspect.retry_at).filter(|at| *at > now).min()
    }

    pub fn notes_accepted(&mut self, now: Duration) {
        self.suspects.remove(NOTES);
        for suspect in self.suspects.values_mut().filter(|suspect| suspect.cause.is_some()) {
            suspect.next_note_at = now + NOTE_SPACING;
        }
    }

    pub fn accepted(&mut self, policy: &str) {
        if self.suspects.remove(policy).is_some() && std::mem::take(&mut self.all_suspect) {
            for suspect in self.suspects.values_mut() {
                *suspect = Suspect { has_event: suspect.has_event, ..Suspect::default() };
            }
        }
    }

    /// Notes that a write for the `included` policies was refused. Returns an Event once `on_trial` has been for a while.
    pub fn refused(
        &mut self,
        included: &[String],
        on_trial: Option<&str>,
        error: &CallError,
        now: Duration,
    ) -> Option<NodeEvent> {
        let Some((policy, suspect)) = on_trial.and_then(|policy| Some((policy, self.suspects.get_mut(policy)?))) else {
            self.suspects.extend(included.iter().map(|policy| (policy.clone(), Suspect::default())));
            return None;
        };
        if suspect.refusals == 0 {
            suspect.first_refused_at = now;
        }
        suspect.refusals += 1;
        suspect.retry_at = now + wait_after_refusals(suspect.refusals);
        if policy == NOTES || now < suspect.first_refused_at + REPORT_AFTER {
            return None;
        }
        // Without the Node's name, the records of a fleet stay equal, and share their memory in the controller.
        let cause = error.to_string();
        let cause = cause.split_once("\" is forbidden: ").map_or(cause.as_str(), |(_, cause)| cause);
        suspect.cause = Some(one_line(cause, DETAIL_LIMIT).into());
        let message = match policy {
            ORPHANS => format!("the conditions that no policy wants cannot be removed: {error}"),
            _ => format!("the conditions of policy {policy} cannot be written: {error}"),
        };
        let is_first = !std::mem::replace(&mut suspect.has_event, true);
        is_first.then(|| NodeEvent { warning: true, reason: "ConditionsRefused".into(), message })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{node, policies, policy};

    /// Writes twice a second for a minute, as long as there is a suspect to try. The server takes what `accepts` does, and
    /// words each refusal differently. Returns the Node, the writes that it took, and the Events.
    fn write_for_a_minute(
        refusals: &mut Refusals,
        names: &[&str],
        accepts: impl Fn(&str) -> bool,
    ) -> (NodeSnapshot, Vec<String>, Vec<String>) {
        let policies = policies(names.iter().map(|name| policy(name, json!({}))));
        let (mut node, mut accepted, mut events) = (node(), Vec::new(), Vec::new());
        let error = |now| CallError::Answer { code: 403, message: format!("nodes \"n\" is forbidden: no, at {now:?}") };
        let all: Vec<_> = names.iter().map(ToString::to_string).collect();
        refusals.refused(&all, None, &error(Duration::ZERO), Duration::ZERO);
        for now in (0..120).map(|step| Duration::from_millis(500) * step) {
            let (Some(on_trial), _) = refusals.select(names, &node, now) else { continue };
            if !accepts(&on_trial) {
                events.extend(refusals.refused(&[], Some(&on_trial), &error(now), now).map(|event| event.message));
                continue;
            }
            if on_trial == NOTES {
                node = refusals.with_notes(&node, &policies, "boot", now);
                refusals.notes_accepted(now);
            } else {
                refusals.accepted(&on_trial);
            }
            accepted.push(on_trial);
        }
        (node, accepted, events)
    }

    #[test]
    fn a_refused_policy_gets_one_event_and_one_note_whether_or_not_it_is_alone() {
        for (names, writes) in [(&["bad"][..], &[NOTES][..]), (&["bad", "good"], &["good", NOTES])] {
            let (node, accepted, events) = write_for_a_minute(&mut Refusals::default(), names, |name| name != "bad");
            assert_eq!(accepted, writes);
            assert!(matches!(&events[..], [event] if event.contains("policy bad")), "{events:?}");
            let notes: Vec<_> = node.condition_record().policies.iter().collect();
            assert!(matches!(notes[..], [(name, entry)]
                if **name == *"bad" && entry.types.is_empty() && entry.refused.as_ref().unwrap().starts_with("no, at")));
        }
    }

    #[test]
    fn a_refused_note_holds_up_no_policy() {
        let (mut refusals, names) = (Refusals::default(), ["bad", "good"]);
        let (node, _, events) = write_for_a_minute(&mut refusals, &names, |name| name == "good");
        assert_eq!(events.len(), 1);
        assert_eq!(refusals.select(&names, &node, Duration::from_secs(60)), (None, vec![NOTES.into(), "bad".into()]));
    }

    #[test]
    fn after_a_loss_of_rights_no_policy_has_to_wait() {
        let (mut refusals, names) = (Refusals::default(), ["a", "b", "c"]);
        let (node, _, events) = write_for_a_minute(&mut refusals, &names, |_| false);
        assert_eq!(events.len(), names.len());
        let now = Duration::from_secs(60);
        while let (Some(on_trial), _) = refusals.select(&names, &node, now) {
            if on_trial == NOTES { refusals.notes_accepted(now) } else { refusals.accepted(&on_trial) }
        }
        assert_eq!(refusals.select(&names, &node, now), (None, Vec::new()));
    }
}
