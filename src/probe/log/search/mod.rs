//! Finds the records that match a probe. One `scan` for the literals of all probes (`prefilter`) rules out nearly every
//! record. Each probe's `matcher` tests the rest, under a `meter` that stops it when its time is up.

pub mod filter;
pub mod matcher;
pub mod meter;
mod multiline;
mod prefilter;
pub mod scan;
pub mod subject;
