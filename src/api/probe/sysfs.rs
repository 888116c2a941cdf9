//! The settings of a `sysfs` probe, and what it observes.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::api::schema::EXCLUDED_PATHS;

/// Reads attributes of each folder under /sys that matches a pattern, such as each network interface. It has no default
/// verdict, so it needs expect.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SysfsProbe {
    /// A pattern of folders that starts with /sys/, such as /sys/class/net/*. Each match is a target.
    #[schemars(length(max = 512), pattern(r"^/sys/[^\x00]*$"))]
    pub glob: String,
    /// Patterns of whole paths to leave out of the glob. Each starts with / or with **/. At most 32.
    #[serde(default)]
    #[schemars(length(max = 32), inner(length(max = 256), pattern(EXCLUDED_PATHS)))]
    pub exclude: Vec<String>,
    /// The files to read, as paths relative to each folder, such as operstate or statistics/rx_errors. At most 16.
    #[schemars(length(min = 1, max = 16), inner(length(max = 256), pattern(r"^[^/\x00][^\x00]*$")))]
    pub attributes: Vec<String>,
    /// The seconds over which self.increase is taken. Default: since the previous run.
    #[schemars(range(min = 1, max = 2_592_000))]
    pub window_seconds: Option<u32>,
    /// Also fail for a target that has passed or failed in this boot, and is now gone or left out by where. A reboot or `nodepulse
    /// ack` forgets it. Default false.
    #[serde(default)]
    pub remember_targets: bool,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct SysfsObservation {
    /// Each attribute's text, without the white space around it. One that cannot be read is absent.
    pub text: BTreeMap<String, String>,
    /// Each attribute's number, decimal or with 0x, and without a unit or a name after it. One that holds none is
    /// absent.
    pub number: BTreeMap<String, f64>,
    /// How much each number grew within the window; 0 on the first run. One that fell counts from zero.
    pub increase: BTreeMap<String, f64>,
}
