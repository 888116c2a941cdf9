use std::io::Write;
use std::net::TcpListener;
use std::os::unix::net::UnixListener;
use std::sync::Arc;

use rustls::pki_types::PrivatePkcs8KeyDer;
use serde_json::{Value, json};

use support::check::{probe, probe_on};
use support::http::{closed_port, read_head, response, serve, serve_raw};
use support::merged;
use support::process::Machine;

fn get(port: u16, fields: Value) -> Value {
    merged(json!({"httpGet": {"port": port}}), fields)
}

#[test]
fn passes_by_default_from_200_to_399() {
    let port = serve(|head| response(head[5..8].parse().unwrap(), "", "secret body"));
    for (status, result) in [(200, "Pass"), (399, "Pass"), (400, "Fail"), (503, "Fail")] {
        let probed = probe(get(port, json!({"httpGet": {"path": format!("{status}?token=secret")}})));
        assert_eq!(
            (&*probed.result, probed.message),
            (result, format!("GET /{status} on 127.0.0.1:{port} answered {status}"))
        );
    }
    probe(get(port, json!({"httpGet": {"path": "/404"}, "expect": "self.status in [200, 404]"}))).passes();
}

#[test]
fn expressions_see_headers_body_and_json() {
    let port = serve(|_| response(200, "X-Role: a\r\nX-Role: b\r\n", r#"{"used": 95, "total": 100}"#));
    let expect =
        "self.headers['x-role'] == 'a, b' && self.body.contains('used') && self.json.used / self.json.total > 0.9";
    probe(get(port, json!({"expect": expect}))).passes();
    let message = "'%d used'.format([self.json.used])";
    probe(get(port, json!({"expect": "self.json.used < 90", "messageExpression": message}))).is("Fail", "95 used");

    let port = serve(|_| response(200, "", "secret"));
    let probed = probe(get(port, json!({"expect": "self.json.ok"})));
    probed.is("Error", "the body is not JSON");
    assert!(!probed.message.contains("secret"));
}

#[test]
fn sends_headers_with_the_node_filled_in() {
    let port = serve(|head| response(200, "", head));
    let headers =
        json!([{"name": "X-Node", "value": "$(NODE_NAME) at $(NODE_IP)"}, {"name": "Host", "value": "virtual"}]);
    let expect = "self.body.contains('x-node: worker at 127.0.0.1') && self.body.contains('host: virtual')";
    probe(get(port, json!({"httpGet": {"httpHeaders": headers}, "expect": expect}))).passes();
}

#[test]
fn follows_redirects_on_the_same_host_only() {
    let broken = serve(|_| response(500, "", ""));
    let port = serve(move |head| {
        let location = match head.split(' ').nth(1).unwrap() {
            "/a/start" => "next".to_owned(),
            "/a/next" => format!("http://127.0.0.1:{broken}/"),
            "/away" => format!("http://localhost:{broken}/"),
            _ => "/loop".to_owned(),
        };
        response(302, &format!("Location: {location}\r\n"), "")
    });
    let path = |path| probe(get(port, json!({"httpGet": {"path": path}})));
    path("/a/start").is("Fail", "answered 500");
    path("/away").is("Pass", "answered 302");
    path("/loop").is("Fail", "given up after 10 redirects");
}

#[test]
fn a_location_is_resolved_as_the_kubelet_does() {
    let echo = serve(|head| response(500, "", head));
    for (location, requested) in [
        (format!("//127.0.0.1:{echo}/down"), "/down"),
        ("../x".to_owned(), "/a/x"),
        ("?x=1".to_owned(), "/a/b/c?x=1"),
        ("/größe 1#part".to_owned(), "/gr%C3%B6%C3%9Fe%201"),
    ] {
        let port = serve(move |head| match head.split(' ').nth(1) {
            Some("/a/b/c") => response(307, &format!("Location: {location}\r\n"), ""),
            _ => response(500, "", head),
        });
        let expect = format!("self.status == 500 && self.body.startsWith('GET {requested} ')");
        probe(get(port, json!({"httpGet": {"path": "/a/b/c"}, "expect": expect}))).passes();
    }
    let broken = serve(|_| response(302, "Location: http://[\r\n", ""));
    probe(get(broken, json!({}))).is("Fail", "was redirected to something that is not a URL");
}

#[test]
fn the_tenth_redirect_is_not_followed() {
    let port = serve(|head| match head[5..].split(' ').next().unwrap().parse::<u32>().unwrap() {
        0 => response(200, "", ""),
        left => response(302, &format!("Location: {}\r\n", left - 1), ""),
    });
    probe(get(port, json!({"httpGet": {"path": "/9"}}))).is("Pass", "answered 200");
    probe(get(port, json!({"httpGet": {"path": "/10"}}))).is("Fail", "10 redirects");
}

#[test]
fn an_unknown_variable_in_the_host_is_an_error() {
    probe(get(1, json!({"httpGet": {"host": "$(HOST_IP)"}}))).is("Error", "unknown variable");
}

#[test]
fn a_target_that_misbehaves_fails_within_bounds() {
    let endless = serve_raw(|_, stream| {
        stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        while stream.write_all(&[b'x'; 4096]).is_ok() {}
    });
    probe(get(endless, json!({}))).passes();
    probe(get(endless, json!({"expect": "self.truncated && size(self.body) == 256 * 1024"}))).passes();
    probe(get(endless, json!({"expect": "self.json.ok"}))).is("Error", "longer than 256 KiB");

    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = silent.local_addr().unwrap().port();
    probe(get(port, json!({"timeoutSeconds": 1}))).is("Fail", "timed out after 1s");
    probe(get(port, json!({"timeoutSeconds": 1, "onUnreachable": "Error"}))).is("Error", "timed out");
    probe(get(serve(|_| "SSH-2.0\r\n\r\n".into()), json!({}))).is("Fail", "not HTTP");
    let (closed, _held) = closed_port();
    probe(get(closed, json!({}))).is("Fail", "refused");
}

#[test]
fn works_over_a_unix_socket() {
    let machine = Machine::new();
    let listener = UnixListener::bind(machine.path("api.sock")).unwrap();
    std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        let head = read_head(&mut stream);
        stream.write_all(response(200, "", &head).as_bytes()).unwrap();
    });
    let expect = "self.body.startsWith('GET /_ping ')";
    probe_on(&machine, json!({"httpGet": {"socketPath": "/api.sock", "path": "/_ping"}, "expect": expect})).passes();
}

