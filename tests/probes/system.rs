use serde_json::json;

use crate::metric::node_exporter;
use support::check::{probe, probe_on};
use support::process::Machine;

#[test]
fn agrees_with_node_exporter_on_this_kernel() {
    let Some((_exporter, host)) = node_exporter(&["cpu", "filefd", "meminfo", "timex"]) else { return };
    for (ours, name, theirs) in [
        ("self.memory.totalBytes", "node_memory_MemTotal_bytes", "self.values[0] == OURS"),
        ("self.cpus", "node_cpu_seconds_total", "size(self.series.filter(s, s.labels.mode == 'idle')) == OURS"),
        ("self.fileDescriptors.limit", "node_filefd_maximum", "math.abs(self.values[0] / OURS - 1) < 0.001"),
        ("self.clock.synchronized", "node_timex_maxerror_seconds", "(self.values[0] < 16) == OURS"),
    ] {
        let value = probe(json!({"system": {}, "expect": "false", "messageExpression": format!("string({ours})")}));
        let expect = theirs.replace("OURS", &value.message);
        probe(json!({"metric": {"host": host, "port": 19100, "name": name}, "expect": expect})).passes();
    }
}

#[test]
fn reads_this_kernel() {
    let mut expects = vec!["self.uptimeSeconds > 0", "self.load.avg1 >= 0", "self.pids.used < self.pids.limit"];
    for (file, expect) in [
        ("/proc/pressure/io", "self.pressure.io.full.avg300 <= 100"),
        ("/proc/sys/net/netfilter/nf_conntrack_count", "self.conntrack.used >= 0"),
    ] {
        expects.extend(std::fs::read(file).is_ok().then_some(expect));
    }
    probe(json!({"system": {}, "expect": expects.join(" && ")})).passes();
}

#[test]
fn a_missing_figure_is_an_error_only_where_it_is_used() {
    let machine = Machine::new();
    machine.write("proc/pressure/cpu", "");
    let ask = |expect: &str| probe_on(&machine, json!({"system": {}, "expect": expect}));
    ask("self.pressure.io.some.avg10 < 50").is("Error", "boot with psi=1");
    ask("self.cpus > 0").passes();
    ask("!has(self.pressure)").passes();
}
