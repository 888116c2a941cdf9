//! The fields that every probe has. Each kind adds one of its own, which holds its settings.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::kind::ProbeKind;
use crate::api::schema::{DNS_LABEL, REASON};

/// The most targets that one probe may have.
pub const MAX_TARGETS: usize = 1024;

/// One check of the node. Set exactly one kind, such as httpGet or file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProbeSpec {
    /// The name by which conditions refer to this probe: lower-case letters, digits and dashes, unique in the policy.
    #[schemars(length(max = 63), pattern(DNS_LABEL))]
    pub name: String,
    /// A CEL expression over the observation, `self`, that is true when the probe passes. It replaces the kind's
    /// default verdict. Example: self.availablePercent > 10
    #[schemars(length(min = 1, max = 2048))]
    pub expect: Option<String>,
    /// With many targets: a CEL expression over `self` that is true for those that count. Default: all of them.
    #[serde(rename = "where")]
    #[schemars(length(min = 1, max = 2048))]
    pub where_: Option<String>,
    /// With many targets: the probe fails if there are fewer, counted after where. 0 lets a node have none. Default:
    /// no target is an error, which makes the condition Unknown.
    #[schemars(range(max = MAX_TARGETS))]
    pub min_targets: Option<usize>,
    /// With many targets: the probe fails if more than this many of them do. Default 0.
    #[schemars(range(max = MAX_TARGETS))]
    pub max_failing_targets: Option<usize>,
    /// A CEL expression over `self` that gives the message of a failure. Default: what the probe saw.
    #[schemars(length(min = 1, max = 2048))]
    pub message_expression: Option<String>,
    /// The reason that a condition carries while this probe fails, in CamelCase. Default: the name in CamelCase,
    /// followed by "Failed".
    #[schemars(length(max = 128), pattern(REASON))]
    pub reason: Option<String>,
    /// What a timeout, a stuck run, a refused connection or a failed read counts as: Fail, or Error, which makes the
    /// condition Unknown instead of unhealthy. Default Fail, but Error for metric and systemd.
    pub on_unreachable: Option<OnUnreachable>,
    /// Seconds to wait before the first run. Default 0.
    #[schemars(range(max = 86400))]
    pub initial_delay_seconds: Option<u32>,
    /// Seconds from the start of one run to the start of the next. Default 10, but 1 for cloudNotice.
    #[schemars(range(min = 1, max = 86400))]
    pub period_seconds: Option<u32>,
    /// Seconds after which a run is given up. Default 5.
    #[schemars(range(min = 1, max = 3600))]
    pub timeout_seconds: Option<u32>,
    /// Runs in a row that must not pass before the probe counts as failing. Default 3, but 1 for
    /// cloudNotice.
    #[schemars(range(min = 1, max = 1000))]
    pub failure_threshold: Option<u32>,
    /// Runs in a row that must pass before the probe counts as passing. Default 1.
    #[schemars(range(min = 1, max = 1000))]
    pub success_threshold: Option<u32>,
    #[serde(flatten)]
    pub kind: ProbeKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum OnUnreachable {
    Fail,
    Error,
}
