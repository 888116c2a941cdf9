//! Type-checks a CEL expression against the schema of `self`, to find misspelt names and impossible comparisons before
//! it runs.

use std::collections::BTreeSet;

use cel::IdedExpr;
use cel::common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, ListExpr, LiteralValue, operators as op};
use serde_json::Value;

use super::matches::compile_if_affordable;
use crate::text::suggest;

/// Evaluation recurses once for each level, and a chain such as `a + b + c` is as deep as it is long.
const DEPTH_LIMIT: usize = 64;

/// The type that an expression must evaluate to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ResultType {
    Bool,
    Text,
}

/// Why an expression does not compile.
#[derive(Debug)]
pub struct CompileError {
    /// The cause and the remedy, worded to follow the name of the expression's field.
    pub message: String,
    /// Whether the cause is the name of a field, a function or a variable, which a later release may know.
    pub is_unknown_name: bool,
}

impl From<String> for CompileError {
    fn from(message: String) -> Self {
        Self { message, is_unknown_name: false }
    }
}

fn unknown_name(message: String) -> CompileError {
    CompileError { message, is_unknown_name: true }
}

/// The static type of a value, as far as the schema tells it.
#[derive(Clone, Copy, PartialEq)]
pub enum Type<'a> {
    Any,
    Bool,
    Number,
    Text,
    /// A list, with the schema of its items.
    List(&'a Value),
    /// An object or map, with its schema.
    Object(&'a Value),
}

const TYPE_NAMES: [&str; 8] = ["bool", "int", "uint", "double", "string", "list", "map", "null_type"];

/// The functions that an expression may call, with their return types. Each has a bounded cost.
pub const FUNCTIONS: [(&str, Type); 31] = [
    ("bool", Type::Bool),
    ("contains", Type::Bool),
    ("double", Type::Number),
    ("dyn", Type::Any),
    ("endsWith", Type::Bool),
    ("format", Type::Text),
    ("hasValue", Type::Bool),
    ("int", Type::Number),
    ("join", Type::Text),
    ("lowerAscii", Type::Text),
    ("matches", Type::Bool),
    ("math.abs", Type::Number),
    ("math.ceil", Type::Number),
    ("math.floor", Type::Number),
    ("math.round", Type::Number),
    ("max", Type::Number),
    ("min", Type::Number),
    ("orValue", Type::Any),
    ("replace", Type::Text),
    ("size", Type::Number),
    ("sort", Type::List(&Value::Null)),
    ("split", Type::List(&Value::Null)),
    ("startsWith", Type::Bool),
    ("string", Type::Text),
    ("substring", Type::Text),
    ("sum", Type::Number),
    ("trim", Type::Text),
    ("type", Type::Any),
    ("uint", Type::Number),
    ("upperAscii", Type::Text),
    ("value", Type::Any),
];

impl<'a> Type<'a> {
    fn of(schema: &'a Value) -> Self {
        match schema["type"].as_str() {
            Some("boolean") => Self::Bool,
            Some("integer" | "number") => Self::Number,
            Some("string") => Self::Text,
            Some("array") => Self::List(&schema["items"]),
            Some("object") => Self::Object(schema),
            _ => Self::Any,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Any => "anything",
            Self::Bool => "true or false",
            Self::Number => "a number",
            Self::Text => "a string",
            Self::List(_) => "a list",
            Self::Object(_) => "a map",
        }
    }

    fn may_be(self, other: Self) -> bool {
        self == Self::Any || other == Self::Any || self.name() == other.name()
    }

    fn field(self, name: &str) -> Result<Self, CompileError> {
        match self {
            Self::Any => Ok(Self::Any),
            Self::Object(schema) => match schema["properties"].as_object() {
                Some(fields) => fields.get(name).map(Self::of).ok_or_else(|| {
                    let remedy = suggest(name, fields.keys().map(String::as_str));
                    unknown_name(format!("has the unknown field \"{name}\": {remedy}"))
                }),
                None => Ok(Self::of(&schema["additionalProperties"])),
            },
            _ => Err(format!("takes the field \"{name}\" from {}, which has no fields", self.name()).into()),
        }
    }
}

/// Type-checks `tree`. Returns the fields of `self` that it reads, or `None` if it uses `self` as a whole.
pub fn check(
    tree: &IdedExpr,
    self_schema: &Value,
    result_type: ResultType,
) -> Result<Option<BTreeSet<String>>, CompileError> {
    let mut checker =
        TypeChecker { variables: vec![("self", Type::of(self_schema))], reads: Some(BTreeSet::new()), depth: 0 };
    let found = checker.infer(tree)?;
    match result_type {
        ResultType::Bool if !found.may_be(Type::Bool) => {
            Err(format!("gives {} where true or false is needed: compare it with something", found.name()).into())
        }
        ResultType::Text if !found.may_be(Type::Text) => {
            Err(format!("gives {} where a string is needed: wrap it in string()", found.name()).into())
        }
        _ => Ok(checker.reads),
    }
}

struct TypeChecker<'a> {
    variables: Vec<(&'a str, Type<'a>)>,
    reads: Option<BTreeSet<String>>,
    depth: usize,
}

