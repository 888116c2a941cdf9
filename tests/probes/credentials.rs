//! Tokens of HTTP probes: where they go, and where they must not. `tests/kubelet` sends them to a real kubelet.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use support::check::{Probed, probe_on, run, single};
use support::http::{response, serve};
use support::prerequisites::{can_make_networks, can_unshare};
use support::process::{Machine, unshared};
use support::{binary, merged};

const TOKEN: &str = "s3cret.t0ken";

fn authorization(head: &str) -> &str {
    head.lines().find_map(|line| line.strip_prefix("authorization: ")).unwrap_or_default()
}

fn with_token(content: impl AsRef<[u8]>, probe: Value) -> Probed {
    let machine = Machine::new();
    machine.write("token", content);
    let probed = probe_on(&machine, probe);
    assert!(!probed.message.contains("s3cret"), "{probed:?}");
    probed
}

#[test]
fn a_token_file_is_read_as_people_save_it_and_a_refusal_is_an_error() {
    let port = serve(|head| response(if authorization(head) == format!("Bearer {TOKEN}") { 200 } else { 401 }, "", ""));
    let probe = json!({"httpGet": {"port": port, "bearerTokenFile": "/token"}});
    let utf16: Vec<_> = format!("\u{feff}{TOKEN}\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for content in [TOKEN.into(), format!("{TOKEN}\n").into(), format!("\u{feff}{TOKEN}\r\n").into(), utf16] {
        with_token(content, probe.clone()).passes();
    }
    with_token("s3cret.other", probe.clone()).is("Error", "answered 401: it refuses the probe's credentials");
    for content in [String::new(), format!("Bearer {TOKEN}"), format!("{TOKEN}\n{TOKEN}")] {
        with_token(content, probe.clone()).is("Error", "/token does not hold just a token");
    }
    with_token(TOKEN.repeat(10_000), probe).is("Error", "longer than 64 KiB");
    with_token("", json!({"httpGet": {"port": port, "bearerTokenFile": "/other"}}))
        .is("Error", "correct bearerTokenFile");
    with_token("", json!({"httpGet": {"port": port}})).is("Fail", "answered 401");
}

#[test]
fn a_token_that_the_server_echoes_reaches_no_message() {
    let port = serve(|head| match authorization(head) {
        sent if head.starts_with("GET /json") => {
            response(200, &format!("Echo: {sent}\r\n"), &json!([sent]).to_string())
        }
        sent if head.starts_with("GET /metrics") => response(200, "", &format!("up{{sent=\"{sent}\"}} 1\n")),
        _ if head.starts_with("GET /away") => response(302, &format!("Location: /{TOKEN}\r\n"), ""),
        _ => "not HTTP\r\n\r\n".into(),
    });
    let at = |path: &str| json!({"port": port, "path": path, "bearerTokenFile": "/token"});
    let quoting = |expression: &str| json!({"expect": "false", "messageExpression": expression});
    let all = quoting("self.json[0] + self.headers.echo + self.body");
    with_token(TOKEN, merged(json!({"httpGet": at("/json")}), all)).is("Fail", "Bearer [token]Bearer [token][\"Bearer");
    let metric = json!({"metric": merged(at("/metrics"), json!({"name": "up"}))});
    with_token(TOKEN, merged(metric, quoting("self.series[0].labels.sent"))).is("Fail", "Bearer [token]");
    with_token(TOKEN, json!({"httpGet": at("/away")})).is("Fail", "GET /away on");
}

#[test]
fn no_credential_follows_a_redirect_to_another_port() {
    let heads = Arc::new(Mutex::new(Vec::new()));
    let seen = Arc::clone(&heads);
    let other = serve(move |head| {
        seen.lock().unwrap().push(head.to_owned());
        response(200, "", "")
    });
    let port = serve(move |head| match head.split(' ').nth(1) {
        _ if !head.contains("s3cret") => response(401, "", ""),
        Some("/") => response(302, "Location: /next\r\n", ""),
        _ => response(302, &format!("Location: http://127.0.0.1:{other}/\r\n"), ""),
    });
    let header =
        |name: &str| json!({"httpHeaders": [{"name": name, "value": TOKEN}, {"name": "Kept", "value": "yes"}]});
    for credential in [json!({"bearerTokenFile": "/token"}), header("Authorization"), header("cookie")] {
        with_token(TOKEN, json!({"httpGet": merged(json!({"port": port}), credential)})).passes();
    }
    let heads = heads.lock().unwrap();
    assert!(heads.len() == 3 && heads[2].contains("kept: yes") && !heads.concat().contains("s3cret"), "{heads:?}");
}

#[test]
fn the_agents_own_token_goes_only_to_the_nodes_own_addresses() {
    if !can_make_networks() || !can_unshare() {
        return;
    }
    // Nothing listens in this network, so a connection that is tried is refused or has no route.
    let script = r#"ip link set lo up; ip address add 192.0.2.1/32 dev lo; ip address add 192.0.2.2/32 dev lo
        mount -t tmpfs none /run; folder=/run/secrets/kubernetes.io/serviceaccount; mkdir -p $folder; echo t >$folder/token
        exec "$0" check -f - -o json"#;
    for (node_ip, host, result, message) in [
        ("192.0.2.1", "localhost", "Fail", "cannot connect to localhost:1"),
        ("192.0.2.1", "$(NODE_IP)", "Fail", "cannot connect to 192.0.2.1:1"),
        // As the address of a Service is under IPVS, and as a Node's public address is behind a router.
        ("192.0.2.1", "192.0.2.2", "Error", "only to this node's own addresses"),
        ("192.0.2.3", "$(NODE_IP)", "Error", "only to this node's own addresses"),
    ] {
        let probe = single(json!({"httpGet": {"host": host, "port": 1, "serviceAccountToken": true}}));
        let mut command = unshared("unshare");
        Probed::from(&run(command.args(["--net", "sh", "-ec", script, binary()]).env("NODE_IP", node_ip), probe))
            .is(result, message);
    }
}
