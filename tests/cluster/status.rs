//! `status` and `ack`, against a real agent's results.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use support::check::{Finished, run};
use support::cluster::{Cluster, NODES};
use support::control_plane::kubeconfig;
use support::prerequisites::has_program;
use support::process::{Machine, Process};
use support::{assert_contains, binary, flag_policy, flag_probe, items, merged, wait_for};

fn command(cluster: &Cluster, args: &str) -> Command {
    let mut command = Command::new(binary());
    command.args(args.split(' ')).env("KUBECONFIG", cluster.kubeconfig());
    command
}

pub fn ask(cluster: &Cluster, args: &str) -> Finished {
    run(&mut command(cluster, args), "")
}

/// With single spaces, and each age as `_`.
fn timeless(text: &str) -> String {
    let text = regex::Regex::new(r"\b\d+[smhd]\b").unwrap().replace_all(text, "_");
    regex::Regex::new(r"(\S) +").unwrap().replace_all(&text, "$1 ").into_owned()
}

/// The rows of the table, without the summary and the header.
fn table(output: &str) -> &str {
    output.split_once(" PROBLEMS\n").unwrap().1
}

fn pool_policy(name: &str, type_: &str, fields: Value) -> Value {
    flag_policy(name, type_, merged(json!({"nodeSelector": {"matchLabels": {"pool": "a"}}}), fields))
}

