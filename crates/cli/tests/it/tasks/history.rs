//! The commits that a task delivers: one for each piece of work, named, signed or squashed.

use serde_json::json;
use tenon_testkit::{Answer, ScriptedModel};

use super::{Role, TASK, Team, has_called, input, led_by, requests_of, worker};
use crate::world::{bash, call, holds, lacks};

const OWN: &str = "main..tenon/task-1";

#[test]
fn each_item_is_one_commit_with_its_workers_message_and_a_trailer() {
    let team = Team::new();
    let model = team.serve(ScriptedModel::start(|request| match input(request) {
        text if has_called(request) && text.contains("touch two") => {
            Answer::text("Use <commit> tags.\n<commit>\nfeat: add two\r\n\r\nIt was missing.\n</commit>")
        }
        _ => worker(request),
    }));
    team.begin(&[]);
    let [first, second] = ["touch one", "touch two"].map(|command| team.worked(command));
    team.task(&["work", "accept", &first]);
    team.write(team.workspace("main").join("mine"), "");
    team.task(&["work", "reject", &second, "--reason", "«touch three»"]);
    team.wait("task-1/run-3");
    team.write(team.workspace("main").join("also"), "");
    team.task(&["work", "accept", &second, "--commit-message", "chore: mine"]);
    team.write(team.workspace("main").join("late"), "");
    assert_eq!(team.delivered(), ["README.md", "also", "late", "mine", "one", "three", "two"]);

    assert_eq!(team.subjects(OWN), ["An item", "chore: mine", "feat: add two", "Update late"]);
    let message = team.git("log -1 --format=%B tenon/task-1^");
    assert!(message.starts_with("feat: add two\n\nIt was missing.\n\nAssisted-by: Tenon:"), "{message}");
    holds(input(&model.requests()[0]), &["style of commit subjects", "- start"]);
}

#[test]
fn a_leaders_turns_and_fixes_are_one_commit_and_no_subject_ends_in_mid_word() {
    let goal = "Make the parser understand every one of the formats that our customers have ever sent to the support desk";
    for (given, subject) in [
        (json!({"commit_message": "parser: read all formats"}), "parser: read all formats"),
        (json!({}), "Make the parser understand every one of the formats that our customers"),
    ] {
        let team = Team::new();
        let model = team.serve(led_by(vec![
            bash("touch one"),
            Answer::text("A pause."),
            bash("touch two"),
            call("task_complete", given),
            bash("touch fixed"),
            call("task_complete", json!({})),
        ]));
        team.task(&["start", goal, "--review", "leader", "--check", "test ! -f one -o -f fixed"]);
        assert_eq!((team.subjects(OWN), team.branch_files().len()), (vec![subject.to_owned()], 4));
        holds(&team.git("log -1 --format=%(trailers) tenon/task-1"), &["Assisted-by: Tenon:"]);
        holds(input(&requests_of(&model, Role::Leader)[0]), &["- start"]);
    }
}

#[test]
fn an_item_that_goes_on_after_its_acceptance_brings_only_what_is_new() {
    let (team, _model) = Team::manual(&[]);
    let item = team.worked("echo 1 > one");
    team.task(&["work", "accept", &item]);
    team.accepted("echo 2 > one");
    team.task(&["work", "withdraw", &item]);
    team.task(&["work", "reject", &item, "--reason", "«cp one two»"]);
    assert_eq!(team.wait("task-1/run-3")["status"], "completed");
    team.task(&["work", "accept", &item]);
    team.delivered();
    assert_eq!((team.git("show tenon/task-1:two"), team.subjects(OWN).len()), ("2\n".into(), 3));
}

#[test]
fn the_diff_shows_all_that_a_completion_delivers() {
    let team = Team::new();
    team.write("dirty", "the user's\n");
    team.begin(&["--include-dirty"]);
    team.write(team.workspace("main").join("stray"), "unsaved\n");
    let shown = team.task(&["diff", TASK])["text"].clone();
    assert_eq!(team.delivered(), ["README.md", "dirty", "stray"]);
    assert_eq!(shown, team.git("diff main tenon/task-1"));
}

