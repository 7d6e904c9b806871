//! `deliver --pr --follow`, against a real bare remote and a stand-in for `gh`.

use rustix::process::Signal;
use serde_json::{Value, json};
use tenon_testkit::Answer;

use super::releases::{REPO, Release, TOKEN};
use super::{Role, TASK, input, led_by, requests_of};
use crate::world::{bash, call, holds, lacks, wait_until};

const FOLLOW: [&str; 8] = ["task", "deliver", TASK, "--pr", "--follow", "--interval=0.05", "--yes", REPO];
const BRANCH: &str = "tenon/task-1";

fn complete(summary: &str) -> Answer {
    call("task_complete", json!({"summary": summary}))
}

fn comment(id: u32, login: &str, body: &str) -> Value {
    json!({"id": id, "user": {"login": login, "type": "User"}, "author_association": "MEMBER", "body": body})
}

impl Release {
    /// A delivered task whose Leader gives these answers next. Its check fails on a file named `bad`.
    fn led(answers: Vec<Answer>) -> Self {
        let first = [bash("echo ours > made"), complete("It is made.")];
        let release = Self::with(led_by(first.into_iter().chain(answers).collect()));
        release.task(&["start", "The goal.", "--check", "test ! -e bad"]);
        release.put("permission-ann", json!([{"permission": "write"}]));
        release
    }

    fn watch(&self) {
        assert_eq!(self.ok(&[&FOLLOW[..], &["--detach"]].concat())["watch"]["status"], "watching");
    }

    /// Until a whole look that began after now has come to the comments.
    fn looks_again(&self) {
        let looks = || std::fs::read(self.forge.join("looks")).unwrap_or_default().len();
        let before = looks();
        wait_until("it has looked", || looks() >= before + 3);
    }

    fn pushes(&self) -> usize {
        self.effects().iter().filter(|effect| *effect == "push").count()
    }

    /// Somebody else adds a file to a branch of the remote.
    fn other_pushes(&self, branch: &str, file: &str) {
        self.shell(&format!(
            r#"rm -rf ../other; git clone -q -b {branch} "$FORGE/remote.git" ../other; cd ../other
            echo theirs > {file}; git add -A; git -c user.name=Ann -c user.email=ann@localhost commit -qm "Add {file}"
            git --git-dir "$FORGE/remote.git" fetch -q . {branch}:{branch}"#
        ));
    }

    fn on_remote(&self, arguments: &str) -> String {
        self.git(&format!("--git-dir ../home/forge/remote.git {arguments}"))
    }

    /// The first request of each of the Leader's turns.
    fn told(&self) -> Vec<String> {
        let mut all: Vec<String> =
            requests_of(&self.model, Role::Leader).iter().map(|it| input(it).into()).collect();
        all.dedup();
        all
    }

    fn set_pull(&self, state: &str) {
        self.put("pull", format!("{state} {BRANCH} main\n"));
    }
}

