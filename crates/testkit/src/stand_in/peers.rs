//! The stand-in's model and its MCP server.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{ChildStdin, ChildStdout, Command, Stdio};

use serde_json::{Value, json};

use super::{Login, text};
use crate::Vendor;

pub(super) fn request(history: &[Value], model: &str, server: Option<&Server>) -> String {
    let lent = server.iter().flat_map(|server| &server.tools).map(|tool| text(&tool["name"]));
    let tool =
        |name| json!({"type": "function", "function": {"name": name, "parameters": {"type": "object"}}});
    let tools: Vec<_> = ["Bash", "Write", "Emit", "Exit"].into_iter().chain(lent).map(tool).collect();
    json!({"model": model, "messages": history, "tools": tools}).to_string()
}

pub(super) fn ask_model(body: &str, key: Option<String>, login: Option<Login>) -> Value {
    let address = std::env::var("STAND_IN_MODEL").expect("STAND_IN_MODEL is set");
    let ask = |token: &str| post(&address, "/v1/chat/completions", token, body);
    let (None, Some(login)) = (&key, login) else { return ask(&key.unwrap_or_default()) };
    let answer = login.token(None).and_then(|token| match ask(&token) {
        answer if answer["status"] == 401 && login.vendor != Vendor::OpenCode => {
            login.token(Some(&token)).map(|token| ask(&token))
        }
        answer => Ok(answer),
    });
    answer.unwrap_or_else(|error| json!({"status": 401, "error": {"message": error.to_string()}}))
}

/// An answer that is an error gets a `status`.
pub(super) fn post(address: &str, path: &str, token: &str, body: &str) -> Value {
    let mut stream = BufReader::new(TcpStream::connect(address).expect("the model listens"));
    let head = format!(
        "POST {path} HTTP/1.1\r\nauthorization: Bearer {token}\r\ncontent-length: {}\r\n\r\n",
        body.len()
    );
    stream.get_mut().write_all((head + body).as_bytes()).expect("the model reads");
    let mut lines = stream.by_ref().lines().map_while(Result::ok);
    let status = lines.next().and_then(|line| line.split(' ').nth(1)?.parse().ok()).unwrap_or(502);
    // The body is one chunk of one line.
    let mut answer = lines
        .find(|line| line.starts_with('{'))
        .and_then(|line| serde_json::from_str(&line).ok())
        .unwrap_or(json!({}));
    if status != 200 {
        answer["status"] = json!(status);
    }
    answer
}

pub(super) struct Server {
    input: ChildStdin,
    output: BufReader<ChildStdout>,
    tools: Vec<Value>,
    last_id: u64,
}

impl Server {
    /// Its `env` is an object, or a list of names with values.
    pub fn start(entry: &Value) -> Self {
        let named =
            entry["env"].as_object().into_iter().flatten().map(|(name, value)| (name.as_str(), text(value)));
        let listed =
            entry["env"].as_array().into_iter().flatten().map(|it| (text(&it["name"]), text(&it["value"])));
        let mut command = Command::new(text(&entry["command"]));
        command.args(entry["args"].as_array().into_iter().flatten().map(text)).envs(named.chain(listed));
        #[expect(clippy::zombie_processes, reason = "it lives as long as the stand-in")]
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("the server starts");
        let (input, output) = child.stdin.zip(child.stdout.map(BufReader::new)).expect("it has pipes");
        let mut server = Self { input, output, tools: Vec::new(), last_id: 0 };
        let client = json!({"name": "stand-in", "version": "1"});
        server.ask(
            "initialize",
            json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}),
        );
        server.send(&json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
        server.tools =
            server.ask("tools/list", json!({}))["tools"].as_array().cloned().expect("it lists tools");
        server
    }

    pub fn call(&mut self, name: &str, input: &Value) -> String {
        text(&self.ask("tools/call", json!({"name": name, "arguments": input}))["content"][0]["text"]).into()
    }

    fn send(&mut self, line: &Value) {
        self.input.write_all(format!("{line}\n").as_bytes()).expect("the server reads");
    }

    fn ask(&mut self, method: &str, params: Value) -> Value {
        self.last_id += 1;
        self.send(&json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params}));
        let mut lines = self
            .output
            .by_ref()
            .lines()
            .map_while(Result::ok)
            .filter_map(|line| serde_json::from_str::<Value>(&line).ok());
        lines.find(|line| line["id"] == self.last_id).expect("the server answers")["result"].take()
    }
}
