//! Real servers for probes to look at.

use std::net::TcpStream;
use std::os::fd::AsFd;
use std::process::Command;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use support::process::{Machine, Process};
use support::wait_until;

/// A loopback address that no other test uses, so that any port is free on it.
pub fn own_address() -> String {
    format!("127.{}.{}.{}", fastrand::u8(1..255), fastrand::u8(..), fastrand::u8(1..255))
}

/// Starts a server and waits until it accepts connections.
pub fn listening(command: &mut Command, address: &str) -> Process {
    let process = Process::start(command);
    wait_until(|| TcpStream::connect(address).is_ok());
    process
}

/// A DNS server that knows only what `options` tell it, and forwards nothing.
pub fn dnsmasq(address: &str, port: u16, options: &[&str]) -> Process {
    let mut command = Command::new("dnsmasq");
    command.args(["--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts", "--bind-interfaces"]);
    command.arg(format!("--listen-address={address}")).arg(format!("--port={port}")).args(options);
    listening(&mut command, &format!("{address}:{port}"))
}

/// containerd on its usual socket within `machine`, with no more plugins than it needs to answer.
pub fn containerd(machine: &Machine, has_cri: bool) -> Process {
    let root = machine.root().display().to_string();
    let cri = if has_cri { "" } else { "'io.containerd.grpc.v1.cri', " };
    let config = format!(
        "version = 2\nroot = '{root}/data'\nstate = '{root}/state'\n\
         disabled_plugins = [{cri}'io.containerd.internal.v1.opt', \
         'io.containerd.snapshotter.v1.aufs']\n\
         [grpc]\naddress = '{root}/run/containerd/containerd.sock'\n\
         [plugins.'io.containerd.grpc.v1.cri']\ncontainerd.snapshotter = 'native'\ncni.conf_dir = '{root}/cni'\n"
    );
    machine.write("containerd.toml", config);
    let process = Process::start(Command::new("containerd").arg("--config").arg(machine.path("containerd.toml")));
    process.wait_for_log("containerd successfully booted");
    process
}

/// Runs `test`, and all that it starts, in a network with nothing but loopback. It needs root.
pub fn in_own_network(test: impl FnOnce() + Send) {
    let script = "ip link set lo up && echo up && exec sleep infinity";
    let holder = Process::start(Command::new("unshare").args(["--net", "sh", "-c", script]));
    holder.wait_for_log("up\n");
    let network = std::fs::File::open(format!("/proc/{}/ns/net", holder.id())).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
            test();
        });
    });
}
