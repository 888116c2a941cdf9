//! The `sysfs` probe.

mod attribute;
mod observe;

pub use observe::{SysfsHistory, complete, describe, observe_all};
