//! Makes the TLS handshake, and tells a fault of the server from something that this client cannot do.
//!
//! ring has no P-521. A server with such a key can still be probed without verification, because its signature is
//! then not checked. But it refuses a client that does not offer the curve, and one that may choose could choose it.
//! So P-521 is offered only in a second handshake, after the server has refused the first.

use std::io;
use std::sync::Arc;

use rustls::crypto::{ActiveKeyExchange, CryptoProvider, SupportedKxGroup};
use rustls::pki_types::ServerName;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{AlertDescription, CertificateError, ClientConfig, Error, NamedGroup};
use tokio_rustls::TlsConnector;

use super::identity;
use super::verifier::{Authorities, CANNOT_VERIFY_KEY, Verifier};
use crate::api::probe::http_target::HttpTarget;
use crate::probe::error::ProbeError;
use crate::probe::net::certificate;
use crate::probe::net::endpoint::{self, Stream};
use crate::probe::run::RunContext;

/// Returns the stream, and the seconds until the server's certificate expires.
pub async fn connect(target: &HttpTarget, run: &RunContext) -> Result<(Box<dyn Stream>, Option<i64>), ProbeError> {
    let (host, settings) = (endpoint::host(&target.endpoint, run)?, target.tls.clone().unwrap_or_default());
    let name = ServerName::try_from(host.clone())
        .map_err(|_| ProbeError::CannotObserve(format!("{host} is not a valid name for TLS: correct host")))?;
    let authorities = if settings.verify.unwrap_or(settings.ca_file.is_some()) {
        let ca_file = settings.ca_file.clone();
        Some(Arc::new(run.blocking(move |root| Authorities::load(root, ca_file.as_deref())).await?))
    } else {
        None
    };
    let identity = match (settings.cert_file, settings.key_file) {
        (Some(cert_file), key_file) => {
            let loaded = run.blocking(move |root| identity::load(root, &cert_file, key_file.as_deref(), &provider()));
            Some(Arc::new(loaded.await?))
        }
        (None, _) => None,
    };
    let mut offers_p521 = false;
    let stream = loop {
        let connector = connector(authorities.clone(), identity.clone(), offers_p521)?;
        match connector.connect(name.clone(), endpoint::connect_for_http(target, run).await?).await {
            Ok(stream) => break stream,
            Err(error) if !offers_p521 && tls_error(&error).is_some_and(has_nothing_in_common) => offers_p521 = true,
            Err(error) => {
                return Err(match own_limit(&error) {
                    Some(limit) => ProbeError::CannotObserve(format!("cannot use TLS with {host}: {limit}")),
                    None => ProbeError::BadResponse(format!("the TLS handshake with {host} failed: {error}")),
                });
            }
        }
    };
    let leaf = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
    let seconds_left = leaf.and_then(|leaf| certificate::validity(leaf)).map(|validity| validity.seconds_left);
    Ok((Box::new(stream), seconds_left))
}

/// The cause and the remedy, if `error` comes from what this client lacks and so says nothing of the server's health.
pub fn own_limit(error: &io::Error) -> Option<&'static str> {
    Some(match tls_error(error)? {
        Error::AlertReceived(
            AlertDescription::CertificateRequired
            | AlertDescription::BadCertificate
            | AlertDescription::UnsupportedCertificate
            | AlertDescription::CertificateRevoked
            | AlertDescription::CertificateExpired
            | AlertDescription::CertificateUnknown
            | AlertDescription::UnknownCA
            | AlertDescription::AccessDenied,
        ) => "the server wants a client certificate that is valid and that it trusts; set tls.certFile to one",
        error if has_nothing_in_common(error) => {
            "the server wants a client certificate, or shares no version, cipher or curve with nodepulse; have it \
             offer TLS 1.2 or 1.3 with AES-GCM or ChaCha20, and X25519, P-256 or P-384"
        }
        Error::General(cause) if cause == NO_P521_EXCHANGE => NO_P521_EXCHANGE,
        Error::InvalidCertificate(
            CertificateError::UnsupportedSignatureAlgorithmContext { .. }
            | CertificateError::UnsupportedSignatureAlgorithmForPublicKeyContext { .. },
        ) => CANNOT_VERIFY_KEY,
        Error::InvalidCertificate(CertificateError::Other(other)) => match other.0.downcast_ref()? {
            webpki::Error::UnsupportedCertVersion => {
                "its certificate is X.509 version 1; issue it with a subjectAltName, or set tls.verify: false"
            }
            webpki::Error::CaUsedAsEndEntity => {
                "its own certificate is marked as an authority (CA:TRUE); add that certificate to tls.caFile"
            }
            _ => return None,
        },
        _ => return None,
    })
}

fn tls_error(error: &io::Error) -> Option<&Error> {
    error.get_ref()?.downcast_ref()
}

fn has_nothing_in_common(error: &Error) -> bool {
    use AlertDescription::{HandshakeFailure, InsufficientSecurity, ProtocolVersion};
    matches!(
        error,
        Error::AlertReceived(HandshakeFailure | InsufficientSecurity | ProtocolVersion) | Error::PeerIncompatible(_)
    )
}

fn connector(
    authorities: Option<Arc<Authorities>>,
    identity: Option<Arc<CertifiedKey>>,
    offers_p521: bool,
) -> Result<TlsConnector, ProbeError> {
    let mut provider = provider();
    if offers_p521 {
        provider.kx_groups.push(&P521);
    }
    let verifier = Verifier { authorities, algorithms: provider.signature_verification_algorithms, offers_p521 };
    let builder = ClientConfig::builder_with_provider(Arc::new(provider));
    let builder = builder.with_safe_default_protocol_versions().map_err(ProbeError::internal)?;
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    let config = match identity {
        Some(identity) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity))),
        None => builder.with_no_client_auth(),
    };
    Ok(Arc::new(config).into())
}

#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but it is small and builds with a C compiler alone"
)]
fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

const NO_P521_EXCHANGE: &str =
    "the server chose P-521 for the key exchange, which nodepulse lacks; have it prefer X25519, P-256 or P-384";

/// Puts P-521 last in the list of curves, which under TLS 1.2 must also have the curve of the server's certificate.
#[derive(Debug)]
struct P521;

impl SupportedKxGroup for P521 {
    fn start(&self) -> Result<Box<dyn ActiveKeyExchange>, Error> {
        Err(Error::General(NO_P521_EXCHANGE.into()))
    }

    fn name(&self) -> NamedGroup {
        NamedGroup::secp521r1
    }
}
