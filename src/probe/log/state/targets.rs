//! Keeps the targets that a probe with `rememberTargets` has judged.
//!
//! They are in the log probes' checkpoint because they last exactly as long as a latch: past a restart of the agent, and
//! until a reboot, an ack or a new Node.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::{Value, json};

use super::checkpoint::{self, SeenTargets};
use super::store::CheckpointStore;
use crate::api::{MAX_TARGETS, ProbeKind};
use crate::cel::CostBudget;
use crate::policy::{Policy, Probe};
use crate::probe::observation::Findings;
use crate::probe::targets::{TargetsOutcome, judge, judge_with_memory};

/// One probe's part of the checkpoint.
#[derive(Clone)]
pub struct TargetMemory {
    store: Arc<CheckpointStore>,
    key: String,
    selection: Value,
}

impl TargetMemory {
    /// `None` for a probe that remembers no targets.
    pub fn new(store: Arc<CheckpointStore>, policy: &Policy, probe: &Probe) -> Option<Self> {
        let ProbeKind::Sysfs(settings) = &probe.spec.kind else { return None };
        settings.remember_targets.then(|| Self {
            store,
            key: checkpoint::key(&policy.uid, &probe.spec.name),
            selection: json!([settings.glob, settings.exclude, probe.spec.where_]),
        })
    }

    /// For a test of a policy: it has a checkpoint of its own, which is never saved.
    pub fn unsaved(policy: &Policy, probe: &Probe) -> Option<Self> {
        Self::new(Arc::default(), policy, probe)
    }

    /// Forgets all targets if the Node has a new ack annotation or a new UID.
    pub fn update_node(&self, node: &Value) {
        self.store.update_node(node);
    }

    /// Judges a run with the targets that are remembered, if the probe has a memory, and remembers those that count.
    pub fn judge(memory: Option<&Self>, probe: &Probe, findings: &Findings, budget: &mut CostBudget) -> TargetsOutcome {
        let Some(memory) = memory else { return judge(probe, findings, budget) };
        let remembered = memory.recall();
        let (judgement, judged) = judge_with_memory(probe, findings, &remembered, budget);
        memory.remember(remembered, &judged);
        judgement
    }

    /// A target that an edit of the probe leaves out is not lost, so such an edit forgets them all.
    fn recall(&self) -> BTreeSet<String> {
        let checkpoint = self.store.checkpoint();
        let seen = checkpoint.targets.get(&self.key).filter(|seen| seen.selection == self.selection);
        seen.map(|seen| seen.names.clone()).unwrap_or_default()
    }

    fn remember(&self, mut names: BTreeSet<String>, judged: &[&str]) {
        let new: Vec<_> = judged.iter().filter(|name| !names.contains(**name)).map(ToString::to_string).collect();
        let room = MAX_TARGETS.saturating_sub(names.len());
        if !new.is_empty() && room > 0 {
            names.extend(new.into_iter().take(room));
            let seen = SeenTargets { selection: self.selection.clone(), names };
            self.store.checkpoint().targets.insert(self.key.clone(), seen);
            self.store.save_soon();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{merged, policy};

    fn memory(store: &Arc<CheckpointStore>, fields: Value) -> TargetMemory {
        let sysfs = json!({"glob": "/sys/*", "attributes": ["a"], "rememberTargets": true});
        let policy =
            policy("p", json!({"probes": [merged(json!({"name": "a", "sysfs": sysfs, "expect": "true"}), fields)]}));
        TargetMemory::new(Arc::clone(store), &policy, &policy.probes[0]).unwrap()
    }

    #[test]
    fn only_an_edit_of_which_targets_count_forgets_them() {
        let store = Arc::default();
        for name in ["/sys/a", "/sys/b"] {
            let memory = memory(&store, json!({}));
            memory.remember(memory.recall(), &[name]);
        }
        assert_eq!(memory(&store, json!({"expect": "false", "periodSeconds": 7})).recall().len(), 2);
        assert_eq!(memory(&store, json!({"where": "self.target != '/sys/a'"})).recall().len(), 0);
    }

    #[test]
    fn a_new_boot_forgets_them_and_their_number_is_bounded() {
        let store = Arc::default();
        let memory = memory(&store, json!({}));
        for round in 0..3 {
            let names: Vec<_> = (0..MAX_TARGETS - 1).map(|index| format!("/sys/{round}-{index}")).collect();
            memory.remember(memory.recall(), &names.iter().map(String::as_str).collect::<Vec<_>>());
        }
        assert_eq!(memory.recall().len(), MAX_TARGETS);
        store.checkpoint().update_boot_id("later");
        assert_eq!(memory.recall().len(), 0);
    }
}
