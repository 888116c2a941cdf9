use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::{Value, json};

use support::check::{Probed, probe_with, run, single};
use support::prerequisites::can_unshare;
use support::process::{Machine, unshared};
use support::{binary, merged, wait_until};

fn shell(script: &str, fields: Value) -> Probed {
    probe_with(&["--allow-exec"], merged(json!({"exec": {"command": ["sh", "-c", script]}}), fields))
}

fn has_ended(pid_file: &std::path::Path) -> bool {
    let stat = fs::read_to_string(format!("/proc/{}/stat", fs::read_to_string(pid_file).unwrap().trim()));
    stat.map_or(true, |stat| stat.contains(") Z "))
}

#[test]
fn exit_codes() {
    for (script, convention, result, message) in [
        ("echo fine", "Kubelet", "Pass", "exit code 0: fine"),
        ("printf '\\nfirst\\nsecond'; exit 2", "Kubelet", "Fail", "exit code 2: first"),
        ("echo oops >&2; exit 1", "NodeProblemDetector", "Fail", "exit code 1: oops"),
        ("exit 2", "NodeProblemDetector", "Error", "exit code 2"),
        ("kill -9 $$", "Kubelet", "Fail", "exit code 137"),
        ("printf '\\033[2Jx\\377'; exit 1", "Kubelet", "Fail", "exit code 1: \u{fffd}[2Jx\u{fffd}"),
    ] {
        let probed = shell(script, json!({"exec": {"exitCodes": convention}}));
        assert_eq!((&*probed.result, &*probed.message), (result, message));
    }
    probe_with(&["--allow-exec"], json!({"exec": {"command": ["no-such-program"]}}))
        .is("Error", "install it on the node");
}

#[test]
fn a_script_that_lacks_a_program_is_an_error_and_names_it() {
    let in_shell = |shell: &str, script: &str, fields: Value| {
        probe_with(&["--allow-exec"], merged(json!({"exec": {"command": [shell, "-c", script, "check.sh"]}}), fields))
    };
    for shell in ["sh", "bash"] {
        for (script, result, message) in [
            ("no-such-tool", "Error", "no-such-tool"),
            ("/dev/null", "Error", "exit code 126"),
            ("echo checking; if ! no-such-tool; then echo sick; exit 1; fi", "Error", "no-such-tool"),
            ("test -n \"$(/opt/old/bin/tool)\"", "Error", "/opt/old/bin/tool"),
            ("timeout 5 no-such-tool || exit 1", "Error", "no-such-tool"),
            ("if no-such-tool | grep -q fault; then exit 1; fi", "Error", "no-such-tool"),
            ("found=$(no-such-tool 2>&1) || { echo \"sick: $found\"; exit 1; }", "Error", "no-such-tool"),
            ("/config/plugin/helper || exit 1", "Error", "/config/plugin/helper"),
            ("/var/lib/gone/bin/check-disk || exit 1", "Error", "/var/lib/gone/bin/check-disk"),
            ("if /etc/gone/gpu-check | grep -q FAILED; then exit 1; fi", "Error", "/etc/gone/gpu-check"),
            ("echo ok >/mnt/gone/canary || exit 1", "Fail", "/mnt/gone/canary"),
            ("env no-such-tool || exit 1", "Error", "no-such-tool"),
            ("no-such-tool 2>/dev/null || true", "Pass", "exit code 0"),
            ("read -r state </sys/class/net/gone/carrier || exit 1", "Fail", "/sys/class/net/gone"),
            ("echo 'ctr: image \"pause\": not found' >&2; exit 1", "Fail", "pause"),
        ] {
            in_shell(shell, script, json!({})).is(result, message);
        }
        in_shell(shell, "no-such-tool", json!({"expect": "self.exitCode == 127"})).passes();
    }
}

#[test]
fn a_program_is_found_as_a_shell_finds_it() {
    let machine = Machine::new();
    machine.write("forbidden/check", "echo forbidden");
    machine.write("allowed/check", "echo a script with no first line, and $# arguments");
    fs::set_permissions(machine.path("allowed/check"), PermissionsExt::from_mode(0o755)).unwrap();
    let search = |folders: &[&str]| {
        let path: Vec<_> = folders.iter().map(|folder| machine.path(folder).display().to_string()).collect();
        let exec = json!({"command": ["check", "a", "b"], "env": [{"name": "PATH", "value": path.join(":")}]});
        probe_with(&["--allow-exec"], json!({"exec": exec}))
    };
    search(&["missing", "forbidden", "allowed"]).is("Pass", "no first line, and 2 arguments");
    let by_path = json!({"exec": {"command": [machine.path("allowed/check"), "a"]}});
    probe_with(&["--allow-exec"], by_path).is("Pass", "no first line, and 1 arguments");
    search(&["forbidden", "missing"]).is("Error", "Permission denied");
    search(&["missing"]).is("Error", "No such file");
}

