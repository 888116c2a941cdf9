use std::io::Write;
use std::process::Command;

use serde_json::{Value, json};

use crate::servers::{listening, own_address};
use support::check::probe;
use support::http::{response, serve, serve_raw};
use support::prerequisites::has_tool;
use support::process::{Machine, Process};
use support::tools::tool;

/// A real node_exporter with only these collectors, and the address at whose port 19100 it listens.
pub fn node_exporter(collectors: &[&str]) -> Option<(Process, String)> {
    has_tool("prometheus-node-exporter").then(|| {
        let (host, mut command) = (own_address(), Command::new(tool("prometheus-node-exporter")));
        command.arg(format!("--web.listen-address={host}:19100")).arg("--collector.disable-defaults");
        let flags = collectors.iter().map(|collector| format!("--collector.{collector}"));
        (listening(command.args(flags), &format!("{host}:19100")), host)
    })
}

#[test]
fn reads_a_real_node_exporter() {
    let machine = Machine::new();
    let lines = [r#"disk_errors{disk="a",model="x, {y} \"z\""} 3"#, r#"disk_errors{disk="b",model=""} 1.5e7"#];
    machine.write("disks.prom", format!("{}\n{}\n", lines[0], lines[1]));
    let folder = format!("textfile.directory={}", machine.root().display());
    let Some((_exporter, host)) = node_exporter(&["cpu", "textfile", &folder]) else { return };
    let ask = |name: &str, labels: Value, expect: &str| {
        probe(json!({"metric": {"host": host, "port": 19100, "name": name, "labels": labels}, "expect": expect}))
    };
    ask("node_cpu_seconds_total", json!({"cpu": "0", "mode": "idle"}), "size(self.values) == 1 && self.values[0] > 0")
        .passes();
    ask("disk_errors", json!({}), "self.values == [3, 15000000] && self.increase == 0").passes();
    ask("disk_errors", json!({"disk": "a"}), r#"self.series[0].labels.model == 'x, {y} "z"'"#).passes();
    ask("disk_errors", json!({}), "self.values.max() < 10").is("Fail", "is from 3 to 15000000 in 2 series");
    ask("disk_error", json!({}), "self.values.all(v, v < 10)").is("Error", "has no matching series of disk_error");
    ask("disk_errors", json!({"disk": "c"}), "has(self.values)").is("Fail", "has no matching series");
}

#[test]
fn a_single_run_takes_a_quantile_of_all_that_a_histogram_has_recorded() {
    let body = "t_bucket{le=\"0.1\"} 50\nt_bucket{le=\"1\"} 100\nt_bucket{le=\"+Inf\"} 100\nt_count 100\n\
        idle_bucket{le=\"1\"} 0\nidle_bucket{le=\"+Inf\"} 0\n";
    let port = serve(move |_| response(200, "", body));
    let ask = |name: &str, labels: Value| {
        let metric = json!({"port": port, "name": name, "labels": labels, "quantile": 0.75});
        probe(json!({"metric": metric, "expect": "self.quantile < 0.5"}))
    };
    ask("t", json!({})).is("Fail", "the 0.75 quantile of t is 0.5500, of 100 values");
    ask("t_bucket", json!({})).is("Fail", "is 0.5500");
    ask("idle", json!({})).is("Error", "idle has recorded no new value");
    ask("t_count", json!({})).is("Error", "no matching series of t_count_bucket");
    ask("t", json!({"le": "1"})).is("Error", "no whole histogram");
}

#[test]
fn an_answer_that_is_not_the_metrics_is_an_error() {
    for (answer, cause) in [
        (response(503, "", "up 1\n"), "answered 503"),
        (response(200, "", "<html>Exporter</html>"), "not in Prometheus's text format"),
        (response(200, "", "<p>\nError 503\n</p>"), "not in Prometheus's text format"),
        (response(200, "", "Error 500 while collecting"), "not in Prometheus's text format"),
        (response(200, "", ""), "is empty"),
        (response(200, "", "up one\n"), "malformed"),
        ("SSH-2.0-OpenSSH\r\n".into(), "not HTTP"),
    ] {
        let port = serve(move |_| answer.clone());
        probe(json!({"metric": {"port": port, "name": "up"}, "expect": "true"})).is("Error", cause);
    }
}

#[test]
fn a_refused_credential_is_an_error() {
    for status in [401, 403] {
        let port = serve(move |_| response(status, "", "up 1\n"));
        let probed = probe(json!({"metric": {"port": port, "name": "up"}, "expect": "true"}));
        probed.is("Error", &format!("answered {status}: send credentials"));
    }
    let port = serve(|_| response(302, "Location: http://login.invalid/\r\n", ""));
    probe(json!({"metric": {"port": port, "name": "up"}, "expect": "true"})).is("Error", "answered 302");
}

#[test]
fn an_endless_body_is_given_up() {
    let port = serve_raw(|_, stream| {
        let line = format!("other{{a=\"{}\"}} 1\n", "x".repeat(100_000));
        stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        while stream.write_all(line.as_bytes()).is_ok() {}
    });
    probe(json!({"metric": {"port": port, "name": "up"}, "expect": "true"})).is("Error", "more than 64 MiB");
}
