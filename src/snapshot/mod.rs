//! The slim copy of a Node that both roles hold, and the records that nodepulse keeps in its annotations.

mod action_record;
mod condition_record;
mod edit;
mod effect;
mod hold_record;
mod json;
mod node;
mod peer_record;
mod pool;
mod repair_record;
mod run_record;
mod silence_record;
mod stored;
mod version;

pub use action_record::{
    ACTIONS_ANNOTATION, ActionRecord, AppliedAction, ByAction, DrainProgress, DrainState, RECORD_IS_NEWER,
    RemovedTaint, RepairLink, RepairLinkState,
};
pub use condition_record::{CONDITIONS_ANNOTATION, ConditionRecord, PolicyRecord, short_uid};
pub use edit::{FieldsRead, Guard, NodeEdit};
pub use effect::Effect;
pub use hold_record::{HOLD_ANNOTATION, HoldRecord};
pub use json::to_json;
pub use node::{AGENT, Author, CONTROLLER, Condition, NodeSnapshot, Taint};
pub use peer_record::{MAX_PEERS, PEERS_ANNOTATION, Peer, PeerRecord};
pub use repair_record::{AgentAnswer, AgentObstacle, REPAIR_ANNOTATION, RepairRecord, RepairRight};
pub use run_record::{RUN_ANNOTATION, RunRecord};
pub use silence_record::{SILENCES_ANNOTATION, SILENCES_BYTES, Silence, SilenceRecord};
pub use stored::{RecordFormat, Stored};
pub use version::is_older;
