//! Converts node-problem-detector's custom plugins to `exec` probes, with their scripts inline where those were found.

use serde_json::json;

use super::fields::{ConfigError, Fields};
use super::plugin_call::{NEEDS_EXEC, PluginCall};
use super::pod::{DetectorPod, PodFile};
use super::programs::BundledProgram;
use super::reliance;
use crate::import::draft::{Draft, DraftProbe};
use crate::import::ordered_map::OrderedMap;

/// The longest entry of `exec.command`.
const SCRIPT_LIMIT: usize = 65536;
/// Why a script is not available, if the input has no file by its name.
pub const NOT_FOUND: &str = "was not found among the files";
const SHELLS: [&str; 6] = ["sh", "bash", "dash", "ash", "ksh", "zsh"];

/// A script with one of these refers to its own file. Inline it has none, so it would skip its work, or fail on a
/// healthy node.
const OWN_FILE_REFERENCES: [&str; 9] = [
    "BASH_SOURCE",
    "dirname $0",
    "dirname \"$0",
    "dirname \"${0",
    "${0%",
    "__file__",
    "__FILE__",
    "__dir__",
    "FindBin",
];

/// What the input holds besides a monitor's own configuration.
#[derive(Clone, Copy)]
pub struct MonitorContext<'a> {
    /// Gives the text of the script at a rule's path, or why it is not available.
    pub scripts: &'a dyn Fn(&str) -> Result<String, &'static str>,
    /// The Pod that runs the monitor.
    pub pod: Option<&'a DetectorPod<'a>>,
}

/// The settings that all rules of a custom plugin monitor share, in seconds.
pub struct PluginMonitor {
    interval: u32,
    timeout: u32,
}

impl PluginMonitor {
    pub fn read(settings: &mut Fields) -> Result<Self, ConfigError> {
        Ok(Self {
            interval: settings.seconds("invoke_interval")?.unwrap_or(30),
            timeout: settings.seconds("timeout")?.unwrap_or(5),
        })
    }

    pub fn probes(
        &self,
        rule: &mut Fields,
        reason: &str,
        condition: Option<&str>,
        context: MonitorContext,
        draft: &mut Draft,
    ) -> Result<Vec<DraftProbe>, ConfigError> {
        let period = rule.seconds("invoke_interval")?.unwrap_or(self.interval);
        let timeout = rule.seconds("timeout")?.unwrap_or(self.timeout).min(self.timeout);
        let call = PluginCall {
            reason,
            condition,
            args: rule.texts("args")?,
            period: draft.clamp_setting("periodSeconds", period, 1, 86400),
            timeout: draft.clamp_setting("timeoutSeconds", timeout, 1, 3600),
            pod: context.pod,
        };
        // node-problem-detector checks at its start that each path exists.
        let path = rule.required("path").map_err(|error| ConfigError { is_fatal: true, ..error })?;
        if path.contains('\\') {
            return Err(rule.flaw("path", "is a Windows program, and nodepulse runs on Linux"));
        }
        match bundled_program(path, &call, context, draft) {
            Some(program) => program.probes(call, draft).map_err(|message| rule.flaw("args", message)),
            None => Ok(vec![exec(path, &call, context, draft)]),
        }
    }
}

