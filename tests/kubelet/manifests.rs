//! The plain manifests, and the chart rendered by `helm template`, both applied with kubectl.

use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc;
use std::{fs, io, thread};

use serde_json::{Value, json};

use crate::cluster::{await_condition, list, run, run_with_input, scratch};
use crate::lifecycle::{CRD, REPAIR_CRD, assert_nothing_is_left};
use crate::release::{NAMESPACE, REPOSITORY, Release, await_rollout, image, load_image, pods};
use support::binary;

/// The address in the API server's certificate.
const API_ADDRESS: &str = "198.51.100.1";

/// Another way to the API server, like a load balancer on the node. Returns its port, and a message for each connection.
fn start_load_balancer() -> (u16, mpsc::Receiver<()>) {
    let listener = TcpListener::bind((API_ADDRESS, 0)).unwrap();
    let (port, (sender, connections)) = (listener.local_addr().unwrap().port(), mpsc::channel());
    thread::spawn(move || {
        for near in listener.incoming().flatten() {
            let _ = sender.send(());
            let far = TcpStream::connect((API_ADDRESS, 443)).unwrap();
            for (mut from, mut to) in [(near.try_clone().unwrap(), far.try_clone().unwrap()), (far, near)] {
                thread::spawn(move || (io::copy(&mut from, &mut to).ok(), to.shutdown(Shutdown::Both).ok()));
            }
        }
    });
    (port, connections)
}

fn await_pods_of(image: &str) {
    await_rollout("daemonset/nodepulse-agent");
    await_rollout("deployment/nodepulse-controller");
    let running = [pods("agent"), pods("controller")].concat();
    assert_eq!(running.iter().map(|pod| &pod["spec"]["containers"][0]["image"]).collect::<Vec<_>>(), [image; 3]);
}

pub fn kubectl_alone_installs_upgrades_and_removes_it() {
    Release::default().uninstall();
    run("kubectl", &["delete", "--ignore-not-found", CRD, REPAIR_CRD]);
    load_image();

    let overlay = scratch("overlay");
    fs::create_dir(&overlay).unwrap();
    run("cp", &["--recursive", "charts/manifests", &overlay]);
    let kustomization = json!({"resources": ["manifests"], "images": [{"name": "nodepulse", "newName": REPOSITORY}]});
    fs::write(format!("{overlay}/kustomization.yaml"), kustomization.to_string()).unwrap();
    run("kubectl", &["apply", "--server-side", "--kustomize", &overlay]);
    await_pods_of(&image());

    let (next, (port, connections)) = (format!("{REPOSITORY}:next"), start_load_balancer());
    run("ctr", &["images", "tag", &image(), &next]);
    let values = json!({
        "image": {"repository": REPOSITORY, "tag": "next"},
        "agent": {"extraEnv": [
            {"name": "KUBERNETES_SERVICE_HOST", "value": API_ADDRESS},
            {"name": "KUBERNETES_SERVICE_PORT", "value": port.to_string()},
        ]},
        "catalogue": {"maintenance-flag": {"conditions": {"MaintenanceRequested": {"type": "Renamed"}}}},
    });
    let flags = ["template", "nodepulse", "charts/nodepulse", "--namespace", NAMESPACE, "--include-crds", "--values=-"];
    let rendered = run_with_input("helm4", &flags, &values.to_string());
    run_with_input("kubectl", &["apply", "--server-side", "--filename=-"], &rendered);
    await_pods_of(&next);
    await_condition("Renamed", "False", "ProbesPassing");
    run("kubectl", &["wait", "--for=condition=Ready", "ncp/maintenance-flag", "--timeout=90s"]);
    assert!(connections.try_recv().is_ok(), "the agent did not use the address that it was given");
    let of_hooks = "--selector=app.kubernetes.io/component in (update-crd,validate,cleanup)";
    assert_eq!(list(&["jobs,serviceaccounts,clusterrolebindings", "--all-namespaces", of_hooks]), [] as [Value; 0]);

    run("kubectl", &["delete", "--filename=charts/manifests/nodepulse.yaml"]);
    run(binary(), &["cleanup", "--namespace", NAMESPACE]);
    run("kubectl", &["delete", "ncp/maintenance-flag"]);
    assert_nothing_is_left();
}
