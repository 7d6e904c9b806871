//! Tasks through the binary, with real Git, a real Controller and a scripted team.

mod authority;
mod content;
mod dependencies;
#[macro_use]
pub mod drivers;
mod gc;
mod history;
mod input;
mod inspection;
mod integration;
mod lanes;
mod leader;
mod left_out;
#[cfg(target_os = "linux")]
mod limits;
mod log;
mod mcp;
mod mending;
mod merging;
mod operator;
mod records;
mod recovery;
mod releases;
mod requests;
mod reviews;
mod secrets;
mod starting;
mod sync;
mod watches;
mod workspaces;

use std::ops::{Deref, DerefMut};
use std::path::PathBuf;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tenon_testkit::{Answer, Request, ScriptedModel};
pub use tenon_testkit::{Role, role};

use crate::world::{World, bash, wait_until};

pub const TASK: &str = "task-1";
pub const REPORT: &str = "  Report: 完成\n\n* not parsed: FAILED {\n";

/// A world whose Controller is stopped at the end.
pub struct Team(pub World);

impl Deref for Team {
    type Target = World;

    fn deref(&self) -> &World {
        &self.0
    }
}

impl DerefMut for Team {
    fn deref_mut(&mut self) -> &mut World {
        &mut self.0
    }
}

impl Drop for Team {
    fn drop(&mut self) {
        self.tenon(&["controller", "stop"]);
    }
}

pub fn requests_of(model: &ScriptedModel, wanted: Role) -> Vec<Request> {
    model.requests().into_iter().filter(|request| role(request) == wanted).collect()
}

/// The text of the turn that a request belongs to.
pub fn input(request: &Request) -> &str {
    request.user_texts.iter().rfind(|text| !text.starts_with("[Tenon]")).unwrap()
}

/// Whether the agent has made a call since its latest input.
pub fn has_called(request: &Request) -> bool {
    let history = request.history().iter().rev();
    let since = history
        .take_while(|entry| entry["role"] != "user" || entry["content"].to_string().contains("[Tenon]"));
    since.into_iter().any(|entry| entry["role"] == "tool")
}

/// Runs the last command between « and » in its input, then reports. As a Reviewer, it approves.
pub fn worker(request: &Request) -> Answer {
    let command = input(request).rsplit_once('«').and_then(|(_, rest)| rest.split_once('»'));
    match (has_called(request), role(request), command) {
        (false, Role::Reviewer, _) => Answer::call("review_verdict", json!({"verdict": "approve"})),
        (false, Role::Worker, Some((command, _))) => bash(command),
        _ => Answer::text(REPORT),
    }
}

/// A Leader that gives these answers in order and then only ends its turns, with [`worker`]s.
pub fn led_by(answers: Vec<Answer>) -> ScriptedModel {
    let mut answers = answers.into_iter();
    ScriptedModel::start(move |request| match role(request) {
        Role::Leader => answers.next().unwrap_or_else(|| Answer::text("Waiting.")),
        _ => worker(request),
    })
}

impl Team {
    pub fn new() -> Self {
        Self(World::new())
    }

    /// A team with [`worker`]s, and an active task that the user leads.
    pub fn manual(flags: &[&str]) -> (Self, ScriptedModel) {
        let team = Self::new();
        let model = team.serve(ScriptedModel::start(worker));
        team.begin(flags);
        (team, model)
    }

    pub fn begin(&self, flags: &[&str]) -> Value {
        let review: &[&str] = if flags.contains(&"--review") { &[] } else { &["--review", "leader"] };
        self.task(&[&["start", "The goal.", "--manual", "--detach"], review, flags].concat())
    }

    /// `tenon task …`, which must succeed.
    #[track_caller]
    pub fn task(&self, arguments: &[&str]) -> Value {
        self.ok(&[&["task"], arguments].concat())
    }

    /// `tenon task …`, which must be refused with this code and a next step.
    #[track_caller]
    pub fn refused(&self, arguments: &[&str], code: &str) -> String {
        let error = self.tenon(&[&["task"], arguments].concat()).exits(1).error();
        assert!(error["code"] == code && error["hint"].is_string(), "{error}");
        format!("{}\n{}", error["message"].as_str().unwrap(), error["hint"].as_str().unwrap())
    }

