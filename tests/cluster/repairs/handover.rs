//! Steps that leave the cure to someone else: a remediator, or the provisioner that replaces a deleted Node.

use serde_json::{Value, json};

use super::{name_of, nodepulse};
use crate::actions::{acting, is_cordoned, permissive, start, wait_for_message, wait_for_release};
use crate::drain::evicted;
use support::cluster::{Cluster, NODES, REPAIRS};
use support::pods::add_pod;
use support::process::Process;
use support::proxy::{Fault, Proxy};
use support::repairs::*;
use support::{assert_contains, merged, wait_eq, wait_for, wait_until};

const FENCING: &str = "/apis/example.com/v1/namespaces/default";
const TIMED_OUT: &str = "remediation.medik8s.io/nhc-timed-out";

/// Repairs a node that is not Ready by these steps. It needs no agent.
fn on_dead_nodes(steps: &[Value], repair: Value, spec: Value) -> Value {
    let when = json!({"anyOf": [{"type": "Ready", "status": "Unknown"}]});
    let repair = merged(json!({"steps": steps, "verifySeconds": 1}), repair);
    acting(&[json!({"name": "fix", "when": when, "repair": repair})], spec)
}

/// Installs a CRD of objects that have a namespace and any fields, and returns their path in `default`.
fn install_kind(cluster: &Cluster, group: &str, version: &str, kind: &str) -> String {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let versions = json!([{"name": version, "served": true, "storage": true, "schema": schema}]);
    let spec =
        json!({"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": versions});
    let crd = json!({"metadata": {"name": format!("{plural}.{group}")}, "spec": spec});
    cluster.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", &crd);
    let get = |path: &str| cluster.call("GET", path, "application/json", &Value::Null);
    let path = format!("/apis/{group}/{version}/namespaces/default/{plural}");
    wait_until(|| get(&path).is_ok());
    wait_until(|| {
        get(&format!("/apis/{group}/{version}")).is_ok_and(|resources| resources.to_string().contains(&plural))
    });
    path
}

/// Installs the CRDs of a remediator with this kind, and its template `hard`. Returns the step that uses it.
fn install_remediator(cluster: &Cluster, kind: &str) -> Value {
    for kind in [kind.to_owned(), format!("{kind}Template")] {
        install_kind(cluster, "example.com", "v1", &kind);
    }
    let template = json!({"apiVersion": "example.com/v1", "kind": format!("{kind}Template")});
    let object = json!({"metadata": {"name": "hard"}, "spec": {"template": {"spec": {"strategy": "PowerOff"}}}});
    cluster.create(&format!("{FENCING}/{}templates", kind.to_lowercase()), &merged(template.clone(), object));
    json!({"remediation": {"templateRef": merged(template, json!({"namespace": "default", "name": "hard"}))}})
}

fn wait_for_object(cluster: &Cluster, plural: &str) -> Value {
    wait_for(|| cluster.list(&format!("{FENCING}/{plural}")), |objects| !objects.is_empty()).remove(0)
}

#[test]
fn a_dead_node_is_handed_on_when_a_remediator_gives_up_or_times_out() {
    let cluster = Cluster::disposable();
    let [fence, cycle, swap] = ["Fence", "Cycle", "Swap"].map(|kind| install_remediator(&cluster, kind));
    let restart = json!({"restartUnit": {"unit": "kubelet"}, "maxAttempts": 3, "timeoutSeconds": 1});
    let steps = [restart, fence, merged(cycle, json!({"timeoutSeconds": 2})), swap];
    cluster.add_node("n");
    cluster.apply(&on_dead_nodes(&steps, json!({}), json!({})));
    let _controller = start(&cluster);
    cluster.set_condition("n", "Ready", "Unknown");

    let object = wait_for_object(&cluster, "fences");
    assert_eq!((&object["metadata"]["name"], &object["spec"]), (&json!("n"), &json!({"strategy": "PowerOff"})));
    let names = json!({"remediation.medik8s.io/node-name": "n", "remediation.medik8s.io/template-name": "hard"});
    assert_eq!(object["metadata"]["annotations"], names);
    let gave_up = json!({"status": {"conditions": [{"type": "Succeeded", "status": "False", "reason": "NoBMC"}]}});
    cluster.call("PATCH", &format!("{FENCING}/fences/n"), "application/merge-patch+json", &gave_up).unwrap();

    wait_for_object(&cluster, "swaps");
    assert!(wait_for_object(&cluster, "cycles")["metadata"]["annotations"][TIMED_OUT].is_string());
    assert!(wait_for_object(&cluster, "fences")["metadata"]["annotations"][TIMED_OUT].is_null());
    cluster.set_condition("n", "Ready", "True");
    let repair = wait_for_repairs(&cluster, "n", &["Succeeded/Verified"]);
    let expected = ["restartUnit Skipped", "remediation Failed", "remediation TimedOut", "remediation Completed"];
    assert_eq!(attempts(&repair), expected);
    assert_eq!(repair["status"]["attempts"][1]["output"], "Fence n says Succeeded=False: NoBMC");
    for plural in ["fences", "cycles", "swaps"] {
        wait_until(|| cluster.list(&format!("{FENCING}/{plural}")).is_empty());
    }
    wait_for_release(&cluster, "n");

    // Deleting a repair also takes the node back from its remediator.
    cluster.set_condition("n", "Ready", "Unknown");
    wait_for_object(&cluster, "swaps");
    cluster.delete(REPAIRS);
    wait_until(|| cluster.list(&format!("{FENCING}/swaps")).is_empty());
}

