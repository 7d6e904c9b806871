//! Release workflows through the real `gh` and Git, against a stand-in for the forge.

mod following;
mod forge;

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use self::forge::Forge;
use super::install;
use super::rig::{Rig, expect};
use crate::Result;

const REPO: &str = "--repo=github.localhost/o/r";
const TITLE: &str = "--web 完成 $(x)";

pub fn install(cache: &Path) -> Result {
    install::require("ssh", "openssh-client")?;
    install::conda(&cache.join("gh"), "gh=2.102.0")
}

pub fn scenarios(rig: &mut Rig) {
    rig.scenario("gh: deliver --pr, twice", |rig| Case::new(rig, "draft")?.deliver());
    rig.scenario("gh: required checks that have not appeared", |rig| Case::new(rig, "early")?.wait());
    rig.scenario("gh: failed checks, then a merge and a tag", |rig| Case::new(rig, "whole")?.release(false));
    rig.scenario("gh: the same, with the forge's answers lost", |rig| Case::new(rig, "lost")?.release(true));
    rig.scenario("gh: from an issue to the merge, with --follow", following::scenario);
}

/// A completed task in a repository of its own, with a remote.
struct Case<'a> {
    rig: &'a Rig,
    forge: Forge,
    task: String,
}

impl<'a> Case<'a> {
    /// It has no task yet.
    fn empty(rig: &'a Rig, name: &str) -> Result<Self> {
        let (folder, socket) = (rig.path(name), rig.path(&format!("{name}.sock")));
        let script = r#"git init -q -b main "$1" && cd "$1" && git -c user.name=T -c user.email=t@localhost \
            commit -q --allow-empty -m start && git clone -q --bare . "$1.git" && git remote add origin "$1.git""#;
        let path = folder.to_string_lossy();
        rig.program(Path::new("sh"), &["-c", script, "sh", &path], &[0])?;
        // gh speaks plain HTTP to this one host name.
        fs::create_dir_all(rig.path(".config/gh"))?;
        fs::write(
            rig.path(".config/gh/config.yml"),
            format!("version: \"1\"\ntelemetry: disabled\nhttp_unix_socket: {}\n", socket.display()),
        )?;
        fs::write(rig.path(".config/gh/hosts.yml"), "github.localhost:\n  oauth_token: none\n  user: o\n")?;
        let forge = Forge::start(&socket, rig.path(&format!("{name}.git")))?;
        Ok(Self { rig, forge, task: String::new() })
    }

    fn new(rig: &'a Rig, name: &str) -> Result<Self> {
        let (mut case, folder) = (Self::empty(rig, name)?, rig.path(name));
        let path = folder.to_string_lossy();
        fs::write(rig.path(".tenon/config.json"), json!({"adapter": "fake"}).to_string())?;
        let title = format!("--title={TITLE}");
        let started =
            rig.json(&["task", "start", "G.", "--manual", "--review=leader", &title, "--path", &path], 0)?;
        fs::write(Path::new(started["workspace"][0].as_str().ok_or("no workspace")?).join("made"), "")?;
        let task = started["id"].as_str().ok_or("no task")?.to_owned();
        rig.json(&["task", "complete", &task, "--summary", "It is made."], 0)?;
        rig.json(&["task", "deliver", &task], 0)?;
        case.task = task;
        Ok(case)
    }

    /// In the home.
    fn shell(&self, script: &str) -> Result {
        self.rig.program(Path::new("sh"), &["-ec", &format!("cd; {script}")], &[0]).map(drop)
    }

    fn task(&self, words: &str, code: i32) -> Result<Value> {
        let (words, tenon) = (words.replace("TASK", &self.task), self.rig.tenon.to_string_lossy());
        let start = ["-c", r#"PATH=$HOME/bin:$PATH exec "$@""#, "sh", &tenon, "--json", "task"];
        let all: Vec<_> = start.into_iter().chain(words.split(' ')).collect();
        Ok(serde_json::from_str(&self.rig.program(Path::new("sh"), &all, &[code])?.0)?)
    }

    fn deliver(self) -> Result<String> {
        for _ in 0..2 {
            self.task(&format!("deliver TASK --pr --draft --yes {REPO}"), 0)?;
        }
        let created = Value::from(self.forge.state().created.clone());
        let (pull, head) = (&created[0], format!("tenon/{}", self.task));
        let sent =
            json!([pull["title"], pull["headRefName"], pull["baseRefName"], pull["draft"], created[1]]);
        let is_right = sent == json!([TITLE, head, "main", true, null])
            && pull["body"].to_string().contains("It is made.");
        expect(is_right, "one draft with the task's title and summary", &created)?;
        Ok("one pull request".into())
    }

    fn wait(self) -> Result<String> {
        self.forge.state().required = ["by-protection", "by-ruleset"];
        self.forge.state().is_running = true;
        self.task(&format!("grant issue TASK --action=push,pr,tag --tag=v0.1.0 {REPO}"), 0)?;
        self.task("workflow create TASK --ci-interval=0.05 --ci-timeout=5 --step push pr ci tag", 0)?;
        let error = self.task("workflow run TASK/workflow-1", 1)?["error"].to_string();
        let is_named = ["ci_timeout", "by-protection", "by-ruleset", "ci.yml"].map(|it| error.contains(it));
        expect(is_named == [true; 4], "a wait for all three", error)?;
        let tags = self.forge.state().git(&["tag"])?;
        expect(tags.is_empty(), "no tag", tags)?;
        Ok("no tag".into())
    }

    fn release(self, hangs_up: bool) -> Result<String> {
        self.forge.state().hangs_up = hangs_up;
        self.forge.state().conclusion = "FAILURE";
        // The repository allows only a squash.
        let grant = format!("grant issue TASK --action=push,pr,merge,tag --tag=v0.1.0 {REPO}");
        let refused = self.task(&format!("{grant} --method=merge"), 1)?;
        expect(refused["error"]["code"] == "method_forbidden", "a forbidden method", refused)?;
        self.task(&grant, 0)?;
        self.task("workflow create TASK --ci-interval=0.05 --step push pr ci merge tag", 0)?;
        let stopped = self.task("workflow run TASK/workflow-1", 1)?;
        expect(stopped["error"]["code"] == "ci_failed", "failed checks", &stopped)?;
        self.forge.state().conclusion = "SUCCESS";
        let done = self.task("workflow resume TASK/workflow-1", 0)?;
        let state = self.forge.state();
        let merges = Value::from(state.merges.clone());
        let sent =
            json!([state.created.len(), merges[0]["mergeMethod"], merges[0]["expectedHeadOid"], merges[1]]);
        expect(sent == json!([1, "SQUASH", done["commit"], null]), "one squash of the pinned commit", sent)?;
        let tagged = state.git(&["rev-parse", "v0.1.0^{commit}"])?;
        expect(tagged == state.git(&["rev-parse", "main"])?, "the tag on the merge", tagged)?;
        Ok(format!("checks: {}", done["steps"][2]["note"].as_str().unwrap_or_default()))
    }
}

impl Drop for Case<'_> {
    fn drop(&mut self) {
        let _ = self.rig.json(&["controller", "stop"], 0);
    }
}
