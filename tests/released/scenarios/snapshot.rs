//! Saves a cluster's policies, repairs, Events and Nodes with their agents' files, and puts them into another cluster.
//!
//! The API server chooses UIDs and the filesystem chooses inodes, so `restore` replaces the saved ones with the new
//! ones. All other text stays as it was saved.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use regex::Regex;
use serde_json::{Value, json};

use super::fleet::{APP_LOG, Machines};
use super::{files_in, name_of, read_json, write_json};
use support::cluster::{Cluster, EVENTS, NODES, POLICIES, REPAIRS};
use support::items;
use support::process::Machine;

pub fn save(cluster: &Cluster, machines: &Machines, folder: &Path) {
    fs::create_dir_all(folder).unwrap();
    let policies = cluster.kubectl(&["get", "ncp", "--output=json"], "").json()["items"].take();
    write_json(&folder.join("policies.json"), &policies);
    write_json(&folder.join("nodes.json"), &cluster.list(NODES).into());
    write_json(&folder.join("repairs.json"), &cluster.list(REPAIRS).into());
    write_json(&folder.join("events.json"), &cluster.list(EVENTS).into());
    for (node, machine) in machines {
        for file in files_in(&machine.root()) {
            let (mut content, mut saved) =
                (fs::read(machine.root().join(&file)).unwrap(), folder.join(node).join(file));
            // A journal takes 8 MiB, nearly all of it zeros.
            if saved.extension().is_some_and(|extension| extension == "journal") {
                content = lz4_flex::block::compress_prepend_size(&content);
                saved.add_extension("lz4");
            }
            fs::create_dir_all(saved.parent().unwrap()).unwrap();
            fs::write(saved, content).unwrap();
        }
        for file in state_files(node, &machine.state_dir()) {
            fs::copy(machine.state_dir().join(&file), folder.join(file)).unwrap();
        }
    }
}

fn state_files(node: &str, folder: &Path) -> impl Iterator<Item = String> {
    ["logs", "repairs"].map(|kind| format!("{node}.{kind}.json")).into_iter().filter(|file| folder.join(file).exists())
}

pub fn restore(cluster: &Cluster, folder: &Path) -> Machines {
    let mut new_uids: Vec<(String, String)> = Vec::new();
    let replaced = |uids: &[(String, String)], text: &str| {
        uids.iter().fold(text.to_owned(), |text, (old, new)| text.replace(old, new))
    };
    let uid = |object: &Value| object["metadata"]["uid"].as_str().unwrap().to_owned();
    let nodes = read_json(&folder.join("nodes.json"));
    for (collection, kind) in [(POLICIES, "policies"), (NODES, "nodes"), (REPAIRS, "repairs"), (EVENTS, "events")] {
        // The first release's fixtures have only policies and Nodes.
        let file = folder.join(format!("{kind}.json"));
        let objects = &if file.exists() { read_json(&file) } else { Value::Null };
        for saved in items(objects) {
            let mut object: Value = replaced(&new_uids, &saved.to_string()).parse().unwrap();
            object["metadata"]["resourceVersion"].take();
            let (old, new) = (uid(saved), uid(&cluster.create(collection, &object)));
            // The annotation nodepulse.io/conditions has only the start of a policy's UID.
            let starts = (format!("\"{}\"", &old[..8]), format!("\"{}\"", &new[..8]));
            new_uids.extend([(old, new), starts]);
        }
    }
    let with_new_uids = |text: &str| replaced(&new_uids, text);

    let mut machines = Machines::new();
    for saved in items(&nodes) {
        let (node, metadata) = (name_of(saved), &saved["metadata"]);
        let annotations = metadata["annotations"].as_object().unwrap().iter();
        let annotations: Value = annotations.map(|(key, text)| (key, with_new_uids(text.as_str().unwrap()))).collect();
        cluster.patch_node(node, &json!({"metadata": {"annotations": annotations}}));
        // nodepulse tells its own conditions and cordon from others' by managedFields, which now name this test.
        let restored = cluster.patch_node(node, &json!({"metadata": {"managedFields": metadata["managedFields"]}}));
        assert_eq!(restored["metadata"]["managedFields"], metadata["managedFields"]);
        if folder.join(node).exists() {
            machines.insert(node.to_owned(), restore_machine(folder, node, with_new_uids));
        }
    }
    machines
}

fn restore_machine(folder: &Path, node: &str, with_new_uids: impl Fn(&str) -> String) -> Machine {
    let machine = Machine::new();
    for file in files_in(&folder.join(node)) {
        let (content, path) = (fs::read(folder.join(node).join(&file)).unwrap(), file.to_str().unwrap());
        match path.strip_suffix(".lz4") {
            Some(path) => machine.write(path, lz4_flex::block::decompress_size_prepended(&content).unwrap()),
            None => machine.write(path, content),
        }
    }
    let inode = format!("\"inode\":{}", machine.path(APP_LOG).metadata().map_or(0, |log| log.ino()));
    fs::create_dir(machine.state_dir()).unwrap();
    let old_inode = Regex::new(r#""inode":\d+"#).unwrap();
    for file in state_files(node, folder) {
        let state = with_new_uids(&fs::read_to_string(folder.join(&file)).unwrap());
        let state = old_inode.replace_all(&state, &inode);
        fs::write(machine.state_dir().join(file), &*state).unwrap();
    }
    machine
}
