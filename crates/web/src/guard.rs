//! Who gets in.
//!
//! A browser sends a host's cookies to each of its ports, so also to a server that an agent has started.
//! All pages therefore lie under a second secret, and the cookie is only for that path.

use axum::http::header::{COOKIE, HOST, ORIGIN};
use axum::http::request::Parts;
use axum::http::{HeaderName, HeaderValue, Method, StatusCode};
use tenon_types::{Digest, TurnId};

use crate::route::Fields;

const NAME: &str = "tenon";

/// Of every response.
pub const HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; base-uri 'self'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    // With none at all, a form's `Origin` would be `null`.
    ("referrer-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub struct AccessGuard {
    token: String,
    /// `/…/`. Only a request with the token learns it.
    pub base: String,
}

pub enum Admission<'a> {
    /// With its path below the base.
    Inside(&'a str),
    /// It has the token, and is to be given the cookie and sent to the base.
    Arriving,
    Refused(StatusCode, &'static str),
}

impl AccessGuard {
    pub fn new() -> Self {
        let token = (0..3).map(|_| TurnId::random().to_string()).collect();
        Self { token, base: format!("/{}/", TurnId::random()) }
    }

    pub fn entrance(&self) -> String {
        format!("/?token={}", self.token)
    }

    pub fn cookie(&self) -> String {
        format!("{NAME}={}; Path={}; HttpOnly; SameSite=Strict", self.token, self.base)
    }

    pub fn admit<'a>(&self, request: &'a Parts) -> Admission<'a> {
        let forbidden = |why| Admission::Refused(StatusCode::FORBIDDEN, why);
        let header = |name: HeaderName| request.headers.get(name).map(HeaderValue::as_bytes);
        let Some(host) = header(HOST).filter(|host| str::from_utf8(host).is_ok_and(is_loopback)) else {
            return forbidden("Tenon answers only as 127.0.0.1 or localhost.");
        };
        let only_reads = [Method::GET, Method::HEAD].contains(&request.method);
        // Another port is the same site to a cookie, but not the same origin.
        if !header(ORIGIN).map_or(only_reads, |origin| origin.strip_prefix(b"http://") == Some(host)) {
            return forbidden("Tenon takes requests only from its own pages.");
        }
        // Digests, so that the time of a comparison tells nothing.
        let is_token = |given: &[u8]| Digest::of(given) == Digest::of(&self.token);
        let cookies =
            request.headers.get_all(COOKIE).iter().flat_map(|all| all.as_bytes().split(|&it| it == b';'));
        let mut own =
            cookies.filter_map(|it| it.trim_ascii().strip_prefix(NAME.as_bytes())?.strip_prefix(b"="));
        let has_cookie = own.any(is_token);
        let query = Fields::parse(request.uri.query().unwrap_or_default().as_bytes());
        let has_token = has_cookie || query.get("token").is_some_and(|given| is_token(given.as_bytes()));
        match request.uri.path().strip_prefix(&self.base) {
            Some(path) if has_cookie => Admission::Inside(path),
            _ if has_token && only_reads => Admission::Arriving,
            _ => Admission::Refused(
                StatusCode::UNAUTHORIZED,
                "Open the link that `tenon web` printed. It makes a new one each time that it starts.",
            ),
        }
    }
}

/// At any port, since a tunnel may have its own.
fn is_loopback(host: &str) -> bool {
    let name = host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |it| it.0);
    ["127.0.0.1", "localhost", "[::1]"].iter().any(|own| own.eq_ignore_ascii_case(name))
}
