//! What a workspace holds, and what a commit takes of it.

use serde_json::{Value, json};
use tenon_testkit::{Answer, ScriptedModel};
use tenon_types::Digest;

use super::{Role, TASK, Team, input, led_by, requests_of, text, worker};
use crate::world::{bash, call, holds, lacks, wait_until};

fn pointer(content: &str) -> String {
    let oid = Digest::of(content);
    format!("version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize {}\n", content.len())
}

/// Its path in an LFS storage folder.
pub fn object(content: &str) -> String {
    let oid = Digest::of(content).to_string();
    format!("lfs/objects/{}/{}/{oid}", &oid[..2], &oid[2..4])
}

/// `data.bin` is in LFS, and so is `absent.bin`, whose content was never fetched.
pub fn with_lfs() -> (Team, ScriptedModel) {
    let team = Team::new();
    let model = team.serve(ScriptedModel::start(worker));
    team.commit(&[
        (".gitattributes", "*.bin filter=lfs diff=lfs merge=lfs -text\n"),
        ("data.bin", &pointer("old\n")),
        ("absent.bin", &pointer("absent\n")),
    ]);
    team.write(format!(".git/{}", object("old\n")), "old\n");
    team.git("config filter.lfs.required false");
    (team, model)
}

pub fn left_out(files: &Value) -> Vec<String> {
    files
        .as_array()
        .unwrap()
        .iter()
        .map(|it| format!("{}: {}", text(&it["path"]), text(&it["reason"])))
        .collect()
}

/// The content that the ref of each left-out file has for it.
pub fn kept(team: &Team) -> Vec<String> {
    let files = || team.show()["projects"][0]["leftOut"].as_array().unwrap().clone();
    wait_until("the workspaces are gone", || files().iter().all(|file| file["keptAs"].is_string()));
    let show =
        |it: &Value| team.own_git(&["show", &format!("{}:{}", text(&it["keptAs"]), text(&it["path"]))]);
    files().iter().map(show).collect()
}

#[test]
fn lfs_files_have_their_content_and_new_content_is_delivered_as_lfs() {
    let (team, _model) = with_lfs();
    team.begin(&["--check", "grep -qx -e old -e new data.bin && grep -q sha256 absent.bin"]);
    let item = team.worked("cp data.bin 'a copy'; echo new > data.bin; seq 40000 > large.bin; : > empty.bin");
    team.task(&["work", "accept", &item]);
    let large: String = (1..=40000).map(|number| format!("{number}\n")).collect();
    assert!(team.read(team.workspace("main").join("large.bin")) == large);
    team.delivered();
    for (path, content) in [("data.bin", "new\n"), ("large.bin", &large)] {
        assert_eq!(team.git(&format!("show tenon/task-1:{path}")), pointer(content));
        assert!(team.read(format!(".git/{}", object(content))) == content);
    }
    assert_eq!(team.git("diff --name-only HEAD tenon/task-1"), "a copy\ndata.bin\nempty.bin\nlarge.bin\n");
    assert_eq!(team.git("show tenon/task-1:empty.bin"), "");
    assert_eq!(team.own_git(&["show", "task-1/main:a copy"]), "old\n");
    assert_eq!(team.show()["projects"][0]["leftOut"], json!([]));
}

#[test]
fn a_reviewer_and_a_diff_get_the_sizes_of_an_lfs_file_and_its_workspace_the_content() {
    let (team, _model) = with_lfs();
    team.begin(&[]);
    team.accepted("echo newer-$((6*7)) > data.bin; echo 1 > new.bin");
    let diff = text(&team.task(&["diff", TASK])["text"]);
    holds(&diff, &["@@ LFS file of 9 bytes, was 4\n", "@@ LFS file of 2 bytes\n"]);
    team.write("../patch", diff);
    team.git("apply --cached --check ../patch");

    let verdict = call("review_verdict", json!({"verdict": "approve", "findings": "None."}));
    let model = team.serve(ScriptedModel::play(vec![bash("cat data.bin"), verdict]));
    team.wait(&text(&team.task(&["review", "request", TASK])["run"]));
    let request = &model.requests()[1];
    holds(input(request), &["data.bin (LFS file of 9 bytes, was 4)", "new.bin (LFS file of 2 bytes, new)"]);
    lacks(input(request), &["sha256"]);
    holds(&request.tool_results[0], &["newer-42"]);
}

#[test]
fn a_user_without_lfs_gets_no_new_pointer() {
    let (team, _model) = with_lfs();
    team.git("config --unset filter.lfs.required");
    team.begin(&[]);
    let accepted = team.task(&["work", "accept", &team.worked("touch one; echo new > new.bin")]);
    assert_eq!(left_out(&accepted["leftOut"]), ["new.bin: needs a Git filter that Tenon does not run"]);
}

