//! The content of the state file: what probes remember across restarts, and what resets it.
//!
//! A probe's position in its source and its matches change together, so no line is counted twice, whichever version of
//! the file a restart finds. The serialized names are a released format and must not change.
//!
//! | field | meaning |
//! |---|---|
//! | `version` | 1 |
//! | `bootId`, `nodeUid`, `ack` | the boot, the Node and the last ack that the matches belong to |
//! | `probes` | an object with the fields below for each `POLICY-UID/PROBE` |
//! | `source` | `Kernel`, `Journal`, `Journal:PATH` or `File:PATH` |
//! | `position` | null, or one of the next three |
//! | `position.kernel` | `next`: the sequence number of the next record |
//! | `position.journal` | the last entry's `monotonic` (microseconds), `sequenceId` and `sequence` |
//! | `position.file` | `inode`, `offset`, and `hash`: 32-bit FNV-1a of up to 256 bytes before the offset |
//! | `since` | until the probe has caught up, the earliest time that counts; then null |
//! | `matches` | `count`, the `times` of the latest 1000, and the `last` one's `line` and `groups`; `inherited` is the message of a latch restored from the Node |
//! | `targets` | beside `probes`, for each probe with `rememberTargets`: the `names` that have passed, and as `selection` its `glob`, `exclude` and `where` |
//!
//! `since` and `times` are in milliseconds since boot.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::latch::Matches;
use crate::api::probe::log::{LogProbe, LogSource};

const VERSION: u32 = 1;

/// The saved state of all log probes on one node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LogCheckpoint {
    boot_id: String,
    node_uid: String,
    /// The last value of the ack annotation.
    ack: Option<String>,
    /// Keyed by [`key`].
    pub probes: BTreeMap<String, ProbeCheckpoint>,
    /// For the probes that have `rememberTargets`, by the same key.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub targets: BTreeMap<String, SeenTargets>,
}

/// The targets that one probe has judged.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SeenTargets {
    /// The probe's `glob`, `exclude` and `where` at that time.
    pub selection: Value,
    pub names: BTreeSet<String>,
}

/// One probe's position in its source, and its matches up to that position.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(expecting = "struct Entry")] // The warning about a damaged state file quotes this text.
pub struct ProbeCheckpoint {
    source: String,
    /// `None` before the first read.
    pub position: Option<Position>,
    /// Lines from before this time, in milliseconds since boot, do not count. `None` once the probe has caught up.
    pub since: Option<u64>,
    pub matches: Matches,
}

/// How far a source has been read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Position {
    /// The sequence number of the next record.
    Kernel { next: u64 },
    /// The last entry that was read.
    Journal { monotonic: u64, sequence_id: String, sequence: u64 },
    /// The hash is of the bytes before the offset, and shows that the file is still the same.
    File { inode: u64, offset: u64, hash: u32 },
}

/// A probe's key in the checkpoint. It uses the policy's UID, so that an edited policy keeps its state and a re-created
/// one starts afresh.
pub fn key(policy_uid: &str, probe: &str) -> String {
    format!("{policy_uid}/{probe}")
}

/// Identifies a source: probes with the same key share a reader. The state file stores it, so it must not change.
pub fn source_key(settings: &LogProbe) -> String {
    let name = match settings.source {
        LogSource::Kernel => "Kernel",
        LogSource::Journal => "Journal",
        LogSource::File => "File",
    };
    settings.path.as_ref().map_or_else(|| name.to_owned(), |path| format!("{name}:{path}"))
}

impl LogCheckpoint {
    pub fn parse(json: &[u8]) -> Result<Self, String> {
        let file: Value = serde_json::from_slice(json).map_err(|error| error.to_string())?;
        if file["version"] != VERSION {
            return Err(format!("it is not of version {VERSION}"));
        }
        Self::deserialize(file).map_err(|error| error.to_string())
    }

