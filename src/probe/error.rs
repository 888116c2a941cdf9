//! Why a run of a probe has no observation.

/// The remedy for a denied system call.
pub const NEEDS_PRIVILEGE: &str = "run the agent with more privilege (chart value agent.privileged=true)";

/// The variant and the probe decide whether the run counts as a failure of the node or as an error of the probe.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub enum ProbeError {
    /// A timeout, a stuck call or a refused connection.
    Unreachable(String),
    /// The target answered, but with nothing that an expression could look at.
    BadResponse(String),
    /// The probe itself could not work, which says nothing about the target. The text names the remedy.
    CannotObserve(String),
}

impl ProbeError {
    /// For a state that only a bug in nodepulse can bring about.
    pub fn internal(cause: impl std::fmt::Display) -> Self {
        Self::CannotObserve(format!("internal error, please report it: {cause}"))
    }

    pub fn timed_out(timeout: std::time::Duration) -> Self {
        Self::Unreachable(format!("timed out after {}s", timeout.as_secs()))
    }

    /// Classifies a failed system call as the target's fault or the agent's. `action` completes the word "cannot".
    pub fn from_io(action: &str, error: impl Into<std::io::Error>) -> Self {
        use rustix::io::Errno;
        let error = error.into();
        let cause = format!("cannot {action}: {error}");
        match Errno::from_io_error(&error) {
            Some(Errno::ACCESS | Errno::PERM) => Self::CannotObserve(format!("{cause}; {NEEDS_PRIVILEGE}")),
            Some(Errno::MFILE | Errno::NOMEM) => {
                Self::CannotObserve(format!("{cause}; raise the agent's resource limits"))
            }
            Some(
                Errno::CONNREFUSED
                | Errno::CONNRESET
                | Errno::TIMEDOUT
                | Errno::HOSTUNREACH
                | Errno::HOSTDOWN
                | Errno::NETUNREACH
                | Errno::ADDRNOTAVAIL
                | Errno::NOTCONN,
            ) => Self::Unreachable(cause),
            _ => Self::BadResponse(cause),
        }
    }
}
