//! Holds a history of repairs to the six rules of `docs/repair.md`. It reads JSON, and shares no code with nodepulse.
//!
//! The history has every version of every Node, NodeRepair and policy in the server's order, and among them, by `kind`:
//!
//! - `Step`: an attempt was really carried out, on the strength of what had been read since `readSince`. It has the
//!   node's `pods`, and whether a volume is `detaching`.
//! - `Eviction`: nodepulse asked a Pod to leave.
//! - `DeletedByRemediator`: a Node is gone because of this repair's remediation.
//! - `Forgery`: someone forged the agent's annotation.
//! - `Restore`, `Restored`: etcd was restored, and the objects between the two are all that it has.
//!
//! This file keeps the books. The rules are in `orders` for what the controller stores, in `steps` for what is really
//! done to a node, in `sequences` for required steps, tests and `finally`, and in `waits` for what must not last. The
//! test writes what only it knows into `past`.

mod orders;
mod past;
mod sequences;
mod steps;
mod waits;

use std::collections::{BTreeMap, BTreeSet};

use past::Past;
use serde_json::Value;

use support::{condition_of, items};

pub const BUDGET: usize = 2;
pub const CLUSTER_BUDGET: usize = 3;
pub const VERIFY_SECONDS: u32 = 8;
pub const LIMIT: usize = 2;
pub const LIMIT_SECONDS: u32 = 300;
pub const HEARTBEAT: u32 = 4;
pub const DEAD_AFTER: u32 = 20;
const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";
/// How far apart the server and a controller that is not disturbed may place one event.
const DELAY: f64 = 1.0;
/// Stored times have whole seconds, and a write can be late.
const STORED_TIME_ERROR: f64 = 3.0;

/// That of `q` outlasts a short repair and a change of leader together.
pub fn min_interval(policy: &str) -> u32 {
    if policy == "q" { 40 } else { 10 }
}

/// The name of the rule that was broken.
type Verdict = Result<(), &'static str>;

fn require(holds: bool, rule: &'static str) -> Verdict {
    if holds { Ok(()) } else { Err(rule) }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn is_active(repair: &Value) -> bool {
    repair["deleted"] != true && (repair["status"]["phase"] == "Running" || repair["status"]["waitsForAck"] == true)
}

fn attempts(repair: &Value) -> &[Value] {
    items(&repair["status"]["attempts"])
}

fn open_attempt(repair: &Value) -> Option<&Value> {
    attempts(repair).last().filter(|last| is_active(repair) && last["result"].is_null())
}

/// The field of the spec that has the attempt's step.
fn list_of(attempt: &Value) -> &'static str {
    match text(&attempt["purpose"]) {
        "Verify" => "verify",
        "Finally" => "finally",
        _ => "steps",
    }
}

/// The repair as it will be once its `finally` steps have run.
fn with_outcome(repair: &Value) -> Value {
    let mut repair = repair.clone();
    for (field, value) in repair["status"]["ending"].as_object().cloned().unwrap_or_default() {
        repair["status"][field] = value;
    }
    repair
}

/// The repair's steps from that of the attempt on, and those before it.
fn steps_at<'a>(repair: &'a Value, attempt: &Value) -> (&'a [Value], &'a [Value]) {
    let (before, from) = items(&repair["spec"][list_of(attempt)])
        .split_at(usize::try_from(attempt["step"].as_u64().unwrap()).unwrap() - 1);
    (from, before)
}

fn is_same_action(a: &Value, b: &Value) -> bool {
    a["spec"]["actionName"] == b["spec"]["actionName"]
}

#[derive(Default)]
pub struct RepairChecker {
    /// The Unix time of the start.
    epoch: i64,
    pub past: Past,
    policies: BTreeMap<String, Value>,
    nodes: BTreeMap<String, Value>,
    /// By node: the policies whose actions have it cordoned.
    cordoned_for: BTreeMap<String, Vec<String>>,
    /// By UID: the last version of each repair, even of one that is deleted. And the UIDs of the active ones.
    repairs: BTreeMap<String, Value>,
    active: BTreeSet<String>,
    /// The kind of each step that ran, by the UID of the repair and the number of the attempt.
    ran: BTreeMap<(String, u64), String>,
    /// The UIDs of the Pods that were asked to leave.
    asked: BTreeSet<String>,
    /// By node: the UIDs of the repairs that have run a step since it was last acknowledged.
    repaired: BTreeMap<String, BTreeSet<String>>,
    /// When each Node was deleted since its action was last acknowledged, by the UID of the repair.
    deletions: BTreeMap<String, f64>,
    /// By policy: when a repair last began to evict.
    evictions: BTreeMap<String, f64>,
    /// The UIDs of the Nodes that have replaced one, each with the UID of that repair.
    replacements: BTreeMap<String, String>,
    /// By node: the policy whose repair is rebooting it, and the boot ID from which.
    rebooting: BTreeMap<String, (String, Value)>,
    /// The nodes on which a person has cancelled the repair of a fault, and which have been triggered ever since.
    cancelled: BTreeSet<String>,
    is_restoring: bool,
    /// How often each step ran and each ending came, to show what the history has covered.
    pub seen: BTreeMap<String, u32>,
}

