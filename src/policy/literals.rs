//! Finds text in a probe that looks as if it would be expanded, but is taken literally: a wildcard in a path, or a
//! `$(NAME)` that nothing replaces.

use serde_json::{Value, json};

use super::problem::Problem;
use crate::api::ProbeSpec;
use crate::text::nearest;

const VARIABLES: [&str; 2] = ["NODE_NAME", "NODE_IP"];

/// Paths are relative to the probe.
pub fn literal_warnings(probe: &ProbeSpec) -> Vec<Problem> {
    problems_in(probe, &|_, _| true)
}

/// The warning about a path that surely names no file. Its absence would say nothing about the node, so the probe must not run.
pub fn unexpanded_path(probe: &ProbeSpec) -> Option<Problem> {
    problems_in(probe, &|field, text| is_path_on_node(field) && (text.contains('*') || text.contains("$("))).pop()
}

/// Every text field is looked at, so that a new one cannot be forgotten.
fn problems_in(probe: &ProbeSpec, is_wanted: &dyn Fn(&str, &str) -> bool) -> Vec<Problem> {
    let mut problems = Vec::new();
    for (name, value) in json!(probe).as_object().into_iter().flatten() {
        visit(name, value, &mut |field, text| {
            let messages = [wildcard(field, text), variable(field, text)].into_iter().flatten();
            problems.extend(messages.filter(|_| is_wanted(field, text)).map(|message| Problem::new(field, message)));
        });
    }
    problems
}

fn visit(field: &str, value: &Value, on_text: &mut dyn FnMut(&str, &str)) {
    match value {
        Value::Object(fields) => fields.iter().for_each(|(name, it)| visit(&format!("{field}.{name}"), it, on_text)),
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(index, it)| visit(&format!("{field}[{index}]"), it, on_text))
        }
        Value::String(text) => on_text(field, text),
        _ => {}
    }
}

fn is_path_on_node(field: &str) -> bool {
    matches!(field, "file.path" | "filesystem.path" | "log.path")
        || matches!(
            field.rsplit('.').next(),
            Some("socketPath" | "caFile" | "certFile" | "keyFile" | "bearerTokenFile")
        )
}

fn wildcard(field: &str, text: &str) -> Option<String> {
    let wildcard = text.chars().find(|character| is_path_on_node(field) && "*?[".contains(*character))?;
    let remedy = match field {
        "file.path" => "use glob instead of path",
        "filesystem.path" => "use mounts instead of path",
        _ => "name one path, and add a probe for each other",
    };
    Some(format!("has \"{wildcard}\", which is no wildcard here: {remedy}"))
}

/// The message quotes only the variable's name, since the rest of the text may be a secret.
fn variable(field: &str, text: &str) -> Option<String> {
    let in_command = field.starts_with("exec.command[") || (field.starts_with("exec.env[") && field.ends_with("value"));
    let is_expanded = in_command
        || matches!(field.split_once('.'), Some((_, "host") | ("dns", "name" | "server")))
        || (field.contains(".httpHeaders[") && field.ends_with("value"));
    let is_name = |name: &&str| {
        name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
            && name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_')
    };
    let mut names = text.split("$(").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0)).filter(is_name);
    if !is_expanded {
        return names
            .next()
            .map(|name| format!("has $({name}), but nothing is expanded in this field: write the value"));
    }
    let name = names.find(|name| !(VARIABLES.contains(name) || (in_command && is_for_a_script(name))))?;
    let remedy = match nearest(name, VARIABLES) {
        Some(meant) => format!("did you mean $({meant})?"),
        None if in_command => format!("use $(NODE_NAME) or $(NODE_IP), or have a shell expand ${name}"),
        None => "use $(NODE_NAME) or $(NODE_IP), or write the value".into(),
    };
    Some(format!("has $({name}), which is not a known variable and stays as it is: {remedy}"))
}

/// Whether `$(name)` is likely a shell's `$(hostname)` or awk's `$(NF)`.
fn is_for_a_script(name: &str) -> bool {
    let plain = |name: &str| name.replace('_', "").to_ascii_lowercase();
    let is_misspelt_variable = VARIABLES.iter().any(|known| plain(known) == plain(name));
    name == "NF" || (name.contains(|character: char| character.is_ascii_lowercase()) && !is_misspelt_variable)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::merged;

    fn warned(probe: Value) -> String {
        Problem::join(&literal_warnings(&serde_json::from_value(merged(json!({"name": "a"}), probe)).unwrap()))
    }

    #[test]
    fn what_is_taken_literally_is_named() {
        let header =
            |value| json!({"metric": {"port": 1, "name": "up", "httpHeaders": [{"name": "A", "value": value}]}});
        let env = |value| json!({"exec": {"command": ["true"], "env": [{"name": "A", "value": value}]}});
        for (probe, start, end) in [
            (json!({"file": {"path": "/var/crash/*"}}), "file.path: has \"*\"", "instead of path"),
            (json!({"filesystem": {"path": "/mnt/disk[0-9]"}}), "filesystem.path: has \"[\"", "instead of path"),
            (json!({"log": {"source": "File", "path": "/a?.log", "pattern": "^a$"}}), "log.path: has \"?\"", "other"),
            (json!({"grpc": {"socketPath": "/run/*.sock"}}), "grpc.socketPath: has", "other"),
            (json!({"httpGet": {"port": 1, "tls": {"caFile": "/*.pem"}}}), "httpGet.tls.caFile: has", "other"),
            (json!({"tcpSocket": {"host": "$(NODEIP)", "port": 1}}), "tcpSocket.host: has $(NODEIP)", "$(NODE_IP)?"),
            (header("secret $(NODE_IP) $(token)"), "metric.httpHeaders[0].value: has $(token)", "write the value"),
            (json!({"exec": {"command": ["ls", "$(HOME)"]}}), "exec.command[1]: has $(HOME)", "expand $HOME"),
            (env("$(nodeName)"), "exec.env[0].value: has $(nodeName)", "$(NODE_NAME)?"),
            (json!({"file": {"path": "/$(NODE_NAME)"}}), "file.path: has $(NODE_NAME), but nothing", "the value"),
            (json!({"httpGet": {"port": 1, "path": "/$(NODE_NAME)"}}), "httpGet.path: has $(NODE_NAME), but", "value"),
            (json!({"node": {}, "expect": "self.metadata.name == '$(NODE_NAME)'"}), "expect: has", "the value"),
        ] {
            let found = warned(probe);
            assert!(found.starts_with(start) && found.ends_with(end) && !found.contains("secret"), "{found}");
        }
    }

    #[test]
    fn what_works_as_written_is_not() {
        let script = "ls /var/* $(hostname) $(id -u) $((1+A)) $(NODE_NAME) | awk '{print $(NF), $(NF-1), $(1)}'";
        for probe in [
            json!({"exec": {"command": ["sh", "-c", script], "env": [{"name": "A", "value": "$(NODE_IP)"}]}}),
            json!({"httpGet": {"host": "$(NODE_IP)", "port": 1, "path": "/a?b[]=*"}}),
            json!({"dns": {"name": "$(NODE_NAME).example.com", "server": "$(NODE_IP):53"}}),
            json!({"log": {"source": "Kernel", "pattern": "^a.*[0-9]?$"}}),
        ] {
            assert_eq!(warned(probe), "");
        }
    }
}
