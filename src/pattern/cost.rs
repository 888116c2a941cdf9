//! What parsing a pattern costs, in the cost units of expressions, each of which is about a microsecond.

/// What any pattern costs, and each of its bytes.
const PATTERN_COST: usize = 500;
const PATTERN_BYTE_COST: usize = 20;
/// Looking up a class such as `\pL`.
const UNICODE_CLASS_COST: usize = 500;
/// Making a class that may span all of Unicode ignore case, which visits each of its characters.
const CASE_FOLDING_COST: usize = 100_000;
/// The same for a negated class inside brackets, as in `[\s\S]`. That is common, and costly only in some patterns.
const NESTED_NEGATION_COST: usize = 30_000;

/// An upper estimate from the pattern's text, since parsing is itself costly for some classes. The second part is for
/// ignoring case, which takes time and little memory.
pub fn parsing_cost(pattern: &str) -> (usize, usize) {
    let is_flag = |next: &char| next.is_ascii_alphabetic() || *next == '-';
    let has_flag =
        |wanted| pattern.split("(?").skip(1).any(|it| it.chars().take_while(is_flag).any(|flag| flag == wanted));
    let count = |parts: &[&str]| parts.iter().map(|part| pattern.matches(part).count()).sum::<usize>();
    let unicode_classes = count(&[r"\p", r"\P"]);
    // Under the flag x, spaces and comments can stand between a dash and the end of its range.
    let wide_ranges = if has_flag('x') {
        count(&["-"])
    } else {
        count(&[r"-\x{", r"-\u", r"-\U"])
            + pattern.split('-').skip(1).filter(|end| end.starts_with(|end| end > '\u{fff}')).count()
    };
    let case_folding = if has_flag('i') {
        (unicode_classes + wide_ranges) * CASE_FOLDING_COST + nested_negations(pattern) * NESTED_NEGATION_COST
    } else {
        0
    };
    (PATTERN_COST + pattern.len() * PATTERN_BYTE_COST + unicode_classes * UNICODE_CLASS_COST, case_folding)
}

/// How many negated classes stand inside brackets.
fn nested_negations(pattern: &str) -> usize {
    let (mut found, mut depth, mut rest) = (0, 0_usize, pattern.as_bytes());
    while let [first, after @ ..] = rest {
        rest = after;
        match (first, after) {
            (b'\\', [escaped, after @ ..]) => {
                found += usize::from(depth > 0 && matches!(escaped, b'D' | b'S' | b'W'));
                rest = after;
            }
            (b'[', _) => {
                found += usize::from(depth > 0 && (after.starts_with(b"^") || after.starts_with(b":^")));
                depth += 1;
                // A class cannot be empty, so a `]` at its start is one of its characters.
                rest = after.strip_prefix(b"^]").or(after.strip_prefix(b"]")).unwrap_or(after);
            }
            (b']', _) => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    found
}
