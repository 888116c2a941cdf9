//! `silence`, and what `status` tells of a node afterwards.

use serde_json::{Value, json};

use crate::actions::{
    TAINT, acting, action, is_cordoned, spec, start, tainting, taints, wait_for_message, wait_for_release,
};
use crate::status::ask;
use support::cluster::Cluster;
use support::process::Machine;
use support::repairs::*;
use support::{assert_contains, flag_policy, wait_eq, wait_for, wait_until};

const SILENCES: &str = "nodepulse.io/silences";

fn annotation(cluster: &Cluster, node: &str) -> Value {
    cluster.node(node)["metadata"]["annotations"][SILENCES].take()
}

fn wait_for_event(cluster: &Cluster, part: &str) {
    wait_for(|| cluster.events("n"), |events| events.iter().any(|event| event.contains(part)));
}

#[test]
fn a_silenced_condition_tells_the_truth_and_starts_nothing_until_the_silence_ends() {
    let (cluster, machine) = (Cluster::new(), Machine::new());
    cluster.add_node("n");
    cluster.apply(&flag_policy("disk", "C", json!({})));
    cluster.apply(&acting(&[tainting(json!({}))], json!({})));
    let (agent, controller) = (cluster.agent("n", &machine), start(&cluster));
    // Only a leader raises the Event, and a status shows that there is one.
    wait_eq(|| cluster.policy("disk")["status"]["nodes"]["healthy"].take(), 1);
    assert_contains(ask(&cluster, "silence n disk/C --for 4h --reason ticket-7").succeeded(), "disk/C silenced until");
    machine.write("C", "");
    wait_for(|| cluster.condition("n", "C"), |found| found["status"] == "True");
    wait_for_message(&cluster, "silenced");
    assert!(taints(&cluster.node("n")).is_empty());

    let status = wait_for(|| cluster.policy("disk")["status"].take(), |status| status["nodes"]["silenced"] == 1);
    assert!(status["nodes"]["unhealthy"] == 0 && status["nodeConditions"][0]["silenced"] == 1, "{status}");
    assert!(status["silences"][0]["nodeName"] == "n" && status["silences"][0]["reason"] == "ticket-7", "{status}");
    let until = chrono::DateTime::parse_from_rfc3339(status["silences"][0]["until"].as_str().unwrap()).unwrap();
    let end = r#"silence_end_timestamp_seconds{policy="disk",type="C"}"#;
    wait_eq(|| agent.metric(end).to_string(), until.timestamp().to_string());
    wait_eq(|| controller.metric(r#"policy_nodes{policy="disk",state="silenced"}"#), 1.0);
    assert_contains(ask(&cluster, "status").succeeded(), "disk/C(silenced:");
    wait_for_event(&cluster, "disk/C is silenced until");
    let story = ask(&cluster, "status --node n").succeeded();
    for part in ["Node n is unhealthy, and silenced.", "Silence of disk/C until", "ticket-7", "Recent Events:"] {
        assert_contains(&story, part);
    }

    ask(&cluster, "silence n disk/C --for 1s").succeeded();
    wait_eq(|| taints(&cluster.node("n")), [TAINT]);
    assert!(annotation(&cluster, "n").is_null());
    wait_for_event(&cluster, "disk/C is no longer silenced");
    wait_eq(|| cluster.policy("disk")["status"]["nodes"]["unhealthy"].take(), 1);
    wait_until(|| !agent.get("/metrics").1.contains(end));
    wait_eq(|| controller.metric(r#"applied_action_info{policy="p",action="act",target_node="n"}"#), 1.0);
}

#[test]
fn a_silence_releases_only_when_asked_and_its_node_still_counts_towards_halt_above() {
    let cluster = Cluster::new();
    for name in ["n", "other"] {
        cluster.add_node(name);
    }
    let evicting = tainting(json!({"taint": {"effect": "NoExecute"}}));
    cluster.apply(&acting(&[evicting], json!({"budget": {"haltAbove": 1, "minIntervalSeconds": 0}})));
    let _controller = start(&cluster);
    cluster.set_condition("n", "C", "True");
    wait_eq(|| taints(&cluster.node("n")), [TAINT]);
    ask(&cluster, "silence n p/C --for 1h").succeeded();
    cluster.set_condition("other", "C", "True");
    wait_for_message(&cluster, "haltAbove");

    // The other node's taint shows that the controller has seen this change.
    cluster.set_condition("n", "C", "False");
    wait_eq(|| taints(&cluster.node("other")), [TAINT]);
    assert_eq!(taints(&cluster.node("n")), [TAINT]);

    cluster.set_condition("other", "C", "False");
    cluster.set_condition("n", "C", "True");
    ask(&cluster, "silence n p --for 1h --release").succeeded();
    wait_for_release(&cluster, "n");
    for scope in ["p", "p/C"] {
        assert!(taints(&cluster.node("n")).is_empty());
        ask(&cluster, &format!("silence n {scope} --remove")).succeeded();
    }
    wait_eq(|| taints(&cluster.node("n")), [TAINT]);
}

#[test]
fn a_silence_freezes_a_repair_and_a_release_cancels_it() {
    for (ending, state, steps) in [
        ("--remove", "Succeeded/Verified", &["first", "cure"][..]),
        ("--for 1h --release", "Cancelled/Silenced", &["first"]),
    ] {
        let cluster = Cluster::new();
        let machine = booted_machine(&cluster, "n", json!({}));
        let (_agent, _controller) = (repairing_agent(&cluster, "n", &machine, "Exec"), start(&cluster));
        let first = exec_step(&machine, "first", "until [ -e go ]; do sleep 0.1; done; false");
        machine.write("C", "");
        cluster.apply(&repairing_policy(
            &[first, exec_step(&machine, "cure", "rm C")],
            json!({"cordon": true}),
            json!({}),
        ));
        wait_eq(|| steps_run(&machine), ["first"]);
        ask(&cluster, "silence n p --for 1h").succeeded();
        machine.write("go", "");
        let message = || repairs_of(&cluster, "n")[0]["status"]["message"].to_string();
        wait_for(message, |message| message.contains("silenced"));
        assert!(steps_run(&machine) == ["first"] && is_cordoned(&cluster.node("n")));

        ask(&cluster, &format!("silence n p {ending}")).succeeded();
        wait_for_repairs(&cluster, "n", &[state]);
        wait_until(|| !is_cordoned(&cluster.node("n")));
        assert_eq!(steps_run(&machine), steps);
    }
}

#[test]
fn a_silence_that_would_silence_nothing_is_refused_and_a_later_format_is_left_alone() {
    let cluster = Cluster::new();
    cluster.add_node("n");
    cluster.add_node_with("apart", json!({"metadata": {"labels": {"pool": "b"}}}));
    cluster.apply(&flag_policy("disk", "DiskFull", spec(&[])));
    for (args, code, part) in [
        ("n disc --for 1h", 1, "\"disk\""),
        ("n disk/DiskFul --for 1h", 1, "\"DiskFull\""),
        ("apart disk --for 1h", 1, "does not select node apart"),
        ("absent disk --for 1h", 1, "absent"),
        ("n disk --remove", 1, "has no silence of disk"),
        ("n disk --for 91d", 2, "from 1s to 90d"),
        ("n disk --for 4", 2, "with its unit"),
        ("n disk", 2, "--for"),
    ] {
        assert_contains(ask(&cluster, &format!("silence {args}")).failed(code), part);
    }
    assert!(annotation(&cluster, "n").is_null());
    let later = r#"{"version":2,"silences":[]}"#;
    cluster.patch_node("n", &json!({"metadata": {"annotations": {SILENCES: later}}}));
    assert_contains(ask(&cluster, "silence n disk --for 1h").failed(1), "from a later release");
    assert_eq!(annotation(&cluster, "n"), later);
}

#[test]
fn a_nodes_story_names_the_drain_the_budget_check_and_the_message_that_started_an_action() {
    let (cluster, machine) = (Cluster::new(), Machine::new());
    cluster.add_node("n");
    cluster.add_node("next");
    let actions = [action("empty", "C", json!({"drain": {}, "release": "Manual"}))];
    let mut policy = flag_policy("p", "C", spec(&actions));
    policy["spec"]["budget"]["maxDisrupted"] = 1.into();
    policy["spec"]["probes"][0]["messageExpression"] = "'fan 3 has stopped'".into();
    cluster.apply(&policy);
    let other = Machine::new();
    let _processes = (cluster.agent("n", &machine), cluster.agent("next", &other), start(&cluster));
    machine.write("C", "");
    wait_until(|| is_cordoned(&cluster.node("n")));
    let cordon_taint = json!({"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"});
    cluster.patch_node("n", &json!({"spec": {"taints": [cordon_taint]}}));
    machine.remove("C");
    cluster.wait_for_state("n", "C", "False/ProbesPassing");
    let story = ask(&cluster, "status --node n").succeeded();
    assert!(story.contains("effects: cordon, drain") && !story.contains("Not from nodepulse"), "{story}");
    assert_contains(story.lines().find(|line| line.contains("message: ")).unwrap(), "fan 3 has stopped");

    other.write("C", "");
    wait_for_message(&cluster, "maxDisrupted");
    let story = ask(&cluster, "status --node next").succeeded();
    assert!(story.contains("would do: cordon, drain") && story.contains("held back (MaxDisrupted)"), "{story}");
    let names = |args| {
        ask(&cluster, args).json()["nodes"].as_array().unwrap().iter().map(|it| it["name"].clone()).collect::<Vec<_>>()
    };
    assert_eq!(names("status --unhealthy -o json"), ["n", "next"]);
    assert_eq!(names("status -l pool=a -o json"), ["n", "next"]);
    assert!(names("status -l pool=b -o json").is_empty());
}
