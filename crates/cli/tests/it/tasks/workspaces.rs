//! Workspaces: what gets into them, and that nothing is lost from them.

use serde_json::json;
use tenon_testkit::{Answer, ScriptedModel};

use super::{Role, TASK, Team, input, led_by, requests_of, text, worker};
use crate::world::{bash, call, holds, lacks, wait_until};

fn served() -> (Team, ScriptedModel) {
    let team = Team::new();
    let model = team.serve(ScriptedModel::start(worker));
    (team, model)
}

#[test]
fn unsaved_work_goes_to_a_rescue_ref_before_any_cleanup() {
    let (team, _model) = Team::manual(&[]);
    let item = team.worked("touch one");
    team.write(team.workspace("work-1").join("unsaved"), "precious\n");
    team.task(&["work", "retire", &item]);
    wait_until("the work is rescued", || team.log().contains("refs/rescue/"));
    let name = team.own_git(&["for-each-ref", "--format=%(refname)", "refs/rescue"]);
    assert_eq!(team.own_git(&["show", &format!("{}:unsaved", name.trim())]), "precious\n");
    assert!(team.log().contains(name.trim()) && !team.workspace("work-1").exists());
}

#[test]
fn if_the_rescue_fails_nothing_is_removed() {
    let (team, _model) = Team::manual(&[]);
    let item = team.worked("touch one");
    let unsaved = team.write(team.workspace("work-1").join("unsaved"), "precious\n");
    // No ref can be made below another.
    team.own_git(&["update-ref", "refs/rescue", "task-1/work-1"]);
    team.task(&["work", "retire", &item]);
    wait_until("the failure is reported", || team.log().contains("is kept, because"));
    assert!(unsaved.exists());
}

#[test]
fn ignored_files_are_copied_setup_runs_with_the_network_and_neither_is_committed() {
    let (team, model) = served();
    team.commit(&[(".gitignore", ".env\n")]);
    team.write(".env", "PORT=8080\n");
    let setup = format!("echo > /dev/tcp/127.0.0.1/{} && echo x >> installed", model.address().port());
    team.begin(&["--copy", ".env", "--setup", &setup, "--check", "grep PORT .env && test -f installed"]);
    let item = team.worked(&format!("cat .env installed > seen; rm .gitignore; {setup}; cat installed"));
    team.task(&["work", "accept", &item]);
    assert_eq!(team.delivered(), ["README.md", "seen"]);
    assert_eq!(team.git("show tenon/task-1:seen"), "PORT=8080\nx\n");
    holds(model.requests().last().unwrap().tool_results.last().unwrap(), &["--allow-network"]);
}

#[test]
fn two_workers_can_use_the_same_port() {
    let (team, _model) = served();
    if team.play(Vec::new(), &[]).json()["binding"]["sandbox"] != "full" {
        return eprintln!("skipped: this machine has no private loopback");
    }
    let model = team.serve(ScriptedModel::start(worker));
    let program = "#include <netinet/in.h>\n#include <stdio.h>\nint main(void) { struct sockaddr_in at = {AF_INET, htons(8080)};\n\
        int fd = socket(AF_INET, SOCK_STREAM, 0); if (bind(fd, (void *)&at, sizeof at) || listen(fd, 1)) return 1;\n\
        fclose(fopen(\"listening\", \"w\")); return !fopen(\"gate\", \"r\"); }\n";
    team.commit(&[("serve.c", program)]);
    team.begin(&[]);
    let runs =
        [(); 2].map(|()| {
            team.dispatch(&team.item(
                "mkfifo gate; cc serve.c -o $TMPDIR/serve && $TMPDIR/serve && echo served-$((6*7))",
                &[],
            ))
        });
    let folders = ["work-1", "work-2"].map(|name| team.workspace(name));
    wait_until("both listen", || folders.iter().all(|folder| folder.join("listening").exists()));
    folders.iter().for_each(|folder| std::fs::write(folder.join("gate"), "").unwrap());
    runs.iter().for_each(|run| drop(team.wait(run)));
    assert_eq!(
        model.requests().iter().filter(|request| request.tool_results.concat().contains("served-42")).count(),
        2
    );
}

