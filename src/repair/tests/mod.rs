//! The decisions about one node's repairs, played from scripts.

mod agent;
mod history;
mod progress;
mod rules;
mod stored;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::*;
use crate::action::drain::{DrainObstacle, DrainReport};
use crate::action::repair::{RepairCache, RepairSource};
use crate::action::{Limits, NodeHistory, NodeState, Nodes, PlanInput, Planner, PolicyHistory};
use crate::api::annotations::{ACK, EXEMPT};
use crate::api::{Amount, AttemptResult, AwaitedReport, ConditionStatus, Repair, RepairRequest};
use crate::policy::{Policies, Policy};
use crate::snapshot::{
    AgentAnswer, AgentObstacle, Author, Condition, DrainProgress, NodeSnapshot, REPAIR_ANNOTATION, RUN_ANNOTATION,
    RecordFormat, RepairRecord, RepairRight, RunRecord, Stored,
};
use crate::testing::{at, condition, merged, node, policies, policy};
use crate::time::seconds;

fn parsed<T: DeserializeOwned>(word: &str) -> T {
    serde_json::from_value(word.into()).unwrap()
}

/// Each letter is a step. All have a timeout of 100 seconds.
fn steps(letters: &str) -> Value {
    let template = json!({"apiVersion": "x.io/v1", "kind": "XTemplate", "name": "x"});
    let step = |letter| match letter {
        'u' => json!({"restartUnit": {"unit": "u"}, "timeoutSeconds": 100}),
        'U' => json!({"restartUnit": {"unit": "u"}, "timeoutSeconds": 100, "maxAttempts": 2}),
        'd' => json!({"drain": {"timeoutSeconds": 100}}),
        'c' => json!({"drain": {"timeoutSeconds": 100, "onTimeout": "Continue"}}),
        'b' => json!({"reboot": {"withoutDrain": true}, "timeoutSeconds": 100}),
        'm' => json!({"remediation": {"templateRef": template}, "timeoutSeconds": 100}),
        'x' => json!({"deleteNode": {"withoutDrain": true}, "timeoutSeconds": 100}),
        _ => panic!("no step has the letter {letter}"),
    };
    letters.chars().map(step).collect()
}

/// One node with the conditions `C` and `D`, and an action that repairs it while `C` is True. It verifies for 30 seconds.
struct Fixture {
    /// The action and the rest of the spec, as they were last applied.
    action: Value,
    spec: Value,
    policies: Policies,
    node: NodeSnapshot,
    /// `None` once the Node is deleted.
    observed: Option<NodeHistory>,
    history: PolicyHistory,
    repairs: RepairCache,
    reports: RepairReports,
    timers: RepairTimers,
    /// What the last decision asked for.
    task: Option<StepTask>,
    /// What the agent says besides its answer.
    record: RepairRecord,
    now: Duration,
}

impl Nodes for Fixture {
    fn state(&self, _: &str) -> Option<NodeState<'_>> {
        self.observed.as_ref().map(|history| NodeState { node: &self.node, history })
    }

    fn created_since(&self, time: i64) -> Box<dyn Iterator<Item = NodeState<'_>> + '_> {
        Box::new(self.state("n").filter(|it| it.node.created >= time).into_iter())
    }

    fn total(&self) -> u32 {
        1
    }

    fn matched(&self, _: &str) -> u32 {
        1
    }
}

