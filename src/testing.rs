//! Builds policies, Nodes and probe verdicts for unit tests.

use std::sync::Arc;

use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use crate::api::ConditionStatus;
use crate::condition::update::{self, LastWritten, Verdicts};
use crate::policy::{Policies, Policy, compile};
use crate::probe::verdict::outcome::Outcome;
use crate::snapshot::{Author, Condition, NodeSnapshot};
use crate::time::Timestamp;

/// The same cases on every run, unless `PROPTEST_RNG_SEED` asks for others.
pub fn seeded() -> Config {
    let config = Config { failure_persistence: None, ..Config::default() };
    if config.rng_seed == RngSeed::Random { Config { rng_seed: RngSeed::Fixed(1), ..config } } else { config }
}

/// A time this many seconds after a fixed start.
pub fn at(seconds: i64) -> Timestamp {
    Timestamp::from_timestamp(1_800_000_000 + seconds, 0).unwrap()
}

pub fn merged(mut base: Value, fields: Value) -> Value {
    let Value::Object(fields) = fields else { panic!("not an object") };
    base.as_object_mut().unwrap().extend(fields);
    base
}

/// A policy whose probe `a` decides the condition `C`, with `fields` of the spec replaced.
pub fn policy(name: &str, fields: Value) -> Policy {
    let conditions =
        fields.get("probes").is_none().then(|| json!([{"type": "C", "trueWhen": "Failing", "probes": ["a"]}]));
    let spec = merged(json!({"probes": [{"name": "a", "file": {"path": "/"}}], "conditions": conditions}), fields);
    let metadata = json!({"name": name, "uid": name, "generation": 1, "creationTimestamp": "2025-01-01T00:00:00Z"});
    compile(&json!({"metadata": metadata, "spec": spec}).into())
}

/// A policy that takes the condition `C` over from another tool.
pub fn adopting(name: &str) -> Policy {
    policy(name, json!({"conditions": [{"type": "C", "trueWhen": "Failing", "probes": ["a"], "adopt": true}]}))
}

/// A policy that the server accepts and the compiler does not.
pub fn invalid(name: &str) -> Policy {
    let conditions = json!([{"type": "C", "trueWhen": "Failing", "probes": ["a"], "adopt": true}]);
    policy(
        name,
        json!({"probes": [{"name": "a", "file": {"path": "/"}, "expect": "self.nope"}], "conditions": conditions}),
    )
}

/// `policy` as if it had been created in `year`.
pub fn created(policy: Policy, year: &str) -> Policy {
    Policy { created: format!("{year}-01-01T00:00:00Z").parse::<Timestamp>().unwrap().timestamp(), ..policy }
}

pub fn policies(policies: impl IntoIterator<Item = Policy>) -> Policies {
    policies.into_iter().map(|policy| (policy.name.clone(), Arc::new(policy))).collect()
}

pub fn node() -> NodeSnapshot {
    let labels = vec![("pool".into(), "gpu".into())];
    NodeSnapshot {
        name: "n".into(),
        uid: "uid".into(),
        labels,
        boot_id: Some("boot".into()),
        ..NodeSnapshot::default()
    }
}

pub fn condition(type_: &str, author: Author) -> Condition {
    let (heartbeat, transition) = (Some(at(-10)), Some(at(-500)));
    Condition {
        type_: type_.into(),
        status: ConditionStatus::True,
        reason: "R".into(),
        message: "m".into(),
        heartbeat,
        transition,
        author,
    }
}

/// `P`ass, `F`ail or `E`rror; anything else is pending.
pub fn outcome(letter: char) -> Option<Outcome> {
    match letter {
        'P' => Some(Outcome::Pass),
        'F' => Some(Outcome::Fail("broken".into())),
        'E' => Some(Outcome::Error("blind".into())),
        _ => None,
    }
}

/// The verdicts of the probes `a`, `b` and so on, in every policy.
pub struct Fixed {
    pub outcomes: Vec<Option<Outcome>>,
    pub on_schedule: bool,
    /// What the last runs of the pending probes gave.
    pub provisional: Option<Outcome>,
}

impl Fixed {
    pub fn new(letters: &str) -> Self {
        Self { outcomes: letters.chars().map(outcome).collect(), on_schedule: true, provisional: None }
    }
}

impl Verdicts for Fixed {
    fn verdict(&self, _: &str, probe: &str) -> Option<&Outcome> {
        self.outcomes[usize::from(probe.as_bytes()[0] - b'a')].as_ref()
    }

    fn on_schedule(&self, _: &str, _: &str) -> bool {
        self.on_schedule
    }

    fn provisional_verdict(&self, policy: &str, probe: &str) -> Option<&Outcome> {
        self.verdict(policy, probe).or(self.provisional.as_ref())
    }
}

/// `node` after an agent has written these verdicts to it.
pub fn published(policies: &Policies, node: &NodeSnapshot, letters: &str) -> NodeSnapshot {
    let (verdicts, last_written) = (&Fixed::new(letters), &LastWritten::default());
    update::plan_update(&update::UpdateInput {
        policies,
        node,
        verdicts,
        last_written,
        boot_id: "boot",
        left_out: &[],
        now: at(0),
    })
    .node
}
