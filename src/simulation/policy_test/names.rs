//! Finds the probe or the action that a test names, as `NAME` or `POLICY/NAME`.

use crate::policy::{Policies, Policy, Probe};
use crate::text::{one_line, suggest};

pub fn find_probe<'a>(policies: &'a Policies, key: &str) -> Result<(&'a Policy, &'a Probe), String> {
    let (policy, name) =
        find(policies, key, "probe", |policy| policy.probes.iter().map(|it| &*it.spec.name).collect())?;
    policy.probe(name).map(|probe| (policy, probe)).ok_or_else(String::new)
}

/// Returns the action's policy and its name.
pub fn find_action<'a>(policies: &'a Policies, key: &str) -> Result<(&'a Policy, &'a str), String> {
    find(policies, key, "action", |policy| policy.actions.iter().map(|action| &*action.name).collect())
}

fn find<'a>(
    policies: &'a Policies,
    key: &str,
    what: &str,
    names: fn(&Policy) -> Vec<&str>,
) -> Result<(&'a Policy, &'a str), String> {
    let all = || policies.values().flat_map(|policy| names(policy).into_iter().map(move |name| (&**policy, name)));
    let is_meant = |(policy, name): &(&Policy, &str)| key == *name || key.split_once('/') == Some((&policy.name, name));
    let in_full = |(policy, name): (&Policy, &str)| format!("{}/{name}", policy.name);
    match all().filter(is_meant).collect::<Vec<_>>().as_slice() {
        [one] => Ok(*one),
        [] => {
            let known: Vec<_> = all().map(|it| if key.contains('/') { in_full(it) } else { it.1.into() }).collect();
            let remedy = suggest(key, known.iter().map(String::as_str));
            Err(format!("the policies have no {what} \"{}\": {remedy}", one_line(key, 64)))
        }
        several => {
            let choices: Vec<_> = several.iter().copied().map(in_full).collect();
            Err(format!("several policies have this {what}: write {}", choices.join(" or ")))
        }
    }
}
