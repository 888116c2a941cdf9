//! The `cloudNotice` probe against each provider's mock. What takes several runs is in `tests/cluster/cloud_notices.rs`.

use std::process::Command;

use serde_json::{Value, json};

use support::check::{Probed, probe, run, single};
use support::http::{response, serve};
use support::metadata::*;
use support::{binary, merged};

fn ask_at(endpoint: &str, probe: Value) -> Probed {
    let mut command = Command::new(binary());
    let finished =
        run(command.args(["check", "-f", "-", "-o", "json"]).env(ENDPOINT_VARIABLE, endpoint), single(probe));
    assert!(!format!("{finished:?}").contains(TOKEN), "{finished:?}");
    Probed::from(&finished)
}

fn ask(mock: &MetadataMock, provider: &str, settings: Value) -> Probed {
    ask_at(&mock.endpoint, json!({"cloudNotice": merged(json!({"provider": provider}), settings)}))
}

#[test]
fn each_providers_answers() {
    const DAY: i64 = 86_400;
    let (quiet, pause) = ("there is no notice", json!({"kinds": ["Pause"]}));
    let (default, soon) = (json!({}), json!({"withinSeconds": 3600}));
    let azure = |type_, machine, seconds| azure_events(&[(type_, machine, seconds)]);
    for (provider, path, body, settings, message) in [
        ("AWS", AWS_LIFECYCLE, "InService".into(), &default, quiet),
        ("AWS", AWS_LIFECYCLE, "Warmed:Running".into(), &default, quiet),
        ("AWS", AWS_LIFECYCLE, "Warmed:Stopped".into(), &default, "Termination (Warmed:Stopped) is due"),
        ("AWS", AWS_LIFECYCLE, "Warmed:Hibernated".into(), &default, "Termination (Warmed:Hibernated) is due"),
        ("AWS", AWS_LIFECYCLE, "Warmed:Terminated".into(), &default, "Termination (Warmed:Terminated) is due"),
        ("AWS", AWS_LIFECYCLE, "Terminated".into(), &default, "Termination (Terminated) is due"),
        ("AWS", AWS_SPOT, aws_spot("terminate"), &soon, "Termination (terminate) in "),
        ("AWS", AWS_SPOT, aws_spot("hibernate"), &json!({"kinds": ["Maintenance"]}), quiet),
        (
            "AWS",
            AWS_EVENTS,
            aws_events(&[("system-reboot", "active", DAY)]),
            &default,
            "Maintenance (system-reboot) in 86",
        ),
        ("AWS", AWS_EVENTS, aws_events(&[("system-reboot", "active", DAY)]), &soon, quiet),
        (
            "AWS",
            AWS_EVENTS,
            aws_events(&[("instance-retirement", "active", -5)]),
            &soon,
            "Termination (instance-retirement) is due",
        ),
        (
            "AWS",
            AWS_EVENTS,
            aws_events(&[("instance-stop", "canceled", 60), ("system-reboot", "completed", -DAY)]),
            &default,
            quiet,
        ),
        ("GCP", GCP_PREEMPTED, "FALSE".into(), &default, quiet),
        ("GCP", GCP_PREEMPTED, "TRUE".into(), &soon, "Termination (preempted) is due"),
        (
            "GCP",
            GCP_MAINTENANCE,
            "TERMINATE_ON_HOST_MAINTENANCE".into(),
            &default,
            "Maintenance (TERMINATE_ON_HOST_MAINTENANCE)",
        ),
        ("GCP", GCP_MAINTENANCE, "MIGRATE_ON_HOST_MAINTENANCE".into(), &default, quiet),
        ("GCP", GCP_MAINTENANCE, "MIGRATE_ON_HOST_MAINTENANCE".into(), &pause, "Pause (MIGRATE_ON_HOST_MAINTENANCE)"),
        ("Azure", AZURE_EVENTS, azure("Preempt", AZURE_NAME, Some(600)), &soon, "Termination (Preempt) in "),
        ("Azure", AZURE_EVENTS, azure("Preempt", "pool_10", Some(30)), &default, quiet),
        ("Azure", AZURE_EVENTS, azure("Redeploy", "POOL_1", None), &soon, "Maintenance (Redeploy) is due"),
        ("Azure", AZURE_EVENTS, azure("Reboot", AZURE_NAME, Some(DAY)), &soon, quiet),
        ("Azure", AZURE_EVENTS, azure("Freeze", AZURE_NAME, Some(900)), &default, quiet),
        ("Azure", AZURE_EVENTS, azure("Freeze", AZURE_NAME, Some(900)), &pause, "Pause (Freeze) in "),
    ] {
        let mock = MetadataMock::start(provider);
        mock.set(path, &body);
        ask(&mock, provider, settings.clone()).is(if message == quiet { "Pass" } else { "Fail" }, message);
        assert_eq!(mock.requests(" /"), mock.requests("GET ") + mock.requests("PUT /latest/api/token "));
    }
}

