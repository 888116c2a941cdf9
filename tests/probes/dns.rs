use std::net::UdpSocket;

use serde_json::json;

use crate::servers::{dnsmasq, own_address};
use support::assert_contains;
use support::check::{nodepulse, probe, probe_on, single};
use support::prerequisites::has_program;
use support::process::Machine;

/// Answers the first query with each of the datagrams that `replies` makes from it.
fn scripted(replies: impl FnOnce(Vec<u8>) -> Vec<Vec<u8>> + Send + 'static) -> String {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    let address = socket.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        let mut query = [0; 512];
        let (length, client) = socket.recv_from(&mut query).unwrap();
        for reply in replies(query[..length].to_vec()) {
            socket.send_to(&reply, client).unwrap();
        }
    });
    address
}

fn with_code(mut query: Vec<u8>, code: u8) -> Vec<u8> {
    query[2..4].copy_from_slice(&[0x81, 0x80 | code]);
    query
}

#[test]
fn reads_every_record_type_from_a_real_server() {
    if !has_program("dnsmasq") {
        return;
    }
    let address = own_address();
    let mut options = vec![
        "--local=/test/",
        "--host-record=worker.test,192.0.2.1,2001:db8::1",
        "--cname=alias.test,worker.test",
        "--mx-host=test,worker.test,5",
        "--srv-host=_etcd._tcp.test,worker.test,2379,1,2",
        "--txt-record=note.test,two ,parts",
        "--dns-rr=zone.test,2,026e73047465737400",
    ];
    let many: Vec<_> = (1..=100).map(|host| format!("--host-record=many.test,192.0.2.{host}")).collect();
    options.extend(many.iter().skip(1).map(String::as_str));
    let _server = dnsmasq(&address, 5353, &options);
    let dns = |name: &str, type_: &str| json!({"name": name, "recordType": type_, "server": format!("{address}:5353")});
    for (name, type_, answer) in [
        ("$(NODE_NAME).test", "A", "192.0.2.1"),
        ("alias.test.", "A", "192.0.2.1"),
        ("worker.test", "AAAA", "2001:db8::1"),
        ("alias.test", "CNAME", "worker.test"),
        ("test", "MX", "5 worker.test"),
        ("zone.test", "NS", "ns.test"),
        ("192.0.2.1", "PTR", "worker.test"),
        ("2001:db8::1", "PTR", "worker.test"),
        ("_etcd._tcp.test", "SRV", "1 2 2379 worker.test"),
        ("note.test", "TXT", "two parts"),
    ] {
        probe(json!({"dns": dns(name, type_), "expect": format!("self.answers == ['{answer}']")})).passes();
    }
    // These do not fit in a datagram.
    probe(json!({"dns": dns("many.test", "A")})).is("Pass", "with 99 of its records");
    probe(json!({"dns": dns("missing.test", "A")})).is("Fail", "answered NXDOMAIN for A missing.test");
    probe(json!({"dns": dns("note.test", "A")})).is("Fail", "has no record for A note.test");
    probe(json!({"dns": dns("other.invalid", "A")})).is("Fail", "answered REFUSED");
    probe(json!({"dns": dns("missing.test", "A"), "expect": "self.responseCode == 'NXDOMAIN'"})).passes();
}

#[test]
fn a_server_failure_is_read_past_stray_datagrams() {
    let server = scripted(|query| {
        let mut other_id = with_code(query.clone(), 3);
        other_id[0] ^= 1;
        vec![vec![0], query.clone(), other_id, with_code(query, 2)]
    });
    probe(json!({"dns": {"name": "a.test", "server": server}, "onUnreachable": "Error"})).is("Fail", "SERVFAIL");
}

#[test]
fn a_malformed_reply_fails() {
    let server = scripted(|query| vec![with_code(query, 0)[..15].to_vec()]);
    probe(json!({"dns": {"name": "a.test", "server": server}, "expect": "true"})).is("Fail", "a malformed message");
}

#[test]
fn silence_and_a_closed_port_are_unreachable() {
    let silent = UdpSocket::bind((own_address(), 0)).unwrap();
    let server = silent.local_addr().unwrap().to_string();
    let ask = |seconds: u32| {
        probe(json!({"dns": {"name": "a.test", "server": server}, "timeoutSeconds": seconds, "onUnreachable": "Error"}))
    };
    ask(1).is("Error", "timed out");
    // Connected to itself, it keeps the port and the kernel refuses everyone else.
    silent.connect(&server).unwrap();
    ask(60).is("Error", "refused");
}

#[test]
fn a_node_with_no_nameserver_is_an_error() {
    let machine = Machine::new();
    let ask = || probe_on(&machine, json!({"dns": {"name": "a.test"}}));
    ask().is("Error", "resolv.conf cannot be read");
    machine.write("etc/resolv.conf", "# nameserver 127.0.0.1\nsearch test\n");
    ask().is("Error", "has no nameserver: set server");
}

#[test]
fn a_bad_name_or_server_is_refused() {
    let refused = nodepulse(&["check", "-f", "-"], single(json!({"dns": {"name": "a..b", "server": "127.0.0.1:x"}})));
    assert_eq!(refused.code, 2);
    assert_contains(&refused.stderr, "dns.name: is not a DNS name");
    assert_contains(&refused.stderr, "dns.server: is not host or host:port");
}
