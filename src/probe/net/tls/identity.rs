//! Reads the client certificate that a probe presents, and its key.

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

use crate::probe::error::ProbeError;
use crate::probe::host::root::HostRoot;
use crate::probe::net::credentials::read_secret;

/// The errors are worded here, since a parser's own may quote the key. It may block.
pub fn load(
    root: &HostRoot,
    cert_file: &str,
    key_file: Option<&str>,
    provider: &CryptoProvider,
) -> Result<CertifiedKey, ProbeError> {
    let pem = read_secret(root, cert_file, "tls.certFile")?;
    let chain: Vec<_> = CertificateDer::pem_slice_iter(&pem).flatten().collect();
    if chain.is_empty() {
        return Err(ProbeError::CannotObserve(format!("{cert_file} holds no PEM certificate: correct tls.certFile")));
    }
    // One file is read only once, so that its renewal cannot come between the certificate and the key.
    let other_file = key_file.filter(|path| *path != cert_file);
    let pem = other_file.map_or(Ok(pem), |path| read_secret(root, path, "tls.keyFile"))?;
    let key_file = key_file.unwrap_or(cert_file);
    let unusable = |why: &str| ProbeError::CannotObserve(format!("{key_file} {why}"));
    let key = PrivateKeyDer::from_pem_slice(&pem)
        .map_err(|_| unusable("holds no PEM private key without a password: set tls.keyFile to one"))?;
    let key = provider.key_provider.load_private_key(key).map_err(|_| {
        unusable("holds a key that nodepulse cannot sign with: use RSA from 2048 bits, P-256, P-384 or Ed25519")
    })?;
    let identity = CertifiedKey::new(chain, key);
    // Any other error is from reading the certificate, such as one of X.509 version 1, which the server may accept.
    if identity.keys_match() == Err(rustls::InconsistentKeys::KeyMismatch.into()) {
        return Err(unusable(&format!("is not the key of the first certificate in {cert_file}: correct tls.keyFile")));
    }
    Ok(identity)
}
