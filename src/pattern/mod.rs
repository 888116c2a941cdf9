//! Reads and compiles the regular expressions that policies hold.
//!
//! Every pattern comes in through [`Pattern::parse`]: `go` reads Go's syntax into the syntax tree of the `regex` crate,
//! `compact` makes that tree cheap to compile, and `size` measures it. `log` probes then use a [`Searcher`], whose
//! memory is known in advance. Expressions and schemas use [`compile_pattern`].

mod class;
mod compact;
mod cost;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod go;
mod parsed;
mod print;
mod searcher;
mod size;
#[cfg(test)]
mod tests;

use regex::bytes::{Regex, RegexBuilder};
use regex_syntax::hir::{Hir, Look};

pub use class::class_contains;
pub use cost::parsing_cost;
pub use go::group_openings;
pub use parsed::Pattern;
pub use searcher::Searcher;

/// The most that each of a [`Regex`]'s two lazy DFAs may cache.
const DFA_CACHE_LIMIT: usize = 128 * 1024;
/// A branch that matches nothing and has no literal text. With it the engine builds no table of a pattern's literals,
/// which takes over 10 MiB for one such as `[a-f][a-f][a-f]` and a hundred more characters. It has no setting for that.
const BRANCH_WITHOUT_LITERALS: &str = r"|[\x00-\x7F]\A";

/// Compiles a pattern for testing whether UTF-8 text matches. Its groups do not capture, since a search takes memory
/// for each group at each state. The error is worded to follow "a pattern that".
pub fn compile_pattern(pattern: &str) -> Result<Regex, String> {
    let tree = Pattern::parse(pattern)?.compact;
    let mut printed = print::without_captures(&tree);
    // An anchored pattern gets no such table, and must stay anchored so that a search can stop early.
    if !tree.properties().look_set_prefix().contains(Look::Start) {
        printed.push_str(BRANCH_WITHOUT_LITERALS);
    }
    // Parsing has limited the size and the depth already.
    let built = RegexBuilder::new(&printed).nest_limit(u32::MAX).dfa_size_limit(DFA_CACHE_LIMIT).build();
    built.map_err(|_| size::TOO_LARGE.into())
}

/// A pattern's syntax tree, if it is valid.
pub fn parse_pattern(pattern: &str) -> Option<Hir> {
    Pattern::parse(pattern).ok().map(|pattern| pattern.tree)
}
