//! Nodes with real agents and responders, each in a network namespace of its own, around one router. It needs root.
//!
//! Node `I` of zone `Z` has the address 10.1.I.2, and its Pods have 10.2Z.I.x and fd2Z:I::x. The router's namespace has no
//! way out: the agents reach the API server through a relay in this process.

use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use serde_json::{Value, json};

use super::check::run;
use super::cluster::{Cluster, PODS};
use super::process::{Machine, Process};
use super::wait_until;

pub const RESPONDERS: &str = "--responders=app=responder";
const ZONES: usize = 3;
const API_SERVER: &str = "10.0.0.1:6443";

/// It lasts as long as its process.
pub struct NetworkNamespace(Process);

impl NetworkNamespace {
    fn new() -> Self {
        let holder = Self(Process::start(Command::new("unshare").args(["--net", "sleep", "infinity"])));
        wait_until(|| fs::read_link(holder.path()).unwrap() != fs::read_link("/proc/self/ns/net").unwrap());
        holder.shell("ip link set lo up; cd /proc/sys/net; echo 0 >ipv6/conf/default/accept_dad; echo 1 | tee ipv4/ip_forward ipv6/conf/all/forwarding");
        holder
    }

    fn path(&self) -> String {
        format!("/proc/{}/ns/net", self.0.id())
    }

    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new("nsenter");
        command.arg(format!("--net={}", self.path())).arg(program.as_ref());
        command
    }

    pub fn shell(&self, script: &str) {
        run(self.command("sh").args(["-ec", script]), "").succeeded();
    }

    /// Makes a new namespace behind the link `name`, at address 2 of these networks. This one is its gateway.
    fn add_link(&self, name: &str, v4: &str, v6: &str) -> Self {
        let other = Self::new();
        let set_up = |link: &str, host: u8| {
            format!(
                "ip address add {v4}.{host}/24 dev {link}; ip address add {v6}::{host}/64 dev {link}; ip link set {link} up"
            )
        };
        self.shell(&format!("ip link add {name} type veth peer eth0 netns {}; {}", other.0.id(), set_up(name, 1)));
        other.shell(&format!(
            "{}; ip route add default via {v4}.1; ip route add default via {v6}::1",
            set_up("eth0", 2)
        ));
        other
    }

    /// Runs a call on a thread in this namespace. A socket that it makes stays there.
    pub fn enter<T: Send>(&self, call: impl FnOnce() -> T + Send) -> T {
        let namespace = File::open(self.path()).unwrap();
        let entered =
            || move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network)).map(|()| call());
        std::thread::scope(|scope| scope.spawn(entered).join().unwrap().unwrap())
    }
}

pub struct NetworkNode {
    pub name: String,
    pub agent: Option<Process>,
    pub responder: Option<Process>,
    /// The first three parts of its Pods' IPv4 addresses, and the first two of their IPv6 ones.
    pub pod_v4: String,
    pub pod_v6: String,
    pub host: NetworkNamespace,
    pub pod: NetworkNamespace,
    host_ip: String,
    /// The last part of its responder's addresses.
    generation: u8,
    machine: Machine,
}

pub struct PodNetwork<'a> {
    pub nodes: Vec<NetworkNode>,
    pub router: NetworkNamespace,
    cluster: &'a Cluster,
    binary: PathBuf,
}

impl<'a> PodNetwork<'a> {
    pub fn start(cluster: &'a Cluster, binary: impl Into<PathBuf>, count: usize) -> Self {
        let router = NetworkNamespace::new();
        router.shell("ip address add 10.0.0.1/32 dev lo");
        relay(router.enter(|| TcpListener::bind(API_SERVER).unwrap()), cluster.plane().address());
        let mut network = Self { nodes: Vec::new(), router, cluster, binary: binary.into() };
        (0..count).for_each(|index| network.add_node(index));
        network
    }