    pub fn to_json(&self) -> serde_json::Result<String> {
        #[derive(Serialize)]
        struct File<'a> {
            version: u32,
            #[serde(flatten)]
            checkpoint: &'a LogCheckpoint,
        }
        serde_json::to_string(&File { version: VERSION, checkpoint: self })
    }

    /// Records the boot ID. A new one clears every match and target, and makes every line logged since the boot count.
    pub fn update_boot_id(&mut self, boot_id: &str) {
        if self.boot_id != boot_id {
            boot_id.clone_into(&mut self.boot_id);
            self.targets.clear();
            for entry in self.probes.values_mut() {
                entry.matches.clear();
                entry.position.take_if(|position| !matches!(position, Position::File { .. }));
                entry.since = Some(0);
            }
        }
    }

    /// Records the Node's UID and ack annotation. A new value of either clears every match and target, and returns true.
    /// Positions are kept, or the same lines would latch again.
    pub fn update_node(&mut self, uid: &str, ack: Option<&str>) -> bool {
        let clears = self.node_uid != uid || ack.is_some_and(|ack| self.ack.as_deref() != Some(ack));
        if clears {
            (self.node_uid, self.ack) = (uid.to_owned(), ack.map(str::to_owned));
            self.probes.values_mut().for_each(|entry| entry.matches.clear());
            self.targets.clear();
        }
        clears
    }

    /// Latches a probe that the Node shows as failed, unless the probe already has a checkpoint.
    pub fn restore_latch(&mut self, key: String, message: &str) {
        self.probes.entry(key).or_insert_with(|| {
            let mut entry = ProbeCheckpoint::default();
            entry.matches.restored_message = Some(message.to_owned());
            entry
        });
    }

    /// Starts a probe at `since` if it is new or its source has changed. Any other probe keeps its position.
    pub fn register(&mut self, key: &str, source: &str, since: u64) {
        let entry = self.probes.entry(key.to_owned()).or_default();
        if entry.source != source {
            (entry.source, entry.position, entry.since) = (source.to_owned(), None, Some(since));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Agents of later releases must go on reading this.
    const VERSION_1: &str = concat!(
        r#"{"version":1,"bootId":"boot","nodeUid":"node","ack":"first","probes":{"#,
        r#""uid/file":{"source":"File:/log","position":{"file":{"inode":12,"offset":34,"hash":56}},"since":null,"#,
        r#""matches":{"count":1,"times":[7000],"last":{"line":"fault 3","groups":["fault 3","3"]}}},"#,
        r#""uid/journal":{"source":"Journal","position":{"journal":{"monotonic":9,"sequenceId":"ab","sequence":2}},"#,
        r#""since":null,"matches":{"count":0,"times":[],"last":{"line":"","groups":[]}}},"#,
        r#""uid/kernel":{"source":"Kernel","position":{"kernel":{"next":5}},"since":100,"#,
        r#""matches":{"count":0,"times":[],"last":{"line":"","groups":[]}}}}}"#,
    );

    fn checkpoint() -> LogCheckpoint {
        LogCheckpoint::parse(VERSION_1.as_bytes()).unwrap()
    }

    #[test]
    fn version_1_is_read_and_written_as_it_was_released() {
        assert_eq!(checkpoint().to_json().unwrap(), VERSION_1);
        for damaged in ["", "\0\0", "[]", &VERSION_1[..90], &VERSION_1.replace("\"version\":1", "\"version\":2")] {
            assert!(LogCheckpoint::parse(damaged.as_bytes()).is_err(), "{damaged}");
        }
    }

    #[test]
    fn what_clears_a_latch_and_what_moves_a_position() {
        type Step = fn(&mut LogCheckpoint);
        let cases: [(&str, Step, u64, bool, Option<u64>); 9] = [
            ("a restart", |checkpoint| checkpoint.update_boot_id("boot"), 1, true, None),
            ("a reboot", |checkpoint| checkpoint.update_boot_id("next"), 0, true, Some(0)),
            ("the same ack", |checkpoint| assert!(!checkpoint.update_node("node", Some("first"))), 1, true, None),
            ("a new ack", |checkpoint| assert!(checkpoint.update_node("node", Some("second"))), 0, true, None),
            (
                "an ack that is removed and put back",
                |checkpoint| {
                    assert!(!checkpoint.update_node("node", None) && !checkpoint.update_node("node", Some("first")))
                },
                1,
                true,
                None,
            ),
            ("a new Node", |checkpoint| assert!(checkpoint.update_node("other", Some("first"))), 0, true, None),
            ("an edit", |checkpoint| checkpoint.register("uid/file", "File:/log", 8), 1, true, None),
            ("an edit of the source", |checkpoint| checkpoint.register("uid/file", "Kernel", 8), 1, false, Some(8)),
            ("another probe", |checkpoint| checkpoint.register("uid/new", "Kernel", 8), 1, true, None),
        ];
        for (case, step, count, has_position, since) in cases {
            let mut checkpoint = checkpoint();
            step(&mut checkpoint);
            let entry = &checkpoint.probes["uid/file"];
            assert_eq!(
                (entry.matches.count(), entry.position.is_some(), entry.since),
                (count, has_position, since),
                "{case}"
            );
        }
    }

    #[test]
    fn the_kernel_and_the_journal_count_anew_in_each_boot() {
        let mut checkpoint = checkpoint();
        checkpoint.update_boot_id("next");
        assert_eq!(
            [&checkpoint.probes["uid/kernel"].position, &checkpoint.probes["uid/journal"].position],
            [&None, &None]
        );
    }
}
