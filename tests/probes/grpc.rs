use std::convert::Infallible;
use std::process::Command;

use http_body_util::Full;
use hyper::body::{Body, Bytes, Incoming};
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::json;
use tonic_health::ServingStatus;

use crate::servers::{listening, own_address};
use support::check::probe;
use support::cluster::RUNTIME;
use support::http::{closed_port, response, serve};
use support::tools::tool;
use support::wait_for;

fn serve_http2<S, B>(service: S) -> u16
where
    S: Service<http::Request<Incoming>, Response = http::Response<B>, Error = Infallible, Future: Send>,
    S: Clone + Send + 'static,
    B: Body<Data = Bytes, Error: std::error::Error + Send + Sync> + Send + 'static,
{
    let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let port = listener.local_addr().unwrap().port();
    RUNTIME.spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
            tokio::spawn(server.serve_connection(TokioIo::new(stream), service.clone()));
        }
    });
    port
}

#[test]
fn reads_each_status_from_tonics_health_service() {
    let (reporter, service) = tonic_health::server::health_reporter();
    let port = serve_http2(service_fn(move |request| tower_service::Service::call(&mut service.clone(), request)));
    // Its length takes two bytes on the wire.
    let name = "storage.".repeat(20);
    let ask = || probe(json!({"grpc": {"port": port, "service": name}}));
    probe(json!({"grpc": {"port": port}, "expect": "self.status == 'SERVING'"})).passes();
    ask().is("Fail", "answered SERVICE_UNKNOWN for storage.");
    for (status, result, message) in [
        (ServingStatus::Serving, "Pass", "answered SERVING"),
        (ServingStatus::NotServing, "Fail", "answered NOT_SERVING"),
        (ServingStatus::Unknown, "Fail", "answered UNKNOWN"),
    ] {
        RUNTIME.block_on(reporter.set_service_status(&name, status));
        ask().is(result, message);
    }
}

#[test]
fn asks_a_real_etcd() {
    let (host, folder) = (own_address(), tempfile::tempdir().unwrap());
    let (clients, peers) = (format!("http://{host}:12379"), format!("http://{host}:12380"));
    let mut command = Command::new(tool("etcd"));
    command.args(["--listen-client-urls", &clients, "--advertise-client-urls", &clients, "--listen-peer-urls", &peers]);
    let _etcd = listening(command.current_dir(&folder), &format!("{host}:12379"));
    let ask = |service: &str| probe(json!({"grpc": {"host": host, "port": 12379, "service": service}}));
    wait_for(|| ask(""), |probed| probed.result == "Pass");
    ask("other").is("Fail", "SERVICE_UNKNOWN");
}

#[test]
fn what_is_not_a_health_service_fails() {
    let sending = |size: usize| {
        serve_http2(service_fn(move |_| async move { Ok(http::Response::new(Full::new(Bytes::from(vec![0; size])))) }))
    };
    let (closed, _held) = closed_port();
    for (port, message) in [
        (closed, "refused"),
        (serve(|_| response(200, "", "ok")), "may not speak gRPC"),
        (sending(5), "not gRPC"),
        (sending(1 << 20), "length limit exceeded"),
    ] {
        probe(json!({"grpc": {"port": port}, "expect": "true"})).is("Fail", message);
    }
}
