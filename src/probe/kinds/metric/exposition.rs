//! Picks one metric's series out of Prometheus text or OpenMetrics as it streams by, keeping only their lines.

use crate::api::probe::metric::{Series, SeriesLabels};
use crate::probe::error::ProbeError;
use crate::probe::memory::RunMemory;

const BODY_LIMIT: usize = 64 << 20;
const LINE_LIMIT: usize = 16 << 10;
pub const SERIES_LIMIT: usize = 1000;
/// The most bytes for the labels of all matching series. Each label also costs `LABEL_OVERHEAD`.
const LABELS_LIMIT: usize = 1 << 20;
const LABEL_OVERHEAD: usize = 64;

/// Collects the series of one metric that have the wanted labels, from a body that arrives in chunks.
pub struct SeriesParser<'a> {
    name: &'a str,
    wanted: &'a SeriesLabels,
    /// The line so far, cut off just past the limit.
    line: Vec<u8>,
    body_bytes: usize,
    label_bytes: usize,
    series_count: usize,
    /// Whether the first line that is no comment was a series, of whatever metric. `None` until there is one.
    is_metrics: Option<bool>,
    has_comment: bool,
    /// The matching series, each as a line without the name. As text they take a fraction of the memory, while the rest of the body
    /// is awaited.
    found: Vec<u8>,
    memory: RunMemory,
}

impl<'a> SeriesParser<'a> {
    pub fn new(name: &'a str, wanted: &'a SeriesLabels, memory: RunMemory) -> Self {
        Self {
            name,
            wanted,
            line: Vec::new(),
            body_bytes: 0,
            label_bytes: 0,
            series_count: 0,
            is_metrics: None,
            has_comment: false,
            found: Vec::new(),
            memory,
        }
    }

