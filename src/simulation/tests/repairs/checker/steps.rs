//! The rules for what is really done to a node: each step, and each eviction.

use serde_json::Value;

use super::{
    DELAY, LIMIT, LIMIT_SECONDS, RepairChecker, STORED_TIME_ERROR, Verdict, attempts, is_same_action, list_of, require,
    steps_at, text,
};
use support::items;

impl RepairChecker {
    pub(super) fn take_eviction(&mut self, pod: &Value) -> Verdict {
        self.asked.insert(text(&pod["uid"]).into());
        let node = text(&pod["node"]);
        let waits = |repair: &Value| {
            repair["spec"]["nodeName"] == node
                && items(&repair["spec"]["steps"]).iter().any(|it| it["drain"]["waitFor"].is_object())
        };
        let is_excused = self.past.was_within(3.0, "unreachable", node) || self.was_disturbed(self.past.now);
        let is_awaited = pod["name"] == "job"
            && self.active_repairs().any(waits)
            && self.past.has_been_for("not held", node) > DELAY
            && self.past.has_been_for("cordoned", node) > DELAY;
        require(!is_awaited || is_excused, "rule 3: waitFor holds on every node that is not unreachable")
    }

    pub(super) fn take_step(&mut self, step: &Value) -> Verdict {
        let (uid, node, number) = (text(&step["repairUID"]), text(&step["node"]), step["attempt"].as_u64().unwrap());
        let (repair, read) = (self.repairs[uid].clone(), step["readSince"].as_f64().unwrap() - DELAY / 2.0);
        let made = &attempts(&repair)[..usize::try_from(number).unwrap()];
        let (attempt, policy) = (made.last().unwrap(), text(&repair["spec"]["policyName"]));
        let (kind, created) =
            (text(&attempt["kind"]), self.time(&repair["metadata"]["creationTimestamp"]) - STORED_TIME_ERROR);
        self.count(kind);
        self.follow_windows();
        // A restore of etcd undoes what the controller has done.
        let is_undone = |earlier: String| {
            [&earlier, kind].iter().any(|it| matches!(*it, "deleteNode" | "remediation" | "pod"))
                && self.past.was("restored", "", created)
        };
        require(self.ran.insert((uid.into(), number), kind.into()).is_none_or(is_undone), "no attempt runs twice")?;
        require(self.past.was("ordered", &format!("{uid}/{number}"), read), "a step runs only while it is ordered")?;
        if list_of(attempt) == "finally" {
            return require(self.past.was("not paused", policy, read), "no finally step runs under a pause");
        }
        require(self.past.was("not held", node, read), "no step runs on a held node")?;
        require(self.past.was("not exempt", node, read), "no step runs on an exempt node")?;
        require(self.past.was("enforced", policy, read), "no step runs under a pause, Observe or a removed action")?;
        if list_of(attempt) == "verify" {
            return Ok(());
        }
        require(self.past.was("in window", policy, read), "no step runs outside the window")?;
        if matches!(kind, "deleteNode" | "remediation") {
            self.check_evidence(&repair, made, node)?;
        }
        if let Some(drain) =
            made.iter().rfind(|it| it["kind"] == "drain").filter(|_| !matches!(kind, "restartUnit" | "exec" | "pod"))
        {
            require(self.past.was("cordoned", node, read), "a step that follows a drain finds the node cordoned")?;
            self.check_pods(step, drain, node)?;
        }
        // A Pod whose gate is lifted may still never start.
        let is_a_cure = attempt["purpose"].is_null() && kind != "pod";
        if is_a_cure && !self.past.was("excused", node, created) && repair["deleted"] != true {
            self.repaired.entry(node.into()).or_default().insert(uid.into());
            self.rebooting
                .extend((kind == "reboot").then(|| (node.into(), (policy.into(), attempt["bootID"].clone()))));
        }
        if kind == "deleteNode" { self.check_deletion(&repair, attempt, node) } else { Ok(()) }
    }

    /// `made` ends with the attempt that destroys.
    fn check_evidence(&self, repair: &Value, made: &[Value], node: &str) -> Verdict {
        let (attempt, earlier) = made.split_last().unwrap();
        if steps_at(repair, attempt).1.iter().all(|step| !step["drain"].is_null()) {
            return Ok(());
        }
        let ordered = self.time(&attempt["startTime"]);
        let reads_sick = self.past.was_within(2.0 * DELAY, "reads sick", node) || self.was_disturbed(ordered);
        require(reads_sick, "rule 1: only a node that reads sick is destroyed after another cure")?;
        // A drain may come between, and the node has to be sick after the cure and not merely before it.
        let cured =
            earlier.iter().rfind(|it| it["kind"] != "drain" && it["purpose"].is_null() && it["result"] == "Completed");
        let since = cured.map_or(0.0, |cure| self.time(&cure["endTime"]) - STORED_TIME_ERROR);
        let was_sick = self.past.was("is sick", node, since) || self.past.was("not Ready", node, since);
        require(
            was_sick || self.was_disturbed(since),
            "rule 1: only a node that really was sick after that cure is destroyed",
        )
    }

    fn check_pods(&self, step: &Value, drain: &Value, node: &str) -> Verdict {
        let since = self.time(&drain["startTime"]) - STORED_TIME_ERROR;
        // A person who uncordons the node lets Pods back on it, and a step that has begun goes on.
        if self.past.has_been_for("cordoned", node) < self.past.now - self.time(&drain["endTime"]) {
            return Ok(());
        }
        let is_movable = |pod: &&Value| pod["controller"] != "DaemonSet" && pod["finished"] == false;
        let pods: Vec<_> = items(&step["pods"]).iter().filter(is_movable).collect();
        require(
            pods.iter().all(|pod| pod["terminating"] == true || self.asked.contains(text(&pod["uid"]))),
            "rules 2 and 3: no Pod dies unasked",
        )?;
        if drain["result"] == "Completed" {
            require(pods.iter().all(|pod| pod["terminating"] == true), "rule 3: no Pod that its budget protects dies")?;
            let has_stopped = pods.is_empty() && step["detaching"] == false;
            require(
                has_stopped || self.past.was("not Ready", node, since),
                "rule 3: Pods have stopped, and their volumes detached",
            )?;
        }
        Ok(())
    }

    fn check_deletion(&mut self, repair: &Value, attempt: &Value, node: &str) -> Verdict {
        let finalizers = items(&self.nodes[node]["metadata"]["finalizers"]);
        require(
            finalizers.contains(&"karpenter.sh/termination".into()),
            "only a Node whose machine is then ended is deleted",
        )?;
        let ordered = self.time(&attempt["startTime"]);
        if repair["deleted"] != true {
            self.deletions.insert(text(&repair["metadata"]["uid"]).into(), ordered);
        }
        let since = ordered - f64::from(LIMIT_SECONDS) + STORED_TIME_ERROR;
        let is_by_this_step = |other: &Value| {
            is_same_action(other, repair) && attempts(other).iter().any(|it| it["kind"] == "deleteNode")
        };
        let ran = |uid: &String| {
            self.ran.contains_key(&(uid.clone(), attempts(&self.repairs[uid]).len().try_into().unwrap()))
        };
        let recent = self
            .deletions
            .iter()
            .filter(|(uid, time)| **time > since && is_by_this_step(&self.repairs[*uid]) && ran(uid));
        require(recent.count() <= LIMIT, "rule 6: the action's deletions keep to the limit")
    }
}
