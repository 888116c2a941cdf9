//! Checks the patterns of `log` probes: whether they are valid, whether a tenant's text can match them, and how much
//! memory they can take.

use regex_syntax::hir::{Hir, Look};

use super::forgery::can_match_a_crash;
use super::problem::Problem;
use crate::api::probe::log::{DEVICE_GROUP, LogProbe, LogSource, PID_GROUP, VERIFIED_IDENTIFIERS};
use crate::pattern::{Pattern, Searcher};

/// The memory that the patterns of all log probes on a node may come to take together, in bytes.
pub const PATTERN_MEMORY_LIMIT: usize = 24 << 20;
/// What a probe holds for each group of `pattern`: its text in the matches that wait to become Events.
const MEMORY_PER_GROUP: usize = 16 << 10;
/// What a probe holds for the lines that one match may span.
const MEMORY_PER_LINE_BUFFER: usize = 128 << 10;

/// What one pass over a probe's patterns has found. Paths are relative to the field of its kind.
#[derive(Default)]
pub struct PatternCheck {
    pub problems: Vec<Problem>,
    pub warnings: Vec<Problem>,
    /// The most bytes that the patterns can come to take.
    pub memory: usize,
}

/// Each pattern that is set, with the name of its field.
pub fn patterns(log: &LogProbe) -> impl Iterator<Item = (&'static str, &str)> {
    let fields = [
        ("pattern", Some(&log.pattern)),
        ("excludePattern", log.exclude_pattern.as_ref()),
        ("messagePattern", log.message_pattern.as_ref()),
        ("clearPattern", log.clear_pattern.as_ref()),
    ];
    fields.into_iter().filter_map(|(field, source)| Some((field, source?.as_str())))
}

/// A forged match raises only an Event unless the probe `sets_condition`, and so draws no warning.
pub fn check(log: &LogProbe, sets_condition: bool) -> PatternCheck {
    let (mut found, mut parsed) = (PatternCheck::default(), Vec::new());
    for (field, source) in patterns(log) {
        match Pattern::parse(source) {
            Ok(pattern) => parsed.push((field, pattern)),
            Err(cause) => found.problems.push(Problem::new(field, cause)),
        }
    }
    let message = parsed.iter().find(|(field, _)| *field == "messagePattern").map(|(_, pattern)| &pattern.tree);
    for (field, pattern) in &parsed {
        let names_nothing = || [DEVICE_GROUP, PID_GROUP].iter().all(|name| pattern.groups_named(name).is_empty());
        if *field == "pattern" && log.node_only && names_nothing() {
            let remedy = r"add a group such as (?P<device>\w+) or (?P<pid>\d+)";
            found.problems.push(Problem::new(field, format!("captures nothing for nodeOnly to look up: {remedy}")));
        }
        let mut warn = |message: String| found.warnings.push(Problem::new(field, message));
        if let Some(cause) = &pattern.not_go {
            warn(format!("keeps the meaning that release 0.1 gave it, since in Go's syntax it {cause}"));
        }
        if sets_condition && let Some(remedy) = anchoring_remedy(log, field, &pattern.tree, message) {
            warn(format!("can match text that a Pod chooses, such as a file's name: {remedy}"));
        }
        found.memory += memory(log, field, pattern);
    }
    if sets_condition && has_forgeable_origin(log) {
        let message = "any process that can reach the journal can send an entry that this probe selects: \
            set units, or set identifiers to kernel or systemd, which are verified";
        found.warnings.push(Problem::new(if log.identifiers.is_some() { "identifiers" } else { "source" }, message));
    }
    found
}

fn memory(log: &LogProbe, field: &str, pattern: &Pattern) -> usize {
    if field != "pattern" {
        return Searcher::memory_bound(pattern, field == "messagePattern");
    }
    let has_buffer = log.buffer_lines.is_some_and(|lines| lines > 1) && pattern.can_match_newline();
    Searcher::memory_bound(pattern, true)
        + pattern.group_count() * MEMORY_PER_GROUP
        + usize::from(has_buffer) * MEMORY_PER_LINE_BUFFER
}

/// Why a policy whose patterns can take `memory` bytes does not run its log probes, when other policies take `others`.
pub fn too_much_memory(memory: usize, others: usize) -> String {
    let (asked, left) = (memory.div_ceil(1 << 20), PATTERN_MEMORY_LIMIT.saturating_sub(others) >> 20);
    format!(
        "the policy's log patterns can take {asked} MiB, and an agent has {left} MiB for them: \
         use fewer patterns or groups, or lower their repeat counts"
    )
}

/// For a policy whose log patterns together can take `memory` bytes.
pub fn memory_warning(memory: usize) -> Option<Problem> {
    (memory > PATTERN_MEMORY_LIMIT)
        .then(|| Problem::new("spec.probes", format!("no log probe will run: {}", too_much_memory(memory, 0))))
}

fn has_forgeable_origin(log: &LogProbe) -> bool {
    let are_verified = |names: &Vec<String>| names.iter().all(|name| VERIFIED_IDENTIFIERS.contains(&name.as_str()));
    log.source == LogSource::Journal && log.units.is_none() && !log.identifiers.as_ref().is_some_and(are_verified)
}

