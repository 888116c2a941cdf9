//! Turns consecutive outcomes into a probe's verdict, as `failureThreshold` and `successThreshold` do for a Pod.

use super::outcome::Outcome;

/// How many outcomes in a row change the verdict.
#[derive(Clone, Copy, Debug)]
pub struct Thresholds {
    pub failure: u32,
    /// An Error must also be the last of this many Errors.
    pub error: u32,
    pub success: u32,
}

/// Counts one probe's consecutive outcomes, and holds the last one that reached its threshold.
#[derive(Clone, Debug, Default)]
pub struct ThresholdCounter {
    verdict: Option<Outcome>,
    passes: u32,
    non_passes: u32,
    errors: u32,
    has_passed: bool,
    /// While there is no verdict: the last outcome, and why that is not enough.
    progress: Option<(Outcome, String)>,
}

impl ThresholdCounter {
    /// `None` while the probe is pending.
    pub fn verdict(&self) -> Option<&Outcome> {
        self.verdict.as_ref()
    }

    /// The verdict, or while the probe is pending its last outcome.
    pub fn provisional_verdict(&self) -> Option<&Outcome> {
        self.verdict().or(self.progress.as_ref().map(|(outcome, _)| outcome))
    }

    /// Why the runs so far give no verdict. `None` before the first run, and once there is a verdict.
    pub fn progress(&self) -> Option<&str> {
        self.progress.as_ref().map(|(_, why)| why.as_str())
    }

    /// Counts one run. `starting_up` says that the node is within the policy's start-up grace.
    pub fn record(&mut self, outcome: Outcome, thresholds: Thresholds, starting_up: bool) {
        self.errors = if matches!(outcome, Outcome::Error(_)) { self.errors.saturating_add(1) } else { 0 };
        let needed = thresholds.failure.max(if self.errors > 0 { thresholds.error } else { 0 });
        let reached = if outcome == Outcome::Pass {
            (self.passes, self.non_passes) = (self.passes.saturating_add(1), 0);
            self.has_passed |= self.passes >= thresholds.success;
            self.passes >= thresholds.success
        } else if starting_up && !self.has_passed {
            self.passes = 0;
            false
        } else {
            (self.passes, self.non_passes) = (0, self.non_passes.saturating_add(1));
            self.non_passes >= thresholds.failure && (self.errors == 0 || self.errors >= thresholds.error)
        };
        if reached {
            (self.verdict, self.progress) = (Some(outcome), None);
        } else if self.verdict.is_none() {
            let why = match &outcome {
                Outcome::Pass => format!("{} of {} passes in a row", self.passes, thresholds.success),
                Outcome::Fail(cause) | Outcome::Error(cause) if starting_up => {
                    format!("failures do not count during startupGraceSeconds, last run: {cause}")
                }
                Outcome::Fail(cause) | Outcome::Error(cause) => {
                    format!("{} of {needed} failures in a row, last run: {cause}", self.non_passes)
                }
            };
            self.progress = Some((outcome, why));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{outcome, seeded};

    /// One letter for each run, in lower case during the start-up grace; one for each verdict, `-` for pending.
    fn verdicts(runs: &str, failure: u32, success: u32) -> String {
        let mut counter = ThresholdCounter::default();
        let step = |run: char| {
            counter.record(
                outcome(run.to_ascii_uppercase()).unwrap(),
                Thresholds { failure, error: 1, success },
                run.is_lowercase(),
            );
            counter.verdict().and_then(|verdict| verdict.name().chars().next()).unwrap_or('-').to_ascii_uppercase()
        };
        runs.chars().map(step).collect()
    }

    #[test]
    fn table() {
        for (case, runs, failure, success, expected) in [
            ("two failures of three change nothing", "PFFPFFP", 3, 1, "PPPPPPP"),
            ("the third does", "PFFFP", 3, 1, "PPPFP"),
            ("pending until a threshold is met", "FFF", 3, 1, "--F"),
            ("the last non-pass says which", "FFEFE", 3, 1, "--EFE"),
            ("recovery has its own threshold", "FPFPP", 1, 2, "FFFFP"),
            ("failures at start-up do not count", "fffFF", 2, 1, "----F"),
            ("unless the probe has passed", "fpff", 2, 1, "-PPF"),
        ] {
            assert_eq!(verdicts(runs, failure, success), expected, "{case}");
        }
    }

    #[test]
    fn errors_can_have_a_threshold_of_their_own() {
        let (mut counter, thresholds) = (ThresholdCounter::default(), Thresholds { failure: 1, error: 3, success: 1 });
        let step = |run| {
            counter.record(outcome(run).unwrap(), thresholds, false);
            counter.verdict().unwrap().name().chars().next().unwrap()
        };
        assert_eq!("PEEFFEEE".chars().map(step).collect::<String>(), "pppffffe");
    }

    #[test]
    fn a_pending_probe_says_how_far_it_is() {
        for (runs, expected) in [
            ("", None),
            ("P", Some("1 of 2 passes in a row")),
            ("PFE", Some("2 of 3 failures in a row, last run: blind")),
            ("ffff", Some("failures do not count during startupGraceSeconds, last run: broken")),
            ("PPF", None),
        ] {
            let (mut counter, thresholds) =
                (ThresholdCounter::default(), Thresholds { failure: 3, error: 1, success: 2 });
            for run in runs.chars() {
                counter.record(outcome(run.to_ascii_uppercase()).unwrap(), thresholds, run.is_lowercase());
            }
            assert_eq!(counter.progress(), expected, "{runs}");
        }
    }

    #[test]
    fn the_provisional_verdict_is_the_last_outcome_only_while_there_is_no_verdict() {
        let (mut counter, thresholds) = (ThresholdCounter::default(), Thresholds { failure: 3, error: 1, success: 1 });
        assert_eq!(counter.provisional_verdict(), None);
        let step = |run| {
            counter.record(outcome(run).unwrap(), thresholds, false);
            counter.provisional_verdict().unwrap().name().chars().next().unwrap()
        };
        assert_eq!("FEPFFF".chars().map(step).collect::<String>(), "fepppf");
    }

    proptest! {
        #![proptest_config(seeded())]
        #[test]
        fn a_verdict_changes_exactly_at_its_threshold(runs in "[PFE]{1,40}", failure in 1..5_u32, success in 1..5_u32) {
            let mut expected = '-';
            for (index, verdict) in verdicts(&runs, failure, success).char_indices() {
                let so_far = &runs[..=index];
                let in_a_row = |letters: &[char]| so_far.len() - so_far.trim_end_matches(letters).len();
                if in_a_row(&['P']) >= success as usize || in_a_row(&['F', 'E']) >= failure as usize {
                    expected = so_far.chars().last().unwrap();
                }
                prop_assert_eq!(verdict, expected);
            }
        }
    }
}
