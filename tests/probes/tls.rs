//! HTTPS against OpenSSL's server, with the certificates that its command line makes.

use std::process::Command;

use serde_json::{Value, json};

use crate::servers::{listening, own_address};
use support::check::{Probed, probe_on, run};
use support::prerequisites::has_program;
use support::process::Machine;

const P256: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256";
const P521: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-521";

/// A node's files, and the address that its certificates are for.
struct TlsHost {
    machine: Machine,
    address: String,
}

impl TlsHost {
    fn new() -> Option<Self> {
        has_program("openssl").then(|| Self { machine: Machine::new(), address: own_address() })
    }

    fn openssl(&self, arguments: &str) -> Command {
        let mut command = Command::new("openssl");
        command.args(arguments.split_whitespace()).current_dir(self.machine.root());
        command
    }

    /// Writes NAME.pem and NAME.key. It is marked as an authority, and self-signed unless `options` name an issuer.
    fn certificate(&self, name: &str, options: &str) {
        let names = format!("-subj /CN={name} -addext subjectAltName=IP:{}", self.address);
        let arguments = format!("req -x509 -nodes {names} -keyout {name}.key -out {name}.pem {options}");
        run(&mut self.openssl(&arguments), "").succeeded();
    }

    /// Probes a server that has the certificate `name`.
    fn probe(&self, name: &str, server_options: &str, tls: &Value) -> Probed {
        let address = format!("{}:18443", self.address);
        let arguments = format!("s_server -www -accept {address} -cert {name}.pem -key {name}.key {server_options}");
        let _server = listening(&mut self.openssl(&arguments), &address);
        probe_on(
            &self.machine,
            json!({"httpGet": {"scheme": "HTTPS", "host": self.address, "port": 18443, "tls": tls}}),
        )
    }
}

#[test]
fn a_p521_key_works_without_verification_and_is_an_error_with_it() {
    let Some(host) = TlsHost::new() else { return };
    host.certificate("big", P521);
    for version in ["-tls1_2", "-tls1_3"] {
        host.probe("big", version, &json!({})).passes();
        host.probe("big", version, &json!({"caFile": "/big.pem"})).is("Error", "such as P-521");
    }
    host.certificate("leaf", &format!("{P256} -CA big.pem -CAkey big.key -addext basicConstraints=CA:FALSE"));
    host.probe("leaf", "", &json!({"caFile": "/big.pem"})).is("Error", "such as P-521");
}

#[test]
fn a_short_rsa_key_is_an_error_under_verification() {
    let Some(host) = TlsHost::new() else { return };
    let weak = "-cipher DEFAULT@SECLEVEL=0";
    host.certificate("short", "-newkey rsa:1024");
    host.probe("short", weak, &json!({})).passes();
    host.probe("short", weak, &json!({"caFile": "/short.pem"})).is("Error", "RSA under 2048 bits");
    host.certificate("leaf", &format!("{P256} -CA short.pem -CAkey short.key -addext basicConstraints=CA:FALSE"));
    host.probe("leaf", weak, &json!({"caFile": "/short.pem"})).is("Error", "RSA under 2048 bits");
}

#[test]
fn a_server_that_wants_what_the_probe_lacks_is_an_error() {
    let Some(host) = TlsHost::new() else { return };
    host.certificate("own", P256);
    for (options, result, message) in [
        ("-tls1_2 -groups P-521:P-256 -serverpref", "Pass", "answered 200"),
        ("-tls1_3 -groups P-521", "Error", "P-521 for the key exchange"),
        ("-tls1_2 -cipher ECDHE-ECDSA-AES128-SHA", "Error", "shares no version, cipher or curve"),
        ("-tls1_2 -Verify 1", "Error", "wants a client certificate"),
        ("-tls1_3 -Verify 1", "Error", "wants a client certificate"),
    ] {
        host.probe("own", options, &json!({})).is(result, message);
    }
}

#[test]
fn a_self_signed_certificate_is_trusted_as_its_own_ca_file() {
    let Some(mut host) = TlsHost::new() else { return };
    let own = json!({"caFile": "/own.pem"});
    for key in [P256, "-newkey rsa:2048", "-newkey ed25519"] {
        host.certificate("own", key);
        host.probe("own", "-tls1_2", &own).passes();
        host.probe("own", "-tls1_3", &own).passes();
    }
    host.certificate("other", P256);
    host.probe("other", "", &own).is("Fail", "UnknownIssuer");
    host.certificate("issued", &format!("{P256} -CA own.pem -CAkey own.key"));
    host.probe("issued", "", &own).is("Error", "add that certificate to tls.caFile");
    host.probe("issued", "", &json!({"caFile": "/issued.pem"})).passes();
    host.address = own_address();
    host.probe("own", "", &own).is("Fail", "not valid for name");
}

#[test]
fn a_certificate_in_the_ca_file_must_still_be_current() {
    let Some(host) = TlsHost::new() else { return };
    for (from, until, message) in [(2000, 2001, "certificate expired"), (2200, 2201, "not valid yet")] {
        let (mut params, key) =
            (rcgen::CertificateParams::new([host.address.clone()]).unwrap(), rcgen::KeyPair::generate().unwrap());
        (params.not_before, params.not_after) = (rcgen::date_time_ymd(from, 1, 1), rcgen::date_time_ymd(until, 1, 1));
        params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        host.machine.write("own.pem", params.self_signed(&key).unwrap().pem());
        host.machine.write("own.key", key.serialize_pem());
        host.probe("own", "", &json!({"caFile": "/own.pem"})).is("Fail", message);
    }
}

#[test]
fn a_client_certificate_is_presented_and_its_refusal_is_an_error() {
    let Some(host) = TlsHost::new() else { return };
    for (name, key) in [("own", P256), ("client", "-newkey rsa:2048"), ("other", P256)] {
        host.certificate(name, key);
    }
    let read = |name: &str| std::fs::read_to_string(host.machine.path(name)).unwrap();
    host.machine.write("both.pem", format!("{}{}", read("client.pem"), read("client.key")).replace('\n', "\r\n"));
    for version in ["-tls1_2", "-tls1_3"] {
        for (tls, result, message) in [
            (json!({"certFile": "/client.pem", "keyFile": "/client.key"}), "Pass", "answered 200"),
            (json!({"certFile": "/both.pem"}), "Pass", "answered 200"),
            (json!({"certFile": "/other.pem", "keyFile": "/other.key"}), "Error", "that it trusts"),
            (json!({"certFile": "/other.pem", "keyFile": "/client.key"}), "Error", "is not the key of"),
            (json!({"certFile": "/client.pem"}), "Error", "holds no PEM private key"),
            (json!({"certFile": "/client.key"}), "Error", "holds no PEM certificate"),
        ] {
            host.probe("own", &format!("{version} -Verify 1 -verify_return_error -CAfile client.pem"), &tls)
                .is(result, message);
        }
    }
}
