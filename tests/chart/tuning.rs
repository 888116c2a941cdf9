//! Changing a ready-made policy by the names of its parts, and switching recipes on.

use std::fs;

use serde_json::{Value, json};

use crate::{CHART, HELMS, allowing_everything, names_in, of_kind, only, parse, render, template, tool};
use support::check::nodepulse;
use support::{assert_contains, merged};

fn spec_in(file: &str) -> Value {
    parse(&fs::read_to_string(format!("examples/{file}.yaml")).unwrap()).remove(0)["spec"].take()
}

fn spec_of<'a>(objects: &'a [Value], name: &str) -> &'a Value {
    &of_kind(objects, "NodeConditionPolicy").find(|policy| policy["metadata"]["name"] == name).unwrap()["spec"]
}

fn assert_valid(objects: &[Value]) {
    let policies: Vec<_> = of_kind(objects, "NodeConditionPolicy").map(Value::to_string).collect();
    nodepulse(&["validate", "-f", "-"], policies.join("\n---\n")).succeeded();
}

#[test]
fn a_map_changes_only_what_it_names_and_a_list_still_replaces_all() {
    let kubelet =
        json!({"systemd": {"unit": "k3s"}, "periodSeconds": 60, "reason": null, "unset": ["systemd.windowSeconds"]});
    let replacement = json!([{"name": "resolver", "tcpSocket": {"port": 53}}]);
    let objects = render(&json!({"catalogue": {
        "restart-loops": {
            "probes": {"kubelet": kubelet, "containerd": false, "sshd": {"add": true, "systemd": {"unit": "ssh"}}},
            "conditions": {"LoginProblem": {"add": true, "trueWhen": "Failing", "probes": ["sshd"]}},
        },
        "dns": {"probes": replacement},
    }}));
    assert_valid(&objects);

    let mut expected = spec_in("restart-loops");
    let mut kubelet = expected["probes"][0].take();
    (kubelet["systemd"], kubelet["periodSeconds"]) = (json!({"unit": "k3s"}), json!(60));
    kubelet.as_object_mut().unwrap().remove("reason").unwrap();
    expected["probes"] = json!([kubelet, {"name": "sshd", "systemd": {"unit": "ssh"}}]);
    expected["conditions"] = json!([
        merged(expected["conditions"][0].take(), json!({"probes": ["kubelet"]})),
        {"type": "LoginProblem", "trueWhen": "Failing", "probes": ["sshd"]},
    ]);
    assert_eq!(*spec_of(&objects, "restart-loops"), expected);
    assert_eq!(*spec_of(&objects, "dns"), merged(spec_in("dns"), json!({"probes": replacement})));
}

#[test]
fn false_and_zero_replace_a_field_too() {
    let action = json!({"releaseAfterSeconds": 0, "drain": {"deleteEmptyDirData": false}});
    let values =
        json!({"recipes": {"dead-nodes": {"actions": {"drain": action}}}, "controller": {"allowEviction": true}});
    let expected = merged(spec_in("actions/dead-nodes")["actions"][0].take(), action);
    assert_eq!(only(&render(&values), "NodeConditionPolicy")["spec"]["actions"], json!([expected]));
}

#[test]
fn a_budget_keeps_its_other_limits_and_a_trigger_is_replaced_whole() {
    let when = json!({"allOf": [{"type": "Patched", "status": "True"}]});
    let written = spec_in("actions/reboot-for-updates");
    let action = written["actions"][0]["name"].as_str().unwrap();
    let fields = json!({"budget": {"maxDisrupted": 3}, "actions": {action: {"when": when}}});
    let objects = render(&merged(allowing_everything(), json!({"recipes": {"reboot-for-updates": fields}})));
    let spec = spec_of(&objects, "reboot-for-updates");
    assert!(written["budget"]["topologyKey"].is_string() && written["actions"][0]["when"]["anyOf"].is_array());
    assert_eq!(spec["budget"], merged(written["budget"].clone(), json!({"maxDisrupted": 3})));
    assert_eq!(spec["actions"][0]["when"], when);
}

