//! Decides the outcome of a run from what it saw of each target, and words its message.

use std::collections::BTreeSet;

use serde_json::json;

use crate::api::MAX_TARGETS;
use crate::cel::CostBudget;
use crate::policy::Probe;
use crate::probe::error::ProbeError;
use crate::probe::observation::{Findings, Observation, Target};
use crate::probe::verdict::outcome::{Outcome, evaluate, expectation, explain, failure_message, of_error, passes};
use crate::text::{DETAIL_LIMIT, one_line, some_of};

/// The cost units that the expressions of one run may take for all its targets together. Without this, a probe could
/// keep a thread that all policies share for a thousand times as long as with one target.
const UNITS_PER_RUN: usize = 5_000_000;
/// A message tells what was read of as many targets as fit in this many bytes, and only names the next ones.
const DETAILS_BYTES: usize = 240;

pub struct TargetsOutcome {
    pub outcome: Outcome,
    /// For a person: the outcome's message or, if the run passed, what it saw.
    pub message: String,
}

pub fn judge(probe: &Probe, findings: &Findings, budget: &mut CostBudget) -> TargetsOutcome {
    judge_with_memory(probe, findings, &BTreeSet::new(), budget).0
}

/// Each of the `remembered` targets fails if it is gone, or if `where` leaves it out. Also returns the targets to
/// remember: those that pass, and those that fail, since a disk that is dying since the boot may vanish next.
pub fn judge_with_memory<'a>(
    probe: &Probe,
    findings: &'a Findings,
    remembered: &BTreeSet<String>,
    budget: &mut CostBudget,
) -> (TargetsOutcome, Vec<&'a str>) {
    let mut judged = Vec::new();
    let (outcome, summary) = match findings {
        Findings::Single(result) => {
            (evaluate(probe, result, budget), result.as_ref().map(|seen| seen.summary.clone()).unwrap_or_default())
        }
        Findings::Many(targets) => {
            let units = budget.0.min(UNITS_PER_RUN);
            let mut left = CostBudget(units);
            let found = TargetTally::of(probe, targets, &mut left);
            let failing = found.failing.iter().filter(|target| !target.is_unlisted);
            judged.extend(found.passing.iter().chain(failing).map(|target| target.name.as_str()));
            let lost = lost_targets(remembered, targets, &found.left_out);
            let mut tally = TargetTally { lost: lost.len(), ..found };
            tally.failing.extend(&lost);
            let outcome = if left.is_used_up() && units == UNITS_PER_RUN {
                let remedy = "simplify them, or narrow the targets";
                Outcome::Error(format!("the expressions are too costly for {}: {remedy}", counted(targets.len())))
            } else {
                tally.outcome(probe, &mut left)
            };
            budget.0 -= units - left.0;
            (outcome, tally.summary())
        }
    };
    let message = match &outcome {
        Outcome::Pass => one_line(&summary, DETAIL_LIMIT),
        Outcome::Fail(message) | Outcome::Error(message) => message.clone(),
    };
    (TargetsOutcome { outcome, message }, judged)
}

/// The remembered targets that no longer count, each with what has become of it.
fn lost_targets(remembered: &BTreeSet<String>, found: &[Target], left_out: &[&Target]) -> Vec<Target> {
    let mut gone: BTreeSet<_> = remembered.iter().collect();
    for target in found {
        gone.remove(&target.name);
    }
    // They may all be in a folder that could not be listed.
    if found.iter().any(|target| target.is_unlisted) {
        gone.clear();
    }
    let changed =
        left_out.iter().filter(|target| remembered.contains(&target.name)).map(|Target { name, result, .. }| {
            (name, result.as_ref().map_or_else(ToString::to_string, |observation| observation.summary.clone()))
        });
    let lost = |(name, now): (&String, String)| {
        let cause = format!("{now}, after it had counted in this boot: if that is meant, run nodepulse ack");
        Target { name: name.clone(), result: Err(ProbeError::BadResponse(cause)), is_unlisted: false }
    };
    gone.into_iter().map(|name| (name, format!("{name} is gone"))).chain(changed).map(lost).collect()
}

/// The targets of one run, by their results.
#[derive(Default)]
struct TargetTally<'a> {
    passing: Vec<&'a Target>,
    failing: Vec<&'a Target>,
    /// Those that may or may not fail, each with the cause.
    unknown: Vec<(&'a Target, String)>,
    /// How many of `unknown` may turn out not to count.
    uncounted: usize,
    /// How many of `failing` are only remembered, and so do not count towards `minTargets`.
    lost: usize,
    left_out: Vec<&'a Target>,
}

