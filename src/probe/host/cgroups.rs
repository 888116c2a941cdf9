//! Tells a Pod's process from one of the node's own.

/// `cgroups` is the text of the process's /proc/PID/cgroup.
pub fn is_in_a_pod(cgroups: &str) -> bool {
    // Seen from another Pod's cgroup namespace, the path may lack `kubepods` and have only `pod` and the Pod's UID.
    let is_uid = |uid: &str| uid.len() >= 32 && uid.chars().all(|digit| digit.is_ascii_hexdigit() || digit == '-');
    let is_pods = |folder: &str| folder.contains("kubepods") || folder.strip_prefix("pod").is_some_and(is_uid);
    cgroups.split(['/', '\n']).any(is_pods)
}
