//! The probe kinds.

mod exec;
mod file;
mod filesystem;
mod http_get;
pub(super) mod log;
mod node;
mod tcp_socket;

use super::{Registration, register};

pub(super) const ALL: &[Registration] = &[
    register::<exec::Exec>(),
    register::<file::File>(),
    register::<filesystem::Filesystem>(),
    register::<http_get::HttpGet>(),
    register::<log::Log>(),
    register::<node::Node>(),
    register::<tcp_socket::TcpSocket>(),
];