#[test]
fn a_remediator_gets_the_machine_as_owner_and_is_let_go_before_the_node_is_verified() {
    let cluster = Cluster::disposable();
    let fence = install_remediator(&cluster, "Fence");
    let machine = json!({"apiVersion": "cluster.x-k8s.io/v1beta1", "kind": "Machine", "metadata": {"name": "m"}});
    let machine = cluster.create(&install_kind(&cluster, "cluster.x-k8s.io", "v1beta1", "Machine"), &machine);
    let annotations = json!({"cluster.x-k8s.io/machine": "m", "cluster.x-k8s.io/cluster-namespace": "default"});
    cluster.add_node_with("n", json!({"metadata": {"annotations": annotations}}));
    cluster.apply(&on_dead_nodes(&[fence], json!({}), json!({})));
    let _controller = start(&cluster);
    cluster.set_condition("n", "Ready", "Unknown");
    let owner = wait_for_object(&cluster, "fences")["metadata"]["ownerReferences"][1].take();
    assert_eq!((&owner["kind"], &owner["uid"]), (&json!("Machine"), &machine["metadata"]["uid"]));

    // Self Node Remediation keeps its taint, and its finalizer, until the object is deleted.
    let set_finalizers = |finalizers: Value| {
        let patch = json!({"metadata": {"finalizers": finalizers}});
        cluster.call("PATCH", &format!("{FENCING}/fences/n"), "application/merge-patch+json", &patch).unwrap();
    };
    set_finalizers(json!(["example.com/fence"]));
    cluster.set_condition("n", "Ready", "True");
    wait_until(|| wait_for_object(&cluster, "fences")["metadata"]["deletionTimestamp"].is_string());
    cluster.wait_for_renewals(3);
    wait_for_repair_message(&cluster, "n", "the remediator's object is being deleted");
    set_finalizers(Value::Null);
    wait_for_repairs(&cluster, "n", &["Succeeded/Verified"]);
}

#[test]
fn a_second_template_of_one_kind_gets_an_object_of_its_own_if_the_remediator_allows_that() {
    let cluster = Cluster::disposable();
    let hard = install_remediator(&cluster, "Fence");
    let metadata =
        json!({"name": "harder", "annotations": {"remediation.medik8s.io/multiple-templates-support": "true"}});
    let spec = json!({"template": {"spec": {"strategy": "Unplug"}}});
    let template = json!({"apiVersion": "example.com/v1", "kind": "FenceTemplate", "metadata": metadata, "spec": spec});
    cluster.create(&format!("{FENCING}/fencetemplates"), &template);
    let harder = merged(hard.clone(), json!({"remediation": {"templateRef": {"name": "harder"}}}));
    cluster.add_node("n");
    let again = merged(hard.clone(), json!({"timeoutSeconds": 1}));
    cluster.apply(&on_dead_nodes(&[hard, harder, again], json!({}), json!({})));
    let _controller = start(&cluster);
    cluster.set_condition("n", "Ready", "Unknown");

    let gave_up = json!({"status": {"conditions": [{"type": "Succeeded", "status": "False"}]}});
    for strategy in ["PowerOff", "Unplug"] {
        let find =
            || cluster.list(&format!("{FENCING}/fences")).into_iter().find(|made| made["spec"]["strategy"] == strategy);
        let object = wait_for(find, Option::is_some).unwrap();
        assert_eq!(object["metadata"]["annotations"]["remediation.medik8s.io/node-name"], "n");
        let path = format!("{FENCING}/fences/{}", name_of(&object));
        cluster.call("PATCH", &path, "application/merge-patch+json", &gave_up).unwrap();
    }
    let failed = wait_for_repairs(&cluster, "n", &["Failed/StepNotPossible"]);
    assert_eq!(attempts(&failed), ["remediation Failed", "remediation Failed", "remediation Refused"]);
    assert_contains(failed["status"]["message"].as_str().unwrap(), "multiple-templates-support");
    wait_until(|| cluster.list(&format!("{FENCING}/fences")).is_empty());
}