#[test]
fn a_setup_failure_is_reported_as_one_and_can_be_mended() {
    let (team, model) = Team::manual(&["--setup", "echo broken-$((6*7)); exit 1", "--check", "true"]);
    let run = team.dispatch(&team.item("touch one", &[]));
    let failure = team.wait(&run)["failure"].clone();
    assert!(failure["code"] == "setup_failed" && model.requests().is_empty());
    holds(&failure, &["broken-42", "--setup"]);
    team.task(&["update", TASK, "--setup", "true"]);
    assert_eq!(team.wait(&text(&team.task(&["run", "retry", &run])["runs"][0]))["status"], "completed");
}

#[test]
fn a_submodule_and_a_shallow_clone_work_and_no_commit_is_a_clear_error() {
    let (mut team, model) = served();
    let (origin, top) = (team.project.clone(), team.home.join("clones"));
    team.commit(&[("lib.txt", "from-the-submodule\n")]);
    std::fs::create_dir(&top).unwrap();
    team.project = top.clone();
    team.git("init -q empty");
    let status = team
        .program("git")
        .args(["clone", "-q", "--depth", "1", &format!("file://{}", origin.display()), "my-project"])
        .status();
    assert!(status.unwrap().success());

    team.project = top.join("empty");
    team.refused(&["start", "goal"], "no_commit");
    team.project = top.join("my-project");
    let add = team
        .program("git")
        .args(["-c", "protocol.file.allow=always", "submodule", "add", "-q"])
        .arg(&origin)
        .arg("sub")
        .status();
    assert!(add.unwrap().success());
    team.commit(&[]);
    team.begin(&["--check", "test -f sub/lib.txt"]);
    team.task(&[
        "work",
        "accept",
        &team.worked("cp sub/lib.txt copy; git status --short; git log --oneline"),
    ]);
    holds(&model.requests().last().unwrap().tool_results[0], &["?? copy", "more"]);
    assert_eq!(team.delivered(), [".gitmodules", "README.md", "copy", "lib.txt", "sub"]);
}

