//! Converts one node-problem-detector configuration file to a draft policy.

use std::collections::BTreeSet;

use serde_json::Value;

use super::fields::{ConfigError, Fields};
use super::log::LogMonitor;
use super::plugin::{MonitorContext, PluginMonitor};
use crate::api::is_reserved;
use crate::import::draft::{Draft, DraftCondition};

/// The sections of a system-stats monitor's configuration.
const STATS: [&str; 6] = ["cpu", "disk", "host", "memory", "net", "osFeature"];

pub const STATS_NOTE: &str =
    "a system-stats monitor declares no conditions, only metrics, so there is nothing to import";

/// Converts one monitor's configuration. `name` is its file's name, without folder and extension.
pub fn convert(origin: &str, name: &str, config: &Value, context: MonitorContext) -> Result<Draft, ConfigError> {
    let mut draft = Draft { origin: origin.into(), ..Draft::default() };
    let mut config = Fields::of(config, String::new())?;
    let (plugin, source) = (config.text("plugin")?, config.text("source")?);
    draft.name = format!("npd-{}", if name.is_empty() { source } else { name });
    if plugin.is_empty() && config.take("rules").is_null() {
        draft.note(if STATS.iter().any(|section| config.take(section).is_object()) {
            STATS_NOTE.into()
        } else {
            "this is not a log monitor or a custom plugin, since it has no plugin and no rules: nothing was \
             imported. If it is the values of an unusual chart, import the output of helm template"
                .into()
        });
        return Ok(draft);
    }
    let mut settings = config.object("pluginConfig")?;
    let monitor = match plugin {
        "kmsg" | "journald" | "filelog" => {
            LogMonitor::read(plugin, &mut config, &mut settings, context.pod, &mut draft).map(Monitor::Log)
        }
        "custom" => PluginMonitor::read(&mut settings).map(Monitor::Plugin),
        _ => Err(config.error("plugin", "must be one of kmsg, journald, filelog, custom")),
    };
    let Some(monitor) = unless_flawed(monitor, "this monitor", &mut draft)? else { return Ok(draft) };
    let mut unused = settings.unread_paths();
    for mut condition in config.objects("conditions")? {
        let declared = declare_condition(&mut condition, &mut draft);
        if unless_flawed(declared, "a condition", &mut draft)?.is_some() {
            unused.extend(condition.unread_paths());
        }
    }
    let mut lost_a_rule = BTreeSet::new();
    for mut rule in config.objects("rules")? {
        let condition = valid_type(rule.text("condition")?);
        let notes_before = draft.notes.len();
        // Nothing that was noted about a rule still holds if it is left out.
        let added = add_rule(&mut rule, &condition, &monitor, context, &mut draft);
        let added = added.inspect_err(|_| draft.notes.truncate(notes_before));
        match unless_flawed(added, "a rule", &mut draft)? {
            Some(()) => unused.extend(rule.unread_paths()),
            None => _ = lost_a_rule.insert(condition),
        }
    }
    // Such a condition would report health that nothing has checked.
    let is_unchecked = |it: &mut DraftCondition| it.probes.is_empty() && lost_a_rule.contains(it.type_.as_str());
    for condition in draft.conditions.extract_if(.., is_unchecked).collect::<Vec<_>>() {
        draft.note(format!("condition {} is left out, since none of its rules is left", condition.type_));
    }
    // nodepulse always serves metrics, so only turning them off has no counterpart.
    if config.take("metricsReporting") == false {
        unused.push("metricsReporting".into());
    }
    unused.extend(config.unread_paths());
    if !unused.is_empty() {
        draft.note(format!("not carried over, for want of a counterpart: {}", unused.join(", ")));
    }
    if draft.is_empty() {
        draft.note("no condition and no rule is left to import".into());
    }
    Ok(draft)
}

enum Monitor {
    Log(LogMonitor),
    Plugin(PluginMonitor),
}

