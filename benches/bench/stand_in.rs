//! A stand-in for an API server with more Nodes than a real one can carry on a small machine.
//!
//! It passes every request on to a real server. To each list of Nodes it adds copies of one real Node, and to each watch
//! their heartbeats. The copies cannot be written to. It speaks plain HTTP, so its clients are spared TLS.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use futures::{AsyncBufReadExt, Stream, StreamExt, TryStreamExt, stream};
use http::{Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Bytes, Frame, Incoming};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use support::cluster::{Cluster, NODES, RUNTIME};
use support::control_plane::kubeconfig;
use support::version_of;
use tempfile::NamedTempFile;
use tokio::time::Instant;
use tower::BoxError;

type Body = UnsyncBoxBody<Bytes, BoxError>;

pub struct StandIn {
    pub kubeconfig: NamedTempFile,
    server: Arc<Server>,
    task: tokio::task::JoinHandle<()>,
}

struct Server {
    real: kube::Client,
    /// A Node's JSON, cut at each angle bracket. Every second piece names what stands there.
    template: Vec<String>,
    copies: usize,
    heartbeat: Duration,
    started: Instant,
    heartbeats_sent: AtomicUsize,
    /// That of the latest real event. The copies take it too, so that a watch can resume from any of them.
    version: AtomicU64,
}

impl StandIn {
    /// Each of the `copies` of `node` has a heartbeat in each period `heartbeat`.
    pub fn start(cluster: &Cluster, mut node: Value, copies: usize, heartbeat: Duration) -> Self {
        let version = version_of(&node).into();
        let [name, uid] = ["name", "uid"].map(|field| node["metadata"][field].as_str().unwrap().to_owned());
        node["metadata"]["resourceVersion"] = "<version>".into();
        for condition in node["status"]["conditions"].as_array_mut().unwrap() {
            condition["lastHeartbeatTime"] = "<now>".into();
        }
        let text = node.to_string().replace(&name, "copy-<index>").replace(&uid, "uid-<index>");
        let server = Arc::new(Server {
            real: cluster.client.clone(),
            template: text.split(['<', '>']).map(str::to_owned).collect(),
            copies,
            heartbeat,
            started: Instant::now(),
            heartbeats_sent: 0.into(),
            version,
        });
        let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let file = NamedTempFile::new().unwrap();
        std::fs::write(&file, kubeconfig(&format!("http://{}", listener.local_addr().unwrap()), "none")).unwrap();
        Self { kubeconfig: file, task: RUNTIME.spawn(serve(listener, Arc::clone(&server))), server }
    }

    pub fn heartbeats_sent(&self) -> usize {
        self.server.heartbeats_sent.load(Relaxed)
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn serve(listener: tokio::net::TcpListener, server: Arc<Server>) {
    while let Ok((connection, _)) = listener.accept().await {
        connection.set_nodelay(true).unwrap();
        let server = Arc::clone(&server);
        let service = hyper::service::service_fn(move |request| Arc::clone(&server).answer(request));
        tokio::spawn(hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(connection), service));
    }
}

impl Server {
    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<Body>, BoxError> {
        let (mut head, body) = request.into_parts();
        let query: HashMap<_, _> =
            form_urlencoded::parse(head.uri.query().unwrap_or("").as_bytes()).into_owned().collect();
        let (is_for_nodes, is_watch) = (head.uri.path() == NODES, query.contains_key("watch"));
        if is_for_nodes && !is_watch {
            let first = query.get("continue").map_or(Ok(0), |token| token.parse())?;
            if first < self.copies {
                let page = self.page(first, query["limit"].parse()?);
                return Ok(Response::new(Full::from(page).map_err(BoxError::from).boxed_unsync()));
            }
            // The real Nodes are the last page.
            head.uri = NODES.parse()?;
        }
        for name in ["authorization", "host"] {
            head.headers.remove(name);
        }
        let response = self.real.send(Request::from_parts(head, body.collect().await?.to_bytes().into())).await?;
        Ok(response.map(|body| {
            if is_for_nodes && is_watch {
                self.with_heartbeats(body)
            } else {
                body.map_err(BoxError::from).boxed_unsync()
            }
        }))
    }

    fn copy(&self, index: usize) -> String {
        let now = chrono::Utc::now().to_rfc3339_opts(chrono::SecondsFormat::Secs, true);
        let (index, version) = (index.to_string(), self.version.load(Relaxed).to_string());
        let fill = |piece: &String| match piece.as_str() {
            "index" => Some(&index),
            "version" => Some(&version),
            "now" => Some(&now),
            _ => None,
        };
        self.template.iter().map(|piece| fill(piece).unwrap_or(piece).as_str()).collect()
    }

    fn page(&self, first: usize, limit: usize) -> String {
        let end = self.copies.min(first + limit);
        let items = (first..end).map(|index| self.copy(index)).collect::<Vec<_>>().join(",");
        format!(r#"{{"kind":"NodeList","metadata":{{"continue":"{end}"}},"items":[{items}]}}"#)
    }

    /// The real watch, and until that ends the copies' heartbeats.
    fn with_heartbeats(self: Arc<Self>, real: kube::client::Body) -> Body {
        let server = Arc::clone(&self);
        let real = real.into_data_stream().map_err(std::io::Error::other).into_async_read().lines();
        let real = real.inspect_ok(move |line| {
            let event: Value = serde_json::from_str(line).unwrap();
            server.version.fetch_max(version_of(&event["object"]), Relaxed);
        });
        let real = real.map(Result::ok).chain(stream::iter([None]));
        let lines = stream::select(real, self.heartbeats().map(Some)).scan((), |(), line| std::future::ready(line));
        StreamBody::new(lines.map(|line| Ok(Frame::data(Bytes::from(line + "\n"))))).boxed_unsync()
    }

    /// Those that are due from now on, evenly spread.
    fn heartbeats(self: Arc<Self>) -> impl Stream<Item = String> {
        let gap = self.heartbeat.div_f64(self.copies as f64);
        let first = usize::try_from(self.started.elapsed().as_nanos() / gap.as_nanos()).unwrap();
        stream::iter(first..).then(move |turn| {
            let server = Arc::clone(&self);
            async move {
                tokio::time::sleep_until(server.started + gap.mul_f64(turn as f64)).await;
                server.heartbeats_sent.fetch_add(1, Relaxed);
                format!(r#"{{"type":"MODIFIED","object":{}}}"#, server.copy(turn % server.copies))
            }
        })
    }
}
