//! The settings of an `exec` probe, and what it observes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Runs a command, if the agent allows it (--allow-exec). Passes by default when it exits with 0.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ExecProbe {
    /// The program and its arguments. No shell is involved unless you name one. $(NODE_NAME) and $(NODE_IP) are
    /// expanded. At most 64 entries.
    #[schemars(length(min = 1, max = 64), inner(length(max = 65536)))]
    pub command: Vec<String>,
    /// Environment variables. Besides these, the command gets only PATH. At most 32.
    #[serde(default)]
    #[schemars(length(max = 32))]
    pub env: Vec<EnvVar>,
    /// Host (the default) runs the node's programs on the node's filesystem. Container runs those of the agent's
    /// image.
    pub run_in: Option<RunIn>,
    /// How to read the exit code. Kubelet (the default): anything but 0 fails. NodeProblemDetector: 1 fails, and
    /// anything above is an error, which makes the condition Unknown. A program that is missing is an error under both.
    pub exit_codes: Option<ExitCodes>,
}

/// An environment variable.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct EnvVar {
    /// The variable's name.
    #[schemars(length(max = 256), pattern("^[A-Za-z_][A-Za-z0-9_]*$"))]
    pub name: String,
    /// The variable's value. $(NODE_NAME) and $(NODE_IP) are expanded. Anyone who may read the policy can read it.
    #[serde(default)]
    #[schemars(length(max = 8192))]
    pub value: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum RunIn {
    Host,
    Container,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum ExitCodes {
    Kubelet,
    NodeProblemDetector,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ExecObservation {
    /// The exit code; 128 plus the signal's number if a signal ended the command.
    pub exit_code: i32,
    /// The first 256 KiB of standard output.
    pub stdout: String,
    /// The first 256 KiB of standard error.
    pub stderr: String,
    /// Whether stdout or stderr was longer than 256 KiB.
    pub truncated: bool,
    /// Standard output as JSON. Absent if it is not JSON.
    pub json: Option<Value>,
}
