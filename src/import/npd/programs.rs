//! Converts calls of `log-counter` and `health-checker`, which ship with node-problem-detector, to built-in probes.

use std::collections::BTreeSet;

use serde_json::json;

use super::duration::{NOT_A_DURATION, seconds};
use super::log::{MAX_BUFFER_LINES, journal};
use super::pattern;
use super::plugin_call::PluginCall;
use super::pod::PodFile;
use crate::import::draft::{ChartValue, Draft, DraftProbe, unique_name};
use crate::import::ordered_map::OrderedMap;

const CONTAINERD: &str = "unix:///var/run/containerd/containerd.sock";

/// The command-line flags of a rule that the importer has not read yet.
struct Flags<'a>(Vec<(&'a str, &'a str)>);

impl<'a> Flags<'a> {
    fn parse(args: &[&'a str]) -> Self {
        let (mut flags, mut args) = (Vec::new(), args.iter().copied());
        while let Some(arg) = args.next() {
            flags.push(match arg.split_once('=') {
                Some(flag) => flag,
                None if matches!(arg, "--enable-repair" | "--logtostderr") || !arg.starts_with('-') => (arg, "true"),
                None => (arg, args.next().unwrap_or_default()),
            });
        }
        Self(flags)
    }

    fn take_all(&mut self, name: &str) -> Vec<&'a str> {
        self.0.extract_if(.., |(flag, _)| *flag == name).map(|(_, value)| value).collect()
    }

    fn take(&mut self, name: &str) -> Option<&'a str> {
        self.take_all(name).pop().filter(|value| !value.is_empty())
    }

    fn seconds(&mut self, name: &str) -> Result<Option<u32>, String> {
        self.take(name).map(|text| seconds(text).ok_or_else(|| format!("{name} {NOT_A_DURATION}"))).transpose()
    }

    fn note_unread(self, reason: &str, draft: &mut Draft) {
        for (flag, _) in self.0 {
            draft.note(format!("{flag} of rule {reason} is not carried over, for want of a counterpart"));
        }
    }
}

/// A program that ships in node-problem-detector's image.
#[derive(Clone, Copy)]
pub enum BundledProgram {
    LogCounter,
    HealthChecker,
}

impl BundledProgram {
    pub fn name(self) -> &'static str {
        match self {
            Self::LogCounter => "log-counter",
            Self::HealthChecker => "health-checker",
        }
    }

    pub fn by_name(name: &str) -> Option<Self> {
        [Self::LogCounter, Self::HealthChecker].into_iter().find(|program| program.name() == name)
    }

    /// Distributions install the programs under other names, but leave their flags alone. It takes two flags to tell,
    /// since `--pattern` or `--component` alone could belong to anything.
    pub fn by_flags(args: &[&str]) -> Option<Self> {
        let flags = Flags::parse(args);
        let has = |name: &str| flags.0.iter().any(|(flag, _)| *flag == name);
        if has("--journald-source") && has("--pattern") {
            return Some(Self::LogCounter);
        }
        let checker_flags = ["--enable-repair", "--cooldown-time", "--health-check-timeout", "--loopback-time"];
        (has("--component") && checker_flags.into_iter().any(has)).then_some(Self::HealthChecker)
    }

    /// The probes that do what the call did. An error is one that the program would report at every run.
    pub fn probes(self, call: PluginCall, draft: &mut Draft) -> Result<Vec<DraftProbe>, String> {
        match self {
            Self::LogCounter => log_counter(&call, draft).map(|probe| vec![probe]),
            Self::HealthChecker => health_checker(call, draft),
        }
    }
}

/// A `log` probe that fails on `count` matches within `window` seconds.
fn match_count_probe(
    call: &PluginCall,
    log: OrderedMap,
    count: &str,
    window: u32,
    draft: &mut Draft,
) -> Result<DraftProbe, String> {
    let count = count.parse().map_err(|_| format!("the count \"{count}\" must be a whole number"))?;
    let window = draft.clamp_setting("windowSeconds", window, 1, 30 * 86400);
    let log = log.with("minMatches", draft.clamp_setting("minMatches", count, 1, 1000)).with("windowSeconds", window);
    let fields = OrderedMap::default().with_map("log", log);
    Ok(DraftProbe { reason: call.reason.into(), fields, needs: &[] })
}

