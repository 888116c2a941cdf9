//! Tests what CEL expressions evaluate to, and how mistakes in them are reported.

use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::testing::seeded;

fn schema() -> Value {
    let number = json!({"type": "number"});
    json!({"type": "object", "properties": {
        "a": number, "b": number, "status": number, "number": number, "absent": number,
        "body": {"type": "string"},
        "json": {},
        "series": {"type": "array", "items": {"type": "object", "properties": {"value": number}}},
        "conditions": {"type": "object", "additionalProperties": {"type": "object", "properties": {"status": {"type": "string"}}}},
    }})
}

fn this() -> Value {
    json!({
        "a": 95, "b": 100, "status": 404, "number": 42.5, "body": " top secret\n",
        "json": {"n": 1, "whole": 2.0, "huge": u64::MAX, "list": [1, 2.5, 3], "many": vec![0; 1000]},
        "series": [{"value": 1}, {"value": 2}],
        "conditions": {"Ready": {"status": "True"}},
    })
}

fn compile(source: &str) -> Result<Expression, CompileError> {
    Expression::compile(source, &schema(), ResultType::Bool, &mut CostBudget::unlimited())
}

fn holds(source: &str) -> Result<bool, Failure> {
    compile(source).unwrap_or_else(|error| panic!("{source} {error:?}")).holds(&this(), &mut CostBudget::unlimited())
}

#[test]
fn numbers_and_functions_behave_as_people_expect() {
    for source in [
        "self.a / self.b > 0.9",
        "95 / 100 == 0.95",
        "self.json.n + 1 == 2 && self.json.n + 0.5 == 1.5 && 1u + 1 == 2",
        "self.number / 100 == 0.425 && self.number * 2 == 85 && self.number - 1 > 41",
        "self.status in [200, 404] && self.status in [404.0] && !(self.status in [200])",
        "self.json.whole == 2 && self.json.whole == 2.0 && self.json.huge > 1 && -self.number < 0",
        "9223372036854775807 + 1 > 0 && 9007199254740993 - 1 == 9007199254740992",
        "7 % 2 == 1 && 7.5 % 2 == 1.5 && size(self.series) / 4 == 0.5 && self.json.list[4 / 2] == 3",
        "self.json.list.sum() == 6.5 && self.json.list.min() == 1 && self.json.list.max() == 3 && [].sum() == 0",
        "math.round(self.number) == 43 && math.floor(2.5) == 2 && math.ceil(2) == 2 && math.abs(-2) == 2",
        "self.body.trim().upperAscii().lowerAscii().split(' ').sort().join('+') == 'secret+top'",
        "self.body.contains('top') && 'ab'.startsWith('a') && 'ab'.endsWith('b') && 'ab'.substring(1) == 'b'",
        r"self.body.matches('^\\s\\w+') && 'é'.matches('^[éa]$') && 'a-b'.replace('-', '') + 'c' == ['a', 'bc'].join()",
        "int('3') + double('0.5') == 3.5 && uint(1) == 1 && bool('true') && string(10 / 2) == '5' && dyn(1) == 1",
        "'%.1f of %d'.format([self.number, self.a]) == '42.5 of 95' && type(self.body) == string",
        "self.series.all(s, s.value > 0) && self.series.exists_one(s, s.value == 2)",
        "self.series.map(s, s.value / 2).filter(v, v < 1) == [0.5]",
        "self.conditions.Ready.status == 'True' && 'Ready' in self.conditions && self['a'] == 95",
        "!has(self.absent) && self.?absent.orValue(7) == 7 && self.?a.hasValue() && self.?a.value() == 95",
    ] {
        assert_eq!(holds(source), Ok(true), "{source}");
    }
    assert_eq!(holds("self.a > self.b"), Ok(false));
}

