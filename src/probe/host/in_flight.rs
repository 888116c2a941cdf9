//! The blocking calls that are running on a node, so that a target which hangs takes one thread however many probes look
//! at it, and however often.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

/// When each running call began, by a key that says what it does and to which target.
#[derive(Clone, Default)]
pub struct InFlight(Arc<Mutex<HashMap<String, Instant>>>);

/// Ends the call when it is dropped.
pub struct CallGuard(InFlight, String);

impl InFlight {
    /// Fails with the time at which the same call began, if it is still running.
    pub fn begin(&self, key: &str) -> Result<CallGuard, Instant> {
        let mut calls = self.lock();
        if let Some(began) = calls.get(key) {
            return Err(*began);
        }
        calls.insert(key.to_owned(), Instant::now());
        Ok(CallGuard(self.clone(), key.to_owned()))
    }

    pub fn began(&self, key: &str) -> Option<Instant> {
        self.lock().get(key).copied()
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<String, Instant>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for CallGuard {
    fn drop(&mut self) {
        self.0.lock().remove(&self.1);
    }
}
