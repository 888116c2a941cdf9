//! Finds the few records of a batch that contain a literal of any probe, in one search for all probes.
//!
//! Only those records are tested against the patterns. A probe that has no literals tests every record.

use std::ops::Range;

use aho_corasick::{AhoCorasick, AhoCorasickKind, Input, Span, packed};
use memchr::memchr;

use super::matcher::Matcher;
use crate::probe::log::source::batch::Batch;

/// The most literals that the faster search takes. Beyond that, it does not matter if some are the same.
const FEW_LITERALS: usize = 64;

/// Both searches take time in proportion to the text, and memory in proportion to the literals.
pub enum Scanner {
    /// No probe has literals.
    Nothing,
    /// Uses the CPU's vector instructions.
    Few(packed::Searcher),
    Many(AhoCorasick),
    /// Any record may have a literal.
    Everything,
}

impl Scanner {
    pub fn new<'a>(matchers: impl Iterator<Item = &'a Matcher>) -> Self {
        let mut literals = Vec::new();
        for literal in matchers.filter_map(|matcher| matcher.literals.as_ref()).flatten() {
            if literals.len() > FEW_LITERALS || !literals.contains(&literal.needle()) {
                literals.push(literal.needle());
            }
        }
        if literals.is_empty() {
            return Self::Nothing;
        }
        if let Some(searcher) = packed::Searcher::new(&literals) {
            return Self::Few(searcher);
        }
        let built = AhoCorasick::builder().kind(Some(AhoCorasickKind::ContiguousNFA)).build(&literals);
        built.map_or(Self::Everything, Self::Many)
    }

    /// The records that may contain a literal, in order.
    pub fn candidates(&self, batch: &Batch) -> Vec<Range<usize>> {
        let text = batch.text.as_slice();
        // A literal may appear only once a record is unescaped. Few batches have an escape.
        let scanner = if batch.is_escaped && memchr(b'\\', text).is_some() { &Self::Everything } else { self };
        let find_from = |start| match scanner {
            _ if start >= text.len() => None,
            Self::Nothing => None,
            Self::Few(searcher) => searcher.find_in(text, Span { start, end: text.len() }).map(|found| found.start()),
            Self::Many(searcher) => searcher.find(Input::new(text).range(start..)).map(|found| found.start()),
            Self::Everything => Some(start),
        };
        let record_from = |start| find_from(start).map(|found| batch.record_at(found));
        std::iter::successors(record_from(0), |record| record_from(record.end + 1)).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::prelude::*;
    use serde::Deserialize;
    use serde_json::{Value, json};

    use super::*;
    use crate::api::probe::log::LogProbe;
    use crate::pattern::compile_pattern;
    use crate::probe::log::search::matcher::LineMatch;
    use crate::probe::log::search::meter::SearchMeter;
    use crate::probe::log::source::batch::JournalOrigin;
    use crate::testing::{merged, seeded};

    fn matcher(fields: &Value) -> Matcher {
        Matcher::new(&LogProbe::deserialize(merged(json!({"source": "Kernel"}), fields.clone())).unwrap()).unwrap()
    }

    fn file_batch(text: impl AsRef<[u8]>) -> Batch {
        let mut batch = Batch::default();
        batch.text = text.as_ref().to_vec();
        batch
    }

    /// What each matcher finds in these batches; `-` is a clearing line.
    fn found(mut matchers: Vec<Matcher>, batches: &[Batch]) -> Vec<Vec<String>> {
        let scanner = Scanner::new(matchers.iter());
        let search = |matcher: &mut Matcher| {
            let mut lines = Vec::new();
            for batch in batches {
                let mut report = |_, found: LineMatch| match found {
                    LineMatch::Match(text) => lines.push(String::from_utf8_lossy(text).into_owned()),
                    LineMatch::Clear => lines.push("-".to_owned()),
                };
                let candidates = scanner.candidates(batch);
                matcher.search(batch, &candidates, &mut SearchMeter::new(&mut |_, _| true), &mut report).unwrap();
            }
            lines
        };
        matchers.iter_mut().map(search).collect()
    }

    #[test]
    fn table() {
        let spanning = |pattern: &str, lines: u32| json!({"pattern": pattern, "bufferLines": lines});
        for (fields, batches, expected) in [
            (json!({"pattern": "^bad$"}), &["bad\r\nnot bad\nbad\n"][..], &["bad", "bad"][..]),
            (json!({"pattern": "bad"}), &["bad bad\n"], &["bad bad"]),
            (json!({"pattern": r"one\s+two"}), &["one\ntwo\n"], &[]),
            (json!({"pattern": "bad", "excludePattern": "test"}), &["bad test\nbad\n"], &["bad"]),
            (json!({"pattern": "link", "clearPattern": "link up"}), &["link down\nlink up\n"], &["link down", "-"]),
            (json!({"pattern": "^bad", "messagePattern": "kernel: (.*)"}), &["bad\nx kernel: bad 1\n"], &["bad 1"]),
            (json!({"pattern": r"\d$", "messagePattern": r"code \d"}), &["a code 1 b\n2\n"], &["code 1"]),
            (spanning(r"one\n.*\nthree$", 3), &["zero\nan one\n", "two\nthree\nfour\n"], &["an one\ntwo\nthree"]),
            (spanning(r"first\n.*\n\d", 3), &["first\n", "a\n1\n2\n"], &["first\na\n1"]),
            (spanning(r"one\n.*\nthree", 2), &["one\ntwo\nthree\n"], &[]),
            (spanning(r"a\sa", 5), &["a\na\na\nb\n"], &["a\na"]),
            (spanning("bad", 5), &["bad\nfine\nfine\n"], &["bad"]),
        ] {
            let batches: Vec<_> = batches.iter().map(file_batch).collect();
            assert_eq!(found(vec![matcher(&fields)], &batches)[0], expected, "{fields}");
        }
    }

    #[test]
    fn a_byte_that_is_not_utf8_is_one_character() {
        for pattern in ["^bad..x$", r"bad\x{fffd}{2}x", r"bad(?-u:\x80\xe9)x"] {
            let found = found(vec![matcher(&json!({"pattern": pattern}))], &[file_batch(b"bad\x80\xe9x\n")]);
            assert_eq!(found[0], ["bad\u{fffd}\u{fffd}x"], "{pattern}");
        }
    }

    #[test]
    fn a_record_is_matched_line_by_line_or_whole() {
        let mut batch = Batch::default();
        batch.is_escaped = true;
        for record in [r"drv: caf\xc3\xa9\x0adrv: gone", "drv: back", r"a[7]: segfault in a\x0adrv: gone\x0a[10+10]"] {
            batch.text.extend(record.as_bytes());
            batch.end_record(Duration::ZERO, JournalOrigin::default());
        }
        let whole = |pattern: &str| json!({"pattern": pattern, "wholeRecord": true, "bufferLines": 2});
        for (fields, expected) in [
            (json!({"pattern": "^drv: gone$"}), &["drv: gone"][..]),
            (json!({"pattern": "fé$"}), &["drv: café"]),
            (json!({"pattern": r"é\ndrv: gone", "bufferLines": 2}), &["drv: café\ndrv: gone"]),
            (whole("^drv: gone"), &[]),
            (whole(r"\ndrv: gone"), &[]),
            (whole(r"^drv: .*\\x0adrv: gone$"), &[r"drv: caf\xc3\xa9\x0adrv: gone"]),
            (whole(r"gone\ndrv: back"), &["drv: caf\\xc3\\xa9\\x0adrv: gone\ndrv: back"]),
        ] {
            assert_eq!(found(vec![matcher(&fields)], std::slice::from_ref(&batch))[0], expected, "{fields}");
        }
    }

    #[test]
    fn many_literals_are_found_too() {
        let matchers: Vec<_> =
            (100..300).map(|number| matcher(&json!({"pattern": format!("fault {number}")}))).collect();
        let batch = file_batch("fine\nfault 299\nfault 300\nfault 100\n");
        assert_eq!(Scanner::new(matchers.iter()).candidates(&batch), [5..14, 25..34]);
    }

    fn pattern() -> impl Strategy<Value = String> {
        let atoms = ["aba", "bb", "A", "é", "[ab]", ".", r"\s", r"\n", "[^a]", "^", "$", r"\b", r"\z", "(?i:aab)"];
        prop::sample::select(atoms.to_vec()).prop_map(str::to_owned).prop_recursive(3, 12, 3, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 2..4).prop_map(|parts| parts.concat()),
                (inner.clone(), inner.clone()).prop_map(|(left, right)| format!("({left}|{right})")),
                (inner, "[?*+]").prop_map(|(part, times)| format!("({part}){times}")),
            ]
        })
    }

    const LINES: &str = "((aba|bb|a|A|B|é| ){0,5}\n){10}";

    proptest! {
        #![proptest_config(seeded())]
        #[test]
        fn the_shortcut_finds_what_each_pattern_finds_line_by_line(
            patterns in prop::collection::vec(pattern(), 1..3),
            text in LINES,
        ) {
            let matchers = patterns.iter().map(|pattern| matcher(&json!({"pattern": pattern}))).collect();
            for (pattern, found) in patterns.iter().zip(found(matchers, &[file_batch(&text)])) {
                let plain = compile_pattern(pattern).unwrap();
                prop_assert_eq!(found, text.lines().filter(|line| plain.is_match(line.as_bytes())).collect::<Vec<_>>());
            }
        }

        #[test]
        fn skipping_lines_loses_no_match_that_spans_them(
            (before, after) in (pattern(), pattern()),
            lines in 2..5,
            texts in prop::collection::vec(LINES, 3),
        ) {
            let fields = json!({
                "pattern": format!(r"(?s){before}.*aba.*{after}"), "bufferLines": lines,
                "excludePattern": "B", "clearPattern": "bbbb",
            });
            let mut unfiltered = matcher(&fields);
            prop_assert!(unfiltered.literals.take().is_some());
            let found = found(vec![matcher(&fields), unfiltered], &texts.iter().map(file_batch).collect::<Vec<_>>());
            prop_assert_eq!(&found[0], &found[1]);
        }
    }
}