impl RepairChecker {
    pub fn new(epoch: i64) -> Self {
        Self { epoch, ..Self::default() }
    }

    /// Takes in the next event. The error has the broken rule, the event that broke it, and the objects concerned.
    pub fn take(&mut self, now: f64, event: &Value) -> Result<(), String> {
        self.past.now = now;
        self.follow(event).map_err(|rule| self.explain(rule, event))
    }

    fn explain(&self, rule: &str, event: &Value) -> String {
        let since = self.past.now - f64::from(LIMIT_SECONDS) - 60.0;
        let recent =
            self.repairs.values().filter(|it| is_active(it) || self.time(&it["metadata"]["creationTimestamp"]) > since);
        let objects: Vec<_> = recent.chain(self.nodes.values()).map(Value::to_string).collect();
        format!("broke the rule: {rule}\n{event}\nrebooting: {:?}\n{}", self.rebooting, objects.join("\n"))
    }

    fn follow(&mut self, event: &Value) -> Verdict {
        match event["kind"].as_str().unwrap_or("Node") {
            "Node" => self.take_node(event),
            "NodeRepair" if event["spec"]["policyName"] == "" => {}
            "NodeRepair" => self.take_repair(event)?,
            "NodeConditionPolicy" => self.take_policy(event),
            "Step" => self.take_step(event)?,
            "Eviction" => self.take_eviction(event)?,
            "DeletedByRemediator" => self.take_deletion_by_remediator(text(&event["repairUID"])),
            "Forgery" => self.excuse_reboot(text(&event["node"])),
            "Restore" => self.forget_the_server(),
            "Restored" => self.is_restoring = false,
            other => panic!("an event of the unknown kind {other}"),
        }
        self.check_budgets()
    }

    fn active_repairs(&self) -> impl Iterator<Item = &Value> {
        self.active.iter().map(|uid| &self.repairs[uid])
    }

    fn time(&self, stored: &Value) -> f64 {
        let time: chrono::DateTime<chrono::Utc> = text(stored).parse().unwrap();
        f64::from(i32::try_from(time.timestamp() - self.epoch).unwrap())
    }

    fn count(&mut self, what: &str) {
        *self.seen.entry(what.into()).or_default() += 1;
    }

    /// Whether a controller may have gone by an old view, or stopped its clock, at any time since then.
    fn was_disturbed(&self, since: f64) -> bool {
        // Its clock stands still for 10 seconds after an outage.
        self.past.was("controllers disturbed", "", since - 12.0)
    }

    /// A person has given up the node's reboot, or what tells of it is lost. So it need not keep a budget slot.
    fn excuse_reboot(&mut self, node: &str) {
        self.rebooting.remove(node);
        self.past.mark("excused", node);
    }

    fn forget_the_server(&mut self) {
        for node in std::mem::take(&mut self.nodes).keys() {
            self.excuse_reboot(node);
        }
        for uid in std::mem::take(&mut self.active) {
            self.set_order(&uid, None);
        }
        (self.repaired, self.deletions, self.cancelled, self.evictions, self.replacements) = Default::default();
        self.cordoned_for.clear();
        self.repairs.values_mut().for_each(|repair| repair["deleted"] = true.into());
        self.is_restoring = true;
        self.past.mark("restored", "");
        self.count("restores");
    }

    fn take_policy(&mut self, policy: &Value) {
        let (name, spec) = (text(&policy["metadata"]["name"]), &policy["spec"]);
        let (is_paused, has_actions) =
            (policy["metadata"]["annotations"]["nodepulse.io/paused"] == "true", !items(&spec["actions"]).is_empty());
        self.past.set("enforced", name, spec["mode"] == "Enforce" && !is_paused && has_actions);
        self.past.set("not paused", name, !is_paused);
        self.past.set("removed", name, !has_actions);
        if !has_actions && name == "p" {
            self.cancelled.clear();
        }
        self.policies.insert(name.into(), policy.clone());
        self.follow_windows();
    }

