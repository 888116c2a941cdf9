//! Makes the drafts of several configurations fit together as policies.

use serde_json::json;

use crate::import::draft::{Draft, DraftCondition, DraftProbe, MAX_CONDITION_PROBES};
use crate::import::ordered_map::OrderedMap;

/// Runs once every configuration is read. It merges conditions that several of them declare, and gives each condition
/// at least one probe and no more than a policy allows.
pub fn reconcile(drafts: &mut [Draft]) {
    // A type has one owner on a node, so the first file that declares it for the same nodes gets the others' rules.
    for index in 0..drafts.len() {
        let Some((earlier, [draft, ..])) = drafts.split_at_mut_checked(index) else { continue };
        for condition in std::mem::take(&mut draft.conditions) {
            let type_ = &condition.type_;
            let is_same = |other: &DraftCondition| other.type_ == *type_;
            let declares_it = |other: &Draft| other.conditions.iter().any(is_same);
            let Some(owner) = earlier.iter_mut().find(|owner| owner.nodes == draft.nodes && declares_it(owner)) else {
                if let Some(rival) =
                    earlier.iter().find(|rival| declares_it(rival) && rival.nodes.overlaps(&draft.nodes))
                {
                    draft.note(format!(
                        "{type_} is also in the policy made from {}, with another nodeSelector: on a node that both select, only \
                         one of them sets it, so keep their nodeSelectors apart",
                        rival.origin
                    ));
                }
                draft.conditions.push(condition);
                continue;
            };
            draft.note(format!(
                "its rules for {type_} are in the policy made from {}, which declares it too",
                owner.origin
            ));
            owner.note(format!(
                "{type_} also has the rules of {}, and is True when any of them fails: if the two files are \
                 alternatives, import only one",
                draft.origin
            ));
            if let Some(owned) = owner.conditions.iter_mut().find(|other| is_same(other)) {
                owned.probes.extend(condition.probes);
            }
        }
    }
    for draft in drafts {
        let mut conditions = std::mem::take(&mut draft.conditions);
        for DraftCondition { type_, probes, .. } in &mut conditions {
            if probes.is_empty() {
                draft.note(format!("no rule sets {type_}, so it is always False"));
                let fields = OrderedMap::default().with("file", json!({"path": "/"})).with("expect", "true");
                probes.push(DraftProbe { reason: "NoRule".into(), fields, needs: &[] });
            }
            for probe in probes.split_off(probes.len().min(MAX_CONDITION_PROBES)) {
                let limit = format!("a condition has {MAX_CONDITION_PROBES} probes at most");
                draft.note(format!(
                    "a rule {} only raises Events and does not set {type_}, since {limit}",
                    probe.reason
                ));
                draft.event_only_probes.push(probe);
            }
        }
        draft.conditions = conditions;
    }
}
