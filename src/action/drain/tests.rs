use super::*;
use crate::api::ConditionStatus::{self, False, True, Unknown};
use crate::snapshot::{Author, Condition};
use crate::testing::{at, condition};
use crate::time::seconds;

fn managed() -> DrainPod {
    DrainPod { namespace: "ns".into(), name: "p".into(), controller: Some("ReplicaSet".into()), ..DrainPod::default() }
}

fn annotated(key: &str, value: &str) -> DrainPod {
    DrainPod { annotations: [(key.into(), value.into())].into(), ..managed() }
}

fn pinned() -> DrainPod {
    annotated("cluster-autoscaler.kubernetes.io/safe-to-evict", "false")
}

/// Its grace period ends this many seconds from now.
fn terminating(left: i64) -> DrainPod {
    DrainPod { grace_ends: Some(at(left)), ..managed() }
}

fn node(status: ConditionStatus) -> DrainedNode {
    let conditions = vec![Condition { status, ..condition("Ready", Author::Other) }];
    DrainedNode { node: NodeSnapshot { conditions, ..NodeSnapshot::default() }, ..DrainedNode::default() }
}

fn before(next_step: AfterDrain) -> DrainOrder {
    DrainOrder { next_step, ..DrainOrder::default() }
}

fn sort(pods: &[DrainPod], order: &DrainOrder, node: &DrainedNode) -> RemainingPods {
    triage(pods.to_vec(), order, node, Duration::ZERO, at(0))
}

fn fate(pod: &DrainPod, order: &DrainOrder, ready: ConditionStatus) -> &'static str {
    let found = sort(std::slice::from_ref(pod), order, &node(ready));
    let counts = [found.to_evict.len(), found.blocked.len(), found.skipped.len(), found.stopping.len(), 1];
    ["evict", "block", "skip", "wait", "leave"][counts.iter().position(|count| *count == 1).unwrap()]
}

#[test]
fn what_becomes_of_a_pod() {
    let spec = DrainSpec {
        delete_empty_dir_data: true,
        evict_unmanaged: true,
        skip_pod_annotations: Some(vec!["keep".into()]),
        ..DrainSpec::default()
    };
    let orders = [DrainOrder::default(), DrainOrder { spec, ..DrainOrder::default() }, before(AfterDrain::PodsEnd)];
    // By default, under a ruthless spec, and before a reboot.
    for (pod, expected) in [
        (managed(), ["evict"; 3]),
        (DrainPod { controller: Some("DaemonSet".into()), ..managed() }, ["leave"; 3]),
        (annotated(MIRROR_ANNOTATION, "hash"), ["leave"; 3]),
        (DrainPod { controller: None, ..managed() }, ["block", "evict", "block"]),
        (DrainPod { has_empty_dir: true, ..managed() }, ["block", "evict", "block"]),
        (DrainPod { controller: None, has_empty_dir: true, finished: true, ..managed() }, ["leave"; 3]),
        (DrainPod { finished: true, ..terminating(-5) }, ["leave"; 3]),
        (pinned(), ["skip", "evict", "evict"]),
        (DrainPod { controller: None, ..pinned() }, ["skip", "evict", "block"]),
        (annotated("cluster-autoscaler.kubernetes.io/safe-to-evict", "true"), ["evict"; 3]),
        (annotated("keep", "anything"), ["evict", "skip", "evict"]),
        (terminating(-5), ["wait"; 3]),
    ] {
        assert_eq!(orders.each_ref().map(|order| fate(&pod, order, True)), expected, "{pod:?}");
    }
}

#[test]
fn when_an_evicted_pod_counts_as_gone() {
    let fates = |ready| [5, -5].map(|left| fate(&terminating(left), &DrainOrder::default(), ready));
    assert_eq!([True, False, Unknown].map(fates), [["wait", "wait"], ["wait", "leave"], ["leave", "leave"]]);
}

