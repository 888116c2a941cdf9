//! The settings of a drain, which is an action's effect or a repair's step.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::selector::LabelSelector;
use crate::time::seconds;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct DrainSpec {
    /// Seconds after which the drain has timed out. The node stays cordoned. An action's drain is tried again with
    /// backoff, and a repair's follows its onTimeout. Default 600.
    #[schemars(range(min = 1, max = 86400))]
    pub timeout_seconds: Option<u32>,
    /// Seconds that each Pod gets to stop. Default: the Pod's own. At least 1, since a drain never force-deletes.
    #[schemars(range(min = 1, max = 86400))]
    pub grace_period_seconds: Option<u32>,
    /// Also evict Pods with emptyDir volumes, whose data is lost. Otherwise they block the drain. Default false.
    pub delete_empty_dir_data: bool,
    /// Also evict Pods that no controller will replace. Otherwise they block the drain. Default false.
    pub evict_unmanaged: bool,
    /// Pods with any of these annotations, each KEY or KEY=VALUE, are left on the node. Before a reboot, a remediation
    /// or a deletion, they are evicted last instead. Default: cluster-autoscaler.kubernetes.io/safe-to-evict=false.
    /// Give an empty list to leave none. At most 16.
    #[schemars(length(max = 16), inner(length(min = 1, max = 512)))]
    pub skip_pod_annotations: Option<Vec<String>>,
    /// A label selector of Pods, in any namespace, that must end by themselves before anything is evicted. The wait
    /// counts towards timeoutSeconds.
    pub wait_for: Option<LabelSelector>,
}

impl DrainSpec {
    pub fn timeout(&self) -> Duration {
        seconds(self.timeout_seconds.unwrap_or(600))
    }
}
