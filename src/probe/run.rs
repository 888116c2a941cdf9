//! What a probe kind may use while it runs.

use std::sync::Arc;
use std::time::Duration;

use super::error::ProbeError;
use super::host::Host;
use super::host::root::HostRoot;
use super::memory::RunMemory;
use crate::policy::Probe;

/// What a run compares counters with, to find their increase.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Baseline {
    /// The run before it.
    #[default]
    Previous,
    /// The run before that, since the previous run's result was thrown away.
    Earlier,
    /// There is no other run, as in `nodepulse check`.
    Nothing,
}

pub struct RunContext {
    pub host: Arc<Host>,
    pub probe: Arc<Probe>,
    /// Selects the lock for blocking calls. It is the same after the policy is edited or re-created, so that a stuck
    /// call still holds back the probe's later runs.
    pub lock_key: String,
    pub memory: RunMemory,
    pub baseline: Baseline,
}

impl RunContext {
    pub fn new(host: Arc<Host>, probe: Arc<Probe>, lock_key: String) -> Self {
        Self { host, probe, lock_key, memory: RunMemory::default(), baseline: Baseline::default() }
    }

    /// A deadline just before the probe's timeout, for a kind that can say more than "timed out". Call it at the start
    /// of the run.
    pub fn early_deadline(&self) -> tokio::time::Instant {
        tokio::time::Instant::now() + self.probe.timeout().saturating_sub(Duration::from_millis(100))
    }

    /// Runs a call that may get stuck in the kernel on a thread of its own. While one is stuck, later runs of this
    /// probe wait for it and time out, instead of taking more threads.
    pub async fn blocking<T: Send + 'static>(
        &self,
        call: impl FnOnce(&HostRoot) -> Result<T, ProbeError> + Send + 'static,
    ) -> Result<T, ProbeError> {
        let guard = self.host.blocking_lock(&self.lock_key).lock_owned().await;
        let host = Arc::clone(&self.host);
        let finished = tokio::task::spawn_blocking(move || {
            let _guard = guard;
            call(&host.root)
        });
        finished.await.map_err(ProbeError::internal)?
    }
}
