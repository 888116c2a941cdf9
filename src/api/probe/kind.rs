//! The list of probe kinds, and the part of the CRD's schema that follows from it.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::cloud_notice::{CloudNoticeObservation, CloudNoticeProbe};
use super::dns::{DnsObservation, DnsProbe};
use super::endpoint::Endpoint;
use super::exec::{ExecObservation, ExecProbe};
use super::file::{FileObservation, FileProbe};
use super::filesystem::{FilesystemObservation, FilesystemProbe};
use super::grpc::{GrpcObservation, GrpcProbe};
use super::http_get::{HttpGetObservation, HttpGetProbe};
use super::http_target::HttpTarget;
use super::log::{LogObservation, LogProbe};
use super::metric::{MetricObservation, MetricProbe};
use super::node::{NodeObservation, NodeProbe};
use super::peers::{PeersObservation, PeersProbe};
use super::pod::{PodObservation, PodProbe};
use super::process::{ProcessObservation, ProcessProbe};
use super::sysfs::{SysfsObservation, SysfsProbe};
use super::system::{SystemObservation, SystemProbe};
use super::systemd::{SystemdObservation, SystemdProbe};
use super::tcp_socket::{TcpSocketObservation, TcpSocketProbe};
use crate::api::schema::{rule, schema_of};

macro_rules! probe_kinds {
    ($($name:literal => $variant:ident($settings:ty) observes $observation:ty,)*) => {
        /// What a probe looks at, with the settings of that kind.
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        pub enum ProbeKind {
            $(#[serde(rename = $name)] $variant($settings),)*
            /// Stands in for a probe that this release cannot read or run, and says why. It is no part of the API.
            #[serde(skip_deserializing)]
            Unreadable(String),
        }

        /// The field of a probe that selects each kind, in alphabetical order.
        pub const PROBE_KINDS: &[&str] = &[$($name,)*];

        impl ProbeKind {
            /// The field of a probe that selects this kind. Empty for one that cannot be read.
            pub fn name(&self) -> &'static str {
                match self {
                    $(Self::$variant(_) => $name,)*
                    Self::Unreadable(_) => "",
                }
            }
        }

        fn settings_schemas(generator: &mut SchemaGenerator) -> Map<String, Value> {
            Map::from_iter([$(($name.to_owned(), generator.subschema_for::<$settings>().to_value()),)*])
        }

        /// The schema of each kind's observation, by the name of the kind.
        #[cfg_attr(not(test), expect(dead_code, reason = "only the generator calls it"))]
        pub fn derived_observations() -> Value {
            Value::from_iter([$(($name, schema_of::<$observation>()),)*])
        }
    };
}

probe_kinds! {
    "cloudNotice" => CloudNotice(CloudNoticeProbe) observes CloudNoticeObservation,
    "dns" => Dns(DnsProbe) observes DnsObservation,
    "exec" => Exec(ExecProbe) observes ExecObservation,
    "file" => File(FileProbe) observes FileObservation,
    "filesystem" => Filesystem(FilesystemProbe) observes FilesystemObservation,
    "grpc" => Grpc(GrpcProbe) observes GrpcObservation,
    "httpGet" => HttpGet(HttpGetProbe) observes HttpGetObservation,
    "log" => Log(LogProbe) observes LogObservation,
    "metric" => Metric(MetricProbe) observes MetricObservation,
    "node" => Node(NodeProbe) observes NodeObservation,
    "peers" => Peers(PeersProbe) observes PeersObservation,
    "pod" => Pod(PodProbe) observes PodObservation,
    "process" => Process(ProcessProbe) observes ProcessObservation,
    "sysfs" => Sysfs(SysfsProbe) observes SysfsObservation,
    "system" => System(SystemProbe) observes SystemObservation,
    "systemd" => Systemd(SystemdProbe) observes SystemdObservation,
    "tcpSocket" => TcpSocket(TcpSocketProbe) observes TcpSocketObservation,
}

