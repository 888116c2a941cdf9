//! The fuzz targets, one for each of nodepulse's parsers. This module is compiled only in tests and by `scripts/fuzz`.
//!
//! Besides not panicking, each target checks a property of its parser, and returns whether the parser accepted the
//! input.

#![allow(missing_docs, clippy::unwrap_used, reason = "a panic is a finding")]

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use serde::Deserialize;
use serde_json::json;

use crate::action::repair::RepairCache;
use crate::action::repair::history::has_expired;
use crate::action::{
    self, Dispatcher, Limits, NodeHistory, NodeState, Nodes, PlanInput, Planner, PolicyHistory, WriteSlots,
};
use crate::api::{Amount, StoredRepair};
use crate::cel::{CostBudget, Expression, ResultType};
use crate::condition::orphans::without_orphans;
use crate::condition::ownership::owners;
use crate::condition::stale::{self, HeartbeatTimers};
use crate::policy::{Policies, compile};
use crate::snapshot::{
    ACTIONS_ANNOTATION, CONDITIONS_ANNOTATION, HOLD_ANNOTATION, HoldRecord, NodeSnapshot, PeerRecord,
    REPAIR_ANNOTATION, RUN_ANNOTATION, SILENCES_ANNOTATION, Stored,
};
use crate::time::Timestamp;
use crate::{cli, probe};