#[test]
fn https_verifies_only_when_asked_and_reports_the_expiry() {
    let mut params = rcgen::CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    params.not_after = rcgen::date_time_ymd(2100, 1, 1);
    let key = rcgen::KeyPair::generate().unwrap();
    let certificate = params.self_signed(&key).unwrap();
    let private = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
    #[expect(deprecated, reason = "ring is the one provider in the build")]
    let config = rustls::ServerConfig::builder()
        .with_no_client_auth()
        .with_single_cert(vec![certificate.der().clone()], private);
    let (config, listener) = (Arc::new(config.unwrap()), TcpListener::bind("127.0.0.1:0").unwrap());
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let mut stream =
                rustls::StreamOwned::new(rustls::ServerConnection::new(Arc::clone(&config)).unwrap(), stream);
            read_head(&mut stream);
            let _ = stream.write_all(response(200, "", "").as_bytes());
        }
    });
    let machine = Machine::new();
    machine.write("ca.pem", certificate.pem());
    let https = |fields, expect: &str| {
        probe_on(&machine, get(port, json!({"httpGet": merged(json!({"scheme": "HTTPS"}), fields), "expect": expect})))
    };
    let left = 4_102_444_800 - chrono::Utc::now().timestamp();
    https(json!({}), &format!("math.abs(self.certificateExpiresInSeconds - {left}) < 600")).passes();
    https(json!({"tls": {"caFile": "/ca.pem"}}), "true").passes();
    https(json!({"tls": {"caFile": "/ca.pem"}, "host": "localhost"}), "true").is("Fail", "not valid for name");
    https(json!({"tls": {"verify": true}}), "true").is("Fail", "UnknownIssuer");
    https(json!({"tls": {"caFile": "/missing.pem"}}), "true").is("Error", "correct tls.caFile");
}
