//! Saves what a release does in each scenario. `scripts/record-release` runs it.
//!
//! Its arguments are the release's source tree and the folder to fill. `NODEPULSE_RELEASED` names its binary.

#![allow(clippy::expect_used, clippy::unwrap_used, clippy::panic, reason = "a failed helper ends the recording")]

mod scenarios;

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::scenarios::version::Version;
use crate::scenarios::{
    chart, commands, files_in, flags, fleet, input, log_state, metrics, read_json, repairs, snapshot, write_json,
};

fn main() {
    let arguments: Vec<_> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    let [tree, folder] = &arguments[..] else { panic!("run this through scripts/record-release") };
    let version = Version::released();

    if tree.join("crds/noderepairs.yaml").exists() {
        let cluster = version.new_cluster();
        let (machines, metrics) = repairs::build(&version, &cluster);
        snapshot::save(&cluster, &machines, &folder.join("repairs"));
        write_json(&folder.join("repairs/metrics.json"), &metrics);
        write_json(&folder.join("repairs/status.json"), &commands::status(&version, &cluster));
    }
    record_examples_and_chart(tree, folder);
    fs::write(folder.join("crd.yaml"), version.run(&["crd"]).succeeded()).unwrap();
    write_json(&folder.join("flags.json"), &flags::listed_by(&version));
    write_json(&folder.join("commands.json"), &commands::offline(&version));

    let cluster = version.new_cluster();
    let (machines, mut installation) = fleet::build(&version, &cluster);
    installation.stop();
    snapshot::save(&cluster, &machines, &folder.join("fleet"));
    write_json(&folder.join("status.json"), &commands::status(&version, &cluster));

    let cluster = version.new_cluster();
    snapshot::save(&cluster, &log_state::build(&version, &cluster), &folder.join("log-state"));

    let cluster = version.new_cluster();
    let roles = metrics::Roles::start(&version, &cluster);
    roles.wait_for_every_outcome();
    write_json(&folder.join("metrics.json"), &roles.series());
}

fn record_examples_and_chart(tree: &Path, folder: &Path) {
    let (examples, chart) = (tree.join("examples"), tree.join("charts/nodepulse"));
    for file in files_in(&examples).iter().filter(|file| file.extension().is_some_and(|extension| extension == "yaml"))
    {
        let copy = folder.join("examples").join(file);
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        fs::copy(examples.join(file), copy).unwrap();
    }
    let every_value = fs::read_to_string(input("every-value.yaml")).unwrap();
    let schema = read_json(&chart.join("values.schema.json"));
    assert_sets_every_value("", &schema, &serde_saphyr::from_str(&every_value).unwrap());
    fs::write(folder.join("every-value.yaml"), every_value).unwrap();
    fs::copy(chart.join("values.yaml"), folder.join("values.yaml")).unwrap();
    write_json(&folder.join("chart.json"), &chart::rendered(&chart, folder));
}

fn assert_sets_every_value(path: &str, schema: &Value, values: &Value) {
    for (name, schema) in schema["properties"].as_object().into_iter().flatten() {
        assert!(!values[name].is_null(), "add {path}{name} to scenarios/inputs/every-value.yaml");
        assert_sets_every_value(&format!("{path}{name}."), schema, &values[name]);
    }
}
