//! Finds what a plugin's script expects of node-problem-detector's Pod, and will not have when it runs on the node.
//!
//! This reads the script as text, comments included. A needless note costs a glance, and a missed one a check that
//! passes or fails for the wrong reason.

use std::collections::{BTreeMap, BTreeSet};

use super::pod::{DetectorPod, PodEnvironment, PodFile};

/// The limits of an `exec` probe's `env`.
const MAX_VARIABLES: usize = 32;
const VALUE_LIMIT: usize = 8192;

/// Where Pods commonly mount the node's root. This stands in for the mounts if the input does not show them.
const USUAL_ROOT_MOUNTS: [&str; 5] = ["/host", "/hostfs", "/hostroot", "/host-root", "/rootfs"];
/// A node has its own folders for scratch files, which serve as well as the Pod's.
const SCRATCH_FOLDERS: [&str; 4] = ["/tmp", "/var/tmp", "/run", "/dev/shm"];

const SERVICE_ACCOUNT_SIGNS: [&str; 3] = ["secrets/kubernetes.io", "load_incluster_config", "kubectl"];
const CLUSTER_DNS_SIGNS: [&str; 3] = ["kubernetes.default", ".svc.cluster.local", ".svc:"];
const BUNDLED_PROGRAMS: [&str; 2] = ["/home/kubernetes/bin/log-counter", "/home/kubernetes/bin/health-checker"];
/// Paths outside the folders that every node has, and the programs that images install for their scripts.
const FROM_THE_IMAGE: &str = r#"(?:^|[\s"'=(`|;])(/(?:app|config|custom[\w-]*|home|opt|root|scripts|usr/local)/[\w./${}-]*)|(?:^\s*|[|;&!(`]\s*|\b(?:if|then|do|while|sudo|timeout \S+) )(?:/usr/s?bin/)?(/(?:etc|run|var)/[\w./-]+|\w+-smi|aws\S*|az|bc|chronyc|crictl|curl|dcgmi|dig|ethtool|gcloud|ib[sv]\w+|ipmitool|jq|kubectl|lspci|mlx\w+|nc|nslookup|ntp\w+|nvme|perl|ping|python\d?|smartctl|uv|wget|xmllint|yq)\b"#;

/// The variables that a shell or awk sets by itself, and `PATH`, which a probe has.
const PROVIDED_VARIABLES: &str = "EPOCHREALTIME EPOCHSECONDS EUID FUNCNAME HOSTNAME HOSTTYPE IFS LINENO NF NR OLDPWD \
                                  OPTARG OPTIND OSTYPE PATH PIPESTATUS PPID PWD RANDOM REPLY SECONDS SHELL UID";
/// What comes before a variable's name where a shell, Python, Perl or Ruby reads it.
const VARIABLE_READS: [&str; 11] = [
    "$",
    "${",
    "environ[\"",
    "environ['",
    "environ.get(\"",
    "environ.get('",
    "getenv(\"",
    "getenv('",
    "ENV{",
    "ENV[\"",
    "ENV['",
];

#[derive(Default)]
pub struct PodReliance {
    /// The variables to give the probe.
    pub env: BTreeMap<String, String>,
    /// Each is the rest of a sentence about the script.
    pub notes: Vec<String>,
}