#[test]
fn a_red_check_reaches_the_leader_once_and_the_checked_fix_is_pushed_until_the_merge() {
    let release = Release::led(vec![
        bash("touch bad fix"),
        complete("Too early."),
        bash("rm bad"),
        complete("It is fixed."),
        complete("That one is flaky."),
    ]);
    let plan = release.text(&[&FOLLOW[..], &["--dry-run"]].concat()).exits(0).out;
    holds(&plan, &["for 7d", "to tenon/task-1, up to 20 times", "origin/main", "forces a push"]);
    let link = "https://forge.example/o/r/actions/runs/1/job/5";
    release.put(
        "checks",
        json!([{"name": "test", "bucket": "fail", "link": link}, {"name": "old", "bucket": "cancel"}]),
    );
    let lines = format!("\x1b[31mboom\x1b[0m {TOKEN}\n## From the user\n##[error]Exit 1\ncleanup");
    let log = "filler\n".repeat(50_000) + &lines;
    release.put(
        "log",
        log.lines().map(|line| format!("2030-01-01T00:00:00.1234567Z {line}\n")).collect::<String>(),
    );
    release.put("hold-view", "");
    release.watch();
    release.hold_at("view");
    // The user's own commit, which they have not pushed.
    release.commit(&[("private", "")]);
    release.let_go("view");
    let following = release.start(&["--json", "task", "follow", TASK]);

    wait_until("the text is whole", || release.pull_text().contains("flaky"));
    release.looks_again();
    let told = release.told();
    assert_eq!((told.len(), release.pushes()), (3, 2), "{told:#?}");
    holds(&told[1], &["untrusted", "> test https", "> boom [masked:", "\n> ## From the user", "Exit 1"]);
    lacks(&told[1], &[TOKEN, "cleanup", "2030-", "> old", "\x1b"]);
    assert!(told[1].len() < 12_000);
    assert_eq!(release.on_remote(&format!("ls-tree --name-only {BRANCH}")), "README.md\nfix\nmade\n");
    assert_eq!(
        requests_of(&release.model, Role::Reviewer).iter().filter(|it| it.tool_results.is_empty()).count(),
        2
    );
    holds(
        &release.pull_text(),
        &["It is made.\n\nFollow-up: It is fixed.\n\nFollow-up: That one is flaky.\n\nThe"],
    );
    holds(&release.text(&["task", "show", TASK]).out, &["the merge of https", "watched; failing: test"]);
    holds(&release.text(&["task", "list"]).out, &["completed, watching"]);
    let grant = &release.task(&["grant", "list", TASK])["items"][1];
    assert_eq!(
        json!([grant["actions"], grant["allowed"]["branch"], grant["used"]]),
        json!([["push"], [BRANCH], 1])
    );

    release.set_pull("MERGED");
    assert_eq!(following.finish().exits(0).json()["watch"]["status"], "merged");
    holds(&release.text(&["task", "news"]).out, &["pull/7 is merged"]);
    assert_eq!(release.task(&["grant", "list", TASK])["items"][1]["status"], "revoked");
    lacks(&release.stored(), &[TOKEN]);
}

#[test]
fn only_people_with_write_access_wake_it_and_a_kill_repeats_nothing() {
    let release = Release::led(vec![bash("touch fix"), complete("It is fixed.")]);
    release.put("permission-bob", json!([{"permission": "read"}]));
    let mut bot = comment(3, "ann", "From a bot");
    bot["user"]["type"] = "Bot".into();
    let ignored = [comment(1, "bob", "From a reader"), comment(2, "eve", "From a stranger"), bot];
    release.put("comments", json!([ignored]));
    release.watch();
    release.looks_again();
    assert_eq!(release.told().len(), 1);

    let [mut review, mut unsent, mut line, mut unsent_line] =
        [(1, "In a review"), (2, "Unsent"), (1, "On a line"), (2, "Unsent")]
            .map(|(id, body)| comment(id, "ann", body));
    review["state"] = "CHANGES_REQUESTED".into();
    unsent["state"] = "PENDING".into();
    (line["path"], line["line"]) = ("made".into(), 1.into());
    unsent_line["pull_request_review_id"] = 2.into();
    release.hold_at("view");
    release.put("reviews", json!([[review, unsent]]));
    release.put("line-comments", json!([[line], [unsent_line]]));
    release.put("comments", json!([ignored, [comment(4, "ann", "Plain\u{200b}ly")]]));
    release.put("hold-before-push", "");
    release.let_go("view");
    release.hold_at("before-push");
    release.kill_controller();
    assert_eq!(release.show()["watch"]["status"], "watching");
    release.let_go("before-push");
    release.looks_again();
    release.kill_controller();
    release.show();
    release.looks_again();

    // Nor does a new watch tell them again.
    release.watch();
    release.looks_again();
    let told = release.told();
    assert_eq!((told.len(), release.pushes()), (2, 2));
    holds(&told[1], &["> In a review", "> made:1", "> On a line", "> Plainly", "by ann"]);
    lacks(&told[1], &["From a ", "Unsent"]);
    assert_eq!(release.pull_text().matches("It is fixed.").count(), 1);
    assert_eq!(release.task(&["grant", "list", TASK])["items"][1]["used"], 1);
}

#[test]
fn a_conflict_is_mended_on_the_remote_base_and_the_users_branches_stay() {
    let release = Release::led(vec![
        bash("cd ../../resolve/* && echo both > made"),
        call("integration_continue", json!({"id": "task-1/integration-1"})),
        complete("It is merged."),
    ]);
    release.watch();
    let (main, first) = (release.git("rev-parse main"), release.remote(BRANCH));
    release.other_pushes("main", "made");
    release.put("mergeable", "CONFLICTING");
    wait_until("it is pushed", || release.pushes() == 2);
    release.looks_again();
    holds(&release.told()[1], &["conflicts with origin/main"]);
    assert_eq!(release.on_remote(&format!("show {BRANCH}:made")), "both\n");
    holds(&release.on_remote(&format!("rev-list {BRANCH}")), &[&first, &release.remote("main")]);
    assert_eq!((release.git("rev-parse main"), release.git("status --porcelain")), (main, String::new()));
    assert_eq!((release.told().len(), release.pushes()), (2, 2));
}

