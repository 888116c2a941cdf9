//! Derives a literal prefilter from a pattern: a few pieces of text, of which every match must contain one.
//!
//! Plain text is found many times faster than a pattern, in a time that does not depend on the pattern. Anchors and
//! line breaks are passed over, so where the text stands in a record does not matter.

use std::cmp::Reverse;

use regex_syntax::hir::{Class, Hir, HirKind};

/// A shorter literal occurs in too many lines to be worth searching for.
const MIN_LENGTH: usize = 3;
/// A longer one rules out no more lines.
const MAX_LENGTH: usize = 48;
/// The spellings of one run of text, as of four letters in either case.
const MAX_SPELLINGS: usize = 24;
const MAX_LITERALS: usize = 64;

type Literals = Vec<Vec<u8>>;

/// The literals of a pattern's syntax tree, if it has useful ones. None contains a newline.
pub fn prefilter(tree: &Hir) -> Option<Literals> {
    let mut literals = required(tree).filter(|literals| shortest(literals) >= MIN_LENGTH)?;
    for literal in &mut literals {
        literal.truncate(MAX_LENGTH);
    }
    Some(literals)
}

fn required(tree: &Hir) -> Option<Literals> {
    match tree.kind() {
        HirKind::Literal(literal) => {
            let text = String::from_utf8_lossy(&literal.0);
            text.split(is_not_in_batch).max_by_key(|piece| piece.len()).map(|piece| vec![piece.into()])
        }
        HirKind::Capture(capture) => required(&capture.sub),
        HirKind::Repetition(repetition) if repetition.min > 0 => required(&repetition.sub),
        HirKind::Concat(parts) => {
            let runs = (0..parts.len()).map(|start| spellings_of_run(&parts[start..]));
            let options = runs.chain(parts.iter().filter_map(required));
            options.max_by_key(|literals| (shortest(literals), Reverse(literals.len())))
        }
        HirKind::Alternation(choices) => {
            let literals = choices.iter().map(required).collect::<Option<Vec<_>>>()?.concat();
            (literals.len() <= MAX_LITERALS).then_some(literals)
        }
        _ => None,
    }
}

/// Every way to spell as many of the first `parts` as possible.
fn spellings_of_run(parts: &[Hir]) -> Literals {
    let mut run = vec![Vec::new()];
    for next in parts.iter().map_while(spellings) {
        if run.len() * next.len() > MAX_SPELLINGS {
            break;
        }
        run = run.iter().flat_map(|start| next.iter().map(move |end| [start, end.as_bytes()].concat())).collect();
    }
    run
}

/// The texts that a literal matches, or a class as small as one letter in either case.
fn spellings(tree: &Hir) -> Option<Vec<String>> {
    let texts: Vec<String> = match tree.kind() {
        HirKind::Literal(literal) => vec![String::from_utf8_lossy(&literal.0).into()],
        HirKind::Class(class) => {
            let class = match class {
                Class::Unicode(class) => class.clone(),
                Class::Bytes(class) => class.to_unicode_class()?,
            };
            class.iter().flat_map(|range| range.start()..=range.end()).take(4).map(String::from).collect()
        }
        _ => return None,
    };
    ((1..=3).contains(&texts.len()) && !texts.iter().any(|text| text.contains(is_not_in_batch))).then_some(texts)
}

/// A match can have these where the batch has something else: skipped lines, or a byte that is not UTF-8.
fn is_not_in_batch(character: char) -> bool {
    matches!(character, '\n' | char::REPLACEMENT_CHARACTER)
}

fn shortest(literals: &Literals) -> usize {
    literals.iter().map(Vec::len).min().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::pattern::parse_pattern;

    fn literals(pattern: &str) -> Option<String> {
        prefilter(&parse_pattern(pattern).unwrap()).map(|literals| String::from_utf8(literals.join(&b'|')).unwrap())
    }

    #[test]
    fn table() {
        for (pattern, expected) in [
            (r".*\[Hardware Error\]: fatal$", Some("[Hardware Error]: fatal")),
            (r"^task [\S ]+:\w+ blocked for", Some(" blocked for")),
            (r"(one|two \d+ three)+x?", Some("one| three")),
            (r"(?i)o m", Some("O M|O m|o M|o m")),
            (r"(long text)?\d", None),
            (r"text|\d", None),
            (r"first\s+second", Some("second")),
            (r"first\nsecond", Some("second")),
            (r"first\x{fffd}second", Some("second")),
        ] {
            assert_eq!(literals(pattern).as_deref(), expected, "{pattern}");
        }
    }

    #[test]
    fn every_pattern_of_the_catalogue_has_one() {
        let examples = [
            include_str!("../../../../examples/kernel-faults.yaml"),
            include_str!("../../../../examples/nvidia-gpu.yaml"),
            include_str!("../../../../examples/oom-kills.yaml"),
        ];
        for example in examples.map(|text| serde_saphyr::from_str::<Value>(text).unwrap()) {
            let probes = example["spec"]["probes"].as_array().unwrap();
            for pattern in probes.iter().filter_map(|probe| probe["log"]["pattern"].as_str()) {
                assert!(literals(pattern).is_some(), "{pattern}");
            }
        }
    }
}