fn log_counter(call: &PluginCall, draft: &mut Draft) -> Result<DraftProbe, String> {
    let (mut flags, reason) = (Flags::parse(&call.args), call.reason);
    let mut required = |name| flags.take(name).ok_or_else(|| format!("log-counter needs {name}: add it"));
    let (source, go) = (required("--journald-source")?, required("--pattern")?);
    let revert = flags.take("--revert-pattern");
    if revert.is_some() {
        draft.note(format!(
            "--revert-pattern of rule {reason} is now clearPattern, which forgets all earlier matches and not just one"
        ));
    }
    let log = journal(flags.take("--log-path").unwrap_or_default(), source, call.pod, draft)
        .with("pattern", pattern::anchored(go, true))
        .with("clearPattern", revert.map(|go| pattern::anchored(go, true)))
        .with("bufferLines", go.contains("\\n").then_some(MAX_BUFFER_LINES));
    let window = flags.seconds("--lookback")?.unwrap_or(0);
    let probe = match_count_probe(call, log, flags.take("--count").unwrap_or("1"), window, draft);
    flags.note_unread(reason, draft);
    probe
}

fn health_checker(mut call: PluginCall, draft: &mut Draft) -> Result<Vec<DraftProbe>, String> {
    let (mut flags, reason) = (Flags::parse(&call.args), call.reason);
    let component = flags.take("--component").unwrap_or("kubelet");
    let service = flags.take("--systemd-service").or(flags.take("--service"));
    let service = service.unwrap_or(if component == "cri" { "containerd" } else { component });
    flags.take("--cooldown-time");
    if !matches!(flags.take("--enable-repair"), Some("false" | "False" | "FALSE" | "f" | "F" | "0")) {
        draft.note(repair_note(&call, service));
    }
    call.timeout = call.timeout.min(flags.seconds("--health-check-timeout")?.unwrap_or(10)).max(1);
    let http = |target| OrderedMap::default().with("httpGet", target).with("expect", "self.status == 200");
    let (fields, needs): (_, &[ChartValue]) = match component {
        "kubelet" => (http(json!({"path": "/healthz", "port": 10248})), &[]),
        "kube-proxy" => (http(json!({"path": "/livez", "port": 10256})), &[]),
        "docker" => (http(json!({"path": "/containers/json?limit=1", "socketPath": "/var/run/docker.sock"})), &[]),
        "cri" => {
            call.timeout = call.timeout.min(flags.seconds("--cri-timeout")?.unwrap_or(2)).max(1);
            let socket = flags.take("--cri-socket-path").unwrap_or(CONTAINERD).trim_start_matches("unix://");
            if !socket.starts_with('/') {
                return Err("--cri-socket-path must name a Unix socket".into());
            }
            let socket = match call.pod.map(|pod| pod.mounts.locate(socket)) {
                Some(PodFile::OnNode(on_node)) => on_node,
                _ => socket.to_owned(),
            };
            flags.take("--crictl-path");
            draft.note("the container runtime is asked for its status, and not by listing Pods with crictl".into());
            (OrderedMap::default().with("grpc", json!({"api": "CRI", "socketPath": socket})), &[])
        }
        _ => return Err("--component must be one of kubelet, kube-proxy, docker, cri".into()),
    };
    let mut probes = vec![call.probe(fields, needs)];
    let window = flags.seconds("--loopback-time")?.filter(|window| *window > 0);
    for entry in flags.take_all("--log-pattern").into_iter().flat_map(|list| list.split(',')) {
        let (count, basic) = entry.split_once(':').ok_or("--log-pattern must be COUNT:PATTERN")?;
        let span = if window.is_some() { "--loopback-time" } else { "the last hour" };
        draft.note(format!("--log-pattern counts over {span}, and does not start again when {service} restarts"));
        let log = OrderedMap::default()
            .with("source", "Journal")
            .with("units", [service])
            .with("pattern", pattern::from_grep(basic));
        probes.push(match_count_probe(&call, log, count, window.unwrap_or(3600), draft)?);
    }
    flags.note_unread(reason, draft);
    Ok(probes)
}

/// Gives the action that restarts `service`. It is left to the user to add, since an import must not disrupt nodes.
fn repair_note(call: &PluginCall, service: &str) -> String {
    let lost = "--enable-repair and --cooldown-time are not carried over";
    let Some(condition) = call.condition else {
        return format!("{lost}: a repair needs a condition to restart {service}, and rule {} sets none", call.reason);
    };
    let term = OrderedMap::default().with("type", condition).with("status", "True");
    let action = OrderedMap::default()
        .with("name", unique_name(&format!("restart {service}"), &mut BTreeSet::new()))
        .with_map("when", OrderedMap::default().with_list("anyOf", vec![term]))
        .with("repair", json!({"steps": [{"restartUnit": {"unit": service}}]}));
    format!(
        "{lost}: to restart {service}, add RestartUnit to the chart value agent.allowRepair, and give the policy a \
         nodeSelector and this action: {}",
        serde_json::to_string(&action).unwrap_or_default()
    )
}
