//! Decides whether one run of a probe passed, failed or was an error.

use super::readings::readings;
use crate::api::{OnUnreachable, ProbeKind};
use crate::cel::{CostBudget, Failure};
use crate::policy::Probe;
use crate::probe::error::ProbeError;
use crate::probe::observation::Observation;
use crate::text::{DETAIL_LIMIT, one_line};

/// The result of one run. `Fail` blames the node; `Error` means that the probe could not tell.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Pass,
    Fail(String),
    Error(String),
}

impl Outcome {
    /// Whether both pass, both fail or both are errors, whatever their messages.
    pub fn has_same_result(&self, other: &Self) -> bool {
        std::mem::discriminant(self) == std::mem::discriminant(other)
    }

    /// The `result` label of the metrics.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Pass => "pass",
            Self::Fail(_) => "fail",
            Self::Error(_) => "error",
        }
    }
}

/// Applies the probe's `expect`, `messageExpression` and `onUnreachable` to what one run saw of its only target. It gives
/// up on the expressions if they cost more than `budget`.
pub fn evaluate(probe: &Probe, result: &Result<Observation, ProbeError>, budget: &mut CostBudget) -> Outcome {
    let observation = match result {
        Ok(observation) => observation,
        Err(error) => return of_error(probe, error),
    };
    match passes(probe, observation, budget) {
        Ok(true) => Outcome::Pass,
        Ok(false) => {
            let message = failure_message(probe, observation, &expectation(probe), budget);
            Outcome::Fail(one_line(&message, DETAIL_LIMIT))
        }
        Err(cause) => Outcome::Error(one_line(&cause, DETAIL_LIMIT)),
    }
}

/// What it means for the node that a run has no observation.
pub fn of_error(probe: &Probe, error: &ProbeError) -> Outcome {
    let blames_node = match (error, &probe.spec.kind) {
        // A server of metrics only reports on something else, so its own fault says nothing about that.
        (ProbeError::CannotObserve(_), _) | (ProbeError::BadResponse(_), ProbeKind::Metric(_)) => false,
        // A read that fails tells as little about a file's content as one that hangs, so the same setting decides.
        (ProbeError::Unreachable(_), _) | (ProbeError::BadResponse(_), ProbeKind::File(_) | ProbeKind::Sysfs(_)) => {
            probe.on_unreachable() == OnUnreachable::Fail
        }
        (ProbeError::BadResponse(_), _) => true,
    };
    let message = one_line(&error.to_string(), DETAIL_LIMIT);
    if blames_node { Outcome::Fail(message) } else { Outcome::Error(message) }
}

/// The error says why `expect` has no answer.
pub fn passes(probe: &Probe, observation: &Observation, budget: &mut CostBudget) -> Result<bool, String> {
    let holds =
        probe.expect.as_ref().map_or(Ok(observation.passes), |expect| expect.holds(&observation.fields, budget));
    holds.map_err(|failure| format!("cannot evaluate expect: {}", explain(failure, observation)))
}

/// The end of a default message, which quotes `expect`.
pub fn expectation(probe: &Probe) -> String {
    probe.expect.as_ref().map(|expect| format!(" (expected {})", one_line(expect.source(), 120))).unwrap_or_default()
}

/// A broken `messageExpression` falls back to the default message, and never changes the outcome.
pub fn failure_message(probe: &Probe, observation: &Observation, expectation: &str, budget: &mut CostBudget) -> String {
    let default = || format!("{}{}{expectation}", observation.summary, readings(probe, &observation.fields));
    match probe.message.as_ref().map(|message| message.text(&observation.fields, budget)) {
        Some(Ok(message)) if !message.trim().is_empty() => message,
        Some(Err(failure)) => format!("{}; messageExpression failed: {}", default(), explain(failure, observation)),
        _ => default(),
    }
}

