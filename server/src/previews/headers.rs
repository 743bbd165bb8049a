//! What passes between a browser and the agent's server. Neither side is trusted with what belongs to Hangar.

use axum::http::header::{
    CACHE_CONTROL, CONNECTION, CONTENT_SECURITY_POLICY, COOKIE, HOST, LOCATION, ORIGIN, SET_COOKIE, UPGRADE,
};
use axum::http::{HeaderMap, HeaderName, HeaderValue};

/// The name of the cookie with a preview's pass. Under TLS it has a prefix.
pub const PASS: &str = "hangar_preview";

const HOP_BY_HOP: [&str; 5] =
    ["keep-alive", "proxy-authorization", "proxy-connection", "te", "transfer-encoding"];
/// A proxy in front of Hangar can put a person's identity or token in these.
const FROM_PROXIES: [&str; 5] = ["x-forwarded-", "x-auth-request-", "x-amzn-oidc-", "x-goog-", "cf-access-"];
/// These would reach beyond the preview: to other hosts of its domain, or to the proxy in front of Hangar.
const FAR_REACHING: [&str; 5] =
    ["clear-site-data", "strict-transport-security", "alt-svc", "x-accel-", "x-sendfile"];

pub fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

pub fn is_navigation(headers: &HeaderMap) -> bool {
    // A browser says the mode only to an origin with TLS.
    text(headers, "sec-fetch-mode").map_or_else(
        || text(headers, "accept").is_some_and(|accepted| accepted.starts_with("text/html")),
        |mode| mode == "navigate",
    )
}

/// True if another page made the request, other than by a link. A browser sends the pass with the requests of any
/// page in the same domain, such as another session's preview.
pub fn is_from_elsewhere(headers: &HeaderMap, own_origin: &str) -> bool {
    let has_other_origin = text(headers, "origin").is_some_and(|origin| origin != own_origin);
    match text(headers, "sec-fetch-site") {
        Some("same-origin" | "none") => false,
        Some(_) => has_other_origin || !is_navigation(headers),
        None => has_other_origin,
    }
}

fn remove_starting_with(headers: &mut HeaderMap, starts: &[&str]) {
    let is_unwanted = |name: &&HeaderName| starts.iter().any(|start| name.as_str().starts_with(start));
    for name in Vec::from_iter(headers.keys().filter(is_unwanted).cloned()) {
        headers.remove(name);
    }
}

fn remove_hop_by_hop(headers: &mut HeaderMap) {
    for name in HOP_BY_HOP {
        headers.remove(name);
    }
    if !headers.contains_key(UPGRADE) {
        headers.remove(CONNECTION);
    }
}

fn set(headers: &mut HeaderMap, name: HeaderName, value: &str) {
    if let Ok(value) = HeaderValue::from_str(value) {
        headers.insert(name, value);
    }
}

fn is_hangars(cookie: &str) -> bool {
    cookie.trim().trim_start_matches("__Host-").starts_with("hangar_")
}

/// Makes a request look like one from the same machine, since a development server refuses other hosts.
pub fn for_sandbox(headers: &mut HeaderMap, port: u16) {
    remove_hop_by_hop(headers);
    remove_starting_with(headers, &FROM_PROXIES);
    let cookies =
        headers.get_all(COOKIE).iter().filter_map(|line| line.to_str().ok()).flat_map(|line| line.split(';'));
    let cookies = Vec::from_iter(cookies.filter(|cookie| !is_hangars(cookie)).map(str::trim)).join("; ");
    headers.remove(COOKIE);
    if !cookies.is_empty() {
        set(headers, COOKIE, &cookies);
    }
    set(headers, HOST, &format!("localhost:{port}"));
    if headers.contains_key(ORIGIN) {
        set(headers, ORIGIN, &format!("http://localhost:{port}"));
    }
}

pub fn for_browser(headers: &mut HeaderMap, port: u16, own_origin: &str) {
    remove_hop_by_hop(headers);
    remove_starting_with(headers, &FAR_REACHING);
    let stays_here = |cookie: &&HeaderValue| {
        let names_domain = |attribute: &str| attribute.trim().to_lowercase().starts_with("domain");
        cookie
            .to_str()
            .is_ok_and(|cookie| !is_hangars(cookie) && !cookie.split(';').skip(1).any(names_domain))
    };
    let cookies = Vec::from_iter(headers.get_all(SET_COOKIE).iter().filter(stays_here).cloned());
    headers.remove(SET_COOKIE);
    headers.extend(cookies.into_iter().map(|cookie| (SET_COOKIE, cookie)));
    let local = format!("http://localhost:{port}/");
    if let Some(path) = text(headers, "location").and_then(|location| location.strip_prefix(&local)) {
        let location = format!("{own_origin}/{path}");
        set(headers, LOCATION, &location);
    }
    // Each request must come back to be checked, and no shared cache may answer it.
    set(headers, CACHE_CONTROL, "private, no-cache");
    set(headers, HeaderName::from_static("cross-origin-resource-policy"), "same-origin");
    set(headers, HeaderName::from_static("origin-agent-cluster"), "?1");
    headers.append(CONTENT_SECURITY_POLICY, HeaderValue::from_static("frame-ancestors 'self'"));
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headers(lines: &str) -> HeaderMap {
        let fields = lines.lines().filter_map(|line| line.split_once(": "));
        fields.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
    }

    #[test]
    fn another_page_may_only_link_to_a_preview() {
        for (lines, is_refused) in [
            ("sec-fetch-site: same-origin\norigin: null", false),
            ("sec-fetch-site: cross-site\nsec-fetch-mode: navigate", false),
            ("origin: https://own\nupgrade: websocket", false),
            ("origin: https://other\nupgrade: websocket", true),
            ("sec-fetch-site: same-site\nsec-fetch-mode: no-cors", true),
            ("sec-fetch-site: same-site\nsec-fetch-mode: navigate\norigin: https://other", true),
        ] {
            assert_eq!(is_from_elsewhere(&headers(lines), "https://own"), is_refused, "{lines}");
        }
    }

    #[test]
    fn hangars_cookies_reach_no_sandbox_and_a_sandboxs_reach_no_other_host() {
        let mut request =
            headers("cookie: __Host-hangar_preview=1; theirs=2\nx-forwarded-access-token: 3\nhost: own");
        for_sandbox(&mut request, 80);
        assert_eq!(request, headers("cookie: theirs=2\nhost: localhost:80"));

        let mut response = headers(
            "set-cookie: a=1\nset-cookie: b=2; Domain=example.com\nset-cookie: hangar_preview=3\nset-cookie: c=4\n\
             clear-site-data: \"*\"\nx-accel-redirect: /api\nlocation: http://localhost:80/next",
        );
        for_browser(&mut response, 80, "https://own");
        assert_eq!(Vec::from_iter(response.get_all(SET_COOKIE)), ["a=1", "c=4"]);
        assert_eq!(response[LOCATION], "https://own/next");
        assert!(!response.contains_key("clear-site-data") && !response.contains_key("x-accel-redirect"));
    }
}
