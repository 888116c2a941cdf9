//! The `filesystem` probe: `find` says which mounts it is about, and `inspect` looks at one.

mod find;
mod inspect;
mod observe;

pub use inspect::passes;
pub use observe::{hung_pod_volume, observe, observe_all};
