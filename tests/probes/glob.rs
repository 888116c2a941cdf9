//! `file.glob`, and with it what all probes with many targets share.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use serde_json::{Value, json};

use support::check::{nodepulse, probe_on, single};
use support::process::Machine;
use support::{assert_contains, merged};

#[test]
fn patterns_match_inside_the_host_root() {
    let machine = Machine::new();
    for file in ["d/a.pid", "d/.b.pid", "d/c.log", "d/x/e.pid", "d/x/y/f.pid", "elsewhere/g.pid", "d/[h].pid"] {
        machine.write(file, "");
    }
    machine.link("d/absolute", "/elsewhere");
    machine.link("d/circle", "/d");
    machine.link("d/dangling.pid", "/etc/passwd");
    for (glob, exclude, expected) in [
        ("/d/*.pid", json!([]), "/d/.b.pid /d/[h].pid /d/a.pid"),
        ("/d/?.{pid,log}", json!(["**/c.*"]), "/d/a.pid"),
        (r"/d/\[h].pid", json!([]), "/d/[h].pid"),
        ("/d/[a-x]*/[e-g].pid", json!([]), "/d/absolute/g.pid /d/x/e.pid"),
        ("/d/**/[a-g].pid", json!([]), "/d/a.pid /d/x/e.pid /d/x/y/f.pid"),
        ("/d/**/[a-g].pid", json!(["/d/x/y/**"]), "/d/a.pid /d/x/e.pid"),
        ("/**/x/**/**/f.pid", json!([]), "/d/x/y/f.pid"),
        ("/d/x/**", json!([]), "/d/x/e.pid /d/x/y /d/x/y/f.pid"),
        ("//d/./a.pid", json!([]), "/d/a.pid"),
    ] {
        let listing =
            json!({"file": {"glob": glob, "exclude": exclude}, "expect": "false", "messageExpression": "self.target"});
        let message = probe_on(&machine, listing).message;
        assert_eq!(message.split_once(": ").unwrap().1.replace(';', ""), expected, "{glob}");
    }
}

#[test]
fn each_target_is_judged_by_itself_and_the_probe_by_their_number() {
    let machine = Machine::new();
    for (name, content) in [("a", "1"), ("b", "7"), ("c", "secret"), ("d/e", "")] {
        machine.write(&format!("t/{name}"), content);
    }
    let judged = |fields: Value| {
        let probe = json!({"file": {"glob": "/t/*"}, "where": "self.kind == 'File'", "expect": "self.number < 5"});
        probe_on(&machine, merged(probe, fields))
    };
    judged(json!({})).is("Fail", "1 of 3 targets fails: /t/b exists, has 1 bytes");
    judged(json!({"maxFailingTargets": 1})).is("Error", "/t/c does not hold just one number");
    judged(json!({"maxFailingTargets": 2})).passes();
    judged(json!({"maxFailingTargets": 2, "minTargets": 4})).is("Fail", "found 3 targets, but minTargets is 4");
    judged(json!({"file": {"glob": "/t/z*"}})).is("Error", "found no target");
    judged(json!({"file": {"glob": "/missing/*"}, "minTargets": 0})).passes();
    probe_on(&machine, json!({"file": {"path": "/t/a"}, "expect": "self.target == '/t/a'"})).passes();
}

#[test]
fn a_name_stays_text_and_hides_no_other() {
    let machine = Machine::new();
    for (name, content) in [(&b"\xff\n\x1b[2J"[..], ""), (b"\xfe\n\x1b[2J", "full")] {
        std::fs::write(machine.root().join(OsStr::from_bytes(name)), content).unwrap();
    }
    let probed = probe_on(&machine, json!({"file": {"glob": "/*"}, "expect": "self.bytes == 0"}));
    probed.is("Fail", "1 of 2 targets fails: /\u{fffd} \u{fffd}[2J exists");
}

#[test]
fn limits() {
    let machine = Machine::new();
    let add = |count: usize, content: &str| (0..count).for_each(|name| machine.write(&format!("t/{name}"), content));
    add(1024, "5");
    let all = json!({"file": {"glob": "/t/*"}, "expect": "self.number == 5 && self.target.matches('^/t/[0-9]+$')"});
    probe_on(&machine, all.clone()).is("Pass", "1024 of 1024 targets pass");
    add(100, &"5".repeat(200_000));
    probe_on(&machine, json!({"file": {"glob": "/t/*"}, "expect": "self.content != ''"})).is("Error", "read less");
    add(1025, "5");
    probe_on(&machine, all).is("Error", "more than 1024 targets");
}

#[test]
fn mistakes_are_refused_with_their_remedy() {
    let sysfs = |fields| {
        merged(json!({"sysfs": {"glob": "/sys/*", "attributes": ["a"]}, "expect": "true"}), json!({"sysfs": fields}))
    };
    let http = |fields: Value| json!({"httpGet": merged(json!({"port": 1}), fields)});
    for (probe, remedy) in [
        (json!({"file": {"path": "/a", "glob": "/*"}}), "either path or glob"),
        (json!({"file": {"path": "/a"}, "minTargets": 1}), "use glob, mounts or pods"),
        (json!({"file": {"glob": "/a["}}), "file.glob: is not a valid pattern"),
        (json!({"file": {"glob": "/*", "exclude": ["lo"]}}), "starts with / or with **/"),
        (json!({"file": {"glob": "/*"}, "where": "self.size > 1"}), "where: has the unknown field"),
        (json!({"filesystem": {}}), "either path or mounts"),
        (sysfs(json!({"glob": "/etc/*"})), "starts with /sys/"),
        (sysfs(json!({"glob": "/sys/../etc"})), "write the path without it"),
        (sysfs(json!({"attributes": ["counters/*"]})), "list each file"),
        (json!({"process": {"name": "/usr/bin/kubelet"}}), "leave out the folder"),
        (json!({"process": {"commandPattern": "("}}), "process.commandPattern: "),
        (json!({"metric": {"port": 1, "name": "a", "quantile": 99}, "expect": "true"}), "must be from 0 to 1"),
        (json!({"cloudNotice": {"provider": "aws"}}), "AWS"),
        (http(json!({"pods": {}, "host": "a"})), "remove host"),
        (http(json!({"pods": {}, "bearerTokenFile": "/t"})), "set namespace"),
        (http(json!({"serviceAccountToken": true, "bearerTokenFile": "/t"})), "more than one token"),
        (http(json!({"scheme": "HTTPS", "tls": {"keyFile": "/k"}})), "set certFile"),
    ] {
        assert_contains(nodepulse(&["validate", "-f", "-"], single(probe)).failed(2), remedy);
    }
    let any_namespace = nodepulse(&["validate", "-f", "-"], single(http(json!({"pods": {}}))));
    assert_contains(any_namespace.stderr, "httpGet.pods: has no namespace");
}