#[test]
fn expressions_see_the_earliest_notice_first() {
    let mock = MetadataMock::start("AWS");
    mock.set(AWS_EVENTS, &aws_events(&[("system-maintenance", "active", 9000), ("instance-stop", "active", 3000)]));
    let expect = "self.notices.map(it, it.kind + ' ' + it.code) == ['Termination instance-stop', 'Maintenance system-maintenance'] \
        && self.notices[0].inSeconds > 2000 && self.notices[0].inSeconds <= 3000";
    ask_at(&mock.endpoint, json!({"cloudNotice": {"provider": "AWS"}, "expect": expect})).passes();
}

#[test]
fn nonsense_is_an_error_but_hides_no_notice() {
    let paths = [
        ("AWS", AWS_SPOT),
        ("AWS", AWS_EVENTS),
        ("GCP", GCP_PREEMPTED),
        ("GCP", GCP_MAINTENANCE),
        ("Azure", AZURE_EVENTS),
    ];
    for (provider, path) in paths {
        let (mock, huge) = (MetadataMock::start(provider), "[".repeat(1 << 20));
        for (status, body) in
            [(200, ""), (200, "<html>TRUE</html>"), (200, "{}"), (200, &huge), (500, "[]"), (401, ""), (302, "")]
        {
            mock.set_status(path, status, body);
            ask(&mock, provider, json!({})).is("Error", path);
        }
    }
    let mock = MetadataMock::start("AWS");
    mock.set(AWS_EVENTS, r#"[{"Code": "instance-retirement", "State": "active", "NotBefore": "in five weeks"}]"#);
    ask(&mock, "AWS", json!({})).is("Error", AWS_EVENTS);
    mock.set(AWS_EVENTS, "[]");
    mock.set(AWS_SPOT, &aws_spot("stop"));
    mock.set(AWS_EVENTS, "nonsense");
    ask(&mock, "AWS", json!({})).is("Fail", "Termination (stop)");
}

#[test]
fn a_service_that_is_another_clouds_or_does_not_answer_is_an_error() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let not_found = format!("127.0.0.1:{}", serve(|_| response(404, "", "")));
    for (provider, other) in [("AWS", "GCP"), ("GCP", "Azure"), ("Azure", "AWS")] {
        let settings = json!({"cloudNotice": {"provider": provider}});
        ask(&MetadataMock::start(other), provider, json!({})).is("Error", "check that provider is this node's cloud");
        ask_at(&not_found, settings.clone()).is("Error", "answered 404");
        // The harness gives every process an endpoint, here one that refuses connections.
        probe(settings.clone()).is("Error", "cannot connect to the metadata service at 127.0.0.1:");
        let hurried = merged(settings, json!({"timeoutSeconds": 1}));
        ask_at(&silent.local_addr().unwrap().to_string(), hurried).is("Error", "gave no answer within 1s");
    }
}
