//! Runs a probe on what a test of its policy gives, in place of the host. The kinds' own rules make the observation.

use std::io;
use std::time::Instant;

use serde::Deserialize;
use serde_json::Value;

use crate::api::ProbeKind;
use crate::api::probe::cloud_notice::{CloudNotice, NoticeKind};
use crate::policy::Probe;
use crate::probe::content::Content;
use crate::probe::error::ProbeError;
use crate::probe::increase::IncreaseWindow;
use crate::probe::kinds::{
    cloud_notice, dns, exec, filesystem, grpc, http_get, node, peers, pod, process, sysfs, systemd,
};
use crate::probe::memory::RunMemory;
use crate::probe::observation::{Findings, Observation, Target};

/// The fields of an observation, which fit the schema of its kind, or why a run has none.
pub type GivenResult = Result<Value, ProbeError>;

#[derive(Debug)]
pub enum GivenFindings {
    Single(GivenResult),
    Many(Vec<(String, GivenResult)>),
}

/// Holds what a probe keeps from one run to the next.
#[derive(Default)]
pub struct GivenProber(sysfs::SysfsHistory);

impl GivenProber {
    pub fn observe(&mut self, probe: &Probe, given: &GivenFindings, now: Instant) -> Findings {
        let observe = |result: &GivenResult| observation(probe, &result.clone()?);
        let targets = match given {
            GivenFindings::Single(result) => return Findings::Single(observe(result)),
            GivenFindings::Many(targets) => targets.iter(),
        };
        let mut targets: Vec<_> = targets
            .map(|(name, result)| Target { name: name.clone(), result: observe(result), is_unlisted: false })
            .collect();
        if let ProbeKind::Sysfs(settings) = &probe.spec.kind {
            let window = probe.reads("increase").then(|| IncreaseWindow::ending_at(now, settings.window_seconds));
            sysfs::complete(settings, &mut targets, window, &mut self.0);
        }
        Findings::Many(targets)
    }
}

/// What a `node` probe finds on this Node.
pub fn observe_node(probe: &Probe, object: &Value) -> Findings {
    let mut result = node::describe(object, &[], |field| probe.reads(field)).into_json();
    if let Ok(observation) = &mut result {
        observation.complete(None, std::time::Duration::ZERO);
    }
    Findings::Single(result)
}

/// Whether a later run may find something else in the same given values, as when a counter's growth leaves its window.
pub fn changes_with_time(probe: &Probe, findings: &Findings) -> bool {
    let has_grown = |observation: &Observation| {
        observation.fields["increase"].as_object().is_some_and(|all| all.values().any(|growth| *growth != 0.0))
    };
    matches!(probe.spec.kind, ProbeKind::Sysfs(_)) && findings.observations().any(has_grown)
}

fn observation(probe: &Probe, fields: &Value) -> Result<Observation, ProbeError> {
    let target = fields["target"].as_str().map(|target| format!("{target}: ")).unwrap_or_default();
    let summary = format!("{target}observed {}", without_defaults(fields));
    let (exit_code, output) =
        (fields["exitCode"].as_i64().unwrap_or(0), |name: &str| fields[name].as_str().unwrap_or_default());
    let complaint = exec::missing_program(exit_code, output("stdout"), output("stderr"));
    let mut observation = match &probe.spec.kind {
        ProbeKind::CloudNotice(settings) => cloud_notice::describe(settings, vec![Ok(notices(fields))])?.into_json()?,
        ProbeKind::Sysfs(settings) => {
            let text = |attribute: &str| fields["text"][attribute].as_str().map(|text| text.trim().to_owned());
            let read = |attribute: &str| text(attribute).ok_or_else(|| io::Error::from(rustix::io::Errno::NOENT));
            sysfs::describe(&settings.attributes, &read).into_json()?
        }
        ProbeKind::Exec(settings) if exec::cannot_tell(settings, probe, exit_code, complaint) => {
            return Err(ProbeError::CannotObserve(summary));
        }
        ProbeKind::HttpGet(settings) if http_get::cannot_tell(settings, fields["status"].as_i64().unwrap_or(0)) => {
            return Err(ProbeError::CannotObserve(summary));
        }
        kind => Observation { passes: passes(kind, fields), fields: fields.clone(), summary, absent: Vec::new() },
    };
    for shared in ["durationSeconds", "target"].into_iter().filter(|name| !fields[name].is_null()) {
        observation.fields[shared] = fields[shared].clone();
    }
    let text = ["content", "body", "stdout"].into_iter().find_map(|name| fields[name].as_str());
    if let Some(text) = text.filter(|_| probe.reads("json") && fields["json"].is_null()) {
        let mut content = Content::new(RunMemory::default());
        content.push(text.as_bytes())?;
        content.add_json("the text", &mut observation);
    }
    Ok(observation)
}

/// The result of a probe that has no `expect`. The kinds that are not listed pass whenever they have an observation.
fn passes(kind: &ProbeKind, fields: &Value) -> bool {
    let number = |name: &str| fields[name].as_i64().unwrap_or_default();
    let text = |name: &str| fields[name].as_str().unwrap_or_default();
    match kind {
        ProbeKind::Dns(_) => dns::passes(text("responseCode"), fields["answers"].as_array().map_or(0, Vec::len)),
        ProbeKind::Exec(_) => exec::passes(number("exitCode")),
        ProbeKind::File(_) => fields["exists"] == true,
        ProbeKind::Filesystem(_) => filesystem::passes(fields["readOnly"] == true, fields["writable"].as_bool()),
        ProbeKind::Grpc(_) => grpc::passes(text("status")),
        ProbeKind::HttpGet(_) => http_get::passes(number("status")),
        ProbeKind::Peers(_) => peers::passes(fields["cutOff"] == true, fields["losesLargePackets"] == true),
        ProbeKind::Pod(_) => pod::passes(number("ready")),
        ProbeKind::Process(_) => process::passes(number("count")),
        ProbeKind::Systemd(_) => systemd::passes(text("activeState")),
        _ => true,
    }
}

fn notices(fields: &Value) -> Vec<CloudNotice> {
    let notice = |given: &Value| {
        let (kind, in_seconds) = (NoticeKind::deserialize(&given["kind"]).ok()?, given["inSeconds"].as_u64()?);
        Some(CloudNotice { kind, code: given["code"].as_str()?.into(), in_seconds })
    };
    fields["notices"].as_array().into_iter().flatten().filter_map(notice).collect()
}

/// Leaves the empty values out, since most of them were filled in and would bury those that the test gave.
fn without_defaults(fields: &Value) -> Value {
    let is_empty =
        |value: &Value| *value == "" || *value == 0 || value.as_object().is_some_and(serde_json::Map::is_empty);
    let fields = fields.as_object().into_iter().flatten().filter(|(name, value)| *name != "target" && !is_empty(value));
    fields
        .map(|(name, value)| (name, if value.is_object() { without_defaults(value) } else { value.clone() }))
        .collect()
}
