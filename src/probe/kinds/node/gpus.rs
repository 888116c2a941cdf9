//! Counts the NVIDIA GPUs that a node offers to Pods.
//!
//! NVIDIA's device plugin offers them as resources of the Node, and its DRA driver as devices in ResourceSlices. GPU Feature
//! Discovery's labels say how many there should be.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::api::probe::node::GpuCounts;

pub const DRA_DRIVER: &str = "gpu.nvidia.com";
const DOMAIN: &str = "nvidia.com/";

/// The numbers in a Node's labels or resources that are in NVIDIA's domain, by the rest of their names.
struct Numbers<'a>(BTreeMap<&'a str, u64>);

impl<'a> Numbers<'a> {
    fn of(map: &'a Value) -> Self {
        let number = |(name, text): (&'a String, &Value)| {
            #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "a count of devices")]
            Some((name.strip_prefix(DOMAIN)?, crate::quantity::parse(text.as_str()?)? as u64))
        };
        Self(map.as_object().into_iter().flatten().filter_map(number).collect())
    }

    fn get(&self, name: &str) -> u64 {
        self.0.get(name).copied().unwrap_or(0)
    }

    fn sum(&self, is_counted: impl Fn(&str) -> bool) -> u64 {
        self.0.iter().filter(|(name, _)| is_counted(name)).fold(0, |sum, (_, number)| sum.saturating_add(*number))
    }
}

/// GPUs for virtual machines are offered as `pgpu`, or under their model's name in capitals.
fn is_whole_gpu(resource: &str) -> bool {
    matches!(resource, "gpu" | "gpu.shared" | "pgpu") || resource.starts_with(|first: char| first.is_ascii_uppercase())
}

fn is_gpu(resource: &str) -> bool {
    is_whole_gpu(resource) || resource.starts_with("mig-")
}

pub fn plugin_offers_any(node: &Value) -> bool {
    Numbers::of(&node["status"]["allocatable"]).sum(is_gpu) > 0
}

/// The devices in each pool's latest generation. `None` while one of those is not complete.
pub fn current_devices(slices: &[Value]) -> Option<Vec<Value>> {
    let mut pools = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
    for spec in slices.iter().map(|slice| &slice["spec"]) {
        let (name, generation) = (spec["pool"]["name"].as_str(), spec["pool"]["generation"].as_i64());
        pools.entry(name).or_default().entry(generation).or_default().push(spec);
    }
    let mut devices = Vec::new();
    for latest in pools.values().filter_map(|generations| generations.values().next_back()) {
        for spec in latest {
            if spec["pool"]["resourceSliceCount"] != latest.len() {
                return None;
            }
            // Before v1beta2, a device had its fields under `basic`.
            let listed = spec["devices"].as_array().into_iter().flatten();
            devices.extend(listed.map(|device| device.get("basic").unwrap_or(device).clone()));
        }
    }
    Some(devices)
}

/// The counts, and a summary for a person. `devices` are the DRA driver's.
pub fn count(node: &Value, devices: &[Value]) -> (GpuCounts, String) {
    let labels = Numbers::of(&node["metadata"]["labels"]);
    let (counts, mut details) =
        if devices.is_empty() { of_device_plugin(node, &labels) } else { of_dra_driver(devices, &labels) };
    let counting = labels.0.iter().filter(|(name, _)| matches!(name.rsplit('.').next(), Some("count" | "replicas")));
    details.extend(counting.map(|(name, number)| format!("label {DOMAIN}{name}={number}")));
    let details = if details.is_empty() { String::new() } else { format!(": {}", details.join(", ")) };
    let summary = format!("the node offers {} GPU{}{details}", counts.count, if counts.count == 1 { "" } else { "s" });
    (counts, summary)
}

fn of_device_plugin(node: &Value, labels: &Numbers) -> (GpuCounts, Vec<String>) {
    let (offered, capacity) = (Numbers::of(&node["status"]["allocatable"]), Numbers::of(&node["status"]["capacity"]));
    let (whole, found, replicas) = (offered.sum(is_whole_gpu), labels.get("gpu.count"), labels.get("gpu.replicas"));
    let profiles: Vec<_> =
        labels.0.keys().filter_map(|label| label.strip_suffix(".count").filter(|it| it.starts_with("mig-"))).collect();
    let (count, mut not_offered) = if profiles.is_empty() {
        (offered.sum(is_gpu) / replicas.max(1), found.saturating_mul(replicas.max(1)).saturating_sub(whole))
    } else {
        // Under the mixed MIG strategy no label says how many GPUs are left whole, but replicas is 0 if none is.
        (found, replicas.saturating_sub(whole))
    };
    for profile in profiles {
        let expected =
            labels.get(&format!("{profile}.count")).saturating_mul(labels.get(&format!("{profile}.replicas")).max(1));
        let there = offered.sum(|name| name.trim_end_matches(".shared") == profile);
        not_offered = not_offered.saturating_add(expected.saturating_sub(there));
    }
    let resources = || offered.0.iter().filter(|(name, _)| is_gpu(name));
    // A resource that the plugin has stopped offering, as after a change of its name, keeps its capacity for a while.
    let in_use = resources().filter(|(_, healthy)| **healthy > 0);
    let unhealthy =
        in_use.fold(0, |sum: u64, (name, healthy)| sum.saturating_add(capacity.get(name).saturating_sub(*healthy)));
    let details = resources().map(|(name, healthy)| format!("{healthy} of {} {DOMAIN}{name}", capacity.get(name)));
    (GpuCounts { count, missing: not_offered.max(unhealthy) }, details.collect())
}

