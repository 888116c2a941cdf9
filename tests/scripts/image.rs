use std::fs;
use std::process::Command;

use crate::{failure, stdout};
use support::prerequisites::require;

pub fn has_ca_roots() -> bool {
    require(!rustls_native_certs::load_native_certs().certs.is_empty(), "CA certificates")
}

fn image() -> Command {
    let mut command = Command::new("scripts/image");
    command.args(["--binary", env!("CARGO_BIN_EXE_nodepulse")]);
    command
}

#[test]
fn holds_the_binary_and_ca_roots_and_is_reproducible() {
    if !has_ca_roots() {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let [first, second] = ["first.tar", "second.tar"].map(|name| folder.path().join(name));
    for archive in [&first, &second] {
        assert_eq!(stdout(image().arg("--output").arg(archive)).trim(), archive.to_str().unwrap());
    }
    assert!(fs::read(&first).unwrap() == fs::read(&second).unwrap(), "the two archives differ");

    stdout(Command::new("tar").arg("-xf").arg(&first).current_dir(&folder));
    let manifest = fs::read_to_string(folder.path().join("manifest.json")).unwrap();
    assert!(manifest.contains(concat!("\"nodepulse:", env!("CARGO_PKG_VERSION"), "\"")), "{manifest}");
    let listing = stdout(Command::new("tar").args(["-tf", "layer.tar"]).current_dir(&folder));
    // The binary under test is linked dynamically, so its libraries come along.
    let files: Vec<_> = listing.lines().filter(|path| !path.ends_with('/') && !path.contains(".so")).collect();
    assert_eq!(files, ["./etc/ssl/certs/ca-certificates.crt", "./usr/bin/nodepulse"]);
}

#[test]
fn bad_arguments_are_refused() {
    if !has_ca_roots() {
        return;
    }
    assert!(failure(image().args(["--tag", "Upper\"case"])).contains("is not an image's name and tag"));
    assert!(failure(image().arg("--tag")).contains("usage"));
    assert!(failure(image().args(["--binary", "/no/such/file"])).contains("/no/such/file does not run"));
}
