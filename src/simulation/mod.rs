//! The real controller and agents on a `cluster` in memory. `policy_test` plays users' tests on it, for `nodepulse test`,
//! and `tests` puts it under random faults.

pub mod cluster;
pub mod policy_test;
#[cfg(test)]
mod tests;
