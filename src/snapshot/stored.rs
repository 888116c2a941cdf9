//! A record that nodepulse keeps as versioned JSON in a Node annotation.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// A versioned JSON annotation as found on a Node, where anyone may have edited it.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Stored<T> {
    #[default]
    Absent,
    /// Not JSON, or not of this shape.
    Unreadable,
    /// Of a version that this build does not know, as after a rollback.
    Newer,
    Valid(Arc<T>),
}

/// The content of a versioned annotation.
pub trait RecordFormat: Serialize + DeserializeOwned {
    const VERSION: u32;

    fn into_text(self) -> Option<String> {
        Stored::Valid(Arc::new(self)).text()
    }

    /// Drops entries that nodepulse would never have written, and so must be someone else's edit.
    fn sanitize(&mut self) {}
}

/// Reading the text twice is cheaper than `flatten`, which copies all of it.
#[derive(Deserialize)]
struct OnlyVersion {
    version: u32,
}

#[derive(Serialize)]
struct WithVersion<T> {
    version: u32,
    #[serde(flatten)]
    content: T,
}

impl<T: RecordFormat> Stored<T> {
    pub fn parse(annotation: Option<&str>) -> Self {
        // Serde would also read a struct from a list of its fields.
        let Some(text) = annotation.filter(|text| text.trim_start().starts_with('{')) else {
            return if annotation.is_some() { Self::Unreadable } else { Self::Absent };
        };
        match serde_json::from_str(text) {
            Ok(OnlyVersion { version }) if version > T::VERSION => Self::Newer,
            Ok(OnlyVersion { version }) if version == T::VERSION => {
                serde_json::from_str(text).map_or(Self::Unreadable, |mut content: T| {
                    content.sanitize();
                    Self::Valid(Arc::new(content))
                })
            }
            _ => Self::Unreadable,
        }
    }

    /// The annotation's text. An unreadable or newer one gives an empty string: its text is not kept, and a patch only
    /// needs it to differ from any valid record.
    pub fn text(&self) -> Option<String> {
        match self {
            Self::Absent => None,
            Self::Unreadable | Self::Newer => Some(String::new()),
            Self::Valid(content) => serde_json::to_string(&WithVersion { version: T::VERSION, content }).ok(),
        }
    }
}
