//! What the server and `check` accept and refuse.

use serde_json::{Value, json};

use support::check::nodepulse;
use support::cluster::{Cluster, POLICIES};
use support::{assert_contains, flag_policy, flag_probe, merged, repository};

#[test]
fn the_committed_crd_is_the_generated_one() {
    for resource in ["nodeconditionpolicies", "noderepairs"] {
        let committed = std::fs::read_to_string(repository(&format!("crds/{resource}.yaml"))).unwrap();
        assert!(nodepulse(&["crd", resource], "").succeeded() == committed, "run scripts/generate");
    }
}

#[test]
fn every_field_has_a_description() {
    fn walk(schema: &Value, path: &str, seen: &mut usize) {
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            let description = field["description"].as_str().unwrap_or_default();
            assert!(description.len() > 10 && !description.contains('\n'), "{path}.{name}: {description:?}");
            *seen += 1;
            walk(field.get("items").unwrap_or(field), &format!("{path}.{name}"), seen);
        }
    }
    let crds: Vec<Value> = serde_saphyr::from_multiple(&nodepulse(&["crd"], "").succeeded()).unwrap();
    let mut seen = 0;
    for crd in &crds {
        walk(&crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"], "", &mut seen);
    }
    assert!(seen > 80 && crds.len() == 2);
    let explained = Cluster::new().kubectl(&["explain", "ncp.spec.probes.httpGet.port"], "").succeeded();
    assert_contains(explained, "The TCP port, as a number.");
}

#[test]
fn every_example_is_accepted_and_applies_again_unchanged() {
    let (cluster, folders) = (Cluster::new(), ["examples", "examples/actions"].map(repository));
    let [catalogue, recipes] = folders.each_ref().map(|folder| folder.to_str().unwrap());
    let apply = || cluster.kubectl(&["apply", "-f", catalogue, "-f", recipes], "").succeeded();
    let created = apply();
    assert!(
        created.contains("maintenance-flag") && created.lines().all(|line| line.ends_with(" created")),
        "{created}"
    );
    assert_eq!(apply(), created.replace(" created", " unchanged"));
    let controller = cluster.controller();
    for policy in cluster.list(POLICIES) {
        cluster.wait_for_policy_state(policy["metadata"]["name"].as_str().unwrap(), "Ready", "True/NoNodes");
    }
    drop(controller);
}