impl Fixture {
    /// `term` is added to the trigger's term.
    fn new(letters: &str, term: Value) -> Self {
        let when = json!({"anyOf": [merged(json!({"type": "C", "status": "True"}), term)]});
        let conditions = ["C", "D"].map(|type_| json!({"type": type_, "trueWhen": "Failing", "probes": ["a"]}));
        let mut node = NodeSnapshot { conditions: vec![condition("Ready", Author::Other)], ..node() };
        let healthy = |type_| Condition { status: ConditionStatus::False, ..condition(type_, Author::Nodepulse) };
        node.conditions.extend(["C", "D"].map(healthy));
        node.conditions.iter_mut().for_each(|found| found.heartbeat = Some(at(999)));
        node.finalizers = vec!["karpenter.sh/termination".into()];
        let mut fixture = Self {
            action: json!({"name": "act", "when": when, "repair": {"steps": steps(letters), "verifySeconds": 30}}),
            spec: json!({"nodeSelector": {"matchLabels": {"pool": "gpu"}}, "conditions": conditions, "budget": {"minIntervalSeconds": 0}}),
            policies: Policies::new(),
            node,
            observed: Some(NodeHistory::default()),
            history: PolicyHistory::default(),
            repairs: RepairCache::default(),
            reports: RepairReports::default(),
            timers: RepairTimers::default(),
            task: None,
            record: RepairRecord {
                node_uid: "uid".into(),
                allowed: vec![RepairRight::RestartUnit, RepairRight::Reboot],
                ..RepairRecord::default()
            },
            now: seconds(1000),
        };
        fixture.repairs.replace(Vec::new(), fixture.now);
        fixture.apply_policy(false);
        fixture.answer(None);
        fixture.record_boot();
        fixture
    }

    /// A repair with these steps has started, and then `script` is played.
    fn after(letters: &str, script: &str) -> Self {
        let mut fixture = Self::new(letters, json!({}));
        fixture.play("C=True start");
        fixture.play(script);
        fixture
    }

