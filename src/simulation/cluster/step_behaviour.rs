//! How a step fares, whether an agent makes it or a Pod.

use std::time::Duration;

#[derive(Clone, Copy, PartialEq)]
pub enum StepBehaviour {
    /// It works, and takes this long. A reboot begins at once.
    Completes(Duration),
    Fails(Duration),
    /// It fails at its timeout.
    Hangs,
    /// The call that would begin it is refused, or its Pod's image cannot be pulled.
    IsDenied,
    /// The agent lacks the flag for it, or admission refuses its Pod.
    IsNotAllowed,
}
