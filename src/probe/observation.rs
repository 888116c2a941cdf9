//! What one run of a probe saw.

use std::borrow::Cow;
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;

use super::error::ProbeError;

/// All that one run of a probe found out.
#[derive(Debug)]
pub enum Findings {
    /// The probe has one target, or could not find out which it has.
    Single(Result<Observation, ProbeError>),
    Many(Vec<Target>),
}

/// One of a probe's many targets, and what a run saw of it.
#[derive(Debug)]
pub struct Target {
    pub name: String,
    pub result: Result<Observation, ProbeError>,
    /// Whether it stands for a folder that could not be listed, which may hold any number of targets.
    pub is_unlisted: bool,
}

impl Findings {
    pub fn observations(&self) -> impl Iterator<Item = &Observation> {
        let (single, many) = match self {
            Self::Single(result) => (Some(result), [].as_slice()),
            Self::Many(targets) => (None, targets.as_slice()),
        };
        single.into_iter().chain(many.iter().map(|target| &target.result)).flatten()
    }
}

/// The names that are missing from an observation's fields, each with the reason.
pub type MissingFields = Vec<(Cow<'static, str>, String)>;

#[derive(Debug)]
pub struct Observation<T = Value> {
    /// The observed values, which expressions read as `self`.
    pub fields: T,
    /// Whether the run passes if the probe has no `expect`.
    pub passes: bool,
    /// What it saw, for a person. It never quotes a file, a response body, a header or an environment value.
    pub summary: String,
    pub absent: MissingFields,
}

impl Observation {
    /// Adds the fields that the kinds share.
    pub fn complete(&mut self, target: Option<&str>, duration: Duration) {
        self.fields["durationSeconds"] = duration.as_secs_f64().into();
        if let Some(target) = target {
            self.fields["target"] = target.into();
        }
    }

    /// About how much memory it takes.
    pub fn memory_bytes(&self) -> usize {
        let notes = self.absent.iter().map(|(_, why)| why).chain([&self.summary]);
        memory_bytes(&self.fields) + notes.map(|note| STRING_OVERHEAD + note.capacity()).sum::<usize>()
    }
}

/// What the allocator adds to a short string, at most.
const STRING_OVERHEAD: usize = 32;

fn memory_bytes(value: &Value) -> usize {
    /// An object allocates its fields in nodes of this size, which are at least half full but for the first.
    const NODE_BYTES: usize = 640;
    match value {
        Value::String(text) => STRING_OVERHEAD + text.capacity(),
        Value::Array(items) => items.capacity() * size_of::<Value>() + items.iter().map(memory_bytes).sum::<usize>(),
        Value::Object(fields) => {
            let contents = fields.iter().map(|(name, value)| STRING_OVERHEAD + name.len() + memory_bytes(value));
            contents.sum::<usize>() + fields.len().div_ceil(6) * NODE_BYTES
        }
        _ => 0,
    }
}

impl<T: Serialize> Observation<T> {
    /// Turns a kind's own type into the JSON that expressions see. Fields that are `None` are left out.
    pub fn into_json(self) -> Result<Observation, ProbeError> {
        let Self { fields, passes, summary, absent } = self;
        let mut fields = serde_json::to_value(fields).map_err(ProbeError::internal)?;
        if let Some(object) = fields.as_object_mut() {
            object.retain(|_, value| !value.is_null());
        }
        Ok(Observation { fields, passes, summary, absent })
    }
}
