//! A machine with only basic utilities on its PATH, and a mirror of release downloads on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs, thread};

use tempfile::TempDir;

use crate::stdout;
use support::check::run;
use support::prerequisites::has_program;

pub const ARCH: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
const UTILITIES: &str = "awk bash chmod cp curl cut dirname flock grep gzip id ln mkdir mktemp mv realpath rm sed \
    sha256sum sort tar uname wc xargs";

pub struct BareMachine {
    root: TempDir,
    mirror_url: String,
}

impl BareMachine {
    /// `None` if the test is skipped.
    pub fn new() -> Option<Self> {
        if !UTILITIES.split(' ').all(has_program) {
            return None;
        }
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("bin")).unwrap();
        let path = env::var_os("PATH").unwrap();
        for utility in UTILITIES.split(' ') {
            let mut places = env::split_paths(&path).map(|folder| folder.join(utility));
            symlink(places.find(|path| path.exists()).unwrap(), root.path().join("bin").join(utility)).unwrap();
        }
        let mirror_url = serve(root.path().join("mirror"));
        Some(Self { root, mirror_url })
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.root.path().join(relative)
    }

    pub fn shell(&self, script: &str) {
        stdout(Command::new("bash").args(["-euc", script]).current_dir(&self.root));
    }

    /// A shell script. Another process writes it, so that no thread of this one holds it open for writing.
    pub fn program(&self, path: &str, script: &str) {
        run(Command::new("install").args(["-D", "/dev/stdin"]).arg(self.path(path)), format!("#!/bin/sh\n{script}\n"))
            .succeeded();
    }

    /// A program that prints `says`.
    pub fn fake(&self, path: &str, says: &str) {
        self.program(path, &format!("echo {says}"));
    }

    pub fn publish_kubernetes(&self, program: &str, version: &str) -> String {
        let file = format!("mirror/release/v{version}/bin/linux/{ARCH}/{program}");
        self.fake(&file, &format!("Kubernetes v{version}"));
        self.shell(&format!("sha256sum {file} | head -c 64 >{file}.sha256"));
        file
    }

    pub fn publish_archive(&self, folder: &str, archive: &str, member: &str, sums: &str, says: &str) {
        self.fake(member, says);
        self.shell(&format!(
            "mkdir -p mirror/{folder} && tar -czf mirror/{folder}/{archive} {member} && cd mirror/{folder}
             echo '0000  another-platform.tar.gz' >{sums} && sha256sum {archive} >>{sums}"
        ));
    }

    pub fn tools(&self, names: &[&str]) -> Command {
        let mut command = self.command("scripts/tools");
        command.args(names);
        command
    }

    pub fn command(&self, script: &str) -> Command {
        let mut command = Command::new(script);
        command.env_clear().env("PATH", self.path("bin")).env("TOOLS_DIR", self.path("tools"));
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
