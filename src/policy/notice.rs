//! What is worth an Event on a Node.

use super::assess::Health;
use super::judge::Outcome;
use super::ownership::owners;
use super::{NodeView, Policies, Probe, reason};

#[derive(Debug, PartialEq)]
pub struct Notice {
    pub warning: bool,
    pub reason: String,
    pub message: String,
}

/// One notice for each of our conditions whose status or reason differs between `before` and `after`. A new condition
/// that is healthy or pending is no news: it would cost every node an Event each time that a policy is applied.
pub fn transitions(policies: &Policies, before: &NodeView, after: &NodeView) -> Vec<Notice> {
    let notices = owners(policies, after).into_iter().filter_map(|(type_, policy)| {
        let now = after.condition(type_)?;
        let health = policy.condition(type_).map_or(Health::Unknown, |spec| Health::of(now.status, spec.true_when));
        let warning = health != Health::Healthy && !now.is_unknown_for(reason::PENDING);
        let is_news =
            before.condition(type_).map_or(warning, |was| (was.status, &was.reason) != (now.status, &now.reason));
        let message = format!("{type_} is now {}: {}", now.status.as_str(), now.message);
        is_news.then(|| Notice { warning, reason: now.reason.to_string(), message })
    });
    notices.collect()
}

/// For a probe that no condition names, whose verdict was `before`.
pub fn verdict_changed(policy: &str, probe: &Probe, before: Option<&Outcome>, now: &Outcome) -> Option<Notice> {
    let (reason, detail) = match now {
        _ if before.unwrap_or(&Outcome::Pass).name() == now.name() => return None,
        Outcome::Pass => ("ProbePassing", "passes again"),
        Outcome::Fail(detail) => (probe.reason.as_str(), detail.as_str()),
        Outcome::Error(detail) => (reason::PROBE_ERROR, detail.as_str()),
    };
    Some(about(policy, probe, *now != Outcome::Pass, reason, detail))
}

/// For a log probe that no condition names. Its matches are told one by one, so only the loss of its source is left.
pub fn sight_changed(policy: &str, probe: &Probe, before: Option<&Outcome>, now: &Outcome) -> Option<Notice> {
    let is_error = |outcome: &&Outcome| matches!(outcome, Outcome::Error(_));
    verdict_changed(policy, probe, before.filter(is_error), Some(now).filter(is_error).unwrap_or(&Outcome::Pass))
}

/// For one match of a log probe that no condition names.
pub fn line_matched(policy: &str, probe: &Probe, detail: &str) -> Notice {
    about(policy, probe, true, &probe.reason, detail)
}

fn about(policy: &str, probe: &Probe, warning: bool, reason: &str, detail: &str) -> Notice {
    Notice {
        warning,
        reason: reason.into(),
        message: format!("probe {} of policy {policy}: {detail}", probe.spec.name),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::policy::testing::{node, policies, policy, published};

    #[test]
    fn transitions_are_news_and_arrivals_in_good_health_are_not() {
        let policies = policies([policy("p", json!({}))]);
        let state = |letter: &str| if letter.is_empty() { node() } else { published(&policies, &node(), letter) };
        for (before, after, expected) in [
            ("", "P", None),
            ("", "-", None),
            ("F", "F", None),
            ("", "F", Some((true, "C is now True: a: broken"))),
            ("-", "E", Some((true, "C is now Unknown: a: blind"))),
            ("F", "P", Some((false, "C is now False: the probe passes"))),
        ] {
            let notices = transitions(&policies, &state(before), &state(after));
            assert_eq!(notices.first().map(|notice| (notice.warning, notice.message.as_str())), expected);
        }
    }
}
