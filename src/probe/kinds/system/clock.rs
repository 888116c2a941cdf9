//! The kernel's own view of its clock, which chrony, ntpd and systemd-timesyncd all keep up; see adjtimex(2).

use std::io;

use crate::api::probe::system::ClockSync;
use crate::probe::error::NEEDS_PRIVILEGE;

/// The kernel's bound on the clock's error starts at this value at boot, and grows back to it by 0.5 ms a second when
/// no daemon lowers it.
const UNSYNCHRONIZED_MICROSECONDS: i32 = 16_000_000;

/// The state of the clock with its part of the summary, or why it cannot be read.
#[expect(unsafe_code, reason = "no safe wrapper offers adjtimex")]
pub fn read() -> Result<(ClockSync, String), String> {
    // SAFETY: `timex` is plain integers, and the kernel writes only within it. With `modes` zero it sets nothing.
    // The C library's wrapper would call clock_adjtime, which some runtimes' seccomp profiles refuse.
    let (result, state) = unsafe {
        let mut state: libc::timex = std::mem::zeroed();
        (libc::syscall(libc::SYS_adjtimex, &raw mut state), state)
    };
    if result < 0 {
        return Err(format!("cannot call adjtimex: {}; {NEEDS_PRIVILEGE}", io::Error::last_os_error()));
    }
    Ok(describe(i32::try_from(state.maxerror).unwrap_or(UNSYNCHRONIZED_MICROSECONDS)))
}

// The status flag STA_UNSYNC would mislead: chrony leaves it set unless it also manages the hardware clock.
fn describe(max_error_microseconds: i32) -> (ClockSync, String) {
    let synchronized = max_error_microseconds < UNSYNCHRONIZED_MICROSECONDS;
    let max_error_seconds = f64::from(max_error_microseconds) / 1e6;
    let summary = if synchronized {
        format!("the clock is off by at most {max_error_seconds:.3}s")
    } else {
        "the clock is not synchronised".to_owned()
    };
    (ClockSync { synchronized, max_error_seconds }, summary)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::policy::compile;
    use crate::probe::observation::Observation;
    use crate::probe::verdict::outcome::{Outcome, evaluate};

    /// A test may not set the machine's clock, so the example gets the kernel's error bound from here.
    #[test]
    fn the_clock_example_fails_only_when_the_kernel_has_lost_its_bound() {
        let example: Value = serde_saphyr::from_str(include_str!("../../../../examples/clock.yaml")).unwrap();
        let policy = compile(&example.into());
        for (microseconds, healthy) in [(2_500, true), (1_024_000, true), (15_999_500, true), (16_000_000, false)] {
            let (clock, summary) = describe(microseconds);
            let observed = Observation { fields: json!({"clock": clock}), passes: true, summary, absent: Vec::new() };
            match evaluate(&policy.probes[0], &Ok(observed), &mut crate::cel::CostBudget::unlimited()) {
                Outcome::Pass => assert!(healthy, "{microseconds}"),
                Outcome::Fail(message) => assert!(!healthy && message.contains("not synchronised"), "{message}"),
                Outcome::Error(message) => panic!("{message}"),
            }
        }
    }
}
