//! `scripts/release` against a registry on loopback, and the workflows that call it.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::{env, fs};

use serde_json::Value;

use crate::bare_machine::BareMachine;
use crate::image::has_ca_roots;
use crate::{failure, stdout};
use support::prerequisites::has_tool;
use support::tools::tool;
use support::{assert_contains, items};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const TAG: &str = concat!("v", env!("CARGO_PKG_VERSION"));

/// crane's registry, which keeps what is pushed in memory.
struct Registry {
    server: Child,
    address: String,
}

impl Registry {
    fn start() -> Self {
        let mut command = Command::new(tool("crane"));
        command.args(["registry", "serve", "--address=127.0.0.1:0"]).stdout(Stdio::null()).stderr(Stdio::piped());
        let mut server = command.spawn().unwrap();
        let mut log = BufReader::new(server.stderr.take().unwrap()).lines().map_while(Result::ok);
        let port = log.find_map(|line| Some(line.split_once("serving on port ")?.1.to_owned())).unwrap();
        std::thread::spawn(move || log.count());
        Self { server, address: format!("127.0.0.1:{port}") }
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}

/// The script with this machine's programs, but for the stand-ins in the folder `first`.
fn release(machine: &BareMachine, first: &str, arguments: &[&str]) -> Command {
    let mut command = Command::new("scripts/release");
    let path = format!("{}:{}", machine.path(first).display(), env::var("PATH").unwrap());
    command.args(arguments).env("PATH", path).env("DIST", machine.path("dist"));
    command.env("NODEPULSE", machine.path(first).join("nodepulse"));
    command
}

#[test]
fn publishes_an_image_for_each_architecture_and_a_chart_and_manifests_that_use_it() {
    let Some(machine) = BareMachine::new().filter(|_| has_tool("crane") && has_ca_roots()) else { return };
    let registry = Registry::start();
    let (given, image) =
        (format!("{}/Team/NodePulse", registry.address), format!("{}/team/nodepulse", registry.address));
    let step = |arguments: &[&str]| release(&machine, "publisher", arguments);
    let crane = |arguments: &[&str]| stdout(Command::new(tool("crane")).args(arguments));

    for (arch, uname) in [("amd64", "x86_64"), ("arm64", "aarch64")] {
        assert_contains(failure(&mut step(&["package", TAG, &given])), &format!("lacks the build for {arch}"));
        machine.fake(&format!("{arch}/uname"), uname);
        machine.fake(&format!("{arch}/nodepulse"), &format!("nodepulse {VERSION} # built for {arch}"));
        stdout(&mut release(&machine, arch, &["build", TAG]));
    }
    assert_contains(failure(&mut step(&["push", TAG, &given])), "run `scripts/release package` first");
    stdout(&mut step(&["package", TAG, &given]));
    assert_contains(failure(&mut step(&["push", TAG, &format!("{image}-2")])), "packaged for another image");
    stdout(step(&["push", TAG, &given]).env("REGISTRY_USER", "user").env("REGISTRY_PASSWORD", "password"));

    let tagged = format!("{image}:{VERSION}");
    let index: Value = serde_json::from_str(&crane(&["manifest", &tagged])).unwrap();
    let platforms: Vec<_> = items(&index["manifests"]).iter().map(|one| &one["platform"]["architecture"]).collect();
    assert_eq!(platforms, ["amd64", "arm64"]);
    for arch in ["amd64", "arm64"] {
        let files = machine.path("files.tar");
        crane(&["export", &format!("--platform=linux/{arch}"), &tagged, files.to_str().unwrap()]);
        let archive = machine.path(&format!("dist/assets/nodepulse-linux-{arch}.tar.gz"));
        for (archive, member) in [(files, "usr/bin/nodepulse"), (archive, "nodepulse")] {
            assert_contains(stdout(Command::new("tar").arg("-xOf").arg(archive).arg(member)), arch);
        }
    }

    let chart = format!("oci://{image}/charts/nodepulse");
    let mut helm = Command::new(tool("helm4"));
    helm.args(["template", &chart, "--version", VERSION, "--plain-http", "--kube-version=1.30.0"]);
    assert_contains(stdout(helm.env("HELM_CACHE_HOME", machine.path("cache"))), &format!("image: \"{tagged}\""));
    let manifests = fs::read_to_string(machine.path("dist/assets/install.yaml")).unwrap();
    assert_eq!(manifests.matches(&format!("image: {tagged}\n")).count(), 2);
    assert_eq!(manifests.matches("\nkind: CustomResourceDefinition\n").count(), 2);

    machine.program("publisher/gh", r#"for argument; do echo "${argument##*/}"; done"#);
    let announced = stdout(&mut step(&["announce", TAG]));
    let checked = stdout(Command::new("sha256sum").args(["-c", "SHA256SUMS"]).current_dir(machine.path("dist/assets")));
    assert_eq!(checked.lines().count(), 5);
    for file in checked.lines().map(|line| line.trim_end_matches(": OK")).chain([TAG, "SHA256SUMS"]) {
        assert!(announced.lines().any(|argument| argument == file), "{file} is not in {announced}");
    }
}

#[test]
fn bad_arguments_are_refused() {
    let Some(machine) = BareMachine::new() else { return };
    machine.fake("old/nodepulse", "nodepulse 0.0.1");
    for (arguments, remedy) in [
        (&["publish", TAG][..], "usage"),
        (&["push", TAG], "usage"),
        (&["build", "v0.0.1"], "Cargo.toml has the version"),
        (&["package", TAG, "registry.example.com/nodepulse:1"], "with no tag"),
        (&["build", TAG], "build it from this commit"),
    ] {
        assert_contains(failure(&mut release(&machine, "old", arguments)), remedy);
    }
}

#[test]
fn the_workflows_pass_actionlint_and_use_the_crates_rust() {
    if !has_tool("actionlint") || !has_tool("shellcheck") {
        return;
    }
    let workflows: Vec<_> = fs::read_dir(".github/workflows").unwrap().map(|entry| entry.unwrap().path()).collect();
    assert_eq!(workflows.len(), 3);
    stdout(Command::new(tool("actionlint")).arg("-shellcheck").arg(tool("shellcheck")).args(&workflows));
    for workflow in workflows {
        assert_contains(
            fs::read_to_string(workflow).unwrap(),
            concat!("rustup default ", env!("CARGO_PKG_RUST_VERSION")),
        );
    }
}
