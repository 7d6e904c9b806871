//! `tenon undo` and `tenon sessions diff`, after real commands in the sandbox.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};
use tenon_testkit::{Answer, ScriptedModel};

use crate::world::{ALL, KEY, World, bash, call, holds, is_running, lacks, wait_until};

fn paths(items: &Value) -> Vec<&str> {
    items.as_array().unwrap().iter().map(|item| item["path"].as_str().unwrap()).collect()
}

#[test]
fn undo_brings_back_a_dirty_tree_and_leaves_git_alone() {
    let world = World::new();
    world.write("README.md", "edited, not committed\n");
    world.write("src/untracked.rs", "fn main() {}\n");
    let flags = [ALL, &["--allow-git"]].concat();
    world.play(vec![bash("git reset -q --hard && rm -rf src && echo x > made")], &flags).exits(0);
    assert_eq!((world.read("README.md").as_str(), world.has("src")), ("a small project\n", false));
    let git = || (fs::read(world.project.join(".git/index")).unwrap(), world.git("for-each-ref"));
    let before = git();

    holds(&world.text(&["undo"]).exits(2).out, &["turn 1", "revert   README.md", "remove   made"]);
    let plan = world.ok(&["undo", "--dry-run"]);
    assert_eq!(paths(&plan["steps"]), ["README.md", "made", "src", "src/untracked.rs"]);
    assert_eq!((&plan["applied"], world.has("made")), (&json!(false), true));

    assert_eq!(world.ok(&["undo", "--yes"])["steps"], plan["steps"]);
    assert_eq!(git(), before);
    assert_eq!(world.git("status --porcelain"), " M README.md\n?? src/\n");
    assert_eq!(world.read("README.md"), "edited, not committed\n");
    assert_eq!(world.tenon(&["undo", "--yes"]).exits(1).error()["code"], "nothing_to_undo");
    holds(&world.text(&["undo", "--redo", "--yes"]).exits(0).out, &["Redid it"]);
    assert_eq!(world.git("status --porcelain"), "?? made\n");
}

#[test]
fn the_model_is_told_once_what_was_reverted() {
    let world = World::new();
    let session = world.play(vec![bash("echo x > made.txt")], ALL).exits(0).session();
    world.play(Vec::new(), ALL).exits(0);
    assert_eq!(world.ok(&["undo", "--yes"])["sessionId"], session.as_str());
    for _ in 0..2 {
        let ran = world.play(Vec::new(), &[ALL, &["--session", &session]].concat()).exits(0);
        let texts = ran.requests[0].user_texts.join("\n");
        assert_eq!(texts.matches("- Reverted (no. 1): made.txt").count(), 1, "{texts}");
        lacks(&texts, &["no longer applies", "Untrusted"]);
    }
}

#[test]
fn a_diff_shows_a_turn_without_secrets_or_control_sequences() {
    let world = World::new();
    world.write(".env", "DB_PASSWORD=correct-horse-battery\n");
    world.write("keyed.txt", format!("{KEY}\n"));
    let command = r"(cat .env; echo) > copy; echo A=1 >> .env; rm keyed.txt; printf 'a\033]0;title\007b\n' > $'e\e[2J'
                    echo more >> README.md; chmod 755 README.md";
    let session = world.play(vec![bash(command)], &[ALL, &["--allow-secrets"]].concat()).exits(0).session();
    world.play(vec![bash("touch second")], &[ALL, &["--continue"]].concat()).exits(0);
    assert_eq!(paths(&world.ok(&["sessions", "diff", &session])["items"]), ["second"]);

    let diff = world.text(&["sessions", "diff", &session, "--turn", "1"]).exits(0).out;
    holds(&diff, &["--- a/README.md", " a small project\n+more", "became 755", "Not shown: holds secrets"]);
    holds(&diff, &[r"+a\u{1b}]0;title\u{7}b", r"e\u{1b}[2J", "+DB_PASSWORD=[masked"]);
    lacks(&diff, &["\x1b", KEY, "correct-horse"]);
    lacks(&world.ok(&["sessions", "diff", &session, "--turn", "1"]), &[KEY, "correct-horse"]);
    let missing = world.tenon(&["sessions", "diff", &session, "--turn", "3"]).exits(1);
    assert_eq!(missing.error()["code"], "turn_not_found");

    world.ok(&["undo", "--session", &session, "--turn", "1", "--yes"]);
    assert_eq!((world.has("copy"), world.has("second")), (false, true));
}