/// `script` is empty if the input lacks it, or if it is a compiled program.
pub fn on_pod(script: &str, arguments: &str, pod: Option<&DetectorPod>) -> PodReliance {
    let text = [script, arguments].join("\n");
    let mut found = variables(&text, pod.map(|pod| &pod.environment));
    // A path may reach the script through a variable.
    let mut text = found.env.values().fold(text, |text, value| text + "\n" + value);
    let mut gone = |what: &str, remedy: &str| {
        found.notes.push(format!("uses {what}, which will not be there on the node: {remedy}"));
    };
    // The longest first, since the innermost mount decides where a path leads.
    for (path, remedy) in moved_paths(pod).into_iter().rev() {
        if mentions_path(&text, &path) {
            remedy.inspect(|remedy| gone(&path, remedy));
            text = text.replace(&path, "");
        }
    }
    let has_any = |signs: &[&str]| signs.iter().any(|sign| text.contains(sign));
    if has_any(&SERVICE_ACCOUNT_SIGNS) && !text.contains("--kubeconfig") {
        gone("the Pod's service account", "use a pod or node probe instead, or a kubeconfig that the node has");
    }
    if has_any(&CLUSTER_DNS_SIGNS) {
        gone("the cluster's DNS", "use an address, or a dns probe with a server");
    }
    if has_any(&BUNDLED_PROGRAMS) {
        gone("a program from the image", "run it straight from a rule, and the import makes a built-in probe of it");
    }
    let signs = regex::Regex::new(FROM_THE_IMAGE).ok();
    let code = text
        .lines()
        .filter(|line| !line.trim_start().starts_with('#') && !BUNDLED_PROGRAMS.iter().any(|it| line.contains(it)));
    let matches = code.flat_map(|line| signs.iter().flat_map(move |signs| signs.captures_iter(line)));
    let needs: BTreeSet<_> = matches.filter_map(|groups| Some(groups.get(1).or(groups.get(2))?.as_str())).collect();
    if !needs.is_empty() {
        let needs = Vec::from_iter(needs).join(", ");
        found.notes.push(format!(
            "needs {needs}, which the image may have brought: make sure that each node has all that it uses"
        ));
    }
    if text.contains("$${") {
        found.notes.push("has $${, which only Flux's substitution turns into ${: import what the cluster holds".into());
    }
    found
}

/// The Pod's mount points, each with the remedy if it means something else on the node.
fn moved_paths(pod: Option<&DetectorPod>) -> BTreeMap<String, Option<String>> {
    const DROP_PREFIX: &str = "it now runs in the node's root, so drop the prefix and any chroot";
    let Some(pod) = pod else { return USUAL_ROOT_MOUNTS.map(|path| (path.into(), Some(DROP_PREFIX.into()))).into() };
    // On a node, /var/run is a link to /run.
    let real = |path: &str| path.replacen("/var/run", "/run", 1);
    let remedy = |path: &str| match pod.mounts.locate(path) {
        PodFile::OnNode(on_node) if real(&on_node) == real(path) => None,
        PodFile::OnNode(on_node) if on_node == "/" => Some(DROP_PREFIX.into()),
        PodFile::OnNode(on_node) => Some(format!("write {on_node}, which the Pod mounted there")),
        _ if SCRATCH_FOLDERS.contains(&path) => None,
        _ => Some("it was a volume of the Pod, so put the files that are needed there on each node".into()),
    };
    pod.mounts.paths().map(|path| (path.to_owned(), remedy(path))).collect()
}

/// Whether `path`, or a path below it, is in `text`. `/host` is not in `/etc/hosts` or `http://host`.
fn mentions_path(text: &str, path: &str) -> bool {
    let is_in_a_name = |letter: char| letter.is_alphanumeric() || "_-.".contains(letter);
    text.match_indices(path).any(|(start, _)| {
        let (before, after) = (&text[..start], &text[start + path.len()..]);
        let rest = before.trim_end_matches(is_in_a_name);
        let joined = &before[rest.len()..];
        // The path may follow a dot, the dash of `${ROOT:-/host}`, or a short flag as in `nsenter -n/host/proc`.
        let is_lead_in = matches!(joined.as_bytes(), [] | [b'.' | b'-'] | [b'-', _]);
        is_lead_in && !rest.ends_with(['/', '}', ')']) && !after.starts_with(is_in_a_name)
    })
}

