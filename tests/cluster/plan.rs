//! `plan`. Each plan is applied afterwards, and the controller must do just what it said.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::{Value, json};

use crate::actions::{acting, action, spec, start, tainting};
use crate::status::ask;
use support::check::{Finished, run};
use support::cluster::{Cluster, NODES, POLICIES};
use support::process::Process;
use support::proxy::Proxy;
use support::repairs::{booted_machine, exec_step, repairing_agent, repairing_policy, wait_for_repairs};
use support::{assert_contains, binary, condition_of, flag_policy, items, merged, policy, wait_eq, wait_for};

fn plan(cluster: &Cluster, policy: &Value, args: &[&str]) -> Finished {
    let mut command = Command::new(binary());
    run(command.args(["plan", "-f", "-"]).args(args).env("KUBECONFIG", cluster.kubeconfig()), policy.to_string())
}

fn kubectl_apply(cluster: &Cluster, policy: &Value, flags: &[&str]) {
    cluster.kubectl(&[&["apply", "-f", "-"], flags].concat(), policy.to_string()).succeeded();
}

/// "policy/action node" of each action that is applied.
fn applied(cluster: &Cluster) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    for node in cluster.list(NODES) {
        let text = node["metadata"]["annotations"]["nodepulse.io/actions"].as_str().unwrap_or("{}");
        let (record, name) = (serde_json::from_str::<Value>(text).unwrap(), node["metadata"]["name"].as_str().unwrap());
        for (policy, actions) in record["policies"].as_object().into_iter().flatten() {
            found.extend(actions.as_object().unwrap().keys().map(|action| format!("{policy}/{action} {name}")));
        }
    }
    found
}

/// Plans `policy`, applies it, and checks the Nodes and the policy's counts against the plan. Returns the plan's lines,
/// as in "Start p/act n0".
#[track_caller]
fn plan_and_apply(cluster: &Cluster, policy: &Value) -> Vec<String> {
    let (planned, mut expected) = (plan(cluster, policy, &["-o", "json"]).json(), applied(cluster));
    let (name, forecasts) = (policy["metadata"]["name"].as_str().unwrap(), items(&planned["actions"]));
    let mut lines = Vec::new();
    for forecast in forecasts {
        let [would, policy, action, node] =
            ["would", "policy", "action", "node"].map(|it| forecast[it].as_str().unwrap());
        let subject = format!("{policy}/{action} {node}");
        match would {
            "Start" => assert!(expected.insert(subject.clone()), "{planned}"),
            "Release" if forecast["inSeconds"].is_null() => assert!(expected.remove(&subject), "{planned}"),
            _ => {}
        }
        lines.push(format!("{would} {subject} {}", forecast["heldBy"].as_str().unwrap_or_default()).trim().to_owned());
    }
    kubectl_apply(cluster, policy, &[]);
    let count = |would: &str| forecasts.iter().filter(|it| it["would"] == would && it["policy"] == name).count() as u64;
    let own = expected.iter().filter(|line| line.starts_with(&format!("{name}/"))).count() as u64;
    let counts = || {
        let stored = cluster.policy(name);
        let sum = |field| items(&stored["status"]["actions"]).iter().map(|it| it[field].as_u64().unwrap()).sum::<u64>();
        let is_current = stored["status"]["observedGeneration"] == stored["metadata"]["generation"];
        (is_current, ["applied", "waiting", "withheld"].map(sum), stored["status"]["nodes"]["matched"].as_u64())
    };
    let matched = items(&planned["policies"][0]["nodes"]).len() as u64;
    wait_eq(counts, (true, [own, count("Wait"), count("HoldBack")], Some(matched)));
    wait_eq(|| applied(cluster), expected);
    lines
}

/// Six nodes in two zones, of which the first four have `C`, and a controller that leads.
fn fleet(cluster: &Cluster) -> Process {
    for index in 0..6 {
        let (name, zone) = (format!("n{index}"), format!("z{}", index / 3));
        cluster.add_node_with(&name, json!({"metadata": {"labels": {"topology.kubernetes.io/zone": zone}}}));
        cluster.set_condition(&name, "C", if index < 4 { "True" } else { "False" });
    }
    let controller = start(cluster);
    cluster.wait_for_renewals(1);
    controller
}

fn kinds(lines: &[String]) -> Vec<&str> {
    lines.iter().map(|line| line.split(' ').next().unwrap()).collect()
}

