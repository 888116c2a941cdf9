//! What was true when: of a node, of an attempt, or of the whole cluster. Times are seconds since the start.

use std::collections::BTreeMap;

/// The spans of time in which something was true. The last may not have ended.
type Spans = Vec<(f64, Option<f64>)>;

#[derive(Default)]
pub struct Past {
    pub now: f64,
    /// By what was true, and of what.
    spans: BTreeMap<&'static str, BTreeMap<String, Spans>>,
}

impl Past {
    pub fn set(&mut self, what: &'static str, of: &str, is_true: bool) {
        if self.is(what, of) != is_true {
            let spans = self.spans.entry(what).or_default().entry(of.to_owned()).or_default();
            match spans.last_mut() {
                Some((_, end @ None)) => *end = Some(self.now),
                _ => spans.push((self.now, None)),
            }
        }
    }

    /// Notes something that is true for a moment.
    pub fn mark(&mut self, what: &'static str, of: &str) {
        self.set(what, of, true);
        self.set(what, of, false);
    }

    fn spans(&self, what: &str, of: &str) -> &[(f64, Option<f64>)] {
        self.spans.get(what).and_then(|spans| spans.get(of)).map_or(&[], Vec::as_slice)
    }

    pub fn is(&self, what: &str, of: &str) -> bool {
        self.has_been_for(what, of) >= 0.0
    }

    /// For how long it has been true without a break. Negative if it is not true now.
    pub fn has_been_for(&self, what: &str, of: &str) -> f64 {
        self.spans(what, of).last().filter(|(_, end)| end.is_none()).map_or(-1.0, |(start, _)| self.now - start)
    }

    /// The longest that it was true without a break since then. `None` if it was never true.
    pub fn longest(&self, what: &str, of: &str, since: f64) -> Option<f64> {
        let recent = self.spans(what, of).iter().rev().map(|(start, end)| end.unwrap_or(self.now) - start.max(since));
        recent.take_while(|length| *length >= 0.0).reduce(f64::max)
    }

    pub fn was(&self, what: &str, of: &str, since: f64) -> bool {
        self.longest(what, of, since).is_some()
    }

    pub fn was_within(&self, seconds: f64, what: &str, of: &str) -> bool {
        self.was(what, of, self.now - seconds)
    }
}