    #[track_caller]
    pub fn item(&self, command: &str, flags: &[&str]) -> String {
        let objective = format!("«{command}»");
        text(
            &self.task(
                &[&["work", "create", TASK, "--title", "An item", "--objective", &objective], flags].concat(),
            )["id"],
        )
    }

    #[track_caller]
    pub fn dispatch(&self, item: &str) -> String {
        text(&self.task(&["work", "dispatch", item])["runs"][0])
    }

    #[track_caller]
    pub fn wait(&self, run: &str) -> Value {
        self.task(&["run", "wait", run, "--timeout", "60"])
    }

    /// A new item whose Worker has run the command.
    #[track_caller]
    pub fn worked(&self, command: &str) -> String {
        let item = self.item(command, &[]);
        let run = self.wait(&self.dispatch(&item));
        assert_eq!(run["status"], "completed", "{run}");
        item
    }

    /// Completes and delivers the task, and gives the files on its branch.
    #[track_caller]
    pub fn delivered(&self) -> Vec<String> {
        self.task(&["complete", TASK]);
        self.task(&["deliver", TASK]);
        self.branch_files()
    }

    /// A new item whose Worker has run the command, and that is accepted.
    #[track_caller]
    pub fn accepted(&self, command: &str) {
        self.task(&["work", "accept", &self.worked(command)]);
    }

    /// Those of the commits in a range, the oldest first.
    pub fn subjects(&self, range: &str) -> Vec<String> {
        self.git(&format!("log --reverse --topo-order --format=%s {range}"))
            .lines()
            .map(String::from)
            .collect()
    }

    /// Runs a script in the project, which must succeed, and gives its output.
    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        let output = self.program("sh").args(["-ec", script]).output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn branch_files(&self) -> Vec<String> {
        self.git("ls-tree -r --name-only tenon/task-1").lines().map(String::from).collect()
    }

    pub fn show(&self) -> Value {
        self.task(&["show", TASK])
    }

    #[track_caller]
    pub fn wait_for_task(&self, what: &str, condition: impl Fn(&Value) -> bool) {
        wait_until(what, || condition(&self.show()));
    }

    /// The texts of the task's log.
    pub fn log(&self) -> String {
        let events = self.task(&["events", TASK, "--limit", "1000"])["items"].clone();
        events.as_array().unwrap().iter().map(|event| text(&event["text"]) + "\n").collect()
    }

    pub fn workspace(&self, name: &str) -> PathBuf {
        self.state.join("work/task-1").join(name).join("my-project")
    }

    /// Git in Tenon's own repository.
    pub fn own_git(&self, arguments: &[&str]) -> String {
        let repository = self
            .state
            .join("repos")
            .read_dir()
            .unwrap()
            .flatten()
            .map(|entry| entry.path())
            .find(|path| path.extension().is_some_and(|it| it == "git"));
        let output =
            self.program("git").arg("--git-dir").arg(repository.unwrap()).args(arguments).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// Has this line of shell run before each Git command.
    pub fn before_git(&mut self, line: &str) {
        let real = self.program("sh").args(["-c", "command -v git"]).output().unwrap().stdout;
        let script = format!("#!/bin/sh\n{line}\nexec {} \"$@\"", String::from_utf8_lossy(&real).trim());
        let git = self.write(self.home.join("bin/git"), script);
        std::fs::set_permissions(&git, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
        let path = format!("{}:{}", git.with_file_name("").display(), self.env["PATH"]);
        self.env.insert("PATH".into(), path);
    }

    pub fn kill_controller(&self) {
        let pid = self.ok(&["controller", "status"])["pid"].as_i64().unwrap();
        kill_process(Pid::from_raw(pid as i32).unwrap(), Signal::KILL).unwrap();
        wait_until("the Controller is dead", || self.ok(&["controller", "status"])["pid"] != pid);
    }

    pub fn commit(&self, files: &[(&str, &str)]) {
        files.iter().for_each(|(path, content)| drop(self.write(path, content)));
        self.git("add -A");
        self.git("commit -qm more");
    }
}

#[track_caller]
pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text")).into()
}
