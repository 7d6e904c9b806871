//! A throw-away home and project in which to run the binary.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::{Answer, Api, Request, ScriptedModel};

pub const KEY: &str = "sk-test-0123456789abcdefghij";
pub const ALL: &[&str] = &["--allow-write", "--allow-command"];

pub struct World {
    pub home: PathBuf,
    /// Tenon's home.
    pub state: PathBuf,
    /// A Git repository with one commit.
    pub project: PathBuf,
    /// The binary's whole environment.
    pub env: BTreeMap<String, String>,
    /// The API and the further fields that [`World::serve`] puts in the configuration.
    pub api: Api,
    pub fields: Value,
    pub binary: PathBuf,
    /// Holds the home and the project.
    pub folder: tempfile::TempDir,
}

#[derive(Debug)]
pub struct Ran {
    /// `None` after a kill.
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
    pub requests: Vec<Request>,
}

/// Killed when dropped, so that a failing test leaves nothing behind.
pub struct Running(Option<Child>);

pub fn call(name: &str, input: Value) -> Answer {
    Answer::call(name, input)
}

pub fn bash(command: &str) -> Answer {
    call("Bash", json!({"command": command}))
}

pub fn read(path: &str) -> Answer {
    call("Read", json!({"path": path}))
}

impl World {
    /// For an integration test of the binary, which Cargo puts above the test's own folder.
    #[expect(clippy::new_without_default, reason = "it makes files and runs Git")]
    pub fn new() -> Self {
        let beside = || std::env::current_exe().unwrap().parent().unwrap().with_file_name("tenon");
        Self::of(
            &std::env::var_os("CARGO_BIN_EXE_tenon").map_or_else(beside, Into::into),
            &std::env::temp_dir(),
        )
    }

    /// For this binary, in a new folder under `parent`.
    pub fn of(binary: &Path, parent: &Path) -> Self {
        let folder = tempfile::Builder::new().prefix("tenon-test-").tempdir_in(parent).unwrap();
        let world = Self::within(binary, folder);
        world.write("README.md", "a small project\n");
        world.write(world.home.join(".gitconfig"), "[user]\nname = Test\nemail = test@example.com\n");
        for command in ["init -q -b main", "add -A", "commit -qm start"] {
            world.git(command);
        }
        world
    }

    /// For this binary, with a home and a project that the caller puts in the folder.
    pub fn within(binary: &Path, folder: tempfile::TempDir) -> Self {
        let top = folder.path().canonicalize().unwrap();
        let home = top.join("home");
        let project = top.join("my project");
        let env = [
            ("HOME", home.to_str().unwrap()),
            ("PATH", &std::env::var("PATH").unwrap()),
            ("TEST_API_KEY", KEY),
        ];
        let env = env.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        let state = home.join(".tenon");
        Self { home, state, project, env, api: Api::Chat, fields: json!({}), binary: binary.into(), folder }
    }

    /// Writes a file, at a path from the project.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.project.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    pub fn read(&self, path: impl AsRef<Path>) -> String {
        fs::read_to_string(self.project.join(path)).unwrap()
    }

    pub fn has(&self, path: impl AsRef<Path>) -> bool {
        self.project.join(path).exists()
    }

    pub fn git(&self, arguments: &str) -> String {
        let output = self.program("git").args(arguments.split(' ')).output().unwrap();
        assert!(output.status.success(), "git {arguments}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.project).env_clear().envs(&self.env);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// The binary, in the project. Its input is a pipe that stays open and silent.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.program(&self.binary);
        command.args(arguments);
        command
    }

    pub fn start(&self, arguments: &[&str]) -> Running {
        Running::start(&mut self.command(arguments))
    }

    /// Runs the binary with exactly these arguments.
    pub fn text(&self, arguments: &[&str]) -> Ran {
        self.start(arguments).finish()
    }

    /// Runs the binary with `--json`.
    pub fn tenon(&self, arguments: &[&str]) -> Ran {
        self.text(&[&["--json"], arguments].concat())
    }

    pub fn ok(&self, arguments: &[&str]) -> Value {
        self.tenon(arguments).exits(0).json()
    }

    pub fn configure(&self, configuration: &Value) {
        self.write(self.state.join("config.json"), configuration.to_string());
    }

    /// Points the configuration at a model.
    pub fn serve(&self, model: ScriptedModel) -> ScriptedModel {
        let mut configuration = json!({
            "schemaVersion": 1,
            "adapter": self.api.adapter(),
            "endpoint": model.url(self.api),
            "model": "scripted",
            "credentialRef": "env:TEST_API_KEY",
        });
        configuration.as_object_mut().unwrap().extend(self.fields.as_object().unwrap().clone());
        self.configure(&configuration);
        model
    }

    /// One `tenon run --json`, whose model gives these answers and then says `done`.
    pub fn play(&self, answers: Vec<Answer>, flags: &[&str]) -> Ran {
        self.run(ScriptedModel::play(answers), flags)
    }

    pub fn run(&self, model: ScriptedModel, flags: &[&str]) -> Ran {
        let model = self.serve(model);
        let ran = self.tenon(&[&["run", "Do the job."], flags].concat());
        Ran { requests: model.requests(), ..ran }
    }

    /// The bytes of the store's files.
    pub fn stored(&self) -> String {
        let files =
            ["tenon.db", "tenon.db-wal"].map(|name| fs::read(self.state.join(name)).unwrap_or_default());
        String::from_utf8_lossy(&files.concat()).into()
    }
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        Self(Some(command.spawn().unwrap()))
    }

    pub fn child(&mut self) -> &mut Child {
        self.0.as_mut().unwrap()
    }

    /// Writes to its input, and closes that.
    pub fn feed(mut self, input: impl AsRef<[u8]>) -> Self {
        let _ = self.child().stdin.take().unwrap().write_all(input.as_ref());
        self
    }

    pub fn signal(mut self, signal: Signal) -> Self {
        kill_process(Pid::from_child(self.child()), signal).unwrap();
        self
    }

    pub fn finish(mut self) -> Ran {
        let mut child = self.0.take().unwrap();
        let _open_input = child.stdin.take();
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ran {
            code: output.status.code(),
            out: text(output.stdout),
            err: text(output.stderr),
            requests: Vec::new(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(child) = &mut self.0 {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "stdout: {}\nstderr: {}", self.out, self.err);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out)
            .unwrap_or_else(|_| panic!("not one JSON object: {}\n{}", self.out, self.err))
    }

    pub fn session(&self) -> String {
        self.json()["receipt"]["sessionId"].as_str().unwrap().into()
    }

    /// The error of the command, or of its turn.
    pub fn error(&self) -> Value {
        let json = self.json();
        json.get("error").unwrap_or(&json["result"]["error"]).clone()
    }

    /// The tool results as the model last saw them.
    pub fn results(&self) -> &[String] {
        &self.requests.last().unwrap().tool_results
    }
}

/// Waits for something that gives no signal, such as a process's end.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < Duration::from_secs(60), "waited in vain until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}
