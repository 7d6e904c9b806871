//! Grants and release workflows, against a real bare remote and a stand-in for `gh`.

use std::fs;
use std::ops::Deref;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use rustix::process::Signal;
use serde_json::{Value, json};
use tenon_testkit::{ScriptedModel, Terminal};

use super::{TASK, Team, mcp, text, worker};
use crate::world::{KEY, Running, holds, lacks, wait_until};

const WORKFLOW: &str = "task-1/workflow-1";
pub const REPO: &str = "--repo=forge.example/o/r";
pub const TOKEN: &str = "ghp_0123456789abcdefghijklmnop";
const PROBE: &str = r#"test -e "$FORGE/published""#;
const EFFECTS: [&str; 5] = ["push", "pr", "merge", "tag", "command"];

pub struct Release {
    team: Team,
    pub forge: PathBuf,
    pub model: ScriptedModel,
}

impl Deref for Release {
    type Target = Team;

    fn deref(&self) -> &Team {
        &self.team
    }
}

fn check(name: &str, bucket: &str) -> Value {
    json!({"name": name, "bucket": bucket})
}

impl Release {
    /// A completed and delivered task, whose repository has a remote.
    pub fn new() -> Self {
        let release = Self::with(ScriptedModel::start(worker));
        release.begin(&["--title=--web $(touch x)", "--check", "true"]);
        release.write(release.workspace("main").join("made"), "");
        release.task(&["complete", TASK, "--summary", "It is made."]);
        release.task(&["deliver", TASK]);
        release
    }

    /// The same with no task yet.
    pub fn with(model: ScriptedModel) -> Self {
        let mut team = Team::new();
        let forge = team.home.join("forge");
        let path = format!("{}:{}", forge.display(), team.env["PATH"]);
        let env = [("PATH", path.as_str()), ("FORGE", forge.to_str().unwrap()), ("GH_TOKEN", TOKEN)];
        team.env.extend(env.map(|(name, value)| (name.into(), value.into())));
        team.git("clone -q --bare . ../home/forge/remote.git");
        team.git("remote add origin ../home/forge/remote.git");
        team.git("fetch -q origin");
        let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/it/tasks/gh.sh");
        fs::create_dir_all(forge.join("remote.git/hooks")).unwrap();
        for name in ["gh", "publish", "remote.git/hooks/pre-receive", "remote.git/hooks/post-receive"] {
            symlink(&script, forge.join(name)).unwrap();
        }
        let model = team.serve(model);
        let release = Self { team, forge, model };
        release.put("checks", json!([check("test", "pass"), check("docs", "skipping")]));
        release.put("effects", "");
        release
    }

    /// Whole, since the stand-in may be reading it.
    pub fn put(&self, name: &str, content: impl ToString) {
        fs::rename(self.write(self.forge.join("draft"), content.to_string()), self.forge.join(name)).unwrap();
    }

    pub fn effects(&self) -> Vec<String> {
        self.read(self.forge.join("effects")).lines().map(String::from).collect()
    }

    pub fn remote(&self, name: &str) -> String {
        self.git(&format!("--git-dir ../home/forge/remote.git rev-parse {name}"))
    }

    fn grant(&self, flags: &[&str]) -> String {
        let all = ["--action=push,pr,merge,tag,command", "--tag=v0.*", "--command=publish", "--probe", PROBE];
        text(&self.task(&[&["grant", "issue", TASK, REPO], &all[..], flags].concat())["id"])
    }

    /// A grant of just these flags, which names no step that must come first.
    fn grant_only(&self, flags: &[&str]) {
        self.task(&[&["grant", "issue", TASK, REPO], flags].concat());
    }

    fn plan(&self, steps: &str) -> String {
        let create = ["workflow", "create", TASK, "--ci-interval=0.01", "--step"];
        text(&self.task(&create.into_iter().chain(steps.split(' ')).collect::<Vec<_>>())["id"])
    }

    fn plan_all(&self) {
        self.plan("push pr ci merge tag:v0.2.0 command");
    }

