//! Passes TLS through to the API server untouched, and can swallow it as a firewall that forgot a connection does.

use std::path::Path;

use tempfile::NamedTempFile;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};

use super::cluster::RUNTIME;
use super::control_plane::ControlPlane;

pub struct Relay {
    silences: watch::Sender<()>,
    kubeconfig: NamedTempFile,
    task: JoinHandle<()>,
}

impl Relay {
    pub fn start(plane: &ControlPlane) -> Self {
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let (server, kubeconfig, silences) = (plane.address(), NamedTempFile::new().unwrap(), watch::Sender::new(()));
        let direct = std::fs::read_to_string(plane.folder.join("kubeconfig")).unwrap();
        std::fs::write(&kubeconfig, direct.replace(&server, &listener.local_addr().unwrap().to_string())).unwrap();
        let source = silences.clone();
        let task = RUNTIME.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((mut near, _)) = listener.accept().await {
                let (mut far, mut silenced) = (TcpStream::connect(&server).await.unwrap(), source.subscribe());
                connections.spawn(async move {
                    tokio::select! {
                        _ = tokio::io::copy_bidirectional(&mut near, &mut far) => {}
                        _ = silenced.changed() => std::future::pending().await,
                    }
                });
            }
        });
        Self { silences, kubeconfig, task }
    }

    pub fn kubeconfig(&self) -> &Path {
        self.kubeconfig.path()
    }

    /// Every open connection stays open and carries nothing more. New ones work.
    pub fn silence(&self) {
        self.silences.send_replace(());
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.task.abort();
    }
}