/// What to change so that a pattern matches only from the start of a record, if anything.
fn anchoring_remedy(log: &LogProbe, field: &str, tree: &Hir, message: Option<&Hir>) -> Option<&'static str> {
    if log.source == LogSource::File || field == "excludePattern" {
        return None;
    }
    // Records have no line breaks in the kernel's log, so there `(?m)^` is the start of one among several.
    let starts = tree.properties().look_set_prefix();
    let is_anchored =
        starts.contains(Look::Start) || (log.source == LogSource::Kernel && starts.contains(Look::StartLF));
    match (log.whole_record, is_anchored) {
        (false, false) => {
            return Some("set wholeRecord: true, and start the pattern with ^ and the record's first words");
        }
        (false, true) => return Some("set wholeRecord: true, so that ^ matches only at the start of a record"),
        (true, false) => return Some("start the pattern with ^ and the record's first words"),
        (true, true) => {}
    }
    let selects_kernel =
        log.units.is_none() && log.identifiers.as_ref().is_none_or(|names| names.iter().any(|name| name == "kernel"));
    // The other patterns see only what `messagePattern` takes from a record. Unless it is anchored, it has the warning.
    let passes_crashes =
        |message: &Hir| message.properties().look_set_prefix().contains(Look::Start) && can_match_a_crash(message);
    let sees_crashes = selects_kernel && field != "messagePattern" && message.is_none_or(passes_crashes);
    (sees_crashes && can_match_a_crash(tree))
        .then_some("a record can start with a process's name, so spell out more than its first 15 bytes, before any .*")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::testing::{merged, policy};

    fn warnings(log: Value, sets_condition: bool) -> Vec<String> {
        let conditions = json!([{"type": "C", "trueWhen": "Failing", "probes": ["p"]}]);
        let probes = json!([{"name": "p", "log": merged(json!({"source": "Kernel", "wholeRecord": true}), log)}]);
        let policy = policy("p", json!({"probes": probes, "conditions": sets_condition.then_some(conditions)}));
        assert_eq!(policy.cause(), "");
        policy.warnings.iter().map(ToString::to_string).collect()
    }

    #[test]
    fn a_pattern_that_a_tenant_can_match_gets_a_warning_if_it_sets_a_condition() {
        const SAFE: &str = r"^nvme nvme\d+: controller is down.*";
        let journal = |fields: Value| merged(json!({"source": "Journal", "pattern": SAFE}), fields);
        for (log, expected) in [
            (json!({"pattern": SAFE}), None),
            (json!({"pattern": "^link down$", "excludePattern": "veth"}), None),
            (json!({"pattern": r"(?m)^the first of two records\nthe second", "bufferLines": 2}), None),
            (json!({"pattern": "down", "source": "File", "path": "/log"}), None),
            (json!({"pattern": SAFE, "wholeRecord": null}), Some("set wholeRecord: true, so that")),
            (json!({"pattern": "down", "wholeRecord": null}), Some("set wholeRecord: true, and start")),
            (json!({"pattern": "controller is down$"}), Some("start the pattern with ^")),
            (json!({"pattern": "^controller is down|or it is gone"}), Some("start the pattern with ^")),
            (json!({"pattern": SAFE, "clearPattern": "is up"}), Some("log.clearPattern: can match")),
            (json!({"pattern": "^down", "messagePattern": "nvme: (.*)"}), Some("log.messagePattern: can match")),
            (json!({"pattern": "^NVRM: Xid"}), Some("first 15 bytes")),
            (json!({"pattern": r"^XFS \([^)]+\): Shutting down filesystem"}), Some("first 15 bytes")),
            (json!({"pattern": "^(.*)controller is down and out"}), Some("first 15 bytes")),
            (json!({"pattern": r"^(?:.|\n)*controller is down"}), Some("first 15 bytes")),
            (json!({"pattern": r"^(?:\S+ )+controller is down"}), Some("first 15 bytes")),
            (json!({"pattern": "^[^:]+: [^:]+ controller is down"}), Some("first 15 bytes")),
            (json!({"pattern": r"^\S+ [\w ]+ controller is down"}), Some("first 15 bytes")),
            (json!({"pattern": r"^[\w ]+ controller is down"}), None),
            (json!({"pattern": "^NVRM: Xid", "messagePattern": "^(.*)$"}), Some("log.pattern: can match")),
            (json!({"pattern": "^down", "messagePattern": "^the storage controller: (.*)"}), None),
            (journal(json!({"identifiers": ["kernel", "systemd"]})), None),
            (journal(json!({"units": ["kubelet"], "pattern": "^E.*down"})), None),
            (journal(json!({"units": ["kubelet"], "pattern": "(?m)^down"})), Some("start the pattern with ^")),
            (journal(json!({"identifiers": ["dockerd"]})), Some("log.identifiers: any process")),
            (journal(json!({})), Some("log.source: any process")),
        ] {
            let found = warnings(log.clone(), true);
            assert_eq!(found.len(), usize::from(expected.is_some()), "{log}: {found:?}");
            assert!(found.concat().contains(expected.unwrap_or_default()), "{log}: {found:?}");
            assert_eq!(warnings(log, false), [""; 0]);
        }
    }

    #[test]
    fn what_release_0_1_accepted_is_valid_with_a_warning() {
        assert!(warnings(json!({"pattern": "n(?u:.)n"}), false)[0].contains("keeps the meaning that release 0.1"));
        assert!(warnings(json!({"pattern": "(a)".repeat(600)}), false)[0].contains("no log probe will run"));
    }

    #[test]
    fn node_only_needs_a_group_to_look_up() {
        let log = json!({"source": "Kernel", "pattern": "(?P<disk>sda)", "nodeOnly": true});
        assert!(policy("p", json!({"probes": [{"name": "p", "log": log}]})).cause().contains("captures nothing"));
    }
}