#[test]
fn recipes_follow_a_renamed_condition_and_the_users_own_policies_do_not() {
    let own = json!({"actions": [{"name": "a", "when": {"anyOf": [{"type": "ContainerRuntimeProblem"}]}}]});
    let values = json!({
        "catalogue": {"container-runtime": {"conditions": {"ContainerRuntimeProblem": {"type": "RuntimeDown"}}}},
        "recipes": {"hung-runtime": true},
        "policies": {"own": own},
    });
    let objects = render(&merged(allowing_everything(), values));
    for (name, file) in [("container-runtime", "container-runtime"), ("hung-runtime", "actions/hung-runtime")] {
        let renamed = spec_in(file).to_string().replace("ContainerRuntimeProblem", "RuntimeDown");
        assert_eq!(*spec_of(&objects, name), renamed.parse::<Value>().unwrap());
    }
    assert_eq!(*spec_of(&objects, "own"), own);
}

#[test]
fn every_recipe_ships_as_written() {
    let all = |folder| names_in(folder).into_iter().map(|name| (name, true)).collect::<Value>();
    // The recipe reboot-for-updates declares the condition of this entry.
    let catalogue = merged(all("examples"), json!({"reboot-required": false}));
    let objects =
        render(&merged(allowing_everything(), json!({"catalogue": catalogue, "recipes": all("examples/actions")})));
    for name in names_in("examples/actions") {
        for policy in parse(&fs::read_to_string(format!("examples/actions/{name}.yaml")).unwrap()) {
            assert_eq!(*spec_of(&objects, policy["metadata"]["name"].as_str().unwrap()), policy["spec"]);
        }
        assert_contains(include_str!("../../examples/README.md"), &format!("[{name}](actions/{name}.yaml)"));
    }
}

#[test]
fn what_could_not_work_is_refused_with_the_remedy() {
    let loops = |fields: Value| json!({"catalogue": {"restart-loops": fields}});
    let recipe = |name: &str| json!({"recipes": {name: true}});
    for (values, remedy) in [
        (
            loops(json!({"probes": {"kublet": {}}})),
            "probes.kublet: the example has none of that name; it has kubelet, containerd",
        ),
        (loops(json!({"conditions": {"Loop": false}})), "it has ServiceRestartLoop"),
        (loops(json!({"actions": {"a": {}}})), "it has none. To add one, give it `add: true`"),
        (loops(json!({"probes": {"kubelet": {"add": true}}})), "remove `add` to change it"),
        (loops(json!({"probes": {"kubelet": {"unset": ["expect.x"]}}})), "does not set expect.x"),
        (loops(json!({"probes": {"kubelet": {"unset": "expect"}}})), "unset"),
        (loops(json!({"probes": {"kubelet": "off"}})), "kubelet"),
        (
            loops(json!({"probes": {"kubelet": false, "containerd": false}})),
            "ServiceRestartLoop would have no probe left",
        ),
        (json!({"catalogue": {"dead-nodes": true}}), "set recipes.dead-nodes instead"),
        (recipe("dns"), "set catalogue.dns instead"),
        (recipe("reboot"), "recipes.reboot: there is no such example; choose from "),
        (
            merged(recipe("drain-on-termination"), allowing_everything()),
            "aws=true or catalogue.cloud-notices-azure=true or",
        ),
        (
            merged(
                merged(recipe("drain-on-termination"), allowing_everything()),
                json!({"catalogue": {"cloud-notices-gcp": true, "cloud-notices-aws": {"conditions": {"TerminationNotice": {"type": "Spot"}}}}}),
            ),
            "TerminationNotice, which the entries now report as Spot and TerminationNotice",
        ),
        (
            merged(
                allowing_everything(),
                json!({"catalogue": {"reboot-required": true}, "recipes": {"reboot-for-updates": true}}),
            ),
            "catalogue.reboot-required and recipes.reboot-for-updates both declare the condition RebootRequired",
        ),
        (
            merged(
                allowing_everything(),
                json!({"catalogue": {"reboot-required": {"nodeSelector": {"matchLabels": {"pool": "a"}}}}, "recipes": {"reboot-for-updates": true}}),
            ),
            "both declare the condition RebootRequired",
        ),
        (
            json!({"catalogue": {"clock": true, "dns": {"conditions": {"DNSProblem": {"type": "ClockUnsynchronized"}}}}}),
            "catalogue.clock and catalogue.dns both declare",
        ),
        (loops(json!({"probes": {"own": {"add": true, "exec": {"command": ["a"]}}}})), "set agent.allowExec=true"),
        (recipe("dead-nodes"), "set controller.allowEviction=true"),
        (recipe("dead-node-karpenter"), "set controller.allowNodeDeletion=true"),
        (recipe("dead-node-remediator"), "set controller.allowRemediation=true"),
        (
            recipe("hung-runtime"),
            "allowEviction=true; it has agents repair their nodes: set agent.allowRepair={RestartUnit,Reboot}",
        ),
        (recipe("cni-gate"), "NetworkPluginReady, which no policy of this release reports: set catalogue.cni=true"),
    ] {
        for helm in HELMS {
            assert_contains(template(helm, &values, &[]).unwrap_err(), remedy);
        }
    }
}

