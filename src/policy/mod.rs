//! Validates a policy and compiles it into the form that both roles work with.

mod compile;
mod compiled;
mod forgery;
pub mod hold;
mod literals;
pub mod log_rules;
mod problem;
mod rules;
pub mod schema_check;
pub mod scope;
pub mod selector;
pub mod silence;
mod skew;
pub mod unknown_reasons;
pub mod unknown_types;
mod warnings;
mod window;

pub use compile::{compile, is_paused};
pub use compiled::{Policies, Policy, Probe};
pub use problem::{PROBLEMS_SHOWN, Problem, ProblemKind};
pub use skew::compile_stored;