fn bundled_program(
    path: &str,
    call: &PluginCall,
    context: MonitorContext,
    draft: &mut Draft,
) -> Option<BundledProgram> {
    BundledProgram::by_name(file_name(path)).or_else(|| {
        let program = BundledProgram::by_flags(&call.args)?;
        // A script may take the same flags and do more with them. So may whatever a first argument names.
        let is_wrapped = call.args.first().is_some_and(|first| !first.starts_with('-'));
        if is_wrapped || (context.scripts)(path).is_ok_and(|text| text.starts_with("#!")) {
            return None;
        }
        draft.note(format!("{path} is taken to be {}, whose flags it has", program.name()));
        Some(program)
    })
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn is_interpreter(name: &str) -> bool {
    SHELLS.contains(&name) || name.starts_with("python") || matches!(name, "perl" | "ruby")
}

fn exec(path: &str, call: &PluginCall, context: MonitorContext, draft: &mut Draft) -> DraftProbe {
    // `bash /config/check.sh` stands for the script as much as `/config/check.sh` does.
    let (shell, file, args) = match call.args.split_first() {
        Some((first, rest)) if is_interpreter(file_name(path)) && !first.starts_with('-') => (Some(path), *first, rest),
        _ => (None, path, call.args.as_slice()),
    };
    let script = (context.scripts)(file);
    let command =
        script.as_deref().map_err(|why| *why).and_then(|text| inline(shell, file, text)).unwrap_or_else(|why| {
            let on_node = not_inline(file, why, call.pod, draft);
            shell.map(str::to_owned).into_iter().chain([on_node]).collect()
        });
    let command: Vec<_> = command.into_iter().chain(args.iter().map(|arg| (*arg).to_owned())).collect();
    let mentions = |text: &str| command.iter().any(|word| word.contains(text));
    if mentions("$(NODE_NAME)") || mentions("$(NODE_IP)") {
        draft.note(format!("$(NODE_NAME) and $(NODE_IP) in the command of rule {} will now be expanded", call.reason));
    }
    // Every rule that runs a script looks through it again, so one that is too long to carry is only sampled.
    let whole = script.as_deref().unwrap_or_default();
    let start = whole.char_indices().nth(SCRIPT_LIMIT).map_or(whole, |(end, _)| &whole[..end]);
    if start.len() < whole.len() {
        draft.note(format!("only the start of {file} was searched for what it expects of the Pod: check the rest"));
    }
    let found = reliance::on_pod(start, &args.join(" "), call.pod);
    found.notes.iter().for_each(|note| draft.note(format!("{file} {note}")));
    let env: Vec<_> = found.env.iter().map(|(name, value)| json!({"name": name, "value": value})).collect();
    let env = Some(env).filter(|env| !env.is_empty());
    let exec = OrderedMap::default().with("command", command).with("env", env).with("exitCodes", "NodeProblemDetector");
    let fields = OrderedMap::default().with_map("exec", exec).with("messageExpression", "self.stdout");
    call.probe(fields.with("onUnreachable", "Error"), NEEDS_EXEC)
}

/// Notes why `file` is not carried inline, and gives the path at which the node must have it.
fn not_inline(file: &str, why: &str, pod: Option<&DetectorPod>, draft: &mut Draft) -> String {
    let place = pod.map(|pod| pod.mounts.locate(file));
    if let Some(PodFile::OnNode(on_node)) = place {
        draft.note(format!(
            "{file} is not carried inline: the Pod mounted it from the node, where it runs as {on_node}"
        ));
        return on_node;
    }
    // Anything else is most likely compiled, so a copy of it in the input would not help.
    let is_script = matches!(place, Some(PodFile::InAbsentConfigMap(_) | PodFile::Hidden))
        || [".sh", ".bash", ".py", ".pl", ".rb"].iter().any(|extension| file.ends_with(extension));
    let from = if file.starts_with('/') { "" } else { ", counted from /" };
    draft.note(match pod.filter(|_| why == NOT_FOUND && is_script) {
        Some(pod) => format!("{file} {why}, so its probe cannot run yet. It {}", pod.how_to_get(file)),
        None => format!("{file} {why}, so it is not carried inline: it must exist on each node at that path{from}"),
    });
    file.to_owned()
}

/// The command that runs `script` with no file, up to the script's own arguments.
fn inline(shell: Option<&str>, file: &str, script: &str) -> Result<Vec<String>, &'static str> {
    if script.chars().count() > SCRIPT_LIMIT {
        return Err("is longer than 65536 characters");
    }
    if OWN_FILE_REFERENCES.iter().any(|part| script.contains(part)) {
        return Err("looks at its own file or folder");
    }
    let first_line = script.lines().next().and_then(|line| line.strip_prefix("#!"));
    let mut command: Vec<_> = shell.or(first_line).ok_or("has no #! line")?.split_whitespace().collect();
    let interpreter = command.iter().map(|word| file_name(word)).find(|name| *name != "env" && !name.starts_with('-'));
    let rest = match interpreter.unwrap_or_default() {
        name if SHELLS.contains(&name) => vec!["-c", script, file_name(file)],
        name if name.starts_with("python") => vec!["-c", script],
        "perl" | "ruby" => vec!["-e", script, "--"],
        _ => return Err("is not a shell, Python, Perl or Ruby script"),
    };
    command.retain(|word| !matches!(*word, "-" | "--"));
    Ok(command.into_iter().chain(rest).map(str::to_owned).collect())
}