#[test]
fn the_server_and_check_refuse_the_same_mistakes_and_say_what_to_change() {
    let cluster = Cluster::new();
    let probe = |fields| json!({"probes": [merged(flag_probe("flag", "x"), fields)]});
    let kind = |name: &str, settings| probe(json!({"file": null, name: settings}));
    let one = json!({"type": "C", "trueWhen": "Failing", "probes": ["flag"]});
    let condition = |fields| json!({"conditions": [merged(one.clone(), fields)]});
    let log = |settings, fields| {
        let log = merged(json!({"source": "Kernel", "pattern": "x"}), settings);
        json!({"probes": [merged(json!({"name": "flag", "log": log}), fields)]})
    };
    let when = json!({"anyOf": [{"type": "C", "status": "True"}]});
    let action = |fields| {
        let action = merged(json!({"name": "a", "when": when, "cordon": true}), fields);
        json!({"nodeSelector": {"matchLabels": {"a": "b"}}, "actions": [action]})
    };
    let precondition = json!([{"type": "C", "status": "True", "precondition": true}]);
    let same = |message| (message, message);
    let many: Vec<_> = (0..65).map(|index| flag_probe(&format!("p{index}"), "x")).collect();
    for (fields, (from_server, from_check)) in [
        (probe(json!({"file": null})), same("a probe needs exactly one kind: set one of")),
        (probe(json!({"tcpSocket": {"port": 1}})), same("a probe needs exactly one kind")),
        (json!({"probes": [flag_probe("flag", "a"), flag_probe("flag", "b")]}), same("duplicate probe name \"flag\"")),
        (condition(json!({"probes": ["flag", "falg"]})), same("unknown probe \"falg\": ")),
        (condition(json!({"probes": ["flag", "flag"]})), same("named twice")),
        (json!({"conditions": [one, one]}), same("duplicate condition type \"C\": give each")),
        (condition(json!({"type": "Ready"})), same("reserved for Kubernetes itself: choose a name other than")),
        (condition(json!({"type": "diskpressure"})), same("reserved")),
        (condition(json!({"type": "Two words"})), same("match")),
        (condition(json!({"minPassing": 2})), same("minPassing is more than the number of probes")),
        (condition(json!({"trueWhen": null})), ("trueWhen: Required value", "trueWhen: is required")),
        (condition(json!({"trueWhen": "failing"})), ("supported values: \"Failing\"", "did you mean \"Failing\"?")),
        (json!({"nodeSelector": {}}), same("the selector is empty: put labels under matchLabels")),
        (
            json!({"nodeSelector": {"pool": "gpu"}}),
            ("the selector is empty", "use one of matchExpressions, matchLabels"),
        ),
        (json!({"nodeSelector": {"matchExpressions": [{"key": "a", "operator": "In"}]}}), same("give values with In")),
        (json!({"heartbeatSeconds": 0}), ("greater than or equal to 1", "at least 1")),
        (json!({"heartbeatSeconds": 10, "staleAfterSeconds": 19}), same("at least twice heartbeatSeconds")),
        (probe(json!({"failureThreshold": 0})), ("greater than or equal to 1", "at least 1")),
        (probe(json!({"periodSeconds": "30s"})), ("must be of type integer", "no unit")),
        (probe(json!({"file": {"path": "relative"}})), same("match")),
        (kind("httpGet", json!({"port": 65536})), ("less than or equal to 65535", "at most 65535")),
        (kind("httpGet", json!({"path": "/"})), same("set either port or socketPath")),
        (kind("tcpSocket", json!({"port": 1, "socketPath": "/s"})), same("set either port or socketPath")),
        (probe(json!({"file": null, "node": {}, "expect": null})), same("add an expect expression")),
        (log(json!({}), json!({"expect": "true"})), same("a log probe reacts to each line: remove expect")),
        (log(json!({}), json!({"periodSeconds": 1})), same("a log probe reacts to each line")),
        (log(json!({}), json!({"failureThreshold": 1})), same("a log probe reacts to each line")),
        (log(json!({}), json!({"successThreshold": 1})), same("a log probe reacts to each line")),
        (log(json!({"source": "File"}), json!({})), same("the source File needs a path")),
        (log(json!({"path": "/dev/kmsg"}), json!({})), same("the source Kernel takes no path")),
        (log(json!({"units": ["a"]}), json!({})), same("set source to Journal")),
        (json!({"probes": null, "conditions": null}), same("the policy does nothing")),
        (
            json!({"actions": [{"name": "a", "when": when, "cordon": true}]}),
            same("must name its nodes: add a nodeSelector"),
        ),
        (action(json!({"cordon": false})), same("the action has no effect")),
        (action(json!({"when": {"allOf": when["anyOf"]}})), same("set either anyOf or allOf")),
        (action(json!({"when": {"anyOf": precondition}})), same("so none is a precondition: use allOf")),
        (action(json!({"when": {"allOf": precondition}})), same("every term is a precondition")),
        (
            action(json!({"removeTaint": {"key": "node.kubernetes.io/not-ready"}})),
            same("register the node with a key of yours"),
        ),
        (action(json!({"taint": {"key": "k".repeat(64), "effect": "NoSchedule"}})), same("more than 63 characters")),
        (action(json!({"labels": {"not a key": "v"}})), same("a key is not valid")),
        (action(json!({"annotations": {"nodepulse.io/ack": "1"}})), same("use your own domain")),
        (action(json!({"extendedResources": {"cpu": 1}})), same("needs a domain of your own")),
        (action(json!({"drain": {"gracePeriodSeconds": 0}})), ("greater than or equal to 1", "at least 1")),
        (json!({"budget": {"maxDisrupted": "101%"}}), same("match")),
        (json!({"budget": {"haltAbove": -1}}), ("greater than or equal to 0", "at least 0")),
        (json!({"probes": many}), same("at most 64")),
    ] {
        let policy = flag_policy("p", "C", fields);
        // Without kubectl's own check for unknown fields, as Helm and many pipelines apply.
        let (code, message) = cluster.call("POST", POLICIES, "application/json", &policy).expect_err(from_server);
        assert_eq!(code, 422);
        assert_contains(message, from_server);
        let checked = nodepulse(&["check", "-f", "-"], policy.to_string());
        assert_eq!(checked.code, 2);
        assert_contains(checked.stderr, from_check);
    }
}

#[test]
fn a_policy_at_every_limit_is_accepted() {
    let name = |index| format!("{index:a>63}");
    let probes: Vec<_> = (0..64).map(|index| flag_probe(&name(index), "x")).collect();
    let names: Vec<_> = (48..64).map(name).collect();
    let conditions: Vec<_> =
        (0..32).map(|index| json!({"type": name(index), "trueWhen": "Failing", "probes": names})).collect();
    let cluster = Cluster::new();
    cluster.apply(&flag_policy("p", "C", json!({"probes": probes, "conditions": conditions})));
    assert_eq!(cluster.policy("p")["spec"]["conditions"], json!(conditions));
}