    pub fn push(&mut self, chunk: &[u8]) -> Result<(), ProbeError> {
        self.body_bytes += chunk.len();
        if self.body_bytes > BODY_LIMIT {
            let remedy = "ask for fewer with a query in path, or use another endpoint";
            return Err(ProbeError::CannotObserve(format!(
                "the metrics take more than {} MiB: {remedy}",
                BODY_LIMIT >> 20
            )));
        }
        for part in chunk.split_inclusive(|byte| *byte == b'\n') {
            self.line.extend_from_slice(&part[..part.len().min(LINE_LIMIT + 1 - self.line.len())]);
            if part.ends_with(b"\n") {
                self.end_line()?;
            }
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Vec<Series>, ProbeError> {
        self.end_line()?;
        // Otherwise a status page would read as "no such series", which `!has(self.series)` takes for healthy.
        if self.series_count == 0 && !self.is_metrics.unwrap_or(self.has_comment) {
            let cause = "the answer is empty or not in Prometheus's text format: correct port or path";
            return Err(ProbeError::BadResponse(cause.into()));
        }
        Ok(String::from_utf8_lossy(&self.found).lines().filter_map(parse).collect())
    }

    fn end_line(&mut self) -> Result<(), ProbeError> {
        let line = self.line.trim_ascii();
        self.has_comment |= [&b"# HELP "[..], b"# TYPE ", b"# EOF"].iter().any(|start| line.starts_with(start));
        if self.is_metrics.is_none() && !line.is_empty() && !line.starts_with(b"#") && self.line.len() <= LINE_LIMIT {
            self.is_metrics = Some(is_series(&String::from_utf8_lossy(line)));
        }
        let kept = self.read_line().and_then(|series| series.map_or(Ok(()), |series| self.keep(&series)));
        self.line.clear();
        kept
    }

    /// Writes the series anew, since its line may be padded with kilobytes that no limit counts.
    fn keep(&mut self, series: &Series) -> Result<(), ProbeError> {
        self.label_bytes +=
            series.labels.iter().map(|(key, text)| key.len() + text.len() + LABEL_OVERHEAD).sum::<usize>();
        self.series_count += 1;
        if self.series_count > SERIES_LIMIT || self.label_bytes > LABELS_LIMIT {
            return Err(ProbeError::CannotObserve(format!(
                "{} has more than {SERIES_LIMIT} series or {} MiB of labels: narrow it with labels",
                self.name,
                LABELS_LIMIT >> 20
            )));
        }
        let mut line = String::from("{");
        for (key, text) in &series.labels {
            let text = text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
            line.extend([key, "=\"", &text, "\","]);
        }
        self.memory.append(&mut self.found, format!("{line}}} {:e}\n", series.value).as_bytes())
    }

    fn read_line(&self) -> Result<Option<Series>, ProbeError> {
        let rest = self.line.trim_ascii_start().strip_prefix(self.name.as_bytes());
        let Some(rest @ [b'{' | b' ' | b'\t', ..]) = rest else { return Ok(None) };
        let broken = |what: String| ProbeError::BadResponse(format!("a line of {} is {what}", self.name));
        if self.line.len() > LINE_LIMIT {
            return Err(broken(format!("longer than {} KiB", LINE_LIMIT >> 10)));
        }
        let series = parse(&String::from_utf8_lossy(rest)).ok_or_else(|| broken("malformed".into()))?;
        let has = |(key, value): (&String, &String)| series.labels.get(key).map_or("", String::as_str) == value;
        // NaN stands for "no value yet".
        Ok((self.wanted.iter().all(has) && !series.value.is_nan()).then_some(series))
    }
}

fn is_series(line: &str) -> bool {
    let rest = line.trim_start_matches(|letter: char| letter.is_ascii_alphanumeric() || matches!(letter, '_' | ':'));
    // Only a timestamp or an exemplar follows the value, which tells it from a sentence such as "Error 500 in ...".
    let ends_well = rest.starts_with('{')
        || rest.split_whitespace().nth(1).is_none_or(|next| next == "#" || next.parse::<f64>().is_ok());
    // "Error 500" and "HTTP 503" are well-formed, but a metric's name is in lower case or has underscores.
    let name = &line[..line.len() - rest.len()];
    let is_a_name = name.contains('_') || name.starts_with(|first: char| first.is_ascii_lowercase());
    is_a_name && rest.starts_with(['{', ' ', '\t']) && parse(rest).is_some() && ends_well
}

/// Reads what follows the name. A timestamp or an exemplar after the value is passed over.
fn parse(line: &str) -> Option<Series> {
    let (mut rest, mut labels) = (line.trim_start(), SeriesLabels::new());
    if let Some(inside) = rest.strip_prefix('{') {
        rest = inside.trim_start();
        while !rest.starts_with('}') {
            let (key, after) = rest.split_once('=')?;
            let (value, after) = quoted(after.trim_start())?;
            labels.insert(key.trim().to_owned(), value);
            let after = after.trim_start();
            rest = after.strip_prefix(',').or(after.starts_with('}').then_some(after))?.trim_start();
        }
        rest = rest.strip_prefix('}')?;
    }
    let value: f64 = rest.split_whitespace().next()?.parse().ok()?;
    // An observation is JSON, which has no infinity.
    Some(Series { labels, value: value.clamp(f64::MIN, f64::MAX) })
}

/// A string in double quotes, and what follows it.
fn quoted(text: &str) -> Option<(String, &str)> {
    let (mut characters, mut value) = (text.strip_prefix('"')?.chars(), String::new());
    loop {
        match characters.next()? {
            '"' => return Some((value, characters.as_str())),
            '\\' => match characters.next()? {
                'n' => value.push('\n'),
                escaped @ ('\\' | '"') => value.push(escaped),
                other => value.extend(['\\', other]),
            },
            other => value.push(other),
        }
    }
}

/// A fuzz target: checks that the result does not depend on how the input is split into chunks.
#[cfg(any(test, fuzzing))]
pub fn fuzz(input: &[u8]) -> bool {
    let wanted = SeriesLabels::new();
    let scan = |size: usize| {
        let mut scan = SeriesParser::new("up", &wanted, RunMemory::default());
        input.chunks(size).try_for_each(|chunk| scan.push(chunk)).and_then(|()| scan.finish())
    };
    let whole = scan(usize::MAX);
    // As text, since NaN differs from itself.
    assert_eq!(format!("{whole:?}"), format!("{:?}", scan(3)));
    whole.is_ok_and(|series| !series.is_empty())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn scan(body: &str, wanted: Value, chunk_size: usize) -> Result<Value, ProbeError> {
        let wanted = serde_json::from_value(wanted).unwrap();
        let mut scan = SeriesParser::new("m", &wanted, RunMemory::default());
        body.as_bytes().chunks(chunk_size).try_for_each(|chunk| scan.push(chunk))?;
        Ok(scan.finish()?.into_iter().map(|series| json!([series.labels, series.value])).collect())
    }

    #[test]
    fn lines_are_read_however_they_are_split() {
        for (body, expected) in [
            ("# HELP m 5\n# TYPE m gauge\nm 1\nm_total 2\nam 3\nm:x 4\n# EOF\n", json!([[{}, 1.0]])),
            (" m\t{ a = \"1\" , } -2.5e3 1700000000000\r\n", json!([[{"a": "1"}, -2500.0]])),
            (r#"m{a="x,y} z",b="\"\\\n",c="é\d"} 1"#, json!([[{"a": "x,y} z", "b": "\"\\\n", "c": "é\\d"}, 1.0]])),
            ("m{} 7 1.5 # {trace_id=\"a\"} 9 1.5\n", json!([[{}, 7.0]])),
            ("m NaN\nm +Inf\nm -Inf\n", json!([[{}, f64::MAX], [{}, f64::MIN]])),
            ("other 1\nother{ broken\n", json!([])),
            ("# TYPE m counter\n\n", json!([])),
        ] {
            for chunk_size in [1, 3, 1000] {
                assert_eq!(scan(body, json!({}), chunk_size), Ok(expected.clone()), "{body}");
            }
        }
    }

    #[test]
    fn labels_narrow_the_series() {
        let body = "m{a=\"1\",b=\"2\"} 1\nm{a=\"1\"} 2\nm{a=\"11\"} 3\n";
        for (wanted, expected) in [
            (json!({"a": "1"}), &[1.0, 2.0][..]),
            (json!({"a": "1", "b": "2"}), &[1.0]),
            (json!({"b": ""}), &[2.0, 3.0]),
            (json!({"c": "1"}), &[]),
        ] {
            let found = scan(body, wanted, 1000).unwrap();
            assert_eq!(found.as_array().unwrap().iter().map(|series| series[1].clone()).collect::<Vec<_>>(), expected);
        }
    }

    #[test]
    fn a_malformed_line_of_the_metric_is_refused() {
        for body in ["m \n", "m one\n", "m{a=1} 1\n", "m{a=\"1} 1\n", "m{a=\"1\" b=\"2\"} 1\n", "m{a=\"1\"", "m{"] {
            assert_eq!(
                scan(body, json!({}), 1000),
                Err(ProbeError::BadResponse("a line of m is malformed".into())),
                "{body}"
            );
        }
    }

    #[test]
    fn a_body_without_any_series_is_not_metrics() {
        let pages = ["<html>\n<a href=\"/metrics\">Metrics</a>\n", "ok", "ok-1", "{\"m\": 1}", "# Status page\n"];
        for body in pages.into_iter().chain(["404 page not found\n", "Error 500", "HTTP 503\nupstream is down\n"]) {
            let found = scan(body, json!({}), 1000);
            assert!(matches!(&found, Err(error) if error.to_string().contains("text format")), "{body}: {found:?}");
        }
    }

    #[test]
    fn limits() {
        let line = |name: &str, length: usize| format!("{name}{{a=\"{}\"}} 1\n", "x".repeat(length));
        for (body, refusal) in [
            (line("m", 1).repeat(SERIES_LIMIT), None),
            (line("m", 1).repeat(SERIES_LIMIT + 1), Some("narrow it with labels")),
            (line("m", 16_000).repeat(70), Some("narrow it with labels")),
            (line("m", LINE_LIMIT), Some("longer than 16 KiB")),
            (line("other", 10 * LINE_LIMIT) + "m 1", None),
        ] {
            match (scan(&body, json!({}), 4096), refusal) {
                (Ok(found), None) => assert_ne!(found, json!([])),
                (Err(error), Some(refusal)) => assert!(format!("{error:?}").contains(refusal), "{error:?}"),
                (outcome, _) => panic!("expected {refusal:?}, got {:?}", outcome.err()),
            }
        }
    }
}
