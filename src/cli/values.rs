//! Parses the values that several commands take as flags.

use chrono::TimeDelta;
use jiff::{Span, SpanRelativeTo};

const REASON_BYTES: usize = 256;

pub fn duration_up_to(text: &str, days: i64) -> Result<TimeDelta, String> {
    let span = text.parse::<Span>().and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    let duration = span.ok().and_then(|span| TimeDelta::try_seconds(span.as_secs()));
    duration
        .filter(|duration| (TimeDelta::seconds(1)..=TimeDelta::days(days)).contains(duration))
        .ok_or_else(|| format!("give a time from 1s to {days}d with its unit, such as 30m, 4h or 1d12h"))
}

/// For how long a person overrides nodepulse.
pub fn duration(text: &str) -> Result<TimeDelta, String> {
    duration_up_to(text, 90)
}

pub fn reason(text: &str) -> Result<String, String> {
    (text.len() <= REASON_BYTES).then(|| text.to_owned()).ok_or_else(|| format!("keep it to {REASON_BYTES} bytes"))
}