/// Turns an error that node-problem-detector would live with into a note that `what` is left out.
fn unless_flawed<T>(outcome: Result<T, ConfigError>, what: &str, draft: &mut Draft) -> Result<Option<T>, ConfigError> {
    match outcome {
        Err(ConfigError { path, message, is_fatal: false }) => {
            draft.note(format!("{what} is left out: {path}: {message}"));
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}

fn add_rule(
    rule: &mut Fields,
    condition: &str,
    monitor: &Monitor,
    context: MonitorContext,
    draft: &mut Draft,
) -> Result<(), ConfigError> {
    let type_ = rule.text("type")?;
    let reason = valid_reason(rule.required("reason")?, draft).ok_or_else(|| rule.flaw("reason", "needs a letter"))?;
    if !matches!(type_, "permanent" | "temporary") {
        draft.note(format!(
            "rule {reason} has the type \"{type_}\", and is taken to be permanent, as node-problem-detector takes any \
             type but \"temporary\""
        ));
    }
    let raises_only_events = type_ == "temporary" || is_reserved(condition);
    if !raises_only_events && draft.conditions.iter().all(|declared| declared.type_ != condition) {
        return Err(rule.flaw("condition", format!("\"{condition}\" is not under conditions")));
    }
    let probes = match monitor {
        Monitor::Log(monitor) => vec![monitor.probe(rule, reason.clone(), draft)?],
        Monitor::Plugin(monitor) => {
            monitor.probes(rule, &reason, (!raises_only_events).then_some(condition), context, draft)?
        }
    };
    match draft.conditions.iter_mut().find(|declared| declared.type_ == condition) {
        Some(declared) if !raises_only_events => declared.probes.extend(probes),
        _ => draft.event_only_probes.extend(probes),
    }
    Ok(())
}

fn declare_condition(condition: &mut Fields, draft: &mut Draft) -> Result<(), ConfigError> {
    let (type_, reason, message) = (condition.required("type")?, condition.text("reason")?, condition.text("message")?);
    let (written, type_) = (type_, &*valid_type(type_));
    if type_ != written {
        draft.note(format!("the condition \"{written}\" is now \"{type_}\": a type is one word"));
    }
    // Every condition starts as False, whatever this says.
    condition.take("status");
    if is_reserved(type_) {
        draft.note(format!("condition {type_} is reserved for Kubernetes itself, so its rules only raise Events"));
    } else if !draft.conditions.iter().any(|declared| declared.type_ == type_) {
        let (healthy_reason, healthy_message) = (valid_reason(reason, draft), Some(message.to_owned()));
        draft.conditions.push(DraftCondition {
            type_: type_.into(),
            healthy_reason,
            healthy_message,
            probes: Vec::new(),
        });
    }
    Ok(())
}

/// Leaves out the characters that a policy refuses in a condition's type, and node-problem-detector does not.
fn valid_type(type_: &str) -> String {
    let kept = type_.replace(|letter: char| !letter.is_ascii_alphanumeric() && !"_-./".contains(letter), "");
    kept.trim_matches(['_', '-', '.', '/']).into()
}

/// Makes a reason one word: node-problem-detector accepts any text, and a policy does not.
fn valid_reason(reason: &str, draft: &mut Draft) -> Option<String> {
    let words = reason.split(|letter: char| !letter.is_ascii_alphanumeric() && !"_,:".contains(letter));
    let capitalised = |(index, word): (usize, &str)| match word.split_at_checked(1) {
        Some((initial, rest)) if index > 0 => initial.to_uppercase() + rest,
        _ => word.to_owned(),
    };
    let mut valid: String = words.enumerate().map(capitalised).collect();
    valid.truncate(128);
    let valid = valid.trim_start_matches(['_', ',', ':']).trim_end_matches([',', ':']);
    if valid != reason {
        draft.note(format!("the reason \"{reason}\" is now \"{valid}\": a reason is one word"));
    }
    Some(valid.to_owned()).filter(|valid| !valid.is_empty())
}