#[test]
fn every_form_shows_how_each_node_stands() {
    let (cluster, machine) = (Cluster::new(), Machine::new());
    let probe =
        |name| merged(flag_probe(name, name), json!({"messageExpression": format!("'{name} is up; \\u001b[2J'")}));
    let conditions = json!([
        {"type": "Disk", "trueWhen": "Failing", "probes": ["one", "two", "three"]},
        {"type": "Fine", "trueWhen": "Passing", "probes": ["two"]},
    ]);
    cluster.apply(&pool_policy(
        "disk",
        "",
        json!({"probes": [probe("one"), probe("two"), probe("three")], "conditions": conditions}),
    ));
    cluster.apply(&pool_policy("rival", "Disk", json!({})));
    cluster.add_node("a");
    cluster.add_node("b");
    cluster.add_node_with("c", json!({"metadata": {"labels": {"pool": "other"}}}));
    machine.write("one", "");
    machine.write("three", "");
    let agent = cluster.agent("a", &machine);
    let node = || ask(&cluster, "status disk --node node/a -o json").json()["nodes"][0].take();
    let mut node = wait_for(node, |node| {
        let policy = &node["policies"][0];
        policy["upToDate"] == true && items(&policy["conditions"][0]["failingProbes"]).len() == 2
    });

    let expected = "\
3 nodes: 1 with no conditions, 1 unhealthy, 1 unknown

Problems:
  Disk: 1 node (a)
  Unknown (Conflict): 2 nodes (a, b), for Disk
  Unknown (NoAgent): 1 node (b), for Disk, Fine

NODE STATE HEALTHY HEARTBEAT ACTIONS PROBLEMS
a unhealthy 1/3 _ <none> Disk(OneFailed),Disk(Conflict)
b unknown 0/3 <none> <none> Disk(NoAgent),Fine(NoAgent),Disk(Conflict)
c <none> 0/0 <none> <none> <none>
";
    assert_eq!(timeless(&ask(&cluster, "status").succeeded()), expected);
    assert_eq!(table(&ask(&cluster, "status disk").succeeded()).lines().count(), 2);
    let wide = timeless(&ask(&cluster, "status -o wide").succeeded());
    assert_contains(wide, "\na disk Fine True healthy ProbesPassing _ _ the probe passes\n");
    let expected = "\
Node a is unhealthy.

Policy disk: unhealthy
  Condition Disk is True for _ (OneFailed), heartbeat _ ago
    probe one: one is up; \u{fffd}[2J
    probe three: three is up; \u{fffd}[2J
  Condition Fine is True for _ (ProbesPassing), heartbeat _ ago
";
    let story = wait_for(|| ask(&cluster, "status disk --node a").succeeded(), |story| story.contains("Recent Events"));
    let (story, events) = story.split_once("\nRecent Events:\n").unwrap();
    assert_eq!(timeless(story), expected);
    assert_contains(events, "Warning OneFailed: Disk is now True: one: one is up; \u{fffd}[2J");
    assert_contains(ask(&cluster, "status --node a").succeeded(), "Disk belongs to policy disk: rename it");

    let mut fine = node["policies"][0]["conditions"][1].take();
    assert!(fine["heartbeatAgeSeconds"].take().is_u64());
    let expected = json!({
        "type": "Fine", "status": "True", "state": "Healthy", "reason": "ProbesPassing", "message": "the probe passes",
        "failingProbes": [], "lastTransitionTime": cluster.condition("a", "Fine")["lastTransitionTime"], "heartbeatAgeSeconds": null,
        "silencedUntil": null,
    });
    assert_eq!(fine, expected);
    let yaml: Value = serde_saphyr::from_str(&ask(&cluster, "status --node b -o yaml").succeeded()).unwrap();
    assert_eq!(yaml, ask(&cluster, "status --node b -o json").json());

    let heartbeat = chrono::Utc::now() - chrono::TimeDelta::hours(3);
    drop(agent);
    let patch = json!({"status": {"conditions": [{"type": "Fine", "lastHeartbeatTime": heartbeat}]}});
    wait_for(
        || (cluster.patch_node("a", &patch), ask(&cluster, "status disk").stdout).1,
        |table| table.lines().any(|row| row.contains(" 3h ")),
    );
}

#[test]
fn the_story_says_why_a_node_is_tainted_and_what_would_release_it() {
    let (cluster, machine) = (Cluster::new(), Machine::new());
    let when = |seconds| json!({"anyOf": [{"type": "C", "status": "True", "forSeconds": seconds}]});
    let actions = json!([
        {"name": "fence", "when": when(0), "taint": {"key": "example.com/c", "effect": "NoSchedule"}, "release": "Manual", "releaseAfterSeconds": 30},
        {"name": "later", "when": when(3600), "cordon": true},
    ]);
    cluster.apply(&pool_policy("p", "C", json!({"actions": actions})));
    cluster.add_node("a");
    machine.write("C", "");
    let (_agent, _controller) = (cluster.agent("a", &machine), cluster.controller());
    wait_for(|| ask(&cluster, "status").stdout, |table| table.contains(" p/fence,p/later(waiting) "));
    let action = ask(&cluster, "status -o json").json()["nodes"][0]["actions"][0].take();
    let applied = format!(
        "\
  Action fence is applied since {}
    effects: taint example.com/c:NoSchedule
    because: C=True (FlagFailed)
    message: {}
    released by: ",
        action["since"].as_str().unwrap(),
        action["message"].as_str().unwrap()
    );
    let story = ask(&cluster, "status --node a").succeeded();
    assert_contains(&story, &format!("{applied}C being False for 30 seconds, and `nodepulse ack a`\n"));
    assert_contains(&story, "Action later is triggered\n    would do: cordon\n");
    assert_contains(timeless(&ask(&cluster, "status -o wide").succeeded()), "a p action/fence Applied");
    cluster.patch_node("a", &json!({"spec": {"unschedulable": true}}));
    assert_contains(ask(&cluster, "status --node a").succeeded(), "\nNot from nodepulse: cordon\n");
    cluster.delete_policy("p");
    let story = ask(&cluster, "status --node a").succeeded();
    assert_contains(&story, "Policy p: deleted");
    assert_contains(&story, &format!("{applied}the end of the orphan grace"));
}

#[test]
fn watch_prints_changes_and_not_heartbeats() {
    let (cluster, machine) = (Cluster::new(), Machine::new());
    cluster.add_node("a");
    cluster.apply(&flag_policy("p", "C", json!({})));
    let _agent = cluster.agent("a", &machine);
    cluster.wait_for_state("a", "C", "False/ProbesPassing");
    let mut watch = Process::start(&mut command(&cluster, "status --watch"));
    watch.wait_for_log("healthy");
    cluster.wait_for_heartbeats("a", "C", 2);
    machine.write("C", "");
    watch.wait_for_log("unhealthy");
    cluster.delete_policy("p");
    watch.wait_for_log("0/0");
    cluster.delete(&format!("{NODES}/a"));
    let log = timeless(&watch.wait_for_log("deleted"));
    let (changes, rows): (Vec<_>, Vec<_>) = table(&log).lines().partition(|line| line.starts_with("20"));
    let changes: Vec<_> = changes.iter().filter_map(|line| line.split_once(" C: ")).map(|(_, text)| text).collect();
    assert_eq!(changes, ["1 node (a)", "over"], "{log}");
    let states: Vec<_> = rows.iter().map(|line| line.split(' ').nth(1).unwrap()).collect();
    // The agent may take its condition back before the watch hears of the policy's end.
    let states: Vec<_> = states.into_iter().filter(|state| *state != "unknown").collect();
    assert_eq!(states, ["healthy", "unhealthy", "<none>", "node"], "{log}");
    assert!(watch.terminate().success());
}

#[test]
fn colour_is_for_a_terminal_only() {
    if !has_program("script") {
        return;
    }
    let cluster = Cluster::new();
    cluster.add_node("a");
    cluster.apply(&flag_policy("p", "C", json!({})));
    let on_terminal = |no_color| {
        let mut script = Command::new("script");
        script.args(["-qec", "\"$BINARY\" status", "/dev/null"]).env("BINARY", binary()).env("SHELL", "/bin/sh");
        run(script.env("KUBECONFIG", cluster.kubeconfig()).env("TERM", "xterm").env("NO_COLOR", no_color), "")
            .succeeded()
    };
    assert_contains(on_terminal(""), "\x1b[33munknown\x1b[0m");
    for plain in [on_terminal("1"), ask(&cluster, "status").succeeded()] {
        assert!(plain.contains("unknown") && !plain.contains('\x1b'), "{plain}");
    }
}

#[test]
fn ack_sets_a_new_value_each_time_and_works_as_a_kubectl_plugin() {
    let (cluster, folder) = (Cluster::new(), tempfile::tempdir().unwrap());
    cluster.add_node_with("a", json!({"metadata": {"annotations": {"other": "kept"}}}));
    let annotations = || cluster.node("a")["metadata"]["annotations"].take();
    assert_eq!(ask(&cluster, "ack a gone").code, 1);
    assert_eq!(annotations(), json!({"other": "kept"}));
    assert_eq!(ask(&cluster, "ack a").succeeded(), "node/a acknowledged\n");
    let first = annotations();

    std::os::unix::fs::symlink(binary(), folder.path().join("kubectl-nodepulse")).unwrap();
    let plugin =
        |args: &[&str]| run(cluster.plane().kubectl().env("PATH", folder.path()).arg("nodepulse").args(args), "");
    plugin(&["ack", "a", "--context", "test"]).succeeded();
    let second = annotations();
    assert!(first["nodepulse.io/ack"].is_string() && second["nodepulse.io/ack"].is_string() && first != second);
    assert_eq!(second["other"], "kept");
    assert_contains(plugin(&["status", "--help"]).succeeded(), "Usage: kubectl nodepulse status");
}

#[test]
fn each_obstacle_gets_one_line_with_its_remedy() {
    let (cluster, folder) = (Cluster::disposable(), tempfile::tempdir().unwrap());
    cluster.add_node("a");
    cluster.apply(&flag_policy("storage", "C", json!({})));
    let config: Value = serde_json::from_slice(&fs::read(cluster.kubeconfig()).unwrap()).unwrap();
    let server = config["clusters"][0]["cluster"]["server"].as_str().unwrap();
    let mut limited = config.clone();
    limited["users"][0]["user"]["as"] = "reader".into();
    cluster.kubectl(&["create", "clusterrole", "reader", "--verb=get", "--resource=nodes"], "").succeeded();
    cluster
        .kubectl(&["create", "clusterrolebinding", "reader", "--clusterrole=reader", "--user=reader"], "")
        .succeeded();
    wait_for(|| cluster.kubectl(&["--as=reader", "get", "node", "a"], "").code, |code| *code == 0);
    // Bound but not listening, so that it is ours and refuses.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    for (name, content) in [
        ("limited", limited.to_string()),
        ("expired", kubeconfig(server, "wrong")),
        ("down", kubeconfig(&format!("https://{}", closed.local_addr().unwrap()), "any")),
    ] {
        fs::write(folder.path().join(name), content).unwrap();
    }
    let fails = |args: &str, cause: &str, remedy: &str| {
        let finished = run(command(&cluster, args).current_dir(folder.path()), "");
        assert_eq!(
            (finished.code, finished.stdout.as_str(), finished.stderr.lines().count()),
            (1, "", 1),
            "{finished:#?}"
        );
        assert_contains(&finished.stderr, cause);
        assert_contains(&finished.stderr, remedy);
    };
    for command in ["status", "status --watch", "ack a"] {
        fails(&format!("{command} --kubeconfig missing"), "cannot find a cluster", "set KUBECONFIG");
        fails(&format!("{command} --kubeconfig down"), "cannot reach the API server", "check that the cluster is up");
        fails(&format!("{command} --kubeconfig expired"), "401", "log in again");
    }
    fails("status --kubeconfig limited", "forbidden", "may list nodeconditionpolicies.nodepulse.io");
    fails("ack a --kubeconfig limited", "forbidden", "may patch nodes");
    fails("status storge", "no policy \"storge\"", "did you mean \"storage\"?");
    fails("status --node b", "no node \"b\"", "kubectl get nodes");
    cluster.kubectl(&["delete", "crd", "nodeconditionpolicies.nodepulse.io"], "").succeeded();
    wait_for(|| ask(&cluster, "status").code, |code| *code == 1);
    fails("status", "no NodeConditionPolicy CRD", "nodepulse crd --apply");
}

#[test]
fn the_cluster_is_reached_through_the_kubeconfigs_proxy() {
    let (cluster, machine) = (Cluster::new(), Machine::new());
    cluster.add_node("behind-the-proxy");
    let server = cluster.plane().address();
    let port = support::http::serve_raw(move |request, near| {
        assert!(
            request.starts_with("CONNECT cluster.invalid:443") && request.contains("Basic dXNlcjpzZWNyZXQ="),
            "{request}"
        );
        let mut far = std::net::TcpStream::connect(&server).unwrap();
        std::io::Write::write_all(near, b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        let (mut from, mut to) = (near.try_clone().unwrap(), far.try_clone().unwrap());
        std::thread::spawn(move || std::io::copy(&mut from, &mut to));
        let _ = std::io::copy(&mut far, near);
    });
    let mut config: Value = fs::read_to_string(cluster.kubeconfig()).unwrap().parse().unwrap();
    config["clusters"][0]["cluster"]["server"] = "https://cluster.invalid".into();
    let mut through = |scheme: &str| {
        config["clusters"][0]["cluster"]["proxy-url"] = format!("{scheme}://user:secret@127.0.0.1:{port}").into();
        machine.write("kubeconfig", config.to_string());
        run(command(&cluster, "status").env("KUBECONFIG", machine.path("kubeconfig")), "")
    };
    assert_contains(through("http").succeeded(), "behind-the-proxy");
    assert_contains(through("ftp").stderr, "must start with http:// or socks5://");
}
