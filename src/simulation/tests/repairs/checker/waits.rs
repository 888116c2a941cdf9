//! The rules for what must not last. They hold only while the controllers have been left in peace.

use serde_json::Value;

use super::sequences::awaits_tests;
use super::{
    DEAD_AFTER, LIMIT_SECONDS, RepairChecker, VERIFY_SECONDS, Verdict, attempts, open_attempt, require, steps_at, text,
};

/// Longer than verification with its heartbeat, and than a remediator takes to let go.
const LONGEST_OUT: f64 = VERIFY_SECONDS as f64 + 22.0;

impl RepairChecker {
    /// Call it at every step of the clock.
    pub fn check_waits(&mut self) -> Result<(), String> {
        self.follow_windows();
        self.past.set("without repairs", "", self.active.is_empty() && self.cordoned_for.is_empty());
        let keeps_a_slot =
            |node: &Value| text(&node["metadata"]["annotations"]["nodepulse.io/actions"]).contains("rebooting");
        self.past.set("a node is not back", "", self.nodes.values().any(keeps_a_slot));
        for repair in self.active_repairs() {
            self.check_attempt(repair).map_err(|rule| self.explain(rule, repair))?;
        }
        for name in self.nodes.keys().cloned().collect::<Vec<_>>() {
            // A fault that keeps returning keeps its node out on purpose, for as long as the limit looks back.
            let is_wanted_out = |repair: &Value| {
                let status = &repair["status"];
                let keeps_returning = status["reason"] == "LimitReached"
                    && status["atDeletionLimit"] != true
                    && status["planned"] != true
                    && self.past.now < self.time(&repair["metadata"]["creationTimestamp"]) + f64::from(LIMIT_SECONDS);
                let is_tested = attempts(repair).iter().any(|attempt| attempt["purpose"] == "Verify");
                let is_kept = keeps_returning || (is_tested && awaits_tests(repair));
                repair["spec"]["nodeName"] == *name && (status["phase"] == "Running" || is_kept)
            };
            let is_idle = !self.active_repairs().any(is_wanted_out);
            self.past.set("idle", &name, is_idle);
            self.check_node(&name).map_err(|rule| self.explain(rule, &self.nodes[&name]))?;
        }
        Ok(())
    }

    fn has_been_calm_for(&self, seconds: f64) -> bool {
        !self.was_disturbed(self.past.now - seconds)
            && ["p", "q"].iter().all(|it| self.past.has_been_for("enforced", it) > seconds)
    }

    fn check_attempt(&self, repair: &Value) -> Verdict {
        let waits_for = text(&repair["status"]["message"]);
        require(!waits_for.contains("default/finished"), "rule 3: a finished Pod blocks nothing")?;
        let has_lasted = |what| self.past.has_been_for(what, text(&repair["spec"]["nodeName"])) > 8.0;
        let is_back = repair["spec"]["actionName"] == "dead"
            && ["Ready", "not exempt", "not held", "staying"].into_iter().all(has_lasted);
        require(
            !(is_back && has_lasted("handed over") && self.has_been_calm_for(8.0)),
            "a remediator's object is deleted once the trigger is false",
        )?;
        let Some(attempt) = open_attempt(repair) else { return Ok(()) };
        let step = &steps_at(repair, attempt).0[0];
        // An agent's step can wait for its timeout, and then run for as long.
        let longest =
            2.0 * step["timeoutSeconds"].as_f64().or(step["drain"]["timeoutSeconds"].as_f64()).unwrap() + 10.0;
        let lasted = self
            .past
            .has_been_for("ordered", &format!("{}/{}", text(&repair["metadata"]["uid"]), attempts(repair).len()));
        require(lasted < longest || !self.has_been_calm_for(longest), "rule 2: no attempt outlasts its timeout")
    }

    fn check_node(&self, name: &str) -> Verdict {
        let all_for = |seconds: f64, states: &[&str]| {
            states.iter().all(|state| self.past.has_been_for(state, name) > seconds) && self.has_been_calm_for(seconds)
        };
        let is_stranded =
            all_for(LONGEST_OUT, &["cordoned by nodepulse", "reads healthy", "idle", "not held", "staying"])
                && !self.past.was_within(LONGEST_OUT, "agent disturbed", name);
        require(!is_stranded, "rule 4: no healthy node stays out")?;
        let (node, due) = (&self.nodes[name], f64::from(DEAD_AFTER) + 8.0);
        let is_free = node["metadata"]["annotations"]["nodepulse.io/actions"].is_null()
            && node["spec"]["unschedulable"].is_null();
        let is_overlooked = all_for(due, &["not Ready", "not exempt", "not held", "staying"])
            && is_free
            && self.past.has_been_for("in window", "q") > 8.0
            && self.past.has_been_for("without repairs", "") > 8.0
            && !self.past.was_within(8.0, "cordoned", name)
            && !self.past.was_within(8.0, "excused", name)
            && !self.past.was_within(8.0, "a node is not back", "");
        require(!is_overlooked, "rule 5: a condition that moves between listed statuses keeps its timer")
    }
}
