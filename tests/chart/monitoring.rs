//! `tests/cluster` checks that the metrics named here exist.

use std::fs;

use serde_json::{Value, json};

use crate::{only, render, tool};
use support::prerequisites::has_tool;

fn check_rules(rules: &Value) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, rules.to_string()).unwrap();
    tool("promtool", &["check", "rules", file.path().to_str().unwrap()], "").unwrap()
}

#[test]
fn every_alert_is_valid_and_fires_when_it_should() {
    if !has_tool("promtool") {
        return;
    }
    let objects = render(&json!({"alerts": {"enabled": true}}));
    let rules = &only(&objects, "PrometheusRule")["spec"];
    check_rules(rules);
    tool("promtool", &["test", "rules", "tests/chart/alerts.yaml"], "").unwrap();
    for rule in rules["groups"][0]["rules"].as_array().unwrap() {
        let name = rule["alert"].as_str().unwrap();
        assert!(include_str!("alerts.yaml").contains(name), "add {name} to tests/chart/alerts.yaml");
    }
}

#[test]
fn every_alert_links_to_its_section_of_the_runbook() {
    let objects = render(&json!({"alerts": {"enabled": true, "runbookUrl": "https://example.com/runbook"}}));
    for rule in only(&objects, "PrometheusRule")["spec"]["groups"][0]["rules"].as_array().unwrap() {
        let name = rule["alert"].as_str().unwrap();
        assert_eq!(rule["annotations"]["runbook_url"], format!("https://example.com/runbook#{}", name.to_lowercase()));
        assert!(
            include_str!("../../docs/runbook.md").contains(&format!("\n### {name}\n")),
            "add {name} to the runbook"
        );
    }
}

#[test]
fn the_runbooks_rules_are_valid() {
    if !has_tool("promtool") {
        return;
    }
    let blocks = include_str!("../../docs/runbook.md").split("```");
    let rule = blocks.filter_map(|block| block.strip_prefix("yaml\n")).find(|block| block.contains("PrometheusRule"));
    check_rules(&serde_saphyr::from_str::<Value>(rule.unwrap()).unwrap()["spec"]);
}

#[test]
fn every_dashboard_query_is_valid() {
    if !has_tool("promtool") {
        return;
    }
    let objects = render(&json!({"dashboard": {"enabled": true}}));
    let dashboard = only(&objects, "ConfigMap")["data"]["nodepulse.json"].as_str().unwrap();
    let dashboard: Value = serde_json::from_str(&dashboard.replace("$__rate_interval", "5m")).unwrap();
    let panels = dashboard["panels"].as_array().unwrap();
    let queries = panels.iter().flat_map(|panel| panel["targets"].as_array().unwrap()).map(|target| &target["expr"]);
    let rules: Vec<_> = queries.zip(0..).map(|(query, n)| json!({"record": format!("q{n}"), "expr": query})).collect();
    let verdict = check_rules(&json!({"groups": [{"name": "dashboard", "rules": rules}]}));
    assert!(verdict.contains(&format!("{} rules found", panels.len())), "{verdict}");
}
