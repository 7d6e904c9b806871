//! An agent in the race: how it is started headless, and what its tools are called.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::json;
use tenon_testkit::Answer;

use super::{FILES, write, write_sources};
use crate::peers::{self, Peer};
use crate::{Result, install};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Tenon,
    Peer(Peer),
    UnconfinedCodex,
}

#[derive(Clone, Copy, Debug)]
pub enum Step {
    Shell,
    Read,
    Search,
}

pub struct Rival {
    pub kind: Kind,
    program: PathBuf,
    pub home: PathBuf,
}

impl Kind {
    pub const ALL: [Self; 6] = [
        Self::Tenon,
        Self::Peer(Peer::Codex),
        Self::UnconfinedCodex,
        Self::Peer(Peer::Claude),
        Self::Peer(Peer::OpenCode),
        Self::Peer(Peer::Pi),
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Tenon => "Tenon",
            Self::Peer(Peer::Codex) => "Codex",
            Self::UnconfinedCodex => "Codex, unconfined",
            Self::Peer(Peer::Claude) => "Claude Code",
            Self::Peer(Peer::OpenCode) => "OpenCode",
            Self::Peer(Peer::Pi) => "pi",
        }
    }

    /// It uses the shell where it has no tool for the job. No two calls in a row are the same, since some agents
    /// stop a loop or skip a repeated read.
    pub fn call(self, step: Step, number: usize) -> Answer {
        let (path, pattern) = (format!("src/{}.txt", number % FILES), format!("needle-{}-", number % FILES));
        let search = json!({"path": "src", "pattern": pattern});
        let command = match (step, self) {
            (Step::Read, Self::Tenon) => return Answer::call("Read", json!({"path": path})),
            (Step::Read, Self::Peer(Peer::Claude)) => {
                return Answer::call("Read", json!({"file_path": path}));
            }
            (Step::Read, Self::Peer(Peer::OpenCode)) => {
                return Answer::call("read", json!({"filePath": path}));
            }
            (Step::Read, Self::Peer(Peer::Pi)) => return Answer::call("read", json!({"path": path})),
            (Step::Search, Self::Tenon) => return Answer::call("Search", search),
            (Step::Search, Self::Peer(Peer::Claude)) => return Answer::call("Grep", search),
            (Step::Search, Self::Peer(Peer::OpenCode)) => return Answer::call("grep", search),
            (Step::Read, _) => format!("cat {path}"),
            (Step::Search, _) => format!("rg -n {pattern} src"),
            (Step::Shell, _) => format!("echo step-{number}-done"),
        };
        match self {
            Self::Tenon | Self::Peer(Peer::Claude) => Answer::call("Bash", json!({"command": command})),
            Self::Peer(Peer::OpenCode | Peer::Pi) => Answer::call("bash", json!({"command": command})),
            Self::Peer(Peer::Codex) | Self::UnconfinedCodex => {
                Answer::call("exec_command", json!({"cmd": command}))
            }
        }
    }
}

impl Step {
    /// What its result holds if it was really done.
    pub fn proof(self, number: usize) -> String {
        match self {
            Self::Shell => format!("step-{number}-done"),
            Self::Read => format!("needle-{}-", number % FILES),
            Self::Search => format!("{}.txt", number % FILES),
        }
    }
}

impl Rival {
    pub fn new(kind: Kind, tenon: &Path, folder: &Path) -> Result<Self> {
        let home = folder.join(kind.name().replace([',', ' '], ""));
        write_sources(&home.join("project"))?;
        std::fs::create_dir(home.join("tmp"))?;
        for words in
            ["init -q", "add .", "-c user.name=Bench -c user.email=bench@example.com commit -qm start"]
        {
            Command::new("git").args(words.split(' ')).current_dir(home.join("project")).status()?;
        }
        let program = match kind {
            Kind::Tenon => tenon.into(),
            Kind::Peer(peer) => peer.executable(),
            Kind::UnconfinedCodex => Peer::Codex.executable(),
        };
        Ok(Self { kind, program, home })
    }

    pub fn command(&self, model: SocketAddr) -> Result<Command> {
        let codex = (
            ".codex/config.toml",
            format!("approval_policy = 'never'\n{}", peers::codex_settings(model, false)),
        );
        let ((file, settings), words) = match self.kind {
            Kind::Tenon => {
                let settings = json!({
                    "adapter": "chat-completions", "endpoint": format!("http://{model}/v1/chat/completions"),
                    "model": "scripted", "maxSteps": 1000,
                });
                ((".tenon/config.json", settings.to_string()), "run --allow-write --allow-command --json")
            }
            Kind::Peer(Peer::Codex) => (codex, "exec --json --sandbox workspace-write"),
            Kind::UnconfinedCodex => (codex, "exec --json --sandbox danger-full-access"),
            Kind::Peer(Peer::Claude) => (
                (".claude/settings.json", peers::claude_settings(model).to_string()),
                "--allowedTools Bash,Read,Grep --permission-mode dontAsk --output-format stream-json --verbose -p",
            ),
            Kind::Peer(Peer::OpenCode) => (
                (".config/opencode/opencode.json", peers::opencode_settings(model).to_string()),
                "run --pure --format json --title bench",
            ),
            Kind::Peer(Peer::Pi) => {
                let local = json!({
                    "baseUrl": format!("http://{model}/v1"), "api": "openai-completions", "apiKey": "none",
                    "models": [{"id": "scripted"}],
                });
                let settings = json!({"providers": {"local": local}});
                ((".pi/agent/models.json", settings.to_string()), "--model local/scripted --mode json -p")
            }
        };
        write(self.home.join(file), settings)?;
        let (mut command, project) = (Command::new(&self.program), self.home.join("project"));
        command
            .args(words.split(' '))
            .arg("Do the steps.")
            .current_dir(&project)
            .env_clear()
            .envs(peers::OFFLINE);
        command.envs([("HOME", &self.home), ("TMPDIR", &self.home.join("tmp")), ("PWD", &project)]);
        command
            .envs([("SHELL", "/bin/bash"), ("LANG", "C.UTF-8")])
            .env("PATH", install::path(&install::cache()));
        command.envs((self.kind == Kind::Peer(Peer::Claude)).then_some(("ANTHROPIC_API_KEY", "none")));
        command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(std::fs::File::create(self.home.join("stderr"))?);
        Ok(command)
    }
}
