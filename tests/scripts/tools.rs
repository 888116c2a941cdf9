//! `scripts/tools` on a machine with no conda and none of the tools, against a mirror on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, thread};

use tempfile::TempDir;

use crate::{failure, stdout};

const ARCH: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
const UTILITIES: &str =
    "awk bash chmod curl dirname flock grep gzip ln mkdir mv realpath rm sed sha256sum sort tar uname";

struct Machine {
    root: TempDir,
    mirror_url: String,
}

impl Machine {
    fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("bin")).unwrap();
        let path = env::var_os("PATH").unwrap();
        for utility in UTILITIES.split(' ') {
            let mut places = env::split_paths(&path).map(|folder| folder.join(utility));
            symlink(places.find(|path| path.exists()).unwrap(), root.path().join("bin").join(utility)).unwrap();
        }
        let mirror_url = serve(root.path().join("mirror"));
        Self { root, mirror_url }
    }

    fn path(&self, relative: &str) -> PathBuf {
        self.root.path().join(relative)
    }

    fn shell(&self, script: &str) {
        stdout(Command::new("bash").args(["-euc", script]).current_dir(&self.root));
    }

    /// A program that prints `says`. A shell writes it, so that no thread of this process holds it open for writing.
    fn fake(&self, path: &str, says: &str) {
        self.shell(&format!("printf '#!/bin/sh\\necho {says}\\n' | install -D /dev/stdin {path}"));
    }

    fn publish_kubernetes(&self, program: &str, version: &str) -> String {
        let file = format!("mirror/release/v{version}/bin/linux/{ARCH}/{program}");
        self.fake(&file, &format!("Kubernetes v{version}"));
        self.shell(&format!("sha256sum {file} | head -c 64 >{file}.sha256"));
        file
    }

    fn publish_archive(&self, folder: &str, archive: &str, member: &str, sums: &str, says: &str) {
        self.fake(member, says);
        self.shell(&format!(
            "mkdir -p mirror/{folder} && tar -czf mirror/{folder}/{archive} {member} && cd mirror/{folder}
             echo '0000  another-platform.tar.gz' >{sums} && sha256sum {archive} >>{sums}"
        ));
    }

    fn tools(&self, names: &[&str]) -> Command {
        let mut command = Command::new("scripts/tools");
        command.args(names).env_clear().env("PATH", self.path("bin")).env("TOOLS_DIR", self.path("tools"));
        command.envs(["KUBERNETES_MIRROR", "HELM_MIRROR", "GITHUB_MIRROR"].map(|name| (name, &self.mirror_url)));
        command
    }
}

fn serve(folder: PathBuf) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head: Vec<_> =
                BufReader::new(&stream).lines().map(Result::unwrap).take_while(|l| !l.is_empty()).collect();
            let file = fs::read(folder.join(&head[0].split(' ').nth(1).unwrap()[1..]));
            let (status, body) = file.map_or((404, Vec::new()), |body| (200, body));
            let head = format!("HTTP/1.0 {status} -\r\nContent-Length: {}\r\n\r\n", body.len());
            stream.write_all(&[head.as_bytes(), &body].concat()).unwrap();
        }
    });
    url
}

fn says(printed_folder: &str, program: &str) -> String {
    let folder = printed_folder.strip_suffix('\n').unwrap();
    stdout(&mut Command::new(Path::new(folder).join(program))).trim().into()
}

