//! The form in which clusters keep a `NodeRepair`.

use super::*;
use crate::api::{Phase, RepairReason, StepKind, StoredRepair};

/// It has every kind of step and every field of the status that release 0.2 had. Every later release must read it, and
/// write it back with no loss.
const V1ALPHA1: &str = include_str!("v1alpha1.json");

fn decoded(mut object: Value) -> Option<Repair> {
    object["metadata"]["creationTimestamp"] = "2026-01-01T00:00:00Z".into();
    StoredRepair::from(object).repair
}

#[test]
fn v1alpha1_round_trips() {
    let stored: Value = V1ALPHA1.parse().unwrap();
    let mut expected = stored.clone();
    expected["status"] = merged(stored["status"].clone(), json!({"number": 0, "atDeletionLimit": false}));
    expected["metadata"]["labels"]["nodepulse.io/end-time"] = "1767225840".into();
    assert_eq!(decoded(stored).unwrap().to_json(), expected);
}

#[test]
fn every_stored_word_keeps_its_meaning() {
    let reasons = "Starting StepRunning Verifying Held Verified Replaced Removed NotCured NoEvidence NotReplaced DrainTimedOut \
        StepNotPossible LimitReached Exempt RemovedByHand Observe ActionRemoved Uninstalled StepsEdited TriggerCleared NotSick \
        PartlyCleared WindowClosed Silenced NodeDeleted Duplicate";
    for word in reasons.split(' ') {
        assert_eq!(json!(parsed::<RepairReason>(word)), word);
    }
    for word in ["Running", "Succeeded", "Failed", "Cancelled"] {
        assert_eq!(json!(parsed::<Phase>(word)), word);
    }
    for word in ["restartUnit", "exec", "drain", "reboot", "remediation", "deleteNode"] {
        assert_eq!(parsed::<StepKind>(word).as_str(), word);
    }
    for word in ["Completed", "Failed", "Refused", "Skipped", "TimedOut", "Cancelled"] {
        assert_eq!(json!(parsed::<AttemptResult>(word)), word);
    }
}

#[test]
fn a_later_releases_fields_and_reasons_leave_it_readable() {
    let mut stored: Value = V1ALPHA1.parse().unwrap();
    (stored["status"]["reason"], stored["status"]["later"]) = ("Later".into(), true.into());
    stored["spec"]["steps"][0] = json!({"later": {}});
    let repair = decoded(stored).unwrap();
    assert!(repair.status.is_active() && repair.spec.steps[0].kind().is_none());
}