fn of_dra_driver(devices: &[Value], labels: &Numbers) -> (GpuCounts, Vec<String>) {
    let text = |device: &Value, name: &str| device["attributes"][name]["string"].as_str().map(str::to_owned);
    // One GPU can be there whole, as MIG devices, and as a VFIO device, which has only the PCI address in common.
    let gpu_of = |device: &Value| {
        ["resource.kubernetes.io/pciBusID", "parentUUID", "uuid"].into_iter().find_map(|name| text(device, name))
    };
    let is_tainted =
        |device: &&Value| device["taints"].as_array().into_iter().flatten().any(|it| it["effect"] != "None");
    let all: BTreeSet<_> = devices.iter().filter_map(gpu_of).collect();
    let tainted: BTreeSet<_> = devices.iter().filter(is_tainted).filter_map(gpu_of).collect();
    // With MIG, the label may count MIG devices instead of GPUs.
    let has_mig = devices.iter().any(|device| text(device, "type").is_some_and(|it| it.starts_with("mig")));
    let expected = (all.len() as u64).max(if has_mig { 0 } else { labels.get("gpu.count") });
    let count = (all.len() - tainted.len()) as u64;
    let details = [format!("{} in ResourceSlices", all.len())]
        .into_iter()
        .chain(tainted.iter().map(|gpu| format!("{gpu} is tainted")));
    (GpuCounts { count, missing: expected - count }, details.collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn device(type_: &str, attributes: &[(&str, &str)]) -> Value {
        let all = attributes.iter().copied().chain([("type", type_)]);
        json!({"attributes": all.map(|(name, text)| (name, json!({"string": text}))).collect::<Value>()})
    }

    #[test]
    fn a_gpu_counts_once_in_however_many_forms_the_dra_driver_offers_it() {
        let on_bus = |type_, bus, uuid| device(type_, &[("resource.kubernetes.io/pciBusID", bus), ("uuid", uuid)]);
        let part_of = |parent, uuid| device("mig", &[("parentUUID", parent), ("uuid", uuid)]);
        let tainted = |effect| {
            let mut device = on_bus("gpu", "2", "b");
            device["taints"] = json!([{"key": "gpu.nvidia.com/xid", "effect": effect}]);
            device
        };
        for (label, devices, count, missing) in [
            ("2", vec![on_bus("gpu", "1", "a"), on_bus("vfio", "1", "x"), on_bus("vfio", "2", "y")], 2, 0),
            ("2", vec![on_bus("gpu", "1", "a"), on_bus("vfio", "1", "x")], 1, 1),
            (
                "14",
                vec![part_of("a", "m"), part_of("a", "n"), device("gpu", &[("uuid", "a")]), part_of("b", "o")],
                2,
                0,
            ),
            ("", vec![on_bus("gpu", "1", "a"), tainted("NoSchedule")], 1, 1),
            ("", vec![on_bus("gpu", "1", "a"), tainted("None")], 2, 0),
        ] {
            let node = json!({"metadata": {"labels": {"nvidia.com/gpu.count": label}}});
            assert_eq!(super::count(&node, &devices).0, GpuCounts { count, missing }, "{devices:?}");
        }
    }

    #[test]
    fn only_a_pools_latest_generation_counts_and_only_once_it_is_complete() {
        let slice = |generation: u8, of: u8, device: Value| json!({"spec": {"pool": {"name": "n", "generation": generation, "resourceSliceCount": of}, "devices": [device]}});
        let slices = [slice(1, 1, json!(1)), slice(2, 2, json!(2)), slice(2, 2, json!({"basic": 3}))];
        assert_eq!(current_devices(&slices[..1]), Some(vec![json!(1)]));
        assert_eq!(current_devices(&slices[..2]), None);
        assert_eq!(current_devices(&slices), Some(vec![json!(2), json!(3)]));
    }
}
