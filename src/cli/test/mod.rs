//! `nodepulse test`: reads test files and the policies that they name, runs the tests, and reports each.

pub(super) mod format;
mod report;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use super::input::{self, Diagnostic, Diagnostics, FilenameOptions, LocatedValue};
use super::output;
use crate::policy::Problem;
use crate::simulation::policy_test::{self, TestFile, TestedPolicies};
use crate::text::{count, one_line};

#[derive(Debug, clap::Args)]
pub struct TestOptions {
    /// Test files, folders of them, or - for standard input
    #[arg(value_name = "FILE", required_unless_present = "filename")]
    paths: Vec<PathBuf>,
    /// The same, as the other commands take it
    #[arg(short, long, value_name = "FILE")]
    filename: Vec<PathBuf>,
    /// Also read the folders inside a folder
    #[arg(short = 'R', long)]
    recursive: bool,
    /// Run only the tests whose names contain this
    #[arg(long, value_name = "TEXT")]
    run: Option<String>,
}

/// One document of tests, ready to run.
struct TestSuite {
    file: String,
    document: LocatedValue,
    policies: TestedPolicies,
    tests: TestFile,
}

pub fn run(options: &TestOptions) -> Result<ExitCode, String> {
    let (mut diagnostics, mut suites) = (Diagnostics::default(), Vec::new());
    for path in input::expand(&[&options.paths[..], &options.filename].concat(), options.recursive, &mut diagnostics) {
        let Some(file) = input::read(&path, &mut diagnostics) else { continue };
        for document in input::objects(&file, &mut diagnostics) {
            if format::is_test(&document.value) {
                suites.extend(load(&path, &file.name, document, &mut diagnostics));
            } else if !document.value["kind"].is_string() {
                let message = "holds an object with no kind: give it apiVersion and kind, or remove a stray --- line";
                diagnostics.error(&file.name, Some(document.line("")), message);
            }
        }
    }
    if suites.is_empty() {
        diagnostics.nothing_found("found no object of kind PolicyTest: name the files of tests, not those of policies");
    }
    // A policy that several files name has its mistakes reported once.
    for found in [&mut diagnostics.errors, &mut diagnostics.warnings] {
        let mut seen = std::collections::BTreeSet::new();
        found.retain(|diagnostic| seen.insert(diagnostic.to_string()));
    }
    diagnostics.report()?;
    run_suites(&suites, options.run.as_deref().unwrap_or_default())
}

fn load(path: &Path, file: &str, document: LocatedValue, diagnostics: &mut Diagnostics) -> Option<TestSuite> {
    let report = |problems: Vec<Problem>, diagnostics: &mut Diagnostics| {
        let first = diagnostics.errors.len();
        diagnostics.errors.extend(problems.into_iter().map(|Problem { path, message, .. }| Diagnostic {
            field: Some(path.clone()),
            ..Diagnostic::at(file, Some(document.line(&path)), message)
        }));
        diagnostics.errors[first..].sort_by_key(|error| error.line);
    };
    let checked = format::checked(&document.value).map_err(|problems| report(problems, diagnostics)).ok()?;
    // Without the dot, a policy file named `-` would be standard input.
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let names = checked["policies"].as_array().into_iter().flatten().filter_map(|name| name.as_str());
    let paths: Vec<_> = names.map(|name| folder.join(name)).collect();
    let missing =
        paths.iter().enumerate().filter(|(_, path)| !path.is_file() && !path.is_dir()).map(|(index, path)| {
            let message = format!("there is no file {}: give its path from the folder of the test", path.display());
            Problem::new(&format!("policies[{index}]"), message)
        });
    let (missing, mut own): (Vec<_>, _) = (missing.collect(), Diagnostics::default());
    if !missing.is_empty() {
        report(missing, diagnostics);
        return None;
    }
    let policies = input::filed_policies(&FilenameOptions::of(paths), &mut own);
    let policies = policies.into_iter().map(|filed| (filed.policy, filed.object.value)).collect();
    let is_valid = own.errors.is_empty();
    for error in own.errors.iter_mut().filter(|error| error.file.is_none()) {
        (error.file, error.line) = (Some(file.into()), Some(document.line("policies")));
    }
    diagnostics.errors.extend(own.errors);
    diagnostics.warnings.extend(own.warnings);
    let policies = is_valid.then(|| TestedPolicies::new(policies))?;
    let tests =
        policy_test::read(&checked, &policies.compiled).map_err(|problems| report(problems, diagnostics)).ok()?;
    Some(TestSuite { file: file.into(), document, policies, tests })
}

fn run_suites(suites: &[TestSuite], filter: &str) -> Result<ExitCode, String> {
    let (mut passed, mut failed) = (0, 0);
    for TestSuite { file, document, policies, tests } in suites {
        for test in tests.tests.iter().filter(|test| test.name.contains(filter)) {
            let title = one_line(&format!("{file}: {}", test.name), 2048);
            output::print(&match policy_test::run(policies, &tests.setup, test) {
                Ok(()) => {
                    passed += 1;
                    format!("ok    {title}\n")
                }
                Err(failure) => {
                    failed += 1;
                    format!("FAIL  {title}\n{}", report::failure(file, document, &failure))
                }
            })?;
        }
    }
    if passed + failed == 0 {
        return Err(format!("no test has \"{filter}\" in its name: correct --run"));
    }
    output::print(&format!("\n{} passed, {failed} failed.\n", count(passed, "test")))?;
    Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
