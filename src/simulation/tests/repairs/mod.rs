//! The scenario with repairs: machines that fall sick and reboot, their Pods, and nodepulse's neighbours.
//!
//! `faults` is what goes wrong, and what people do. It acts on a `world` of `machine`s under two `policies`, with a
//! provisioner and a remediator (`neighbours`). All that happens is held to the rules by the `checker`.

mod checker;
mod faults;
mod machine;
mod neighbours;
mod policies;
mod world;

pub use faults::RepairSimulation;