    fn input(&self) -> PlanInput<'_> {
        PlanInput {
            policies: &self.policies,
            nodes: self,
            history: &self.history,
            repairs: &self.repairs,
            repairs_are_current: true,
            limits: Limits { max_disrupted: Amount::Percent(100), orphan_grace: seconds(60) },
            now: self.now,
            monotonic: self.now,
            wall_clock: at(0) + self.now,
        }
    }

    fn repair(&self) -> &Repair {
        self.repairs.of_node("n").next_back().unwrap()
    }

    /// The reason of the latest repair, and each attempt as its step's number and its result: "Verifying 1:Completed".
    fn summary(&self) -> String {
        let status = &self.repair().status;
        let result = |result: Option<AttemptResult>| result.map_or("open".into(), |result| format!("{result:?}"));
        let attempts = status.attempts.iter().map(|attempt| format!(" {}:{}", attempt.step, result(attempt.result)));
        let waits = if status.waits_for_ack { "!" } else { "" };
        format!("{:?}{waits}{}", status.reason, attempts.collect::<String>())
    }

    /// The controller decides after each word, and not between the parts of one that are joined by `+`.
    fn play(&mut self, script: &str) {
        for word in script.split_whitespace() {
            word.split('+').for_each(|event| self.take(event));
            self.decide();
        }
    }

    fn take(&mut self, event: &str) {
        let attempt = self.repairs.of_node("n").next_back().map_or(0, |repair| repair.status.attempts.len());
        let now = at(0) + self.now;
        match event.split_once('=').unwrap_or((event, "")) {
            (type_ @ ("C" | "D" | "X" | "Y" | "Ready"), status) => self.edit(|node| {
                let (status, reason) = status.split_once('/').unwrap_or((status, "R"));
                let earlier = node.condition(type_).unwrap().clone();
                node.set_condition(Condition { status: parsed(status), reason: reason.into(), ..earlier });
            }),
            ("beat", _) => self.edit(|node| node.conditions.iter_mut().for_each(|found| found.heartbeat = Some(now))),
            ("boot", _) => self.edit(|node| node.boot_id.as_mut().unwrap().push('+')),
            ("report", _) => self.record_boot(),
            ("gone", _) => self.observed = None,
            ("exempt", _) => self.edit(|node| *node = node.with_annotation(EXEMPT, Some("true"))),
            ("ack", _) => self.edit(|node| *node = node.with_annotation(ACK, Some(&now.to_string()))),
            ("cordon", _) => self.edit(|node| node.cordoned_by = Some(Author::Other)),
            ("uncordon", _) => self.edit(|node| node.cordoned_by = None),
            ("run", _) => self.edit(|node| {
                let request = RepairRequest { time: now.to_rfc3339(), ignore_windows: false };
                let (node_uid, until) = (node.uid.clone(), now + seconds(3600));
                let run = RunRecord { node_uid, policy: "p".into(), action: "act".into(), request, until };
                *node = node.with_annotation(RUN_ANNOTATION, run.into_text().as_deref());
            }),
            ("start", _) => self.start(),
            ("taken", _) => self.answer(Some(self.agents_answer(None))),
            ("answer", result) => self.answer(Some(self.agents_answer(Some(parsed(result))))),
            ("drain", state) => {
                let (state, obstacle) = match state.split_once('/').unwrap_or((state, "")) {
                    (state, "unasked") => (state, DrainObstacle::UnaskedPods),
                    (state, "error") => (state, DrainObstacle::OwnError),
                    (state, _) => (state, DrainObstacle::AskedPods),
                };
                let progress = DrainProgress { state: parsed(state), message: String::new() };
                self.reports.drain_progressed(attempt, DrainReport { progress, obstacle });
            }
            ("obstacle", kind) => {
                let (repair_uid, inhibited) = (self.repair().uid.clone(), kind == "inhibitor");
                self.record.obstacle = Some(AgentObstacle { repair_uid, attempt, cause: kind.into(), inhibited });
                self.answer(None);
            }
            ("nobus", _) => {
                self.record.unavailable = self.record.allowed.drain(..).map(|right| (right, "no bus".into())).collect();
                self.answer(None);
            }
            ("deleting", _) => self.edit(|node| node.is_deleting = true),
            ("namesake", _) => self.edit(|node| (node.uid, node.created) = ("new".into(), now.timestamp())),
            ("k3s", _) => self.edit(|node| node.finalizers = vec!["wrangler.cattle.io/node".into()]),
            ("task", report) => self.end_task(report),
            ("failover", _) => self.forget(),
            ("restart", _) => self.restart_controller(),
            ("pause", _) => self.apply_policy(true),
            (edit, value) => match edit.parse() {
                Ok(time) => self.now += seconds(time),
                Err(_) => self.edit_policy(edit, value),
            },
        }
    }

    fn edit_policy(&mut self, edit: &str, value: &str) {
        match edit {
            "close" => self.action["maintenanceWindows"] = json!([{"start": "01:00", "end": "02:00"}]),
            "open" => self.action["maintenanceWindows"] = json!([{"start": "02:00", "end": "01:00"}]),
            "steps" => self.action["repair"]["steps"] = steps(value),
            "mode" => self.spec["mode"] = value.into(),
            "severity" => self.spec["conditions"][0]["severity"] = value.into(),
            "haltAbove" | "minIntervalSeconds" => self.spec["budget"][edit] = value.parse::<u32>().unwrap().into(),
            _ => assert_eq!(edit, "resume"),
        }
        self.apply_policy(false);
    }

    fn apply_policy(&mut self, paused: bool) {
        let policy = policy("p", merged(self.spec.clone(), json!({"actions": [self.action]})));
        assert_eq!(policy.cause(), "");
        self.policies = policies([Policy { paused, ..policy }]);
    }

    fn edit(&mut self, edit: impl FnOnce(&mut NodeSnapshot)) {
        let before = self.node.clone();
        edit(&mut self.node);
        if let Some(observed) = &mut self.observed {
            observed.observe(Some(&before), &self.node, self.now);
            observed.follow_policies(&self.policies, &self.node, self.now);
        }
    }

    /// The agent says that its conditions are from this boot.
    fn record_boot(&mut self) {
        let policies = json!({"p": {"uid": "p", "generation": 1, "types": ["C", "D"]}});
        let record = json!({"version": 1, "nodeUID": self.node.uid, "bootID": self.node.boot_id, "policies": policies});
        self.edit(|node| node.condition_annotation = Stored::parse(Some(&record.to_string())));
    }

    fn agents_answer(&self, result: Option<AttemptResult>) -> AgentAnswer {
        let Repair { uid, status, .. } = self.repair();
        let (attempt, last) = (status.attempts.len(), status.attempts.last().unwrap());
        let (kind, boot_id) = (last.kind, last.boot_id.clone());
        AgentAnswer {
            repair_uid: uid.clone(),
            attempt,
            kind,
            boot_id,
            timeout_seconds: Some(100),
            result,
            output: String::new(),
            output_file: String::new(),
        }
    }

    fn answer(&mut self, answer: Option<AgentAnswer>) {
        let text = Stored::Valid(Arc::new(RepairRecord { answer, ..self.record.clone() })).text();
        self.edit(|node| *node = node.with_annotation(REPAIR_ANNOTATION, text.as_deref()));
    }

    fn end_task(&mut self, report: &str) {
        let task = self.task.take().unwrap();
        let report = match report {
            "Done" => StepReport::Done,
            "Failed" => StepReport::Failed,
            "Refused" => StepReport::Refused,
            _ => StepReport::Unfinished,
        };
        self.reports.task_ended(task.attempt, task.kind, report("cause".into()));
    }

    fn start(&mut self) {
        let (policy, uid) = (&self.policies["p"], self.repairs.of_node("n").count().to_string());
        let new = new_repair(&self.input(), &self.state("n").unwrap(), policy, &policy.actions[0], &uid);
        self.repairs.store(Repair { uid, ..new }, RepairSource::Watch, self.now);
        self.forget();
    }

    fn forget(&mut self) {
        (self.reports, self.timers) = Default::default();
    }

    /// Unlike a standby that takes over, a new process has no history of the node.
    fn restart_controller(&mut self) {
        let listed = self.repairs.of_node("n").cloned().collect();
        (self.repairs, self.observed) = (RepairCache::default(), Some(NodeHistory::default()));
        self.forget();
        self.repairs.replace(listed, self.now);
        self.edit(|_| ());
    }

    /// A planner that has planned the node.
    fn planner(&self) -> Planner {
        let mut planner = Planner::default();
        planner.policies_changed(&self.policies, &BTreeSet::from(["p".into()]), self.created_since(0));
        planner.mark_dirty(&self.node.name);
        planner.plan(&self.input());
        planner
    }

    /// Stores the statuses and makes the writes to the Node that follow from each other.
    fn decide(&mut self) {
        for _ in 0..20 {
            let mut planner = self.planner();
            let (input, Some(repair)) = (self.input(), self.repairs.of_node("n").next_back()) else { return };
            let RepairDecision { status, task, timers, .. } =
                decide(&input, repair, &|policy| planner.budget(&input, policy).steps, &self.reports, &self.timers);
            let edit = crate::action::Dispatcher::default().next_write(&mut planner, &input, self);
            let changed = (status != repair.status).then(|| Repair { status, ..repair.clone() });
            (self.timers, self.task) = (timers, task);
            match (changed, edit) {
                (Some(repair), _) => self.repairs.store(repair, RepairSource::Watch, self.now),
                (None, Some(edit)) => self.edit(|node| *node = edit.after),
                (None, None) => return,
            }
        }
        panic!("it does not settle: {}", self.summary());
    }
}

impl crate::action::WriteSlots for Fixture {
    fn is_busy(&self, _: &str) -> bool {
        false
    }

    fn is_contended(&self, _: &str) -> bool {
        false
    }
}

/// Each row has a name, the steps, a script, and the summary after it.
fn assert_all(rows: &[(&str, &str, &str, &str)]) {
    let found = rows.iter().map(|row| (row, Fixture::after(row.1, row.2).summary()));
    let wrong: Vec<_> = found.filter(|(row, found)| row.3 != found).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}