#[test]
fn the_types_of_numbers_mix_in_every_function() {
    for source in [
        "[2.5, 1].sort() == [1, 2.5] && [3u, -1, 2.5, 2].sort() == [-1, 2, 2.5, 3] && [].sort() == []",
        "self.json.list.map(n, n / 2).sort() == [0.5, 1.25, 1.5] && (self.json.list + [0.5]).sort()[0] == 0.5",
        "[2.5, 1, 3u].min() == 1 && [2.5, 1, 3u].max() == 3 && [2.5, 1, 3u].sum() == 6.5",
        "[double('NaN'), 2, 1.5].min() == 1.5 && [1, double('NaN')].max() == 1",
        "1 < 1.5 && 2u > 1.5 && -1 < 1u && 2 >= 2.0 && 2.0 <= 2u && 1 != 1.5 && [1, 2u] == [1.0, 2] && 2u in [1, 2.0]",
        "{'a': 1} == {'a': 1.0} && {1: 'a'}[1.0] == 'a' && 1u in {1: 'a'} && [5, 6][1.0] == 6 && [5, 6][1u] == 6",
        "-uint(1) == -1 && type(-self.number) == double && 'abc'.substring(1.0, 2u) == 'b'",
        "'a,b,c'.split(',', 2.0) == ['a', 'b,c']",
        // A double cannot tell these two apart.
        "[9007199254740993, 9007199254740992].sort().map(n, n % 2) == [0, 1]",
        "[9007199254740992, 9007199254740993].max() % 2 == 1 && [9007199254740993, 0].sum() % 2 == 1",
        "math.abs(-9007199254740993) % 2 == 1 && math.round(9007199254740993) % 2 == 1",
    ] {
        assert_eq!(holds(source), Ok(true), "{source}");
    }
}

/// Without arithmetic, an expression means what it does to the crate's interpreter with the crate's lists and maps.
#[test]
fn lists_maps_and_optionals_behave_as_the_crates_own() {
    const VALUES: [&str; 21] = [
        "0",
        "1.0",
        "null",
        "true",
        "''",
        "'n'",
        "'é,b,'",
        "','",
        "b'n'",
        "[]",
        "[0]",
        "['b', 'a']",
        "[[0], null]",
        "{}",
        "{'n': 1}",
        "{0: [0]}",
        "self.json.list",
        "self.series[0]",
        "self.?json.?n",
        "self.json.?no",
        "self.?json",
    ];
    const FORMS: [&str; 19] = [
        "A == B",
        "[A] == [B]",
        "{'k': A} != {'k': B}",
        "A in B",
        "A in [B]",
        "A < B",
        "A[B]",
        "A[?B]",
        "[A.n, B]",
        "[has(A.n), A.?n, B]",
        "[?A, B]",
        "{?'k': A, B: 1}",
        "[size(A), B]",
        "A.orValue(B)",
        "A.exists(x, x == B)",
        "A.filter(x, x != B)",
        "A.split(B)",
        "A.join(B)",
        "'%s %s'.format([A, B])",
    ];
    let mut env = cel::Env::stdlib();
    env.add_extension(cel::extensions::strings).unwrap();
    let (env, this) = (Arc::new(env), json!({"json": {"n": 1, "list": [0, "n"]}, "series": [{"n": 1}]}));
    let parse = |source: &str| PrattParser::new().enable_optional_syntax(true).parse(source).unwrap();
    let mut theirs = cel::Context::with_env(env);
    let literal = theirs.resolve(&parse(&this.to_string())).unwrap();
    theirs.add_variable_from_value("self", literal);
    let mut sources: Vec<_> =
        (-1..4).flat_map(|limit| ["''", "','"].map(|by| format!("'é,b,'.split({by}, {limit})"))).collect();
    for (form, a) in FORMS.into_iter().flat_map(|form| VALUES.map(|a| (form, a))) {
        sources.extend(VALUES.map(|b| form.replace('A', &format!("dyn({a})")).replace('B', &format!("dyn({b})"))));
    }
    for source in sources {
        // An optional cannot be formatted, so it is compared by whether it has a value, and by that value.
        for shown in ["'%s'.format([X])", "'%s'.format([X.orValue('none')])", "'%s'.format([X.map(x, type(x))])"] {
            let source = shown.replace('X', &format!("dyn({source})"));
            let expected = theirs.resolve(&parse(&source)).ok();
            let found = Expression::schema_rule(&source, ResultType::Text)
                .unwrap()
                .evaluate(&this, &mut CostBudget::unlimited());
            assert_eq!(found.ok(), expected, "{source}");
            if expected.is_some() {
                break;
            }
        }
    }
}