#[test]
fn background_jobs_and_checks_count_as_the_turn() {
    let world = World::new();
    let project = world.project.clone();
    let job = "until [ -e go ]; do sleep 0.01; done; echo x > by-job; exec sleep 600";
    let model = ScriptedModel::start(move |request| {
        if request.tool_results.is_empty() {
            return call("Bash", json!({"command": job, "background": true}));
        }
        fs::write(project.join("go"), "").unwrap();
        wait_until("the job has written", || fs::read(project.join("by-job")).is_ok_and(|it| it == b"x\n"));
        Answer::text("done")
    });
    world.run(model, &[ALL, &["--check", "touch by-check"]].concat()).exits(0);
    let steps = &world.ok(&["undo", "--yes"])["steps"];
    assert_eq!(paths(steps), ["by-check", "by-job"]);
    assert_eq!([0, 1].map(|step| steps[step]["doubt"].is_string()), [false, false]);
}

#[test]
fn undo_is_refused_while_the_turn_runs_and_works_after_a_kill() {
    let world = World::new();
    let marker = format!("sleep 600.{}", std::process::id());
    let _model = world.serve(ScriptedModel::play(vec![bash(&format!(
        "exec 3> open; echo 1 >&3; exec 4> overtaken; rm README.md; {marker}"
    ))]));
    let run = world.start(&[&["run", "Do the job."], ALL].concat());
    wait_until("the command has run", || !world.has("README.md"));
    assert_eq!(world.tenon(&["undo", "--yes"]).exits(1).error()["code"], "session_busy");
    run.signal(Signal::KILL).finish();
    wait_until("the command is gone", || !is_running(&marker));

    // The time of a crash is known to within a second.
    let later = std::time::SystemTime::now() + std::time::Duration::from_secs(1);
    wait_until("the user's file is newer", || {
        world.write("overtaken", "x").metadata().unwrap().modified().unwrap() > later
    });
    world.write("mine", "x");
    let plan = ["restore  README.md", "remove   open", "overtaken (someone else has changed it since"];
    holds(&world.text(&["undo", "--yes"]).exits(0).out, &plan);
    assert_eq!(world.git("status --porcelain"), "?? mine\n?? overtaken\n");
}

#[test]
fn turns_that_cannot_write_store_nothing() {
    let world = World::new();
    world.play(vec![bash("ls")], &["--allow-command"]).exits(0);
    assert!(!world.state.join("checkpoints").exists());
}

#[test]
fn a_turn_that_only_commits_is_not_skipped() {
    let world = World::new();
    let flags = [ALL, &["--allow-git"]].concat();
    world.play(vec![bash("echo new > README.md")], &flags).exits(0);
    world.play(vec![bash("git -c user.name=a -c user.email=a@example.com commit -qam new")], &flags).exits(0);
    world.play(vec![bash("touch README.md; git status")], &flags).exits(0);
    holds(&world.text(&["undo", "--yes"]).exits(0).out, &["changed commits, branches or the index in .git"]);
    holds(
        &world.text(&["undo", "--dry-run"]).exits(0).out,
        &["revert   README.md", "Already committed: README.md"],
    );
}

#[test]
fn a_plan_tells_an_edited_rename_and_a_committed_deletion() {
    let world = World::new();
    world.write("old.py", "a\nb\nc\nd\n");
    world.write("untracked", "x");
    let script = "mv old.py new.py; echo e >> new.py; rm untracked README.md
                  git -c user.name=a -c user.email=a@example.com commit -qam gone";
    world.play(vec![bash(script)], &[ALL, &["--allow-git"]].concat()).exits(0);
    let plan =
        ["move     new.py back to old.py (its edits are taken back too)", "Already committed: README.md. "];
    holds(&world.text(&["undo", "--yes"]).exits(0).out, &plan);
    assert_eq!((world.read("old.py").as_str(), world.has("new.py")), ("a\nb\nc\nd\n", false));
}