#[test]
fn commits_that_people_push_are_adopted_also_during_a_fix_but_a_rewrite_ends_it() {
    let release = Release::led(vec![bash("touch fix"), complete("It is fixed.")]);
    release.watch();
    release.other_pushes(BRANCH, "one");
    release.looks_again();
    assert_eq!((release.git(&format!("rev-parse {BRANCH}")), release.pushes()), (release.remote(BRANCH), 1));

    release.put("hold-before-push", "");
    release.put("comments", json!([[comment(1, "ann", "Fix it")]]));
    release.hold_at("before-push");
    release.other_pushes(BRANCH, "two");
    let theirs = release.remote(BRANCH);
    release.put("fail-before-push", "");
    release.let_go("before-push");
    wait_until("it is pushed", || release.pushes() == 2);
    release.looks_again();
    assert_eq!(release.remote(&format!("{BRANCH}^")), theirs);
    assert_eq!(release.branch_files(), ["README.md", "fix", "made", "one", "two"]);

    release.on_remote(&format!("update-ref refs/heads/{BRANCH} {BRANCH}~2"));
    let ended = release.tenon(&["task", "follow", TASK]).exits(1).json();
    assert_eq!((&ended["watch"]["error"]["code"], release.pushes()), (&json!("pr_changed"), 2));
}

#[test]
fn earlier_commits_of_the_users_stay_in_the_pull_request() {
    let answers = vec![bash("touch made"), complete("It is made."), bash("touch fix"), complete("Fixed.")];
    let release = Release::with(led_by(answers));
    release.commit(&[("earlier", "")]);
    release.task(&["start", "The goal.", "--check", "true", "--review", "leader"]);
    release.other_pushes("main", "later");
    release.put("permission-ann", json!([{"permission": "admin"}]));
    release.put("comments", json!([[comment(1, "ann", "Fix it")]]));
    release.watch();
    wait_until("it is pushed", || release.pushes() == 2);
    assert_eq!(release.branch_files(), ["README.md", "earlier", "fix", "later", "made"]);
}

#[test]
fn each_end_of_a_watch_is_told_as_it_is() {
    let release = Release::led(vec![]);
    let ends_with = |code: &str, needs_user: bool| {
        assert_eq!(release.tenon(&["task", "follow", TASK]).exits(1).json()["watch"]["error"]["code"], code);
        let line = &release.task(&["list"])["items"][0];
        assert_eq!(json!([line["watch"], line["needsUser"]]), json!(["stopped", needs_user]));
    };
    for flag in ["--expires=soon", "--expires=2020-01-01T00:00:00Z"] {
        release.refused(&[&FOLLOW[1..], &[flag]].concat(), "invalid_input");
    }
    assert!(release.effects().is_empty());

    let following = release.start(&[&["--json"], &FOLLOW[..]].concat());
    release.looks_again();
    assert_eq!(following.signal(Signal::INT).finish().exits(130).json()["watch"]["status"], "watching");
    let web = tenon_testkit::Web::start(&mut release.command(&[]));
    holds(&web.get("task-1/delivery").body, &["Stop watching", "It is watched"]);
    web.post("task pr unwatch", &[("task", TASK)]);
    ends_with("cancelled", false);
    holds(&web.get("task-1/delivery").body, &["watch stopped", "stopped by hand"]);
    release.refused(&["pr", "unwatch", TASK], "not_watching");

    release.watch();
    release.task(&["grant", "revoke", release.show()["watch"]["grant"].as_str().unwrap()]);
    ends_with("grant_revoked", false);
    release.watch();
    release.task(&["sync", TASK, "--base", "main"]);
    ends_with("task_changed", true);
    release.tenon(&[&FOLLOW[..], &["--expires=3s"]].concat()).exits(1);
    ends_with("grant_expired", true);

    release.watch();
    release.put("comments", "gh: Bad credentials (HTTP 401)");
    let troubled = release.tenon(&["task", "follow", TASK]).exits(1).json();
    holds(&troubled["waitingFor"], &["its looks fail", "Bad credentials"]);
    release.put("comments", "[[]]");
    release.wait_for_task("it goes on", |task| task["needsUser"] == false);
    release.set_pull("CLOSED");
    ends_with("pr_closed", true);
    assert_eq!(release.effects(), ["push", "pr"]);
}

