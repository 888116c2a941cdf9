use std::net::TcpListener;
use std::os::unix::net::UnixListener;

use serde_json::json;

use support::check::{probe, probe_on};
use support::http::closed_port;
use support::process::Machine;

#[test]
fn passes_when_it_connects() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    for host in [None, Some("localhost"), Some("$(NODE_IP)")] {
        probe(json!({"tcpSocket": {"host": host, "port": port}, "expect": "self.durationSeconds < 60"})).passes();
    }
}

#[test]
fn a_refusal_is_a_failure_or_an_error() {
    let (port, _held) = closed_port();
    probe(json!({"tcpSocket": {"port": port}})).is("Fail", &format!("cannot connect to 127.0.0.1:{port}"));
    probe(json!({"tcpSocket": {"port": port}, "onUnreachable": "Error"})).is("Error", "refused");
}

#[test]
fn a_unix_socket_is_found_inside_the_host_root() {
    let machine = Machine::new();
    let socket = || probe_on(&machine, json!({"tcpSocket": {"socketPath": "/link"}}));
    std::os::unix::fs::symlink("/daemon.sock", machine.path("link")).unwrap();
    socket().is("Fail", "the socket /link does not exist");
    let listener = UnixListener::bind(machine.path("daemon.sock")).unwrap();
    socket().passes();
    drop(listener);
    // A child that another test is starting may hold the socket open for a moment.
    support::wait_for(socket, |probed| probed.result == "Fail").is("Fail", "refused");
}
