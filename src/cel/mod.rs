//! Compiles and evaluates CEL expressions, in which `self` is what a probe observed or a value that a CRD rule checks.
//!
//! The `cel` crate parses and evaluates. It has no type checker and no cost limit, and it keeps integers and doubles
//! apart. So `check` walks the syntax tree against the schema of `self`, and `rewrite` routes arithmetic and costly
//! steps through `functions`, which charge them to a `budget`. Lists and maps are a `collection`, which charges for
//! each access to its items.

mod budget;
mod call;
mod check;
mod collection;
#[cfg(test)]
mod cost_tests;
mod functions;
mod lists;
mod matches;
mod numbers;
mod paths;
mod rewrite;
mod strings;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use cel::common::types::Kind;
use cel::objects::Map;
use cel::parser::PrattParser;
use cel::{ExecutionError, IdedExpr};
use serde_json::Value;

pub use budget::CostBudget;
pub use check::{CompileError, ResultType};
pub use paths::FieldPath;

const NESTING_LIMIT: u16 = 32;
/// CPU time counts this many times as much within an [`CostBudget`], since running out of that is no Error.
const SHARED_BUDGET_TIME_FACTOR: u32 = 5;

#[derive(Debug)]
pub struct Expression {
    source: String,
    tree: IdedExpr,
    /// The fields of `self` that it reads; `None` if it takes `self` whole.
    reads: Option<BTreeSet<String>>,
    /// The values within `self` that it names outright.
    paths: Vec<FieldPath>,
    /// What it costs apart from its loops and its data.
    base_cost: usize,
    cost_limit: usize,
    /// The CPU time that counts as a unit. `None` if only the work is counted.
    time_per_unit: Option<Duration>,
}

/// Why an expression could not be evaluated.
#[derive(Debug, PartialEq)]
pub enum Failure {
    /// The observation has no field or key of this name.
    Missing(String),
    /// The caller's [`CostBudget`] ran out before the expression's own limit.
    Unfinished,
    Other(String),
}

impl Expression {
    /// Compiles `source`, given the JSON schema of `self`. Its literal patterns are checked as far as `patterns` pays for
    /// compiling them; a mistake in any other shows when it is evaluated.
    pub fn compile(
        source: &str,
        self_schema: &Value,
        result_type: ResultType,
        patterns: &mut CostBudget,
    ) -> Result<Self, CompileError> {
        let parser = PrattParser::new().enable_optional_syntax(true).max_recursion_depth(NESTING_LIMIT);
        let parsed = catch_unwind(AssertUnwindSafe(|| parser.parse(source)));
        let mut tree =
            parsed.map_err(|_| "is not valid CEL".to_owned())?.map_err(|errors| match errors.errors.first() {
                Some(first) => {
                    format!("is not valid CEL at line {}, column {}: {}", first.pos.0, first.pos.1, first.msg)
                }
                None => "is not valid CEL".to_owned(),
            })?;
        let reads;
        (reads, patterns.0) = budget::metered(patterns.0, None, || check::check(&tree, self_schema, result_type));
        let reads = reads?;
        let paths =
            if result_type == ResultType::Bool && !self_schema.is_null() { paths::named_in(&tree) } else { Vec::new() };
        let base_cost = rewrite::rewrite(&mut tree);
        let (cost_limit, time_per_unit) = (budget::COST_LIMIT, Some(budget::TIME_PER_UNIT));
        Ok(Self { source: source.to_owned(), tree, reads, paths, base_cost, cost_limit, time_per_unit })
    }

    /// Compiles a rule of the CRD. The schema's own limits bound its cost.
    pub fn schema_rule(source: &str, result_type: ResultType) -> Result<Self, CompileError> {
        let rule = Self::compile(source, &Value::Null, result_type, &mut CostBudget::unlimited())?;
        Ok(Self { cost_limit: usize::MAX, time_per_unit: None, ..rule })
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    /// Whether the result can depend on this field of `self`.
    pub fn reads(&self, field: &str) -> bool {
        self.reads.as_ref().is_none_or(|fields| fields.contains(field))
    }

    /// The first few values that a boolean expression reads by a fixed path, in the order of its text.
    pub fn paths(&self) -> &[FieldPath] {
        &self.paths
    }

    /// Evaluates a boolean expression with `this` as `self`.
    pub fn holds(&self, this: &Value, budget: &mut CostBudget) -> Result<bool, Failure> {
        match self.evaluate(this, budget)? {
            cel::Value::Bool(holds) => Ok(holds),
            other => Err(Failure::Other(format!("it gives a {} where true or false is needed", other.type_of()))),
        }
    }

    /// Evaluates a string expression with `this` as `self`.
    pub fn text(&self, this: &Value, budget: &mut CostBudget) -> Result<String, Failure> {
        match self.evaluate(this, budget)? {
            cel::Value::String(text) => Ok(Arc::unwrap_or_clone(text)),
            other => Err(Failure::Other(format!("it gives a {}: wrap it in string()", other.type_of()))),
        }
    }

    fn evaluate(&self, this: &Value, budget: &mut CostBudget) -> Result<cel::Value, Failure> {
        let units = self.cost_limit.min(budget.0);
        let factor = if units < self.cost_limit { SHARED_BUDGET_TIME_FACTOR } else { 1 };
        let (outcome, left) = budget::metered(units, self.time_per_unit.map(|time| time / factor), || {
            let outcome = catch_unwind(AssertUnwindSafe(|| self.interpret(this)));
            matches::forget_patterns();
            outcome
        });
        budget.0 -= units - left;
        match outcome {
            _ if left == 0 && units < self.cost_limit => Err(Failure::Unfinished),
            _ if left == 0 => Err(Failure::Other("it is too costly: simplify its loops and patterns".into())),
            Ok(result) => result.map_err(|error| self.explain(&error)),
            Err(_) => Err(Failure::Other("the interpreter could not evaluate it".into())),
        }
    }

    /// A list or a map is returned empty. Only its type is needed, since no expression may give one.
    fn interpret(&self, this: &Value) -> Result<cel::Value, ExecutionError> {
        budget::charge(self.base_cost)?;
        let mut context = functions::fresh_context();
        context.add_variable_as_val("self", collection::observed(this));
        let result = cel::Value::resolve_val(&self.tree, &context)?;
        match result.get_type().kind() {
            Kind::List => Ok(cel::Value::List(Arc::default())),
            Kind::Map => Ok(cel::Value::Map(Map { map: Arc::default() })),
            _ => result.as_ref().try_into(),
        }
    }

    /// Rewords an error. The interpreter's own messages quote values, which may come from a file or a response body.
    fn explain(&self, error: &ExecutionError) -> Failure {
        Failure::Other(match error {
            ExecutionError::NoSuchKey(key) if self.source.contains(key.as_str()) => {
                return Failure::Missing(key.to_string());
            }
            ExecutionError::NoSuchKey(_) => "a key is missing: test for it with `in`".into(),
            ExecutionError::IndexOutOfBounds(_) => "an index is out of range: test size() first".into(),
            ExecutionError::NoSuchOverload(overload) => format!(
                "{} does not apply to ({}): convert with double() or string()",
                overload.function().trim_matches(['_', '@']),
                overload.argument_types().join(", ")
            ),
            ExecutionError::InternalError(ours) if ours.starts_with(budget::OWN_ERROR_PREFIX) => {
                ours.trim_start_matches(budget::OWN_ERROR_PREFIX).into()
            }
            ExecutionError::FunctionError { function, .. } => format!("{function}() cannot take this value"),
            _ => "a value has the wrong type: convert with double() or string()".into(),
        })
    }
}
