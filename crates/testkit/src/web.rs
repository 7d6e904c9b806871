//! A client of `tenon web`. It speaks HTTP/1.0, in which a body ends with its connection.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use serde_json::Value;

const PATIENCE: Duration = Duration::from_secs(60);

/// The server, which ends when this is dropped, and a user who has opened its link.
pub struct Web {
    pub server: Child,
    /// With its port.
    pub host: String,
    /// The link's path and query.
    pub entrance: String,
    pub base: String,
    /// `NAME=VALUE`.
    pub cookie: String,
}

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    /// The status line and the headers.
    pub head: String,
    pub body: String,
}

/// A page that is followed.
pub struct Feed {
    events: BufReader<TcpStream>,
    parts: Vec<String>,
    /// Of the last event.
    pub bytes: usize,
}

impl Response {
    pub fn header(&self, name: &str) -> &str {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).unwrap_or_default()
    }
}

impl Web {
    /// `tenon` is the binary, with no arguments yet.
    pub fn start(tenon: &mut Command) -> Self {
        let mut server =
            tenon.args(["web", "--port", "0"]).stdout(Stdio::piped()).spawn().expect("it starts");
        let mut link = String::new();
        BufReader::new(server.stdout.as_mut().expect("a pipe")).read_line(&mut link).expect("it prints");
        let address = link.trim_end().strip_prefix("http://").and_then(|rest| rest.split_once('/'));
        let (host, entrance) = address.map(|(host, rest)| (host.into(), format!("/{rest}"))).expect("a link");
        let mut web = Self { server, host, entrance, base: String::new(), cookie: String::new() };
        let welcome = web.request(&format!("GET {}", web.entrance), &[("Host", &web.host)], "");
        web.base = welcome.header("location").into();
        web.cookie = welcome.header("set-cookie").split(';').next().unwrap_or_default().into();
        web
    }

    fn send(&self, start: &str, headers: &[(&str, &str)], body: &str) -> BufReader<TcpStream> {
        let headers: String = headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let request = format!("{start} HTTP/1.0\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len());
        let mut stream = TcpStream::connect(&self.host).expect("it listens");
        stream
            .set_read_timeout(Some(PATIENCE))
            .and_then(|()| stream.write_all(request.as_bytes()))
            .expect("it reads");
        BufReader::new(stream)
    }

    /// With exactly these headers. `start` is the method and the target.
    pub fn request(&self, start: &str, headers: &[(&str, &str)], body: &str) -> Response {
        let mut text = String::new();
        self.send(start, headers, body).read_to_string(&mut text).expect("it answers");
        let (head, body) = text.split_once("\r\n\r\n").expect("a head");
        let status = head.split(' ').nth(1).and_then(|status| status.parse().ok()).expect("a status");
        Response { status, head: head.into(), body: body.into() }
    }

    /// A page, by its path below the base.
    pub fn get(&self, path: &str) -> Response {
        self.request(
            &format!("GET {}{path}", self.base),
            &[("Host", &self.host), ("Cookie", &self.cookie)],
            "",
        )
    }

    /// Sends a form as a page's script does.
    pub fn post(&self, operation: &str, fields: &[(&str, &str)]) -> Value {
        let encode = |text: &str| text.bytes().map(|byte| format!("%{byte:02x}")).collect::<String>();
        let fields = fields.iter().map(|(name, value)| format!("&{name}={}", encode(value)));
        let form = format!("op={}{}", encode(operation), fields.collect::<String>());
        let origin = format!("http://{}", self.host);
        let headers = [
            ("Host", &*self.host),
            ("Cookie", &self.cookie),
            ("Origin", &origin),
            ("Accept", "application/json"),
        ];
        serde_json::from_str(&self.request(&format!("POST {}", self.base), &headers, &form).body)
            .expect("JSON")
    }

    pub fn follow(&self, path: &str) -> Feed {
        let headers = [("Host", &*self.host), ("Cookie", &self.cookie), ("Accept", "text/event-stream")];
        Feed {
            events: self.send(&format!("GET {}{path}", self.base), &headers, ""),
            parts: Vec::new(),
            bytes: 0,
        }
    }
}

impl Drop for Web {
    fn drop(&mut self) {
        let _ = self.server.kill().and_then(|()| self.server.wait());
    }
}

impl Feed {
    /// The next page, or report of trouble, that holds a text.
    #[track_caller]
    pub fn until(&mut self, wanted: &str) -> String {
        let mut shown = String::new();
        for line in self.events.by_ref().lines().map_while(Result::ok) {
            let Some(data) = line.strip_prefix("data: ") else { continue };
            self.bytes = data.len();
            shown = data.into();
            if let Ok(parts) = serde_json::from_str::<Vec<Value>>(data) {
                let earlier = |part: &Value| Some(self.parts.get(part.as_u64()? as usize)?.as_str());
                let parts =
                    parts.iter().map(|part| part.as_str().or_else(|| earlier(part)).expect("a part").into());
                self.parts = parts.collect();
                shown = self.parts.concat();
            }
            if shown.contains(wanted) {
                return shown;
            }
        }
        panic!("waited in vain for {wanted:?}. The last was: {shown}")
    }
}
