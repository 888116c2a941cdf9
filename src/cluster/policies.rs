//! The one cache of the cluster's policies, compiled.

use std::sync::Arc;

use kube::Client;

use super::watch::{Change, Watch};
use crate::api::UncheckedPolicy;
use crate::policy::{Policies, Policy, compile_stored, is_paused};

/// Watches all policies. If the CRD has been deleted, there are taken to be none.
pub fn watch_policies(client: Client) -> Watch<UncheckedPolicy> {
    Watch::new(client, None).may_be_missing()
}

#[derive(Default)]
pub struct PolicyCache {
    policies: Option<Policies>,
}

impl PolicyCache {
    /// A cache that has listed these policies already.
    pub fn of(policies: Policies) -> Self {
        Self { policies: Some(policies) }
    }

    /// `None` until the first complete list, since a partial one would make the other policies look deleted.
    pub fn get(&self) -> Option<&Policies> {
        self.policies.as_ref()
    }

    /// The policies, or none before the first list. For bookkeeping that is redone when they arrive.
    pub fn or_none(&self) -> &Policies {
        static NONE: Policies = Policies::new();
        self.get().unwrap_or(&NONE)
    }

    /// Whether `objects`, a fresh list, holds exactly the cached policies.
    pub fn agrees_with(&self, objects: &[UncheckedPolicy]) -> bool {
        self.get().is_some_and(|cached| cached.len() == objects.len())
            && objects.iter().all(|object| self.cached(object).is_some())
    }

    /// Returns the policies as they were before, if any changed. A new status is no change.
    pub fn apply(&mut self, change: &Change<UncheckedPolicy>) -> Option<Policies> {
        let before = self.policies.clone().unwrap_or_default();
        match change {
            Change::Listed(objects) if !self.agrees_with(objects) => {
                let compiled =
                    objects.iter().map(|object| self.cached(object).cloned().unwrap_or_else(|| load(object)));
                self.policies = Some(compiled.map(|policy| (policy.name.clone(), policy)).collect());
            }
            Change::Applied(object) if self.cached(object).is_none() => {
                self.policies.as_mut()?.insert(object.name().to_owned(), load(object));
            }
            Change::Deleted(object) => _ = self.policies.as_mut()?.remove(object.name()),
            _ => return None,
        }
        Some(before)
    }

    /// The compiled form of `object`, if neither its spec nor its pause annotation has changed.
    fn cached(&self, object: &UncheckedPolicy) -> Option<&Arc<Policy>> {
        let (cached, metadata) = (self.get()?.get(object.name())?, &object.metadata);
        let same_spec = metadata.uid.as_ref() == Some(&cached.uid) && metadata.generation == Some(cached.generation);
        (same_spec && is_paused(metadata) == cached.paused).then_some(cached)
    }
}

fn load(object: &UncheckedPolicy) -> Arc<Policy> {
    let policy = compile_stored(object);
    if policy.is_valid() && !policy.can_act() {
        tracing::warn!(policy = policy.name, cause = policy.why_actions_are_frozen(), "loaded a policy in part");
    } else if let Some(cause) = policy.mistakes().filter(|_| policy.is_valid()) {
        tracing::warn!(policy = policy.name, cause, "loaded a policy in part");
    } else if policy.is_valid() {
        tracing::info!(policy = policy.name, generation = policy.generation, "loaded a policy");
    } else {
        tracing::warn!(policy = policy.name, cause = policy.cause(), "a policy is invalid");
    }
    Arc::new(policy)
}
