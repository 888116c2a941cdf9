//! Turns a record into the lines that one probe's `pattern` and `clearPattern` see.

use std::borrow::Cow;
use std::ops::Range;

use super::meter::{Interrupted, SearchMeter};
use crate::api::probe::log::{LogProbe, LogSource};
use crate::pattern::{Pattern, Searcher};
use crate::probe::log::source::batch::{Batch, JournalOrigin};
use crate::probe::log::source::lines::text_to_split;

/// A probe's `units`, `identifiers`, `wholeRecord`, `excludePattern` and `messagePattern`.
pub struct RecordFilter {
    units: Option<Vec<String>>,
    identifiers: Option<Vec<String>>,
    whole_record: bool,
    /// Go takes a byte that is not UTF-8 as the replacement character. A pattern that only release 0.1 accepted may be
    /// looking for that byte.
    replaces_bad_utf8: bool,
    exclude: Option<Searcher>,
    message: Option<Searcher>,
}

impl RecordFilter {
    /// `are_go` says whether `pattern` and `clearPattern` are in Go's syntax.
    pub fn new(settings: &LogProbe, are_go: bool) -> Result<Self, String> {
        let parse = |source: &Option<String>| source.as_deref().map(Pattern::parse).transpose();
        let (exclude, message) = (parse(&settings.exclude_pattern)?, parse(&settings.message_pattern)?);
        Ok(Self {
            units: settings.units.as_ref().map(|units| units.iter().map(|unit| full_unit_name(unit)).collect()),
            identifiers: settings.identifiers.clone(),
            whole_record: settings.whole_record && settings.source != LogSource::File,
            replaces_bad_utf8: are_go && exclude.iter().chain(&message).all(|pattern| pattern.not_go.is_none()),
            exclude: exclude.map(|pattern| Searcher::new(&pattern, false)).transpose()?,
            message: message.map(|pattern| Searcher::new(&pattern, true)).transpose()?,
        })
    }

    /// Calls `visit` with each line of the record, if the probe selects the record.
    pub fn each_line(
        &self,
        batch: &Batch,
        record: Range<usize>,
        mut visit: impl FnMut(&[u8]) -> Result<(), Interrupted>,
    ) -> Result<(), Interrupted> {
        let has_selectors = self.units.is_some() || self.identifiers.is_some();
        if has_selectors && !batch.origin(record.start).is_some_and(|origin| self.selects(origin)) {
            return Ok(());
        }
        let mut visit = |line: &[u8]| {
            let replaced = (self.replaces_bad_utf8 && !line.is_ascii()).then(|| String::from_utf8_lossy(line));
            visit(replaced.as_deref().map_or(line, str::as_bytes))
        };
        let (is_from_kernel, text) = (batch.is_from_kernel(record.start), &batch.text[record]);
        let to_split: Option<Cow<_>> =
            if self.whole_record { None } else { text_to_split(text, batch.is_escaped, is_from_kernel) };
        let Some(lines) = to_split else { return visit(text) };
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', &lines).chain([lines.len()]) {
            let line = &lines[start..end];
            visit(line.strip_suffix(b"\r").unwrap_or(line))?;
            start = end + 1;
        }
        Ok(())
    }

    /// The part of a line that the patterns see, unless the line is skipped.
    pub fn message<'a>(&self, line: &'a [u8], meter: &mut SearchMeter) -> Result<Option<&'a [u8]>, Interrupted> {
        if let Some(exclude) = &self.exclude {
            meter.charge(exclude.search_steps(line.len()))?;
            if exclude.is_match(line) {
                return Ok(None);
            }
        }
        let Some(message) = &self.message else { return Ok(Some(line)) };
        meter.charge(message.group_steps(line.len()))?;
        let groups = message.groups(line);
        Ok(groups.get(usize::from(groups.len() > 1)).copied().flatten())
    }

    fn selects(&self, origin: &JournalOrigin) -> bool {
        let allows = |wanted: &Option<Vec<String>>, found: Option<&[u8]>| {
            wanted.as_ref().is_none_or(|names| names.iter().any(|name| Some(name.as_bytes()) == found))
        };
        origin.units.iter().any(|unit| allows(&self.units, unit.as_deref()))
            && allows(&self.identifiers, origin.identifier.as_deref())
    }
}

/// A name with no suffix is a service.
pub fn full_unit_name(name: &str) -> String {
    const TYPES: [&str; 11] =
        ["service", "socket", "device", "mount", "automount", "swap", "target", "path", "timer", "slice", "scope"];
    let has_suffix = name.rsplit_once('.').is_some_and(|(_, suffix)| TYPES.contains(&suffix));
    if has_suffix { name.to_owned() } else { format!("{name}.service") }
}
