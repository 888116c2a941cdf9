//! Validates the rules that a policy must meet beyond its schema. The API server cannot check them, so both roles do.

use http::HeaderValue;

use super::problem::{Problem, ProblemKind};
use super::window::{dates, time_zone};
use crate::api::probe::dns::{BAD_DNS_NAME, BAD_DNS_SERVER, DnsProbe, host_and_port, query_name};
use crate::api::probe::exec::ExecProbe;
use crate::api::probe::http_target::{HttpTarget, Scheme};
use crate::api::probe::process::ProcessProbe;
use crate::api::probe::sysfs::SysfsProbe;
use crate::api::{LabelSelector, PolicySpec, ProbeKind};
use crate::glob::{Exclusions, PathGlob};

/// What is wrong with the policy's actions.
pub fn action_problems(spec: &PolicySpec) -> Vec<Problem> {
    let mut problems = Vec::new();
    for (index, action) in spec.actions.iter().enumerate() {
        let path = format!("spec.actions[{index}]");
        // Such an action would be applied and released without end.
        let selectors = spec.node_selector.iter().chain(&action.node_selector);
        if let Some(key) = selectors.flat_map(LabelSelector::keys).find(|key| action.labels.contains_key(*key)) {
            let message = format!("sets {key}, which a nodeSelector of this policy reads: use another label");
            problems.push(Problem::new(&format!("{path}.labels"), message));
        }
        for (index, window) in action.maintenance_windows.iter().enumerate() {
            // A later release may know the zone, so this freezes the actions and leaves the conditions running.
            if let Some(Err(message)) = window.time_zone.as_deref().map(time_zone) {
                let path = format!("{path}.maintenanceWindows[{index}].timeZone");
                problems.push(Problem::of_kind(ProblemKind::UnknownValue, &path, message));
            }
            for (position, text) in window.except.iter().enumerate() {
                let path = format!("{path}.maintenanceWindows[{index}].except[{position}]");
                problems.extend(dates(text).err().map(|message| Problem::new(&path, message)));
            }
        }
        for (list, steps) in action.step_lists() {
            for (index, step) in steps.iter().enumerate() {
                let Some((kind, command)) = step.kind().zip(step.command()) else { continue };
                for problem in exec_problems(&command) {
                    let path = format!("{path}.{list}[{index}].{}.{}", kind.as_str(), problem.path);
                    problems.push(Problem::new(path.trim_end_matches('.'), problem.message));
                }
            }
        }
    }
    problems
}

/// What is wrong with a probe's settings, other than its regular expressions. Paths are relative to the field of its kind.
pub fn probe_problems(kind: &ProbeKind) -> Vec<Problem> {
    match kind {
        ProbeKind::Dns(dns) => dns_problems(dns),
        ProbeKind::Exec(exec) => exec_problems(exec),
        ProbeKind::File(file) => glob_problems(file.glob.as_deref(), "exclude", &file.exclude),
        ProbeKind::Filesystem(filesystem) => {
            filesystem.mounts.iter().flat_map(|mounts| glob_problems(None, "mounts.exclude", &mounts.exclude)).collect()
        }
        ProbeKind::Process(process) => process_problems(process),
        ProbeKind::Sysfs(sysfs) => sysfs_problems(sysfs),
        ProbeKind::HttpGet(http_get) => http_problems(&http_get.target),
        ProbeKind::Metric(metric) => http_problems(&metric.target),
        _ => Vec::new(),
    }
}

fn dns_problems(dns: &DnsProbe) -> Vec<Problem> {
    let expanded = |text: &str| text.replace("$(NODE_NAME)", "node").replace("$(NODE_IP)", "127.0.0.1");
    let bad_name = query_name(&expanded(&dns.name), dns.record_type).is_none();
    let bad_server = dns.server.as_ref().is_some_and(|server| host_and_port(&expanded(server)).is_none());
    let problems = [bad_name.then_some(("name", BAD_DNS_NAME)), bad_server.then_some(("server", BAD_DNS_SERVER))];
    problems.into_iter().flatten().map(|(field, message)| Problem::new(field, message)).collect()
}

fn exec_problems(exec: &ExecProbe) -> Vec<Problem> {
    let mut problems = Vec::new();
    if exec.command.first().is_none_or(String::is_empty) {
        problems.push(Problem::new("command[0]", "is empty: name a program"));
    }
    if exec.command.iter().chain(exec.env.iter().map(|variable| &variable.value)).any(|text| text.contains('\0')) {
        problems.push(Problem::new("", "has a NUL character in command or env: remove it"));
    }
    problems
}

fn glob_problems(glob: Option<&str>, exclude_field: &str, exclude: &[String]) -> Vec<Problem> {
    let of_glob = glob.and_then(|glob| PathGlob::check(glob).err()).map(|message| Problem::new("glob", message));
    let of_exclude = exclude.iter().enumerate().filter_map(|(index, pattern)| {
        Some(Problem::new(&format!("{exclude_field}[{index}]"), Exclusions::check(pattern).err()?))
    });
    of_glob.into_iter().chain(of_exclude).collect()
}

fn sysfs_problems(sysfs: &SysfsProbe) -> Vec<Problem> {
    let mut problems = glob_problems(Some(&sysfs.glob), "exclude", &sysfs.exclude);
    for (index, attribute) in sysfs.attributes.iter().enumerate() {
        if attribute.contains(['*', '?', '[', '{']) {
            let message = "has a wildcard, but names one file: list each file, or move the wildcard into glob";
            problems.push(Problem::new(&format!("attributes[{index}]"), message));
        }
    }
    problems
}

fn process_problems(process: &ProcessProbe) -> Vec<Problem> {
    let of_name = process.name.as_ref().filter(|name| name.starts_with('/'));
    of_name
        .map(|_| Problem::new("name", "is a path: leave out the folder, or use commandPattern"))
        .into_iter()
        .collect()
}

fn credential_problems(target: &HttpTarget) -> Vec<Problem> {
    let has_header = target.http_headers.iter().any(|header| header.name.eq_ignore_ascii_case("authorization"));
    let tokens = [target.service_account_token, target.bearer_token_file.is_some(), has_header];
    let rules = [
        (
            tokens.into_iter().filter(|is_set| *is_set).count() > 1,
            "",
            "has more than one token: keep one of serviceAccountToken, bearerTokenFile and the Authorization header",
        ),
        (
            target.tls.as_ref().is_some_and(|tls| tls.key_file.is_some() && tls.cert_file.is_none()),
            "tls.keyFile",
            "has no certificate to go with it: set certFile",
        ),
        (
            target.has_credentials() && target.endpoint.pods.as_ref().is_some_and(|pods| pods.namespace.is_none()),
            "pods",
            "would send the credentials to a Pod that any tenant can make: set namespace",
        ),
    ];
    rules.into_iter().filter(|rule| rule.0).map(|(_, field, message)| Problem::new(field, message)).collect()
}

fn http_problems(target: &HttpTarget) -> Vec<Problem> {
    let mut problems = credential_problems(target);
    if target.uri().is_none() {
        problems.push(Problem::new("path", "is not a valid URL path: percent-encode spaces and special characters"));
    }
    if target.tls.is_some() && target.scheme != Some(Scheme::Https) {
        problems.push(Problem::new("tls", "has no effect on plain HTTP: set scheme: HTTPS"));
    }
    for (index, header) in target.http_headers.iter().enumerate() {
        if HeaderValue::from_str(&header.value).is_err() {
            let path = format!("httpHeaders[{index}].value");
            problems.push(Problem::new(&path, "holds a line break or a control character: remove it"));
        }
    }
    problems
}