    fn follow_windows(&mut self) {
        let minute =
            (self.epoch + std::time::Duration::from_secs_f64(self.past.now).as_secs().cast_signed()) / 60 % 1440;
        let now = format!("{:02}:{:02}", minute / 60, minute % 60);
        for (name, policy) in &self.policies {
            let is_open = items(&policy["spec"]["actions"][0]["maintenanceWindows"]).iter().all(|window| {
                let (start, end, now) = (text(&window["start"]), text(&window["end"]), now.as_str());
                if start < end { start <= now && now < end } else { start <= now || now < end }
            });
            self.past.set("in window", name, is_open);
        }
    }

    fn take_node(&mut self, node: &Value) {
        let (name, exists) = (text(&node["metadata"]["name"]), node["deleted"] != true);
        let before = self.nodes.remove(name).unwrap_or_default();
        let annotation = |node: &'_ Value, key: &str| node["metadata"]["annotations"][key].clone();
        let conditions = ["Ready", "C", "D", "B"].map(|type_| condition_of(node, type_));
        let [ready, fault, pod, busy] = conditions.each_ref().map(|condition| text(&condition["status"]));
        let is_cordoned = node["spec"]["unschedulable"] == true;
        let is_control_plane = node["metadata"]["labels"][CONTROL_PLANE].is_string();
        let is_known = condition_of(node, "N")["status"] != "Unknown" && busy != "Unknown";
        for (what, is_true) in [
            ("cordoned", is_cordoned),
            ("cordoned by nodepulse", is_cordoned && node["cordonedByHand"] == false),
            ("not exempt", annotation(node, "nodepulse.io/exempt").is_null()),
            ("not held", annotation(node, "nodepulse.io/hold").is_null()),
            ("staying", node["deleting"] != true),
            ("Ready", ready == "True"),
            ("not Ready", ready != "True"),
            ("unreachable", ready == "Unknown"),
            ("a control plane that is not Ready", is_control_plane && ready != "True"),
            ("reads cured", fault == "False"),
            ("reads healthy", ready == "True" && fault == "False" && pod == "False" && is_known),
            ("reads sick", ready != "True" || fault == "True" || pod == "True"),
        ] {
            self.past.set(what, name, exists && is_true);
        }
        self.past.set("untriggered", name, !exists || fault == "False" || busy == "True" || fault.is_empty());
        if ["C", "N"]
            .iter()
            .any(|it| condition_of(&before, it)["lastHeartbeatTime"] != condition_of(node, it)["lastHeartbeatTime"])
        {
            self.past.mark("heartbeat", name);
        }
        if !exists || annotation(&before, "nodepulse.io/ack") != annotation(node, "nodepulse.io/ack") {
            self.excuse_reboot(name);
            self.repaired.remove(name);
            self.cancelled.remove(name);
        }
        if self.past.is("untriggered", name) {
            self.cancelled.remove(name);
        }
        if ready == "True"
            && self.rebooting.get(name).is_some_and(|(_, boot)| *boot != node["status"]["nodeInfo"]["bootID"])
        {
            self.rebooting.remove(name);
        }
        let record: Value = text(&annotation(node, "nodepulse.io/actions")).parse().unwrap_or_default();
        let has_cordon = |actions: &Value| {
            actions
                .as_object()
                .unwrap()
                .values()
                .any(|action| items(&action["effects"]).iter().any(|it| it["kind"] == "Cordon"))
        };
        let policies = record["policies"].as_object().into_iter().flatten().filter(|(_, actions)| has_cordon(actions));
        self.cordoned_for.remove(name);
        if self.past.is("cordoned by nodepulse", name) {
            self.cordoned_for.insert(name.into(), policies.map(|(policy, _)| policy.clone()).collect());
        }
        self.nodes.extend(exists.then(|| (name.to_owned(), node.clone())));
    }

    /// Notes which attempt of the repair is ordered now, if any, and whether anything holds it.
    fn set_order(&mut self, uid: &str, repair: Option<&Value>) {
        let number = repair.and_then(|repair| open_attempt(repair).and(Some(attempts(repair).len())));
        let is_free = repair.is_some_and(|repair| repair["status"]["heldBy"].is_null());
        let known = self.repairs.get(uid).map(|known| attempts(known).len());
        for attempt in known.into_iter().chain(number) {
            self.past.set("ordered", &format!("{uid}/{attempt}"), Some(attempt) == number && is_free);
        }
    }

