//! One probe as a member of a cursor group: it searches each batch, and commits what it found to the checkpoint.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use crate::api::probe::log::MAX_LOG_MATCHES;
use crate::probe::log::search::matcher::{LineMatch, Matcher};
use crate::probe::log::search::meter::{Interrupted, SearchMeter};
use crate::probe::log::search::subject::SubjectLookup;
use crate::probe::log::source::batch::Batch;
use crate::probe::log::source::cursor::millis;
use crate::probe::log::state::checkpoint::ProbeCheckpoint;
use crate::probe::log::state::latch::Sample;
use crate::probe::log::subscription::{Claim, LogSubscription, SAMPLES_KEPT};

/// What the meter is charged for looking a device or a process up, which reads several files.
const LOOKUP_STEPS: usize = 100_000;

pub struct GroupMember {
    pub subscription: Arc<LogSubscription>,
    claim: Claim,
    pub matcher: Matcher,
    found: BatchMatches,
    /// Matches of a `nodeOnly` probe whose device could not be looked up, with their times. Each read tries again.
    undecided: Vec<(u64, Sample)>,
    /// Why those could not be looked up.
    pub lookup_error: Option<String>,
}

/// What was found in the current batch.
#[derive(Default)]
struct BatchMatches {
    cleared: bool,
    matched: u64,
    /// How many matches follow the last line that matched `clearPattern`, and the times of the latest of those.
    counted: u64,
    times: VecDeque<u64>,
    last: Sample,
    for_events: Vec<Sample>,
}

/// A batch, and what all members need to search it.
pub struct BatchInput<'a> {
    pub batch: &'a Batch,
    /// The records that the prefilter let through.
    pub candidates: Vec<Range<usize>>,
    /// The present, and the earliest time that counts, in milliseconds since boot.
    pub now: u64,
    pub since: Option<u64>,
    pub subjects: SubjectLookup<'a>,
}

impl BatchMatches {
    fn count(&mut self, time: u64) {
        (self.matched, self.counted) = (self.matched + 1, self.counted + 1);
        if self.times.len() >= MAX_LOG_MATCHES {
            self.times.pop_front();
        }
        self.times.push_back(time);
    }

    fn clear(&mut self) {
        (self.cleared, self.counted) = (true, 0);
        self.times.clear();
    }
}

impl GroupMember {
    pub fn new(subscription: Arc<LogSubscription>, claim: Claim, matcher: Matcher) -> Self {
        Self { subscription, claim, matcher, found: BatchMatches::default(), undecided: Vec::new(), lookup_error: None }
    }

    /// False once the probe has been removed, or given to another reader.
    pub fn is_current(&self) -> bool {
        self.subscription.is_held_by(self.claim)
    }

    pub fn claim(&self) -> Claim {
        self.claim
    }

    pub fn search(&mut self, input: &mut BatchInput, meter: &mut SearchMeter) -> Result<(), Interrupted> {
        let Self { subscription, matcher, found, undecided, .. } = self;
        let room_for_events = if subscription.raises_events { SAMPLES_KEPT } else { 0 };
        // Finding a match's groups is slow, so it waits until it is known which matches need that.
        let (mut last, mut for_events, mut to_look_up) = (Vec::new(), Vec::new(), Vec::new());
        matcher.search(input.batch, &input.candidates, meter, &mut |start, line| {
            // `None` means that the line was written before this boot.
            let time = input.now.checked_sub(millis(input.batch.age(start)));
            match line {
                _ if time < input.since => {}
                LineMatch::Clear => {
                    found.clear();
                    undecided.clear();
                    to_look_up.clear();
                }
                LineMatch::Match(text) if subscription.settings.node_only => {
                    to_look_up.push((time.unwrap_or(0), text.to_vec()))
                }
                LineMatch::Match(text) => {
                    found.count(time.unwrap_or(0));
                    text.clone_into(&mut last);
                    if for_events.len() < room_for_events {
                        for_events.push(text.to_vec());
                    }
                }
            }
        })?;
        if found.counted > 0 {
            found.last = matcher.sample(&last, meter)?;
        }
        for text in for_events {
            found.for_events.push(matcher.sample(&text, meter)?);
        }
        self.lookup_error = None;
        for (time, sample) in std::mem::take(&mut self.undecided) {
            self.count_if_the_nodes(time, sample, &mut input.subjects);
        }
        for (time, text) in to_look_up {
            let sample = self.matcher.sample(&text, meter)?;
            meter.charge(LOOKUP_STEPS)?;
            self.count_if_the_nodes(time, sample, &mut input.subjects);
        }
        Ok(())
    }

    fn count_if_the_nodes(&mut self, time: u64, sample: Sample, lookup: &mut SubjectLookup) {
        let subjects = self.matcher.subjects(&sample);
        match subjects.iter().try_fold(true, |so_far, subject| Ok(so_far && lookup.is_the_nodes(subject)?)) {
            Ok(true) => {
                self.found.count(time);
                if self.subscription.raises_events && self.found.for_events.len() < SAMPLES_KEPT {
                    self.found.for_events.push(sample.clone());
                }
                self.found.last = sample;
            }
            Ok(false) => {}
            Err(cause) => {
                self.lookup_error = Some(cause);
                if self.undecided.len() < SAMPLES_KEPT {
                    self.undecided.push((time, sample));
                }
            }
        }
    }

    /// Moves the batch's matches into the probe's checkpoint, and returns whether there was anything to move. This is
    /// where a match sets a latch and where `clearPattern` clears it.
    pub fn commit(&mut self, entry: &mut ProbeCheckpoint) -> bool {
        let BatchMatches { cleared, matched, counted, mut times, last, for_events } = std::mem::take(&mut self.found);
        let clears = cleared && (entry.matches.count() > 0 || entry.matches.restored_message.is_some());
        if clears {
            entry.matches.clear();
        }
        if counted > 0 {
            entry.matches.add(counted, times.make_contiguous(), last);
        }
        if clears || matched > 0 {
            self.subscription.add(matched, for_events);
        }
        clears || matched > 0
    }
}
