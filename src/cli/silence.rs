//! `nodepulse silence`: adds a silence to a Node's annotation, or removes one.

use std::cell::RefCell;

use chrono::{SubsecRound, TimeDelta, Utc};

use super::values::{duration, reason};
use super::{output, remote};
use crate::cluster::Location;
use crate::node::Writer;
use crate::policy::Policies;
use crate::policy::silence::silenceable_types;
use crate::snapshot::{NodeSnapshot, SILENCES_ANNOTATION, SILENCES_BYTES, Silence, SilenceRecord, Stored};
use crate::text::suggest;
use crate::time::{Timestamp, rfc3339};

const FIELD_MANAGER: &str = "nodepulse-silence";

#[derive(Debug, clap::Args)]
pub struct SilenceOptions {
    /// The node
    #[arg(value_parser = remote::node_name)]
    node: String,
    /// A whole policy, or one condition type that it declares or that its triggers name
    #[arg(value_name = "POLICY[/TYPE]")]
    scope: String,
    /// How long the silence lasts, such as 30m, 4h or 2d; 90 days at most
    #[arg(long = "for", value_name = "DURATION", required_unless_present = "remove", value_parser = duration)]
    duration: Option<TimeDelta>,
    /// Why, for whoever looks next
    #[arg(long, value_name = "TEXT", value_parser = reason)]
    reason: Option<String>,
    /// Also release the actions that rest on it, and cancel their repairs
    #[arg(long)]
    release: bool,
    /// End the silence now
    #[arg(long, conflicts_with_all = ["duration", "reason", "release"])]
    remove: bool,
    #[command(flatten)]
    location: Location,
}

pub async fn run(options: SilenceOptions) -> Result<(), String> {
    let client = options.location.connect().await?;
    let (node, now) = (remote::node(&client, &options.node).await?, Utc::now().trunc_subsecs(0));
    // A policy's name has no slash, but a type may.
    let (policy, type_) =
        options.scope.split_once('/').map_or((&*options.scope, None), |(policy, type_)| (policy, Some(type_)));
    let new = options.duration.map(|duration| Silence {
        policy: policy.into(),
        type_: type_.map(str::to_owned),
        until: now + duration,
        reason: options.reason.clone().unwrap_or_default(),
        release: options.release,
    });
    if let Some(new) = &new {
        let policies = remote::compiled_policies(&client).await?;
        check(new, &policies, &node)?;
        let record = node.action_record();
        let acts = |name: &str| record.applied.iter().any(|(policy, ..)| policy == name);
        for frozen in policies.values().filter(|policy| new.release && policy.is_frozen() && acts(&policy.name)) {
            output::warning(&format!(
                "policy {} is paused or invalid, and releases nothing meanwhile: to get the node back now, exempt it",
                frozen.name
            ));
        }
    } else if node.silences().iter().all(|silence| silence.scope() != options.scope) {
        let scopes: Vec<_> = node.silences().iter().map(Silence::scope).collect();
        let remedy = if scopes.is_empty() {
            "it has none".into()
        } else {
            suggest(&options.scope, scopes.iter().map(String::as_str))
        };
        return Err(format!("node {} has no silence of {}: {remedy}", node.name, options.scope));
    }
    if node.silence_annotation() == Stored::Unreadable {
        output::warning(&format!("the annotation {SILENCES_ANNOTATION} was damaged, and is replaced"));
    }

    // Someone else may change the silences meanwhile, so the edit is made afresh for each version of the Node.
    let refusal = RefCell::new(None);
    let edit = |node: &NodeSnapshot| {
        let after =
            with_silence(node, &options.scope, new.as_ref(), now).map_err(|cause| refusal.replace(Some(cause))).ok()?;
        (after != *node).then_some(after)
    };
    let written = Writer::new(client, FIELD_MANAGER).apply_until_done(node, edit, |_, _| ()).await;
    written.map_err(|error| remote::explain(&error, &format!("annotate node {}", options.node), "patch nodes"))?;
    if let Some(cause) = refusal.into_inner() {
        return Err(cause);
    }
    output::print(&match new {
        Some(new) => format!("node/{} {} silenced until {}\n", options.node, options.scope, rfc3339(new.until)),
        None => format!("node/{} {} no longer silenced\n", options.node, options.scope),
    })
}

/// Refuses a silence that would silence nothing, since whoever sets one relies on it.
fn check(silence: &Silence, policies: &Policies, node: &NodeSnapshot) -> Result<(), String> {
    let Some(policy) = policies.get(&silence.policy) else {
        let owner = node.condition_record().owner_of(&silence.scope()).map(str::to_owned);
        return Err(match owner {
            Some(owner) => format!("{0} is a condition's type: write {owner}/{0}", silence.scope()),
            None => remote::no_such_policy(&silence.policy, policies),
        });
    };
    if !policy.applies_to(node) {
        return Err(format!(
            "policy {} does not select node {}: `nodepulse status --node {1}` shows those that do",
            policy.name, node.name
        ));
    }
    match &silence.type_ {
        Some(type_) if policy.is_valid() && silenceable_types(policy).all(|known| known != type_) => Err(format!(
            "policy {} has no condition or trigger {type_}: {}",
            policy.name,
            suggest(type_, silenceable_types(policy))
        )),
        _ => Ok(()),
    }
}

/// The Node with its silence of `scope` replaced by `new`, and without those that have ended.
fn with_silence(
    node: &NodeSnapshot,
    scope: &str,
    new: Option<&Silence>,
    now: Timestamp,
) -> Result<NodeSnapshot, String> {
    if node.silence_annotation() == Stored::Newer {
        return Err(format!(
            "the annotation {SILENCES_ANNOTATION} is from a later release: upgrade this command, or delete it"
        ));
    }
    let mut silences = node.silences();
    silences.retain(|silence| silence.scope() != scope && silence.until > now);
    silences.extend(new.cloned());
    silences.sort_by_key(Silence::scope);
    if SilenceRecord::text(silences.clone()).is_some_and(|text| text.len() > SILENCES_BYTES) {
        return Err(format!(
            "a node's silences may take {} KiB: remove some, or silence whole policies",
            SILENCES_BYTES / 1024
        ));
    }
    Ok(node.with_silences(silences))
}
