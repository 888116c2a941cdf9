//! What probes remember across restarts: the `checkpoint`, which `store` saves to disk. It holds each log probe's position and
//! `latch`, and the `targets` that `sysfs` probes remember. `latch` lists where one is set, held, cleared and restored.

pub mod checkpoint;
pub mod latch;
pub mod mutex;
pub mod store;
pub mod targets;