#[test]
fn the_model_is_told_of_packages_that_undo_cannot_bring_back() {
    let world = World::new();
    world.write("node_modules/left-pad/index.js", "x");
    world.write("node_modules/other/index.js", "x");
    let ran = world.play(vec![bash("rm -r node_modules/other"), bash("rm -r node_modules/*")], ALL).exits(0);
    let is_told = |result: &String| result.contains("Undo cannot bring back node_modules");
    assert_eq!(Vec::from_iter(ran.results().iter().map(is_told)), [false, true]);
    holds(&world.text(&["undo", "--yes"]).exits(0).out, &["a tool makes it again: node_modules"]);
    let ran = world.play(Vec::new(), &[ALL, &["--continue"]].concat()).exits(0);
    holds(&ran.requests[0].user_texts.join("\n"), &["Not brought back to how they were: node_modules"]);
}

#[test]
fn a_hard_link_does_not_lead_a_command_into_the_data_of_git() {
    let world = World::new();
    fs::hard_link(world.write("check.sh", "true\n"), world.project.join(".git/pre-commit")).unwrap();
    world.play(vec![bash("echo false >> check.sh")], ALL).exits(0);
    assert_eq!([world.read("check.sh"), world.read(".git/pre-commit")], ["true\nfalse\n", "true\n"]);
}

#[test]
fn a_diff_hides_secrets_that_the_turn_removed_and_names_what_it_cannot_show() {
    let world = World::new();
    world.write(".env", "DB_PASSWORD=correct-horse-battery\nPLAIN=kept-close\n");
    world.write("app.py", "password = 'correct-horse-battery'\n");
    world.write("latin.txt", b"caf\xe9\n");
    world.write(".gitignore", "data\n");
    world.write("data/x", "x");
    let command =
        r"mv .env old; rm -r app.py data; printf 'caf\350\n' > latin.txt; echo classified > plans.txt";
    let session = world.play(vec![bash(command)], &[ALL, &["--allow-secrets"]].concat()).exits(0).session();
    world.configure(&json!({"permissions": {"deny": ["plans.txt"]}}));
    let shown = world.text(&["sessions", "diff", &session]).exits(0).out;
    holds(&shown, &["[masked:DB_PASSWORD]", "not UTF-8", "--- a/data", "permissions.deny"]);
    lacks(&shown, &["correct-horse", "kept-close", "+classified"]);
}

#[test]
fn a_commands_edit_of_a_secrets_file_is_undone() {
    let world = World::new();
    let real = "DEBUG=0\nDB_PASSWORD=q8Zr2LmX0vTn4KpW\n";
    for command in ["echo PORT=1 >> .env", "sed -i s/DEBUG=0/DEBUG=1/ .env", "mv .env .env.local"] {
        world.write(".env", real);
        world.play(vec![bash(command)], ALL).exits(0);
        assert!(!world.has(".env") || world.read(".env") != real, "{command}");
        assert_eq!(world.ok(&["undo", "--yes"])["collisions"], json!([]));
        assert_eq!((world.read(".env").as_str(), world.has(".env.local")), (real, false));
    }
}

#[test]
fn without_the_sandbox_undo_still_brings_ignored_files_back() {
    let world = World::new();
    world.write(".gitignore", "data\n");
    world.write("data/labels.csv", "a,b\n");
    world.play(vec![bash("rm data/*")], &[ALL, &["--no-sandbox"]].concat()).exits(0);
    assert_eq!(paths(&world.ok(&["undo", "--yes"])["steps"]), ["data/labels.csv"]);
    assert_eq!(world.read("data/labels.csv"), "a,b\n");
}