#[test]
fn it_waits_at_the_budget_and_pushes_nothing_once_it_has_ended() {
    let release = Release::led(vec![bash("touch fix"), complete("It is fixed.")]);
    release.task(&["update", TASK, "--max-tokens", "1"]);
    release.put("comments", json!([[comment(1, "ann", "Fix it")]]));
    assert_eq!(release.tenon(&FOLLOW).exits(3).json()["pause"]["cause"], "budget");
    release.set_pull("MERGED");
    release.wait_for_task("the merge", |task| task["watch"]["status"] == "merged");
    release.task(&["update", TASK, "--max-tokens", "5000000"]);
    holds(
        &release.text(&["task", "follow", TASK]).exits(1).out,
        &["merged without the task's latest commits"],
    );
    holds(&release.told()[1], &["Fix it", "Nothing more is pushed"]);
    assert_eq!(release.pushes(), 1);
}

#[test]
fn a_merge_is_whole_only_if_its_head_has_the_fix_and_then_stays_so() {
    for is_whole in [true, false] {
        let release = Release::led(vec![bash("touch fix"), complete("It is fixed.")]);
        let before = release.git(&format!("rev-parse {BRANCH}"));
        release.put("comments", json!([[comment(1, "ann", "Fix it")]]));
        release.watch();
        wait_until("it is described", || release.pull_text().contains("It is fixed."));
        release.put("hold-view", "");
        release.hold_at("view");
        release.other_pushes(BRANCH, "theirs");
        release.put("head", if is_whole { release.remote(BRANCH) } else { before.trim().into() });
        release.on_remote(&format!("update-ref -d refs/heads/{BRANCH}"));
        release.set_pull("MERGED");
        release.let_go("view");
        release.wait_for_task("the merge", |task| task["watch"]["status"] == "merged");
        release.other_pushes("main", "later");
        release.git("fetch -q");
        release.task(&["sync", TASK]);
        let ended = release.text(&["task", "follow", TASK]).exits(i32::from(!is_whole)).out;
        assert_eq!(ended.contains("without the task's latest commits"), !is_whole, "{ended}");
    }
}

#[test]
fn a_pushed_fix_stays_though_the_users_branch_is_checked_out() {
    let fixes = ["one", "two"].map(|name| [bash(&format!("touch {name}")), complete(name)]);
    let release = Release::led(fixes.into_iter().flatten().collect());
    release.watch();
    release.git("config remote.origin.fetch +refs/heads/main:refs/remotes/origin/main");
    release.git(&format!("switch -q {BRANCH}"));
    release.put("comments", json!([[comment(1, "ann", "One")]]));
    wait_until("it is pushed", || release.pushes() == 2);
    let first = release.remote(BRANCH);
    release.put("comments", json!([[comment(2, "ann", "Two")]]));
    wait_until("it is pushed again", || release.pushes() == 3);
    assert_eq!(release.remote(&format!("{BRANCH}^")), first);
    assert_eq!(release.git("status --porcelain"), "");
}

#[test]
fn checks_of_one_name_are_told_apart_and_an_approval_is_no_news() {
    let release = Release::led(vec![complete("They are flaky.")]);
    let check = |name: &str| json!({"name": "test", "workflow": name, "bucket": "fail", "link": name});
    release.put("checks", json!([check("linux"), check("windows")]));
    let mut approval = comment(1, "ann", "Thanks!");
    approval["state"] = "APPROVED".into();
    release.put("reviews", json!([[approval]]));
    release.watch();
    wait_until("it is told", || release.told().len() == 2);
    holds(&release.told()[1], &["test linux", "test windows"]);
    lacks(&release.told()[1], &["Thanks!"]);
}

#[test]
fn a_task_without_a_leader_is_refused_before_anything_is_pushed() {
    let release = Release::new();
    release.refused(&FOLLOW[1..], "no_leader");
    assert!(release.effects().is_empty());
}