#[test]
fn a_command_inherits_no_signal_state_and_no_open_file() {
    let signals = json!({"exec": {"command": ["grep", "-cE", "^Sig(Blk|Ign):.*[08]0000000$", "/proc/self/status"]}});
    let under_nohup = ["-c", "trap '' HUP QUIT; exec \"$0\" check --allow-exec -o json -f -", binary()];
    Probed::from(&run(Command::new("sh").args(under_nohup), single(signals))).is("Pass", "exit code 0: 2");
    // Whatever started the tests may have left files open, so the list is compared with that of a shell of our own.
    let script = "cat; cd /proc/self/fd; echo *";
    let expected = run(Command::new("sh").args(["-c", script]), "").succeeded();
    assert_eq!(shell(script, json!({})).message, format!("exit code 0: {}", expected.trim()));
}

#[test]
fn expressions_see_the_output() {
    let expect = "self.json.n + 1 == 3 && self.stderr.trim() == 'note' && self.exitCode == 4";
    shell(r#"echo '{"n": 2}'; echo note >&2; exit 4"#, json!({"expect": expect})).passes();
    let flood = "head -c 20000000 /dev/zero | tr '\\0' x";
    shell(flood, json!({"expect": "self.truncated && size(self.stdout) == 256 * 1024 && self.exitCode == 0"})).passes();
}

#[test]
fn the_environment_is_the_policys_alone_and_is_not_echoed() {
    let env = json!([{"name": "WHERE", "value": "$(NODE_IP)"}, {"name": "TOKEN", "value": "hunter2"}]);
    let probed =
        shell(r#"echo "$(NODE_NAME) $WHERE ${CARGO:-unset} $(echo sub) $TOKEN""#, json!({"exec": {"env": env}}));
    assert_eq!(probed.message, "exit code 0: worker 127.0.0.1 unset sub ***");
    let values = ["backup", "backup-Zx81kq", "of a block\n", "secret-$(NODE_NAME)"];
    let env = ["A", "B", "C", "D"].into_iter().zip(values).map(|(name, value)| json!({"name": name, "value": value}));
    let probed = shell("echo $A $B $C $D", json!({"exec": {"env": env.collect::<Value>()}}));
    assert_eq!(probed.message, "exit code 0: *** *** *** ***");
}

#[test]
fn a_timeout_sends_term_and_then_kill_to_the_whole_group() {
    let machine = Machine::new();
    let script = format!(
        "cd {}; (trap '' TERM; exec sleep 1000) & echo $! >stubborn; trap 'echo bye; echo >termed' TERM; sleep 1000; sleep 1000",
        machine.root().display()
    );
    shell(&script, json!({"timeoutSeconds": 3})).is("Fail", "timed out after 3s");
    assert!(machine.path("termed").exists());
    wait_until(|| has_ended(&machine.path("stubborn")));
}

#[test]
fn what_a_command_leaves_in_the_background_neither_delays_nor_outlives_it() {
    let machine = Machine::new();
    shell(&format!("sleep 1000 & echo $! >{}; echo done", machine.path("left").display()), json!({}))
        .is("Pass", "done");
    wait_until(|| has_ended(&machine.path("left")));
}

#[test]
fn on_the_host_a_command_sees_the_host_root_as_its_own() {
    if !can_unshare() {
        return;
    }
    let machine = Machine::new();
    machine.write("marker", "on the host");
    let setup = r#"for name in bin lib lib64 usr; do
        if [ -d "/$name" ]; then mkdir -p "$1/$name"; mount --rbind "/$name" "$1/$name"; fi
    done
    exec "$2" check -f - -o json --allow-exec --host-root "$1""#;
    for (run_in, result, message) in [("Host", "Pass", "on the host"), ("Container", "Fail", "/marker")] {
        let policy = single(json!({"exec": {"command": ["cat", "/marker"], "runIn": run_in}}));
        Probed::from(&run(unshared("sh").args(["-ec", setup, "sh"]).arg(machine.root()).arg(binary()), policy))
            .is(result, message);
    }
}
