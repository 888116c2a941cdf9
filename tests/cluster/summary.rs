//! The first screen of `nodepulse status` on a bad day, and in a rollout.

use chrono::{Datelike, TimeDelta, Utc};
use serde_json::{Value, json};

use crate::actions::{acting, start, tainting};
use crate::status::ask;
use support::cluster::{Cluster, REPAIRS};
use support::repairs::{booted_machine, exec_step, repairing_agent, repairing_policy, wait_for_repairs};
use support::{assert_contains, merged, policy, wait_for};

/// Returns the output of `status` once it has `part`.
#[track_caller]
fn await_status(cluster: &Cluster, part: &str) -> String {
    wait_for(|| ask(cluster, "status").succeeded(), |output| output.contains(part))
}

fn row<'a>(output: &'a str, node: &str) -> Vec<&'a str> {
    output.lines().find(|line| line.starts_with(&format!("{node} "))).unwrap().split_whitespace().collect()
}

#[test]
fn an_incident_has_one_line_for_each_problem_and_what_waits_for_a_person_first() {
    let cluster = Cluster::new();
    cluster.apply(&acting(&[tainting(json!({}))], json!({"budget": {"maxDisrupted": 3}})));
    for number in 1..=11 {
        cluster.add_node(&format!("w{number}"));
        cluster.set_condition(&format!("w{number}"), "C", if number <= 6 { "True" } else { "False" });
    }
    cluster.patch_node("w10", &json!({"spec": {"unschedulable": true}}));
    cluster.set_condition("w10", "Ready", "Unknown");
    let when = json!({"anyOf": [{"type": "Ready", "status": "Unknown"}]});
    let replace = json!({"name": "replace", "when": when, "repair": {"steps": [{"drain": {}}, {"deleteNode": {}}]}});
    cluster.apply(&policy("dead", json!({"nodeSelector": {"matchLabels": {"pool": "a"}}, "actions": [replace]})));
    let _controller = start(&cluster);

    let output = await_status(&cluster, "3 tainted");
    let expected = "\
11 nodes: 10 with no conditions, 1 NotReady

Waiting for you:
  w10: not Ready, and dead/replace may not repair what someone else has cordoned
    kubectl uncordon w10

Problems:
  C: 6 nodes, 3 tainted, 3 held back (MaxDisrupted)
  Ready=Unknown: 1 node (w10), 1 held back (CordonedByOthers)

";
    let (summary, table) = output.split_once("NODE ").unwrap();
    assert_eq!(summary, expected);
    let names = table.lines().skip(1).map(|line| line.split(' ').next().unwrap().to_owned());
    assert!(names.eq((1..=11).map(|number| format!("w{number}"))), "{table}");
    assert_eq!(table.matches(" p/act(held:MaxDisrupted) ").count(), 3, "{table}");
    let dead = ["w10", "NotReady", "0/0", "<none>", "dead/replace(held:CordonedByOthers)", "Ready=Unknown"];
    assert_eq!(row(table, "w10"), dead);

    let story = ask(&cluster, "status --node w10").succeeded();
    assert_contains(&story, "from nodepulse.\n\nWaiting for you:\n  w10: not Ready");
    assert_contains(&story, "\nAll is well under p\n");
    assert_contains(&story, "would do: cordon, repair by drain, then deleteNode");

    cluster.kubectl(&["annotate", "ncp", "--all", "nodepulse.io/paused=true"], "").succeeded();
    await_status(&cluster, "  policy dead, policy p: paused\n    kubectl annotate ncp dead p nodepulse.io/paused-\n");
    let when = json!({"anyOf": [{"type": "Ready", "status": "False", "reasons": ["KubeletNotRedy"]}]});
    cluster.apply(&policy("typo", json!({"actions": [{"name": "a", "when": when, "labels": {"example.com/a": "b"}}]})));
    await_status(
        &cluster,
        "  policy typo: spec.actions[0].when.anyOf[0].reasons: Ready never has the reason KubeletNotRedy",
    );
}