#[test]
fn nothing_is_evicted_until_the_awaited_pods_have_ended() {
    let wait_for = serde_json::from_value(serde_json::json!({"matchLabels": {"job": "training"}})).ok();
    let order = DrainOrder { spec: DrainSpec { wait_for, ..DrainSpec::default() }, ..DrainOrder::default() };
    let job = DrainPod { name: "job".into(), labels: [("job".into(), "training".into())].into(), ..managed() };
    let fate = |job: &DrainPod, ready| {
        let remaining = sort(&[job.clone(), managed()], &order, &node(ready));
        (remaining.blocked, remaining.to_evict.len())
    };
    for ready in [True, False] {
        assert_eq!(fate(&job, ready), (vec![("ns/job".into(), Blocker::Awaited)], 0));
    }
    assert_eq!(fate(&job, Unknown), (Vec::new(), 2));
    assert_eq!(fate(&DrainPod { finished: true, ..job }, True), (Vec::new(), 1));
}

#[test]
fn the_controllers_own_pod_and_those_that_annotations_spare_go_last() {
    for last in [DrainPod { is_own: true, ..managed() }, pinned()] {
        let is_evicted = |other: DrainPod, next_step, elapsed| {
            let pods = vec![last.clone(), DrainPod { name: "other".into(), ..other }];
            triage(pods, &before(next_step), &node(True), seconds(elapsed), at(0)).to_evict.contains(&last)
        };
        assert!(!is_evicted(managed(), AfterDrain::PodsEnd, 0));
        assert!(!is_evicted(terminating(5), AfterDrain::PodsEnd, 600));
        assert!(is_evicted(annotated(MIRROR_ANNOTATION, ""), AfterDrain::PodsEnd, 0));
        // A timeout that the repair goes past would end them unasked.
        assert!(!is_evicted(terminating(5), AfterDrain::PodsEndEvenOnTimeout, 599));
        assert!(is_evicted(terminating(5), AfterDrain::PodsEndEvenOnTimeout, 600));
        assert!(!is_evicted(DrainPod { controller: None, ..managed() }, AfterDrain::PodsEndEvenOnTimeout, 600));
    }
}

#[test]
fn a_reboot_waits_for_the_volumes_of_evicted_pods() {
    let daemon = [DrainPod { controller: Some("DaemonSet".into()), attachable_volumes: 1, ..managed() }];
    for (case, pods, attached, in_use, ready, next_step, is_drained) in [
        ("it is attached", &[][..], "a", "", True, AfterDrain::PodsEnd, false),
        ("the kubelet has not reported its unmount", &[], "a", "a", True, AfterDrain::PodsEnd, false),
        ("it has detached", &[], "", "", True, AfterDrain::PodsEnd, true),
        ("a DaemonSet's stays", &daemon, "a", "a", True, AfterDrain::PodsEnd, true),
        ("but no other beside it", &daemon, "a b", "a b", True, AfterDrain::PodsEnd, false),
        ("nor one that nobody uses", &daemon, "b", "", True, AfterDrain::PodsEnd, false),
        ("nobody unmounts on an unreachable node", &[], "a", "a", Unknown, AfterDrain::PodsEnd, true),
        ("nothing ends the machine", &[], "a", "", True, AfterDrain::PodsStay, true),
    ] {
        let [attached_volumes, volumes_in_use] =
            [attached, in_use].map(|it| it.split_whitespace().map(Into::into).collect());
        let node = DrainedNode { attached_volumes, volumes_in_use, ..node(ready) };
        assert_eq!(sort(pods, &before(next_step), &node).is_drained(), is_drained, "{case}");
    }
}

#[test]
fn after_the_timeout_it_names_the_pods_and_backs_off() {
    let remaining = sort(&[DrainPod { controller: None, ..managed() }], &DrainOrder::default(), &node(True));
    for (elapsed, state, pause) in [
        (599, DrainState::Draining, 5),
        (600, DrainState::TimedOut, 5),
        (640, DrainState::TimedOut, 40),
        (9999, DrainState::TimedOut, 300),
    ] {
        let message = "ns/p: no controller would replace it: set drain.evictUnmanaged".into();
        let report = DrainReport { progress: DrainProgress { state, message }, obstacle: DrainObstacle::UnaskedPods };
        assert_eq!(remaining.report(&DrainSpec::default(), seconds(elapsed)), (report, seconds(pause)));
    }
}

#[test]
fn a_pod_that_has_not_had_its_turn_times_no_drain_out() {
    let remaining = sort(&[managed()], &DrainOrder::default(), &node(True));
    let (report, pause) = remaining.report(&DrainSpec::default(), seconds(9999));
    assert_eq!((report.progress.state, pause), (DrainState::Draining, Duration::ZERO));
}
