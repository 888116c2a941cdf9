//! One module for each probe kind. `probe::prober` calls its function `observe`, or `observe_all` for many targets,
//! with the kind's settings from `api::probe`.

pub mod cloud_notice;
pub mod dns;
pub mod exec;
pub mod file;
pub mod filesystem;
pub mod grpc;
pub mod http_get;
pub mod log;
pub mod metric;
pub mod node;
pub mod peers;
pub mod pod;
pub mod process;
pub mod sysfs;
pub mod system;
pub mod systemd;
pub mod tcp_socket;
