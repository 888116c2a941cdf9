//! Finds the cluster and its credentials, as kubectl does.

use std::path::PathBuf;

use kube::client::RustlsTlsError;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use rustls::{CertificateError, OtherError};
use tower::BoxError;

use super::kubeconfig::{self, UserEntry};
use super::oidc::OidcLogin;
use super::{client, proxy};

const X509_V1: &str = "cannot use the kubeconfig's client certificate, because it is X.509 version 1: have it issued \
    again as version 3, through a CertificateSigningRequest, or by `openssl x509 -req` with an -extfile that sets \
    extendedKeyUsage=clientAuth";

/// Where the cluster is, as kubectl finds it.
#[derive(Clone, Debug, clap::Args)]
pub struct Location {
    /// The kubeconfig file [default: $KUBECONFIG, then ~/.kube/config, then the Pod's own credentials]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context [default: the current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

impl Location {
    /// Builds a client. The server is not contacted yet.
    pub async fn connect(&self) -> Result<Client, String> {
        let remedy = "pass --kubeconfig and --context, or set KUBECONFIG";
        let (config, login) = self.find().await.map_err(|error| format!("cannot find a cluster: {error}; {remedy}"))?;
        client::build(&config, login).map_err(|error| {
            if is_x509_v1(&error) {
                return X509_V1.to_owned();
            }
            format!("cannot use the cluster's settings: {error}; {remedy}")
        })
    }

    async fn find(&self) -> Result<(Config, Option<OidcLogin>), String> {
        let mut files = self.kubeconfig.clone().map_or_else(kubeconfig::listed_files, |file| vec![file]);
        let is_default = files.is_empty();
        if is_default {
            files.extend(std::env::home_dir().map(|home| home.join(".kube/config")));
        }
        let merged = kubeconfig::merge(&files);
        // In a Pod, the home folder may be another user's.
        let names_no_cluster = merged.as_ref().map_or(is_default, |it| it.iter().all(|it| it.clusters.is_empty()));
        if names_no_cluster
            && self.kubeconfig.is_none()
            && self.context.is_none()
            && let Ok(own) = Config::incluster()
        {
            return Ok((own, None));
        }
        let merged = merged?.ok_or_else(|| {
            let names: Vec<_> = files.iter().map(|file| file.to_string_lossy()).collect();
            format!("there is no kubeconfig at {}", names.join(" or "))
        })?;
        self.select_context(merged, &files).await
    }

    async fn select_context(
        &self,
        merged: Kubeconfig,
        files: &[PathBuf],
    ) -> Result<(Config, Option<OidcLogin>), String> {
        let name = self.context.as_ref().or(merged.current_context.as_ref());
        let context = merged.contexts.iter().find(|it| Some(&it.name) == name).and_then(|it| it.context.clone());
        let context = context.unwrap_or_default();
        let cluster = merged.clusters.iter().find(|it| it.name == context.cluster).and_then(|it| it.cluster.as_ref());
        let has_own_proxy = cluster.and_then(|it| it.proxy_url.as_ref()).is_some_and(|url| !url.is_empty());

        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let mut config = Config::from_custom_kubeconfig(merged, &options).await.map_err(|error| error.to_string())?;
        if !has_own_proxy {
            config.proxy_url = proxy::from_environment(&config.cluster_url)?;
        }
        let login = config.auth_info.auth_provider.take_if(|provider| provider.name == "oidc").map(|provider| {
            OidcLogin::new(provider.config, context.user.and_then(|user| UserEntry::find(files, &user)))
        });
        Ok((config, login))
    }
}

/// kube reports such a certificate as an invalid private key, which sends people the wrong way.
fn is_x509_v1(error: &BoxError) -> bool {
    let Some(kube::Error::RustlsTls(RustlsTlsError::InvalidPrivateKey(cause))) = error.downcast_ref() else {
        return false;
    };
    matches!(cause, rustls::Error::InvalidCertificate(CertificateError::Other(OtherError(cause)))
        if matches!(cause.downcast_ref(), Some(webpki::Error::UnsupportedCertVersion)))
}