    /// Sets the workflow going, until the stand-in is at this point.
    fn go_until(&self, point: &str) -> Running {
        self.put(&format!("hold-{point}"), "");
        let running = self.start(&["--json", "task", "workflow", "resume", WORKFLOW]);
        self.hold_at(point);
        running
    }

    /// Until the stand-in waits at this point.
    pub fn hold_at(&self, point: &str) {
        self.put(&format!("hold-{point}"), "");
        wait_until(point, || self.forge.join(format!("at-{point}")).exists());
    }

    /// The pull request's description.
    pub fn pull_text(&self) -> String {
        text(&serde_json::from_str::<Value>(&self.read(self.forge.join("fields"))).unwrap()["body"])
    }

    /// Reopens the task, and completes it with one more file.
    fn follow_up(&self, file: &str) {
        self.task(&["reopen", TASK]);
        self.write(self.workspace("main").join(file), "");
        self.task(&["complete", TASK, "--summary", &format!("Added {file}."), "--commit-message", file]);
    }

    pub fn let_go(&self, point: &str) {
        ["hold", "at"]
            .iter()
            .for_each(|kind| fs::remove_file(self.forge.join(format!("{kind}-{point}"))).unwrap());
    }

    /// Goes on with a workflow, which must stop with this code.
    #[track_caller]
    fn stops(&self, workflow: &str, code: &str) -> String {
        let stopped = self.tenon(&["task", "workflow", "resume", workflow]).exits(1).json();
        assert_eq!([&stopped["status"], &stopped["error"]["code"]], ["stopped", code], "{stopped}");
        text(&stopped["error"]["message"])
    }

    #[track_caller]
    fn ends_with_each_effect_once(&self, flags: &[&str]) {
        assert_eq!(self.task(&[&["workflow", "resume", WORKFLOW], flags].concat())["status"], "completed");
        assert_eq!(self.effects(), EFFECTS);
        assert_eq!(self.remote("v0.2.0^{commit}"), self.remote("main"));
    }
}

#[test]
fn a_workflow_takes_the_pinned_commit_through_every_kind_of_step() {
    let release = Release::new();
    release.refused(&["workflow", "create", TASK, "--step", "push"], "no_grant");
    release.grant(&[]);
    release.plan_all();
    let pinned = release.git("rev-parse tenon/task-1");
    release.git("branch -f tenon/task-1 main");
    assert!(release.effects().is_empty());

    let shown = release.text(&["task", "workflow", "run", WORKFLOW]).exits(0).out;
    holds(&shown, &["(completed)", "https://forge.example/o/r/pull/7", "1 passed"]);
    release.ends_with_each_effect_once(&[]);
    assert_eq!(release.remote("tenon/task-1"), pinned);
    let pull = "--web $(touch x)\nIt is made.\n\nThe project's checks pass on this commit.";
    assert_eq!(release.read(release.forge.join("text")), pull);
    let published = release.read(release.forge.join("published"));
    holds(&published, &[&(release.remote("main") + "README.md\nmade\n"), TOKEN]);
    lacks(&(published + &release.git("status --porcelain") + &release.git("tag")), &[KEY, "??", "v0.2.0"]);
    assert_eq!(release.task(&["grant", "list", TASK])["items"][0]["status"], "spent");
    holds(&release.text(&["task", "news"]).out, &["is released by task-1/workflow-1"]);

    // All of it is found to be there, and takes no use.
    release.git("--git-dir ../home/forge/remote.git update-ref -d refs/heads/tenon/task-1");
    release.grant(&[]);
    release.task(&["workflow", "run", &release.plan("push,pr,merge tag:v0.2.0 command")]);
    assert_eq!(
        (release.effects().len(), &release.task(&["grant", "list", TASK])["items"][1]["used"]),
        (5, &json!(0))
    );
    holds(
        &release.text(&["task", "workflow", "list", TASK]).out,
        &["workflow-2", "push pr ci merge tag command"],
    );
}

