//! A file, a body or a command's output, read up to a cap.

use serde_json::Value;

pub const CAP: usize = 256 * 1024;

#[derive(Default)]
pub struct Content {
    bytes: Vec<u8>,
    pub truncated: bool,
}

impl Content {
    /// Keeps what fits.
    pub fn push(&mut self, chunk: &[u8]) {
        let (kept, dropped) = chunk.split_at(chunk.len().min(CAP - self.bytes.len()));
        self.bytes.extend_from_slice(kept);
        self.truncated |= !dropped.is_empty();
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes).into_owned()
    }

    /// The content as JSON, or else a note in `absent` on why not. `what` is the note's subject.
    pub fn json(&self, what: &str, absent: &mut Vec<(&'static str, String)>) -> Option<Value> {
        let why = match serde_json::from_slice(self.bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&self.bytes)) {
            _ if self.truncated => format!("{what} is longer than {} KiB", CAP / 1024),
            Ok(json) => return Some(json),
            Err(error) => format!("{what} is not JSON at line {}, column {}", error.line(), error.column()),
        };
        absent.push(("json", why));
        None
    }
}
