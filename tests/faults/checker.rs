//! Holds a history of Nodes to nodepulse's rules. It shares no code with nodepulse.
//!
//! A history is every version of every Node, in the server's order, under one policy: the condition `C` is True while
//! its node is sick, and one action taints such nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde_json::Value;

use support::{condition_of, items, version_of};

pub const TAINT: &str = "example.com/sick";
pub const BUDGET: usize = 2;
pub const STALE_AFTER: i64 = 6;
pub const CONDITIONS: &str = "nodepulse.io/conditions";
pub const ACTIONS: &str = "nodepulse.io/actions";
/// How old an observation may be when a heartbeat vouches for it: a slow run, and then an overdue one.
const OLDEST_EVIDENCE: i64 = 8;

/// What only the test knows. Times are Unix seconds.
#[derive(Clone, Default)]
pub struct Facts {
    /// The resource versions that nodepulse did not write.
    pub by_others: BTreeSet<u64>,
    /// When each node fell sick or recovered. All begin well.
    pub toggles: BTreeMap<String, Vec<i64>>,
    /// How far each node's clock is ahead.
    pub skews: BTreeMap<String, i64>,
    /// The resource versions during which someone may have seen no policy.
    pub without_policy: Vec<Range<u64>>,
}

impl Facts {
    pub fn is_sick(&self, node: &str) -> bool {
        self.toggles.get(node).is_some_and(|toggles| toggles.len() % 2 == 1)
    }

    /// Whether the node was in this state at any moment of `during`.
    fn was(&self, node: &str, sick: bool, during: &Range<i64>) -> bool {
        let toggles = self.toggles.get(node).map_or(&[][..], Vec::as_slice);
        let began_sick = toggles.iter().filter(|time| **time < during.start).count() % 2 == 1;
        began_sick == sick || toggles.iter().any(|time| during.contains(time))
    }
}

pub fn is_tainted(node: &Value) -> bool {
    items(&node["spec"]["taints"]).iter().any(|taint| taint["key"] == TAINT)
}

pub fn seconds(time: &Value) -> Option<i64> {
    Some(time.as_str()?.parse::<chrono::DateTime<chrono::Utc>>().ok()?.timestamp())
}

pub fn record(node: &Value, annotation: &str) -> Value {
    node["metadata"]["annotations"][annotation].as_str().and_then(|text| text.parse().ok()).unwrap_or_default()
}

/// All of a Node that is not nodepulse's to write.
fn foreign(node: &Value) -> Value {
    let mut node = node.clone();
    let mut drop_from = |parent: &str, field: &str, is_ours: &dyn Fn(&Value) -> bool| {
        let others: Vec<_> = items(&node[parent][field]).iter().filter(|item| !is_ours(item)).cloned().collect();
        node[parent][field] = others.into();
    };
    drop_from("spec", "taints", &|taint| taint["key"] == TAINT);
    drop_from("status", "conditions", &|condition| condition["type"] == "C");
    let metadata = &mut node["metadata"];
    (metadata["resourceVersion"], metadata["managedFields"]) = (Value::Null, Value::Null);
    (metadata["annotations"][CONDITIONS], metadata["annotations"][ACTIONS]) = (Value::Null, Value::Null);
    // A list gives its items no kind, and a watch does.
    (node["kind"], node["apiVersion"], node["deleted"]) = (Value::Null, Value::Null, Value::Null);
    node
}

/// One write by nodepulse.
struct Write<'a> {
    facts: &'a Facts,
    name: &'a str,
    before: &'a Value,
    after: &'a Value,
    was: Value,
    is: Value,
    /// Whether the condition in `before` is as someone else left it.
    tampered: bool,
    /// The nodes that carry a taint from nodepulse afterwards, those created from a copy included.
    tainted: usize,
    /// Whether the taint may have been decided between the deletion of a tainted Node and the creation of its copy.
    takes_slot_of_a_copy: bool,
}