/// Kills the Controller at each step in turn, while the step's program is held at this side of its effect.
fn kill_at_each_step(side: &str, then: impl Fn(&Release, &str)) {
    let release = Release::new();
    release.grant(&[]);
    release.plan_all();
    for effect in EFFECTS {
        if effect == "merge" {
            let waiting = release.go_until("view");
            release.kill_controller();
            waiting.finish().exits(1);
            release.let_go("view");
        }
        let point = format!("{side}-{effect}");
        let running = release.go_until(&point);
        release.kill_controller();
        assert_eq!(running.finish().exits(1).json()["error"]["code"], "interrupted");
        then(&release, &point);
        release.let_go(&point);
    }
    release.ends_with_each_effect_once(&[]);
    assert_eq!(release.task(&["grant", "list", TASK])["items"][0]["used"], 5);
}

#[test]
fn a_kill_before_each_effect_has_it_retried() {
    kill_at_each_step("before", |release, point| release.put(&format!("fail-{point}"), ""));
}

#[test]
fn a_kill_during_each_effect_has_it_waited_for() {
    kill_at_each_step("before", |release, point| {
        if point == "before-command" {
            release.stops(WORKFLOW, "step_running");
            release.grant_only(&["--action=command", "--command=publish", "--probe", PROBE]);
            release.stops(&release.plan("command"), "step_running");
        }
    });
}

#[test]
fn a_kill_after_each_effect_has_it_confirmed() {
    kill_at_each_step("after", |_, _| {});
}

#[test]
fn a_grant_that_is_spent_revoked_or_expired_stops_the_step_before_its_effect() {
    let release = Release::new();
    release.grant(&["--uses=1"]);
    release.plan_all();
    release.stops(WORKFLOW, "grant_spent");
    release.refused(&["workflow", "run", WORKFLOW], "workflow_stopped");

    // Even between the look and the effect.
    let second = release.grant(&[]);
    release.put("hold-list", "");
    let running = release.start(&["--json", "task", "workflow", "resume", WORKFLOW, "--grant", &second]);
    wait_until("it looks", || release.forge.join("at-list").exists());
    release.task(&["grant", "revoke", &second]);
    release.let_go("list");
    assert_eq!(running.finish().exits(1).json()["error"]["code"], "grant_revoked");

    let third = release.grant(&["--expires=1s"]);
    wait_until("it expires", || release.task(&["grant", "list", TASK])["items"][2]["status"] == "expired");
    let stopped = release.tenon(&["task", "workflow", "resume", WORKFLOW, "--grant", &third]).exits(1).json();
    assert_eq!(
        (&stopped["error"]["code"], release.effects()),
        (&json!("grant_expired"), vec!["push".into()])
    );
    release.ends_with_each_effect_once(&["--grant", &release.grant(&[])]);
}

#[test]
fn a_plan_gets_only_what_the_grant_names() {
    let release = Release::new();
    for flags in [
        "--action=tag",
        "--action=pr",
        "--action=push --uses=0",
        "--action=push --expires=soon",
        "--action=push --branch=-f",
        "--action=push --commit=abc",
        "--action=push --tag=v0.1.0",
    ] {
        release.refused(
            &["grant", "issue", TASK].into_iter().chain(flags.split(' ')).collect::<Vec<_>>(),
            "invalid_input",
        );
    }
    release.refused(&["grant", "issue", TASK, "--action=push", "--remote=other"], "no_remote");
    release.grant(&["--tag=v*", "--tag=v3.0.0", "--action=ci"]);
    for (flags, code) in [
        ("push --branch=main", "grant_insufficient"),
        ("pr --base=other", "grant_insufficient"),
        ("pr merge", "grant_insufficient"),
        ("pr ci merge:squash", "grant_insufficient"),
        ("pr ci merge tag:latest", "grant_insufficient"),
        ("pr ci merge command:id", "grant_insufficient"),
        ("pr ci merge command --probe=id", "grant_insufficient"),
        ("pr ci merge tag:v2.0.0", "major_version"),
        ("tag:v0.1.0", "grant_insufficient"),
        ("pr ci command merge", "grant_insufficient"),
        ("merge", "invalid_input"),
        ("pr push", "invalid_input"),
        ("push:main", "invalid_input"),
        ("command command", "invalid_input"),
    ] {
        release.refused(
            &["workflow", "create", TASK, "--step"].into_iter().chain(flags.split(' ')).collect::<Vec<_>>(),
            code,
        );
    }
    release.stops(&release.plan("push pr ci merge tag:v2.1.0"), "major_version");
    release.grant_only(&["--action=push,tag", "--tag=v*", "--tag=v3.0.0", "--uses=3"]);
    release.task(&["workflow", "run", &release.plan("tag:v3.0.0 tag:v3.1.0")]);

    let push = release.plan("push");
    release.git("remote set-url origin ../elsewhere.git");
    release.stops(&push, "remote_changed");
    release.task(&["reopen", TASK]);
    release.stops(&push, "task_changed");
    release.write(release.workspace("main").join("more"), "");
    release.delivered();
    release.stops(&push, "task_changed");
    holds(
        &release.refused(&["workflow", "create", TASK, "--step", "push"], "grant_insufficient"),
        &["the commit"],
    );
    assert_eq!(release.effects(), ["tag", "tag"]);

    release.git("remote set-url origin https://me:pass-word@forge.example/o/r.git");
    let grant = release.task(&["grant", "issue", TASK, "--action=pr", "--base=main"]);
    assert_eq!(grant["repository"]["forge"], "forge.example/o/r");
    lacks(&release.stored(), &["pass-word"]);
}

