//! Whether Pods fail to start on this node for a cause that is the node's own.
//!
//! A Pod's status says only that it has no sandbox yet, which is also so while it waits for a volume or a ConfigMap. The
//! status also stays so while its images are pulled. The kubelet's latest Event tells these apart, and has the cause. One
//! tenant can make the sandboxes of its own Pods fail, so it takes two namespaces. Times are the node's, whose clock the
//! kubelet shares.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::pods::{PodSnapshot, Sandbox};
use crate::text::{DETAIL_LIMIT, one_line};
use crate::time::Timestamp;

const NAMESPACES: usize = 2;
/// A Pod gets this long before anything is asked about it, and so does the node after a Pod has started.
const PATIENCE: Duration = Duration::from_secs(30);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);
const QUESTIONS_IN_A_RUN: usize = 8;

/// After a boot, the network plugin gets this long to make its first sandbox.
const PATIENCE_AFTER_BOOT: Duration = Duration::from_secs(300);

/// What the kubelet has last said of a Pod's sandbox, and when.
#[derive(Clone)]
pub enum SandboxEvent {
    Failed(Timestamp, String),
    /// It has gone on to the Pod's images.
    Made(Timestamp),
}

/// What the Events have said of one Pod without a sandbox.
struct SandboxFailures {
    asked: Timestamp,
    /// The time and the message of the latest failure.
    failure: Option<(Timestamp, String)>,
}

/// It outlasts the probes, since a repair's step or an edit of the policy starts those afresh.
#[derive(Default)]
pub struct SandboxHistory {
    /// When the latest sandbox was made, even if its Pod has gone since.
    last_start: Timestamp,
    /// By the Pod's UID.
    failures: BTreeMap<String, SandboxFailures>,
    /// When the problem was found, and its message. It stays until a Pod has started, since a drained node is quiet.
    problem: Option<(Timestamp, String)>,
    /// The Node's ack annotation, once it has been seen.
    ack: Option<String>,
    is_restored: bool,
}

impl SandboxHistory {
    pub fn note(&mut self, pod: &PodSnapshot) {
        if let Sandbox::Made(time) = pod.sandbox {
            self.last_start = self.last_start.max(time);
        }
    }

    /// Takes over the problem that the Node shows from before a restart of the agent.
    pub fn restore(&mut self, problem: Option<(Timestamp, String)>) {
        if !std::mem::replace(&mut self.is_restored, true) {
            self.problem = problem;
        }
    }

    /// A new acknowledgement counts as a Pod that has started.
    pub fn note_ack(&mut self, ack: &str, now: Timestamp) {
        if self.ack.replace(ack.into()).is_some_and(|earlier| earlier != ack) {
            self.last_start = now;
        }
    }

