//! The probe kinds.

mod dns;
mod exec;
mod file;
mod filesystem;
mod grpc;
mod http_get;
pub(super) mod log;
pub(super) mod metric;
mod node;
mod pod;
mod system;
mod systemd;
mod tcp_socket;

use super::{Registration, register};

pub(super) const ALL: &[Registration] = &[
    register::<dns::Dns>(),
    register::<exec::Exec>(),
    register::<file::File>(),
    register::<filesystem::Filesystem>(),
    register::<grpc::Grpc>(),
    register::<http_get::HttpGet>(),
    register::<log::Log>(),
    register::<metric::Metric>(),
    register::<node::Node>(),
    register::<pod::Pod>(),
    register::<system::System>(),
    register::<systemd::Systemd>(),
    register::<tcp_socket::TcpSocket>(),
];