impl<'a> TargetTally<'a> {
    fn of(probe: &Probe, targets: &'a [Target], budget: &mut CostBudget) -> Self {
        let mut tally = Self::default();
        for target in targets {
            match is_selected(probe, target, budget) {
                Ok(true) => tally.add(probe, target, budget),
                Ok(false) => tally.left_out.push(target),
                Err(cause) => {
                    tally.unknown.push((target, cause));
                    tally.uncounted += 1;
                }
            }
        }
        tally
    }

    fn add(&mut self, probe: &Probe, target: &'a Target, budget: &mut CostBudget) {
        let passed = match &target.result {
            Ok(observation) => passes(probe, observation, budget),
            Err(error) => match of_error(probe, error) {
                Outcome::Error(cause) => Err(cause),
                Outcome::Pass | Outcome::Fail(_) => Ok(false),
            },
        };
        match passed {
            Ok(true) => self.passing.push(target),
            Ok(false) => self.failing.push(target),
            Err(cause) => {
                self.unknown.push((target, cause));
                self.uncounted += usize::from(target.is_unlisted);
            }
        }
    }

    /// A target that is unknown makes an Error only if it could change the result.
    fn outcome(&self, probe: &Probe, budget: &mut CostBudget) -> Outcome {
        let (tolerated, needed) = (probe.spec.max_failing_targets.unwrap_or(0), probe.spec.min_targets);
        let hides_targets = self.failing.iter().chain(self.unknown.iter().map(|(it, _)| it)).any(|it| it.is_unlisted);
        let hidden = if hides_targets { MAX_TARGETS } else { 0 };
        let found = self.total() - self.lost;
        let (most, least) = (found + hidden, found - self.uncounted);
        let line = |message: String| one_line(&message, DETAIL_LIMIT);
        let too_few = needed.filter(|needed| most < *needed);
        if self.failing.len() > tolerated {
            let short = too_few.map(|needed| format!(", and there should be {needed}")).unwrap_or_default();
            Outcome::Fail(line(self.failures(probe, &short, budget)))
        } else if let Some(needed) = too_few {
            Outcome::Fail(line(format!("found {}, but minTargets is {needed}{}", counted(most), self.names())))
        } else if self.total() == 0 && needed.is_none() {
            let cause = match self.left_out.len() {
                0 => "found no target: correct the probe".to_owned(),
                count => format!("where leaves out all of the {}: correct it", counted(count)),
            };
            Outcome::Error(format!("{cause}, or set minTargets: 0 if a node may have none"))
        } else if self.failing.len() + self.unknown.len() + hidden > tolerated
            || least < needed.unwrap_or(usize::from(self.lost == 0))
        {
            Outcome::Error(line(self.doubts(probe, budget)))
        } else {
            Outcome::Pass
        }
    }

    fn total(&self) -> usize {
        self.passing.len() + self.failing.len() + self.unknown.len()
    }

    fn failures(&self, probe: &Probe, note: &str, budget: &mut CostBudget) -> String {
        let details = describe(&self.failing, |index| match &self.failing[index].result {
            Ok(observation) => failure_message(probe, observation, "", budget),
            Err(error) => error.to_string(),
        });
        let quotes_expect = probe.message.is_none() && self.failing.iter().any(|target| target.result.is_ok());
        let expectation = if quotes_expect { expectation(probe) } else { String::new() };
        let verb = if self.failing.len() == 1 { "fails" } else { "fail" };
        format!("{} of {} {verb}{note}: {details}{expectation}", self.failing.len(), counted(self.total()))
    }

    fn doubts(&self, probe: &Probe, budget: &mut CostBudget) -> String {
        if self.unknown.is_empty() {
            return self.failures(probe, ", and may hide others", budget);
        }
        let targets: Vec<_> = self.unknown.iter().map(|(target, _)| *target).collect();
        let details = describe(&targets, |index| self.unknown[index].1.clone());
        format!("cannot tell for {} of {}: {details}", targets.len(), counted(self.total()))
    }

