//! What a Reviewer is given, and what a summary says.

use super::{REPORT, Role, TASK, Team, input, requests_of, text};
use crate::world::{holds, lacks};

#[test]
fn a_brief_lists_the_files_first_and_gives_generated_ones_a_line() {
    let (team, model) = {
        let team = Team::new();
        team.commit(&[
            (".gitattributes", "made.c linguist-generated\n"),
            ("old name", "a\nb\nc\n"),
            ("link", "x"),
            ("gen.rs", "// @generated\n"),
        ]);
        let model = team.serve(tenon_testkit::ScriptedModel::start(super::worker));
        team.begin(&[]);
        (team, model)
    };
    let item = team.worked(
        "seq 20000 > Cargo.lock; seq 30000 > data; echo by-tool > made.c; { echo '// @generated'; seq 999; } > gen.rs; cp gen.rs own.rs; echo mine >> own.rs; \
         mv 'old name' 'new name'; ln -sf data link; echo 'z.c linguist-generated' >> .gitattributes; echo source-$((6*7)) > z.c",
    );
    team.task(&["work", "accept", &item]);
    team.wait(&text(&team.task(&["review", "request", TASK])["run"]));
    let request = requests_of(&model, Role::Reviewer).remove(0);
    let (list, diff) = input(&request).split_once("# The change in").unwrap();
    holds(
        list,
        &["Cargo.lock (+20000 -0, new, generated", "new name (+0 -0, was old name)", "z.c (+1 -0, new)\n"],
    );
    holds(diff, &["+source-42", "+mine", "+29999", "bytes cut here"]);
    lacks(diff, &["Cargo.lock", "by-tool", "gen.rs"]);
}

#[test]
fn a_second_review_gets_the_change_since_the_first_and_every_report() {
    let (team, model) = Team::manual(&["--review", "always"]);
    let item = team.worked("echo first-$((1+1)) > one");
    team.wait("task-1/run-2");
    team.task(&["work", "reject", &item, "--reason", "«echo second-$((1+2)) > two»"]);
    team.wait("task-1/run-3");
    team.wait("task-1/run-4");
    let request = requests_of(&model, Role::Reviewer).pop().unwrap();
    holds(input(&request), &["one (+1 -0, new)", "since the earlier version's review", "+second-3"]);
    lacks(input(&request), &["+first-2"]);
    assert_eq!(input(&request).matches(&format!("<report>\n{REPORT}")).count(), 2);
}

#[test]
fn the_summary_covers_each_follow_up_and_names_the_tests_that_are_lost() {
    let team = Team::new();
    team.commit(&[
        ("tests/gone.sh", "exit 1\n"),
        ("tests/test_a.py", "def test_a():\n    assert a() == 1\n"),
        ("tests/test_b.py", "def test_b():\n    assert b()\n"),
    ]);
    let _model = team.serve(tenon_testkit::ScriptedModel::start(super::worker));
    team.begin(&[]);
    std::fs::remove_file(team.workspace("main").join("tests/gone.sh")).unwrap();
    team.write(
        team.workspace("main").join("tests/test_b.py"),
        "def test_b():\n    assert b()\n    assert c()\n",
    );
    team.task(&["complete", TASK, "--summary", "The feature."]);
    team.task(&["reopen", TASK]);
    team.write(team.workspace("main").join("tests/test_a.py"), "def test_a():\n    assert a()\n");
    assert_eq!(
        team.task(&["complete", TASK, "--summary", "A fix."])["summary"],
        "The feature.\n\nFollow-up: A fix.\n\nTenon found these tests deleted or possibly weakened:\n\
         - tests/gone.sh (deleted)\n- tests/test_a.py (1 assertion removed or changed)"
    );
}
