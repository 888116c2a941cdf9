//! The settings of a `file` probe, and what it observes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::api::schema::{ABSOLUTE_PATH, EXCLUDED_PATHS, rule};

/// Looks at a path on the node, or at each that matches a pattern. Passes by default when it exists.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [
    rule("has(self.path) != has(self.glob)", "set either path or glob, and not both"),
    rule("has(self.glob) || !has(self.exclude)", "exclude narrows a glob: remove it, or use glob instead of path"),
]))]
pub struct FileProbe {
    /// The absolute path on the node. Symlinks are followed.
    #[schemars(length(max = 4096), pattern(ABSOLUTE_PATH))]
    pub path: Option<String>,
    /// Instead of path: a pattern of absolute paths, such as /var/crash/*.dump. Each match is a target.
    #[schemars(length(max = 512), pattern(ABSOLUTE_PATH))]
    pub glob: Option<String>,
    /// Patterns of whole paths to leave out of the glob. Each starts with / or with **/. At most 32.
    #[serde(default)]
    #[schemars(length(max = 32), inner(length(max = 256), pattern(EXCLUDED_PATHS)))]
    pub exclude: Vec<String>,
}

#[derive(Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FileObservation {
    /// Whether the path exists. If not, its other fields are absent.
    pub exists: bool,
    /// File, Directory, Socket, Fifo, CharDevice or BlockDevice.
    pub kind: Option<&'static str>,
    /// The size in bytes.
    pub bytes: Option<u64>,
    /// Seconds since the last modification.
    pub age_seconds: Option<i64>,
    /// The first 256 KiB of a regular file.
    pub content: Option<String>,
    /// Whether the file was longer than 256 KiB.
    pub truncated: Option<bool>,
    /// The content as a number. Absent unless that is all the file holds.
    pub number: Option<f64>,
    /// The content as JSON. Absent if it is not JSON.
    pub json: Option<Value>,
    /// Seconds until the file's first certificate, PEM or DER, expires; negative once it has.
    pub certificate_expires_in_seconds: Option<i64>,
    /// Seconds from the start of that certificate's validity to its end.
    pub certificate_lifetime_seconds: Option<i64>,
}
