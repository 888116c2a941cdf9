//! The calls to the API server, and the clock, by which drains and a repair's steps are carried out.
//!
//! Those are protocols of several calls, whose order is what makes them safe. They are written once against
//! [`KubeApi`], and run unchanged on a real server (`live`) and on the one in `crate::simulation::cluster`.

mod calls;
mod live;

pub use calls::{ApiCollection, KubeApi};
pub use live::LiveApi;
