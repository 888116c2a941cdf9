//! The rules for what the controller stores in a repair: its start, each order of an attempt, and its end.

use serde_json::Value;

use super::sequences::{awaits_tests, check_sequence};
use super::{
    CONTROL_PLANE, DELAY, HEARTBEAT, LIMIT, LIMIT_SECONDS, RepairChecker, STORED_TIME_ERROR, VERIFY_SECONDS, Verdict,
    attempts, is_same_action, list_of, min_interval, open_attempt, require, steps_at, text, with_outcome,
};

/// How long a machine can be sick before a heartbeat has to say so: an overdue probe, and a late write.
const UNNOTICED_FOR: f64 = 5.5;

/// The step for whose sake the attempt is made.
fn cure_of<'a>(repair: &'a Value, attempt: &Value) -> &'a Value {
    if list_of(attempt) != "steps" {
        return &Value::Null;
    }
    let (first, number) = (repair["status"]["firstStep"].as_u64().unwrap(), attempt["step"].as_u64().unwrap());
    let mut coming = steps_at(repair, attempt).0.iter().skip(usize::try_from(first.saturating_sub(number)).unwrap());
    coming.find(|step| step["drain"].is_null() && step["required"] != true).unwrap()
}

impl RepairChecker {
    pub(super) fn check_write(&mut self, before: &Value, repair: &Value, node: &str) -> Verdict {
        let (was, is) = (&before["status"], &repair["status"]);
        if before.is_null() {
            self.check_start(repair, node)?;
        } else if was["phase"] != "Running" {
            require(was["phase"] == is["phase"], "only a running repair changes its phase")?;
        }
        if attempts(repair).len() > attempts(before).len() {
            self.check_order(repair, attempts(repair).last().unwrap(), node)?;
        }
        let is_disowned = |status: &Value| text(&status["message"]).contains("someone else has deleted the Node");
        require(
            !is_disowned(is) || is_disowned(was) || !self.deletions.contains_key(text(&repair["metadata"]["uid"])),
            "rule 6: a Node that the repair's remediator deletes counts whenever it goes",
        )?;
        if was["replacement"] != is["replacement"] {
            self.check_replacement(repair)?;
        }
        let (before, repair) = (&with_outcome(before), &with_outcome(repair));
        let (was, is) = (&before["status"], &repair["status"]);
        if is["phase"] != "Running" && was["phase"] != is["phase"] {
            self.count(&format!("{}/{}", text(&is["phase"]), text(&is["reason"])));
            self.check_end(before, repair, node)?;
        }
        Ok(())
    }

    fn check_start(&self, repair: &Value, node: &str) -> Verdict {
        let status = &repair["status"];
        let own = self.active_repairs().filter(|other| other["spec"]["nodeName"] == node);
        // The second try at creating a repair can land just after a person has deleted the first. It is then cancelled.
        let may_be_back = self.past.was_within(STORED_TIME_ERROR, "lost a repair", "");
        require(own.count() == 1 || may_be_back, "a node has one repair at a time")?;
        require(
            repair["spec"]["actionName"] != "fix" || !self.cancelled.contains(node),
            "after a person's cancel nothing starts until the trigger has cleared",
        )?;
        require(
            self.was_disturbed(self.past.now) || self.past.was_within(DELAY, "staying", node),
            "no repair starts on a Node that is being deleted",
        )?;
        require(
            self.was_disturbed(self.past.now) || self.past.was_within(DELAY, "not held", node),
            "no repair starts on a held node",
        )?;
        require(
            status["planned"] != true || (status["firstStep"] == 1 && status["phase"] == "Running"),
            "rule 4: a planned repair is new work, and its limit makes it wait",
        )?;
        let is_called_off = |it: &Value| ["StepsEdited", "TriggerCleared"].contains(&text(&it["status"]["reason"]));
        // A repair only goes on where an earlier one of the same fault met the limit on deletions, whatever released that.
        let is_continued = |it: &Value| {
            it["status"]["atDeletionLimit"] == true
                && self.time(&it["status"]["completionTime"]) >= self.time(&status["faultTime"])
        };
        let earlier = self.repaired.get(node).into_iter().flatten().map(|uid| &self.repairs[uid]);
        let earlier = earlier.filter(|it| is_same_action(it, repair) && !is_called_off(it) && !is_continued(it));
        let since = self.past.now - f64::from(LIMIT_SECONDS) + STORED_TIME_ERROR;
        let recent = earlier.filter(|earlier| self.time(&earlier["metadata"]["creationTimestamp"]) > since);
        require(status["phase"] != "Running" || recent.count() < LIMIT, "rule 6: a node's repairs keep to the limit")?;
        let has_tried_these_steps = |other: &Value| {
            other["spec"]["nodeUID"] == repair["spec"]["nodeUID"]
                && other["spec"]["steps"] == repair["spec"]["steps"]
                && !attempts(other).is_empty()
                && self.time(&other["metadata"]["creationTimestamp"]) > since - 30.0
        };
        require(
            status["firstStep"] == 1 || self.repairs.values().any(has_tried_these_steps),
            "rule 6: a fault resumes at a later step only under the steps that it was tried with",
        )
    }

