//! The `node` library beside other writers.

use std::process::Command;

use k8s_openapi::api::core::v1::{AttachedVolume, Node, NodeAddress, NodeCondition, Taint};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use nodepulse::node::{Error, Writer};
use serde_json::{Value, json};

use support::check::run;
use support::cluster::{Cluster, NODES, RUNTIME, client};
use support::prerequisites::skip;
use support::proxy::{Fault, Proxy};
use support::{assert_contains, binary, items, wait_until};

fn typed(node: Value) -> Node {
    serde_json::from_value(node).unwrap()
}

fn label(node: &mut Node) {
    node.metadata.labels.get_or_insert_default().insert("ours".into(), "1".into());
}

fn taint(node: &mut Node, key: &str) {
    let taints = node.spec.get_or_insert_default().taints.get_or_insert_default();
    if !taints.iter().any(|taint| taint.key == key) {
        taints.push(Taint { key: key.into(), effect: "NoSchedule".into(), ..Taint::default() });
    }
}

fn conditions(node: &mut Node) -> &mut Vec<NodeCondition> {
    node.status.get_or_insert_default().conditions.get_or_insert_default()
}

/// Sorted, since the order of two writers' entries is not ours to promise.
fn entries(value: &Value) -> Vec<String> {
    let name = |item: &Value| ["type", "key", "name"].iter().find_map(|key| item[key].as_str()).unwrap().to_owned();
    let mut entries: Vec<_> =
        value.as_object().map_or_else(|| items(value).iter().map(name).collect(), |map| map.keys().cloned().collect());
    entries.sort();
    entries
}

