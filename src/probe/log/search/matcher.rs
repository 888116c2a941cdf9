//! Tests the records of a batch against one probe's patterns.

use std::ops::Range;

use memchr::memmem::Finder;

use super::filter::RecordFilter;
use super::meter::{Interrupted, SearchMeter};
use super::multiline::MultilineBuffer;
use super::prefilter::prefilter;
use super::subject::LineSubject;
use crate::api::probe::log::{DEVICE_GROUP, LogProbe, PID_GROUP};
use crate::pattern::{Pattern, Searcher};
use crate::probe::log::source::batch::Batch;
use crate::probe::log::state::latch::Sample;

const SAMPLE_LINE_LIMIT: usize = 1024;
const SAMPLE_GROUP_LIMIT: usize = 256;
/// What the meter is charged for taking up a line at all, and for looking for one literal in it.
const STEPS_PER_LINE: usize = 8;

/// What a line means for one probe.
pub enum LineMatch<'a> {
    /// `pattern` matched this line, or these lines.
    Match(&'a [u8]),
    /// `clearPattern` matched.
    Clear,
}

/// One probe's compiled patterns and filters.
pub struct Matcher {
    filter: RecordFilter,
    pattern: Searcher,
    clear: Option<Searcher>,
    /// Every line that `clearPattern` matches, and some line of every match of `pattern`, contains one of these. `None`
    /// if every line must be tested.
    pub literals: Option<Vec<Finder<'static>>>,
    /// `None` unless a match can span lines.
    multiline: Option<MultilineBuffer>,
    /// The numbers of the groups that name a device, and of those that name a process.
    subject_groups: [Vec<usize>; 2],
}

impl Matcher {
    pub fn new(settings: &LogProbe) -> Result<Self, String> {
        let pattern = Pattern::parse(&settings.pattern)?;
        let clear = settings.clear_pattern.as_deref().map(Pattern::parse).transpose()?;
        let both = || [&pattern].into_iter().chain(&clear);
        let literals: Option<Vec<_>> = both().map(|pattern| prefilter(&pattern.tree)).collect();
        let span = settings.buffer_lines.filter(|lines| *lines > 1 && pattern.can_match_newline());
        Ok(Self {
            filter: RecordFilter::new(settings, both().all(|pattern| pattern.not_go.is_none()))?,
            pattern: Searcher::new(&pattern, true)?,
            clear: clear.as_ref().map(|clear| Searcher::new(clear, false)).transpose()?,
            literals: literals.map(|lists| lists.iter().flatten().map(|text| Finder::new(text).into_owned()).collect()),
            multiline: span.map(MultilineBuffer::new),
            subject_groups: [DEVICE_GROUP, PID_GROUP].map(|name| pattern.groups_named(name)),
        })
    }

    /// The matched text and its capture groups, cut to a size that is safe to store.
    pub fn sample(&self, text: &[u8], meter: &mut SearchMeter) -> Result<Sample, Interrupted> {
        let cut = |bytes: &[u8], limit: usize| String::from_utf8_lossy(&bytes[..bytes.len().min(limit)]).into_owned();
        meter.charge(self.pattern.group_steps(text.len()))?;
        let groups =
            self.pattern.groups(text).into_iter().map(|group| cut(group.unwrap_or_default(), SAMPLE_GROUP_LIMIT));
        Ok(Sample { line: cut(text, SAMPLE_LINE_LIMIT), groups: groups.collect() })
    }

    /// The devices and processes that a match names.
    pub fn subjects(&self, sample: &Sample) -> Vec<LineSubject> {
        let [devices, processes] = self.subject_groups.each_ref().map(|numbers| {
            numbers.iter().filter_map(|number| sample.groups.get(*number)).filter(|text| !text.is_empty()).cloned()
        });
        devices.map(LineSubject::Device).chain(processes.map(LineSubject::Process)).collect()
    }

    /// Calls `report`, in order, for each line that matches or clears, with the offset of its record. `candidates` are
    /// the records that may contain one of [`Self::literals`], in order.
    pub fn search(
        &mut self,
        batch: &Batch,
        candidates: &[Range<usize>],
        meter: &mut SearchMeter,
        report: &mut dyn FnMut(usize, LineMatch),
    ) -> Result<(), Interrupted> {
        let mut next = 0;
        for stop in candidates.iter().map(|record| record.start).chain([batch.text.len()]) {
            let mut has_skipped = false;
            while next <= stop && next < batch.text.len() {
                if !has_skipped && self.can_skip() {
                    (next, has_skipped) = (self.first_needed(batch, next..stop, meter)?, true);
                    continue;
                }
                let record = batch.record_at(next);
                next = record.end + 1;
                self.search_record(batch, record, meter, report)?;
            }
        }
        Ok(())
    }

    /// Whether no match can end in a record that has none of the literals.
    fn can_skip(&self) -> bool {
        self.literals.is_some() && !self.multiline.as_ref().is_some_and(MultilineBuffer::has_literal)
    }

    /// Where to go on, given that no match ends in `gap`. Its last lines are still needed if a later match can span them.
    fn first_needed(&self, batch: &Batch, gap: Range<usize>, meter: &mut SearchMeter) -> Result<usize, Interrupted> {
        let (mut start, mut missing) = (gap.end, self.multiline.as_ref().map_or(0, |multiline| multiline.limit));
        while missing > 0 && start > gap.start {
            let record = batch.record_at(start - 1);
            start = record.start;
            self.filter.each_line(batch, record, |line| {
                missing = missing.saturating_sub(self.filter.message(line, meter)?.is_some().into());
                Ok(())
            })?;
        }
        Ok(start)
    }

    fn search_record(
        &mut self,
        batch: &Batch,
        record: Range<usize>,
        meter: &mut SearchMeter,
        report: &mut dyn FnMut(usize, LineMatch),
    ) -> Result<(), Interrupted> {
        let Self { filter, pattern, clear, literals, multiline, .. } = self;
        let start = record.start;
        filter.each_line(batch, record, |line| {
            meter.charge((STEPS_PER_LINE + line.len() / 64) * literals.as_ref().map_or(1, Vec::len))?;
            let has_literal =
                literals.as_ref().is_none_or(|all| all.iter().any(|literal| literal.find(line).is_some()));
            if !has_literal && multiline.is_none() {
                return Ok(());
            }
            let Some(message) = filter.message(line, meter)? else { return Ok(()) };
            if let Some(clear) = clear.as_ref().filter(|_| has_literal) {
                meter.charge(clear.search_steps(message.len()))?;
                if clear.is_match(message) {
                    multiline.iter_mut().for_each(MultilineBuffer::clear);
                    report(start, LineMatch::Clear);
                    return Ok(());
                }
            }
            let found = if let Some(multiline) = multiline {
                multiline.push_and_match(message, has_literal, pattern, meter)?
            } else {
                meter.charge(pattern.search_steps(message.len()))?;
                pattern.is_match(message).then_some(message)
            };
            if let Some(text) = found {
                report(start, LineMatch::Match(text));
            }
            Ok(())
        })
    }
}