/// The kinds that have no default verdict.
const NEED_EXPECT: [&str; 4] = ["metric", "node", "sysfs", "system"];

/// The kinds that can have many targets, each with the field of its settings that finds them.
pub const TARGET_FIELDS: [(&str, &str); 7] = [
    ("file", "glob"),
    ("filesystem", "mounts"),
    ("grpc", "pods"),
    ("httpGet", "pods"),
    ("metric", "pods"),
    ("sysfs", "glob"),
    ("tcpSocket", "pods"),
];

impl ProbeKind {
    /// Where a network probe connects to.
    pub fn endpoint(&self) -> Option<&Endpoint> {
        match self {
            Self::Grpc(GrpcProbe { endpoint, .. }) | Self::TcpSocket(TcpSocketProbe { endpoint }) => Some(endpoint),
            Self::HttpGet(HttpGetProbe { target }) | Self::Metric(MetricProbe { target, .. }) => Some(&target.endpoint),
            _ => None,
        }
    }

    pub fn has_many_targets(&self) -> bool {
        match self {
            Self::File(settings) => settings.glob.is_some(),
            Self::Filesystem(settings) => settings.mounts.is_some(),
            Self::Sysfs(_) => true,
            _ => self.endpoint().is_some_and(|endpoint| endpoint.pods.is_some()),
        }
    }

    /// The same probe for one of its Pods, which is at `host`.
    pub fn at_host(&self, host: &str) -> Self {
        let mut kind = self.clone();
        if let Self::Grpc(GrpcProbe { endpoint, .. })
        | Self::TcpSocket(TcpSocketProbe { endpoint })
        | Self::HttpGet(HttpGetProbe { target: HttpTarget { endpoint, .. } })
        | Self::Metric(MetricProbe { target: HttpTarget { endpoint, .. }, .. }) = &mut kind
        {
            (endpoint.pods, endpoint.host) = (None, Some(host.to_owned()));
        }
        kind
    }
}

/// One optional field for each kind, and a CEL rule that exactly one is set. The derived schema would say the same
/// with `oneOf`, whose errors tell a policy's author neither the cause nor the remedy.
impl JsonSchema for ProbeKind {
    fn schema_name() -> Cow<'static, str> {
        "ProbeKind".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "object", "properties": settings_schemas(generator), "x-kubernetes-validations": rules()})
    }
}

/// The rules that relate a probe's kind to its other fields.
fn rules() -> Vec<Value> {
    let log_has_no_schedule = rule(
        "!has(self.log) || !(has(self.expect) || has(self.periodSeconds) || has(self.failureThreshold) \
         || has(self.successThreshold))",
        "a log probe reacts to each line: remove expect, periodSeconds, failureThreshold and successThreshold, and \
         use minMatches and windowSeconds",
    );
    let need_expect = NEED_EXPECT.map(|name| {
        rule(
            &format!("!has(self.{name}) || has(self.expect)"),
            &format!("a {name} probe has no default verdict: add an expect expression"),
        )
    });
    let present: Vec<_> = PROBE_KINDS.iter().map(|name| format!("has(self.{name})")).collect();
    let exactly_one = rule(
        &format!("[{}].exists_one(set, set)", present.join(", ")),
        &format!(
            "a probe needs exactly one kind: set one of {}, and make a second probe for another",
            PROBE_KINDS.join(", ")
        ),
    );
    let has_targets = TARGET_FIELDS.map(|(kind, field)| format!("(has(self.{kind}) && has(self.{kind}.{field}))"));
    let needs_targets = rule(
        &format!(
            "!(has(self.where) || has(self.minTargets) || has(self.maxFailingTargets)) || {}",
            has_targets.join(" || ")
        ),
        "where, minTargets and maxFailingTargets are for a probe with many targets: remove them, or use glob, mounts \
         or pods",
    );
    [log_has_no_schedule].into_iter().chain(need_expect).chain([exactly_one, needs_targets]).collect()
}
