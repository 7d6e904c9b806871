//! The stand-in's two HTTP transports, and its authorization server.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};

use serde_json::{Value, json};

use super::stand_in::StandIn;

/// Makes the server want a token.
#[derive(Default)]
pub struct Guard {
    /// The one that it takes.
    pub token: Option<String>,
    /// The form of each request for a token.
    pub asked: Vec<HashMap<String, String>>,
    /// What a call needs.
    pub scope: Option<&'static str>,
    pub granted: String,
}

/// Makes the server keep a session, on the streamable transport.
#[derive(Default)]
pub struct Session {
    /// The id of the only one that it knows.
    pub id: u32,
    /// It runs the next call, forgets the token or else the session, and answers with this status.
    pub after_call: Option<u16>,
}

pub fn form(text: &str) -> HashMap<String, String> {
    url::form_urlencoded::parse(text.as_bytes()).into_owned().collect()
}

fn response(status: u16, header: &str, body: &str) -> String {
    format!(
        "HTTP/1.1 {status} X\r\n{header}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{body}",
        body.len()
    )
}

fn document(value: Value) -> String {
    response(200, "Content-Type: application/json", &value.to_string())
}

const STREAM: &str = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n";

pub fn serve(server: &StandIn, mut input: BufReader<TcpStream>, mut stream: TcpStream) -> io::Result<()> {
    let mut head = String::new();
    while input.read_line(&mut head)? > 2 {}
    let lower = head.to_lowercase();
    let length = lower.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let body = io::read_to_string((&mut input).take(length.unwrap_or(0)))?;
    server.heads.lock().unwrap().push(lower);
    let mut words = head.split(' ');
    let (method, target) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    if let Some(answer) =
        server.guard.lock().unwrap().as_mut().and_then(|it| it.answer(server, path, query, &head, &body))
    {
        return stream.write_all(answer.as_bytes());
    }
    let mut stream_head = STREAM.to_owned();
    if let ("POST", Some(session)) = (method, server.session.lock().unwrap().as_mut()) {
        let own = format!("mcp-session-id: {}\r\n", session.id);
        let mut status = (head.contains("mcp-session-id") && !head.contains(&own)).then_some(404);
        if status.is_none() && body.contains("tools/call") && session.after_call.is_some() {
            server.answer(&body);
            status = session.after_call.take();
            match server.guard.lock().unwrap().as_mut() {
                Some(guard) => guard.token = None,
                None => session.id += 1,
            }
        }
        if let Some(status) = status {
            return stream.write_all(response(status, "WWW-Authenticate: Bearer", "").as_bytes());
        }
        stream_head = STREAM.replacen("\r\n", &format!("\r\n{own}"), 1);
    }
    let events =
        |lines: Vec<String>| lines.iter().map(|line| format!("data: {line}\n\n")).collect::<String>();
    let answer = match (method, path) {
        (_, "/moved") => response(307, "Location: /mcp", ""),
        ("POST", "/mcp") if serde_json::from_str::<Value>(&body)?["id"].is_null() => {
            server.answer(&body);
            response(202, "X: x", "")
        }
        ("POST", "/mcp") => match server.answer(&body) {
            Some(lines) if lines.is_empty() => return io::copy(&mut input, &mut io::sink()).map(drop),
            lines => format!("{stream_head}{}", events(lines.unwrap_or_default())),
        },
        ("GET", "/sse" | "/astray") => {
            *server.events.lock().unwrap() = Some(stream.try_clone()?);
            let origin =
                if path == "/sse" { String::new() } else { format!("http://localhost:{}", server.port) };
            format!("{STREAM}: hello\r\n\r\nevent: endpoint\r\ndata: {origin}/messages?id=1\r\n\r\n")
        }
        ("POST", "/messages") => {
            stream.write_all(response(202, "X: x", "Accepted").as_bytes())?;
            let mut stream = server.events.lock().unwrap().as_ref().unwrap().try_clone()?;
            return match server.answer(&body) {
                Some(lines) => stream.write_all(events(lines).as_bytes()),
                None => stream.shutdown(Shutdown::Both),
            };
        }
        (_, "/mcp" | "/sse") => response(405, "X: x", ""),
        _ => response(404, "X: x", "no such page"),
    };
    stream.write_all(answer.as_bytes())
}

impl Guard {
    /// `None` lets the request through.
    fn answer(
        &mut self,
        server: &StandIn,
        path: &str,
        query: &str,
        head: &str,
        body: &str,
    ) -> Option<String> {
        let challenge = |status, more: &str| {
            let metadata = server.url("/named-only-here");
            response(status, &format!("WWW-Authenticate: Bearer {more}resource_metadata=\"{metadata}\""), "")
        };
        Some(match path {
            "/named-only-here" => document(json!({
                "resource": server.url(""), "authorization_servers": [server.url("")], "scopes_supported": ["read"],
            })),
            "/.well-known/oauth-authorization-server" => document(json!({
                "issuer": server.url(""), "authorization_endpoint": server.url("/authorize"),
                "token_endpoint": server.url("/token"), "registration_endpoint": server.url("/register"),
                "code_challenge_methods_supported": ["S256"], "token_endpoint_auth_methods_supported": ["client_secret_post"],
            })),
            _ if path.starts_with("/.well-known") => return None,
            "/register" => document(
                json!({"client_id": "client-1", "client_secret": "secret-of-client-1", "redirect_uris": []}),
            ),
            "/authorize" => {
                let asked = form(query);
                self.granted = asked["scope"].clone();
                response(
                    302,
                    &format!("Location: {}?code=code-1&state={}", asked["redirect_uri"], asked["state"]),
                    "",
                )
            }
            "/token" => {
                self.asked.push(form(body));
                let (token, refresh) =
                    ["access", "refresh"].map(|kind| format!("{kind}-token-{}", self.asked.len())).into();
                self.token = Some(String::clone(&token));
                document(
                    json!({"access_token": token, "refresh_token": refresh, "token_type": "Bearer", "expires_in": 3600}),
                )
            }
            _ if self.token.as_ref().is_none_or(|token| !head.contains(&format!("Bearer {token}\r"))) => {
                challenge(401, "")
            }
            _ => {
                let scope = self
                    .scope
                    .filter(|scope| body.contains("tools/call") && !self.granted.contains(scope))?;
                challenge(403, &format!("error=\"insufficient_scope\", scope=\"{scope}\", "))
            }
        })
    }
}
