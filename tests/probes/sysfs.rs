//! The `sysfs` probe. Counters, which take two runs, are tested with an agent in `tests/cluster/targets.rs`.

use serde_json::json;

use support::check::{Probed, probe_on, run, single};
use support::prerequisites::{can_make_networks, can_unshare};
use support::process::{Machine, unshared};
use support::{binary, merged};

#[test]
fn a_real_link_goes_down() {
    if !can_make_networks() || !can_unshare() {
        return;
    }
    let links = |change: &str| {
        let script = format!(
            r#"mount -t sysfs none /sys; ip link add name a up type veth peer name b; ip link set dev b up; {change}
            exec "$0" check -f - -o json"#
        );
        let sysfs =
            json!({"glob": "/sys/class/net/*", "exclude": ["**/lo"], "attributes": ["carrier", "flags", "mtu"]});
        // The kernel refuses to read the carrier of an interface that is switched off.
        let probe = json!({"sysfs": sysfs, "where": "has(self.number.carrier)", "expect": "self.number.carrier == 1"});
        let probe = single(merged(probe, json!({"minTargets": 2})));
        Probed::from(&run(unshared("unshare").args(["--net", "sh", "-ec", &script, binary()]), probe))
    };
    links("").is("Pass", "2 of 2 targets pass: /sys/class/net/a has carrier=1, flags=0x1003, mtu=1500");
    links("ip link set dev b down")
        .is("Fail", "1 of 1 target fails, and there should be 2: /sys/class/net/a has carrier=0");
    links("ip link del dev a").is("Fail", "found 0 targets, but minTargets is 2");
}

#[test]
fn what_cannot_be_read_is_absent_and_says_why() {
    let machine = Machine::new();
    let asked = |expect: &str| {
        let attributes = ["state", "missing", "secret", "../../../../etc/key"];
        probe_on(
            &machine,
            json!({"sysfs": {"glob": "/sys/class/x/*", "attributes": attributes}, "expect": expect, "minTargets": 0}),
        )
    };
    asked("true").is("Error", "/sys is not under --host-root");
    machine.write("etc/key", "password");
    machine.write("sys/class/x/not-a-folder", "");
    machine.write_attributes("sys/devices/pci/x0", &[("state", "N/A (no PMA)")]);
    machine.link("sys/devices/pci/x0/secret", "/etc/key");
    machine.link("sys/class/x/x0", "../../devices/pci/x0");
    asked("size(self.text) == 0").is("Fail", "1 of 1 target fails: /sys/class/x/x0 has state=N/A (no PMA) (expected");
    asked("self.number.state == 0").is("Error", "\"N/A (no PMA)\" is no number");
    asked("self.text.missing == ''").is("Error", "there is no such file");
    asked("self.text.secret == ''").is("Error", "it is outside /sys");
}

#[test]
fn a_suspended_device_is_not_asked_for_its_link() {
    let machine = Machine::new();
    let attributes = [("class", "0x030200"), ("current_link_width", "16"), ("../max_link_width", "16")];
    machine.write_attributes("sys/devices/slot/card", &attributes);
    for (card, slot, read) in [
        ("active", "active", "../max_link_width class current_link_width"),
        ("suspended", "active", "../max_link_width class"),
        ("suspended", "suspended", "class"),
    ] {
        machine.write("sys/devices/slot/card/power/runtime_status", format!("{card}\n"));
        machine.write("sys/devices/slot/power/runtime_status", format!("{slot}\n"));
        let sysfs = json!({"glob": "/sys/devices/slot/card", "attributes": attributes.map(|(name, _)| name)});
        let expect = format!("self.text.map(name, name).sort().join(' ') == '{read}'");
        probe_on(&machine, json!({"sysfs": sysfs, "expect": expect})).passes();
    }
}
