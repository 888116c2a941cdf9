//! What an agent does about an order.

use super::*;
use crate::repair::agent::order::{AgentDecision, OrderInput, decide_order};

/// What the agent knows besides the objects.
#[derive(Clone, Copy)]
enum LocalState {
    Nothing,
    ItsClaim,
    /// Its state folder has the attempt, with this result.
    Note(Option<AttemptResult>),
    AnotherBoot,
    NoRights,
    NoPolicy,
}

#[test]
fn the_agents_moves() {
    use LocalState::*;
    // The controller has not seen what the script does, so the repair still has its order.
    for (case, letters, script, knows, expected) in [
        ("an order that stands", "u", "", Nothing, "TakeUp"),
        ("the controller's step", "x", "", Nothing, "Ignore"),
        ("it is answered", "u", "answer=Completed", Nothing, "Ignore"),
        ("the answer to its claim was lost", "u", "taken", ItsClaim, "TakeUp"),
        ("and then the node was exempted", "u", "taken exempt", ItsClaim, "Wait"),
        ("an earlier process took it up", "u", "taken", Nothing, "Failed"),
        ("the annotation is lost, and the note is not", "u", "", Note(None), "Failed"),
        ("the result is in the note alone", "u", "taken", Note(Some(AttemptResult::Completed)), "Completed"),
        ("a reboot may be under way", "b", "taken", Note(None), "Ignore"),
        ("the order is from an earlier boot", "b", "boot", AnotherBoot, "Ignore"),
        ("the kubelet's boot ID is not the kernel's", "b", "", AnotherBoot, "Refused"),
        ("it lacks the flag", "b", "", NoRights, "Refused"),
        ("exempt", "u", "exempt", Nothing, "Wait"),
        ("uncordoned", "db", "uncordon", Nothing, "Wait"),
        ("paused", "u", "pause", Nothing, "Wait"),
        ("Observe", "u", "mode=Observe", Nothing, "Wait"),
        ("other steps", "u", "steps=U", Nothing, "Wait"),
        ("outside the window", "u", "close", Nothing, "Wait"),
        ("the policy is deleted", "u", "", NoPolicy, "Wait"),
    ] {
        let mut fixture = Fixture::after(letters, if letters == "db" { "drain=Drained" } else { "" });
        script.split_whitespace().for_each(|event| fixture.take(event));
        let claim = fixture.agents_answer(None);
        let noted = if let Note(result) = knows { vec![fixture.agents_answer(result)] } else { Vec::new() };
        let found = decide_order(&OrderInput {
            repair: fixture.repair(),
            policy: (!matches!(knows, NoPolicy)).then(|| &*fixture.policies["p"]),
            node: &fixture.node,
            boot_id: if matches!(knows, AnotherBoot) { "boot+" } else { "boot" },
            allowed: if matches!(knows, NoRights) { &[] } else { &[RepairRight::RestartUnit, RepairRight::Reboot] },
            known_scripts: &[],
            noted: &noted,
            claimed: matches!(knows, ItsClaim | Note(_)).then_some(&claim),
            now: at(0) + fixture.now,
        });
        let found = match found {
            AgentDecision::TakeUp(answer) if answer == claim => "TakeUp".into(),
            AgentDecision::Answer(AgentAnswer { result: Some(result), .. }) => format!("{result:?}"),
            other => format!("{other:?}"),
        };
        assert_eq!(found, expected, "{case}");
    }
}
