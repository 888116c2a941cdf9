//! The probe kinds.

mod exec;
mod file;
mod filesystem;
mod http_get;
mod node;
mod tcp_socket;

use super::{Registration, register};

pub(super) const ALL: &[Registration] = &[
    register::<exec::Exec>(),
    register::<file::File>(),
    register::<filesystem::Filesystem>(),
    register::<http_get::HttpGet>(),
    register::<node::Node>(),
    register::<tcp_socket::TcpSocket>(),
];