    fn check_order(&mut self, repair: &Value, attempt: &Value, node: &str) -> Verdict {
        let (kind, cure, now) = (text(&attempt["kind"]), cure_of(repair, attempt), self.past.now);
        let at_work = self.active_repairs().filter(|it| it["spec"]["nodeName"] == node && !attempts(it).is_empty());
        require(at_work.count() == 1, "only one repair makes attempts on a node")?;
        check_sequence(repair)?;
        if list_of(attempt) != "steps" {
            return Ok(());
        }
        let is_calm = !self.was_disturbed(now - 15.0);
        let is_down = |other: &String| {
            other != node && self.past.has_been_for("a control plane that is not Ready", other) > DELAY
        };
        let is_control_plane =
            self.nodes.get(node).is_some_and(|it| it["metadata"]["labels"][CONTROL_PLANE].is_string());
        let is_ready = self.past.has_been_for("Ready", node) > DELAY;
        require(
            !(is_calm && is_control_plane && is_ready && self.nodes.keys().any(is_down)),
            "rule 3: no control-plane node that is Ready is disrupted while another is not",
        )?;
        if kind == "drain" {
            let has_heartbeat = self.past.was_within(f64::from(HEARTBEAT) + 5.0 + DELAY, "heartbeat", node);
            // What a person has asked for rests on the agent only if the cure is the agent's to do.
            let is_for_the_agent = ["reboot", "restartUnit", "exec"].iter().any(|kind| !cure[kind].is_null());
            let needs_its_word = repair["spec"]["request"].is_null() || is_for_the_agent;
            let rests_on_the_agent = is_ready && attempts(repair).len() == 1 && needs_its_word;
            require(
                has_heartbeat || !is_calm || !rests_on_the_agent,
                "rule 1: no drain starts on a silent agent's word",
            )?;
            let has_bus = self.past.was_within(f64::from(LIMIT_SECONDS), "has a bus", node);
            require(
                cure["reboot"].is_null() || has_bus || !is_ready || !is_calm,
                "rule 2: no drain starts for a reboot that cannot be made",
            )?;
        }
        let evicts = |attempt: &&Value| !matches!(text(&attempt["kind"]), "restartUnit" | "exec" | "pod");
        if attempts(repair).iter().filter(evicts).eq([attempt]) {
            let policy = text(&repair["spec"]["policyName"]);
            let last = self.evictions.insert(policy.into(), now);
            let is_spaced = last.is_none_or(|last| now - last >= f64::from(min_interval(policy)) - STORED_TIME_ERROR);
            require(is_spaced, "rule 6: evictions keep minIntervalSeconds apart")?;
        }
        let prepares_it = |earlier: &Value| earlier["kind"] == "drain" || earlier["purpose"] == "Required";
        let follows_its_drain = attempts(repair).iter().nth_back(1).is_some_and(prepares_it);
        let is_new_claim =
            if cure["deleteNode"].is_null() { !cure["remediation"].is_null() } else { !follows_its_drain };
        require(
            !is_new_claim || self.deletions_against(repair) < LIMIT,
            "rule 6: deletions keep to the limit, from their drains on",
        )
    }

    /// The deletions of the repair's action that are recent, or whose drain has started.
    fn deletions_against(&self, repair: &Value) -> usize {
        let since = self.past.now - f64::from(LIMIT_SECONDS) + STORED_TIME_ERROR;
        let is_other =
            |other: &&Value| is_same_action(other, repair) && other["metadata"]["uid"] != repair["metadata"]["uid"];
        // A controller learns of a remediator's deletion only from its watch.
        let is_known = |uid: &str, time: f64| {
            attempts(&self.repairs[uid]).iter().any(|it| it["kind"] == "deleteNode" && it["result"] == "Completed")
                || (time < self.past.now - DELAY && !self.was_disturbed(time))
        };
        let made = self
            .deletions
            .iter()
            .filter(|(uid, time)| **time > since && is_other(&&self.repairs[*uid]) && is_known(uid, **time));
        let is_on_its_way = |other: &&Value| {
            open_attempt(other).is_some_and(|open| !cure_of(other, open)["deleteNode"].is_null())
                && !self.deletions.contains_key(text(&other["metadata"]["uid"]))
        };
        made.count() + self.active_repairs().filter(is_other).filter(is_on_its_way).count()
    }

