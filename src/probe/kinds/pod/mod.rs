//! Counts the Pods on this node that match a selector, and tells whether they can start.

mod starts;

use crate::api::probe::pod::{PodObservation, PodProbe};
use crate::probe::error::ProbeError;
use crate::probe::observation::Observation;
use crate::probe::run::RunContext;
use crate::probe::targets::pods::{PodSubscription, matching};

pub async fn observe(
    settings: &PodProbe,
    run: &RunContext,
    subscription: &mut PodSubscription,
) -> Result<Observation<PodObservation>, ProbeError> {
    let pods = matching(settings, run, subscription).await?;
    let mut fields = pods.iter().fold(PodObservation::default(), |sum, pod| PodObservation {
        count: sum.count + 1,
        ready: sum.ready + u32::from(pod.ready),
        restarts: sum.restarts.saturating_add(pod.restarts),
        ..sum
    });
    if run.probe.reads("startProblem") {
        fields.start_problem = starts::start_problem(run, &pods).await?;
    }
    let summary = match fields.count {
        0 => "no Pod on this node matches".to_owned(),
        count => format!("{} of {count} matching Pods are Ready; restarts: {}", fields.ready, fields.restarts),
    };
    Ok(Observation { passes: passes(fields.ready.into()), fields, summary, absent: Vec::new() })
}

/// The result of a probe that has no `expect`.
pub fn passes(ready: i64) -> bool {
    ready > 0
}
