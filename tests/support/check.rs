//! Runs the binary's one-shot commands.

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use super::metadata::keep_off_the_cloud;
use super::process::Machine;
use super::{assert_contains, binary, merged, policy};

#[derive(Debug)]
pub struct Finished {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn succeeded(self) -> String {
        assert_eq!(self.code, 0, "{self:#?}");
        self.stdout
    }

    /// Checks the exit code, and returns the standard error.
    #[track_caller]
    pub fn failed(self, code: i32) -> String {
        assert_eq!(self.code, code, "{self:?}");
        self.stderr
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("{self:#?}"))
    }
}

pub fn run(command: &mut Command, input: impl AsRef<[u8]>) -> Finished {
    keep_off_the_cloud(command);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // A command that refuses its input may not read all of it.
    let _ = child.stdin.take().unwrap().write_all(input.as_ref());
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Finished { code: output.status.code().unwrap_or(-1), stdout: text(output.stdout), stderr: text(output.stderr) }
}

pub fn nodepulse(args: &[&str], input: impl AsRef<[u8]>) -> Finished {
    run(Command::new(binary()).args(args).env("NODE_NAME", "worker").env("NODE_IP", "127.0.0.1"), input)
}

/// How one run of a probe ended.
#[derive(Debug)]
pub struct Probed {
    pub result: String,
    pub message: String,
}

impl Probed {
    /// The first probe in the JSON output of `check`.
    #[track_caller]
    pub fn from(finished: &Finished) -> Self {
        let probe = finished.json()["policies"][0]["probes"][0].take();
        Self { result: probe["result"].as_str().unwrap().into(), message: probe["message"].as_str().unwrap().into() }
    }

    #[track_caller]
    pub fn is(&self, result: &str, part_of_message: &str) {
        assert_eq!(self.result, result, "{self:?}");
        assert_contains(&self.message, part_of_message);
    }

    #[track_caller]
    pub fn passes(&self) {
        self.is("Pass", "");
    }
}

/// A policy with just this probe. Its timeout is long, since the machine may be busy.
pub fn single(probe: Value) -> String {
    policy("test", json!({"probes": [merged(json!({"name": "probe", "timeoutSeconds": 60}), probe)]})).to_string()
}

/// Runs one probe through `nodepulse check`.
#[track_caller]
pub fn probe_with(args: &[&str], probe: Value) -> Probed {
    Probed::from(&nodepulse(&[&["check", "-f", "-", "-o", "json"], args].concat(), single(probe)))
}

#[track_caller]
pub fn probe(probe: Value) -> Probed {
    probe_with(&[], probe)
}

#[track_caller]
pub fn probe_on(machine: &Machine, probe: Value) -> Probed {
    probe_with(&["--host-root", machine.root().to_str().unwrap()], probe)
}