    /// The first few names after a colon, if there are any.
    fn names(&self) -> String {
        let all = self.passing.iter().chain(&self.failing).chain(self.unknown.iter().map(|(target, _)| target));
        let names: Vec<_> = all.map(|target| &target.name).collect();
        if names.is_empty() { String::new() } else { format!(": {}", some_of(&names)) }
    }

    fn summary(&self) -> String {
        let seen = |index: usize| self.passing[index].result.as_ref().map(|it| it.summary.clone()).unwrap_or_default();
        let verb = if self.passing.len() == 1 { "passes" } else { "pass" };
        match (self.total(), self.passing.len()) {
            (0, _) => "found no target, and needs none".into(),
            (total, 0) => format!("none of {} passes, as maxFailingTargets allows", counted(total)),
            (total, passing) => format!("{passing} of {} {verb}: {}", counted(total), describe(&self.passing, seen)),
        }
    }
}

/// Whether `where` lets the target count. Of one that was not observed, `where` sees only the name.
fn is_selected(probe: &Probe, target: &Target, budget: &mut CostBudget) -> Result<bool, String> {
    let Some(filter) = &probe.filter else { return Ok(true) };
    let cannot =
        |failure, observation: &Observation| format!("cannot evaluate where: {}", explain(failure, observation));
    match &target.result {
        Ok(observation) => filter.holds(&observation.fields, budget).map_err(|failure| cannot(failure, observation)),
        Err(error) if target.is_unlisted => Err(error.to_string()),
        Err(error) => filter.holds(&json!({"target": target.name}), budget).map_err(|_| error.to_string()),
    }
}

/// Gives the `detail` of the first targets, each by its index, and then the names of the next few.
fn describe(targets: &[&Target], mut detail: impl FnMut(usize) -> String) -> String {
    let mut text = String::new();
    for (index, target) in targets.iter().enumerate() {
        let detail = detail(index);
        let named = if detail.contains(&target.name) { detail } else { format!("{}: {detail}", target.name) };
        if index > 0 && text.len() + named.len() > DETAILS_BYTES {
            let names: Vec<_> = targets[index..].iter().map(|target| &target.name).collect();
            return format!("{text}; also {}", some_of(&names));
        }
        text.extend([if index > 0 { "; " } else { "" }, &named]);
    }
    text
}