impl<'a> TypeChecker<'a> {
    fn infer(&mut self, tree: &'a IdedExpr) -> Result<Type<'a>, CompileError> {
        if self.depth == DEPTH_LIMIT {
            return Err(format!("is nested more than {DEPTH_LIMIT} deep: split it over several probes").into());
        }
        self.depth += 1;
        let found = match &tree.expr {
            Expr::Literal(LiteralValue::Boolean(_)) => Type::Bool,
            Expr::Literal(LiteralValue::String(_)) => Type::Text,
            Expr::Literal(LiteralValue::Int(_) | LiteralValue::UInt(_) | LiteralValue::Double(_)) => Type::Number,
            Expr::Literal(_) => Type::Any,
            Expr::Ident(name) => {
                if name == "self" {
                    self.reads = None;
                }
                self.variable(name)?
            }
            Expr::Select(select) => {
                let field = self.select(&select.operand, &select.field)?;
                if select.test { Type::Bool } else { field }
            }
            Expr::Call(call) => self.call(call)?,
            Expr::Comprehension(comprehension) => self.comprehension(comprehension)?,
            Expr::List(list) => {
                self.infer_all(&list.elements)?;
                Type::List(&Value::Null)
            }
            Expr::Map(map) => {
                for entry in &map.entries {
                    if let EntryExpr::MapEntry(entry) = &entry.expr {
                        self.infer_all([&entry.key, &entry.value])?;
                    }
                }
                Type::Object(&Value::Null)
            }
            Expr::Struct(_) | Expr::Unspecified => {
                return Err("builds a message type, which is not supported".to_owned().into());
            }
        };
        self.depth -= 1;
        Ok(found)
    }

    fn infer_all(&mut self, trees: impl IntoIterator<Item = &'a IdedExpr>) -> Result<Vec<Type<'a>>, CompileError> {
        trees.into_iter().map(|tree| self.infer(tree)).collect()
    }

    fn variable(&self, name: &str) -> Result<Type<'a>, CompileError> {
        match self.variables.iter().rev().find(|(known, _)| *known == name) {
            Some((_, found)) => Ok(*found),
            None if TYPE_NAMES.contains(&name) => Ok(Type::Any),
            None if self.variable("self")?.field(name).is_ok() => {
                Err(unknown_name(format!("has the unknown name \"{name}\": did you mean \"self.{name}\"?")))
            }
            None => Err(unknown_name(format!(
                "has the unknown name \"{name}\": fields start with \"self.\", and text needs quotes"
            ))),
        }
    }

    fn select(&mut self, operand: &'a IdedExpr, field: &str) -> Result<Type<'a>, CompileError> {
        if !is_named(operand, "self") {
            return self.infer(operand)?.field(field);
        }
        if let Some(reads) = &mut self.reads {
            reads.insert(field.to_owned());
        }
        self.variable("self")?.field(field)
    }

    fn comprehension(&mut self, comprehension: &'a ComprehensionExpr) -> Result<Type<'a>, CompileError> {
        let range = self.infer(&comprehension.iter_range)?;
        let item = match range {
            Type::List(items) => Type::of(items),
            Type::Any | Type::Object(_) => Type::Any,
            other => return Err(format!("loops over {}: only lists and maps have items", other.name()).into()),
        };
        let accumulator = self.infer(&comprehension.accu_init)?;
        let outer = self.variables.len();
        self.variables
            .extend([(comprehension.iter_var.as_str(), item), (comprehension.accu_var.as_str(), accumulator)]);
        self.infer_all([&comprehension.loop_cond, &comprehension.loop_step])?;
        let result = self.infer(&comprehension.result)?;
        self.variables.truncate(outer);
        Ok(if is_filter(comprehension) && matches!(range, Type::List(_)) { range } else { result })
    }

    fn call(&mut self, call: &'a CallExpr) -> Result<Type<'a>, CompileError> {
        let name = call.func_name.as_str();
        if let ([operand, key], op::INDEX | op::OPT_INDEX | op::OPT_SELECT) = (call.args.as_slice(), name) {
            let found = match literal_text(key) {
                Some(field) => self.select(operand, field)?,
                None => match self.infer_all([operand, key])?.first() {
                    Some(Type::List(items)) => Type::of(items),
                    Some(Type::Object(schema)) => Type::of(&schema["additionalProperties"]),
                    _ => Type::Any,
                },
            };
            // An optional object keeps its type, so that its field names are checked. An optional number is not a
            // number, so it and the other optional values get no static type.
            return Ok(if name == op::INDEX || matches!(found, Type::Object(_)) { found } else { Type::Any });
        }
        let (name, target) = match call.target.as_deref() {
            Some(namespace) if is_named(namespace, "math") => (format!("math.{name}"), None),
            target => (name.to_owned(), target),
        };
        let operands = self.infer_all(target.into_iter().chain(&call.args))?;
        if let Some(result) = operator(&name, &operands) {
            return Ok(result?);
        }
        if name == "matches"
            && let Some(pattern) = call.args.last().and_then(literal_text)
            && let Ok(Err(cause)) = compile_if_affordable(pattern)
        {
            return Err(format!("has a pattern that {cause}").into());
        }
        let function = FUNCTIONS.iter().find(|(known, _)| *known == name);
        function.map(|(_, result)| *result).ok_or_else(|| {
            let macros = ["has", "all", "exists", "exists_one", "map", "filter"];
            let known = FUNCTIONS.iter().map(|(known, _)| *known).chain(macros);
            unknown_name(format!("calls the unknown function \"{name}\": {}", suggest(&name, known)))
        })
    }
}

/// The result of an operator, or `None` if `name` is not one.
fn operator<'a>(name: &str, operands: &[Type<'a>]) -> Option<Result<Type<'a>, String>> {
    let symbol = name.trim_matches('_');
    let all = |wanted: Type<'a>| match operands.iter().find(|operand| !operand.may_be(wanted)) {
        Some(other) => Err(format!("applies {symbol} to {}, where {} is needed", other.name(), wanted.name())),
        None => Ok(wanted),
    };
    let alike = |result: Type<'a>| match operands {
        [a, b] if !a.may_be(*b) => Err(format!(
            "applies {symbol} to {} and {}: mind the quotes, or convert with double() or string()",
            a.name(),
            b.name()
        )),
        _ => Ok(result),
    };
    Some(match name {
        op::LOGICAL_AND | op::LOGICAL_OR | op::LOGICAL_NOT => all(Type::Bool),
        op::SUBSTRACT | op::MULTIPLY | op::DIVIDE | op::MODULO | op::NEGATE => all(Type::Number),
        op::EQUALS | op::NOT_EQUALS | op::LESS | op::LESS_EQUALS | op::GREATER | op::GREATER_EQUALS => {
            alike(Type::Bool)
        }
        op::ADD => alike(operands.first().copied().unwrap_or(Type::Any)),
        op::IN | op::NOT_STRICTLY_FALSE => Ok(Type::Bool),
        op::CONDITIONAL => Ok(Type::Any),
        _ => return None,
    })
}

/// Whether a comprehension is an expanded `filter`, as in `keep ? @result + [item] : @result`, and so keeps its list's
/// type.
fn is_filter(comprehension: &ComprehensionExpr) -> bool {
    fn second_operand(tree: &IdedExpr) -> Option<&IdedExpr> {
        if let Expr::Call(call) = &tree.expr { call.args.get(1) } else { None }
    }
    let appended = second_operand(&comprehension.loop_step).and_then(second_operand);
    matches!(appended.map(|tree| &tree.expr), Some(Expr::List(list))
        if comprehension.accu_init.expr == Expr::List(ListExpr::default())
            && list.elements.iter().all(|item| is_named(item, &comprehension.iter_var)))
}

/// Whether `tree` is just the identifier `name`.
pub fn is_named(tree: &IdedExpr, name: &str) -> bool {
    matches!(&tree.expr, Expr::Ident(found) if found == name)
}

pub fn literal_text(tree: &IdedExpr) -> Option<&str> {
    match &tree.expr {
        Expr::Literal(LiteralValue::String(text)) => Some(text.inner()),
        _ => None,
    }
}
