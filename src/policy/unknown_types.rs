//! Finds the terms of triggers whose condition type nothing sets, as after a misspelling. Such an action never starts.

use super::compiled::Policy;
use super::problem::Problem;
use crate::text::nearest;

/// Types that are likely to be in a cluster although a file does not declare them: the kubelet's, those of
/// node-problem-detector's own monitors, and the catalogue's.
pub const COMMON_TYPES: &str = "Ready MemoryPressure DiskPressure PIDPressure NetworkUnavailable \
    KernelDeadlock ReadonlyFilesystem CorruptDockerOverlay2 FrequentUnregisterNetDevice FrequentKubeletRestart \
    FrequentDockerRestart FrequentContainerdRestart KubeletUnhealthy ContainerRuntimeUnhealthy \
    BondDegraded ClockUnsynchronized ConntrackTableFull ContainerRuntimeProblem DNSProblem DiskSpaceLow \
    FilesystemFault FilesystemReadOnly FrequentOOMKills GPUFault GPUMemoryFault GPUsMissing InfiniBandErrors \
    InfiniBandPortDown InodesLow KernelFault KernelStalling KubeletCertificateExpiring KubeletProblem LinkDown \
    LinkFlapping LocalDiskInodesLow LocalDiskReadOnly LocalDiskSpaceLow MaintenanceNotice MaintenanceRequested \
    MemoryFault MemoryWearing MountHung MountNotAnswering NVMeControllerDown NetworkPluginReady PCIeErrors \
    PCIeLinkDegraded PIDsLow PLEGSlow PodNetworkProblem PodStartProblem ProcessesStuck RAIDDegraded RebootRequired \
    ServiceRestartLoop TerminationNotice";

/// A warning for each term on a type that the policy does not declare, and for which `is_known` is false. `complaint`
/// follows the type's name, and the nearest of `names` is suggested.
pub fn warnings(policy: &Policy, is_known: &dyn Fn(&str) -> bool, names: &[&str], complaint: &str) -> Vec<Problem> {
    let mut warnings = Vec::new();
    for (index, action) in policy.actions.iter().enumerate() {
        let list = if action.when.all_of.is_empty() { "anyOf" } else { "allOf" };
        for (position, type_) in action.when.terms().map(|term| term.type_.as_str()).enumerate() {
            if policy.condition(type_).is_some() || is_known(type_) {
                continue;
            }
            let common = COMMON_TYPES.split(' ');
            let remedy = match nearest(type_, names.iter().copied()).or_else(|| nearest(type_, common)) {
                Some(name) if name != type_ => format!("did you mean \"{name}\"? If not, install what sets it"),
                _ => "correct it, or install what sets it".into(),
            };
            let path = format!("spec.actions[{index}].when.{list}[{position}].type");
            warnings.push(Problem::new(&path, format!("{type_} {complaint}: {remedy}")));
        }
    }
    warnings
}

/// As [`warnings`], for a cluster: `is_on_a_node` says whether any of the policy's nodes has a type. It includes the
/// warnings about reasons.
pub fn in_cluster<'a>(
    policy: &Policy,
    policies: impl Iterator<Item = &'a Policy> + Clone,
    is_on_a_node: &dyn Fn(&str) -> bool,
    types_on_nodes: impl Iterator<Item = &'a str>,
) -> Vec<Problem> {
    let of_reasons = super::unknown_reasons::warnings(policy, &policies);
    if policy.foreign_types.iter().all(|type_| is_on_a_node(type_)) {
        return of_reasons;
    }
    let mut names: Vec<_> = policies.flat_map(|policy| &policy.conditions).map(|spec| spec.type_.as_str()).collect();
    let declared = names.len();
    names.extend(types_on_nodes);
    let is_known = |type_: &str| is_on_a_node(type_) || names[..declared].contains(&type_);
    [warnings(policy, &is_known, &names, "is on no selected node, and no policy declares it"), of_reasons].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_common_types_have_all_of_the_catalogues() {
        let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/examples")).unwrap().flatten();
        for file in files.map(|entry| entry.path()).filter(|path| path.extension().is_some_and(|it| it == "yaml")) {
            let example: serde_json::Value = serde_saphyr::from_str(&std::fs::read_to_string(file).unwrap()).unwrap();
            for type_ in example["spec"]["conditions"].as_array().unwrap().iter().map(|spec| &spec["type"]) {
                assert!(COMMON_TYPES.split(' ').any(|common| common == type_), "add {type_} to COMMON_TYPES");
            }
        }
    }
}
