//! A probe in a policy: the fields that all have (`spec`), and one file for each kind.
//!
//! A kind has two types. Its settings are part of the CRD. Its observation is `self` in expressions, where a field that
//! is `None` is absent. The doc comments of both become `kubectl explain` and docs/probes.

pub mod cloud_notice;
pub mod dns;
pub mod endpoint;
pub mod exec;
pub mod file;
pub mod filesystem;
pub mod grpc;
pub mod http_get;
pub mod http_target;
pub mod kind;
pub mod log;
pub mod metric;
pub mod node;
pub mod peers;
pub mod pod;
pub mod process;
pub mod spec;
pub mod sysfs;
pub mod system;
pub mod systemd;
pub mod tcp_socket;