    /// The Pods whose Events are to be read now. A healthy node has none, and so costs no call.
    pub fn choose_to_ask<'a>(
        &mut self,
        pods: &'a [PodSnapshot],
        uptime: Duration,
        now: Timestamp,
    ) -> Vec<&'a PodSnapshot> {
        let waiting: Vec<_> = waiting(pods, now).collect();
        self.failures.retain(|uid, _| waiting.iter().any(|(pod, _)| pod.uid == *uid));
        let namespaces: BTreeSet<_> = waiting.iter().map(|(pod, _)| &pod.namespace).collect();
        let is_starting_up = uptime < PATIENCE_AFTER_BOOT && self.last_start < now - uptime;
        if namespaces.len() < NAMESPACES || now < self.last_start + PATIENCE || is_starting_up {
            return Vec::new();
        }
        let known = self.failures(pods, now);
        // The longer a Pod has waited, the less often it is asked about, unless its word would now raise the problem.
        let longest = if self.problem.is_none() && known.len() >= NAMESPACES { PATIENCE } else { LONGEST_PAUSE };
        let is_due = |(pod, since): &&(&PodSnapshot, Timestamp)| {
            let pause = ((now - *since) / 4).to_std().unwrap_or_default().clamp(PATIENCE, longest);
            known.get(pod.namespace.as_str()).is_none_or(|(failing, ..)| failing.uid == pod.uid)
                && self.failures.get(&pod.uid).is_none_or(|it| it.asked + pause <= now)
        };
        // In each namespace, those that have gone longest without a question come first, and of those the newest.
        let mut due: Vec<_> = waiting.iter().filter(is_due).collect();
        due.sort_by_key(|(pod, since)| (self.failures.get(&pod.uid).map(|it| it.asked), std::cmp::Reverse(*since)));
        // The namespaces take turns, so that one with hundreds of Pods does not crowd out the others.
        let mut turns = BTreeMap::<_, usize>::new();
        let with_turn = |(pod, _): &(&'a PodSnapshot, _)| {
            let turn = turns.entry(&pod.namespace).or_default();
            *turn += 1;
            ((*turn, !known.contains_key(pod.namespace.as_str())), *pod)
        };
        let mut due: Vec<_> = due.into_iter().map(with_turn).collect();
        due.sort_by_key(|(turn, _)| *turn);
        due.into_iter().map(|(_, pod)| pod).take(QUESTIONS_IN_A_RUN).collect()
    }

    pub fn note_answer(&mut self, pod: &PodSnapshot, event: Option<SandboxEvent>, now: Timestamp) {
        let was_failing = self.failures.get(&pod.uid).is_some_and(|it| it.failure.is_some());
        let failure = match event {
            Some(SandboxEvent::Failed(time, cause)) => Some((time, cause)),
            // A tenant can forge an Event, and so may take back only what its own Pod has said.
            Some(SandboxEvent::Made(time)) if was_failing => {
                self.last_start = self.last_start.max(time);
                None
            }
            _ => None,
        };
        self.failures.insert(pod.uid.clone(), SandboxFailures { asked: now, failure });
    }

    /// By namespace: a Pod that has failed since the last one started, when that was read, and the cause.
    fn failures<'a>(
        &'a self,
        pods: &'a [PodSnapshot],
        now: Timestamp,
    ) -> BTreeMap<&'a str, (&'a PodSnapshot, Timestamp, &'a str)> {
        let failure = |(pod, _): (&'a PodSnapshot, _)| {
            let SandboxFailures { asked, failure } = self.failures.get(&pod.uid)?;
            let (time, cause) = failure.as_ref()?;
            (*time > self.last_start).then_some((pod.namespace.as_str(), (pod, *asked, cause.as_str())))
        };
        waiting(pods, now).filter_map(failure).collect()
    }

    /// Empty if there is none.
    pub fn problem(&mut self, pods: &[PodSnapshot], now: Timestamp) -> String {
        self.problem.take_if(|(since, _)| *since <= self.last_start);
        let failures = self.failures(pods, now).into_values();
        let causes: Vec<_> =
            failures.filter(|(_, asked, _)| now < *asked + PATIENCE).map(|(.., cause)| cause).collect();
        if let Some(cause) = causes.first().filter(|_| causes.len() >= NAMESPACES && self.problem.is_none()) {
            let message = format!("Pods of {} namespaces cannot start: {}", causes.len(), without_ids(cause));
            self.problem = Some((now, one_line(&message, DETAIL_LIMIT)));
        }
        self.problem.as_ref().map(|(_, message)| message.clone()).unwrap_or_default()
    }
}

fn waiting(pods: &[PodSnapshot], now: Timestamp) -> impl Iterator<Item = (&PodSnapshot, Timestamp)> {
    pods.iter().filter_map(move |pod| match pod.sandbox {
        Sandbox::Awaited(since) if since + PATIENCE <= now => Some((pod, since)),
        _ => None,
    })
}

