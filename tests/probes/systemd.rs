use std::process::Command;

use serde_json::json;

use support::check::probe_on;
use support::prerequisites::has_program;
use support::process::{Machine, Process};
use support::systemd::Systemd;
use support::wait_for;

#[test]
fn follows_a_unit_of_a_real_systemd() {
    let machine = Machine::new();
    let services = [("my.daemon", "ExecStart=sleep infinity"), ("broken", "ExecStart=false")];
    let Some(systemd) = Systemd::start(&machine, &services) else { return };
    let ask =
        |unit: &str, expect: Option<&str>| probe_on(&machine, json!({"systemd": {"unit": unit}, "expect": expect}));
    ask("my.daemon", None).is("Fail", "my.daemon.service is inactive (dead)");
    systemd.ask("StartUnit", "my.daemon.service");
    wait_for(|| ask("my.daemon", None), |probed| probed.result == "Pass").is("Pass", "active (running)");
    let young = "self.activeSeconds >= 1 && self.activeSeconds < 90 && self.restarts == 0";
    wait_for(|| ask("my.daemon.service", Some(young)), |probed| probed.result == "Pass");
    ask("dbus.socket", Some("self.activeState == 'active' && self.subState == 'running'")).passes();

    systemd.ask("StartUnit", "broken.service");
    wait_for(|| ask("broken", None), |probed| probed.message.contains("is failed")).is("Fail", "(failed)");
    ask("broken", Some("self.activeSeconds == 0")).passes();
    ask("missing", None).is("Error", "systemd has no unit missing.service: correct unit");
    ask("template@", None).is("Error", "does not accept the name template@.service");
}

#[test]
fn a_missing_bus_and_a_bus_without_systemd_are_told_apart() {
    let machine = Machine::new();
    let ask = || probe_on(&machine, json!({"systemd": {"unit": "kubelet"}}));
    ask().is("Error", "there is no system bus (the socket /run/dbus/system_bus_socket does not exist)");
    if !has_program("dbus-daemon") {
        return;
    }
    let bus = |rules: &str| {
        let socket = machine.path("run/dbus/system_bus_socket");
        let listen = format!("<listen>unix:path={}</listen>", socket.display());
        let config = format!("<busconfig>{listen}<policy context='default'>{rules}</policy></busconfig>");
        machine.write("run/dbus/config", config);
        let mut command = Command::new("dbus-daemon");
        let daemon =
            Process::start(command.args(["--print-address", "--config-file"]).arg(machine.path("run/dbus/config")));
        daemon.wait_for_log("guid=");
        daemon
    };
    let mut open = bus("<allow send_destination='*'/><allow receive_sender='*'/>");
    ask().is("Error", "systemd is not on the system bus");
    open.terminate();
    let _closed = bus("<deny user='*'/>");
    ask().is("Error", "agent.privileged=true");
}