    fn add_node(&mut self, index: usize) {
        let (name, zone, machine) = (format!("n{index}"), index % ZONES, Machine::new());
        let (host_v4, host_v6) = (format!("10.1.{index}"), format!("fd01:{index}"));
        let (pod_v4, pod_v6) = (format!("10.2{zone}.{index}"), format!("fd2{zone}:{index}"));
        let host = self.router.add_link(&name, &host_v4, &host_v6);
        self.router
            .shell(&format!("ip route add {pod_v4}.0/24 via {host_v4}.2; ip route add {pod_v6}::/64 via {host_v6}::2"));
        let (pod, host_ip) = (host.add_link("pod", &pod_v4, &pod_v6), format!("{host_v4}.2"));

        let labels = json!({"topology.kubernetes.io/zone": format!("z{zone}")});
        self.cluster.add_node_with(&name, json!({"metadata": {"labels": labels}}));
        let kubeconfig = fs::read_to_string(self.cluster.kubeconfig()).unwrap();
        machine.write("kubeconfig", kubeconfig.replace(&self.cluster.plane().address(), API_SERVER));
        let mut agent = host.command(&self.binary);
        agent.args(["agent", "--node-name", &name]).env("KUBECONFIG", machine.path("kubeconfig")).env("NO_PROXY", "*");
        let agent = Some(Process::start(
            agent.arg("--host-root").arg(machine.root()).arg("--state-dir").arg(machine.state_dir()),
        ));
        self.nodes.push(NetworkNode {
            name,
            agent,
            responder: None,
            pod_v4,
            pod_v6,
            host,
            pod,
            host_ip,
            generation: 2,
            machine,
        });
        self.start_responder(index);
    }

    /// Makes a node's responder not Ready, as the node controller does some time after the node has died.
    pub fn report_dead(&self, index: usize) {
        let NetworkNode { name, generation, .. } = &self.nodes[index];
        let status = json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}});
        let path = format!("{PODS}/{name}-{generation}/status");
        self.cluster.call("PATCH", &path, "application/merge-patch+json", &status).unwrap();
    }

    /// As a DaemonSet's update does it: the new Pod has other addresses.
    pub fn replace_responder(&mut self, index: usize) {
        let NetworkNode { name, responder, pod, pod_v4, pod_v6, generation, .. } = &mut self.nodes[index];
        self.cluster.delete(&format!("{PODS}/{name}-{generation}?gracePeriodSeconds=0"));
        (*responder, *generation) = (None, *generation + 1);
        pod.shell(&format!(
            "ip address flush dev eth0 scope global; ip address add {pod_v4}.{generation}/24 dev eth0
             ip address add {pod_v6}::{generation}/64 dev eth0
             ip route replace default via {pod_v4}.1; ip route replace default via {pod_v6}::1"
        ));
        self.start_responder(index);
    }

    fn start_responder(&mut self, index: usize) {
        let node = &mut self.nodes[index];
        let name = format!("{}-{}", node.name, node.generation);
        let spec = json!({"nodeName": node.name, "containers": [{"name": "c", "image": "i"}]});
        let pod = self
            .cluster
            .create(PODS, &json!({"metadata": {"name": name, "labels": {"app": "responder"}}, "spec": spec}));
        let uid = pod["metadata"]["uid"].as_str().unwrap();
        let folder = node.machine.path(&format!("/var/lib/kubelet/pods/{uid}/volumes/kubernetes.io~empty-dir/control"));
        fs::create_dir_all(&folder).unwrap();
        let mut responder = node.pod.command(&self.binary);
        node.responder = Some(Process::start(responder.args(["responder", "--socket=socket"]).current_dir(&folder)));
        wait_until(|| folder.join("socket").exists());
        let addresses =
            [format!("{}.{}", node.pod_v4, node.generation), format!("{}::{}", node.pod_v6, node.generation)];
        // The server stores an IPv6 address only in its shortest form.
        let addresses = addresses.map(|text| json!({"ip": text.parse::<std::net::IpAddr>().unwrap()}));
        let ready = [json!({"type": "Ready", "status": "True"})];
        let status: Value =
            json!({"status": {"phase": "Running", "conditions": ready, "hostIP": node.host_ip, "podIPs": addresses}});
        self.cluster.call("PATCH", &format!("{PODS}/{name}/status"), "application/merge-patch+json", &status).unwrap();
    }
}

/// Its threads end with the process.
fn relay(listener: TcpListener, server: String) {
    let copy = |mut from: TcpStream, mut to: TcpStream| {
        std::thread::spawn(move || {
            let _ = std::io::copy(&mut from, &mut to);
            to.shutdown(std::net::Shutdown::Both)
        })
    };
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let Ok(server) = TcpStream::connect(&server) else { continue };
            copy(client.try_clone().unwrap(), server.try_clone().unwrap());
            copy(server, client);
        }
    });
}