/// The cause comes last in the kubelet's message, and would be cut off after its fixed words and the sandbox's ID.
fn without_ids(message: &str) -> String {
    let words = message.rsplit("desc = ").next().unwrap_or(message).split(' ');
    words.filter(|word| word.bytes().filter(u8::is_ascii_hexdigit).count() < 64).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::at;

    fn pod(namespace: &str, name: &str, sandbox: Sandbox) -> PodSnapshot {
        let (uid, namespace) = (format!("{namespace}/{name}"), namespace.into());
        PodSnapshot { uid, name: name.into(), namespace, sandbox, ..PodSnapshot::default() }
    }

    /// One run at this second, a day after the boot. The sandbox of a Pod named "bad" fails again and again, and one named
    /// "pulls" has got its own. Returns the calls and the problem.
    fn run(history: &mut SandboxHistory, pods: &[PodSnapshot], second: u32) -> (usize, String) {
        let now = at(0) + crate::time::seconds(second);
        for pod in pods {
            history.note(pod);
        }
        let asked = history.choose_to_ask(pods, Duration::from_secs(86_400), now);
        let cause = format!("Failed: rpc error: desc = no network for sandbox \"{}\": no addresses", "a".repeat(64));
        for pod in &asked {
            let event = match pod.name.as_str() {
                "bad" => Some(SandboxEvent::Failed(now, cause.clone())),
                name => (name == "pulls").then_some(SandboxEvent::Made(now)),
            };
            history.note_answer(pod, event, now);
        }
        (asked.len(), history.problem(pods, now))
    }

    #[test]
    fn it_takes_two_namespaces_and_lasts_until_a_pod_has_started() {
        let (mut history, waits) = (SandboxHistory::default(), Sandbox::Awaited(at(0)));
        let mut pods = vec![pod("a", "bad", waits); 300];
        assert_eq!(run(&mut history, &pods, 60), (0, String::new()));
        pods.push(pod("b", "bad", waits));
        let problem = "Pods of 2 namespaces cannot start: no network for sandbox no addresses".to_owned();
        assert_eq!(run(&mut history, &pods, 70), (QUESTIONS_IN_A_RUN, problem.clone()));
        assert_eq!(run(&mut history, &[pod("c", "old", Sandbox::Made(at(0)))], 9000), (0, problem));
        history.note(&pod("c", "gone at once", Sandbox::Made(at(9001))));
        assert_eq!(run(&mut history, &[], 9010), (0, String::new()));
    }

    #[test]
    fn pods_that_wait_for_something_else_raise_nothing_and_are_asked_about_ever_less() {
        let waits = Sandbox::Awaited(at(0));
        let (mut history, pods) = (SandboxHistory::default(), [pod("a", "bad", waits), pod("b", "volume", waits)]);
        let runs: Vec<_> = (0..8640).map(|run_number| run(&mut history, &pods, 10 * run_number)).collect();
        assert!(runs.iter().all(|(_, problem)| problem.is_empty()));
        assert!(runs.iter().map(|(calls, _)| calls).sum::<usize>() < 340);
    }

    #[test]
    fn a_full_node_of_pods_that_wait_for_volumes_hides_no_failure_for_three_minutes() {
        let mut pods = vec![pod("a", "bad", Sandbox::Awaited(at(0))), pod("b", "bad", Sandbox::Awaited(at(0)))];
        pods.extend((0..108).map(|number| pod("a", &format!("volume-{number}"), Sandbox::Awaited(at(1)))));
        let mut history = SandboxHistory::default();
        assert!((0..16).any(|number| !run(&mut history, &pods, 31 + 10 * number).1.is_empty()));
    }

    #[test]
    fn a_pod_that_has_failed_and_now_pulls_its_images_has_started() {
        let (mut history, waits) = (SandboxHistory::default(), Sandbox::Awaited(at(0)));
        let mut pods = [pod("a", "bad", waits), pod("b", "bad", waits)];
        assert_ne!(run(&mut history, &pods, 60).1, "");
        pods[0].name = "pulls".into();
        assert_eq!(run(&mut history, &pods, 90), (2, String::new()));
    }

    #[test]
    fn the_network_plugin_gets_five_minutes_after_a_boot() {
        let (mut history, waits) = (SandboxHistory::default(), Sandbox::Awaited(at(0)));
        let pods = [pod("a", "bad", waits), pod("b", "bad", waits)];
        let asked = [299, 300].map(|second| {
            history.choose_to_ask(&pods, crate::time::seconds(second), at(0) + crate::time::seconds(second)).len()
        });
        assert_eq!(asked, [0, 2]);
    }

    #[test]
    fn a_node_on_which_other_pods_start_has_no_problem() {
        let (mut history, waits) = (SandboxHistory::default(), Sandbox::Awaited(at(0)));
        let pods = [pod("a", "bad", waits), pod("b", "bad", waits), pod("c", "good", Sandbox::Made(at(50)))];
        assert_eq!(run(&mut history, &pods, 60), (0, String::new()));
    }
}
