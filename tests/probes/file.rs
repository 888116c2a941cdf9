use std::os::unix::fs::symlink;
use std::time::{Duration, SystemTime};

use rustix::fs::{CWD, FileType, Mode, mknodat};
use serde_json::json;

use support::check::{Probed, probe, probe_on};
use support::process::Machine;

fn expecting(machine: &Machine, path: &str, expect: &str) -> Probed {
    probe_on(machine, json!({"file": {"path": path}, "expect": expect}))
}

#[test]
fn passes_by_default_when_it_exists() {
    let machine = Machine::new();
    let default = || probe_on(&machine, json!({"file": {"path": "/flag"}}));
    default().is("Fail", "/flag does not exist");
    expecting(&machine, "/flag", "self.number > 1").is("Error", "/flag does not exist");
    machine.write("flag", "");
    default().passes();
}

#[test]
fn a_path_that_was_meant_to_be_expanded_gives_no_verdict() {
    let machine = Machine::new();
    machine.write("crash/a[1]", "");
    expecting(&machine, "/crash/*", "!self.exists").is("Error", "use glob instead of path");
    expecting(&machine, "/crash/$(NODE_NAME)", "!self.exists").is("Error", "has $(NODE_NAME)");
    probe_on(&machine, json!({"grpc": {"socketPath": "/run/*.sock"}})).is("Error", "name one path");
    expecting(&machine, "/crash/a[1]", "self.exists").passes();
}

#[test]
fn expressions_see_the_content_and_messages_do_not() {
    let machine = Machine::new();
    machine.write("number", "4250\n");
    machine.write("json", "\u{feff}{\"n\": 1}");
    machine.write("text", "secret");
    machine.write("large", vec![b'x'; 300 * 1024]);
    let an_hour_ago = SystemTime::now() - Duration::from_secs(3600);
    std::fs::File::open(machine.path("text")).unwrap().set_modified(an_hour_ago).unwrap();
    expecting(&machine, "/number", "self.number / 100 == 42.5 && self.bytes == 5 && self.kind == 'File'").passes();
    expecting(&machine, "/json", "self.json.n + 1 == 2").passes();
    expecting(&machine, "/text", "self.ageSeconds >= 3600 && self.ageSeconds < 4000 && !has(self.number)").passes();
    expecting(&machine, "/large", "self.truncated && size(self.content) == 256 * 1024 && self.bytes == 300 * 1024")
        .passes();
    expecting(&machine, "/", "self.kind == 'Directory'").passes();
    for (expect, result) in
        [("self.content == ''", "Fail"), ("self.number > 1", "Error"), ("int(self.content) > 1", "Error")]
    {
        let probed = expecting(&machine, "/text", expect);
        assert!(probed.result == result && !probed.message.contains("secret"), "{probed:?}");
    }
}

#[test]
fn reads_a_certificates_expiry_beside_its_key() {
    let mut params = rcgen::CertificateParams::default();
    params.not_after = rcgen::date_time_ymd(2020, 1, 1);
    let (key, machine) = (rcgen::KeyPair::generate().unwrap(), Machine::new());
    let certificate = params.self_signed(&key).unwrap();
    machine.write("both.pem", key.serialize_pem() + &certificate.pem());
    machine.write("cert.der", certificate.der());
    machine.write("key.pem", key.serialize_pem());
    let expect = format!(
        "math.abs(self.certificateExpiresInSeconds - {}) < 600",
        1_577_836_800 - chrono::Utc::now().timestamp()
    );
    expecting(&machine, "/both.pem", &expect).passes();
    expecting(&machine, "/cert.der", &expect).passes();
    expecting(&machine, "/key.pem", &expect).is("Error", "holds no certificate");
}

#[test]
fn symlinks_stay_inside_the_host_root() {
    let machine = Machine::new();
    machine.write("real/file", "inside");
    symlink("/real", machine.path("absolute")).unwrap();
    symlink("/etc/passwd", machine.path("outside")).unwrap();
    expecting(&machine, "/absolute/file", "self.content == 'inside'").passes();
    expecting(&machine, "/outside", "!self.exists").passes();
}

#[test]
fn a_fifo_or_a_device_is_never_opened() {
    let machine = Machine::new();
    mknodat(CWD, machine.path("fifo"), FileType::Fifo, Mode::RWXU, 0).unwrap();
    expecting(&machine, "/fifo", "self.kind == 'Fifo' && !has(self.content)").passes();
    probe(json!({"file": {"path": "/dev/zero"}, "expect": "self.content == ''"})).is("Error", "not a regular file");
}