#[test]
fn downloads_each_release_once() {
    let machine = Machine::new();
    machine.publish_kubernetes("kube-apiserver", "1.34.3");
    machine.publish_kubernetes("kubectl", "1.34.3");
    let helm = format!("helm-v4.2.0-linux-{ARCH}.tar.gz");
    machine.publish_archive(".", &helm, &format!("linux-{ARCH}/helm"), &format!("{helm}.sha256sum"), "v4.2.0");
    for (program, project, version, name, sums) in [
        ("etcd", "etcd-io/etcd", "3.5.21", format!("etcd-v3.5.21-linux-{ARCH}"), "SHA256SUMS"),
        ("promtool", "prometheus/prometheus", "2.53.4", format!("prometheus-2.53.4.linux-{ARCH}"), "sha256sums.txt"),
    ] {
        let folder = format!("{project}/releases/download/v{version}");
        machine.publish_archive(&folder, &format!("{name}.tar.gz"), &format!("{name}/{program}"), sums, version);
    }

    let names = ["etcd", "kube-apiserver", "kubectl", "helm", "promtool"];
    let folder = stdout(&mut machine.tools(&names));
    let versions = ["3.5.21", "Kubernetes v1.34.3", "Kubernetes v1.34.3", "v4.2.0", "2.53.4"];
    assert_eq!(names.map(|name| says(&folder, name)), versions);

    fs::remove_dir_all(machine.path("mirror")).unwrap();
    assert_eq!(stdout(&mut machine.tools(&names)), folder);
}

#[test]
fn a_download_that_cannot_be_verified_is_never_run() {
    let machine = Machine::new();
    let kubectl = machine.publish_kubernetes("kubectl", "1.34.3");
    machine.fake(&kubectl, &format!("v1.34.3 >{}", machine.path("ran").display()));
    assert!(failure(&mut machine.tools(&["kubectl"])).contains("checksum"));
    fs::write(machine.path(&format!("{kubectl}.sha256")), "").unwrap();
    assert!(failure(&mut machine.tools(&["kubectl"])).contains("checksum"));
    fs::remove_file(machine.path(&format!("{kubectl}.sha256"))).unwrap();
    assert!(failure(&mut machine.tools(&["kubectl"])).contains("cannot download"));

    let archive = format!("shellcheck-v0.11.0.linux.{}.tar.xz", env::consts::ARCH);
    machine.fake(&format!("mirror/koalaman/shellcheck/releases/download/v0.11.0/{archive}"), "0.11.0");
    assert!(failure(&mut machine.tools(&["shellcheck"])).contains("checksum"));
    assert!(!machine.path("ran").exists() && !machine.path("tools/releases").exists());
}

#[test]
fn prefers_what_the_machine_has_if_its_version_suits() {
    let machine = Machine::new();
    machine.fake("bin/kube-apiserver", "v1.31.0");
    machine.fake("assets/kube-apiserver", "v1.32.0");
    machine.fake("bin/kubectl", "v1.29.0");
    machine.publish_kubernetes("kubectl", "1.34.3");
    machine.publish_kubernetes("kube-apiserver", "1.30.3");
    let chosen = |name: &str, variable: &[(&str, &str)]| {
        says(&stdout(machine.tools(&[name]).envs(variable.iter().copied())), name)
    };

    assert_eq!(chosen("kube-apiserver", &[]), "v1.31.0");
    assert_eq!(
        chosen("kube-apiserver", &[("KUBEBUILDER_ASSETS", machine.path("assets").to_str().unwrap())]),
        "v1.32.0"
    );
    assert_eq!(chosen("kube-apiserver", &[("KUBERNETES_VERSION", "1.30.3")]), "Kubernetes v1.30.3");
    assert_eq!(chosen("kubectl", &[]), "Kubernetes v1.34.3");

    machine.fake("google-cloud-sdk/kubectl", "v1.32.0");
    machine.shell("ln -sf ../google-cloud-sdk/kubectl bin/kubectl");
    assert_eq!(chosen("kubectl", &[]), "Kubernetes v1.34.3");
}

#[test]
fn bad_input_is_refused() {
    let machine = Machine::new();
    assert!(failure(&mut machine.tools(&["kubeadm"])).contains("unknown tool 'kubeadm'"));
    assert!(failure(machine.tools(&[]).env("KUBERNETES_VERSION", "1.30")).contains("give a full version"));
}