#[test]
fn no_identity_and_signing_that_prompts_do_not_stop_it() {
    let (team, _model) = served();
    let signer = team.write(team.home.join("signer"), "#!/bin/sh\nsleep 600\n");
    std::fs::set_permissions(&signer, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    let settings = format!(
        "[user]\nuseConfigOnly = true\n[commit]\ngpgSign = true\n[gpg]\nprogram = {}\n",
        signer.display()
    );
    team.write(team.home.join(".gitconfig"), &settings);
    team.begin(&[]);
    team.task(&["work", "accept", &team.worked("touch one")]);
    assert_eq!(team.delivered(), ["README.md", "one"]);
    assert_eq!(
        (team.git("log -1 --format=%an tenon/task-1"), team.read(team.home.join(".gitconfig"))),
        ("Tenon\n".into(), settings)
    );
}

#[test]
fn a_pipe_in_place_of_the_users_git_settings_is_refused_and_not_waited_on() {
    let (team, _model) = served();
    std::fs::create_dir_all(team.home.join(".config/git")).unwrap();
    std::fs::remove_file(team.home.join(".gitconfig")).unwrap();
    for name in [".gitconfig", ".config/git/config", ".config/git/ignore"] {
        let file = team.home.join(name);
        assert!(team.program("mkfifo").arg(&file).status().unwrap().success());
        holds(&team.refused(&["start", "The goal.", "--detach"], "git_failed"), &[name, "not a plain file"]);
        std::fs::remove_file(&file).unwrap();
        std::os::unix::fs::symlink("/dev/null", file).unwrap();
    }
    team.begin(&[]);
}

#[test]
fn uncommitted_changes_are_taken_only_on_request() {
    let (team, _model) = served();
    team.write("README.md", "edited\n");
    team.write("new", "");
    assert_eq!(team.begin(&["--include-dirty"])["projects"][0]["leftDirty"], false);
    assert_eq!(
        (team.delivered(), team.git("show tenon/task-1:README.md")),
        (vec!["README.md".into(), "new".into()], "edited\n".into())
    );
    assert_eq!(team.git("status --porcelain"), " M README.md\n?? new\n");
}

#[test]
fn a_workspace_that_is_not_the_recorded_one_fails_the_run_and_keeps_the_report() {
    let (team, _model) = Team::manual(&["--no-sandbox"]);
    let item = team.item("touch one; rm .git; git init -q", &[]);
    let run = team.wait(&team.dispatch(&item));
    assert!(run["failure"]["code"] == "workspace_mismatch" && run["output"] == super::REPORT, "{run}");
    holds(&run["failure"]["hint"], &["refs/rescue/"]);
    team.task(&["work", "dispatch", &item, "--input", "«touch two»"]);
    assert_eq!(team.wait("task-1/run-2")["status"], "completed");
}

#[test]
fn a_task_over_two_projects_gives_each_worker_only_its_own() {
    let (mut team, model) = served();
    let (first, second) = (team.project.clone(), team.home.join("second"));
    team.write(second.join("lib"), "1\n");
    team.project = second.clone();
    team.git("init -q");
    team.commit(&[]);
    team.ok(&["project", "add", ".", "--name", "lib"]);
    team.ok(&[
        "project",
        "add",
        first.to_str().unwrap(),
        "--name",
        "app",
        "--check",
        "! test -f uses || grep 2 ../lib/lib",
    ]);
    team.task(&[
        "create",
        "--project",
        "app",
        "--project",
        "lib",
        "--title",
        "Both",
        "--manual",
        "--review",
        "leader",
    ]);
    team.refused(
        &["work", "dispatch", &team.item("touch uses; echo 2 > ../lib/lib", &["--project", "app"])],
        "task_draft",
    );
    team.task(&["activate", TASK]);

    team.wait(&team.dispatch("task-1/work-1"));
    lacks(&model.requests()[0].system, &["/lib"]);
    team.refused(&["work", "accept", "task-1/work-1"], "check_failed");
    team.task(&["work", "retire", "task-1/work-1"]);
    let both = team.worked("touch uses; echo 2 > ../lib/lib");
    assert_eq!(
        team.task(&["work", "accept", &both])["candidates"][0]["commits"].as_object().unwrap().len(),
        2
    );
    assert_eq!(team.delivered(), ["lib"]);
    assert_eq!(
        (team.git("show tenon/task-1:lib"), team.show()["unverified"].clone()),
        ("2\n".into(), json!(true))
    );
    team.project = first;
    assert_eq!(team.branch_files(), ["README.md", "uses"]);
}

#[test]
fn a_branch_of_that_name_with_other_work_is_not_overwritten() {
    let (team, _model) = Team::manual(&[]);
    team.task(&["work", "accept", &team.worked("touch one")]);
    team.git("switch -qc tenon/task-1");
    team.commit(&[("theirs", "")]);
    team.git("switch -q main");
    team.task(&["complete", TASK]);
    holds(&team.refused(&["deliver", TASK], "branch_exists"), &["--branch"]);
    team.task(&["deliver", TASK, "--branch", "other"]);
    assert_eq!(
        (team.branch_files().len(), team.git("ls-tree --name-only other")),
        (2, "README.md\none\n".into())
    );
}

/// Once there is a manifest, it fails if a job holds the lock, and otherwise leaves a file.
const SETUP: &str = "test ! -f package.json || { flock -n README.md true && touch installed; }";

/// Starts a job that holds the lock, and waits until it does.
fn start_job() -> Answer {
    let job = json!({"command": "flock README.md sh -c 'touch early; sleep 600'", "background": true});
    Answer::calls([("Bash", job), ("Bash", json!({"command": "until test -f early; do sleep 0.01; done"}))])
}

#[test]
fn a_setup_before_the_leaders_turn_first_ends_its_jobs_and_only_then() {
    let team = Team::new();
    let model = team.serve(led_by(vec![
        start_job(),
        call("question_ask", json!({"text": "Go on?"})).with_text("Asked."),
        bash("flock -n README.md true || echo {} > package.json"),
        Answer::text("Written."),
        bash("cp installed late"),
        call("task_complete", json!({})),
    ]));
    team.task(&["start", "The goal.", "--detach", "--review", "leader", "--setup", SETUP]);
    wait_until("the first turn has ended", || team.log().contains("Asked."));
    team.task(&["question", "answer", "task-1/question-1", "Yes"]);
    team.task(&["follow", TASK]);
    let requests = requests_of(&model, Role::Leader);
    lacks(input(&requests[2]), &["background jobs"]);
    holds(input(&requests[4]), &["ended your background jobs"]);
    assert_eq!(team.branch_files(), ["README.md", "early", "late", "package.json"]);
}

#[test]
fn a_setup_after_the_leaders_merge_first_ends_its_jobs() {
    let team = Team::new();
    let (item, objective) = (json!({"id": "task-1/work-1"}), "«echo {} > package.json»");
    let model = team.serve(led_by(vec![
        call("work_create", json!({"title": "An item", "objective": objective})),
        call("work_dispatch", item.clone()),
        start_job(),
        call("work_accept", item),
        bash("cp installed late"),
        call("task_complete", json!({})),
    ]));
    team.task(&["start", "The goal.", "--review", "leader", "--setup", SETUP]);
    let requests = requests_of(&model, Role::Leader);
    holds(requests[4].tool_results.last().unwrap(), &["accepted", "ended your background jobs"]);
    assert_eq!(requests[5].raw.matches("ended your background jobs").count(), 1);
    assert_eq!(team.branch_files(), ["README.md", "early", "late", "package.json"]);
}

#[test]
fn a_workers_jobs_end_with_its_turn_and_so_before_any_setup() {
    let (team, model) = Team::manual(&["--setup", SETUP]);
    let job = "flock README.md sh -c 'touch early; sleep 600' >/dev/null 2>&1 & \
        until test -f early; do sleep 0.01; done";
    let item = team.worked(job);
    team.write(team.workspace("main").join("package.json"), "{}");
    team.task(&["work", "reject", &item, "--reason", "«cp installed late»"]);
    team.wait("task-1/run-2");
    lacks(&model.requests().pop().unwrap().raw, &["The setup command"]);
    team.task(&["work", "accept", &item]);
    assert_eq!(team.delivered(), ["README.md", "early", "late", "package.json"]);
}

#[test]
fn a_wake_asks_git_nothing_while_the_head_is_the_one_that_was_made_ready() {
    let mut team = Team::new();
    let (bin, path) = (team.home.join("bin"), std::env::var("PATH").unwrap());
    let (calls, shim) = (team.home.join("calls"), bin.join("git"));
    let script = format!("#!/bin/sh\necho \"$*\" >> '{}'\nPATH='{path}' exec git \"$@\"\n", calls.display());
    std::fs::set_permissions(team.write(&shim, script), std::os::unix::fs::PermissionsExt::from_mode(0o755))
        .unwrap();
    team.env.insert("PATH".into(), format!("{}:{path}", bin.display()));
    let ask = call("question_ask", json!({"text": "Go on?"}));
    let model = team.serve(led_by(vec![ask.with_text("Asked."), Answer::silence()]));
    team.task(&["start", "The goal.", "--detach", "--setup", "true"]);
    wait_until("the first turn has ended", || team.log().contains("Asked."));
    let before = team.read(&calls);
    holds(&before, &["ls-tree"]);
    team.task(&["question", "answer", "task-1/question-1", "Yes"]);
    wait_until("the Leader is woken", || model.requests().len() == 2);
    assert_eq!(team.read(&calls), before);
}

#[test]
fn a_start_whose_workspace_cannot_be_made_is_answered_the_same_when_it_is_repeated() {
    let (team, _model) = served();
    team.ok(&["project", "list"]);
    let obstacle = team.write(team.workspace("main"), "");
    let start = ["start", "The goal.", "--manual", "--detach", "--review", "leader", "--request-id", "mine"];
    let answer = team.refused(&start, "workspace_missing");
    std::fs::remove_file(obstacle).unwrap();
    assert_eq!(team.refused(&start, "workspace_missing"), answer);
    team.worked("true");
    assert!(team.workspace("main").join("README.md").exists());
}
