//! The host/engine protocol: the test plays one side, or Tenon plays both.

mod both;
mod engine;
mod host;
mod peer;

use std::io::{BufRead, BufReader, Read, Write};
use std::sync::mpsc;
use std::time::Duration;

use serde_json::{Value, json};

const MIB: usize = 1 << 20;

/// The test's end of a connection.
struct Line {
    output: Box<dyn Write>,
    frames: mpsc::Receiver<Value>,
    last_id: u64,
    /// What came while something else was awaited.
    passed: Vec<Value>,
}

impl Line {
    fn new(input: impl Read + Send + 'static, output: impl Write + 'static) -> Self {
        let (sender, frames) = mpsc::channel();
        std::thread::spawn(move || {
            for line in BufReader::new(input).lines().map_while(Result::ok) {
                assert!(line.len() <= MIB);
                let _ = sender.send(serde_json::from_str(&line).unwrap());
            }
        });
        Self { output: Box::new(output), frames, last_id: 0, passed: Vec::new() }
    }

    fn raw(&mut self, line: &str) {
        self.output.write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    fn send(&mut self, mut frame: Value) {
        frame["jsonrpc"] = json!("2.0");
        self.raw(&frame.to_string());
    }

    fn answer(&mut self, request: &Value, result: Value) {
        self.send(json!({"id": request["id"], "result": result}));
    }

    /// Sends a request, and gives its id.
    fn post(&mut self, method: &str, params: Value) -> u64 {
        self.last_id += 1;
        self.send(json!({"id": self.last_id, "method": method, "params": params}));
        self.last_id
    }

    fn take(&mut self, wanted: impl Fn(&Value) -> bool) -> Value {
        loop {
            if let Some(at) = self.passed.iter().position(&wanted) {
                return self.passed.remove(at);
            }
            let frame = self.frames.recv_timeout(Duration::from_secs(60));
            self.passed.push(frame.unwrap_or_else(|_| {
                panic!("nothing more came after {:.2000}", json!(self.passed).to_string())
            }));
        }
    }

    fn response(&mut self, id: u64) -> Value {
        self.take(|frame| frame["id"] == id && frame.get("method").is_none())
    }

    fn ask(&mut self, method: &str, params: Value) -> Value {
        let id = self.post(method, params);
        self.response(id)
    }

    fn expect(&mut self, method: &str) -> Value {
        self.take(|frame| frame["method"] == method)
    }
}

fn with(mut object: Value, more: Value) -> Value {
    object.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    object
}
