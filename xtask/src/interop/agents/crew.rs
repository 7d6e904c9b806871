//! A home in which the real agents are installed, set up for the scripted model and logged in.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;
use tenon_testkit::{Answer, Api, Request, ScriptedModel, Terminal};

use crate::Result;
use crate::interop::rig::{Rig, expect};
use crate::peers::{self, Peer};

/// What each agent's login file holds.
pub const TOKEN: &str = "sk-ant-oat01-interop-0123456789abcdefghij";
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Crew {
    tenon: PathBuf,
    home: TempDir,
    path: std::ffi::OsString,
    pub model: ScriptedModel,
    /// Further variables of the user's.
    pub env: Vec<(&'static str, String)>,
}

/// A call of the shell, by the name that the asking agent has for it.
pub fn shell(request: &Request, command: &str) -> Answer {
    match request.api {
        Api::Responses if request.tool_names.iter().all(|name| name != "bash") => {
            Answer::call("exec_command", json!({"cmd": command, "yield_time_ms": 30_000}))
        }
        Api::Messages => Answer::call("Bash", json!({"command": command})),
        Api::Chat | Api::Responses => Answer::call("bash", json!({"command": command})),
    }
}

/// A call of its tool for files.
pub fn create(request: &Request, path: &Path) -> Answer {
    match request.api {
        Api::Responses => {
            let patch = format!("*** Begin Patch\n*** Add File: {}\n+text\n*** End Patch", path.display());
            shell(request, &format!("apply_patch <<'EOF'\n{patch}\nEOF"))
        }
        Api::Messages => Answer::call("Write", json!({"file_path": path, "content": "text\n"})),
        Api::Chat => Answer::call("write", json!({"filePath": path, "content": "text\n"})),
    }
}

pub fn operation(request: &Request, name: &str, input: Value) -> Answer {
    let prefix = match request.api {
        Api::Responses => "mcp__tenon.",
        Api::Messages => "mcp__tenon__",
        Api::Chat => "tenon_",
    };
    Answer::call(&format!("{prefix}{name}"), input)
}

impl Crew {
    /// Tenon gets no model and no key. `policy` is not asked for titles.
    pub fn new(rig: &Rig, mut policy: impl FnMut(&Request) -> Answer + Send + 'static) -> Result<Self> {
        let model = ScriptedModel::for_peer(move |request| {
            if request.may_call() { policy(request) } else { Answer::text("A title") }
        });
        let home = tempfile::tempdir_in(&rig.cache)?;
        let mut path = home.path().join("bin:").into_os_string();
        path.push(crate::install::path(&rig.cache));
        let crew = Self { tenon: rig.tenon.clone(), home, path, model, env: Vec::new() };
        let address = crew.model.address();
        let oauth =
            json!({"accessToken": TOKEN, "expiresAt": 4_000_000_000_000_u64, "scopes": ["user:inference"]});
        let mut opencode = peers::opencode_settings(address);
        opencode["permission"] = json!({"bash": "ask"});
        let roles = ["codex", "claude", "opencode"].map(|name| (name.to_owned(), json!({"agent": name})));
        for (file, text) in [
            (".codex/config.toml", peers::codex_settings(address, true)),
            (".codex/auth.json", json!({"OPENAI_API_KEY": TOKEN}).to_string()),
            (".claude/settings.json", peers::claude_settings(address).to_string()),
            (".claude/.credentials.json", json!({"claudeAiOauth": oauth}).to_string()),
            (".config/opencode/opencode.json", opencode.to_string()),
            (".local/share/opencode/auth.json", json!({"local": {"type": "api", "key": TOKEN}}).to_string()),
            (".tenon/config.json", json!({"roles": serde_json::Map::from_iter(roles)}).to_string()),
            (".gitconfig", "[user]\nname = Interop\nemail = interop@localhost\n".into()),
            ("project/README.md", "A project.\n".into()),
            ("bin/.keep", String::new()),
        ] {
            fs::create_dir_all(crew.path(file).with_file_name(""))
                .and_then(|()| fs::write(crew.path(file), text))?;
        }
        for (name, peer) in [("codex", Peer::Codex), ("claude", Peer::Claude), ("opencode", Peer::OpenCode)] {
            symlink(peer.command(), crew.path("bin").join(name))?;
        }
        ["init -q", "add -A", "commit -qm Start"].iter().try_for_each(|words| crew.git(words).map(drop))?;
        Ok(crew)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    pub fn workspace(&self, name: &str) -> PathBuf {
        self.path(".tenon/work/task-1").join(name).join("project")
    }

    pub fn command(&self, program: &Path, arguments: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(arguments).current_dir(self.path("project")).stdin(Stdio::null());
        command.env_clear().env("HOME", self.home.path()).env("PATH", &self.path).envs(peers::OFFLINE);
        command.envs(self.env.iter().cloned());
        command
    }

    pub fn terminal(&self, arguments: &[&str]) -> Terminal {
        Terminal::run(self.command(&self.tenon, arguments).env("TERM", "xterm-256color"), 120, 50)
    }

    fn output(&self, program: &Path, arguments: &[&str]) -> Result<String> {
        let output = self.command(program, arguments).output()?;
        let said = String::from_utf8_lossy(&output.stdout).into_owned();
        expect(
            output.status.success(),
            &format!("{arguments:?} to succeed"),
            said.clone() + &String::from_utf8_lossy(&output.stderr),
        )?;
        Ok(said)
    }

    pub fn git(&self, words: &str) -> Result<String> {
        self.output(Path::new("git"), &words.split(' ').collect::<Vec<_>>())
    }

    pub fn tenon(&self, words: &str) -> Result<Value> {
        Ok(serde_json::from_str(
            &self.output(&self.tenon, &["--json"].into_iter().chain(words.split(' ')).collect::<Vec<_>>())?,
        )?)
    }

    /// Starts a task that the user leads, and dispatches an item with these flags.
    pub fn dispatch(&self, agent: &str, flags: &str) -> Result {
        self.tenon(&format!(
            "task start Goal --manual --review leader --allow-network --check true --agent {agent}"
        ))?;
        self.tenon("task work create task-1 --title Item --objective THE-OBJECTIVE")?;
        self.tenon(format!("task work dispatch task-1/work-1 {flags}").trim_end()).map(drop)
    }

    pub fn kill_controller(&self) -> Result {
        let order = format!("kill -9 {}", self.tenon("controller status")?["pid"]);
        self.output(Path::new("sh"), &["-c", &order]).map(drop)
    }

    pub fn wait(&self, run: u32) -> Result<Value> {
        self.tenon(&format!("task run wait task-1/run-{run} --timeout {}", PATIENCE.as_secs()))
    }

    /// Gives up when the first Run has ended.
    pub fn wait_until(&self, what: &str, condition: impl Fn() -> Result<bool>) -> Result {
        let started = Instant::now();
        while !condition()? {
            let run = self.tenon("task run show task-1/run-1")?;
            expect(started.elapsed() < PATIENCE && run["endedAt"].is_null() || condition()?, what, run)?;
            std::thread::sleep(Duration::from_millis(50));
        }
        Ok(())
    }

    /// The last request that was not for a title.
    pub fn last(&self) -> Result<Request> {
        Ok(self.model.requests().into_iter().rfind(Request::may_call).ok_or("the model was never asked")?)
    }

    pub fn delivered(&self) -> Result<String> {
        ["task work accept task-1/work-1", "task complete task-1", "task deliver task-1"]
            .iter()
            .try_for_each(|it| self.tenon(it).map(drop))?;
        self.git("ls-tree -r --name-only tenon/task-1")
    }

    /// The command lines of the processes that work in a workspace.
    pub fn processes(&self) -> Result<Vec<String>> {
        let is_at_work = |folder: &PathBuf| {
            fs::read_link(folder.join("cwd")).is_ok_and(|cwd| cwd.starts_with(self.path(".tenon/work")))
        };
        let folders = fs::read_dir("/proc")?.flatten().map(|entry| entry.path()).filter(is_at_work);
        Ok(folders
            .filter_map(|folder| fs::read_to_string(folder.join("cmdline")).ok())
            .map(|line| line.replace('\0', " "))
            .collect())
    }

    /// Fails the scenario if a history had a call without its result.
    pub fn finish(self, words: impl Into<String>) -> Result<String> {
        let violations = self.model.violations();
        expect(violations.is_empty(), "valid histories", violations.join("; ")).map(|()| words.into())
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        let _ = (self.tenon("controller stop"), self.model.violations());
    }
}
