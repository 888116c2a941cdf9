//! Tests that the work of an evaluation follows the units that it is charged, and that the limit admits real uses.

use std::sync::LazyLock;
use std::time::Duration;

use proptest::prelude::*;
use rustix::time::{ClockId, clock_gettime};
use serde_json::json;

use super::budget::COST_LIMIT;
use super::*;
use crate::testing::seeded;

/// What each measured evaluation may spend.
const UNITS: usize = 20_000;
/// How many times longer than in a plain loop a unit may take. What goes unmetered takes hundreds of times longer.
const MARGIN: u32 = 20;

/// About as much as a probe can observe.
static THIS: LazyLock<Value> = LazyLock::new(|| {
    let mut random = fastrand::Rng::with_seed(1);
    let letters: String = (0..100_000).map(|_| if random.bool() { 'a' } else { 'b' }).collect();
    let numbers: Vec<_> = (0..3000).map(|_| random.u16(..)).collect();
    let map: Value = (0..1000).map(|index| (format!("key-{index}"), json!([index, "x"]))).collect();
    let deep = (0..100).fold(json!(letters[..20_000]), |inner, _| json!([inner]));
    let lines = "processor : 12 of 64\n".repeat(12_000);
    json!({"l": numbers, "m": map, "s": letters, "deep": deep, "lines": lines, "w": vec!["word"; 1000]})
});

/// Values that are large, or costly in some other way. `x` is the variable of the loop around them.
const VALUES: [&str; 22] = [
    "x",
    "0",
    "0.5",
    "1e308",
    "''",
    "'a'",
    "'l'",
    "b'0123456789'",
    "self",
    "self.l",
    "self.m",
    "self.s",
    "self.w",
    "self.deep",
    "self.?l",
    "self.?s",
    "self.?m",
    "self.l.map(n, n)",
    "self.w.map(w, w + w)",
    "(self.s + 'a')",
    "self.?l[?0]",
    "[self.s + 'a'][?0]",
];

/// Every operator, macro and function, with `A` and `B` for its operands.
const FORMS: [&str; 64] = [
    "A + B",
    "A - B",
    "A * B",
    "A / B",
    "A % B",
    "-A",
    "!A",
    "A && B",
    "A || B",
    "x > 9 ? A : B",
    "A == B",
    "A != B",
    "A < B",
    "A >= B",
    "A in B",
    "A[B]",
    "A[?B]",
    "A.l",
    "A.?l",
    "A.?m.l",
    "has(A.l)",
    "[A, B, A]",
    "[?A]",
    "{A: B}",
    "{?'l': A}",
    "A.all(y, y != B)",
    "A.exists(y, y == B)",
    "A.exists_one(y, y in B)",
    "A.map(y, B)",
    "A.filter(y, true)",
    "bool(A)",
    "A.contains(B)",
    "double(A)",
    "dyn(A)",
    "A.endsWith(B)",
    "'%s'.format([A])",
    "'%x'.format([A])",
    "'%.100f %.100e'.format([A, A])",
    "A.format(B)",
    "A.hasValue()",
    "int(A)",
    "A.join(B)",
    "A.lowerAscii()",
    "A.matches(B)",
    "A.matches('a[ab]{9}[cd]')",
    "math.abs(A)",
    "math.ceil(A)",
    "math.floor(A)",
    "math.round(A)",
    "A.max()",
    "A.min()",
    "A.orValue(B)",
    "A.replace(B, 'c')",
    "A.replace('a', B)",
    "size(A)",
    "A.sort()",
    "A.split(B)",
    "A.startsWith(B)",
    "string(A)",
    "A.substring(B)",
    "A.sum()",
    "A.trim().upperAscii()",
    "[type(A), uint(B)]",
    "A.value()",
];

/// CPU time is not counted as units here, since that would hide work that is charged too little.
fn compile(source: &str) -> Expression {
    let compiled = Expression::compile(source, &Value::Null, ResultType::Bool, &mut CostBudget(0));
    Expression { time_per_unit: None, ..compiled.unwrap_or_else(|error| panic!("{source} {error:?}")) }
}

/// The units that an evaluation spends, and the time that this thread runs for it. Other threads and processes add
/// little to that time.
fn measure(expression: &Expression, units: usize) -> (usize, Duration) {
    let cpu_time = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap();
    let (this, mut budget) = (&*THIS, CostBudget(units));
    let started = cpu_time();
    _ = expression.holds(this, &mut budget);
    (units - budget.0, cpu_time().saturating_sub(started))
}