#[test]
fn the_controller_does_what_the_plan_said_through_a_policys_life() {
    let cluster = Cluster::new();
    let _controller = fleet(&cluster);
    let with = |fields: Value| acting(&[tainting(json!({}))], fields);
    let lines = plan_and_apply(&cluster, &with(json!({"mode": "Observe"})));
    assert!(lines.len() == 4 && lines.iter().all(|line| line.ends_with(" Observe")), "{lines:?}");

    let evicting = tainting(json!({"taint": {"effect": "NoExecute"}}));
    let lines = plan_and_apply(&cluster, &acting(&[evicting], json!({"budget": {"haltAbove": "50%"}})));
    assert!(lines.len() == 4 && lines.iter().all(|line| line.ends_with(" HaltAbove")), "{lines:?}");

    let two = with(json!({"budget": {"maxDisrupted": 2}}));
    assert_eq!(kinds(&plan_and_apply(&cluster, &two)), ["Start", "Start", "HoldBack", "HoldBack"]);
    assert_eq!(plan(&cluster, &two, &["-o", "json"]).json()["policies"][0]["change"], "Unchanged");
    assert_eq!(kinds(&plan_and_apply(&cluster, &with(json!({})))), ["Start", "Start"]);

    let cordoning = acting(&[tainting(json!({"cordon": true}))], json!({}));
    assert_eq!(kinds(&plan_and_apply(&cluster, &cordoning)), ["Update"; 4]);
    wait_eq(|| cluster.node("n3")["spec"]["unschedulable"].clone(), true);

    let one_zone = with(json!({"nodeSelector": {"matchLabels": {"topology.kubernetes.io/zone": "z1"}}}));
    let text = plan(&cluster, &one_zone, &[]).succeeded();
    assert_contains(&text, "no longer selects 3 nodes: n0, n1, n2");
    assert_contains(&text, "would be released on 3 nodes: n0, n1, n2");
    assert_contains(&text, "undo cordon");
    assert_eq!(kinds(&plan_and_apply(&cluster, &one_zone)), ["Update", "Release", "Release", "Release"]);

    let late = json!({"when": {"anyOf": [{"type": "C", "status": "False", "forSeconds": 3000}]}, "labels": {"l": "1"}});
    // A plan has not watched the Nodes, so it counts `forSeconds` from their own times.
    let condition = json!({"type": "C", "status": "False", "lastTransitionTime": chrono::Utc::now()});
    for node in ["n0", "n4", "n5"] {
        cluster.patch_node(node, &json!({"status": {"conditions": [condition]}}));
    }
    let lines = plan_and_apply(&cluster, &acting(&[action("late", "C", late)], json!({})));
    assert_eq!(lines, ["Release p/act n3", "Wait p/late n0", "Wait p/late n4", "Wait p/late n5"]);
}

#[test]
fn a_plan_goes_by_the_controllers_own_limit_and_shows_what_changes_for_other_policies() {
    let cluster = Cluster::new();
    for name in ["a", "b"] {
        cluster.add_node(name);
        cluster.set_condition(name, if name == "a" { "C" } else { "D" }, "True");
    }
    let mut command = support::cluster::controller_command(&cluster.kubeconfig());
    let _controller = Process::start(command.args(["--max-disrupted-nodes", "1"]));
    cluster.wait_for_renewals(1);
    assert_eq!(plan_and_apply(&cluster, &acting(&[tainting(json!({}))], json!({}))), ["Start p/act a"]);
    let other = policy("q", spec(&[action("stop", "D", json!({"cordon": true}))]));
    let roomy = plan(&cluster, &other, &["--max-disrupted-nodes", "2"]).succeeded();
    assert_contains(roomy, "would start on 1 node: b\n    does: cordon\n    because: D=True");
    assert_eq!(plan_and_apply(&cluster, &other), ["HoldBack q/stop b ClusterMaxDisrupted"]);

    let harmless = acting(&[action("note", "C", json!({"labels": {"l": "1"}}))], json!({}));
    assert_eq!(plan_and_apply(&cluster, &harmless), ["Release p/act a", "Start p/note a", "Start q/stop b"]);
}

#[test]
fn a_repair_is_planned_and_what_cannot_be_known_is_named() {
    let cluster = Cluster::new();
    let machine = booted_machine(&cluster, "n", json!({}));
    let (_agent, _controller) = (repairing_agent(&cluster, "n", &machine, "Exec"), start(&cluster));
    let steps = [exec_step(&machine, "cure", "rm C")];
    let observing = repairing_policy(&steps, json!({}), json!({"mode": "Observe"}));
    assert_contains(plan(&cluster, &observing, &[]).succeeded(), "the verdicts of probes that have not run");
    machine.write("C", "");
    kubectl_apply(&cluster, &observing, &[]);
    wait_for(|| cluster.condition("n", "C"), |found| found["status"] == "True");

    let enforcing = repairing_policy(&steps, json!({}), json!({}));
    let text = plan(&cluster, &enforcing, &[]).succeeded();
    assert_contains(&text, "would start on 1 node: n\n    does: repair by exec");
    assert!(text.contains("which of them cures the node") && !text.contains("verdicts"), "{text}");
    kubectl_apply(&cluster, &enforcing, &[]);
    wait_for_repairs(&cluster, "n", &["Succeeded/Verified"]);

    let rival = plan(&cluster, &flag_policy("rival", "C", json!({})), &[]).succeeded();
    assert_contains(rival, "Conflict for policy rival on 1 node: n");
}

