//! Renders a chart with a release's values.

use std::fs;
use std::path::Path;
use std::process::Command;

use regex::Regex;
use serde_json::{Value, json};

use support::check::run;
use support::merged;
use support::tools::tool;

/// What `chart` makes of the files that are saved in `release`: its default values, every value, and its catalogue.
pub fn rendered(chart: &Path, release: &Path) -> Value {
    let read = |name| serde_saphyr::from_str::<Value>(&fs::read_to_string(release.join(name)).unwrap()).unwrap();
    let image = json!({"image": {"repository": "registry.example.com/nodepulse"}});
    let examples = fs::read_dir(release.join("examples")).unwrap().map(|entry| entry.unwrap().file_name());
    let catalogue: Value =
        examples.filter_map(|file| Some((file.to_str()?.strip_suffix(".yaml")?.to_owned(), true))).collect();
    // With every right that this release's agents can be given to look at a node.
    let rights = ["privileged", "watchPods", "readKubeletMetrics", "readPodEvents"].into_iter();
    let rights: Value = rights.filter(|it| read("values.yaml")["agent"][it] == false).map(|it| (it, true)).collect();
    let mut whole_catalogue = json!({"catalogue": catalogue, "agent": rights});
    if read("values.yaml")["podNetwork"].is_object() {
        whole_catalogue["podNetwork"] = json!({"enabled": true});
    }
    json!({
        "values.yaml": summary(chart, &merged(read("values.yaml"), image.clone())),
        "every-value.yaml": summary(chart, &read("every-value.yaml")),
        "catalogue": summary(chart, &merged(whole_catalogue, image)),
    })
}

/// What `helm upgrade` needs to stay the same: the objects' names, and selectors, which are immutable. And the values
/// starting with `set-` that reach each object, which shows that they are used and not merely accepted.
fn summary(chart: &Path, values: &Value) -> Value {
    let mut helm = Command::new(tool("helm"));
    helm.args(["template", "nodepulse", "--namespace=ops", "--kube-version=1.30.0", "--values=-"]).arg(chart);
    // Helm learns the kinds from the cluster when it installs.
    helm.arg("--api-versions=batch/v1/Job");
    let text = run(helm.env("KUBECONFIG", "/dev/null"), values.to_string()).succeeded();
    let marker = Regex::new(r"\bset-[-a-z]+").unwrap();
    let objects = serde_saphyr::from_multiple::<Value>(&text).unwrap().into_iter().map(|object| {
        let text = object.to_string();
        let markers: std::collections::BTreeSet<_> = marker.find_iter(&text).map(|found| found.as_str()).collect();
        // As text, because an added label would be a change too.
        let selector = object["spec"].get("selector").map(Value::to_string);
        let name = format!("{}/{}", object["kind"].as_str().unwrap(), super::name_of(&object));
        (name, json!({"selector": selector, "values": markers}))
    });
    objects.collect()
}
