//! Counts the matching processes, and times how long their threads stay blocked.

use std::collections::BTreeMap;
use std::time::Instant;

use super::table::{self, ProcessEntry};
use crate::api::probe::process::{ProcessObservation, ProcessProbe};
use crate::probe::error::ProbeError;
use crate::probe::kinds::filesystem::hung_pod_volume;
use crate::probe::observation::Observation;
use crate::probe::run::RunContext;
use crate::text::some_of;

/// When each thread that was blocked in the last run was first seen so, by its ID and its count of context switches.
#[derive(Default)]
pub struct BlockedThreads(BTreeMap<(u32, u64), Instant>);

pub async fn observe(
    settings: &ProcessProbe,
    run: &RunContext,
    blocked: &mut BlockedThreads,
) -> Result<Observation<ProcessObservation>, ProbeError> {
    let node_only = settings.node_only;
    let (settings, wants_threads) = (settings.clone(), run.probe.reads("blocked") || run.probe.reads("blockedSeconds"));
    let deadline = run.early_deadline();
    let read = run.blocking(move |root| table::matching(root, &settings, wants_threads));
    // Any process, a Pod's too, can make the reading of its command line hang. That says nothing of those asked for.
    let processes = tokio::time::timeout_at(deadline, read).await.map_err(|_| {
        let remedy = "set name or nodeOnly, so that fewer command lines are read, or raise timeoutSeconds";
        ProbeError::CannotObserve(format!("cannot read all processes in time: {remedy}"))
    })??;
    let observation = count(&processes, blocked, Instant::now());
    // The kubelet looks at Pods' volumes, and /proc does not show an agent without privilege what a thread waits for.
    if node_only
        && wants_threads
        && observation.fields.blocked > 0
        && let Some(volume) = hung_pod_volume(run, deadline).await
    {
        return Err(ProbeError::CannotObserve(format!(
            "blocked processes may be waiting for a Pod's volume that does not answer: restore the server of {volume}; {}",
            observation.summary
        )));
    }
    Ok(observation)
}

fn count(processes: &[ProcessEntry], blocked: &mut BlockedThreads, now: Instant) -> Observation<ProcessObservation> {
    let threads = processes.iter().flat_map(|process| &process.blocked_threads);
    blocked.0 = threads.map(|thread| (*thread, blocked.0.get(thread).copied().unwrap_or(now))).collect();
    let (mut fields, mut waits) = (ProcessObservation::default(), Vec::new());
    for process in processes {
        *if process.is_zombie { &mut fields.zombies } else { &mut fields.count } += 1;
        if let Some(since) = process.blocked_threads.iter().filter_map(|thread| blocked.0.get(thread)).min() {
            fields.blocked += 1;
            waits.push((*since, &process.name));
        }
    }
    waits.sort();
    fields.blocked_seconds = waits.first().map_or(0, |(since, _)| now.duration_since(*since).as_secs());
    let names: Vec<_> =
        waits.iter().map(|(since, name)| format!("{name} for {}s", now.duration_since(*since).as_secs())).collect();
    let parts = [
        Some(match fields.count {
            0 => "no matching process runs".to_owned(),
            1 => "1 matching process runs".to_owned(),
            count => format!("{count} matching processes run"),
        }),
        (fields.blocked > 0).then(|| format!("blocked: {}", some_of(&names))),
        (fields.zombies > 0).then(|| format!("zombies: {}", fields.zombies)),
    ];
    let summary = parts.into_iter().flatten().collect::<Vec<_>>().join("; ");
    Observation { passes: passes(fields.count.into()), fields, summary, absent: Vec::new() }
}

/// The result of a probe that has no `expect`.
pub fn passes(count: i64) -> bool {
    count > 0
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::seconds;

    #[test]
    fn only_a_thread_that_never_wakes_adds_up_blocked_time() {
        let (start, mut blocked) = (Instant::now(), BlockedThreads::default());
        let mut run = |second: u32, stuck: &[(u32, u64)]| {
            let process =
                |name: &str, blocked_threads| ProcessEntry { name: name.into(), is_zombie: false, blocked_threads };
            let processes = [process("busy[1]", vec![(1, second.into())]), process("stuck[2]", stuck.to_vec())];
            let observation = count(&processes, &mut blocked, start + seconds(second));
            (observation.fields.blocked_seconds, observation.summary)
        };
        assert_eq!(run(0, &[(3, 7)]).0, 0);
        let summary = "2 matching processes run; blocked: stuck[2] for 60s, busy[1] for 0s";
        assert_eq!(run(60, &[(3, 7), (4, 1)]), (60, summary.into()));
        assert_eq!([run(120, &[(3, 8), (4, 1)]).0, run(180, &[]).0, run(240, &[(4, 1)]).0], [60, 0, 0]);
    }
}