fn counted(targets: usize) -> String {
    format!("{targets} target{}", if targets == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::Value;

    use super::*;
    use crate::testing::{merged, policy, seeded};

    /// A letter for each target: it Passes, Fails, is eXcluded by `where`, gives an Error in `expect` or in `Where`, has
    /// Timed out, or stands for a folder that could not be Listed.
    fn judged(letters: &str, fields: Value) -> (Outcome, String) {
        let TargetsOutcome { outcome, message } = judged_after(&[], letters, fields).0;
        (outcome, message)
    }

    fn judged_after(remembered: &[&str], letters: &str, fields: Value) -> (TargetsOutcome, Vec<String>) {
        let target = |(index, letter): (usize, char)| {
            let name = format!("/t{index}");
            let fields = match letter {
                'P' | 'F' | 'X' => json!({"target": name, "number": u8::from(letter == 'P'), "exists": letter != 'X'}),
                'E' => json!({"target": name, "exists": true}),
                _ => json!({"target": name}),
            };
            let result = match letter {
                'T' => Err(ProbeError::Unreachable("timed out".into())),
                'L' => Err(ProbeError::CannotObserve("denied".into())),
                _ => Ok(Observation { fields, passes: true, summary: format!("saw {letter}"), absent: Vec::new() }),
            };
            Target { name, result, is_unlisted: letter == 'L' }
        };
        let probe = json!({"name": "a", "file": {"glob": "/*"}, "where": "self.exists", "expect": "self.number == 1"});
        let policy = policy("p", json!({"probes": [merged(probe, fields)]}));
        let findings = Findings::Many(letters.chars().enumerate().map(target).collect());
        let remembered = remembered.iter().map(ToString::to_string).collect();
        let (judgement, passing) =
            judge_with_memory(&policy.probes[0], &findings, &remembered, &mut CostBudget::unlimited());
        (judgement, passing.into_iter().map(str::to_owned).collect())
    }

    #[test]
    fn table() {
        let (none, by_name) = (json!({}), json!({"where": "self.target != '/t0'"}));
        let (min, max) = (|count: u8| json!({"minTargets": count}), |count: u8| json!({"maxFailingTargets": count}));
        for (letters, fields, result, message) in [
            ("PPX", &none, "pass", "2 of 2 targets pass: /t0: saw P; /t1: saw P"),
            ("PFE", &none, "fail", "1 of 3 targets fails: /t1: saw F (expected self.number == 1)"),
            (
                "PE",
                &none,
                "error",
                "cannot tell for 1 of 2 targets: /t1: cannot evaluate expect: there is no \"number\"",
            ),
            ("PW", &none, "error", "/t1: cannot evaluate where: there is no \"exists\""),
            ("PF", &max(1), "pass", "1 of 2 targets passes"),
            ("PE", &max(1), "pass", "1 of 2 targets passes"),
            ("FE", &max(1), "error", "cannot tell for 1 of 2"),
            ("PL", &max(1), "error", "/t1: denied"),
            ("", &none, "error", "found no target: correct the probe, or set minTargets: 0"),
            ("XX", &none, "error", "where leaves out all of the 2 targets"),
            ("X", &min(0), "pass", "found no target, and needs none"),
            ("PXE", &min(3), "fail", "found 2 targets, but minTargets is 3: /t0, /t2"),
            ("PF", &min(3), "fail", "1 of 2 targets fails, and there should be 3: /t1"),
            ("PL", &min(3), "error", "denied"),
            ("PT", &none, "error", "/t1: timed out"),
            ("TP", &by_name, "pass", "1 of 1 target passes"),
            ("PT", &by_name, "fail", "1 of 1 target fails: /t1: timed out"),
            ("F", &json!({"messageExpression": "'see ' + self.target"}), "fail", "fails: see /t0"),
            (&"F".repeat(100), &none, "fail", "saw F; also /t19, /t20, /t21 and 78 more (expected"),
        ] {
            let (outcome, found) = judged(letters, fields.clone());
            assert!(outcome.name() == result && found.contains(message), "{letters} {fields}: {outcome:?} {found}");
        }
    }

    #[test]
    fn a_remembered_target_fails_once_it_is_known_not_to_count() {
        let (none, tolerant) = (json!({"minTargets": 0}), json!({"maxFailingTargets": 1}));
        for (letters, fields, result, message) in [
            ("PPX", &none, "pass", "2 of 2 targets pass"),
            ("P", &none, "fail", "1 of 2 targets fails: /t1 is gone, after it had counted in this boot"),
            ("", &none, "fail", "2 of 2 targets fail: /t0 is gone"),
            ("PX", &none, "fail", "1 of 2 targets fails: /t1: saw X, after it had counted"),
            ("PW", &none, "error", "cannot evaluate where"),
            ("L", &none, "error", "denied"),
            ("P", &tolerant, "pass", "1 of 2 targets passes"),
            ("P", &merged(tolerant.clone(), json!({"minTargets": 2})), "fail", "found 1 target, but minTargets is 2"),
        ] {
            let found = judged_after(&["/t0", "/t1"], letters, fields.clone()).0;
            assert!(found.outcome.name() == result && found.message.contains(message), "{letters}: {}", found.message);
        }
        assert_eq!(judged_after(&[], "FPXEP", none).1, ["/t1", "/t4", "/t0"]);
    }

    #[test]
    fn the_cost_of_all_targets_together_is_limited() {
        let costly = json!({"expect": "'a'.matches('(?i)\\\\pL') || true"});
        assert_eq!(judged("PP", costly.clone()).0, Outcome::Pass);
        assert!(judged(&"P".repeat(100), costly).1.contains("too costly for 100 targets"));
    }

    proptest! {
        #![proptest_config(seeded())]
        #[test]
        fn a_run_is_an_error_exactly_if_its_unknown_targets_could_change_it(
            letters in "[PFXEW]{0,4}", min in 0..4_u8, max in 0..3_u8,
        ) {
            let fields = json!({"minTargets": min, "maxFailingTargets": max});
            let (best, worst) = (letters.replace(['E', 'W'], "P"), letters.replace('E', "F"));
            let results = [best, worst.replace('W', "F"), worst.replace('W', "X")].map(|known| {
                let count = |letter| u8::try_from(known.matches(letter).count()).unwrap();
                if count('F') > max || count('F') + count('P') < min { "fail" } else { "pass" }
            });
            let expected = if results.iter().all(|result| *result == results[0]) { results[0] } else { "error" };
            prop_assert_eq!(judged(&letters, fields).0.name(), expected);
        }
    }
}
