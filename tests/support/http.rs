//! A small HTTP server for probes to look at, and a smaller client.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

pub fn get(port: u16, path: &str) -> (u16, String) {
    get_from(("127.0.0.1", port), path)
}

pub fn get_from(address: (&str, u16), path: &str) -> (u16, String) {
    let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
    stream.read_to_string(&mut answer).unwrap();
    (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.to_owned())
}

/// Serves on a free port of loopback until the tests end. `respond` gets the request's head, and the connection.
pub fn serve_raw(respond: impl Fn(&str, &mut TcpStream) + Send + Sync + 'static) -> u16 {
    let (listener, respond) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(respond));
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let respond = Arc::clone(&respond);
            std::thread::spawn(move || respond(&read_head(&mut stream), &mut stream));
        }
    });
    port
}

/// `respond` returns a whole response, as [`response`] makes it.
pub fn serve(respond: impl Fn(&str) -> String + Send + Sync + 'static) -> u16 {
    serve_raw(move |head, stream| drop(stream.write_all(respond(head).as_bytes())))
}

pub fn read_head(stream: impl Read) -> String {
    BufReader::new(stream)
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty())
        .collect::<Vec<_>>()
        .join("\n")
}

/// Each of `headers` ends in CRLF.
pub fn response(status: u16, headers: &str, body: &str) -> String {
    format!("HTTP/1.1 {status} X\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len())
}

/// A port on which connections are refused for as long as the socket is kept.
pub fn closed_port() -> (u16, tokio::net::TcpSocket) {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    (socket.local_addr().unwrap().port(), socket)
}