pub struct FuzzTarget {
    pub name: &'static str,
    pub run: fn(&[u8]) -> bool,
    /// Valid inputs to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

fn texts(seeds: &[&str]) -> Vec<Vec<u8>> {
    seeds.iter().map(|seed| seed.as_bytes().to_vec()).collect()
}

pub static TARGETS: [FuzzTarget; 12] = [
    FuzzTarget {
        name: "kernel",
        run: probe::log::fuzz::kernel,
        seeds: || texts(&["6,1,5,-;one \\x5c\n SUBSYSTEM=pci\n3,7,9,c,caller=T1;two\\x0alines\n"]),
    },
    FuzzTarget { name: "journal", run: probe::log::fuzz::journal, seeds: || vec![probe::log::fuzz::small_journal()] },
    FuzzTarget {
        name: "metrics",
        run: probe::fuzz_exposition,
        seeds: || {
            texts(&[
                "# TYPE up gauge\nup{a=\"b,}\\\"\\n\",c=\"d\"} 1e3 17 # {id=\"1\"} 2\n{\"up\",\"e.f\"=\"g\"} +Inf\nup NaN\n# EOF\n",
            ])
        },
    },
    FuzzTarget {
        name: "notices",
        run: probe::fuzz_notices,
        seeds: || {
            texts(&[
                r#"{"action":"stop","time":"2026-01-01T00:02:00Z"}"#,
                r#"[{"Code":"system-reboot","State":"active","NotBefore":"1 Jan 2026 09:00:43 GMT"}]"#,
                r#"{"Events":[{"EventType":"Freeze","Resources":["vm"],"NotBefore":"Thu, 01 Jan 2026 09:00:43 GMT"}]}"#,
            ])
        },
    },
    FuzzTarget {
        name: "annotations",
        run: annotations,
        seeds: || {
            texts(&[
                r#"{"version":1,"nodeUID":"u","bootID":"b","kubeletBootID":"k","policies":{"p":{"uid":"","generation":1,"types":["C","Theirs","Ready"]}}}"#,
                r#"{"version":1,"nodeUID":"u","policies":{"p":{"act":{"since":"s","reason":"r","effects":[{"kind":"Taint","key":"t:NoSchedule"},{"kind":"Cordon"}],"skipped":[{"kind":"Label","key":"l","value":"v"}],"lifted":[{"kind":"ExtendedResource","key":"x/y"}],"cleared":true,"ack":"1","drain":{"state":"TimedOut","message":"m"}}}},"removedTaints":{"q":{"a":{"key":"k","time":"t","reason":"r","bootID":"b"}}}}"#,
                r#"{"version":1,"nodeUID":"u","allowed":["Reboot"],"answer":{"repairUID":"r","attempt":2,"kind":"reboot","bootID":"b","result":"Failed","output":"o"}}"#,
                r#"{"version":1,"silences":[{"policy":"p","type":"C","until":"2030-01-01T00:00:00Z","reason":"r","release":true}]}"#,
                r#"{"version":1,"reason":"r","since":"2026-01-01T00:00:00Z","until":"2026-01-01T02:00:00Z","evictUnmanaged":true}"#,
                r#"{"version":1,"nodeUID":"u","policy":"p","action":"fix","request":{"time":"t","ignoreWindows":true},"until":"2026-01-02T00:00:00Z"}"#,
                r#"{"version":1,"podUID":"u","own":{"node":"a","hostIP":"192.0.2.1","podIPs":["fd00::1"]},"peers":[{"node":"b","zone":"z","hostIP":"192.0.2.2","podIPs":["10.0.0.2"]}]}"#,
            ])
        },
    },
    FuzzTarget {
        name: "repair",
        run: repair,
        seeds: || {
            texts(&[
                r#"{"metadata":{"name":"r","uid":"i","creationTimestamp":"1970-01-01T00:00:00Z"},"spec":{"nodeName":"n","nodeUID":"u","policyName":"p","actionName":"fix","steps":[{"drain":{}},{"pod":{"template":"t"},"required":true},{"reboot":{},"timeoutSeconds":60}],"verify":[{"exec":{"command":["a"]}}],"finally":[{"exec":{"command":["a"]}}],"request":{"time":"t"}},"status":{"number":1,"phase":"Failed","reason":"NotCured","waitsForAck":true,"firstStep":1,"completionTime":"1970-01-01T00:01:00Z","nodeDeletionTime":"1970-01-01T00:01:00Z","attempts":[{"step":3,"kind":"reboot","startTime":"1970-01-01T00:00:00Z","endTime":"1970-01-01T00:00:09Z","result":"Completed"},{"step":1,"purpose":"Finally","kind":"exec","startTime":"1970-01-01T00:00:10Z"}]}}"#,
            ])
        },
    },
    FuzzTarget {
        name: "witness",
        run: crate::peers::witness::fuzz,
        seeds: || {
            texts(&[concat!(
                r#"{"id":7,"asker":"10.0.0.2","witness":"10.0.0.1"}"#,
                "                                                  "
            )])
        },
    },
    FuzzTarget {
        name: "import",
        run: cli::fuzz::import,
        seeds: || {
            texts(&[
                r#"{"plugin":"filelog","source":"s","logPath":"/l","lookback":"1h5m","bufferSize":3,"skipList":["a["],"pluginConfig":{"message":"k: (.*)"},"conditions":[{"type":"C","reason":"R","message":"m"}],"rules":[{"type":"permanent","condition":"C","reason":"F","pattern":"(?i)a.\\Q[\\E\\d{1,2}[[:alpha:]\\pL]\\n(?P<n>b)|\\z","patternGeneratedMessageSuffix":"s"}]}"#,
                r#"{"plugin":"custom","source":"s","pluginConfig":{"invoke_interval":"1.5s","timeout":"3s"},"conditions":[{"type":"C","reason":"R"}],"rules":[{"type":"permanent","condition":"C","reason":"A","path":"/log-counter","args":["--journald-source=k","--lookback=20m","--count","2","--pattern=x","--revert-pattern=y"]},{"type":"temporary","reason":"B","path":"/health-checker","args":["--component=kubelet","--log-pattern=2:z","--enable-repair"]},{"type":"temporary","reason":"C","path":"/a.sh","timeout":"1m"}]}"#,
                r##"{"kind":"DaemonSet","spec":{"template":{"spec":{"nodeSelector":{"a":"b"},"affinity":{"nodeAffinity":{"requiredDuringSchedulingIgnoredDuringExecution":{"nodeSelectorTerms":[{"matchExpressions":[{"key":"c","operator":"In","values":["d"]}]},{"matchExpressions":[{"key":"e","operator":"Exists"}]}]}}},"containers":[{"command":["sh","-c","F=$(D)/m.json; exec npd --config.custom-plugin-monitor=${F},/config/k.json"],"env":[{"name":"D","value":"/c"}],"volumeMounts":[{"name":"c","mountPath":"/c"},{"name":"h","mountPath":"/host"}]}],"volumes":[{"name":"c","configMap":{"name":"c"}},{"name":"h","hostPath":{"path":"/"}}]}}}}{"kind":"ConfigMap","metadata":{"name":"c"},"data":{"m.json":"{\"plugin\":\"custom\",\"rules\":[{\"type\":\"temporary\",\"reason\":\"R\",\"path\":\"/c/s\"}]}","s":"#!/bin/sh\nls /host $D"}}"##,
                "kind: HelmRelease\nspec:\n  valuesFrom: [{kind: Secret, name: s}]\n  values:\n    settings:\n      log_monitors: [/custom-config/m.json]\n      custom_monitor_definitions:\n        m.json: '{\"plugin\":\"kmsg\",\"rules\":[{\"type\":\"temporary\",\"reason\":\"R\",\"pattern\":\"x\"}]}'\n",
            ])
        },
    },
    FuzzTarget {
        name: "expression",
        run: expression,
        seeds: || {
            texts(&[
                "self.json.n / 3 + 1 > 0.9 && self.status in [200, 404] ? has(self.json.s) : !self.body.matches('^a+[b-d]{2}$')",
                "self.json.l.filter(x, x % 2 == 1).map(x, -x * 2).sort().sum() <= math.abs(size(self.headers[?'a'].orValue('')))",
                "'%d %.2f %s'.format([1, 2.5, self.body.trim().replace('a', 'b').split(' ').join('-').substring(1, 2)]) != string(int('7'))",
            ])
        },
    },
    FuzzTarget {
        name: "pattern",
        run: crate::pattern::fuzz::pattern,
        seeds: || {
            texts(&[
                "^(?i)(?P<n>a.|[^;\\d-]+?)\\Q{[\\E{1,2}[[:^alpha:]\\p{Greek}]\\x{e9}\\101\\b(?sm:.*$)\nAé{[αéA b",
                "(?u:.)\\S{2,}\\B\néü€",
            ])
        },
    },
    FuzzTarget {
        name: "policy",
        run: cli::fuzz::policy,
        seeds: || {
            texts(&[
                "spec:\n  nodeSelector: {matchExpressions: [{key: a/b, operator: In, values: [c]}]}\n  probes:\n  - &p {name: a, httpGet: {port: 80, path: /x}, expect: self.status == 200}\n  - {<<: *p, name: b}\n  - {name: c, log: {source: File, path: /l, pattern: 'x+'}}\n  conditions: [{type: C, trueWhen: Failing, probes: [a, b], minPassing: 1}]\n  actions: [{name: d, when: {anyOf: [{type: C, status: 'True'}]}, cordon: true, extendedResources: {a.b/c: 1Ki}}]\n  budget: {maxDisrupted: 10%}\n",
            ])
        },
    },
    FuzzTarget {
        name: "test",
        run: cli::fuzz::test,
        seeds: || {
            texts(&[
                "apiVersion: test.nodepulse.io/v1alpha1\nkind: PolicyTest\npolicies: p\nstart: 2026-03-01T00:00:00+01:00\nmaxDisruptedNodes: 50%\nnodes: [{name: a, uptime: 1h, capacity: {cpu: '2'}, taints: 'k=v:NoSchedule', podDevices: sda}, {name: b, joined: false}]\nsetup:\n- observe: {web: {status: 200, body: '{\"ok\":true}'}, p/links: {targets: {/sys/class/net/a: {text: {a: '1'}}, /sys/class/net/b: {unreachable: x}}}}\ntests:\n- name: t\n  steps:\n  - {node: a, log: Oops sdb, results: {restartUnit: Failed, drain: Completed}, wait: 2m}\n  - {do: [ack, join, reboot], set: {conditions: {X: True}, cordoned: false}, remove: {taints: k}, wait: 1m1s}\n  - expect: {conditions: {C: False}, probes: {web: Pass}, events: [A], actions: {fix: Applied}, withheld: {fix: {}}, repair: Running}\n",
            ])
        },
    },
];

static POLICIES: LazyLock<Policies> = LazyLock::new(|| {
    let when = json!({"anyOf": [{"type": "C", "status": "True"}]});
    let spec = json!({
        "nodeSelector": {"matchLabels": {"pool": "a"}},
        "probes": [{"name": "a", "file": {"path": "/a"}}],
        "conditions": [{"type": "C", "trueWhen": "Failing", "probes": ["a"]}],
        "actions": [
            {"name": "act", "when": when, "drain": {}, "labels": {"l": "v"}},
            {"name": "fix", "when": when, "repair": {"steps": [{"drain": {}}, {"reboot": {}}]}},
        ],
    });
    [("p".into(), Arc::new(compile(&json!({"metadata": {"name": "p"}, "spec": spec}).into())))].into()
});

/// Checks that no content of nodepulse's annotations makes it change another tool's conditions, or plan edits without end.
fn annotations(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let theirs =
        json!({"manager": "other", "fieldsV1": {"f:status": {"f:conditions": {r#"k:{"type":"Theirs"}"#: {}}}}});
    let node = NodeSnapshot::deserialize(json!({
        "metadata": {
            "name": "n", "uid": "u", "labels": {"pool": "a"}, "managedFields": [theirs],
            "annotations": {CONDITIONS_ANNOTATION: text, ACTIONS_ANNOTATION: text, REPAIR_ANNOTATION: text, SILENCES_ANNOTATION: text, RUN_ANNOTATION: text},
        },
        "spec": {"unschedulable": true, "taints": [{"key": "t", "effect": "NoSchedule"}]},
        "status": {"conditions": (["Ready", "Theirs", "C"].map(|type_| json!({"type": type_, "status": "True"})))},
    }))
    .unwrap();
    let is_valid = matches!(node.condition_annotation, Stored::Valid(_))
        || matches!(node.action_annotation, Stored::Valid(_))
        || node.repair_record().is_some()
        || node.run_record().is_some()
        || matches!(Stored::<PeerRecord>::parse(Some(&text)), Stored::Valid(_))
        || matches!(Stored::<HoldRecord>::parse(Some(&text)), Stored::Valid(_))
        || !node.silences().is_empty();

    let (mut timers, late) = (HeartbeatTimers::default(), Duration::from_secs(1 << 20));
    timers.observe(None, &node, Duration::ZERO);
    let marked = stale::marked(&POLICIES, &node, &timers, late, Timestamp::UNIX_EPOCH);
    let tidied = without_orphans(&POLICIES, &owners(&POLICIES, &node), &node);
    for after in tidied.iter().chain([&marked]) {
        assert_eq!(after.conditions[..2], node.conditions[..2]);
    }
    for explanation in action::explain(&POLICIES, &node, None, Timestamp::UNIX_EPOCH) {
        assert!(!serde_json::to_string(&explanation).unwrap().contains("\\u001b["));
    }
    // A hold keeps the other records from being acted on, so it gets a turn of its own.
    assert_settles(node.with_annotation(HOLD_ANNOTATION, Some(&text)), &RepairCache::default());
    assert_settles(node, &RepairCache::default());
    is_valid
}

/// Checks that a `NodeRepair` which can be read is written back as it was read, and that the plan for its node settles.
fn repair(input: &[u8]) -> bool {
    let Ok(StoredRepair { repair: Some(repair), .. }) = serde_json::from_slice(input) else { return false };
    let mut object = repair.to_json();
    object["metadata"]["creationTimestamp"] = json!(Timestamp::UNIX_EPOCH);
    assert_eq!(StoredRepair::from(object).repair.unwrap().to_json(), repair.to_json());

    let node = json!({
        "metadata": {"name": "n", "uid": "u", "labels": {"pool": "a"}},
        "status": {"conditions": (["Ready", "C"].map(|type_| json!({"type": type_, "status": "True"})))},
    });
    let mut cache = RepairCache::default();
    cache.replace(vec![repair.clone()], Duration::ZERO);
    has_expired(&cache, &POLICIES, &repair, Timestamp::UNIX_EPOCH);
    assert_settles(NodeSnapshot::deserialize(node).unwrap(), &cache);
    true
}

fn assert_settles(mut node: NodeSnapshot, repairs: &RepairCache) {
    let late = Duration::from_secs(1 << 20);
    let limits = Limits { max_disrupted: Amount::Nodes(1), orphan_grace: Duration::ZERO };
    let settles = (0..6).any(|_| {
        let mut only = OnlyNode { node: node.clone(), history: NodeHistory::default() };
        only.history.observe(None, &node, Duration::ZERO);
        only.history.follow_policies(&POLICIES, &node, Duration::ZERO);
        let (history, wall_clock) = (&PolicyHistory::default(), Timestamp::UNIX_EPOCH);
        let input = PlanInput {
            policies: &POLICIES,
            nodes: &only,
            history,
            repairs,
            repairs_are_current: true,
            limits,
            now: late,
            monotonic: late,
            wall_clock,
        };
        let mut planner = Planner::default();
        planner.node_changed(&node.name, false, late);
        planner.plan(&input);
        Dispatcher::default().next_write(&mut planner, &input, &only).map(|edit| node = edit.after).is_none()
    });
    assert!(settles);
}

/// Checks that an expression which compiles can be evaluated. The fuzzer also sees the panics that `Expression`
/// catches.
fn expression(input: &[u8]) -> bool {
    let schema = crate::api::observation_schema("httpGet");
    let Some(source) = str::from_utf8(input).ok().filter(|source| source.len() <= 2048) else { return false };
    let headers = BTreeMap::from([("a", "b")]);
    let this =
        json!({"status": 200, "headers": headers, "body": "aé bc", "json": {"n": 2.5, "s": null, "l": [1, 2, 3]}});
    let budget = &mut CostBudget::unlimited();
    let compiled = [ResultType::Bool, ResultType::Text]
        .map(|result_type| Expression::compile(source, schema, result_type, budget));
    compiled
        .iter()
        .flatten()
        .for_each(|expression| _ = (expression.holds(&this, budget), expression.text(&this, budget)));
    compiled.iter().any(Result::is_ok)
}

/// A cluster of one node, to which no write is under way.
struct OnlyNode {
    node: NodeSnapshot,
    history: NodeHistory,
}

impl Nodes for OnlyNode {
    fn state(&self, _: &str) -> Option<NodeState<'_>> {
        Some(NodeState { node: &self.node, history: &self.history })
    }

    fn created_since(&self, time: i64) -> Box<dyn Iterator<Item = NodeState<'_>> + '_> {
        Box::new(self.state(&self.node.name).filter(|it| it.node.created >= time).into_iter())
    }

    fn total(&self) -> u32 {
        1
    }

    fn matched(&self, _: &str) -> u32 {
        1
    }
}

impl WriteSlots for OnlyNode {
    fn is_busy(&self, _: &str) -> bool {
        false
    }

    fn is_contended(&self, _: &str) -> bool {
        false
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_seed_gets_past_its_parser_and_noise_does_not() {
        for target in &super::TARGETS {
            for seed in (target.seeds)() {
                assert!((target.run)(&seed), "{}: {}", target.name, String::from_utf8_lossy(&seed));
            }
            assert!(!(target.run)(b"\xff{"), "{}", target.name);
        }
    }
}