#[test]
fn an_edit_from_an_old_copy_loses_nothing_of_a_second_writer() {
    type Case = (&'static str, Value, fn(&mut Node), bool, &'static [&'static str]);
    let cases: [Case; 7] = [
        ("/metadata/labels", json!({"theirs": "1"}), label, false, &["kubernetes.io/os", "ours", "pool", "theirs"]),
        (
            "/metadata/annotations",
            json!({"theirs": "1"}),
            |node| drop(node.metadata.annotations.get_or_insert_default().insert("ours".into(), "1".into())),
            false,
            &["ours", "theirs"],
        ),
        (
            "/status/conditions",
            json!([{"type": "Theirs", "status": "True"}]),
            |node| {
                conditions(node).push(NodeCondition {
                    type_: "Ours".into(),
                    status: "True".into(),
                    ..NodeCondition::default()
                })
            },
            false,
            &["Ours", "Ready", "Theirs"],
        ),
        (
            "/status/conditions",
            json!([{"type": "Theirs", "status": "True"}]),
            |node| conditions(node).retain(|found| found.type_ != "Ready"),
            true,
            &["Theirs"],
        ),
        (
            "/status/capacity",
            json!({"x.io/theirs": "1"}),
            |node| {
                drop(
                    node.status
                        .as_mut()
                        .unwrap()
                        .capacity
                        .get_or_insert_default()
                        .insert("x.io/ours".into(), Quantity("2".into())),
                )
            },
            false,
            &["x.io/ours", "x.io/theirs"],
        ),
        (
            "/spec/taints",
            json!([{"key": "theirs", "effect": "NoSchedule"}]),
            |node| taint(node, "ours"),
            true,
            &["ours", "theirs"],
        ),
        (
            "/status/volumesAttached",
            json!([{"name": "theirs", "devicePath": ""}]),
            |node| {
                let volume = AttachedVolume { name: "ours".into(), device_path: String::new() };
                node.status.as_mut().unwrap().volumes_attached.get_or_insert_default().push(volume);
            },
            true,
            &["ours", "theirs"],
        ),
    ];
    let cluster = Cluster::new();
    let proxy = Proxy::start(&cluster);
    let writer = Writer::new(client(proxy.kubeconfig()), "test");
    for (index, (pointer, theirs, ours, conflicts, expected)) in cases.into_iter().enumerate() {
        let name = format!("n{index}");
        let cached = typed(cluster.add_node(&name));
        let (part, field) = pointer[1..].split_once('/').unwrap();
        cluster.patch_node(&name, &json!({part: {field: theirs}}));
        let returned = RUNTIME.block_on(writer.edit_cached(&cached, ours)).unwrap();
        let stored = cluster.node(&name);
        assert_eq!(entries(stored.pointer(pointer).unwrap()), expected, "{pointer}");
        assert_eq!(returned, typed(stored));
        let target = format!("PATCH {NODES}/{name}{}?", if part == "status" { "/status" } else { "" });
        let (patches, reads) = (proxy.requests(&target).len(), proxy.requests(&format!("GET {NODES}/{name}")).len());
        assert_eq!((patches, reads), if conflicts { (2, 1) } else { (1, 0) }, "{pointer}");
    }
    assert!(proxy.requests("PUT").is_empty());
}

#[test]
fn pod_cidrs_are_set_in_order_and_never_over_another_allocators() {
    let cluster = Cluster::new();
    let writer = Writer::new(cluster.client.clone(), "test");
    let allocate = |node: &mut Node| {
        let spec = node.spec.get_or_insert_default();
        if spec.pod_cidrs.is_none() {
            (spec.pod_cidr, spec.pod_cidrs) =
                (Some("fd00::/64".into()), Some(vec!["fd00::/64".into(), "10.1.0.0/24".into()]));
        }
    };
    for (name, theirs, expected) in [
        ("free", json!({"unschedulable": true}), json!(["fd00::/64", "10.1.0.0/24"])),
        (
            "taken",
            json!({"unschedulable": true, "podCIDR": "10.2.0.0/24", "podCIDRs": ["10.2.0.0/24"]}),
            json!(["10.2.0.0/24"]),
        ),
    ] {
        let cached = typed(cluster.add_node(name));
        cluster.patch_node(name, &json!({"spec": theirs}));
        RUNTIME.block_on(writer.edit_cached(&cached, allocate)).unwrap();
        let spec = cluster.node(name)["spec"].take();
        assert_eq!((&spec["podCIDRs"], &spec["unschedulable"]), (&expected, &json!(true)));
    }
}

#[test]
fn racing_writers_all_get_their_taints_in() {
    let cluster = Cluster::new();
    cluster.add_node("n");
    let writer = Writer::new(cluster.client.clone(), "test");
    let keys: Vec<_> = (10..40).map(|index| format!("k{index}")).collect();
    let edits = keys.iter().map(|key| writer.edit("n", move |node| taint(node, key)));
    RUNTIME.block_on(futures::future::try_join_all(edits)).unwrap();
    assert_eq!(entries(&cluster.node("n")["spec"]["taints"]), keys);
}

#[test]
fn the_result_is_the_edited_copy() {
    let cluster = Cluster::new();
    cluster.add_node_with("n", json!({"metadata": {"finalizers": ["x.io/a", "x.io/b"]}}));
    let edit = |node: &mut Node| {
        node.metadata.labels = None;
        node.metadata.finalizers = Some(vec!["x.io/c".into(), "x.io/a".into()]);
        conditions(node)[0] =
            NodeCondition { type_: "Ready".into(), status: "False".into(), ..NodeCondition::default() };
        node.status.as_mut().unwrap().addresses =
            Some(vec![NodeAddress { type_: "Hostname".into(), address: "n".into() }]);
    };
    let mut expected = typed(cluster.node("n"));
    edit(&mut expected);
    let writer = Writer::new(cluster.client.clone(), "test");
    let node = RUNTIME.block_on(writer.edit("n", edit)).unwrap();
    RUNTIME.block_on(writer.edit("n", |node| node.metadata.finalizers = None)).unwrap();
    assert_eq!(
        (node.metadata.labels, node.metadata.finalizers, node.status),
        (None, expected.metadata.finalizers, expected.status)
    );
    assert!(cluster.node("n")["metadata"].get("finalizers").is_none());
}

#[test]
fn no_change_and_a_dry_run_send_nothing() {
    let cluster = Cluster::new();
    let (proxy, cached) = (Proxy::start(&cluster), typed(cluster.add_node("n")));
    let writer = Writer::new(client(proxy.kubeconfig()), "test");
    assert_eq!(RUNTIME.block_on(writer.edit_cached(&cached, |_| {})).unwrap(), cached);
    let pretended = RUNTIME.block_on(writer.dry_run(true).edit_cached(&cached, label)).unwrap();
    assert!(pretended.metadata.labels.unwrap().contains_key("ours"));
    assert!(proxy.requests("").is_empty());
}

#[test]
fn an_edit_never_lands_on_another_node_of_the_same_name() {
    let cluster = Cluster::new();
    let cached = typed(cluster.add_node("n"));
    cluster.delete(&format!("{NODES}/n"));
    let successor = cluster.add_node("n");
    let writer = Writer::new(cluster.client.clone(), "test");
    let edits: [fn(&mut Node); 3] =
        [label, |node| taint(node, "ours"), |node| conditions(node)[0].status = "False".into()];
    for edit in edits {
        assert!(matches!(RUNTIME.block_on(writer.edit_cached(&cached, edit)), Err(Error::Replaced { .. })));
    }
    assert_eq!(cluster.node("n"), successor);
}

#[test]
fn a_guarded_edit_is_decided_again_on_what_is_there() {
    let cluster = Cluster::new();
    cluster.add_node("n");
    let cached = typed(cluster.set_condition("n", "C", "True"));
    cluster.patch_node("n", &json!({"status": {"conditions": [{"type": "C", "$patch": "delete"}]}}));
    let mark = |node: &mut Node| {
        conditions(node).iter_mut().filter(|found| found.type_ == "C").for_each(|found| found.status = "Unknown".into())
    };
    RUNTIME.block_on(Writer::new(cluster.client.clone(), "test").guard_always().edit_cached(&cached, mark)).unwrap();
    assert_eq!(cluster.condition("n", "C"), Value::Null);
}

#[test]
fn a_missing_node_is_waited_for_failures_are_retried_and_a_refusal_is_not() {
    let cluster = Cluster::new();
    let proxy = Proxy::start(&cluster);
    let mut faults = [Fault::Answer(500), Fault::Answer(429), Fault::Drop, Fault::DropAfter].into_iter();
    proxy.set_rule(
        move |request| if request.starts_with("PATCH") { faults.next().unwrap_or(Fault::None) } else { Fault::None },
    );
    let writer = Writer::new(client(proxy.kubeconfig()), "test");
    let waiting = writer.clone();
    let edit = RUNTIME.spawn(async move { waiting.edit("n", |node| taint(node, "ours")).await });
    wait_until(|| proxy.requests("GET").len() >= 2);
    cluster.add_node("n");
    RUNTIME.block_on(edit).unwrap().unwrap();
    assert_eq!(entries(&cluster.node("n")["spec"]["taints"]), ["ours"]);

    let refused = RUNTIME.block_on(writer.edit("n", |node| taint(node, "not a key"))).unwrap_err();
    assert!(matches!(refused, Error::Refused { code: 422, .. }));
    assert_contains(refused.to_string(), "not a key");
}

#[test]
fn the_rust_example_works() {
    let example = std::path::Path::new(binary()).with_file_name("examples/set_condition");
    if !example.exists() {
        // `cargo test` builds examples, but `cargo test --test` does not.
        return skip("the example set_condition (cargo build --examples)");
    }
    let cluster = Cluster::new();
    cluster.add_node("n");
    run(Command::new(example).arg("n").env("KUBECONFIG", cluster.kubeconfig()), "").succeeded();
    assert_eq!(entries(&cluster.node("n")["status"]["conditions"]), ["BurnInPassed", "Ready"]);
}
