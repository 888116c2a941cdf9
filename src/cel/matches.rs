//! The CEL function `matches`. It pays for parsing a pattern, for compiling it and for each search, before each is done.

use std::cell::RefCell;
use std::collections::HashMap;

use cel::ExecutionError;
use cel::common::types::CelBool;
use cel::common::value::CowVal;
use regex::bytes::Regex;
use regex_syntax::hir::{Class, Hir, HirKind};

use super::budget::{charge, charge_build, own_error};
use super::call::{Evaluated, mismatch, text};
use crate::pattern::{compile_pattern, parse_pattern, parsing_cost};

/// Compiling one state of the automaton. The limit on a pattern's size stops the compiler at about `MOST_STATES`.
const STATE_COST: usize = 4;
const MOST_STATES: usize = 10_000;
/// At worst a search compares each position of its pattern with each byte. This many such steps cost one unit.
const SEARCH_STEPS_PER_UNIT: usize = 16;
/// An evaluation keeps this many compiled patterns. It compiles any other each time that it is used.
const PATTERNS_KEPT: usize = 25;

pub struct CompiledPattern {
    regex: Regex,
    positions: usize,
}

thread_local! {
    static PATTERNS: RefCell<HashMap<String, CompiledPattern>> = RefCell::default();
}

/// Frees the patterns that the evaluation compiled.
pub fn forget_patterns() {
    PATTERNS.take();
}

pub fn matches<'b, 'v>(args: &[CowVal]) -> Evaluated<'b, 'v> {
    let (subject, pattern) = text(args, 0).zip(text(args, 1)).ok_or_else(|| mismatch("matches", args))?;
    let search = |compiled: &CompiledPattern| {
        charge(compiled.positions.saturating_mul(subject.len()) / SEARCH_STEPS_PER_UNIT)?;
        Ok(CowVal::owned(CelBool::from(compiled.regex.is_match(subject.as_bytes()))))
    };
    PATTERNS.with_borrow_mut(|patterns| {
        if let Some(compiled) = patterns.get(pattern) {
            return search(compiled);
        }
        let compiled =
            compile_if_affordable(pattern)?.map_err(|_| own_error("matches() got an invalid or too large pattern"))?;
        let found = search(&compiled);
        if patterns.len() < PATTERNS_KEPT {
            patterns.insert(pattern.to_owned(), compiled);
        }
        found
    })
}

/// Fails if the budget runs out. The inner error is that of [`compile_pattern`].
pub fn compile_if_affordable(pattern: &str) -> Result<Result<CompiledPattern, String>, ExecutionError> {
    let (parsing, case_folding) = parsing_cost(pattern);
    charge(case_folding)?;
    charge_build(parsing)?;
    let tree = parse_pattern(pattern);
    // A pattern may turn out to be invalid only once the compiler has reached its limit.
    charge_build(tree.as_ref().map_or(MOST_STATES, states).min(MOST_STATES) * STATE_COST)?;
    let positions = tree.as_ref().map_or(usize::MAX, positions);
    Ok(compile_pattern(pattern).map(|regex| CompiledPattern { regex, positions }))
}

/// About how many states the pattern compiles to.
fn states(tree: &Hir) -> usize {
    size(tree, |leaf| match leaf {
        HirKind::Literal(literal) => literal.0.len(),
        // Each range of characters beyond ASCII is several sequences of bytes.
        HirKind::Class(Class::Unicode(class)) => {
            class.iter().map(|range| if range.end().is_ascii() { 1 } else { 16 }).sum()
        }
        _ => 1,
    })
}

/// How many positions of the pattern a search may track at once. Literal text counts less, since few of its positions
/// can match together.
fn positions(tree: &Hir) -> usize {
    size(tree, |leaf| if let HirKind::Literal(literal) = leaf { literal.0.len().div_ceil(4) } else { 1 })
}

/// The sum of `weight` over the leaves of a pattern, with its repeats written out.
fn size(tree: &Hir, weight: fn(&HirKind) -> usize) -> usize {
    let inner = tree.kind().subs().iter().map(|sub| size(sub, weight)).fold(0, usize::saturating_add);
    match tree.kind() {
        HirKind::Repetition(times) => inner.saturating_mul(times.max.unwrap_or(times.min).max(1) as usize),
        leaf if leaf.subs().is_empty() => weight(leaf),
        _ => inner,
    }
}
