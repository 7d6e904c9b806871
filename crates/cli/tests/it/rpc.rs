//! A JSON-RPC client of the binary, on its standard input and output.

use std::io::{BufRead, BufReader, Write};
use std::process::Command;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use serde_json::{Value, json};

use crate::world::{Ran, Running};

pub struct Rpc {
    pub running: Running,
    /// What has come, and was not what was waited for.
    pub passed: Vec<Value>,
    incoming: Receiver<String>,
    sent: u64,
}

impl Rpc {
    pub fn start(command: &mut Command) -> Self {
        let (mut running, (lines, incoming)) = (Running::start(command), channel());
        let output = BufReader::new(running.child().stdout.take().unwrap());
        std::thread::spawn(move || {
            output.lines().map_while(Result::ok).try_for_each(|line| lines.send(line))
        });
        Self { running, passed: Vec::new(), incoming, sent: 0 }
    }

    pub fn write(&mut self, bytes: impl AsRef<[u8]>) {
        self.running.child().stdin.as_mut().unwrap().write_all(bytes.as_ref()).unwrap();
    }

    pub fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        self.write(format!("{message}\n"));
    }

    /// Sends a request, and gives its id.
    pub fn begin(&mut self, method: &str, params: Value) -> u64 {
        self.sent += 1;
        self.send(json!({"id": self.sent, "method": method, "params": params}));
        self.sent
    }

    /// Takes the first message that is wanted.
    #[track_caller]
    pub fn until(&mut self, is_wanted: impl Fn(&Value) -> bool) -> Value {
        loop {
            if let Some(at) = self.passed.iter().position(&is_wanted) {
                return self.passed.remove(at);
            }
            let Ok(line) = self.incoming.recv_timeout(Duration::from_secs(60)) else {
                panic!("nothing more came after {}", json!(self.passed))
            };
            self.passed.push(serde_json::from_str(&line).unwrap());
        }
    }

    #[track_caller]
    pub fn response(&mut self, id: u64) -> Value {
        self.until(|message| message["id"] == id && message.get("method").is_none())
    }

    #[track_caller]
    pub fn result(&mut self, id: u64) -> Value {
        let response = self.response(id);
        assert!(response["result"].is_object(), "{response}");
        response["result"].clone()
    }

    #[track_caller]
    pub fn ok(&mut self, method: &str, params: Value) -> Value {
        let id = self.begin(method, params);
        self.result(id)
    }

    /// The error's message, which must have this code.
    #[track_caller]
    pub fn refused(&mut self, method: &str, params: Value, code: i64) -> String {
        let id = self.begin(method, params);
        let response = self.response(id);
        assert_eq!(response["error"]["code"], code, "{response}");
        response["error"]["message"].as_str().unwrap().into()
    }

    /// Closes its input, and waits for its end.
    pub fn leave(self) -> Ran {
        self.running.feed("").finish()
    }
}