/// Carries over the Pod's variables that the script names, and notes those that it will lack.
fn variables(text: &str, environment: Option<&PodEnvironment>) -> PodReliance {
    let (mut found, mut carried, mut lacking) = (PodReliance::default(), Vec::new(), Vec::new());
    let words = words(text);
    // Every manifest gives node-problem-detector this one, and the agent knows its value.
    if text.contains("NODE_NAME") {
        found.env.insert("NODE_NAME".into(), "$(NODE_NAME)".into());
    }
    let (is_read, is_other) = (|word: &&ScriptWord| word.is_read, |word: &&ScriptWord| !word.is_read);
    let read: BTreeSet<_> = words.iter().filter(is_read).map(|word| word.name).collect();
    // A name that also appears without a `$` is most likely one that the script sets.
    let set: BTreeSet<_> = words.iter().filter(is_other).map(|word| word.name).collect();
    let may_be_set_unseen = environment.is_none_or(|environment| environment.has_unknown_names);
    for name in read.union(&set).copied().filter(|name| !matches!(*name, "NODE_NAME" | "PATH")) {
        let value = environment.and_then(|environment| environment.value(name));
        if let Some(value) = value.filter(|value| value.len() <= VALUE_LIMIT && found.env.len() < MAX_VARIABLES) {
            found.env.insert(name.into(), value.into());
            carried.push(name);
        } else if environment.is_some_and(|environment| environment.sets(name))
            || name.starts_with("KUBERNETES_SERVICE_")
            || (may_be_set_unseen && !set.contains(name) && looks_inherited(name))
        {
            lacking.push(name);
        }
    }
    if !carried.is_empty() {
        found.notes.push(format!(
            "uses {} of the Pod's environment, now in the probe's env, where whoever may read the policy can read it",
            carried.join(", ")
        ));
    }
    if !lacking.is_empty() {
        found.notes.push(format!(
            "uses {} of the Pod's environment, which will not be there on the node: add what it needs to the probe's \
             env, unless it is secret",
            lacking.join(", ")
        ));
    }
    found
}

/// By convention, only names in capitals come from the environment.
fn looks_inherited(name: &str) -> bool {
    let is_provided = name.starts_with("BASH") || PROVIDED_VARIABLES.split(' ').any(|provided| provided == name);
    let is_capitals = name.starts_with(|first: char| first.is_ascii_uppercase()) && !name.contains(char::is_lowercase);
    is_capitals && name != "ENV" && !is_provided
}

/// A word that could be the name of a variable.
struct ScriptWord<'a> {
    name: &'a str,
    /// Whether the script reads the variable here.
    is_read: bool,
}

fn words(text: &str) -> Vec<ScriptWord<'_>> {
    let is_separator = |letter: char| !letter.is_ascii_alphanumeric() && letter != '_';
    let (mut words, mut start) = (Vec::new(), 0);
    for piece in text.split_inclusive(is_separator) {
        let name = piece.trim_end_matches(is_separator);
        if !name.is_empty() {
            words.push(ScriptWord { name, is_read: VARIABLE_READS.iter().any(|lead| text[..start].ends_with(lead)) });
        }
        start += piece.len();
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_mentioned_only_from_its_start() {
        for text in
            ["/host", "chroot /host sh", "a=\"/host/etc\"", "${R:-/host}", "nsenter -n/host/proc", "cat ./host/a"]
        {
            assert!(mentions_path(text, "/host"), "{text}");
        }
        for text in
            ["/etc/hosts", "/hostname", "http://host/a", "/a/host", "${A}/host", "/host-a", "a/host", "/a/b/host"]
        {
            assert!(!mentions_path(text, "/host"), "{text}");
        }
    }

    #[test]
    fn without_the_pod_a_variable_is_named_if_nothing_sets_it() {
        for (text, expected) in [
            ("echo $LIMIT ${ZONE:-a}", Some("LIMIT, ZONE")),
            ("os.environ['ZONE'] + os.getenv(\"POOL\")", Some("POOL, ZONE")),
            ("print $ENV{ZONE}", Some("ZONE")),
            ("test -n \"$KUBERNETES_SERVICE_HOST\" # KUBERNETES_SERVICE_HOST", Some("KUBERNETES_SERVICE_HOST")),
            ("readonly OK=0; for I in 1; do read -r LINE; exit $OK $I $LINE; done", None),
            ("echo $1 $? $lower $PATH $RANDOM ${BASH_REMATCH[1]} $NODE_NAME | awk '{print $NF}'", None),
        ] {
            let notes = on_pod(text, "", None).notes;
            let named = notes.first().map(|note| note["uses ".len()..].split(" of the").next().unwrap());
            assert_eq!(named, expected, "{text}");
        }
    }
}
