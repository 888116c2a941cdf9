//! Which nodes an action may touch.

use super::compiled::{Policies, Policy};
use super::hold::HOLD_POLICY;
use super::selector;
use crate::api::ActionSpec;
use crate::api::annotations::EXEMPT;
use crate::snapshot::NodeSnapshot;
use crate::text::{nearest, one_line};

/// Whether both the policy's selector and the action's own match `node`.
pub fn targets(policy: &Policy, action: &ActionSpec, node: &NodeSnapshot) -> bool {
    policy.selects(node)
        && action.node_selector.as_ref().is_none_or(|labels| selector::matches(labels, |key| node.label(key)))
}

/// Whether the node's annotation tells this policy's actions to leave it alone. A hold is a person's own wish.
pub fn is_exempt(node: &NodeSnapshot, policy: &str) -> bool {
    policy != HOLD_POLICY && exempt_names(node).any(|name| name == policy || name.eq_ignore_ascii_case("true"))
}

/// What to tell a person whose annotation exempts the node from less than they think. `None` if it names only policies.
pub fn exempt_mistake(policies: &Policies, node: &NodeSnapshot) -> Option<String> {
    let is_boolean = |name: &str| ["true", "false"].iter().any(|word| name.eq_ignore_ascii_case(word));
    let unknown = exempt_names(node).find(|name| !is_boolean(name) && !policies.contains_key(*name))?;
    let remedy = match nearest(unknown, policies.keys().map(String::as_str)) {
        Some(name) => format!("did you mean \"{name}\"?"),
        None => "write \"true\" for all policies, or their names with commas between".into(),
    };
    Some(format!("the annotation {EXEMPT} has \"{}\", which is no policy: {remedy}", one_line(unknown, 64)))
}

fn exempt_names(node: &NodeSnapshot) -> impl Iterator<Item = &str> {
    node.annotation(EXEMPT).unwrap_or_default().split([',', ' ']).filter(|name| !name.is_empty())
}
