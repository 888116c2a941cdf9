//! Combines the verdicts of a condition's probes into its status, reason and message.

use super::message::describe;
use crate::api::{ConditionSpec, ConditionStatus, Severity, TrueWhen, reason};
use crate::policy::{Policy, Probe};
use crate::probe::verdict::outcome::Outcome;
use crate::text::{MESSAGE_LIMIT, one_line};

/// What a condition's status means, whichever way round its `trueWhen` is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub enum Health {
    Healthy,
    Unhealthy,
    Unknown,
}

impl Health {
    pub const ALL: [Self; 3] = [Self::Healthy, Self::Unhealthy, Self::Unknown];

    pub fn of(status: ConditionStatus, true_when: TrueWhen) -> Self {
        match (status, true_when) {
            (ConditionStatus::Unknown, _) => Self::Unknown,
            (ConditionStatus::True, TrueWhen::Passing) | (ConditionStatus::False, TrueWhen::Failing) => Self::Healthy,
            _ => Self::Unhealthy,
        }
    }

    /// What a condition in this state says about its node. A notice that is raised is no fault.
    pub fn of_node(self, spec: &ConditionSpec) -> Self {
        if self == Self::Unhealthy && spec.severity == Severity::Notice { Self::Healthy } else { self }
    }

    /// Unhealthy before Unknown before Healthy. `None` if there are no states.
    pub fn worst(states: impl IntoIterator<Item = Self>) -> Option<Self> {
        let severity =
            |state: &Self| [Self::Healthy, Self::Unknown, Self::Unhealthy].iter().position(|known| known == state);
        states.into_iter().max_by_key(severity)
    }