#[test]
fn a_plan_only_reads_and_refuses_an_invalid_policy() {
    let cluster = Cluster::new();
    cluster.add_node("n");
    cluster.set_condition("n", "C", "True");
    let proxy = Proxy::start(&cluster);
    let through_proxy = |policy: Value| {
        run(Command::new(binary()).args(["plan", "-f", "-"]).env("KUBECONFIG", proxy.kubeconfig()), policy.to_string())
    };
    let text = through_proxy(acting(&[tainting(json!({}))], json!({}))).succeeded();
    assert_contains(&text, "Policy p would be created, and selects 1 node: n");
    assert_contains(&text, "the controller's --max-disrupted-nodes");
    assert!(!proxy.requests("GET ").is_empty() && proxy.requests("GET ") == proxy.requests(""));
    assert!(cluster.list(POLICIES).is_empty());
    assert_contains(through_proxy(acting(&[tainting(json!({"cordn": true}))], json!({}))).failed(2), "cordon");
}

#[test]
fn a_misspelt_type_or_exemption_is_named_with_the_nearest() {
    let cluster = Cluster::new();
    cluster.add_node("n");
    cluster.set_condition("n", "FanBroken", "False");
    let _controller = start(&cluster);
    let misspelt = acting(&[action("act", "FanBroke", json!({"cordon": true}))], json!({}));
    let warning = "FanBroke is on no selected node, and no policy declares it: did you mean \"FanBroken\"?";
    assert_contains(plan(&cluster, &misspelt, &["-o", "json"]).json()["warnings"][0].as_str().unwrap(), warning);
    cluster.apply(&misspelt);
    let warnings = || {
        let conditions = cluster.policy("p")["status"]["conditions"].take();
        items(&conditions)
            .iter()
            .filter(|it| it["type"] == "Warning")
            .map(|it| it["message"].to_string())
            .collect::<String>()
    };
    wait_for(warnings, |text| text.contains("did you mean") && text.contains("FanBroken"));
    cluster.set_condition("n", "FanBroke", "False");
    wait_eq(warnings, "");

    cluster.patch_node("n", &json!({"metadata": {"annotations": {"nodepulse.io/exempt": "pp"}}}));
    wait_for(|| cluster.events("n"), |events| events.iter().any(|event| event.contains("ExemptionUnknown")));
    let planned = plan(&cluster, &merged(misspelt, json!({"spec": {"mode": "Observe"}})), &["-o", "json"]).json();
    assert_contains(planned["warnings"].to_string(), "pp");
}

#[test]
fn a_plan_keeps_what_was_patched_in_and_drops_what_an_apply_had_set() {
    for flags in [&[][..], &["--server-side"]] {
        let cluster = Cluster::new();
        cluster.add_node("n");
        cluster.set_condition("n", "C", "True");
        let (_controller, policy) = (start(&cluster), acting(&[tainting(json!({}))], json!({})));
        let paused = merged(policy.clone(), json!({"metadata": {"annotations": {"nodepulse.io/paused": "true"}}}));
        kubectl_apply(&cluster, &paused, flags);
        let message = || condition_of(&cluster.policy("p"), "Ready")["message"].to_string();
        wait_for(message, |message| message.contains("its actions are paused"));
        assert_contains(plan(&cluster, &policy, &[]).succeeded(), "would start on 1 node");
        kubectl_apply(&cluster, &policy, flags);
        wait_eq(|| applied(&cluster).len(), 1);

        cluster.kubectl(&["annotate", "ncp/p", "nodepulse.io/paused=true"], "").succeeded();
        wait_for(message, |message| message.contains("its actions are paused"));
        assert_contains(plan(&cluster, &policy, &[]).stderr, "keeps the annotation nodepulse.io/paused=true");
        assert_contains(ask(&cluster, "silence n p --for 1h --release").stderr, "policy p is paused");
        cluster.set_condition("n", "C", "False");
        assert_contains(ask(&cluster, "status --unhealthy").succeeded(), "p/act");
        ask(&cluster, "silence n p --remove").succeeded();
        cluster.set_condition("n", "C", "True");

        cluster
            .kubectl(&["patch", "ncp/p", "--type=merge", r#"--patch={"spec": {"mode": "Observe"}}"#], "")
            .succeeded();
        cluster.kubectl(&["annotate", "ncp/p", "nodepulse.io/paused-"], "").succeeded();
        wait_eq(|| applied(&cluster).len(), 0);
        let planned = plan(&cluster, &policy, &[]);
        assert_contains(&planned.stderr, r#"keeps spec.mode="Observe""#);
        assert!(planned.stdout.contains("is unchanged") && planned.stdout.contains("held back"), "{planned:?}");
        kubectl_apply(&cluster, &policy, flags);
        assert_eq!(cluster.policy("p")["spec"]["mode"], "Observe");

        cluster.set_condition("n", "Ready", "Unknown");
        assert_contains(ask(&cluster, "status --unhealthy").succeeded(), "\nn ");
        assert_contains(ask(&cluster, "status --node n").succeeded(), "Node n is not Ready");
    }
}