pub fn explain(failure: Failure, observation: &Observation) -> String {
    match failure {
        Failure::Missing(name) => {
            let known = observation.absent.iter().find(|(field, _)| *field == name);
            let why = known.map(|(_, why)| format!(" ({why})")).unwrap_or_default();
            format!("there is no \"{name}\"{why}: test for it with has()")
        }
        Failure::Unfinished => {
            "the policy's expressions take longer than its periods: simplify them, or raise periodSeconds".into()
        }
        Failure::Other(cause) => cause,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{merged, policy};

    #[test]
    fn outcomes() {
        let saw = |passes| {
            let absent = vec![("json".into(), "it is not JSON".to_owned())];
            Ok(Observation { fields: json!({"number": 5}), passes, summary: "saw\u{7}5".into(), absent })
        };
        let fail = |message: &str| Outcome::Fail(message.into());
        let error = |message: &str| Outcome::Error(message.into());
        let no_json = "there is no \"json\" (it is not JSON): test for it with has()";
        for (fields, result, expected) in [
            (json!({}), saw(true), Outcome::Pass),
            (json!({}), saw(false), fail("saw\u{fffd}5")),
            (json!({"expect": "self.number == 5"}), saw(false), Outcome::Pass),
            (json!({"expect": "self.number > 5"}), saw(true), fail("saw\u{fffd}5 (expected self.number > 5)")),
            (json!({"expect": "self.json.ok"}), saw(true), error(&format!("cannot evaluate expect: {no_json}"))),
            (json!({"messageExpression": "'only ' + string(self.number)"}), saw(false), fail("only 5")),
            (
                json!({"messageExpression": "self.json.text"}),
                saw(false),
                fail(&format!("saw\u{fffd}5; messageExpression failed: {no_json}")),
            ),
            (json!({"expect": "true"}), Err(ProbeError::Unreachable("refused".into())), fail("refused")),
            (json!({"onUnreachable": "Error"}), Err(ProbeError::Unreachable("refused".into())), error("refused")),
            (json!({}), Err(ProbeError::CannotObserve("denied".into())), error("denied")),
        ] {
            let policy =
                policy("p", json!({"probes": [merged(json!({"name": "a", "file": {"path": "/"}}), fields.clone())]}));
            assert_eq!(evaluate(&policy.probes[0], &result, &mut CostBudget::unlimited()), expected, "{fields}");
        }
    }

    #[test]
    fn by_default_no_answer_blames_the_node_unless_the_server_only_reports_on_something_else() {
        for (kind, expected) in [
            (json!({"httpGet": {"port": 80}}), "fail"),
            (json!({"metric": {"port": 80, "name": "up"}}), "error"),
            (json!({"metric": {"port": 80, "name": "up"}, "onUnreachable": "Fail"}), "fail"),
            (json!({"systemd": {"unit": "kubelet"}}), "error"),
        ] {
            let policy = policy("p", json!({"probes": [merged(json!({"name": "a", "expect": "true"}), kind.clone())]}));
            assert_eq!(
                of_error(&policy.probes[0], &ProbeError::Unreachable("refused".into())).name(),
                expected,
                "{kind}"
            );
        }
    }

    #[test]
    fn a_bad_response_blames_the_node_only_if_it_comes_from_what_the_probe_is_about() {
        for (kind, expected) in [
            (json!({"httpGet": {"port": 80}}), ["fail", "fail"]),
            (json!({"file": {"path": "/"}}), ["fail", "error"]),
            (json!({"sysfs": {"glob": "/sys/*", "attributes": ["a"]}}), ["fail", "error"]),
            (json!({"metric": {"port": 80, "name": "up"}}), ["error", "error"]),
        ] {
            let found = ["Fail", "Error"].map(|on_unreachable| {
                let probe =
                    merged(json!({"name": "a", "expect": "true", "onUnreachable": on_unreachable}), kind.clone());
                let policy = policy("p", json!({"probes": [probe]}));
                of_error(&policy.probes[0], &ProbeError::BadResponse("garbage".into())).name()
            });
            assert_eq!(found, expected, "{kind}");
        }
    }
}