/// Each returns whether the write keeps it.
type Rule = (&'static str, fn(&Write) -> bool);

const RULES: [Rule; 13] = [
    ("nothing foreign changes", |write| foreign(write.before) == foreign(write.after)),
    ("a verdict is true of the time of its heartbeat", |write| {
        let Some(sick) = write.verdict().filter(|_| write.was != write.is) else { return true };
        write.heartbeat().is_some_and(|time| write.facts.was(write.name, sick, &(time - OLDEST_EVIDENCE..time + 2)))
    }),
    ("a verdict comes with a record of this Node and boot", |write| {
        write.verdict().is_none() || write.was == write.is || is_recorded(write.after)
    }),
    ("a verdict of this Node and boot never turns Pending", |write| {
        let blips = write.is["reason"] == "Pending" && write.was["status"] != "Unknown" && !write.starts_afresh();
        !blips || !is_recorded(write.before) || write.lacks_policy()
    }),
    ("the transition time moves only with the status", |write| {
        write.starts_afresh() || write.was["status"] != write.is["status"] || !write.moves("lastTransitionTime")
    }),
    ("the transition time moves with the status", |write| {
        // Both may fall in one second.
        let is_recent =
            write.is["lastTransitionTime"] == write.is["lastHeartbeatTime"] || write.is["status"] == "Unknown";
        write.starts_afresh()
            || write.was["status"] == write.is["status"]
            || write.moves("lastTransitionTime")
            || is_recent
    }),
    ("a stale mark leaves the heartbeat", |write| {
        !write.marks_stale() || write.was.is_null() || !write.moves("lastHeartbeatTime")
    }),
    ("a stale mark comes after the stale time", |write| {
        let silence = seconds(&write.is["lastTransitionTime"]).zip(write.heartbeat()).map(|(now, last)| now - last);
        // One that was Unknown before keeps its transition time, and so does not tell when it was marked.
        !write.marks_stale()
            || write.starts_afresh()
            || write.was["status"] == "Unknown"
            || silence >= Some(STALE_AFTER)
    }),
    ("only a fresh evaluation replaces a stale mark", |write| {
        let replaces = is_stale(&write.was) && !is_stale(&write.is) && !write.is.is_null();
        !replaces || write.moves("lastHeartbeatTime")
    }),
    ("a wanted condition is not removed", |write| write.was.is_null() || !write.is.is_null() || write.lacks_policy()),
    ("only a node that reads sick is tainted, with a record", |write| {
        let is_recorded = record(write.after, ACTIONS)["policies"]["p"].is_object();
        !write.taints() || (write.was["status"] == "True" && !write.is_inherited(CONDITIONS) && is_recorded)
    }),
    ("a taint goes only once its node no longer reads sick", |write| {
        let releases = is_tainted(write.before) && !is_tainted(write.after);
        let may = write.was["status"] == "False" || write.was.is_null() || write.is_inherited(ACTIONS);
        !releases || may || write.lacks_policy()
    }),
    ("the budget holds", |write| !write.taints() || write.tainted <= BUDGET || write.takes_slot_of_a_copy),
];

fn is_recorded(node: &Value) -> bool {
    let (record, boot) = (record(node, CONDITIONS), &node["status"]["nodeInfo"]["bootID"]);
    let is_of_this_boot = boot.as_str().is_none_or(str::is_empty) || record["bootID"] == *boot;
    is_of_this_boot && record["nodeUID"] == node["metadata"]["uid"] && record["policies"]["p"]["types"][0] == "C"
}

fn is_stale(condition: &Value) -> bool {
    condition["reason"] == "HeartbeatStale"
}

impl Write<'_> {
    /// Whether it says that the node is sick, if it says either.
    fn verdict(&self) -> Option<bool> {
        self.is["status"].as_str().filter(|status| *status != "Unknown").map(|status| status == "True")
    }

    /// By the test's clock.
    fn heartbeat(&self) -> Option<i64> {
        Some(seconds(&self.is["lastHeartbeatTime"])? - self.facts.skews.get(self.name).unwrap_or(&0))
    }

    fn moves(&self, field: &str) -> bool {
        self.was[field] != self.is[field]
    }

    fn marks_stale(&self) -> bool {
        is_stale(&self.is) && !is_stale(&self.was)
    }

    fn taints(&self) -> bool {
        !is_tainted(self.before) && is_tainted(self.after)
    }

    /// Whether the earlier condition sets no precedent for the later one.
    fn starts_afresh(&self) -> bool {
        self.was.is_null() || self.is.is_null() || self.tampered || self.is_inherited(CONDITIONS)
    }

    fn is_inherited(&self, annotation: &str) -> bool {
        record(self.before, annotation).get("nodeUID").is_some_and(|uid| *uid != self.before["metadata"]["uid"])
    }

    fn lacks_policy(&self) -> bool {
        self.facts.without_policy.iter().any(|versions| versions.contains(&version_of(self.after)))
    }
}

/// Each broken rule, with the write that broke it.
pub fn violations(history: &[Value], facts: &Facts) -> Vec<(&'static str, String)> {
    let (mut latest, mut tampered, mut tainted) = (BTreeMap::new(), BTreeSet::new(), BTreeSet::new());
    // The tainted copies whose slot has not been given away yet. Each excuses one taint.
    let (mut copies, mut found) = (BTreeSet::new(), Vec::new());
    for after in history {
        let name = after["metadata"]["name"].as_str().unwrap();
        if after["deleted"] == true {
            latest.remove(name);
            tainted.remove(name);
            copies.remove(name);
            continue;
        }
        let Some(before) = latest.insert(name, after) else {
            if is_tainted(after) {
                tainted.insert(name);
                copies.insert(name);
            }
            continue;
        };
        let (was, is) = (condition_of(before, "C"), condition_of(after, "C"));
        let by_others = facts.by_others.contains(&version_of(after));
        let was_tampered = tampered.contains(name);
        if was != is {
            _ = if by_others { tampered.insert(name) } else { tampered.remove(name) };
        }
        if is_tainted(before) != is_tainted(after) {
            _ = if is_tainted(after) { tainted.insert(name) } else { tainted.remove(name) };
            copies.remove(name);
        }
        if !by_others {
            let is_over_budget = !is_tainted(before) && is_tainted(after) && tainted.len() > BUDGET;
            let takes_slot_of_a_copy = is_over_budget && copies.pop_first().is_some();
            let write = Write {
                facts,
                name,
                before,
                after,
                was,
                is,
                tampered: was_tampered,
                tainted: tainted.len(),
                takes_slot_of_a_copy,
            };
            let broken = RULES.iter().filter(|(_, holds)| !holds(&write));
            found.extend(broken.map(|(rule, _)| (*rule, format!("from {}\nto   {}", brief(before), brief(after)))));
        }
    }
    found
}

pub fn rule_names() -> BTreeSet<&'static str> {
    RULES.iter().map(|(name, _)| *name).collect()
}

fn brief(node: &Value) -> Value {
    let mut node = node.clone();
    node["metadata"]["managedFields"] = Value::Null;
    node
}
