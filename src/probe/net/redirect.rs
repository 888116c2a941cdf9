//! Decides where an HTTP redirect leads, by the rules of the kubelet's probes: those of Go's client, on one host only.

use fluent_uri::{Uri, UriRef};
use http::StatusCode;
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

use crate::api::probe::http_target::{HttpHeader, HttpTarget, Scheme};

/// What no request line may hold, besides bytes outside ASCII.
const NOT_IN_QUERY: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>');
/// What RFC 3986 forbids in a path, and Go's parser escapes instead of refusing it.
const NOT_IN_PATH: &AsciiSet = &NOT_IN_QUERY.add(b'\\').add(b'^').add(b'`').add(b'{').add(b'|').add(b'}');

/// The request that follows one to `target`, whose host is `host`. `None` if the response is final. The error's text
/// completes the words "was redirected to".
pub fn next_target(
    target: &HttpTarget,
    host: &str,
    status: StatusCode,
    location: &[u8],
) -> Result<Option<HttpTarget>, &'static str> {
    const INVALID: &str = "something that is not a URL";
    if !matches!(status.as_u16(), 301 | 302 | 303 | 307 | 308) || location.is_empty() {
        return Ok(None);
    }
    // Go passes a query on unchecked, so only what comes before it has to be valid.
    let mut parts = location.split(|byte| *byte == b'#').next().unwrap_or_default().splitn(2, |byte| *byte == b'?');
    let reference = match escape(parts.next().unwrap_or_default()) {
        // Go takes an empty host as none.
        empty if empty == "//" => String::new(),
        path if path.starts_with("///") => format!("/.{path}"),
        other => other,
    };
    let query = parts.next().map(|query| percent_encode(query, NOT_IN_QUERY).to_string());

    let current = target.uri().unwrap_or_default();
    let scheme = if target.scheme == Some(Scheme::Https) { "https" } else { "http" };
    // The base's host is never used, and the real one may not be valid in a URL, as an address with a zone is not.
    let base = escape(format!("{scheme}://base{}", current.path()).as_bytes());
    let base = if Uri::parse(base.as_str()).is_ok() { base } else { base.replace('%', "%25") };
    let base = Uri::parse(base.as_str()).map_err(|_| INVALID)?;
    let reference = UriRef::parse(reference.as_str()).map_err(|_| INVALID)?;
    let resolved = reference.resolve_against(&base).map_err(|_| INVALID)?;

    let mut next = target.clone();
    if reference.has_scheme() || reference.has_authority() {
        let is_same_host = |name: &str| name.trim_matches(['[', ']']) == host;
        let Some(authority) = resolved.authority().filter(|authority| is_same_host(authority.host())) else {
            return Ok(None);
        };
        let (scheme, default_port) = match resolved.scheme().as_str().to_ascii_lowercase().as_str() {
            "http" => (Scheme::Http, 80),
            "https" => (Scheme::Https, 443),
            _ => return Err("a scheme other than HTTP and HTTPS"),
        };
        let port = authority.port_to_u16().map_err(|_| INVALID)?;
        (next.scheme, next.endpoint.port) = (Some(scheme), Some(port.unwrap_or(default_port)));
        if (scheme == Scheme::Https, next.endpoint.port) != (target.scheme == Some(Scheme::Https), target.endpoint.port)
        {
            drop_credentials(&mut next);
        }
        // The policy's own Host header lasts only until a redirect gives a whole URL.
        if reference.has_scheme() {
            let value = authority.as_str().rsplit('@').next().unwrap_or_default().to_owned();
            next.http_headers.retain(|header| !header.name.eq_ignore_ascii_case("host"));
            next.http_headers.push(HttpHeader { name: "Host".into(), value });
        }
    }
    let path = resolved.path().as_str();
    next.path = Some(match query.as_deref().or(current.query().filter(|_| reference.as_str().is_empty())) {
        Some(query) => format!("{path}?{query}"),
        None => path.to_owned(),
    });
    if next.uri().is_some() { Ok(Some(next)) } else { Err(INVALID) }
}

/// Another port may be another program's, and another scheme may be one without encryption.
fn drop_credentials(target: &mut HttpTarget) {
    (target.bearer_token_file, target.service_account_token) = (None, false);
    if let Some(tls) = &mut target.tls {
        (tls.cert_file, tls.key_file) = (None, None);
    }
    let is_credential =
        |name: &str| ["authorization", "cookie", "proxy-authorization"].contains(&&*name.to_lowercase());
    target.http_headers.retain(|header| !is_credential(&header.name));
}