#[test]
fn a_step_that_the_controller_cannot_do_names_what_it_lacks() {
    let template =
        json!({"apiVersion": "example.com/v1", "kind": "FenceTemplate", "namespace": "default", "name": "hard"});
    let remediation = json!({"remediation": {"templateRef": template}, "timeoutSeconds": 1});
    let deletion = json!({"deleteNode": {"withoutDrain": true}, "timeoutSeconds": 1});
    let of_machines = merged(deletion.clone(), json!({"deleteNode": {"finalizer": "example.com/machine"}}));
    for (step, finalizers, forbidden, state, remedy) in [
        (
            &remediation,
            json!([]),
            "nothing",
            "Failed/StepNotPossible",
            "does not serve FenceTemplate of example.com/v1",
        ),
        (
            &remediation,
            json!([]),
            "GET /apis/example.com",
            "Failed/StepNotPossible",
            "controller.allowRemediation=true",
        ),
        (
            &deletion,
            json!(["wrangler.cattle.io/node"]),
            "nothing",
            "Failed/NotCured",
            "no finalizer karpenter.sh/termination",
        ),
        (
            &of_machines,
            json!(["example.com/machine"]),
            "DELETE /api/v1/nodes",
            "Failed/StepNotPossible",
            "controller.allowNodeDeletion=true",
        ),
    ] {
        let cluster = Cluster::new();
        cluster.add_node_with("n", json!({"metadata": {"finalizers": finalizers}}));
        cluster.set_condition("n", "Ready", "Unknown");
        cluster.apply(&on_dead_nodes(std::slice::from_ref(step), json!({}), json!({})));
        let proxy = Proxy::start(&cluster);
        proxy.set_rule(move |request| if request.starts_with(forbidden) { Fault::Answer(403) } else { Fault::None });
        let _controller = Process::start(&mut permissive(proxy.kubeconfig()));
        assert_contains(wait_for_repairs(&cluster, "n", &[state])["status"]["message"].as_str().unwrap(), remedy);
        assert!(
            cluster.patch_node("n", &json!({"metadata": {"finalizers": null}}))["metadata"]["deletionTimestamp"]
                .is_null()
        );
    }
}

/// A Node as Karpenter registers it.
fn provision(cluster: &Cluster, name: &str, ready: &str) {
    let conditions = json!([{"type": "Ready", "status": ready}]);
    cluster.add_node_with(
        name,
        json!({"metadata": {"finalizers": ["karpenter.sh/termination"]}, "status": {"conditions": conditions}}),
    );
}

/// Waits for the Node's deletion, and ends its machine once `successor` has joined, which is sick too.
fn replace_badly(cluster: &Cluster, name: &str, successor: &str) {
    let node = wait_for(|| cluster.node(name), |node| node["metadata"]["deletionTimestamp"].is_string());
    // A Node that joins within the same second as another is its sibling, and cannot replace it.
    let joined = chrono::DateTime::parse_from_rfc3339(node["metadata"]["creationTimestamp"].as_str().unwrap()).unwrap();
    wait_until(|| chrono::Utc::now().timestamp() > joined.timestamp());
    provision(cluster, successor, "Unknown");
    terminate(cluster, name);
}

