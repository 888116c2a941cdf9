//! The records of one read from a log source, with the age and origin of each.
//!
//! A record is one message of the kernel, one entry of the journal, or one line of a file.

use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use memchr::memchr;

use super::lines::line_start;
use super::timestamp::TimestampParser;

/// The size of a read, and of the part of a line that is searched.
pub const LINE_LIMIT: usize = 64 * 1024;
const RECORDS_LIMIT: usize = 1024;

/// The records of one read.
#[derive(Default)]
pub struct Batch {
    /// Whole records, each ending in a newline. The journal's can hold further newlines.
    pub text: Vec<u8>,
    /// Whether the records have the escapes of /dev/kmsg.
    pub is_escaped: bool,
    /// For the kernel and the journal: the records that make up `text`, in order.
    records: Vec<BatchRecord>,
    /// Dates the lines, if they were already in a file when it was opened.
    pub timestamps: Option<Rc<TimestampParser>>,
    /// How many lines before these were overwritten or unreadable.
    pub lost: u64,
}

/// One kernel or journal message.
struct BatchRecord {
    end: usize,
    age: Duration,
    origin: JournalOrigin,
}

/// Who wrote a journal entry. What the writer claimed against journald's own evidence is left out.
#[derive(Default)]
pub struct JournalOrigin {
    /// The unit that it came from, and the one that systemd says it is about.
    pub units: [Option<Rc<[u8]>>; 2],
    pub identifier: Option<Rc<[u8]>>,
}

impl Batch {
    pub fn clear(&mut self) {
        self.text.clear();
        self.records.clear();
        (self.is_escaped, self.timestamps, self.lost) = (false, None, 0);
    }

    pub fn is_full(&self) -> bool {
        self.text.len() >= LINE_LIMIT || self.records.len() >= RECORDS_LIMIT
    }

    /// Whether the read probably stopped for lack of room, and not at the end of the log. A file's batch is rarely
    /// quite full, since it ends with a whole line.
    pub fn suggests_backlog(&self) -> bool {
        self.is_full() || self.text.len() >= LINE_LIMIT / 2
    }

    /// Makes a record of what was added to `text` since the last one.
    pub fn end_record(&mut self, age: Duration, origin: JournalOrigin) {
        if self.text.len() == self.records.last().map_or(0, |last| last.end) || !self.text.ends_with(b"\n") {
            self.text.push(b'\n');
        }
        self.records.push(BatchRecord { end: self.text.len(), age, origin });
    }

    fn record_index(&self, within: usize) -> usize {
        self.records.partition_point(|record| record.end <= within)
    }

    /// The record that contains offset `within`, without its final newline.
    pub fn record_at(&self, within: usize) -> Range<usize> {
        let index = self.record_index(within);
        if let Some(record) = self.records.get(index) {
            return self.records[..index].last().map_or(0, |previous| previous.end)..record.end - 1;
        }
        let end = memchr(b'\n', &self.text[within..]).map_or(self.text.len(), |newline| within + newline);
        line_start(&self.text, within)..end
    }

    pub fn origin(&self, within: usize) -> Option<&JournalOrigin> {
        self.records.get(self.record_index(within)).map(|record| &record.origin)
    }

    pub fn is_from_kernel(&self, within: usize) -> bool {
        self.is_escaped || self.origin(within).is_some_and(|origin| origin.identifier.as_deref() == Some(b"kernel"))
    }

    /// How long ago the record that starts at `start` was written.
    pub fn age(&self, start: usize) -> Duration {
        match &self.timestamps {
            Some(timestamps) => timestamps.age(&self.text, start),
            None => self.records.get(self.record_index(start)).map_or(Duration::ZERO, |record| record.age),
        }
    }
}