#[test]
fn what_fails_has_changed_or_is_unknown_stops_it_and_nothing_follows() {
    let release = Release::new();
    release.grant(&[]);
    release.plan_all();
    release.put("fail-list", "");
    holds(&release.stops(WORKFLOW, "step_failed"), &["refused at list"]);
    lacks(&release.stored(), &[TOKEN]);

    // The pull request is made, though gh fails.
    release.put("fail-after-pr", "");
    release
        .put("checks", json!([check("test", "pending"), check("lint", "fail"), check("lint", "skipping")]));
    holds(&release.stops(WORKFLOW, "ci_failed"), &["lint"]);
    release.put("checks", json!([check("test", "pending"), check("lint", "pass")]));
    let waiting = release.go_until("view");
    release.let_go("view");
    assert_eq!(waiting.signal(Signal::INT).finish().exits(130).json()["status"], "stopped");
    let waiting = release.go_until("view");
    release.task(&["reopen", TASK]);
    release.let_go("view");
    holds(&waiting.finish().exits(1).out, &["The task was reopened"]);
    release.delivered();

    release.put("checks", json!([check("test", "pass")]));
    let (pinned, own) =
        (release.remote("tenon/task-1"), "--git-dir ../home/forge/remote.git update-ref refs");
    release.git(&format!("{own}/heads/tenon/task-1 main"));
    release.stops(WORKFLOW, "head_moved");
    release.git(&format!("{own}/heads/tenon/task-1 {}", pinned.trim()));
    release.git(&format!("{own}/tags/v0.2.0 main"));
    release.stops(WORKFLOW, "tag_exists");
    assert_eq!(release.effects(), ["push", "pr", "merge"]);

    release.grant_only(&["--action=pr,command", "--command=publish", "--probe=exit 2"]);
    release.stops(&release.plan("command"), "unknown_outcome");
    let quick = ["workflow", "create", TASK, "--step", "pr", "ci", "--ci-timeout=0.05", "--ci-interval=0.01"];
    for checks in [json!([]), json!([check("test", "skipping")])] {
        release.put("checks", checks);
        holds(&release.stops(&text(&release.task(&quick)["id"]), "ci_timeout"), &["No check has appeared"]);
    }
    assert_eq!(release.effects().len(), 3);
}

