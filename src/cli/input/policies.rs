//! Finds the policies among the objects, and all that is wrong with them.

use std::collections::HashMap;

use super::{Files, Finding, Findings, expand, header, objects, read};
use crate::policy::compile::compile;
use crate::policy::{Policy, Problem};
use crate::probe;

/// Every policy in `files`, valid or not.
pub fn policies(files: &Files, findings: &mut Findings) -> Vec<Policy> {
    let (mut policies, mut places, kinds) = (Vec::new(), HashMap::new(), probe::kinds());
    for path in expand(&files.paths, files.recursive, findings) {
        let Some(source) = read(&path, findings) else { continue };
        let first_error = findings.errors.len();
        for object in objects(&source, findings) {
            if !header::is_policy(&object.value) {
                if !object.value["kind"].is_string() {
                    let message =
                        "holds an object with no kind: give it apiVersion and kind, or remove a stray --- line";
                    findings.error(&source.name, Some(object.line("")), message);
                }
                continue;
            }
            let policy = compile(&object.value, &kinds);
            let finding = |Problem { path, message }: Problem| Finding {
                policy: Some(policy.name.clone()).filter(|name| !name.is_empty()),
                field: Some(path.clone()),
                ..Finding::at(&source.name, Some(object.line(&path)), message)
            };
            findings
                .errors
                .extend(header::problems(&object.value).into_iter().chain(policy.problems.clone()).map(finding));
            if header::needs_server_side_apply(&object.value) {
                let message = "is larger than 256 KiB, which only `kubectl apply --server-side` takes";
                findings.warnings.push(finding(Problem::new("spec", message)));
            }
            let place = format!("{}:{}", source.name, object.line("metadata.name"));
            if let Some(earlier) = places.insert(policy.name.clone(), place).filter(|_| !policy.name.is_empty()) {
                let message = format!("is also the name at {earlier}, which this policy would replace: rename one");
                findings.warnings.push(finding(Problem::new("metadata.name", message)));
            }
            policies.push(policy);
        }
        findings.errors[first_error..].sort_by_key(|finding| finding.line);
    }
    if policies.is_empty() {
        findings
            .nothing_found("found no object of kind NodeConditionPolicy: check the file's name and its `kind` line");
    }
    policies
}
