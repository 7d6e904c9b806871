//! An MCP server that runs in the test, on one port for all three transports. As a process it is a shell
//! that joins its standard streams to that port, and exits with 3 when the server hangs up.

use std::io::{BufRead, BufReader, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::over_http::{self, Guard, Session};

pub enum Reply {
    Result(Value),
    Error(i64, String),
    /// These lines come before the reply.
    After(Vec<String>, Box<Reply>),
    /// The call ends when the client answers the request with the id `form`, with that answer as its text.
    OnceAnswered,
    Silence,
    HangUp,
}

/// Given the method and its parameters. `None` leaves the request to the usual answers.
type Script = dyn Fn(&str, &Value) -> Option<Reply> + Send + Sync;

pub struct StandIn {
    pub port: u16,
    pub tools: Mutex<Vec<Value>>,
    pub heard: Mutex<Vec<Value>>,
    /// The request line and the headers of each HTTP request, in lower case.
    pub heads: Mutex<Vec<String>>,
    pub guard: Mutex<Option<Guard>>,
    pub session: Mutex<Option<Session>>,
    /// The stream of the legacy transport.
    pub events: Mutex<Option<TcpStream>>,
    script: Box<Script>,
}

pub fn tool(name: &str) -> Value {
    json!({"name": name, "description": format!("Does {name}."), "inputSchema": {"type": "object"}})
}

pub fn reader(name: &str) -> Value {
    with(tool(name), json!({"annotations": {"readOnlyHint": true}}))
}

pub fn with(mut object: Value, more: Value) -> Value {
    object.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    object
}

pub fn says(text: impl Into<String>) -> Reply {
    Reply::Result(json!({"content": [{"type": "text", "text": text.into()}]}))
}

pub fn notification(method: &str, params: Value) -> String {
    json!({"jsonrpc": "2.0", "method": method, "params": params}).to_string()
}

impl StandIn {
    /// A call gives the tool's name and its arguments.
    pub fn of(tools: Vec<Value>) -> Arc<Self> {
        Self::scripted(tools, |_, _| None)
    }

    pub fn scripted(
        tools: Vec<Value>,
        script: impl Fn(&str, &Value) -> Option<Reply> + Send + Sync + 'static,
    ) -> Arc<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (port, (heard, heads, guard, session, events)) =
            (listener.local_addr().unwrap().port(), Default::default());
        let server = Arc::new(Self {
            port,
            tools: tools.into(),
            heard,
            heads,
            guard,
            session,
            events,
            script: Box::new(script),
        });
        let served = Arc::clone(&server);
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let server = Arc::clone(&served);
                std::thread::spawn(move || server.serve(stream));
            }
        });
        server
    }

    fn serve(&self, mut stream: TcpStream) -> std::io::Result<()> {
        let mut input = BufReader::new(stream.try_clone()?);
        if !input.fill_buf()?.starts_with(b"{") {
            return over_http::serve(self, input, stream);
        }
        for line in input.lines() {
            let Some(lines) = self.answer(&line?) else { break };
            lines.iter().try_for_each(|line| stream.write_all(format!("{line}\n").as_bytes()))?;
        }
        stream.shutdown(Shutdown::Both)
    }

    /// `None` hangs up.
    pub fn answer(&self, message: &str) -> Option<Vec<String>> {
        let message: Value = serde_json::from_str(message).unwrap();
        self.heard.lock().unwrap().push(message.clone());
        let (Some(method), id, params) = (message["method"].as_str(), &message["id"], &message["params"])
        else {
            let heard = self.heard.lock().unwrap();
            let call = heard.iter().rfind(|it| it["method"] == "tools/call" && message["id"] == "form");
            let result = json!({"content": [{"type": "text", "text": message.to_string()}]});
            let response =
                |call: &Value| json!({"jsonrpc": "2.0", "id": call["id"], "result": result}).to_string();
            return Some(call.map(response).into_iter().collect());
        };
        let mut lines = Vec::new();
        let mut reply = match id {
            Value::Null => Reply::Silence,
            _ => (self.script)(method, params).unwrap_or_else(|| self.usual(method, params)),
        };
        while let Reply::After(first, then) = reply {
            lines.extend(first);
            reply = *then;
        }
        let response = match reply {
            Reply::Result(result) => json!({"result": result}),
            Reply::Error(code, message) => json!({"error": {"code": code, "message": message}}),
            Reply::Silence | Reply::OnceAnswered | Reply::After(..) => return Some(lines),
            Reply::HangUp => return None,
        };
        lines.push(with(json!({"jsonrpc": "2.0", "id": id}), response).to_string());
        Some(lines)
    }

    /// Its tools come in pages of ten.
    fn usual(&self, method: &str, params: &Value) -> Reply {
        Reply::Result(match method {
            "initialize" => json!({
                "protocolVersion": params["protocolVersion"], "serverInfo": {"name": "stand-in", "version": "1.2"},
                "capabilities": {"tools": {"listChanged": true}, "resources": {"subscribe": true}, "prompts": {}},
            }),
            "tools/list" => {
                let (tools, start) = (
                    self.tools.lock().unwrap(),
                    params["cursor"].as_str().map_or(0, |it| it.parse().unwrap()),
                );
                let next = (start + 10 < tools.len()).then(|| (start + 10).to_string());
                json!({"tools": tools.iter().skip(start).take(10).collect::<Vec<_>>(), "nextCursor": next})
            }
            "tools/call" => {
                return says(format!("{} got {}", params["name"].as_str().unwrap(), params["arguments"]));
            }
            "ping" => json!({}),
            _ => return Reply::Error(-32601, "Method not found".into()),
        })
    }

    /// The parameters of each message with this method.
    pub fn got(&self, method: &str) -> Vec<Value> {
        let heard = self.heard.lock().unwrap();
        heard.iter().filter(|message| message["method"] == method).map(|it| it["params"].clone()).collect()
    }

    /// Its entry as a process that first runs a line of shell.
    pub fn after(&self, line: &str) -> Value {
        let script = format!(
            "{line}\nexec 3<>/dev/tcp/127.0.0.1/{} 4<&0; cat <&4 >&3 & cat <&3 & wait -n; exit 3",
            self.port
        );
        json!({"command": "bash", "args": ["-c", script]})
    }

    pub fn stdio(&self) -> Value {
        self.after("")
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.port)
    }

    /// Its entry for each transport.
    pub fn entries(&self) -> [Value; 3] {
        [
            self.stdio(),
            json!({"type": "http", "url": self.url("/mcp")}),
            json!({"type": "sse", "url": self.url("/sse")}),
        ]
    }
}