#[test]
fn commits_are_signed_without_a_prompt_and_keep_their_review() {
    let (team, _model) = Team::manual(&[]);
    // Git looks for this line among a signer's errors.
    team.shell(
        r#"cat > ../signer <<'END'
#!/bin/sh
case "$*" in *'--pinentry-mode error'*) ;; *) exit 1;; esac
cat > /dev/null; printf '\n[GNUPG:] SIG_CREATED \n' >&2
printf -- '-----BEGIN PGP SIGNATURE-----\n\nstand-in\n-----END PGP SIGNATURE-----\n'
END
        chmod +x ../signer; git config gpg.program "$PWD/../signer"; git config commit.gpgSign true"#,
    );
    team.accepted("touch one");
    team.accepted("touch two");
    team.task(&["review", "request", TASK]);
    team.wait("task-1/run-3");
    team.task(&["update", TASK, "--review", "final"]);
    team.delivered();
    let signed = || team.git(&format!("log --format=raw {OWN}")).matches("stand-in").count();
    assert_eq!(
        (signed(), team.git("show-ref -s tenon/task-1").trim()),
        (2, team.show()["projects"][0]["head"].as_str().unwrap())
    );

    team.git("commit -q --no-gpg-sign --allow-empty -m news");
    team.task(&["sync", TASK]);
    assert_eq!(signed(), 2);
    team.git("config merge.ff false");
    team.task(&["deliver", TASK, "--squash", "--merge"]);
    assert_eq!(team.git("log --format=raw main^..main").matches("stand-in").count(), 2);
    lacks(&team.log(), &["not signed"]);
}

#[test]
fn a_squash_makes_one_commit_but_not_of_a_pushed_branch() {
    let (team, _model) = Team::manual(&["--check", "true"]);
    team.accepted("touch one");
    team.accepted("touch two");
    team.delivered();
    let pushed = team.git("rev-parse tenon/task-1");
    team.git("update-ref refs/remotes/origin/tenon/task-1 tenon/task-1");
    holds(&team.refused(&["deliver", TASK, "--squash"], "already_pushed"), &["--branch"]);
    assert_eq!(team.git("rev-parse tenon/task-1"), pushed);

    assert_eq!(team.task(&["deliver", TASK, "--squash", "--branch", "one"])["unverified"], false);
    assert_eq!(
        (team.subjects("main..one"), team.git("diff one tenon/task-1")),
        (vec!["The goal.".into()], "".into())
    );
    let message = team.git("log -1 --format=%B one");
    assert_eq!((message.matches("* An item").count(), message.matches("Assisted-by").count()), (2, 1));
}

#[test]
fn a_squash_leaves_peoples_commits_and_another_branch_alone() {
    let (team, _model) = Team::manual(&["--check", "true"]);
    team.accepted("touch one");
    team.accepted("touch two");
    team.delivered();
    team.shell("git switch -q tenon/task-1; git commit -q --allow-empty -m Mine; git branch taken; git switch -q main");
    team.shell("git switch -q taken; git commit -q --allow-empty -m Other; git switch -q main");
    let before = team.git("show-ref");
    team.refused(&["deliver", TASK, "--squash"], "branch_exists");
    team.refused(&["deliver", TASK, "--squash", "--branch", "taken"], "branch_exists");
    team.task(&["deliver", TASK]);
    assert_eq!(team.git("show-ref"), before);
}

#[test]
fn a_branch_that_was_pushed_from_a_clone_of_one_branch_is_not_rewritten() {
    let (team, _model) = Team::manual(&[]);
    team.accepted("touch one");
    team.delivered();
    team.shell("git init -q --bare ../remote.git; git remote add -t main origin ../remote.git");
    team.git("push -qu origin tenon/task-1");
    team.commit(&[("news", "")]);
    team.task(&["sync", TASK]);
    team.git("push -q origin tenon/task-1");
}