    fn take_repair(&mut self, repair: &Value) -> Verdict {
        let (uid, node) = (text(&repair["metadata"]["uid"]), text(&repair["spec"]["nodeName"]));
        self.set_order(uid, Some(repair));
        let before = self.repairs.insert(uid.into(), repair.clone()).unwrap_or_default();
        _ = if is_active(repair) { self.active.insert(uid.into()) } else { self.active.remove(uid) };
        self.past.set("running", uid, is_active(repair) && repair["status"]["phase"] == "Running");
        if self.is_restoring {
            return Ok(());
        }
        self.note_cancel(&before, repair, node);
        self.check_finally(&before, repair)?;
        if repair["deleted"] == true {
            // What nodepulse prunes has happened all the same. What a person deletes is off the count.
            if repair["byNodepulse"] == false {
                self.deletions.remove(uid);
                self.replacements.retain(|_, of| of != uid);
                self.repaired.get_mut(node).map(|repairs| repairs.remove(uid));
                self.evictions.remove(text(&repair["spec"]["policyName"]));
                self.past.mark("lost a repair", "");
            }
            return Ok(());
        }
        if before["status"]["acknowledgedTime"] != repair["status"]["acknowledgedTime"] {
            self.excuse_reboot(node);
            self.repaired.remove(node);
            self.deletions.retain(|other, _| !is_same_action(&self.repairs[other], repair));
        }
        self.check_write(&before, repair, node)
    }

    fn note_cancel(&mut self, before: &Value, repair: &Value, node: &str) {
        let is_by_a_person =
            ["Exempt", "RemovedByHand", "Observe", "Deleted"].iter().any(|it| repair["status"]["reason"] == *it);
        // One that had its outcome before is not cancelled by its deletion.
        let is_deleted = repair["deleted"] == true && before["status"]["ending"].is_null();
        // Before its first attempt, the Node may not name the repair yet, and then nothing remembers the cancel.
        if before["status"]["phase"] == "Running"
            && (is_deleted || is_by_a_person)
            && repair["spec"]["actionName"] == "fix"
            && !attempts(repair).is_empty()
            && self.nodes.get(node).is_some_and(|it| it["metadata"]["uid"] == repair["spec"]["nodeUID"])
        {
            let created = self.time(&repair["metadata"]["creationTimestamp"]) - STORED_TIME_ERROR;
            let was = |what, of| self.past.was(what, of, created);
            let is_void = was("untriggered", node) || was("excused", node) || was("removed", "p");
            self.cancelled.extend((!is_void).then(|| node.to_owned()));
        }
    }

    fn take_deletion_by_remediator(&mut self, uid: &str) {
        // Nothing tells nodepulse of it if the repair is gone, or had seen the node cured.
        let repair = &self.repairs[uid];
        let is_known = repair["deleted"] != true && repair["status"]["reason"] != "Verified";
        if is_known && attempts(repair).iter().any(|attempt| attempt["kind"] == "remediation") {
            self.deletions.entry(uid.into()).or_insert(self.past.now);
        }
        self.count("deleted by a remediator");
    }

    /// A node counts while it has an active repair, even if its Node is gone, while nodepulse has it cordoned, and until
    /// it is back from a repair's reboot.
    fn check_budgets(&self) -> Verdict {
        let cordoned = self.cordoned_for.iter().flat_map(|(node, policies)| policies.iter().map(move |it| (it, node)));
        let out = cordoned.chain(self.rebooting.iter().map(|(node, (policy, _))| (policy, node)));
        let zone = |node: &str| self.nodes.get(node).map(|node| text(&node["metadata"]["labels"]["zone"]));
        let mut slots: BTreeMap<_, _> =
            out.map(|(policy, node)| ((policy.as_str(), node.as_str()), zone(node))).collect();
        for repair in self.active_repairs() {
            let [policy, node] = ["policyName", "nodeName"].map(|field| text(&repair["spec"][field]));
            slots.insert((policy, node), repair["status"]["domain"].as_str());
        }
        let zones = |policy| slots.iter().filter(move |((of, _), _)| *of == policy).map(|(_, zone)| zone);
        require(zones("p").count() <= BUDGET && zones("q").count() <= BUDGET, "each policy's budget holds")?;
        require(zones("p").collect::<BTreeSet<_>>().len() == zones("p").count(), "no zone has two disrupted nodes")?;
        // Maintenance whose Node someone else has deleted counts only against its own policy.
        let is_lost = |repair: &&Value| {
            let node = self.nodes.get(text(&repair["spec"]["nodeName"]));
            repair["status"]["planned"] == true
                && repair["status"]["phase"] == "Failed"
                && node.is_none_or(|node| node["metadata"]["uid"] != repair["spec"]["nodeUID"])
        };
        for repair in self.active_repairs().filter(is_lost) {
            slots.remove(&["policyName", "nodeName"].map(|field| text(&repair["spec"][field])).into());
        }
        let nodes: BTreeSet<_> = slots.keys().map(|(_, node)| node).collect();
        require(nodes.len() <= CLUSTER_BUDGET, "the cluster's budget holds")
    }
}