#[test]
fn mistakes_are_caught_when_compiling() {
    let chain = vec!["1"; 100].join("+") + " > 0";
    let nested = format!("{}true{}", "[".repeat(500), "]".repeat(500));
    for (source, expected) in [
        ("self.stauts == 200", "unknown field \"stauts\": did you mean \"status\"?"),
        ("has(self.stauts)", "did you mean \"status\"?"),
        ("self['stauts'] == 1", "did you mean \"status\"?"),
        ("self.?stauts.hasValue()", "did you mean \"status\"?"),
        ("self.series.all(s, s.valeu > 0)", "did you mean \"value\"?"),
        ("self.series.filter(s, s.value > 0).all(s, s.valeu > 0)", "did you mean \"value\"?"),
        ("self.series[0].valeu > 0", "did you mean \"value\"?"),
        ("self.conditions.Ready.state == 'True'", "did you mean \"status\"?"),
        ("self.conditions.Ready.status == true", "a string and true or false"),
        ("self.status == '200'", "a number and a string"),
        ("status == 200", "did you mean \"self.status\"?"),
        ("self.body == ok", "text needs quotes"),
        ("self.body.contians('a')", "did you mean \"contains\"?"),
        ("self.body.matches('(')", "unclosed group"),
        ("self.body.matches('(a{1000}){1000}')", "too large"),
        ("self.status", "gives a number"),
        ("self.status.code == 1", "has no fields"),
        ("self.status >", "is not valid CEL at line 1"),
        (&chain, "nested more than"),
        (&nested, "is not valid CEL"),
    ] {
        let error = compile(source).expect_err(source).message;
        assert!(error.contains(expected), "{source}: {error}");
    }
}

#[test]
fn failures_name_the_cause_and_quote_no_data() {
    assert_eq!(holds("self.absent > 1"), Err(Failure::Missing("absent".into())));
    for (source, expected) in [
        ("self.a / (self.b - 100) > 1", "divides by zero"),
        ("int(self.body) > 1", "int() cannot take this value"),
        ("self.json[self.body] == 1", "a key is missing"),
        ("self.json.n + self.body == 'x'", "+ does not apply to (int, string)"),
        ("self.json.list[9] == 1", "out of range"),
        ("self.json.list[0.5] == 1", "not a whole number"),
        ("[1, self.body].sort() == []", "sort() cannot take this value"),
        ("[1, double('NaN')].sort() == []", "sort() cannot take this value"),
        ("[[1], [2]].sort() == []", "sort() cannot take this value"),
        ("self.json.list < 1", "does not apply to (list, int)"),
        ("self.json.list", "it gives a list"),
        ("self.json.n", "true or false is needed"),
        ("self.json.many.all(a, self.json.many.all(b, self.json.many.all(c, true))) || true", "too costly"),
        (&format!("size('ab'{}) > 0", ".replace('', 'abcdefghijklmnopqrstuvwxyz')".repeat(9)), "too costly"),
    ] {
        let Err(Failure::Other(message)) = holds(source) else { panic!("{source} did not fail") };
        assert!(message.contains(expected) && !message.contains("secret"), "{source}: {message}");
    }
}

#[test]
fn knows_which_fields_it_reads() {
    let compile = |source| compile(source).unwrap();
    assert!(compile("self.a > 1").reads("a"));
    assert!(!compile("self.a > 1").reads("body"));
    assert!(compile("'body' in self").reads("body"));
}

proptest! {
    #![proptest_config(seeded())]
    #[test]
    fn division_is_never_integer_division(a in -1_000_000..1_000_000_i32, b in 1..1000_i32) {
        let source = format!("math.abs({a} / {b} - {:?}) < 0.000001", f64::from(a) / f64::from(b));
        prop_assert_eq!(holds(&source), Ok(true));
    }
}