fn assert_time_follows_units(source: &str, units: usize) {
    static PLAIN_LOOP: LazyLock<Duration> = LazyLock::new(|| {
        let plain = compile("self.l.all(a, self.l.all(b, a + b >= 0))");
        (0..3).map(|_| measure(&plain, UNITS).1).min().unwrap()
    });
    let expression = compile(source);
    // The best of three, in case something else spoils the caches. The extra units cover starting an evaluation.
    let follows = (0..3).any(|_| {
        let (spent, time) = measure(&expression, units);
        time * u32::try_from(UNITS).unwrap() < *PLAIN_LOOP * MARGIN * u32::try_from(spent + 500).unwrap()
    });
    assert!(follows, "{source} takes {:?}, where {UNITS} units take {:?}", measure(&expression, units), *PLAIN_LOOP);
}

/// `dyn` gets operands of any type past the type check.
fn with_operands(form: &str, a: &str, b: &str) -> String {
    let form = form.replace("Ascii", "@").replace('A', &format!("dyn({a})")).replace('B', &format!("dyn({b})"));
    form.replace('@', "Ascii")
}

/// Repeats `form` until the budget is used up. The operands are bound first, so that building them hides no cost, and
/// `all` goes on after an error.
fn repeated(form: &str, a: &str, b: &str) -> String {
    let body = with_operands(form, "a", "b");
    format!("[1].all(x, [{a}].all(a, [{b}].all(b, self.l.all(x, type({body}) != null))))")
}

#[test]
fn the_forms_cover_every_function() {
    for (function, _) in check::FUNCTIONS {
        assert!(FORMS.iter().any(|form| form.contains(&format!("{function}("))), "{function}");
    }
}

#[test]
fn time_follows_units_where_the_interpreter_hides_work() {
    let (owned, built, name) = ("self.s + 'a'", "self.l.map(n, n)", "n".repeat(900));
    for (form, a, b) in [
        ("A.?l[?0].hasValue()", "self", "0"),
        ("A.l", "[self][?0]", "0"),
        ("A[?0]", &format!("[{built}]"), "0"),
        ("A[B]", "self.l", "0.5"),
        ("A[B]", "self.l", "1e308"),
        ("A[B]", "self.m", "self.s"),
        ("A in B", "self.l", "self.l"),
        ("A in B", owned, "self.l"),
        ("A < B", "1", "self"),
        ("size(A)", "self.s", "0"),
        ("A.split(B)", "self.s", "''"),
        ("A.split(B)", owned, "'a'"),
        ("A.replace(B, '')", "self.s", "''"),
        ("A.sort()", "self.l", "0"),
        ("'%x'.format([A])", "self.s", "0"),
        ("'%s'.format([A])", "self.deep", "0"),
        ("'%s'.format([A])", "self.m", "0"),
        ("'%.100f %.100e'.format([A, A])", "1e308", "0"),
        ("'%.100e'.format([A])", "1e-308", "0"),
        ("'%.100f'.format([A])", "0.1", "0"),
        ("string(A)", "1e308", "0"),
        (&format!("A.{name}"), "self.m", "0"),
        (&format!("A{}", ".l".repeat(20)), "self", "0"),
        (&format!("size([A]{}[0])", ".map(v, v + v)".repeat(12)), "b'0123456789012345678901234567890123456789'", "0"),
        (&format!("'%s'.format([A]{})", ".map(v, [v, v])".repeat(12)), "0", "0"),
    ] {
        assert_time_follows_units(&repeated(form, a, b), 2 * UNITS);
    }
}

/// The random test below seldom draws the one operand that a form is slow for.
#[test]
fn time_follows_units_for_every_form_on_long_text() {
    let (text, optional, keyed) = ("self.lines", "self.?lines", "{self.s: 0}");
    for form in FORMS {
        let pairs =
            [(text, "0"), (optional, optional), (text, text), ("self.m", text), (text, "self.w"), (keyed, keyed)];
        for (a, b) in &pairs[..if form.contains('B') { pairs.len() } else { 2 }] {
            assert_time_follows_units(&repeated(form, a, b), UNITS);
        }
    }
}

#[test]
fn work_that_is_charged_too_little_is_ended_by_its_cpu_time() {
    let mut expression = compile("self.l.all(x, x >= 0)");
    assert_eq!(expression.holds(&THIS, &mut CostBudget(COST_LIMIT / 2)), Ok(true));
    // No machine is this fast, so all work is now charged too little.
    expression.time_per_unit = Some(Duration::from_nanos(1));
    assert_eq!(expression.holds(&THIS, &mut CostBudget(COST_LIMIT / 20)), Err(Failure::Unfinished));
    let expression =
        Expression { time_per_unit: expression.time_per_unit, ..compile("self.lines.split(' ').all(x, x != '')") };
    let outcome = expression.holds(&THIS, &mut CostBudget::unlimited());
    assert!(matches!(&outcome, Err(Failure::Other(cause)) if cause.contains("too costly")), "{outcome:?}");
}