#[test]
fn a_failed_repair_does_not_look_like_a_running_one() {
    let cluster = Cluster::new();
    let machine = booted_machine(&cluster, "n", json!({}));
    let waits = exec_step(&machine, "waits", "until [ -e go ]; do sleep 0.1; done; false");
    cluster.apply(&repairing_policy(
        &[merged(waits, json!({"required": true})), exec_step(&machine, "cure", "rm C")],
        json!({}),
        json!({}),
    ));
    machine.write("C", "");
    let _processes = (repairing_agent(&cluster, "n", &machine, "Exec"), start(&cluster));
    assert_contains(await_status(&cluster, "p/fix(repairing:exec)"), "  C: 1 node (n), 1 under repair\n");
    machine.write("go", "");
    wait_for_repairs(&cluster, "n", &["Failed/RequiredStepFailed"]);
    let output = await_status(&cluster, "p/fix(failed)");
    assert_contains(
        &output,
        "  n: the repair p/fix has failed\n    nodepulse status --node n    # once it is mended: nodepulse ack n\n",
    );
    assert_contains(&output, "  C: 1 node (n), 1 with a failed repair\n");
}

#[test]
fn a_repair_that_is_held_back_says_so() {
    let cluster = Cluster::new();
    let machine = booted_machine(&cluster, "n", json!({}));
    let waits = merged(exec_step(&machine, "waits", "until [ -e go ]; do sleep 0.1; done"), json!({"required": true}));
    cluster.apply(&repairing_policy(&[waits, exec_step(&machine, "cure", "rm C")], json!({}), json!({})));
    machine.write("C", "");
    let _processes = (repairing_agent(&cluster, "n", &machine, "Exec"), start(&cluster));
    await_status(&cluster, "p/fix(repairing:exec)");
    cluster.kubectl(&["annotate", "ncp", "p", "nodepulse.io/paused=true"], "").succeeded();
    await_status(&cluster, "  policy p: paused\n    kubectl annotate ncp p nodepulse.io/paused-\n");
    machine.write("go", "");
    let output = await_status(&cluster, "p/fix(repair-held:Paused)");
    assert_contains(output, "  C: 1 node (n), 1 with a repair that is held back (Paused)\n");
}

/// A planned repair of `p/fix` that has succeeded so long ago, labelled as the controller would have.
fn past_repair(node: &Value, ago: TimeDelta) -> Value {
    let (name, uid, time) = (&node["metadata"]["name"], &node["metadata"]["uid"], Utc::now() - ago);
    let labels = json!({"nodepulse.io/node-uid": uid, "nodepulse.io/end-time": time.timestamp().to_string()});
    json!({
        "apiVersion": "nodepulse.io/v1alpha1", "kind": "NodeRepair", "metadata": {"generateName": "past-", "labels": labels},
        "spec": {"nodeName": name, "nodeUID": uid, "policyName": "p", "actionName": "fix"},
        "status": {"phase": "Succeeded", "reason": "Verified", "planned": true, "completionTime": time},
    })
}

#[test]
fn a_rollout_says_how_far_it_is_and_when_its_window_opens_without_reading_old_repairs() {
    let cluster = Cluster::new();
    let day = (Utc::now() + TimeDelta::days(3)).weekday();
    let window = json!({"days": [day.to_string()], "start": "22:00", "end": "23:00"});
    let repair = json!({"steps": [{"drain": {}}, {"reboot": {}}]});
    cluster.apply(&acting(&[json!({"name": "fix", "repair": repair, "maintenanceWindows": [window]})], json!({})));
    let nodes = ["a", "b", "c", "d"].map(|name| cluster.add_node(name));
    let _controller = start(&cluster);
    ask(&cluster, "run p/fix a b --within 30d").succeeded();
    cluster.create(REPAIRS, &past_repair(&nodes[2], TimeDelta::seconds(-1)));
    cluster.create(REPAIRS, &past_repair(&nodes[3], TimeDelta::days(7)));
    await_status(
        &cluster,
        &format!("Rollouts:\n  p: 1 done, 0 running, 2 waiting; the window opens {day} 22:00 UTC\n"),
    );

    let events = wait_for(|| cluster.events("a"), |events| events.iter().any(|event| event.contains("ActionWithheld")));
    assert!(events.iter().all(|event| event.starts_with("Normal")), "{events:?}");
    assert_contains(ask(&cluster, "status --node d").succeeded(), "Repair past-");
    let unselective = |event: &Value| !event["requestURI"].as_str().unwrap().contains("Selector=");
    let whole_lists = || cluster.audited("list", &["noderepairs"]).into_iter().filter(unselective).count();
    let before = whole_lists();
    for command in ["status", "status --node a"] {
        ask(&cluster, command).succeeded();
    }
    assert_eq!(whole_lists(), before);
}
