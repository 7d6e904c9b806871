//! Work that no commit can have: who hears of it and when, and how the user gets it.

use serde_json::{Value, json};
use tenon_testkit::{Answer, ScriptedModel};

use super::content::{kept, left_out};
use super::{REPORT, Role, TASK, Team, drivers, has_called, led_by, requests_of, text, worker};
use crate::world::{call, holds, lacks};

fn write(path: &str) -> (&'static str, Value) {
    ("Write", json!({"path": path, "content": "by hand\n"}))
}

/// Its Workers make these calls, and then report.
fn calling(calls: Vec<(&'static str, Value)>) -> ScriptedModel {
    ScriptedModel::start(move |request| {
        if has_called(request) { Answer::text(REPORT) } else { Answer::calls(calls.clone()) }
    })
}

/// The submodule `it's` has the files `README.md` and `old`.
fn with_submodule() -> Team {
    let team = Team::new();
    team.shell(
        "git clone -q . ../upstream; cd ../upstream; touch old; git add old; git commit -qm Old; cd -
        git -c protocol.file.allow=always submodule add -q ../upstream \"it's\"; git commit -qm Submodule",
    );
    team
}

#[test]
fn a_written_file_that_no_commit_takes_is_told_of_in_its_result_and_kept() {
    let team = with_submodule();
    team.commit(&[
        (".gitignore", "build/\nlib/\nnode_modules/\n*.log\n"),
        (".gitattributes", "*.enc filter=crypt\n"),
        ("build/tracked.py", ""),
    ]);
    team.git("add -f build/tracked.py");
    team.commit(&[]);
    team.git("config filter.crypt.smudge rev");
    team.write("mine.cfg", "copied\n");
    let committed = ["plain.py", "lib/tool.py"];
    let wanted = [
        "a.enc: needs a Git filter that Tenon does not run",
        "build/make.py: hidden by an ignore rule",
        "it's/new: in a submodule, which is another repository",
        "node_modules/a/index.js: hidden by an ignore rule",
        "notes.log: hidden by an ignore rule",
    ];
    let (paths, reasons): (Vec<_>, Vec<_>) = wanted.iter().filter_map(|it| it.split_once(": ")).unzip();
    let mut calls: Vec<_> = paths.iter().chain(&committed).map(|path| write(path)).collect();
    calls.push(("Bash", json!({"command": "touch build/made.py"})));
    calls.push(("Read", json!({"path": "mine.cfg"})));
    calls.push(("Edit", json!({"path": "mine.cfg", "find": "copied", "replace": "by hand"})));
    calls.push(("Read", json!({"path": "build/tracked.py"})));
    calls.push(("Write", json!({"path": "build/tracked.py", "content": "new\n", "overwrite": true})));
    let model = team.serve(calling(calls));
    team.begin(&["--copy", "mine.cfg"]);
    let accepted = team.task(&["work", "accept", &team.worked("")]);

    let requests = model.requests();
    assert_eq!(requests.len(), 2, "it has heard of them all, and needs no further turn");
    let results = &requests[1].tool_results;
    results.iter().zip(reasons).for_each(|(result, reason)| holds(result, &["No commit will have", reason]));
    holds(&results[9], &["No commit will have", "copied or installed"]);
    lacks(&[5, 6, 11].map(|number| results[number].clone()).concat(), &["No commit", "Error"]);
    let mut wanted = wanted.to_vec();
    wanted.insert(3, "mine.cfg: copied or installed for the workspace");
    assert_eq!(left_out(&accepted["leftOut"]), wanted);
    assert_eq!(kept(&team), ["by hand\n"; 6]);
    team.delivered();
    assert_eq!(team.git("diff --name-only HEAD tenon/task-1"), "build/tracked.py\nlib/tool.py\nplain.py\n");
}

#[test]
fn the_leader_is_refused_only_a_completion_that_it_asked_for_before_it_read_that() {
    let complete = ("task_complete", json!({}));
    let apart = vec![Answer::calls(vec![write("build/a.py")]), Answer::calls(vec![complete.clone()])];
    let together = vec![Answer::calls(vec![write("build/a.py"), complete]), call("task_complete", json!({}))];
    for (answers, is_refused) in [(apart, false), (together, true)] {
        let team = Team::new();
        team.commit(&[(".gitignore", "/build\n")]);
        let model = team.serve(led_by(answers));
        let ran = team.text(&["task", "start", "The goal.", "--review", "leader"]).exits(0);
        holds(&ran.out, &["build/a.py: hidden by an ignore rule"]);
        let requests = requests_of(&model, Role::Leader);
        assert_eq!(requests.len(), 2);
        assert_eq!(requests[1].tool_results.concat().contains("work_left_out"), is_refused);
    }
}

for_drivers!(what_an_outside_agent_writes_among_a_tools_output_is_kept: codex, claude, acp);
fn what_an_outside_agent_writes_among_a_tools_output_is_kept(driver: &str) {
    let team = Team::new();
    team.commit(&[("build/keep", "")]);
    team.commit(&[(".gitignore", "build/\n")]);
    let model = calling(vec![write("build/a.py")]);
    team.configure(&json!({"agents": {"it": drivers::entry(driver, &model, "")}, "defaultAgent": "it"}));
    team.begin(&["--allow-network"]);
    let accepted = team.task(&["work", "accept", &team.worked("")]);
    assert_eq!(left_out(&accepted["leftOut"]), ["build/a.py: hidden by an ignore rule"]);
    assert_eq!(kept(&team), ["by hand\n"]);
}

#[test]
fn the_printed_command_gives_the_users_submodule_a_branch_with_the_change() {
    let team = with_submodule();
    let _model = team.serve(ScriptedModel::start(worker));
    team.begin(&[]);
    let item = team.worked("touch one; cd it*; echo edit >> README.md; rm old; printf '\\0' > new");
    let printed = team.text(&["task", "work", "accept", &item]).exits(0).out;
    let commands: Vec<_> = printed.lines().map(str::trim).filter(|line| line.starts_with("git -C")).collect();
    assert_eq!(commands.len(), 1, "{printed}");
    holds(&team.text(&["task", "complete", TASK]).exits(0).out, &commands);
    assert_eq!(text(&team.show()["projects"][0]["leftOut"][0]["command"]), commands[0]);

    team.shell(&format!("cd /; {}", commands[0]));
    let branch = team.git("-C it's for-each-ref --format=%(refname) refs/heads/tenon");
    team.git(&format!("-C it's merge -q --ff-only {}", branch.trim()));
    assert_eq!(team.git("-C it's diff --name-status HEAD^"), "M\tREADME.md\nA\tnew\nD\told\n");
    assert_eq!(team.read("it's/README.md"), "a small project\nedit\n");
}

#[test]
fn a_pointer_to_a_commit_that_the_users_submodule_has_is_delivered() {
    for is_staged in [false, true] {
        let team = with_submodule();
        let _model = team.serve(ScriptedModel::start(worker));
        let newer = team.shell(
            "cd it*; git switch -qc next; git rm -q old; echo 2 > version; git add -A; git commit -qm Two
            git rev-parse HEAD; git switch -q main",
        );
        team.begin(&["--check", "test ! -f uses || { test -f it*/version && test ! -f it*/old; }"]);
        if is_staged {
            let folder = team.workspace("main");
            let stage = format!("git update-index --cacheinfo \"160000,{},it's\"", newer.trim());
            team.shell(&format!("cd '{}'; touch uses; {stage}", folder.display()));
        } else {
            team.accepted("touch uses; cd it*; rm old; echo 2 > version");
        }
        team.delivered();
        assert_eq!(team.git("rev-parse tenon/task-1:it's"), newer);
        assert_eq!(team.show()["projects"][0]["leftOut"], json!([]));
    }
}

#[test]
fn no_secrets_file_is_handed_to_the_users_submodule() {
    let team = with_submodule();
    let _model = team.serve(ScriptedModel::start(worker));
    team.begin(&[]);
    let accepted = team.task(&["work", "accept", &team.worked("cd it*; echo A=1 > .env; touch new")]);
    assert_eq!(left_out(&accepted["leftOut"])[0], "it's/.env: a secrets file");
    team.shell(&text(&accepted["leftOut"][1]["command"]));
    let branch = team.git("-C it's for-each-ref --format=%(refname) refs/heads/tenon");
    assert_eq!(team.git(&format!("-C it's diff --name-only HEAD {}", branch.trim())), "new\n");
}

#[test]
fn an_agent_is_advised_to_exempt_only_what_is_merely_ignored() {
    let team = Team::new();
    team.commit(&[(".gitignore", ".env\nbuild/\n")]);
    let model = team.serve(calling(vec![write("build/a.py"), write(".env")]));
    team.begin(&[]);
    team.worked("");
    let results = &model.requests()[1].tool_results;
    holds(&results[0], &["exempt it"]);
    holds(&results[1], &["a secrets file"]);
    lacks(&results[1], &["exempt"]);
}