#[test]
fn building_too_much_is_too_costly_even_within_the_units() {
    // Each level of `nested` holds a copy of a text of 1 MB.
    let text = "self.lines + self.lines + self.lines + self.lines";
    let nested = |level: &str| (0..12).fold("true".to_owned(), |inner, _| level.replace("INNER", &inner));
    for source in [
        "size([self.lines.split(''), self.s.split('')]) == 2".to_owned(),
        format!("[[{text}]].all(l, {})", nested("l.all(x, INNER)")),
        format!("[[{text}]].all(l, {})", nested("l[?0] in [INNER]")),
        format!("[{text}].all(a, {})", nested("self.?none.orValue(a) in [INNER]")),
    ] {
        let outcome = compile(&source).holds(&THIS, &mut CostBudget::unlimited());
        assert!(matches!(&outcome, Err(Failure::Other(cause)) if cause.contains("too costly")), "{source} {outcome:?}");
    }
}

#[test]
fn time_follows_units_for_costly_patterns() {
    for pattern in [
        "^ok$".to_owned(),
        r"^\w+: \d+ (errors|warnings)".to_owned(),
        r"(?i)\S+ \w+ failed [^;]*;".to_owned(),
        "[ab]{1000}".to_owned(),
        "(a{1000}){1000}".to_owned(),
        ".{200}".to_owned(),
        "é.{200}".to_owned(),
        r"\pL{3}".to_owned(),
        r"\pL".repeat(100),
        r"(?i)\pL".to_owned(),
        r"(?i)\p{Any}".repeat(5),
        r"(?i)[\x00-\x{10FFFF}]".repeat(5),
        format!("(?i)é{}", r"[\W][\S][[:^alpha:]]".repeat(2)),
        format!(r"(?i){}\p{{Nope}}", r"[]\W]".repeat(5)),
        format!("(?i){}", "abcdefghij|".repeat(150)),
        (0..300).map(|word| format!("w{word}x")).collect::<Vec<_>>().join("|"),
    ] {
        assert_time_follows_units(&format!("'text'.matches(r'{pattern}')"), COST_LIMIT - 1);
    }
    for pattern in ["a[ab]{40}[cd]", "(a|b)*a.{30}[cd]", "[cd]", r"a[ab]{20}\b[cd]"] {
        assert_time_follows_units(&format!("self.s.matches(r'{pattern}')"), COST_LIMIT - 1);
    }
}

proptest! {
    #![proptest_config(seeded())]
    #[test]
    fn time_follows_units(
        [form, inner] in [prop::sample::select(&FORMS[..]), prop::sample::select(&FORMS[..])],
        [a, b, c] in [(); 3].map(|()| prop::sample::select(&VALUES[..])),
        is_nested in any::<bool>(),
    ) {
        let nested = with_operands(inner, a, c);
        assert_time_follows_units(&repeated(form, if is_nested { &nested } else { a }, b), UNITS);
    }
}

/// Release 0.1 evaluated each of these. Most were near its limit, or did work that it did not charge for.
#[test]
fn large_expressions_of_the_first_release_stay_within_the_limit() {
    let patterns: Vec<_> = (0..24).map(|index| format!("!'text'.matches('[ab]{{100}}{index}')")).collect();
    for source in [
        "self.l.all(x, self.?l[?0].hasValue())",
        "self.l.filter(x, x < 500).all(x, x in self.l)",
        "self.w.all(w, size(self.lines) > 0)",
        "self.lines.split('\\n').filter(line, line != '').all(line, line.split(' ')[2] == '12')",
        "self.lines.split('\\n').sort().size() == 12001",
        "size(self.lines.split('')) == size(self.lines)",
        "size(self.lines.replace(' ', '').replace('o', '00')) > 0",
        "self.l.map(x, {'value': x, 'double': [x, x]}).all(item, item.double[1] == item.value)",
        "self.m.all(key, self.m[key] == self.m[key])",
        "size('%s'.format([self.l])) > 0 && size(self.l.map(x, '%.2f'.format([x / 7])).join(', ')) > 0",
        "!self.s.matches('a[ab]{140}[cd]')",
        &patterns.join(" && "),
    ] {
        assert_eq!(compile(source).holds(&THIS, &mut CostBudget::unlimited()), Ok(true), "{source}");
    }
}

#[test]
fn an_optional_costs_the_same_whatever_it_holds() {
    let (units, _) = measure(&compile("self.l.all(x, self.?l[?0].hasValue())"), COST_LIMIT);
    assert!(units < 20 * 3000, "{units}");
}

#[test]
fn what_an_expression_does_not_read_costs_nothing() {
    let (units, _) = measure(&compile("size(self.l) == 3000 && has(self.m)"), COST_LIMIT);
    assert!(units < 50, "{units}");
}

#[test]
fn a_cost_budget_is_shared_and_its_end_is_not_the_expressions_fault() {
    let (expression, mut budget) = (compile("self.w.all(w, w == 'word')"), CostBudget(15_000));
    assert_eq!(expression.holds(&THIS, &mut budget), Ok(true));
    assert_eq!(expression.holds(&THIS, &mut budget), Err(Failure::Unfinished));
    assert!(budget.is_used_up());
}