#[test]
fn one_green_check_is_no_pass_while_others_are_required_or_a_run_is_unfinished() {
    let release = Release::new();
    release.grant_only(&["--action=push,pr,tag", "--tag=v0.*", "--uses=9"]);
    let plan = ["--ci-timeout=0.01", "--ci-interval=0.01", "--step", "push", "pr", "ci", "tag:v0.2.0"];
    release.task(&[&["workflow", "create", TASK], &plan[..]].concat());
    let run = |id: u32, file: &str, conclusion: Option<&str>| {
        let path = format!("o/r/.github/workflows/{file}@main");
        json!({"workflow_runs": [{"id": id, "path": path, "event": "push", "conclusion": conclusion}]})
    };
    let protected = json!({"enforcement_level": "non_admins", "contexts": ["cla", "test"]});
    let rules = json!([
        [{"type": "deletion"}, {"type": "pull_request", "parameters": {"required_approving_review_count": 1}}],
        [{"type": "required_status_checks", "parameters": {"required_status_checks": [{"context": "lint"}]}}],
        [{"type": "workflows", "parameters": {"workflows": [{"path": ".github/workflows/audit.yml"}]}}],
    ]);
    release.put("checks", json!([check("cla", "pass")]));
    release.put("branch", json!([{"protection": {"required_status_checks": protected}}]));
    release.put("rules", rules);
    release.put("runs", json!([run(1, "ci.yml", None), run(2, "docs.yml", Some("action_required"))]));
    let awaited = release.stops(WORKFLOW, "ci_timeout");
    holds(&awaited, &["test (required", "lint (required", "audit.yml (required", "ci.yml", "needs approval"]);
    lacks(&awaited, &["cla"]);

    release.put("checks", json!([check("cla", "pass"), check("test", "pass"), check("lint", "skipping")]));
    release.put("runs", json!([run(1, "ci.yml", None), run(3, "audit.yml", Some("success"))]));
    assert!(release.stops(WORKFLOW, "ci_timeout").ends_with(": o/r/.github/workflows/ci.yml@main"));
    release.put("runs", json!([run(1, "ci.yml", Some("startup_failure"))]));
    holds(&release.stops(WORKFLOW, "ci_failed"), &["ci.yml"]);

    let patient = release.plan("push pr ci tag:v0.2.0");
    release.put("runs", "gh: Resource not accessible by personal access token (HTTP 403)");
    holds(&release.stops(&patient, "step_failed"), &["actions/runs", "not accessible"]);
    assert_eq!(release.effects(), ["push", "pr"]);

    release.put("runs", json!([run(4, "ci.yml", Some("success")), run(1, "ci.yml", Some("failure"))]));
    release.put("rules", "gh: Upgrade to GitHub Pro or make this repository public. (HTTP 403)");
    assert_eq!(release.task(&["workflow", "resume", &patient])["status"], "completed");
    assert_eq!(release.effects(), ["push", "pr", "tag"]);
}

#[test]
fn deliver_pr_shows_its_plan_asks_once_and_grants_just_that() {
    let release = Release::new();
    let deliver = ["task", "deliver", TASK, "--pr", REPO];
    assert_eq!(release.tenon(&deliver).exits(2).error()["code"], "confirmation_required");
    let plan = release.text(&[&deliver[..], &["--dry-run"]].concat()).exits(0).out;
    holds(&plan, &["as the branch tenon/task-1", "into main", "It is made."]);
    lacks(&plan, &["from before the task"]);
    for flag in ["--base=no such..", "--branch=main"] {
        assert_eq!(
            release.tenon(&[&deliver[..], &[flag, "--yes"]].concat()).error()["code"],
            "invalid_input"
        );
    }
    release.put("fail-list", "");
    let failed = release.tenon(&[&deliver[..], &["--yes"]].concat()).exits(1).error();
    holds(&failed, &["Nothing was pushed"]);
    lacks(&failed.to_string(), &[TOKEN]);
    release.git("update-ref -d refs/remotes/origin/main");
    for (answer, code) in [("n\r", 1), ("y\r", 0)] {
        assert_eq!(release.task(&["grant", "list", TASK])["items"], json!([]));
        let mut terminal = Terminal::run(&release.command(&deliver), 140, 40);
        holds(&terminal.shows("Go ahead?"), &["into main", "from before the task"]);
        terminal.press(answer);
        terminal.exits(code);
    }
    let grant = &release.task(&["grant", "list", TASK])["items"][0];
    assert_eq!(
        json!([grant["actions"], grant["status"], grant["allowed"]["branch"]]),
        json!([["push", "pr"], "spent", ["tenon/task-1"]])
    );
    holds(&release.show()["next"], &["pull/7"]);
    assert_eq!(release.ok(&[&deliver[..], &["--yes"]].concat())["pullRequest"]["number"], 7);
    assert_eq!(release.task(&["grant", "list", TASK])["items"][1]["status"], "revoked");
    holds(&release.text(&[&deliver[..], &["--dry-run"]].concat()).out, &["pull/7, which is open"]);
    assert_eq!(release.effects(), ["push", "pr"]);
}

