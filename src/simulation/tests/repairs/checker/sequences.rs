//! The rules for required steps, for the tests of `verify`, and for `finally`.

use serde_json::Value;

use super::{RepairChecker, Verdict, attempts, list_of, require, steps_at, text};
use support::items;

fn has_completed(attempt: &Value) -> bool {
    attempt["result"] == "Completed"
}

/// For a repair whose latest attempt has just been ordered.
pub fn check_sequence(repair: &Value) -> Verdict {
    let (attempt, earlier) = attempts(repair).split_last().unwrap();
    if list_of(attempt) != "steps" {
        return Ok(());
    }
    let is_done = |number: usize| {
        earlier.iter().any(|it| it["purpose"] == "Required" && it["step"] == number && has_completed(it))
    };
    let mut before = steps_at(repair, attempt).1.iter().zip(1..);
    require(
        before.all(|(step, number)| step["required"] != true || is_done(number)),
        "nothing follows a required step that has not completed",
    )?;
    require(earlier.iter().all(|it| list_of(it) != "finally"), "nothing follows finally")
}

/// Whether one of its tests has not passed since the latest step that may have changed the node.
pub fn awaits_tests(repair: &Value) -> bool {
    let is_a_change = |it: &Value| list_of(it) == "steps" && it["kind"] != "drain" && has_completed(it);
    let since: Vec<_> = attempts(repair).iter().rev().take_while(|it| !is_a_change(it)).collect();
    let has_passed =
        |number| since.iter().any(|it| list_of(it) == "verify" && it["step"] == number && has_completed(it));
    !(1..=items(&repair["spec"]["verify"]).len()).all(has_passed)
}

impl RepairChecker {
    /// For each version of a repair, its deletion included.
    pub(super) fn check_finally(&mut self, before: &Value, repair: &Value) -> Verdict {
        let is_running = |it: &Value| it["status"]["phase"] == "Running" && it["deleted"] != true;
        let uid = text(&repair["metadata"]["uid"]);
        let has_begun = self.ran.range((uid.into(), 0)..(uid.into(), u64::MAX)).next().is_some();
        let wanted = items(&repair["spec"]["finally"]).len();
        if !is_running(before) || is_running(repair) || !has_begun || wanted == 0 {
            return Ok(());
        }
        self.count("finally");
        let made = attempts(repair).iter().filter(|it| list_of(it) == "finally" && !it["result"].is_null());
        let was_restored = self.past.was("restored", "", self.time(&repair["metadata"]["creationTimestamp"]));
        require(made.count() == wanted || was_restored, "finally runs, however a repair ends")
    }
}
