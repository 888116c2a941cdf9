//! Picks the proxy for a server from the environment, by the rules of Go's HTTP client, which kubectl uses.
//!
//! kube's own choice would leave users with a cluster that kubectl reaches and nodepulse does not. It sends loopback through
//! the proxy, does not let `example.com` in `NO_PROXY` cover `api.example.com`, and fails on a comma at the end of that list.

use std::net::IpAddr;

use http::Uri;
use hyper_util::client::proxy::matcher::Matcher;

/// The proxy for `server`, if any.
pub fn from_environment(server: &Uri) -> Result<Option<Uri>, String> {
    let proxy = choose(server, |name| std::env::var(name).ok());
    // The error leaves the value out, since it may hold a password.
    proxy.map(|proxy| proxy.parse().map_err(|_| "HTTPS_PROXY or HTTP_PROXY is not a URL".to_owned())).transpose()
}

fn choose(server: &Uri, variable: impl Fn(&str) -> Option<String>) -> Option<String> {
    let either_case =
        |name: &str| [name, &name.to_lowercase()].into_iter().filter_map(&variable).find(|value| !value.is_empty());
    let (name, default_port) =
        if server.scheme_str() == Some("http") { ("HTTP_PROXY", 80) } else { ("HTTPS_PROXY", 443) };
    let (proxy, host) = (either_case(name)?, server.host()?.trim_matches(['[', ']']));
    if host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|ip: IpAddr| ip.to_canonical().is_loopback()) {
        return None;
    }

    // The matcher knows domains, addresses and ranges, but neither ports nor wildcards.
    let (list, port) = (either_case("NO_PROXY").unwrap_or_default(), server.port_u16().unwrap_or(default_port));
    let mut exceptions = Vec::new();
    for entry in list.split(',').map(str::trim) {
        if entry == "*" {
            return None;
        }
        let without_port = entry.strip_suffix(&format!(":{port}")).filter(|_| entry.parse::<IpAddr>().is_err());
        exceptions.push(without_port.unwrap_or(entry).trim_start_matches('*').trim_matches(['[', ']']));
    }
    // Whether the real proxy's URL is usable is not the question here, so the matcher gets one that is.
    Matcher::builder().all("http://proxy").no(exceptions.join(",")).build().intercept(server).map(|_| proxy)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loopback_and_the_exceptions_go_direct() {
        for (server, no_proxy, expected) in [
            ("https://api.example.com", "", Some("secure")),
            ("http://api.example.com", "", Some("plain")),
            ("https://127.0.0.1:6443", "", None),
            ("https://127.8.9.10", "", None),
            ("https://[::1]:6443", "", None),
            ("https://localhost:6443", "", None),
            ("https://api.example.com", "other.test, example.com,", None),
            ("https://api.example.com", "*.example.com", None),
            ("https://api.example.com", "ample.com", Some("secure")),
            ("https://api.example.com", "example.com:443", None),
            ("https://api.example.com:6443", "example.com:443", Some("secure")),
            ("https://192.0.2.1:6443", "192.0.2.0/24", None),
            ("https://192.0.2.1:6443", "192.0.2.1:6443", None),
            ("https://192.0.2.1:6443", "192.0.2.2", Some("secure")),
            ("https://192.0.2.1:6443", "*", None),
            ("https://[2001:db8::443]", "2001:db8::443", None),
            ("https://[2001:db8::1]", "[2001:db8::1]:443", None),
        ] {
            let variables =
                [("HTTPS_PROXY", ""), ("https_proxy", "secure"), ("HTTP_PROXY", "plain"), ("no_proxy", no_proxy)];
            let variable = |name: &str| Some(variables.iter().find(|(known, _)| *known == name)?.1.to_owned());
            assert_eq!(choose(&server.parse().unwrap(), variable).as_deref(), expected, "{server} {no_proxy}");
        }
    }
}
