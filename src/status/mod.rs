//! Computes a policy's status. `counts` counts its nodes as they change, and `build` turns the counts into the status.

pub mod build;
pub mod counts;
pub mod return_to_service;
#[cfg(test)]
mod tests;
