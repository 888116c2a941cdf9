//! The examples that read /sys, on trees that are laid out as the kernel's documents say. Their counters' growth is tested
//! with an agent, in `tests/cluster/targets.rs`.

use support::check::nodepulse;
use support::hardware::{BOND_MEMBER, GPU, IB_PORT, MEMORY, NIC, NVME, RAID, server};
use support::process::Machine;
use support::{items, repository};

const EXAMPLES: [&str; 6] =
    ["network-links", "infiniband", "pcie", "memory-errors", "raid-and-nvme", "reboot-required"];

/// "Type=Status: message" of each condition that is not False.
fn faults(machine: &Machine) -> Vec<String> {
    let (root, files) = (machine.root(), EXAMPLES.map(|name| repository(&format!("examples/{name}.yaml"))));
    let mut args = vec!["check", "-o", "json", "--host-root", root.to_str().unwrap()];
    args.extend(files.iter().flat_map(|file| ["-f", file.to_str().unwrap()]));
    let report = nodepulse(&args, "").json();
    let conditions = items(&report["policies"]).iter().flat_map(|policy| items(&policy["conditions"]));
    let text = |value: &serde_json::Value| value.as_str().unwrap().to_owned();
    let faults = conditions.filter(|found| found["status"] != "False");
    faults
        .map(|found| format!("{}={}: {}", text(&found["type"]), text(&found["status"]), text(&found["message"])))
        .collect()
}

#[test]
fn a_node_without_the_hardware_is_healthy_and_so_is_a_sound_one() {
    let bare = Machine::new();
    bare.write_attributes("sys/class/net/lo", &[("operstate", "unknown")]);
    assert_eq!(faults(&bare), [""; 0]);
    assert_eq!(faults(&server()), [""; 0]);
}

#[test]
fn each_fault_sets_its_own_condition_and_names_its_device() {
    let (no_link, uncabled) = ([("operstate", "down"), ("carrier", "0")], [("carrier_up_count", "0")]);
    let port_down = [("state", "1: DOWN"), ("phys_state", "2: Polling")];
    for (folder, attributes, expected) in [
        (NIC, no_link.to_vec(), "LinkDown=True /sys/class/net/eth0 has lost its link"),
        (NIC, [&no_link[..], &uncabled].concat(), ""),
        (NIC, [&no_link[..], &[("flags", "0x1002")]].concat(), ""),
        (BOND_MEMBER, vec![("mii_status", "down")], "BondDegraded=True eth0/bonding_slave has mii_status=down"),
        (
            IB_PORT,
            [&port_down[..], &[("counters/link_downed", "1")]].concat(),
            "InfiniBandPortDown=True mlx5_0/ports/1 has state=1: DOWN",
        ),
        (IB_PORT, port_down.to_vec(), ""),
        (
            IB_PORT,
            [&port_down[..], &[("counters/link_downed", "N/A (no PMA)")]].concat(),
            "InfiniBandPortDown=True DOWN",
        ),
        (
            IB_PORT,
            [&port_down[..], &[("counters/link_downed", "N/A"), ("../../device/physfn/vendor", "0x15b3")]].concat(),
            "",
        ),
        (IB_PORT, vec![("counters/symbol_error", "65535")], "InfiniBandErrors=True symbol_error=65535"),
        (NIC, [&no_link[..], &uncabled, &[("operstate", "lowerlayerdown")]].concat(), ""),
        (GPU, vec![("current_link_width", "8"), ("../max_link_width", "32")], ""),
        (GPU, vec![("current_link_width", "63")], "PCIeLinkDegraded=True 0000:3b:00.0 does not answer"),
        (IB_PORT, vec![("state", "2: INIT")], "InfiniBandPortDown=True state=2: INIT"),
        (IB_PORT, vec![("state", "2: INIT"), ("link_layer", "Ethernet")], ""),
        (GPU, vec![("current_link_width", "8")], "PCIeLinkDegraded=True 0000:3b:00.0 runs at x8; the card has x16"),
        (GPU, vec![("current_link_width", "8"), ("../max_link_width", "8")], ""),
        (GPU, vec![("current_link_width", "0")], ""),
        (GPU, vec![("current_link_width", "1"), ("power/runtime_status", "suspended")], ""),
        (GPU, vec![("current_link_speed", "2.5 GT/s PCIe")], ""),
        (MEMORY, vec![("ue_count", "2")], "MemoryFault=True mc0 has ue_count=2"),
        (RAID, vec![("degraded", "1")], "RAIDDegraded=True /sys/block/md0/md has array_state=clean, degraded=1"),
        (RAID, vec![("array_state", "broken")], "RAIDDegraded=True array_state=broken"),
        (
            RAID,
            vec![("array_state", "inactive"), ("metadata_version", "1.2")],
            "RAIDDegraded=True array_state=inactive",
        ),
        (RAID, vec![("array_state", "inactive"), ("metadata_version", "external:imsm")], ""),
        (NVME, vec![("state", "dead")], "NVMeControllerDown=True /sys/class/nvme/nvme0 has state=dead"),
        (NVME, vec![("state", "connecting"), ("transport", "tcp")], ""),
        (NVME, vec![("state", "resetting"), ("model", "Amazon Elastic Block Store              ")], ""),
        ("run", vec![("reboot-required", "")], "RebootRequired=True /run/reboot-required exists"),
    ] {
        let machine = server();
        machine.write_attributes(folder, &attributes);
        let found = faults(&machine);
        match expected.split_once(' ') {
            Some((state, part)) => {
                assert!(found.len() == 1 && found[0].starts_with(state) && found[0].contains(part), "{found:?}")
            }
            None => assert_eq!(found, [""; 0], "{attributes:?}"),
        }
    }
}
