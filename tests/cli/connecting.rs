//! How commands find a cluster and log in, against servers that only report what reached them.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use rustls::pki_types::PrivatePkcs8KeyDer;
use serde_json::{Value, json};

use support::check::run;
use support::http::{response, serve};
use support::process::Machine;
use support::{assert_contains, binary, merged};

/// The URL of an API server whose every answer is an error that quotes the request's credentials.
fn api_server() -> String {
    let port = serve(|head| {
        let token = head.lines().find_map(|line| line.strip_prefix("authorization: ")).unwrap_or("nobody");
        let status =
            json!({"kind": "Status", "status": "Failure", "code": 418, "message": format!("reached by {token}")});
        response(418, "", &status.to_string())
    });
    format!("http://127.0.0.1:{port}")
}

fn kubeconfig(cluster: &Value, user: &Value) -> String {
    let config = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": cluster}],
        "users": [{"name": "u", "user": user}],
    });
    config.to_string()
}

/// What a command that reads a Node says. It runs in `machine`, with these variables and no others.
fn connect(machine: &Machine, variables: &[(&str, &str)]) -> String {
    let mut command = Command::new(binary());
    command.args(["ack", "n"]).current_dir(machine.root()).env_clear().env("HOME", machine.root());
    run(command.env("KUBECONFIG", "config").envs(variables.iter().copied()), "").stderr
}

#[test]
fn a_list_of_kubeconfigs_is_merged_without_the_missing_ones() {
    let (machine, cluster) = (Machine::new(), json!({"server": api_server()}));
    machine.write("config", kubeconfig(&cluster, &json!({"token": "listed"})));
    machine.write(".kube/config", kubeconfig(&cluster, &json!({"token": "default"})));
    machine.write("blank", "current-context: ''\n");
    machine.write("broken", "clusters: [\n");
    for (list, expected) in [
        ("missing:config:gone/config", "reached by Bearer listed"),
        ("blank::config:.kube/config", "reached by Bearer listed"),
        ("", "reached by Bearer default"),
        ("missing:gone", "there is no kubeconfig at missing or gone"),
        ("config:broken", "cannot use broken"),
    ] {
        assert_contains(connect(&machine, &[("KUBECONFIG", list)]), expected);
    }
}

#[test]
fn a_broken_kubeconfig_is_not_quoted() {
    let machine = Machine::new();
    for user in ["\tuser: {token: secret}", "  user: secret", "  user: {token: [secret]}", "  user: {token: 'secret}"] {
        machine.write("config", format!("users:\n- name: u\n{user}\n"));
        let error = connect(&machine, &[]);
        assert!(error.contains("not a kubeconfig at line") && !error.contains("secret"), "{error}");
    }
}

#[test]
fn the_environments_proxy_is_not_for_loopback_but_the_kubeconfigs_is() {
    let (machine, tunnels) = (Machine::new(), Arc::new(Mutex::new(Vec::new())));
    let seen = Arc::clone(&tunnels);
    let port = serve(move |head| {
        seen.lock().unwrap().push(head.split(' ').nth(1).unwrap().to_owned());
        response(502, "", "")
    });
    let (proxy, server) = (format!("http://127.0.0.1:{port}"), api_server());
    let through_proxy = |cluster: Value, no_proxy| {
        machine.write("config", kubeconfig(&cluster, &json!({})));
        let said = connect(&machine, &[("HTTPS_PROXY", &proxy), ("HTTP_PROXY", &proxy), ("NO_PROXY", no_proxy)]);
        (said, std::mem::take(&mut *tunnels.lock().unwrap()))
    };
    let (said, tunnels) = through_proxy(json!({"server": server}), "");
    assert!(said.contains("reached by nobody") && tunnels.is_empty(), "{said} {tunnels:?}");
    let secure = json!({"server": server.replace("http", "https"), "insecure-skip-tls-verify": true});
    assert_eq!(through_proxy(secure.clone(), "").1, [""; 0]);
    let (said, tunnels) = through_proxy(merged(secure.clone(), json!({"proxy-url": proxy})), "*");
    assert_eq!(tunnels, [server.trim_start_matches("http://")], "{said}");
    // Only the proxy hears this name.
    let (said, tunnels) =
        through_proxy(merged(secure, json!({"server": "https://cluster.invalid:6443"})), "other.invalid,");
    assert_eq!(tunnels, ["cluster.invalid:6443"], "{said}");
}

fn id_token(seconds_left: i64) -> String {
    let claims = json!({"exp": chrono::Utc::now().timestamp() + seconds_left});
    format!("e30.{}.c2ln", BASE64_URL_SAFE_NO_PAD.encode(claims.to_string()))
}

