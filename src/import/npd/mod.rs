//! Imports node-problem-detector. `docs/migrating.md` lists what differs.
//!
//! [`installation`] tells which monitors run on which nodes, and `pod` what they see of the node. [`convert()`] turns
//! one monitor into a draft, and [`reconcile()`] makes the drafts fit together.

mod convert;
mod duration;
mod fields;
pub mod installation;
mod log;
mod pattern;
mod plugin;
mod plugin_call;
mod pod;
mod programs;
mod reconcile;
mod reliance;

pub use convert::convert;
pub use fields::ConfigError;
pub use plugin::{MonitorContext, NOT_FOUND};
pub use pod::{ConfigMapFiles, DetectorPod, PodFile};
pub use reconcile::reconcile;
