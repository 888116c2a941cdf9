//! TLS for HTTPS probes: the handshake (`connect`), and the check of the server's certificate (`verifier`).

mod connect;
mod identity;
mod verifier;

pub use connect::{connect, own_limit};