#[test]
fn a_recipe_that_only_observes_or_has_the_users_trigger_needs_nothing_more() {
    let when = json!({"allOf": [{"type": "ReportedByAnotherTool", "status": "True"}]});
    let recipes = json!({"dead-nodes": {"mode": "Observe"}, "cni-gate": {"actions": {"open": {"when": when}}}});
    let objects = render(&json!({"recipes": recipes}));
    assert_eq!(spec_of(&objects, "cni-gate")["actions"][0]["when"], when);
    assert_valid(&objects);
}

#[test]
fn the_values_in_the_docs_give_valid_policies() {
    let pages =
        ["docs/install.md", "docs/platforms.md", "examples/README.md"].map(|page| fs::read_to_string(page).unwrap());
    let blocks = pages.iter().flat_map(|page| page.split("```").filter_map(|block| block.strip_prefix("yaml\n")));
    let shipping =
        blocks.flat_map(parse).filter(|values| values["catalogue"].is_object() || values["policies"].is_object());
    assert!(shipping.map(|values| assert_valid(&parse(&template("helm4", &values, &[]).unwrap()))).count() >= 5);
}

#[test]
fn each_preset_is_valid_and_only_reports_also_beside_the_others() {
    let files: Vec<_> =
        names_in("charts/nodepulse/presets").iter().map(|it| format!("--values={CHART}/presets/{it}.yaml")).collect();
    assert_eq!(files.len(), 3);
    for flags in files.chunks(1).chain([&files[..]]) {
        let objects =
            parse(&template("helm4", &json!({}), &flags.iter().map(String::as_str).collect::<Vec<_>>()).unwrap());
        let policies: Vec<_> = objects.iter().filter(|object| object["kind"] == "NodeConditionPolicy").collect();
        assert!(policies.len() >= 5 && policies.iter().all(|policy| policy["spec"]["actions"].is_null()), "{flags:?}");
        assert_valid(&objects);
    }
}

#[test]
fn the_notes_list_what_is_on() {
    let values = json!({
        "image": {"repository": "r"},
        "controller": {"allowEviction": true},
        "catalogue": {"dns": {"conditions": {"DNSProblem": {"type": "Renamed"}}}, "clock": false},
        "recipes": {"dead-nodes": true},
        "policies": {"own": {"mode": "Observe", "actions": [{"name": "a"}]}, "dropped": null},
    });
    let install = ["install", "nodepulse", CHART, "--dry-run=client", "--output=json", "--values=-"];
    let release: Value = tool("helm4", &install, &values.to_string()).unwrap().parse().unwrap();
    let notes = release["info"]["notes"].as_str().unwrap();
    let listed = "\n\n  dns (catalogue.dns): reports Renamed\n  dead-nodes (recipes.dead-nodes): changes nodes by drain\n  \
        own (policies.own): only observes for a\n\n";
    assert_contains(notes, listed);
    assert_contains(notes, "controller.allowEviction is on");
    assert!(!notes.contains("does nothing"), "{notes}");
}
