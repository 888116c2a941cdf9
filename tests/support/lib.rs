//! What the tests share: real servers, the real binary, and waiting for a state.

#![allow(clippy::unwrap_used, clippy::panic, clippy::missing_panics_doc, reason = "a failed helper fails its test")]
#![allow(
    missing_docs,
    clippy::missing_errors_doc,
    clippy::must_use_candidate,
    clippy::return_self_not_must_use,
    clippy::new_without_default,
    reason = "it is not a published library"
)]

pub mod admission;
pub mod check;
pub mod cluster;
pub mod container;
pub mod control_plane;
pub mod hardware;
pub mod http;
mod json;
pub mod logs;
pub mod metadata;
pub mod mock_node;
pub mod pod_network;
pub mod pods;
pub mod prerequisites;
pub mod process;
pub mod proxy;
pub mod relay;
pub mod repairs;
pub mod systemd;
pub mod tools;

use std::fmt::Debug;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

pub use json::{condition_of, items, version_of};

/// Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// The path of nodepulse, as Cargo gives it to a test that it runs.
pub fn binary() -> &'static str {
    static PATH: LazyLock<String> = LazyLock::new(|| std::env::var("CARGO_BIN_EXE_nodepulse").unwrap());
    &PATH
}

/// A path in the repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap().join(path)
}

/// Looks until what it sees is accepted, and returns that.
#[track_caller]
pub fn wait_for<T: Debug>(mut look: impl FnMut() -> T, accept: impl Fn(&T) -> bool) -> T {
    let started = Instant::now();
    loop {
        let seen = look();
        if accept(&seen) {
            return seen;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting; last saw {seen:#?}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

#[track_caller]
pub fn wait_until(holds: impl FnMut() -> bool) {
    wait_for(holds, |held| *held);
}

#[track_caller]
pub fn wait_eq<T: Debug + PartialEq<E>, E>(look: impl FnMut() -> T, expected: E) {
    wait_for(look, move |seen| *seen == expected);
}

#[track_caller]
pub fn assert_contains(text: impl AsRef<str>, part: &str) {
    assert!(text.as_ref().contains(part), "{part:?} is not in:\n{}", text.as_ref());
}

/// `base` with the fields of `fields` put in, recursively.
pub fn merged(mut base: Value, fields: Value) -> Value {
    let (true, Value::Object(fields)) = (base.is_object(), &fields) else { return fields };
    for (name, value) in fields {
        base[name] = merged(base[name].take(), value.clone());
    }
    base
}

pub fn policy(name: &str, spec: Value) -> Value {
    merged(
        json!({"apiVersion": "nodepulse.io/v1alpha1", "kind": "NodeConditionPolicy", "metadata": {"name": name}}),
        Value::from_iter([("spec", spec)]),
    )
}

/// A fast policy whose condition `type_` is True while the file `/TYPE` exists in an agent's host root.
pub fn flag_policy(name: &str, type_: &str, fields: Value) -> Value {
    let spec = json!({
        "heartbeatSeconds": 1,
        "staleAfterSeconds": 3600,
        "probes": [flag_probe("flag", type_)],
        "conditions": [{"type": type_, "trueWhen": "Failing", "probes": ["flag"]}],
    });
    policy(name, merged(spec, fields))
}

pub fn flag_probe(name: &str, file: &str) -> Value {
    json!({
        "name": name, "file": {"path": format!("/{file}")}, "expect": "!self.exists",
        "periodSeconds": 1, "timeoutSeconds": 30, "failureThreshold": 1,
    })
}

/// "True/Reason", or "none".
pub fn state_of(condition: &Value) -> String {
    condition["status"]
        .as_str()
        .map_or("none".into(), |status| format!("{status}/{}", condition["reason"].as_str().unwrap_or("")))
}