/// Escapes a URL that has no query. Brackets stay only around an IPv6 address.
fn escape(url: &[u8]) -> String {
    let url = percent_encode(url, NOT_IN_PATH).to_string();
    let authority_start = url.find('/').filter(|at| url[*at..].starts_with("//")).map(|at| at + 2);
    let path_start = authority_start.map_or(0, |start| url[start..].find('/').map_or(url.len(), |at| start + at));
    let (before, path) = url.split_at(path_start);
    format!("{before}{}", path.replace('[', "%5B").replace(']', "%5D"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::testing::seeded;

    /// "scheme port Host path" of the request after one to `path` on port 8080 of `host`, with the Host `virtual`.
    fn followed(host: &str, path: &str, status: u16, location: &[u8]) -> String {
        let target = json!({"port": 8080, "path": path, "httpHeaders": [{"name": "host", "value": "virtual"}]});
        match next_target(&serde_json::from_value(target).unwrap(), host, status.try_into().unwrap(), location) {
            Ok(Some(next)) => {
                let (scheme, port) = (next.scheme.unwrap_or(Scheme::Http), next.endpoint.port.unwrap());
                let [header] = next.http_headers.as_slice() else { panic!("{next:?}") };
                format!("{scheme:?} {port} {} {}", header.value, next.uri().unwrap())
            }
            Ok(None) => "final".into(),
            Err(cause) => cause.into(),
        }
    }

    #[test]
    fn locations() {
        for (location, expected) in [
            ("x", "Http 8080 virtual /a/b/x"),
            ("../x", "Http 8080 virtual /a/x"),
            ("../../../x", "Http 8080 virtual /x"),
            (".", "Http 8080 virtual /a/b/"),
            ("/x/./y/../z?k=../v", "Http 8080 virtual /x/z?k=../v"),
            ("?x=1", "Http 8080 virtual /a/b/c?x=1"),
            ("#part", "Http 8080 virtual /a/b/c?q=0"),
            ("/x#part?y", "Http 8080 virtual /x"),
            ("/a b/é|[1]?k[]=100%", "Http 8080 virtual /a%20b/%C3%A9%7C%5B1%5D?k[]=100%"),
            ("/login?next=http://other/", "Http 8080 virtual /login?next=http://other/"),
            ("//node:81/down", "Http 81 virtual /down"),
            ("//node", "Http 80 virtual /"),
            ("///x", "Http 8080 virtual ///x"),
            ("HTTPS://user@node?x", "Https 443 node /?x"),
            ("http://node:81//x", "Http 81 node:81 //x"),
            ("//other/down", "final"),
            ("http://node@other/", "final"),
            ("http://NODE/", "final"),
            ("mailto:node", "final"),
            ("", "final"),
            ("ftp://node/", "a scheme other than HTTP and HTTPS"),
            ("http://node:99999/", "something that is not a URL"),
            ("/100%", "something that is not a URL"),
            ("://node", "something that is not a URL"),
        ] {
            assert_eq!(followed("node", "/a/b/c?q=0", 302, location.as_bytes()), expected, "{location}");
        }
        assert_eq!(followed("::1", "/", 302, b"http://[::1]:81/[x]"), "Http 81 [::1]:81 /%5Bx%5D");
        assert_eq!(followed("node", "/100%/{a}", 302, b"x"), "Http 8080 virtual /100%25/x");
    }

    #[test]
    fn five_statuses_redirect() {
        let redirects = (100..600).filter(|status| followed("node", "/", *status, b"/x") != "final");
        assert_eq!(redirects.collect::<Vec<_>>(), [301, 302, 303, 307, 308]);
    }

    proptest! {
        #![proptest_config(seeded())]
        #[test]
        fn no_location_leads_to_another_host(location in r"(https?:|//|node|other|[]\[/\\.:@?#%é 1]){0,8}") {
            let found = followed("node", "/", 302, location.as_bytes());
            let host = found.strip_prefix("Http").and_then(|request| request.split(' ').nth(2)?.split(':').next());
            prop_assert!(matches!(host, None | Some("node" | "virtual")), "{found}");
        }
    }
}
