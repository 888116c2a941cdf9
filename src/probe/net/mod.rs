//! How probes talk to servers: a connection to an `endpoint`, with `tls` and `http` over it.

pub mod certificate;
pub mod credentials;
pub mod endpoint;
pub mod http;
mod redirect;
mod tls;
mod token_mask;