#[test]
fn gh_gets_no_provider_key_and_quotes_none_in_a_preview_or_a_step() {
    const NEWER_KEY: &str = "sk-that-the-task-has-never-seen";
    let mut release = Release::new();
    release.grant(&[]);
    release.plan_all();
    release.team.env.insert("TEST_API_KEY".into(), NEWER_KEY.into());
    release.put("words", format!("{KEY} {NEWER_KEY}"));
    for command in [&["task", "workflow", "preview", TASK, REPO][..], &["task", "workflow", "run", WORKFLOW]]
    {
        release.put("env", "");
        release.put("fail-list", "");
        let said = release.tenon(command).exits(1).json().to_string();
        holds(&said, &["refused at list", "[masked:TEST_API_KEY]"]);
        lacks(&said, &[KEY, NEWER_KEY, TOKEN]);
        let env = release.read(release.forge.join("env"));
        holds(&env, &[TOKEN]);
        lacks(&env, &[NEWER_KEY]);
    }
}

#[test]
fn no_agent_issues_a_grant_but_a_client_can_work_under_one() {
    let release = Release::new();
    assert!(
        tenon_ops::specs()
            .filter(|it| it.path.contains(" grant ") || it.path.contains(" workflow "))
            .all(|it| it.roles.is_empty())
    );
    let rpc = &mut mcp::connect(&mut release.command(&["mcp", "serve", "--allow-network", "--no-sandbox"]));
    rpc.refused(
        "tools/call",
        json!({"name": "grant_issue", "arguments": {"task": TASK, "action": ["push"]}}),
        -32602,
    );
    holds(&mcp::refused(rpc, "task_deliver", json!({"task": TASK, "pr": true})), &["unknown field"]);
    holds(&mcp::refused(rpc, "task_deliver", json!({"task": TASK, "branch": "live"})), &["Only the user"]);
    holds(&mcp::refused(rpc, "workflow_create", json!({"task": TASK, "step": ["push"]})), &["no_grant"]);
    release.task(&["grant", "issue", TASK, "--action", "push"]);
    holds(
        &mcp::refused(rpc, "workflow_create", json!({"task": TASK, "step": ["tag:v0.1"]})),
        &["the action tag"],
    );
    mcp::call(rpc, "workflow_create", json!({"task": TASK, "step": ["push"]}));
    mcp::call(rpc, "workflow_run", json!({"id": WORKFLOW}));
    assert_eq!(
        mcp::call(rpc, "workflow_status", json!({"id": WORKFLOW, "wait": true}))["status"],
        "completed"
    );
    assert_eq!(release.effects(), ["push"]);
}

#[test]
fn a_grant_is_for_one_step_of_each_kind_unless_it_has_a_number_of_uses() {
    let release = Release::new();
    release.grant_only(&["--action=push,tag,command", "--tag=v0.*", "--command=publish", "--probe=false"]);
    release.task(&["workflow", "run", &release.plan("command")]);
    release.stops(&release.plan("command"), "grant_spent");
    release.stops(&release.plan("tag:v0.1.0 tag:v0.2.0"), "grant_spent");
    assert_eq!(release.effects(), ["command", "tag"]);
}

#[test]
fn a_controller_stops_without_waiting_for_a_step_which_then_counts_once() {
    let release = Release::new();
    release.grant(&[]);
    release.plan_all();
    let running = release.go_until("before-command");
    release.ok(&["controller", "stop"]);
    running.finish().exits(1);
    release.stops(WORKFLOW, "step_running");
    release.let_go("before-command");
    release.ends_with_each_effect_once(&[]);
}