    pub fn status(self, true_when: TrueWhen) -> ConditionStatus {
        match (self, true_when) {
            (Self::Unknown, _) => ConditionStatus::Unknown,
            (Self::Healthy, TrueWhen::Passing) | (Self::Unhealthy, TrueWhen::Failing) => ConditionStatus::True,
            _ => ConditionStatus::False,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Healthy => "healthy",
            Self::Unhealthy => "unhealthy",
            Self::Unknown => "unknown",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Assessment {
    pub health: Health,
    pub reason: String,
    pub message: String,
    /// The probes whose verdict is not a pass, by name.
    pub failing: Vec<String>,
    /// The states that the condition may turn out to be in once its pending probes have a verdict. Empty if none is
    /// pending.
    pub possible_health: Vec<Health>,
}

/// Assesses one condition of `policy`. `verdict` looks a probe up by name, and gives `None` while it is pending.
/// `waits_for` then says why.
pub fn assess<'a>(
    policy: &Policy,
    spec: &ConditionSpec,
    verdict: impl Fn(&str) -> Option<&'a Outcome>,
    waits_for: impl Fn(&str) -> Option<String>,
) -> Assessment {
    let (mut passing, mut pending, mut failed, mut erred) = (0, Vec::new(), Vec::new(), Vec::new());
    for probe in spec.probes.iter().filter_map(|name| policy.probe(name)) {
        match verdict(&probe.spec.name) {
            Some(Outcome::Pass) => passing += 1,
            Some(Outcome::Fail(detail)) => failed.push((probe, detail.as_str())),
            Some(Outcome::Error(detail)) => erred.push((probe, detail.as_str())),
            None => pending.push(probe.spec.name.as_str()),
        }
    }
    let total = spec.probes.len();
    let needed = spec.min_passing.map_or(total, |needed| needed as usize);
    let health_with = |passing: usize, failing: usize| match () {
        () if passing >= needed => Health::Healthy,
        () if total - failing < needed => Health::Unhealthy,
        () => Health::Unknown,
    };
    let health = health_with(passing, failed.len());
    let not_passing = [failed.as_slice(), erred.as_slice()].concat();
    let (reason, message) = match (health, failed.first()) {
        (Health::Healthy, _) => (
            spec.healthy_reason.as_deref().unwrap_or(reason::PROBES_PASSING),
            spec.healthy_message.clone().unwrap_or_else(|| healthy_message(passing, total, &not_passing)),
        ),
        (Health::Unhealthy, Some((first, _))) => (first.reason.as_str(), describe(&failed)),
        _ if !erred.is_empty() => (reason::PROBE_ERROR, describe(&not_passing)),
        _ => (reason::PENDING, pending_message(&pending, waits_for)),
    };
    let possible_health = if pending.is_empty() {
        Vec::new()
    } else {
        vec![
            health,
            health_with(passing + pending.len(), failed.len()),
            health_with(passing, failed.len() + pending.len()),
        ]
    };
    Assessment {
        health,
        reason: reason.to_owned(),
        message: one_line(&message, MESSAGE_LIMIT),
        failing: not_passing.iter().map(|(probe, _)| probe.spec.name.clone()).collect(),
        possible_health,
    }
}

/// Each probe gets an equal share of the length limit, so that a long cause cannot push another probe's name out.
fn pending_message(pending: &[&str], waits_for: impl Fn(&str) -> Option<String>) -> String {
    const START: &str = "waiting for a verdict from ";
    let names: usize = pending.iter().map(|name| name.len() + " (), ".len()).sum();
    let room = MESSAGE_LIMIT.saturating_sub(START.len() + names) / pending.len().max(1);
    let parts = pending.iter().map(|name| match waits_for(name).filter(|_| room >= 16) {
        Some(cause) => format!("{name} ({})", one_line(&cause, room)),
        None => (*name).to_owned(),
    });
    format!("{START}{}", parts.collect::<Vec<_>>().join(", "))
}

fn healthy_message(passing: usize, total: usize, not_passing: &[(&Probe, &str)]) -> String {
    match (total, not_passing) {
        (1, _) => "the probe passes".into(),
        (_, []) => format!("{passing} of {total} probes pass"),
        _ => format!("{passing} of {total} probes pass; {}", describe(not_passing)),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::testing::{outcome, policy, seeded};

    /// One letter for each probe's verdict, `-` for pending. The probes are named p0, p1 and so on.
    fn assessed(verdicts: &str, min_passing: Option<usize>) -> Assessment {
        let names: Vec<_> = (0..verdicts.len()).map(|index| format!("p{index}")).collect();
        let probes: Vec<_> = names.iter().map(|name| json!({"name": name, "file": {"path": "/"}})).collect();
        let condition = json!({"type": "C", "trueWhen": "Failing", "probes": names, "minPassing": min_passing});
        let policy = policy("p", json!({"probes": probes, "conditions": [condition]}));
        let outcomes: Vec<_> = verdicts.chars().map(outcome).collect();
        let verdict = |name: &str| outcomes[name[1..].parse::<usize>().unwrap()].as_ref();
        assess(&policy, &policy.conditions[0], verdict, |name| (name == "p1").then(|| "it is slow".into()))
    }

    #[test]
    fn table() {
        use Health::{Healthy, Unhealthy, Unknown};
        for (verdicts, min_passing, health, reason, message) in [
            ("P", None, Healthy, "ProbesPassing", "the probe passes"),
            ("PF", None, Unhealthy, "P1Failed", "p1: broken"),
            ("EFF", None, Unhealthy, "P1Failed", "p1: broken; p2: broken"),
            ("PF", Some(1), Healthy, "ProbesPassing", "1 of 2 probes pass; p1: broken"),
            ("FE", Some(1), Unknown, "ProbeError", "p0: broken; p1: blind"),
            ("F-", Some(1), Unknown, "Pending", "waiting for a verdict from p1 (it is slow)"),
            ("--", None, Unknown, "Pending", "waiting for a verdict from p0, p1 (it is slow)"),
            ("F-", None, Unhealthy, "P0Failed", "p0: broken"),
            ("PE", None, Unknown, "ProbeError", "p1: blind"),
        ] {
            let found = assessed(verdicts, min_passing);
            assert_eq!((found.health, &*found.reason, &*found.message), (health, reason, message), "{verdicts}");
        }
    }

    #[test]
    fn the_longest_message_still_names_every_failing_probe() {
        for name_length in [5, 63] {
            let names: Vec<_> = (10..26).map(|index| format!("{index:a>name_length$}")).collect();
            let probes: Vec<_> = names.iter().map(|name| json!({"name": name, "file": {"path": "/"}})).collect();
            let conditions = json!([{"type": "C", "trueWhen": "Failing", "probes": names}]);
            let policy = policy("p", json!({"probes": probes, "conditions": conditions}));
            let wordy = Outcome::Fail("x".repeat(400));
            let message = assess(&policy, &policy.conditions[0], |_| Some(&wordy), |_| None).message;
            assert!(message.len() <= MESSAGE_LIMIT && names.iter().all(|name| message.contains(name)), "{message}");
        }
    }

    #[test]
    fn long_causes_push_no_pending_probe_out_of_the_message() {
        let names: Vec<_> = (10..26).map(|index| format!("probe-{index}")).collect();
        let message = pending_message(&names.iter().map(String::as_str).collect::<Vec<_>>(), |_| Some("x".repeat(400)));
        assert!(message.len() <= MESSAGE_LIMIT, "{message}");
        assert!(names.iter().all(|name| message.contains(&format!("{name} (xxx"))), "{message}");
    }

    proptest! {
        #![proptest_config(seeded())]
        /// Healthy and unhealthy are certain: no later verdict of a pending or erring probe could overturn them.
        #[test]
        fn only_what_is_certain_is_claimed(verdicts in "[PFE-]{1,6}", needed in 1..7_usize) {
            let needed = Some(needed.min(verdicts.len()));
            let worst = assessed(&verdicts.replace(['E', '-'], "F"), needed).health;
            let best = assessed(&verdicts.replace(['E', '-'], "P"), needed).health;
            prop_assert_eq!(assessed(&verdicts, needed).health, if worst == best { best } else { Health::Unknown });
        }
    }
}
