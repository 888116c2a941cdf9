//! Each policy's nodes summed up by health, for its status and for budgets that are percentages.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::condition::ownership::owners;
use crate::policy::{Policies, silence};
use crate::snapshot::{Condition, NodeSnapshot};
use crate::status::counts::{NodeContribution, PolicyCounts};
use crate::text::Text;

#[derive(Default)]
pub struct FleetCounts {
    by_policy: BTreeMap<String, PolicyCounts>,
    /// The policies whose status may have changed.
    changed: BTreeSet<String>,
    stale_nodes: u32,
    /// How many nodes have each condition type, to suggest one for a misspelt trigger.
    types_on_nodes: BTreeMap<Text, u32>,
}

impl FleetCounts {
    pub fn of(&self, policy: &str) -> Option<&PolicyCounts> {
        self.by_policy.get(policy)
    }

    pub fn stale_nodes(&self) -> u32 {
        self.stale_nodes
    }

    pub fn types_on_nodes(&self) -> &BTreeMap<Text, u32> {
        &self.types_on_nodes
    }

    pub fn mark_all_changed(&mut self) {
        self.changed.extend(self.by_policy.keys().cloned());
    }

    pub fn take_changed(&mut self) -> BTreeSet<String> {
        std::mem::take(&mut self.changed)
    }

    /// Replaces what one version of a node adds to the sums with what the next does.
    pub fn node_changed(&mut self, policies: &Policies, before: Option<&NodeSnapshot>, after: Option<&NodeSnapshot>) {
        let Some(name) = before.or(after).map(|node| &node.name) else { return };
        self.count_types(before, after);
        self.stale_nodes =
            self.stale_nodes + u32::from(after.is_some_and(is_stale)) - u32::from(before.is_some_and(is_stale));
        let versions = [before, after].map(|node| node.map(|node| (node, owners(policies, node))));
        for (policy, counts) in policies.values().zip(self.by_policy.values_mut()) {
            let [was, is] = versions
                .each_ref()
                .map(|version| version.as_ref().and_then(|(node, owners)| NodeContribution::of(policy, node, owners)));
            counts.replace(name, was.as_ref(), is.as_ref());
            // The status also quotes the messages of problems.
            if (was != is || is.as_ref().is_some_and(NodeContribution::has_problems))
                && !self.changed.contains(&policy.name)
            {
                self.changed.insert(policy.name.clone());
            }
        }
    }

    fn count_types(&mut self, before: Option<&NodeSnapshot>, after: Option<&NodeSnapshot>) {
        let [was, is] =
            [before, after].map(|node| node.into_iter().flat_map(|node| &node.conditions).map(|it| &it.type_));
        if was.clone().eq(is.clone()) {
            return;
        }
        is.for_each(|type_| *self.types_on_nodes.entry(Text::clone(type_)).or_default() += 1);
        for type_ in was {
            match self.types_on_nodes.get_mut(type_) {
                Some(nodes @ 2..) => *nodes -= 1,
                _ => _ = self.types_on_nodes.remove(type_),
            }
        }
    }

    /// Counts again for the `changed` policies, and for those that may have won or lost one of `types` to them.
    pub fn policies_changed<'a>(
        &mut self,
        policies: &Policies,
        changed: &BTreeSet<String>,
        types: &BTreeSet<String>,
        nodes: impl Iterator<Item = &'a NodeSnapshot>,
    ) {
        self.by_policy.retain(|name, _| policies.contains_key(name));
        let recounted = policies.values().filter(|policy| {
            changed.contains(&policy.name) || policy.conditions.iter().any(|spec| types.contains(&spec.type_))
        });
        let mut recounted: Vec<_> = recounted.map(|policy| (policy, PolicyCounts::new(policy))).collect();
        // Only a policy that declares a type can own it, or an invalid one that owned it before.
        let wanted: BTreeSet<_> =
            recounted.iter().flat_map(|(policy, _)| &policy.conditions).map(|spec| &spec.type_).collect();
        let rivals = policies
            .values()
            .filter(|policy| !policy.is_valid() || policy.conditions.iter().any(|spec| wanted.contains(&spec.type_)));
        let rivals: Policies = rivals.map(|policy| (policy.name.clone(), Arc::clone(policy))).collect();
        for node in nodes {
            let owners = owners(&rivals, node);
            for (policy, counts) in &mut recounted {
                counts.replace(&node.name, None, NodeContribution::of(policy, node, &owners).as_ref());
            }
        }
        for (policy, counts) in recounted {
            self.by_policy.insert(policy.name.clone(), counts);
            self.changed.insert(policy.name.clone());
        }
        // Whether a trigger's type is unknown depends on what the other policies declare.
        let names_such_a_type =
            policies.values().filter(|policy| policy.foreign_types.iter().any(|it| types.contains(it)));
        self.changed.extend(names_such_a_type.map(|policy| policy.name.clone()));
    }
}

/// Whether one of nodepulse's conditions is marked stale, and neither silenced nor on a held node.
fn is_stale(node: &NodeSnapshot) -> bool {
    let is_silenced = |found: &Condition| {
        let owner = node.condition_record().owner_of(&found.type_);
        owner.is_some_and(|owner| silence::of_condition(&node.silences(), owner, &found.type_).is_some())
    };
    node.conditions.iter().any(|found| found.is_stale() && node.is_ours(found) && !is_silenced(found))
        && !node.is_held()
}