    fn check_replacement(&mut self, repair: &Value) -> Verdict {
        let (name, created) =
            (text(&repair["status"]["replacement"]), self.time(&repair["metadata"]["creationTimestamp"]));
        if self.was_disturbed(self.past.now - f64::from(VERIFY_SECONDS)) {
            return Ok(());
        }
        require(self.past.was_within(DELAY, "staying", name), "a replacement is not itself being deleted")?;
        let reading = if repair["spec"]["actionName"] == "fix" { "reads cured" } else { "Ready" };
        let lasted = self.past.longest(reading, name, created - 600.0) >= Some(f64::from(VERIFY_SECONDS) - DELAY);
        require(lasted, "a replacement has read healthy for verifySeconds")?;
        let Some(node) = self.nodes.get(name) else { return Ok(()) };
        let domain = &repair["status"]["domain"];
        require(
            domain.is_null() || *domain == node["metadata"]["labels"]["zone"],
            "a replacement is in the same domain",
        )?;
        let earlier =
            self.replacements.insert(text(&node["metadata"]["uid"]).into(), text(&repair["metadata"]["uid"]).into());
        require(earlier.is_none(), "one Node replaces only one")
    }

    fn check_end(&self, before: &Value, repair: &Value, node: &str) -> Verdict {
        let (status, created) = (&repair["status"], self.time(&repair["metadata"]["creationTimestamp"]));
        let (reason, is_calm) = (text(&status["reason"]), !self.was_disturbed(created));
        let is_same_node = self.nodes.get(node).is_some_and(|it| it["metadata"]["uid"] == repair["spec"]["nodeUID"]);
        let is_healthy =
            self.past.has_been_for("reads healthy", node) > DELAY && self.past.is("staying", node) && is_same_node;
        let is_healthy = is_healthy && !awaits_tests(repair) && reason != "OnHold";
        require(
            !(status["planned"] == true && status["waitsForAck"] == true && is_healthy && is_calm),
            "rule 4: a planned repair keeps no healthy node",
        )?;
        let was_away = ["agent disturbed", "agent restarted", "excused"]
            .iter()
            .any(|what| self.past.was(what, node, created - 20.0));
        require(
            !(text(&status["message"]).starts_with("no agent took up") && is_calm && !was_away),
            "a repair waits for an agent that is busy with an earlier step",
        )?;
        let has_joined = |other: &Value| {
            f64::from(i32::try_from(other["created"].as_i64().unwrap() - self.epoch).unwrap())
                >= self.time(&status["faultTime"])
        };
        let is_explained = is_same_node || !is_calm || self.nodes.values().any(has_joined);
        require(reason != "NotReplaced" || is_explained, "a Node that needs no replacement frees its slot")?;
        let drained = attempts(repair).iter().position(|it| it["kind"] == "drain").unwrap_or(usize::MAX);
        let mut later = attempts(repair).iter().zip(1..).skip(drained).filter(|(it, _)| list_of(it) == "steps");
        let uid = text(&repair["metadata"]["uid"]);
        let was_changed =
            later.any(|(it, number)| it["kind"] != "drain" && self.ran.contains_key(&(uid.into(), number)));
        require(
            !(reason == "OnHold" && was_changed && is_calm) || status["phase"] == "Failed",
            "rule 4: a hold lets no node that was worked on skip its verification",
        )?;
        require(reason != "Verified" || !awaits_tests(repair), "rule 5: it succeeds only if every test has passed")?;
        let Some(last) = attempts(before).iter().rfind(|attempt| list_of(attempt) == "steps") else {
            return require(status["phase"] != "Succeeded", "a repair succeeds only after a step");
        };
        if self.deletions.contains_key(text(&repair["metadata"]["uid"]))
            && (is_calm || last["result"] == "Completed" && last["kind"] == "deleteNode")
        {
            let frees_slot =
                ["NodeDeleted", "StepsEdited", "WindowClosed", "TriggerCleared", "NotSick", "PartlyCleared"]
                    .contains(&reason);
            require(!frees_slot, "rule 6: a deleted Node keeps its slot until it is replaced, or a person steps in")?;
        }
        if reason != "Verified" || self.past.was("leader lags", "", self.time(&last["endTime"]) - STORED_TIME_ERROR) {
            return Ok(());
        }
        let (verify, since) = (f64::from(VERIFY_SECONDS), self.time(&last["endTime"]));
        let lasted = |what, least: f64| self.past.longest(what, node, since) >= Some(least);
        require(lasted("Ready", verify - DELAY), "rule 5: it succeeds only if the node was Ready for verifySeconds")?;
        if repair["spec"]["actionName"] == "fix" {
            require(
                lasted("reads cured", verify - DELAY),
                "rule 5: it succeeds only if the fault read false for verifySeconds",
            )?;
            require(
                lasted("is well", verify - UNNOTICED_FOR),
                "rule 5: it succeeds only if the fault really was gone",
            )?;
        }
        Ok(())
    }
}
