//! A small agent that stands in for Codex (with the argument `app-server`), Claude Code (`-p`) or an ACP agent.
//!
//! It asks the scripted model at `$STAND_IN_MODEL`, and keeps its conversations in the home folder. Its tools
//! are `Bash`, `Write` and those of its MCP server, and two by which a script makes it misbehave: `Emit`
//! prints `lines` as they are, and `Exit` ends it. Like the real ones, it leaves a command running when it
//! is interrupted. It makes the file `steered` when steering arrives. `$STAND_IN_QUIRKS` can hold:
//!
//! | Word | Effect |
//! |---|---|
//! | `mute` | It never says anything |
//! | `deaf` | It writes its input to the file `heard`, and does nothing more |
//! | `forgetful` | It resumes no conversation |
//! | `broken` | Nor does it start one |
//! | `unmetered` | It reports no usage |
//! | `logged-out` | It fails as without a login |
//!
//! With the address of a token server in `$STAND_IN_TOKENS` it uses a key or a [`Login`], and makes the file
//! `asks` before it reads that and `interrupted` when it is.

mod login;
mod peers;
mod protocol;

use std::fs;
use std::io::BufRead;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::mpsc::{Receiver, Sender, channel};

use serde_json::{Value, json};

pub use self::login::Login;
use self::peers::Server;
use self::protocol::{Heard, Protocol};

const REFUSED: &str = "refused";

enum Event {
    Line(Value),
    Done(Value),
}

enum Stop {
    Interrupted,
    Failed { status: u64, message: String },
}

struct Agent {
    protocol: Protocol,
    inbox: Receiver<Event>,
    post: Sender<Event>,
    server: Option<Server>,
    /// In the shape of Chat Completions.
    history: Vec<Value>,
    steers: Vec<(Value, String)>,
}