/// Waits for the Node's deletion, and ends its machine.
fn terminate(cluster: &Cluster, name: &str) {
    wait_until(|| cluster.node(name)["metadata"]["deletionTimestamp"].is_string());
    cluster.patch_node(name, &json!({"metadata": {"finalizers": null}}));
}

#[test]
fn a_deleted_node_keeps_its_slot_until_a_healthy_one_has_replaced_it() {
    let cluster = Cluster::disposable();
    provision(&cluster, "first", "Unknown");
    let steps = [json!({"drain": {}}), json!({"deleteNode": {}})];
    cluster.apply(&on_dead_nodes(&steps, json!({}), json!({"budget": {"maxDisrupted": 1}})));
    let mut controller = start(&cluster);
    replace_badly(&cluster, "first", "second");
    wait_for_repair_message(&cluster, "first", "no new Node is Ready and untriggered");

    // A new leader knows of the slot from the NodeRepair alone.
    controller.terminate();
    let controller = start(&cluster);
    wait_eq(|| controller.metric(r#"withheld_nodes{policy="p",action="fix",reason="MaxDisrupted"}"#), 1.0);
    cluster.wait_for_renewals(2);
    assert!(repairs_of(&cluster, "second").is_empty());

    provision(&cluster, "new", "True");
    assert_eq!(wait_for_repairs(&cluster, "first", &["Succeeded/Replaced"])["status"]["replacement"], "new");
    terminate(&cluster, "second");
    // One new Node replaces only one.
    wait_for_repair_message(&cluster, "second", "no new Node is Ready and untriggered");
}

#[test]
fn only_the_nodes_that_the_limit_lets_be_deleted_are_drained() {
    let cluster = Cluster::disposable();
    for node in (0..8).map(|node| format!("n{node}")) {
        provision(&cluster, &node, "Unknown");
        add_pod(&cluster, &node, &node, json!({}));
    }
    let steps = [json!({"drain": {}}), json!({"deleteNode": {}})];
    cluster.apply(&on_dead_nodes(&steps, json!({"limit": {"count": 2}}), json!({})));
    let _controller = start(&cluster);
    let at_limit =
        || cluster.list(REPAIRS).iter().filter(|repair| repair_state(repair) == "Failed/LimitReached").count();
    wait_eq(at_limit, 6);
    wait_eq(|| cluster.list(NODES).iter().filter(|node| is_cordoned(node)).count(), 2);
    assert_eq!((evicted(&cluster).len(), cluster.audited("delete", &["/nodes/"]).len()), (2, 2));
}

#[test]
fn a_bad_image_whose_replacements_are_all_sick_does_not_roll_the_fleet() {
    let cluster = Cluster::disposable();
    for node in 0..6 {
        provision(&cluster, &format!("n{node}"), "Unknown");
    }
    let steps = [json!({"deleteNode": {"withoutDrain": true}, "timeoutSeconds": 2})];
    cluster.apply(&on_dead_nodes(&steps, json!({}), json!({"budget": {"maxDisrupted": 5}})));
    let _controller = start(&cluster);
    let deleted = || {
        let nodes = cluster.list(NODES).into_iter().filter(|node| node["metadata"]["deletionTimestamp"].is_string());
        nodes.map(|node| name_of(&node).to_owned()).collect::<Vec<_>>()
    };
    for node in wait_for(deleted, |nodes| nodes.len() >= 2) {
        replace_badly(&cluster, &node, &format!("{node}-new"));
    }
    let states = || {
        let mut states: Vec<_> = cluster.list(REPAIRS).iter().map(repair_state).collect();
        states.sort();
        states
    };
    let (at_limit, not_replaced) = ("Failed/LimitReached", "Failed/NotReplaced");
    wait_eq(states, [at_limit, at_limit, at_limit, not_replaced, not_replaced]);
    wait_for_message(&cluster, "budget.maxDisrupted allows 5 nodes");
    assert_eq!(cluster.audited("delete", &["/nodes/"]).len(), 2);

    // Its Node is gone, so only the repair's name can free its slot. That also resets the limit of 2.
    let stuck = cluster.list(REPAIRS).into_iter().find(|repair| repair_state(repair) == not_replaced).unwrap();
    assert_contains(nodepulse(&cluster, &["ack", name_of(&stuck)]).succeeded(), "noderepair/n");
    wait_eq(|| deleted().len(), 2);
}
