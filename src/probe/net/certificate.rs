//! Reads for how long an X.509 certificate is valid.

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use x509_cert::Certificate;
use x509_cert::der::Decode;

#[derive(Clone, Copy)]
pub struct CertificateValidity {
    /// Negative once it has expired.
    pub seconds_left: i64,
    pub lifetime_seconds: i64,
}

pub fn validity(der: &[u8]) -> Option<CertificateValidity> {
    let certificate = Certificate::from_der(der).ok()?;
    let validity = certificate.tbs_certificate().validity();
    let [start, end] =
        [validity.not_before, validity.not_after].map(|time| i64::try_from(time.to_unix_duration().as_secs()).ok());
    Some(CertificateValidity { seconds_left: end? - chrono::Utc::now().timestamp(), lifetime_seconds: end? - start? })
}

/// That of the first certificate in a PEM or DER file. Keys in the same file are skipped.
pub fn validity_in_file(bytes: &[u8]) -> Option<CertificateValidity> {
    CertificateDer::from_pem_slice(bytes).map_or_else(|_| validity(bytes), |der| validity(&der))
}