#[test]
fn two_changes_to_one_lfs_file_conflict_until_one_is_chosen() {
    let (team, _model) = with_lfs();
    team.begin(&[]);
    let items = ["one", "two"].map(|word| team.worked(&format!("echo {word} > data.bin")));
    team.task(&["work", "accept", &items[0]]);
    team.refused(&["work", "accept", &items[1]], "integration_conflict");
    let go_on = ["integration", "continue", "task-1/integration-2"];
    team.refused(&go_on, "integration_conflict");
    team.write(team.workspace("resolve").join("data.bin"), "both\n");
    team.task(&go_on);
    assert_eq!(team.read(team.workspace("main").join("data.bin")), "both\n");
}

#[test]
fn the_users_lfs_program_never_runs_on_a_workspace_and_an_extension_is_not_bypassed() {
    let (mut team, _model) = with_lfs();
    let log = team.home.join("ran");
    let script = format!("#!/bin/sh\npwd >> '{}'\nexit 1\n", log.display());
    team.before_git("");
    let program = team.write(team.home.join("bin/git-lfs"), script);
    std::fs::set_permissions(program, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    team.git("config filter.lfs.smudge git-lfs");
    team.begin(&[]);
    team.task(&["work", "accept", &team.worked("echo new > data.bin")]);
    assert_eq!(team.own_git(&["show", "task-1/main:data.bin"]), pointer("new\n"));

    team.git("config lfs.extension.crypt.clean encrypt");
    let second = team.begin(&[]);
    team.write(format!("{}/data.bin", text(&second["workspace"][0])), "plain\n");
    let done = team.task(&["complete", "task-2"]);
    assert_eq!(
        left_out(&done["projects"][0]["leftOut"]),
        ["data.bin: needs a Git filter that Tenon does not run"]
    );
    assert!(!log.exists());
}

#[test]
fn where_gits_data_is_read_only_lfs_gets_a_folder_to_write_to() {
    let team = Team::new();
    let command = "touch \"$(git config lfs.storage)/x\" && git init -q $TMPDIR/other && \
        ! git -C $TMPDIR/other config lfs.storage && echo fine-$((6*7))";
    let ran = team.play(vec![bash(command), Answer::text("Done.")], &["--allow-command"]);
    holds(&ran.results()[0], &["fine-42"]);
}

#[test]
fn a_workspace_has_the_tags_the_base_branch_and_the_remotes_but_no_other_branch() {
    let team = Team::new();
    let model = team.serve(ScriptedModel::start(worker));
    team.git("tag -am Release v1.2.0");
    team.git("switch -qc private");
    team.commit(&[("fetched", "")]);
    team.git("update-ref refs/remotes/origin/main HEAD");
    team.git("tag fetched-tag");
    team.commit(&[("private", "")]);
    team.git("tag private-light");
    team.git("tag -am Mine private-annotated");
    team.git("tag private-tree HEAD^{tree}");
    team.git("switch -q main");
    // It must not pass for the workspace's own.
    team.git("branch task-1/main");
    team.begin(&[]);
    team.worked("git describe; git diff --name-only main origin/main; git for-each-ref");
    let result = model.requests().pop().unwrap().tool_results.concat();
    holds(&result, &["v1.2.0\nfetched\n", "refs/heads/main", "refs/tags/fetched-tag"]);
    lacks(&result, &["private"]);
    lacks(
        &team.own_git(&["cat-file", "--batch-all-objects", "--batch-check"]),
        &[team.git("rev-parse private").trim()],
    );

    team.git("tag -d v1.2.0");
    team.git("tag v1.2.0/again");
    team.begin(&[]);
    assert_eq!(team.own_git(&["tag"]), "fetched-tag\nv1.2.0/again\n");
    team.own_git(&["fsck"]);
}

#[test]
fn a_source_under_a_templates_ignore_rule_is_delivered_and_a_doubtful_one_is_kept_and_named() {
    let team = Team::new();
    let model = team.serve(ScriptedModel::start(worker));
    team.commit(&[(".gitignore", "lib/\nbuild/\nmine/\nlocal.py\n__pycache__/\n*.log\n")]);
    team.begin(&["--check", "test ! -f uses || test -f app/lib/tool.py"]);
    let item = team.worked(
        "mkdir -p app/lib/__pycache__ build mine; touch uses run.log app/lib/tool.{py,o} app/lib/__pycache__/x.py \
         build/made.py; echo 1 > local.py; echo 2 > mine/try.py",
    );
    let wanted = ["local.py: hidden by an ignore rule", "mine/try.py: hidden by an ignore rule"];
    // The Worker hears of it before its Run ends, and once.
    let requests = requests_of(&model, Role::Worker);
    assert_eq!(requests.len(), 3);
    holds(input(&requests[2]), &wanted);
    assert_eq!(left_out(&team.task(&["work", "accept", &item])["leftOut"]), wanted);
    assert_eq!(kept(&team), ["1\n", "2\n"]);
    for command in
        [&["task", "work", "show", &item][..], &["task", "show", TASK], &["task", "complete", TASK]]
    {
        holds(&team.text(command).exits(0).out, &[wanted[0], wanted[1], "kept as refs/rescue/"]);
    }
    team.task(&["deliver", TASK]);
    assert_eq!(team.branch_files(), [".gitignore", "README.md", "app/lib/tool.py", "uses"]);
}

#[test]
fn a_lockfile_that_setup_made_is_delivered_once_it_is_edited() {
    let setup =
        "test -f package-lock.json || echo base > package-lock.json; echo a > config.py; touch yarn.lock";
    let (team, _model) = Team::manual(&["--setup", setup, "--check", "test -f package-lock.json"]);
    let item = team.worked("echo more >> package-lock.json; echo b >> config.py; touch yarn.lock");
    let accepted = team.task(&["work", "accept", &item]);
    assert_eq!(left_out(&accepted["leftOut"]), ["config.py: made by the setup command"]);
    assert_eq!(team.delivered(), ["README.md", "package-lock.json"]);
    assert_eq!(team.git("show tenon/task-1:package-lock.json"), "base\nmore\n");
    assert_eq!(kept(&team), ["a\nb\n"]);
}

#[test]
fn the_leader_cannot_complete_without_hearing_of_its_edit_in_a_submodule() {
    let team = Team::new();
    team.git("-c protocol.file.allow=always submodule add -q ./ sub");
    team.commit(&[]);
    let complete = || call("task_complete", json!({}));
    let model =
        team.serve(led_by(vec![bash("echo edit > sub/README.md; touch one"), complete(), complete()]));
    let ran = team.text(&["task", "start", "The goal.", "--review", "leader"]).exits(0);
    let named = "sub/README.md: in a submodule";
    holds(requests_of(&model, Role::Leader)[2].tool_results.last().unwrap(), &["work_left_out", named]);
    holds(&(ran.out + &ran.err), &["Left out", named]);
    assert_eq!(team.git("diff --name-only HEAD tenon/task-1"), "one\n");
    assert_eq!(kept(&team), ["edit\n"]);
}

#[test]
fn a_check_that_passes_when_it_is_run_again_is_flaky() {
    let check = "test ! -f one || test -f tried.log || ! touch tried.log";
    let team = Team::new();
    let _model = team.serve(ScriptedModel::start(worker));
    team.commit(&[(".gitignore", "*.log\n")]);
    team.begin(&["--check", check, "--check", "true"]);
    let item = team.worked("touch one");
    holds(&team.refused(&["work", "accept", &item], "check_failed"), &["just try again"]);
    holds(&team.text(&["task", "work", "accept", &item]).exits(0).out, &["Flaky", check]);
    holds(&team.text(&["task", "checks", TASK]).out, &["flaky", "passed"]);
    assert_eq!(team.task(&["complete", TASK])["flaky"], json!([check]));
    assert_eq!(team.log().matches("is flaky").count(), 1);
}

#[test]
fn hooks_linters_and_type_checkers_are_proposed() {
    let proposed = |files: &[(&str, &str)]| {
        let team = Team::new();
        team.commit(files);
        team.ok(&["project", "suggest"])["proposed"].clone()
    };
    let python = proposed(&[
        ("uv.lock", ""),
        (
            "pyproject.toml",
            "\u{feff}[tool.ruff.lint]\r\n[tool.black]\r\n[tool.mypy]\r\nfiles = [\"src\"]\r\n[tool.pyright]\r\n",
        ),
        (".pre-commit-config.yaml", "repos:\r\n  - repo: local\r\n    hooks:\r\n      - id: black\r\n"),
    ]);
    let hooks = "PRE_COMMIT_HOME=\"$PWD/.pre-commit-home\" uv run --no-sync pre-commit";
    let tools = ["pytest", "ruff check .", "mypy"].map(|tool| format!("uv run --no-sync {tool}"));
    assert_eq!(python["checks"], json!([&tools[..], &[format!("{hooks} run --all-files")]].concat()));
    holds(
        &text(&python["setup"]),
        &["uv pip install ruff mypy pre-commit", &format!("{hooks} install-hooks")],
    );

    let manifest = json!({"scripts": {"lint": "eslint --fix .", "typecheck": "tsc"}, "devDependencies": {"eslint": "9"}});
    let script = proposed(&[
        ("package.json", &manifest.to_string()),
        ("eslint.config.mjs", ""),
        (".husky/pre-commit", "npx lint-staged\n"),
    ]);
    assert_eq!(script["checks"], json!(["npx --no-install eslint .", "npm run typecheck"]));

    let rust = proposed(&[("Cargo.toml", "[lints.clippy]\n"), (".githooks/pre-commit", "cargo doc\n")]);
    let wanted = ["cargo test", "cargo clippy --all-targets -- -D warnings", "./.githooks/pre-commit"];
    assert_eq!(rust["checks"], json!(wanted));
}
