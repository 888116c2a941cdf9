//! Works out the age of lines that were in a file before it was opened, from their timestamps. No other line's age
//! depends on the wall clock.

use std::io::Read;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use jiff::civil::DateTime;
use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};
use regex::bytes::{Captures, Regex, RegexBuilder};

use super::lines::line_start;
use crate::probe::host::root::HostRoot;

/// A timestamp must end within this many bytes of the start of its line.
const PREFIX_LIMIT: usize = 96;
/// How many lines back to search when a line has no timestamp, as in a stack trace.
const LINES_BACK: usize = 64;
const MONTHS: [&str; 12] = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];

/// Matches a date (ISO 8601 or similar anywhere, or syslog's or klog's at the start), the time of day, and an optional
/// zone.
static TIMESTAMP: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let date = r"(\d{4})[-/](\d\d)[-/](\d\d)[T ]|^([A-Z][a-z]{2}) +(\d\d?) |^[IWEF](\d\d)(\d\d) ";
    let time = r"(\d\d):(\d\d):(\d\d)(?:[.,]\d+)?(?:(Z)| ?([-+]\d\d):?(\d\d))?";
    RegexBuilder::new(&format!("(?:{date}){time}")).unicode(false).build().ok()
});

pub struct TimestampParser {
    /// The node's time zone, for timestamps that name none.
    zone: TimeZone,
    now: Timestamp,
    modified: Timestamp,
}

impl TimestampParser {
    pub fn new(root: &HostRoot, modified: SystemTime) -> Self {
        let mut rules = Vec::new();
        let read = root.open("/etc/localtime").and_then(|file| file.take(1 << 20).read_to_end(&mut rules));
        let zone = read.ok().and_then(|_| TimeZone::tzif("local", &rules).ok()).unwrap_or(TimeZone::UTC);
        let timestamp = |time| Timestamp::try_from(time).unwrap_or_default();
        Self { zone, now: timestamp(SystemTime::now()), modified: timestamp(modified) }
    }

    /// The age of the line at `start`. No line is younger than the file's modification time, which also dates lines
    /// that have no timestamp.
    pub fn age(&self, text: &[u8], start: usize) -> Duration {
        let starts = std::iter::successors(Some(start), |start| Some(line_start(text, start.checked_sub(1)?)));
        let written_at = starts.take(LINES_BACK).find_map(|start| self.written_at(&text[start..]));
        self.now.duration_since(written_at.unwrap_or(self.modified).min(self.modified)).try_into().unwrap_or_default()
    }

    fn written_at(&self, text: &[u8]) -> Option<Timestamp> {
        let head = text[..text.len().min(PREFIX_LIMIT)].split(|byte| *byte == b'\n').next()?;
        let found = TIMESTAMP.as_ref()?.captures(head)?;
        let named_month =
            || MONTHS.iter().zip(1..).find(|(name, _)| part(&found, 4) == Some(name)).map(|(_, month)| month);
        let number = |group| part(&found, group)?.parse::<i8>().ok();
        let (month, day) = (number(2).or(number(6)).or_else(named_month)?, number(3).or(number(5)).or(number(7))?);
        let zone = match (found.get(11), number(12).zip(number(13))) {
            (Some(_), _) => TimeZone::UTC,
            (_, Some((hours, minutes))) => {
                let minutes = if part(&found, 12)?.starts_with('-') { -minutes } else { minutes };
                Offset::from_seconds(i32::from(hours) * 3600 + i32::from(minutes) * 60).ok()?.to_time_zone()
            }
            _ => self.zone.clone(),
        };
        let in_year = |year| {
            zone.to_timestamp(DateTime::new(year, month, day, number(8)?, number(9)?, number(10)?, 0).ok()?).ok()
        };
        if let Some(year) = part(&found, 1) {
            return in_year(year.parse().ok()?);
        }
        // syslog and klog omit the year. Use that of the file's last change, or the one before if that would date the
        // line well after the change.
        let year = zone.to_datetime(self.modified).year();
        let is_past = |time: &Timestamp| time.duration_since(self.modified) < SignedDuration::from_hours(48);
        in_year(year).filter(is_past).or_else(|| in_year(year - 1))
    }
}

fn part<'a>(found: &Captures<'a>, group: usize) -> Option<&'a str> {
    str::from_utf8(found.get(group)?.as_bytes()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn table() {
        let timestamps = TimestampParser {
            zone: Offset::constant(2).to_time_zone(),
            now: "2026-01-01T00:10:00Z".parse().unwrap(),
            modified: "2026-01-01T00:09:55Z".parse().unwrap(),
        };
        for (text, seconds) in [
            ("2026-01-01T00:09:00.123456Z text", 60),
            ("2025-12-31T20:39:00-03:30 text", 60),
            ("time=\"2026-01-01T01:09:00.5+0100\" level=error", 60),
            ("2026/01/01 02:09:00 [error] in the node's zone", 60),
            ("Jan  1 02:09:00 host kernel: text", 60),
            ("Dec 31 02:10:00 host last year", 86_400),
            ("E0101 02:09:00.000001 1 file.go:1] text", 60),
            ("Jan  1 02:09:00 a panic\n\tgoes on", 60),
            ("no time", 5),
            ("2026-13-45T00:00:00Z is no time", 5),
            ("2026-01-01T09:00:00Z from before the clock was put back", 5),
        ] {
            let last_line = line_start(text.as_bytes(), text.len());
            assert_eq!(timestamps.age(text.as_bytes(), last_line).as_secs(), seconds, "{text}");
        }
    }
}