fn has_quirk(word: &str) -> bool {
    std::env::var("STAND_IN_QUIRKS").is_ok_and(|words| words.contains(word))
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn file_of(session: &str) -> PathBuf {
    std::env::home_dir().unwrap_or_default().join(".stand-in").join(session)
}

pub fn run() {
    let (post, inbox) = channel();
    let lines = post.clone();
    std::thread::spawn(move || {
        for line in std::io::stdin().lock().lines().map_while(Result::ok).filter(|_| !has_quirk("mute")) {
            let _ = lines.send(Event::Line(serde_json::from_str(&line).expect("Tenon sends JSON")));
        }
        std::process::exit(0);
    });
    let (protocol, opening) = Protocol::of(&std::env::args().collect::<Vec<_>>());
    let mut agent = Agent { protocol, inbox, post, server: None, history: Vec::new(), steers: Vec::new() };
    opening.into_iter().for_each(|heard| agent.obey(heard));
    while let Ok(event) = agent.inbox.recv() {
        if let Event::Line(line) = event {
            agent.protocol.hear(&line, false).into_iter().for_each(|heard| agent.obey(heard));
        }
    }
}

impl Agent {
    fn obey(&mut self, heard: Heard) {
        match heard {
            Heard::Open { resume, system, server } => {
                let stored =
                    resume.as_ref().map(|id| fs::read(file_of(id)).ok().filter(|_| !has_quirk("forgetful")));
                match stored {
                    _ if has_quirk("broken") => return self.protocol.lost(),
                    Some(None) => return self.protocol.lost(),
                    Some(Some(bytes)) => {
                        (self.history, self.protocol.total) =
                            serde_json::from_slice(&bytes).expect("it wrote JSON")
                    }
                    None => self
                        .history
                        .extend((!system.is_empty()).then(|| json!({"role": "system", "content": system}))),
                }
                self.protocol.session = resume
                    .unwrap_or_else(|| format!("s{:?}", std::time::UNIX_EPOCH.elapsed().unwrap_or_default()));
                self.server = server.as_ref().map(Server::start);
                self.protocol.opened();
            }
            Heard::Prompt(prompt) if has_quirk("deaf") => fs::write("heard", prompt).expect("it may write"),
            Heard::Prompt(prompt) => {
                if let Some(call) = self
                    .history
                    .last()
                    .map(|last| last["tool_calls"][0]["id"].clone())
                    .filter(Value::is_string)
                {
                    self.add(json!({"role": "tool", "tool_call_id": call, "content": "aborted"}));
                }
                self.add(json!({"role": "user", "content": prompt}));
                self.protocol.began();
                let end = self.turn();
                self.protocol.ended(end);
            }
            Heard::Steer(..) | Heard::Interrupt | Heard::Verdict(_) => {}
        }
    }

    fn add(&mut self, message: Value) {
        self.history.push(message);
        let file = file_of(&self.protocol.session);
        fs::create_dir_all(file.with_file_name("")).expect("its home is writable");
        fs::write(file, json!([self.history, self.protocol.total]).to_string())
            .expect("its home is writable");
    }

    fn turn(&mut self) -> Result<String, Stop> {
        if has_quirk("logged-out") {
            return Err(Stop::Failed { status: 401, message: "Not logged in".into() });
        }
        loop {
            for (id, steer) in std::mem::take(&mut self.steers) {
                self.add(json!({"role": "user", "content": steer}));
                self.protocol.steered(&id);
            }
            let body = peers::request(&self.history, &self.protocol.model, self.server.as_ref());
            let key = self.protocol.key.clone();
            let login = self.protocol.login();
            let answer = self.wait_for(move || peers::ask_model(&body, key, login))?;
            if let Some(status) = answer["status"].as_u64() {
                return Err(Stop::Failed { status, message: text(&answer["error"]["message"]).into() });
            }
            let message = &answer["choices"][0]["message"];
            let words = text(&message["content"]);
            let call = &message["tool_calls"][0];
            let used = ["prompt_tokens", "completion_tokens"]
                .map(|name| answer["usage"][name].as_u64().unwrap_or(0));
            self.protocol.replied(words, Some(used).filter(|_| !has_quirk("unmetered")));
            self.add(message.clone());
            if !call.is_null() {
                let input = serde_json::from_str(text(&call["function"]["arguments"])).unwrap_or_default();
                let result = self.call(text(&call["id"]), text(&call["function"]["name"]), &input)?;
                self.add(json!({"role": "tool", "tool_call_id": call["id"], "content": format!("result: {result}")}));
                if result == REFUSED && self.protocol.stops_at_a_refusal() {
                    return Ok(String::new());
                }
            } else if self.steers.is_empty() {
                return Ok(words.into());
            } else {
                self.protocol.goes_on_after(words);
            }
        }
    }

    fn call(&mut self, id: &str, name: &str, input: &Value) -> Result<String, Stop> {
        match name {
            "Emit" => {
                input["lines"].as_array().into_iter().flatten().for_each(|line| self.protocol.emit(line));
                return Ok("emitted".into());
            }
            "Exit" => {
                let _ = std::io::Write::write_all(&mut std::io::stderr(), b"a fatal stand-in error\n");
                std::process::exit(3);
            }
            _ => self.protocol.calls(id, name, input),
        }
        let is_allowed = self.wait()? == true;
        let output = match name {
            _ if !is_allowed => REFUSED.into(),
            "Bash" => {
                let mut command = Command::new("bash");
                command.args(["-c", &format!("exec 2>&1; {}", text(&input["command"]))]).stdin(Stdio::null());
                let run =
                    move || String::from_utf8_lossy(&command.output().expect("bash runs").stdout).into();
                text(&self.wait_for(run)?).into()
            }
            "Write" => format!("{:?}", fs::write(text(&input["path"]), text(&input["content"]))),
            _ => self.server.as_mut().expect("it has a server").call(name, input),
        };
        self.protocol.called(id, name, input, &output, is_allowed);
        Ok(output)
    }

    fn wait_for(&mut self, work: impl FnOnce() -> Value + Send + 'static) -> Result<Value, Stop> {
        let post = self.post.clone();
        std::thread::spawn(move || post.send(Event::Done(work())).is_ok());
        self.wait()
    }

    /// Until work is done or a request for permission is answered.
    fn wait(&mut self) -> Result<Value, Stop> {
        loop {
            match self.inbox.recv().expect("it holds a sender") {
                Event::Done(value) => return Ok(value),
                Event::Line(line) => match self.protocol.hear(&line, true) {
                    Some(Heard::Verdict(is_allowed)) => return Ok(is_allowed.into()),
                    Some(Heard::Interrupt) => {
                        self.protocol.login().inspect(|_| drop(fs::write("interrupted", "")));
                        return Err(Stop::Interrupted);
                    }
                    Some(Heard::Steer(id, steer)) => {
                        self.steers.push((id, steer));
                        fs::write("steered", "").expect("it may write");
                    }
                    _ => {}
                },
            }
        }
    }
}
