//! What users' manifests, scripts and dashboards rely on.

use std::fs;

use serde_json::{Value, json};

use crate::scenarios::compare::{assert_keeps, lost};
use crate::scenarios::version::Version;
use crate::scenarios::{chart, commands, files_in, fixture, flags, metrics, read_json};
use support::cluster::Cluster;
use support::{repository, wait_for};

#[test]
fn the_examples_validate_and_the_api_server_accepts_them() {
    let (cluster, folder) = (Cluster::new(), fixture("examples"));
    let examples = files_in(&folder);
    let folder = folder.to_str().unwrap();
    let report = Version::head().run(&["validate", "-R", "-o", "json", "-f", folder]).json();
    assert!(report["valid"] == true, "{report:#}");
    let create = ["create", "--dry-run=server", "--validate=strict", "--output=name", "-R", "-f", folder];
    let accepted = cluster.kubectl(&create, "").succeeded().lines().count();
    assert!(accepted >= examples.len() && accepted == report["policies"].as_array().unwrap().len(), "{report:#}");
}

#[test]
fn the_crd_keeps_every_field_limit_and_rule() {
    // The API server never stored a printer column's `priority: 0`, so GitOps tools saw the CRD as out of sync.
    let stored = fs::read_to_string(fixture("crd.yaml")).unwrap().replace("      priority: 0\n", "");
    // The rule that a probe has exactly one kind names the newer kinds too.
    let stored = stored
        .replace("[has(self.dns), ", "[has(self.cloudNotice), has(self.dns), ")
        .replace("has(self.pod), ", "has(self.peers), has(self.pod), has(self.process), has(self.sysfs), ");
    let mut released: Value = serde_saphyr::from_str(&stored).unwrap();
    // Where `path` was required, a rule now asks for it or for many targets.
    let spec = &mut released["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"];
    for (kind, alternative) in [("file", "glob"), ("filesystem", "mounts")] {
        let settings = spec["properties"]["probes"]["items"]["properties"][kind].as_object_mut().unwrap();
        assert_eq!(settings.remove("required").unwrap(), json!(["path"]));
        let rules = settings.entry("x-kubernetes-validations").or_insert(json!([])).as_array_mut().unwrap();
        rules.push(json!({"rule": format!("has(self.path) != has(self.{alternative})")}));
    }
    // Where `when` was required, a rule now asks for it or for a repair, which `nodepulse run` starts.
    let action = &mut spec["properties"]["actions"]["items"];
    action["required"].as_array_mut().unwrap().retain(|field| field != "when");
    action["x-kubernetes-validations"]
        .as_array_mut()
        .unwrap()
        .push(json!({"rule": "has(self.when) || has(self.repair)"}));
    // These two rules accept all that they did. Users gain an action that only repairs, and a probe that finds the runtime's socket.
    let mut widen = |pointer: &str, start: &str, alternative: &str| {
        let rules = spec
            .pointer_mut(&format!("/properties/{pointer}/x-kubernetes-validations"))
            .unwrap()
            .as_array_mut()
            .unwrap();
        let rule =
            rules.iter_mut().map(|it| &mut it["rule"]).find(|rule| rule.as_str().unwrap().starts_with(start)).unwrap();
        *rule = format!("{} || {alternative}", rule.as_str().unwrap()).into();
    };
    widen("actions/items", "has(self.taint) ||", "has(self.repair)");
    let cri = "(!has(self.port) && !has(self.host) && !has(self.pods) && has(self.api) && self.api == 'CRI')";
    widen("probes/items/properties/grpc", "has(self.port) != has(self.socketPath)", cri);
    assert_keeps("the CRD", &released, &Version::head().crd(), &["description", "message"]);
}

#[test]
fn chart_values_and_catalogue_names_still_render_the_same_objects() {
    let head = chart::rendered(&repository("charts/nodepulse"), &fixture(""));
    assert_keeps("the rendered chart", &read_json(&fixture("chart.json")), &head, &[]);
}

#[test]
fn commands_and_flags_keep_their_names_and_defaults() {
    assert_keeps("the help", &read_json(&fixture("flags.json")), &flags::listed_by(&Version::head()), &[]);
}

#[test]
fn commands_keep_their_exit_codes_and_output_fields() {
    let head = commands::offline(&Version::head());
    assert_keeps("a command", &read_json(&fixture("commands.json")), &head, &commands::MAY_DIFFER);
}

#[test]
fn metrics_keep_their_names_types_labels_and_label_values() {
    let (cluster, released) = (Cluster::new(), read_json(&fixture("metrics.json")));
    let roles = metrics::Roles::start(&Version::head(), &cluster);
    wait_for(|| lost("", &released, &roles.series(), &[]), Vec::is_empty);
}