#[test]
fn the_text_covers_each_follow_up_and_keeps_what_people_wrote() {
    let release = Release::new();
    let deliver = || release.task(&["deliver", TASK, "--pr", "--yes", REPO]);
    let facts = "The project's checks pass on this commit.";
    release.follow_up("one");
    deliver();
    assert_eq!(release.pull_text(), format!("It is made.\n\nFollow-up: Added one.\n\n{facts}"));

    let around = format!("Closes #3\n\n{}\n\nMine", release.pull_text());
    release.put("fields", json!({"title": "Theirs", "body": around.replace('\n', "\r\n")}));
    release.follow_up("two");
    // The edit is made, though gh fails.
    release.put("fail-after-edit", "");
    deliver();
    assert_eq!(release.pull_text(), around.replace("one.", "one.\n\nFollow-up: Added two."));

    release.put("fields", json!({"title": "Theirs", "body": "All rewritten."}));
    deliver();
    release.task(&["update", TASK, "--title", "Newer"]);
    release.follow_up("three");
    deliver();
    assert_eq!(release.pull_text(), "All rewritten.\n\nFollow-up: Added three.");
    holds(&release.read(release.forge.join("fields")), &["Theirs"]);
    assert_eq!(release.effects(), ["push", "pr", "push", "edit", "push", "edit"]);
}

#[test]
fn a_squashed_pull_request_has_one_commit_which_is_not_rewritten_later() {
    let release = Release::new();
    let squash = ["deliver", TASK, "--squash", "--pr", "--yes", REPO];
    release.follow_up("one");
    release.task(&squash);
    let pushed = release.remote("tenon/task-1");
    assert_eq!(release.subjects(&format!("main..{}", pushed.trim())), ["--web $(touch x)"]);
    assert_eq!(release.branch_files(), ["README.md", "made", "one"]);
    holds(&release.pull_text(), &["It is made.", "Added one."]);
    release.follow_up("two");
    release.refused(&squash, "already_pushed");
    assert_eq!((release.remote("tenon/task-1"), release.effects().len()), (pushed, 2));
}

#[test]
fn the_merge_method_is_one_that_the_repository_allows() {
    let release = Release::new();
    let allow = |merge: bool, squash: bool, usual: &str| {
        let settings = json!({
            "mergeCommitAllowed": merge, "squashMergeAllowed": squash, "rebaseMergeAllowed": true,
            "viewerDefaultMergeMethod": usual,
        });
        release.put("settings", settings);
    };
    let grant = ["grant", "issue", TASK, REPO, "--action=push,pr,merge"];
    let usual = || release.task(&grant)["allowed"]["method"].clone();
    allow(true, true, "REBASE");
    assert_eq!(usual(), json!(["rebase"]));
    let only = json!({"allowed_merge_methods": ["merge", "squash"]});
    release.put(
        "rules",
        json!([[{"type": "pull_request", "parameters": only}, {"type": "required_linear_history"}]]),
    );
    assert_eq!(usual(), json!(["squash"]));
    release.put("rules", "[[]]");
    allow(false, true, "MERGE");
    holds(&release.refused(&[&grant[..], &["--method=merge"]].concat(), "method_forbidden"), &["squash"]);
    let workflow = release.plan("push pr merge");
    allow(true, false, "MERGE");
    holds(&release.stops(&workflow, "method_forbidden"), &["the method squash"]);
    assert!(release.effects().is_empty());
}

#[test]
fn an_ssh_alias_stands_for_its_host() {
    let release = Release::new();
    let ssh = "#!/bin/sh\ncase $1$2 in -Gwork) echo 'hostname forge.example' ;; -Gport) echo 'hostname SSH.github.com' ;; *) exit 255 ;; esac";
    let ssh = release.write(release.forge.join("ssh"), ssh);
    fs::set_permissions(ssh, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    for (url, host) in [
        ("git@work:o/r.git", "forge.example"),
        ("ssh://git@port:443/o/r", "github.com"),
        ("git@ssh.forge.example:o/r", "ssh.forge.example"),
        ("https://work/o/r", "work"),
    ] {
        release.git(&format!("remote set-url origin {url}"));
        let grant = release.task(&["grant", "issue", TASK, "--action=pr", "--base=main"]);
        assert_eq!(grant["repository"]["forge"], format!("{host}/o/r"));
    }
}
