//! Holds the latest lines for a pattern whose matches can span several, as `bufferLines` allows.

use std::collections::VecDeque;

use super::meter::{Interrupted, SearchMeter};
use crate::pattern::Searcher;
use crate::probe::log::source::batch::LINE_LIMIT;
use crate::probe::log::source::lines::line_start;

/// The latest lines that are part of no match, joined by newlines.
pub struct MultilineBuffer {
    pub limit: usize,
    text: Vec<u8>,
    /// Each line's length, and whether it has one of the pattern's literals.
    lines: VecDeque<(usize, bool)>,
}

impl MultilineBuffer {
    pub fn new(limit: usize) -> Self {
        Self { limit, text: Vec::new(), lines: VecDeque::new() }
    }

    pub fn clear(&mut self) {
        self.lines.clear();
    }

    /// Whether a match can end in the next line even if that line has none of the pattern's literals.
    pub fn has_literal(&self) -> bool {
        self.lines.iter().any(|(_, has_literal)| *has_literal)
    }

    /// Adds a line, and returns the lines of a match that ends in it.
    pub fn push_and_match(
        &mut self,
        line: &[u8],
        has_literal: bool,
        pattern: &Searcher,
        meter: &mut SearchMeter,
    ) -> Result<Option<&[u8]>, Interrupted> {
        if self.lines.is_empty() {
            self.text.clear();
        } else {
            self.text.push(b'\n');
        }
        while (self.lines.len() >= self.limit || self.text.len() > LINE_LIMIT)
            && let Some((length, _)) = self.lines.pop_front()
        {
            self.text.drain(..=length);
        }
        let newest = self.text.len();
        self.text.extend_from_slice(&line[..line.len().min(LINE_LIMIT)]);
        self.lines.push_back((self.text.len() - newest, has_literal));
        let mut start = 0;
        while self.has_literal() {
            meter.charge(pattern.search_steps(self.text.len() - start))?;
            let Some(found) = pattern.find_at(&self.text, start) else { break };
            if found.end >= newest {
                // Empty the buffer, so that no line is part of two matches.
                self.lines.clear();
                return Ok(Some(&self.text[line_start(&self.text, found.start)..]));
            }
            start = found.end + usize::from(found.is_empty());
        }
        Ok(None)
    }
}
