//! From an observation to a verdict. It and the probe's `expect` give the run's `outcome`, and enough outcomes in a row give
//! the verdict (`threshold`). `readings` words the values that made an expression fail.

pub mod outcome;
mod readings;
pub mod threshold;
