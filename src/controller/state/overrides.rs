//! Follows the annotations with which people override nodepulse on a node: when silences end, and the Events for
//! them, holds and exemptions.

use crate::api::annotations::EXEMPT;
use crate::deadlines::Deadlines;
use crate::policy::Policies;
use crate::policy::scope::exempt_mistake;
use crate::snapshot::{HOLD_ANNOTATION, NodeSnapshot, SILENCES_ANNOTATION, Silence, Stored};
use crate::telemetry::events::NodeEvent;
use crate::text::{MESSAGE_LIMIT, Text, one_line};
use crate::time::{Timestamp, rfc3339, since_epoch};

/// When each node's first silence ends, by the wall clock.
#[derive(Default)]
pub struct SilenceEnds(Deadlines);

impl SilenceEnds {
    /// `node` is `None` once the Node is deleted.
    pub fn node_changed(&mut self, name: &Text, node: Option<&NodeSnapshot>) {
        let first = node.and_then(|node| node.silences().iter().map(|silence| silence.until).min());
        self.0.set(name, first.map(since_epoch));
    }

    pub fn due(&self, now: Timestamp) -> impl Iterator<Item = &Text> {
        self.0.due(since_epoch(now))
    }
}

/// The Events for what has changed in these annotations from one version of a Node to the next.
pub fn events(policies: &Policies, before: &NodeSnapshot, after: &NodeSnapshot) -> Vec<NodeEvent> {
    let has_changed = |key| before.annotation(key) != after.annotation(key);
    let mut events = Vec::new();
    let mut add = |warning, reason: &str, message: String| {
        events.push(NodeEvent { warning, reason: reason.into(), message: one_line(&message, MESSAGE_LIMIT) });
    };
    if let Some(mistake) = has_changed(EXEMPT).then(|| exempt_mistake(policies, after)).flatten() {
        add(true, "ExemptionUnknown", mistake);
    }
    match after.hold().filter(|_| has_changed(HOLD_ANNOTATION)) {
        Some(hold) => add(false, "Held", format!("the node is on hold: {}", hold.reason)),
        None if has_changed(HOLD_ANNOTATION) => add(false, "HoldReleased", "the node is no longer on hold".into()),
        None => {}
    }
    if has_changed(SILENCES_ANNOTATION) {
        let (was, is) = (before.silences(), after.silences());
        for new in is.iter().filter(|silence| !was.contains(silence)) {
            let why = if new.reason.is_empty() { String::new() } else { format!(": {}", new.reason) };
            add(false, "Silenced", format!("{} is silenced until {}{why}", new.scope(), rfc3339(new.until)));
        }
        for scope in was.iter().map(Silence::scope).filter(|scope| is.iter().all(|it| it.scope() != *scope)) {
            add(false, "SilenceEnded", format!("{scope} is no longer silenced"));
        }
        if matches!(after.silence_annotation(), Stored::Unreadable | Stored::Newer) {
            let message = format!(
                "the annotation {SILENCES_ANNOTATION} cannot be read, and silences nothing: use `nodepulse silence`"
            );
            add(true, "SilencesUnreadable", message);
        }
    }
    events
}