/// An OIDC provider on HTTPS, which takes each refresh token once: `refresh+0`, then `refresh+1` and so on. It issues
/// `token` to requests that contain `credentials`. Returns the settings of a kubeconfig for it.
fn provider(token: String, credentials: &'static str) -> Value {
    let issued = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = PrivatePkcs8KeyDer::from(issued.signing_key.serialize_der()).into();
    #[expect(deprecated, reason = "ring is the one provider in the build")]
    let config =
        rustls::ServerConfig::builder().with_no_client_auth().with_single_cert(vec![issued.cert.der().clone()], key);
    let (config, listener) = (Arc::new(config.unwrap()), TcpListener::bind("127.0.0.1:0").unwrap());
    let url = format!("https://{}", listener.local_addr().unwrap());
    let settings = json!({
        "idp-issuer-url": format!("{url}/"),
        "idp-certificate-authority-data": BASE64_STANDARD.encode(issued.cert.pem()),
        "client-id": "cli", "refresh-token": "refresh+0",
    });
    std::thread::spawn(move || {
        let mut refreshes = 0;
        for stream in listener.incoming().flatten() {
            let mut stream =
                rustls::StreamOwned::new(rustls::ServerConnection::new(Arc::clone(&config)).unwrap(), stream);
            let request = read_request(&mut stream);
            let is_granted = ["POST /token ", credentials, &format!("refresh_token=refresh%2B{refreshes}")]
                .iter()
                .all(|part| request.contains(part));
            let (status, answer) = if request.starts_with("GET /.well-known/openid-configuration ") {
                (200, json!({"token_endpoint": format!("{url}/token")}))
            } else if is_granted {
                refreshes += 1;
                (200, json!({"id_token": token, "refresh_token": format!("refresh+{refreshes}")}))
            } else {
                (400, json!({"error": "invalid_grant"}))
            };
            let _ = stream.write_all(response(status, "", &answer.to_string()).as_bytes());
        }
    });
    settings
}

fn read_request(stream: impl Read) -> String {
    let (mut reader, mut request) = (BufReader::new(stream), String::new());
    while reader.read_line(&mut request).is_ok_and(|length| length > 2) {}
    let length = request.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    reader.take(length.unwrap_or(0)).read_to_string(&mut request).unwrap();
    request
}

fn oidc_user(machine: &Machine, settings: Value) {
    let mut user = json!({"auth-provider": {"name": "oidc"}});
    user["auth-provider"]["config"] = settings;
    machine.write("config", kubeconfig(&json!({"server": api_server()}), &user));
}

#[test]
fn an_expired_oidc_token_is_refreshed_and_stored() {
    for (client, credentials) in [
        (json!({"client-secret": "a b", "id-token": id_token(-60)}), "authorization: Basic Y2xpOmErYg=="),
        (json!({}), "client_id=cli"),
    ] {
        // It is within the margin, so that the second command must refresh too, with the token that the first stored.
        let (machine, fresh) = (Machine::new(), id_token(5));
        oidc_user(&machine, merged(provider(fresh.clone(), credentials), client));
        fs::set_permissions(machine.path("config"), fs::Permissions::from_mode(0o640)).unwrap();
        for _ in 0..2 {
            assert_contains(connect(&machine, &[]), &format!("reached by Bearer {fresh}"));
        }
        let stored: Value = serde_saphyr::from_str(&fs::read_to_string(machine.path("config")).unwrap()).unwrap();
        let settings = &stored["users"][0]["user"]["auth-provider"]["config"];
        assert_eq!([&settings["id-token"], &settings["refresh-token"]], [&fresh, "refresh+2"]);
        assert_eq!(machine.path("config").metadata().unwrap().permissions().mode() & 0o777, 0o640);
        assert!(!machine.path("config.lock").exists());
    }
}

#[test]
fn a_valid_oidc_token_is_used_as_it_is_and_a_refused_refresh_says_why() {
    let (machine, valid) = (Machine::new(), id_token(3600));
    let revoked = merged(provider(id_token(7200), ""), json!({"refresh-token": "revoked"}));
    oidc_user(&machine, merged(revoked.clone(), json!({"id-token": valid})));
    assert_contains(connect(&machine, &[]), &format!("reached by Bearer {valid}"));
    oidc_user(&machine, merged(revoked, json!({"id-token": id_token(-60)})));
    assert_contains(connect(&machine, &[]), "answered 400 with invalid_grant): log in again");
}

#[test]
fn a_version_1_client_certificate_is_refused_with_its_remedy() {
    let (machine, key) = (Machine::new(), rcgen::KeyPair::generate().unwrap());
    let mut der = rcgen::CertificateParams::default().self_signed(&key).unwrap().der().to_vec();
    // OpenSSL 3.2 and later do not make one by default, so this rewrites the version field, where 0 means 1.
    let field = der.windows(5).position(|bytes| bytes == [0xa0, 3, 2, 1, 2]).unwrap();
    der[field + 4] = 0;
    let pem = format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", BASE64_STANDARD.encode(der));
    machine.write("client.pem", pem);
    machine.write("client.key", key.serialize_pem());
    let user = json!({"client-certificate": "client.pem", "client-key": "client.key"});
    machine.write("config", kubeconfig(&json!({"server": api_server(), "insecure-skip-tls-verify": true}), &user));
    assert_contains(connect(&machine, &[]), "X.509 version 1: have it issued again as version 3");
}
