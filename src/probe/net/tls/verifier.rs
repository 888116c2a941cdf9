//! Checks a server's certificate, or accepts any, because kubelets and most daemons on a node serve self-signed ones.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use x509_cert::Certificate;
use x509_cert::der::Decode;
use x509_cert::der::oid::ObjectIdentifier;

use crate::probe::error::ProbeError;
use crate::probe::host::root::HostRoot;

const BUNDLE_LIMIT: u64 = 4 * 1024 * 1024;

pub const CANNOT_VERIFY_KEY: &str = "its certificate rests on a key or signature that nodepulse cannot verify, such as \
    P-521, RSA under 2048 bits or SHA-1; use a longer RSA key, P-256, P-384 or Ed25519 with SHA-2, or set tls.verify: false";

/// The certificates that a probe trusts.
#[derive(Debug)]
pub struct Authorities {
    store: RootCertStore,
    /// Those of `caFile`. As in Go, a server may present one of them as its own.
    listed: Vec<CertificateDer<'static>>,
}

impl Authorities {
    /// Reads `ca_file` on the node, or else the agent's own public authorities. It may block.
    pub fn load(root: &HostRoot, ca_file: Option<&str>) -> Result<Self, ProbeError> {
        let (mut store, mut listed) = (RootCertStore::empty(), Vec::new());
        if let Some(path) = ca_file {
            let pem = root.read(path, BUNDLE_LIMIT).map_err(|error| {
                ProbeError::CannotObserve(format!("cannot read {path}: {error}; correct tls.caFile"))
            })?;
            listed.extend(CertificateDer::pem_slice_iter(&pem).flatten());
            store.add_parsable_certificates(listed.iter().map(|der| CertificateDer::from(&**der)));
        } else {
            store.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        }
        if store.is_empty() {
            return Err(ProbeError::CannotObserve(
                "found no authority to trust: set tls.caFile to a file of PEM certificates".into(),
            ));
        }
        Ok(Self { store, listed })
    }
}

#[derive(Debug)]
pub struct Verifier {
    /// `None` accepts any certificate.
    pub authorities: Option<Arc<Authorities>>,
    pub algorithms: WebPkiSupportedAlgorithms,
    /// Whether to tell the server that it may sign with P-521, which cannot be verified.
    pub offers_p521: bool,
}

type Signature = Result<HandshakeSignatureValid, Error>;

impl Verifier {
    fn check_signature(
        &self,
        leaf: &[u8],
        signed: &DigitallySignedStruct,
        verify: impl FnOnce() -> Signature,
    ) -> Signature {
        if self.authorities.is_none() {
            Ok(HandshakeSignatureValid::assertion())
        } else if signed.scheme == SignatureScheme::ECDSA_NISTP521_SHA512 || has_short_rsa_key(leaf) {
            Err(unsupported())
        } else {
            verify()
        }
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(Authorities { store, listed }) = self.authorities.as_deref() else {
            return Ok(ServerCertVerified::assertion());
        };
        let parsed = ParsedCertificate::try_from(leaf)?;
        if listed.contains(leaf) {
            check_dates(leaf, now)?;
        } else {
            let verified =
                verify_server_cert_signed_by_trust_anchor(&parsed, store, intermediates, now, self.algorithms.all);
            // A self-signed certificate is usually marked as an authority, and that would be the only complaint.
            verified.map_err(|error| match error {
                Error::InvalidCertificate(CertificateError::Other(_)) if is_self_issued(leaf) => {
                    CertificateError::UnknownIssuer.into()
                }
                Error::InvalidCertificate(CertificateError::BadSignature)
                    if intermediates.iter().chain(listed).any(|issuer| has_short_rsa_key(issuer)) =>
                {
                    unsupported()
                }
                other => other,
            })?;
        }
        verify_server_name(&parsed, name)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Signature {
        self.check_signature(leaf, signed, || verify_tls12_signature(message, leaf, signed, &self.algorithms))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Signature {
        self.check_signature(leaf, signed, || verify_tls13_signature(message, leaf, signed, &self.algorithms))
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        let mut schemes = self.algorithms.supported_schemes();
        schemes.extend(self.offers_p521.then_some(SignatureScheme::ECDSA_NISTP521_SHA512));
        schemes
    }
}

fn check_dates(der: &[u8], time: UnixTime) -> Result<(), CertificateError> {
    let certificate = Certificate::from_der(der).map_err(|_| CertificateError::BadEncoding)?;
    let validity = certificate.tbs_certificate().validity();
    let [not_before, not_after] =
        [validity.not_before, validity.not_after].map(|date| UnixTime::since_unix_epoch(date.to_unix_duration()));
    if time < not_before {
        Err(CertificateError::NotValidYetContext { time, not_before })
    } else if time > not_after {
        Err(CertificateError::ExpiredContext { time, not_after })
    } else {
        Ok(())
    }
}

fn unsupported() -> Error {
    let (signature_algorithm_id, supported_algorithms) = (Vec::new(), Vec::new());
    CertificateError::UnsupportedSignatureAlgorithmContext { signature_algorithm_id, supported_algorithms }.into()
}

/// ring calls every signature by such a key a bad one.
fn has_short_rsa_key(der: &[u8]) -> bool {
    const RSA: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.1.1");
    Certificate::from_der(der).is_ok_and(|found| {
        let key = found.tbs_certificate().subject_public_key_info();
        key.algorithm.oid == RSA && key.subject_public_key.raw_bytes().len() < 2048 / 8
    })
}

fn is_self_issued(der: &[u8]) -> bool {
    Certificate::from_der(der).is_ok_and(|found| found.tbs_certificate().issuer() == found.tbs_certificate().subject())
}
