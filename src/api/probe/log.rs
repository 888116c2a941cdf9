//! The settings of a `log` probe, and what it observes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::api::schema::{ABSOLUTE_PATH, rule};

/// The highest `minMatches`. A probe keeps the times of this many matches.
pub const MAX_LOG_MATCHES: usize = 1000;
/// The names of the groups of `pattern` that `nodeOnly` looks up.
pub const DEVICE_GROUP: &str = "device";
pub const PID_GROUP: &str = "pid";
/// The journal's identifiers that select only what the kernel or PID 1 wrote. Any process can claim the others.
pub const VERIFIED_IDENTIFIERS: [&str; 2] = ["kernel", "systemd"];

/// Follows a log and reacts to each line at once. Passes while fewer than minMatches lines have matched. It takes no
/// expect, period or thresholds. If no condition names it, it raises an Event for each match.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    rule("self.source != 'File' || has(self.path)", "the source File needs a path: add one"),
    rule("self.source != 'Kernel' || !has(self.path)", "the source Kernel takes no path: remove it"),
    rule(
        "self.source == 'Journal' || !(has(self.units) || has(self.identifiers))",
        "units and identifiers select from the journal: remove them, or set source to Journal",
    ),
]))]
pub struct LogProbe {
    /// The log to follow: Kernel (/dev/kmsg), Journal (systemd's system journal) or File.
    pub source: LogSource,
    /// For File, the absolute path on the node. For Journal, the folder of the journal; default /run/log/journal and
    /// /var/log/journal.
    #[schemars(length(max = 4096), pattern(ABSOLUTE_PATH))]
    pub path: Option<String>,
    /// For Journal: only entries from or about one of these units. A name with no suffix is a service. Default: all.
    #[schemars(length(min = 1, max = 16), inner(length(min = 1, max = 256)))]
    pub units: Option<Vec<String>>,
    /// For Journal: only entries with one of these syslog identifiers, such as kernel or systemd. Those two are
    /// verified; any process can claim another. Default: all.
    #[schemars(length(min = 1, max = 16), inner(length(min = 1, max = 256)))]
    pub identifiers: Option<Vec<String>>,
    /// A regular expression in Go's syntax. It may match anywhere in a line.
    #[schemars(length(min = 1, max = 2048))]
    pub pattern: String,
    /// A regular expression. Lines that it matches are skipped.
    #[schemars(length(min = 1, max = 2048))]
    pub exclude_pattern: Option<String>,
    /// A regular expression whose first group, or whole match if it has no group, is the part of a line that pattern
    /// and clearPattern see. Lines that it does not match are skipped. Default: the whole line.
    #[schemars(length(min = 1, max = 2048))]
    pub message_pattern: Option<String>,
    /// A regular expression. A line that it matches clears all matches so far.
    #[schemars(length(min = 1, max = 2048))]
    pub clear_pattern: Option<String>,
    /// For Kernel and Journal: take each record as one line, so that ^ and $ match only at its ends, and not at a line
    /// break in a name that it quotes. A kernel record keeps the escapes of /dev/kmsg, such as \x0a for a line break.
    /// Default: each line of a record is matched by itself.
    #[serde(default)]
    pub whole_record: bool,
    /// Count a match only if it is about the node itself: pattern's group named device must be a block device that
    /// holds one of the node's own filesystems, and its group named pid must not be a Pod's process. Default false.
    #[serde(default)]
    pub node_only: bool,
    /// How many lines, joined by newlines, one match of pattern may span. Default 1, and 100 at most.
    #[schemars(range(min = 1, max = 100))]
    pub buffer_lines: Option<usize>,
    /// The probe fails at this many matches. Default 1, and 1000 at most.
    #[schemars(range(min = 1, max = MAX_LOG_MATCHES))]
    pub min_matches: Option<usize>,
    /// Seconds for which a match counts. Default: the probe latches, and stays failed until clearPattern matches, the
    /// node reboots, or the node's annotation nodepulse.io/ack takes a new value.
    #[schemars(range(min = 1, max = 2_592_000))]
    pub window_seconds: Option<u32>,
    /// Seconds of the past that a new probe reads, at most back to the boot. Default: windowSeconds, or else 300; but
    /// an agent starts a File at its end.
    #[schemars(range(max = 31_536_000))]
    pub lookback_seconds: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum LogSource {
    Kernel,
    Journal,
    File,
}

#[derive(Serialize, JsonSchema)]
pub struct LogObservation {
    /// The matches that count. A window holds the latest 1000 at most.
    pub matches: u64,
    /// The first 1024 bytes of the line or lines that matched last.
    pub line: String,
    /// That match, and then each of its groups, in up to 256 bytes each.
    pub groups: Vec<String>,
}
