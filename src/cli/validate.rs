//! `nodepulse validate`: checks policy files against every rule that the cluster and nodepulse would apply, offline.

use std::process::ExitCode;

use serde::Serialize;

use super::input::{self, Diagnostics, FilenameOptions};
use super::output::{self, TextOrJson};
use crate::policy::unknown_reasons;
use crate::policy::unknown_types::{self, COMMON_TYPES};

#[derive(Debug, clap::Args)]
pub struct ValidateOptions {
    #[command(flatten)]
    files: FilenameOptions,
    /// The form of the output
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: TextOrJson,
    /// Refuse a policy that has a warning, as a check before merging should
    #[arg(long)]
    warnings_as_errors: bool,
}

#[derive(Serialize)]
struct ValidateReport<'a> {
    valid: bool,
    policies: Vec<&'a str>,
    #[serde(flatten)]
    diagnostics: Diagnostics,
}

pub fn run(options: &ValidateOptions) -> Result<ExitCode, String> {
    let mut diagnostics = Diagnostics::default();
    let filed = input::filed_policies(&options.files, &mut diagnostics);
    let policies: Vec<_> = filed.iter().map(|filed| &filed.policy).collect();
    let declared: Vec<_> =
        policies.iter().flat_map(|policy| &policy.conditions).map(|spec| spec.type_.as_str()).collect();
    let is_known = |type_: &str| declared.contains(&type_) || COMMON_TYPES.split(' ').any(|common| common == type_);
    for filed in &filed {
        let complaint = "is declared by no policy here, so the action starts only if another policy or tool sets it";
        let mut warnings = unknown_types::warnings(&filed.policy, &is_known, &declared, complaint);
        warnings.extend(unknown_reasons::warnings(&filed.policy, &policies.iter().copied()));
        diagnostics.warnings.extend(warnings.into_iter().map(|warning| filed.diagnostic(warning)));
    }
    if options.warnings_as_errors {
        diagnostics.errors.append(&mut diagnostics.warnings);
    }
    let (valid, names) = (diagnostics.errors.is_empty(), policies.iter().map(|policy| policy.name.as_str()));
    output::print(&match options.output {
        TextOrJson::Json => {
            output::json(&ValidateReport { valid, policies: names.collect(), diagnostics: diagnostics.shortened() })?
        }
        TextOrJson::Text => {
            diagnostics.report()?;
            names.map(|name| format!("Policy {name} is valid.\n")).collect::<Vec<_>>().concat()
        }
    })?;
    Ok(if valid { ExitCode::SUCCESS } else { ExitCode::from(output::BAD_INPUT) })
}
