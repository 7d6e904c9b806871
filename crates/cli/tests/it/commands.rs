//! Commands through the binary, at each level of the sandbox.

use std::net::TcpListener;

use serde_json::json;
use tenon_testkit::limits::Machine;
use tenon_testkit::{Answer, ScriptedModel};
use tenon_types::TurnId;

use crate::world::{ALL, KEY, World, bash, call, holds, is_running, lacks};

/// Runs a test at the best level that this machine has, and at level `basic`.
pub fn at_each_level(test: impl Fn(&World) + Sync) {
    [Machine::Unchanged, Machine::WithoutNamespaces]
        .into_iter()
        .for_each(|machine| machine.run(|| test(&World::new())));
}

#[test]
fn the_report_gives_the_level_and_no_level_needs_the_flag() {
    let level = |flags| World::new().play(Vec::new(), flags).exits(0).json()["binding"]["sandbox"].clone();
    assert_eq!(Machine::WithoutNamespaces.run(|| level(ALL)), "basic");
    assert_eq!(Machine::WithoutMounts.run(|| level(ALL)), "basic");
    Machine::WithoutLandlock.run(|| {
        let world = World::new();
        let ran = world.play(vec![bash("touch made")], ALL).exits(2);
        assert!(ran.requests.is_empty() && ran.out.contains("--no-sandbox"));
        world.play(Vec::new(), &[]).exits(0);
        let ran =
            world.play(vec![bash("touch made; env | rev")], &[ALL, &["--no-sandbox"]].concat()).exits(0);
        assert!(world.has("made") && ran.json()["binding"]["sandbox"] == "off");
        lacks(&ran.results()[0], &["9876543210"]);
    });
}

#[test]
fn commands_work_in_the_project_and_reach_nothing_else() {
    at_each_level(|world| {
        let home = world.home.display();
        world.write(world.home.join(".ssh/id_test"), "private-text");
        let answers = vec![
            bash(&format!(
                "touch inside '{home}/new' .git/hooks/new; echo x >> .git/config; git status --short"
            )),
            bash(&format!("cat '{home}/.ssh/id_test' '{home}/.tenon/config.json'")),
        ];
        let configuration = world.read(".git/config");
        let ran = world.play(answers, ALL).exits(0);
        assert!(world.has("inside") && !world.home.join("new").exists() && !world.has(".git/hooks/new"));
        assert_eq!(world.read(".git/config"), configuration);
        lacks(&ran.results()[1], &["private-text", "credentialRef"]);
    });
}

#[test]
fn a_failure_that_the_sandbox_causes_names_the_grant() {
    at_each_level(|world| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let connect = bash(&format!(
            "echo > /dev/tcp/127.0.0.1/{} && echo reached-$((6*7))",
            listener.local_addr().unwrap().port()
        ));
        let ran = world
            .play(vec![bash("git status && touch made"), connect.clone()], &["--allow-command"])
            .exits(0);
        holds(&ran.results()[0], &["nothing to commit", "--allow-write"]);
        holds(&ran.results()[1], &["--allow-network"]);
        holds(&ran.err, &["--allow-write"]);
        assert!(!world.has("made"));
        holds(
            &world.play(vec![connect], &["--allow-command", "--allow-network"]).exits(0).results()[0],
            &["reached-42"],
        );
    });
}

#[test]
fn git_commits_with_its_grant_and_never_waits_for_an_editor() {
    at_each_level(|_| {
        let mut world = World::new();
        world.env.extend(["EDITOR", "GIT_EDITOR", "PAGER"].map(|name| (name.into(), "sleep 600; :".into())));
        let answers = vec![
            bash("touch a; git add a; git commit"),
            bash("read x < /dev/tty"),
            bash("git commit -qm second"),
        ];
        let ran = world.play(answers, &[ALL, &["--allow-git"]].concat()).exits(0);
        ran.results()[..2].iter().for_each(|result| holds(result, &["Exit code"]));
        assert_eq!(world.git("log --format=%s"), "second\nstart\n");
    });
}

#[test]
fn unruly_commands_return_and_their_output_stays_small() {
    let world = World::new();
    let marker = TurnId::random().to_string();
    let answers = vec![
        bash(&format!("sh -c 'sleep 600; : {marker}' & echo back-$((1+1))")),
        bash("seq 1 500000"),
        call("Bash", json!({"command": "yes", "timeout_ms": 200})),
        bash("for i in $(seq 80000); do printf '\\r%d%%' $i; done"),
        bash("cat; printf 'a\\xff\\xfeb'"),
    ];
    let ran = world.play(answers, ALL).exits(0);
    let wanted: [&[&str]; 5] = [
        &["back-2"],
        &["1\n2\n", "bytes cut", "500000"],
        &["imed out"],
        &["80000%"],
        &["a\u{fffd}\u{fffd}b"],
    ];
    ran.results().iter().zip(wanted).for_each(|(result, parts)| holds(result, parts));
    assert!(ran.results().iter().all(|result| result.len() < 34_000) && ran.results()[3].len() < 200);
    assert!(!is_running(&marker) && world.stored().len() < 600_000);
}

#[test]
fn background_jobs_are_read_awaited_and_stopped_and_end_with_the_session() {
    at_each_level(|world| {
        let marker = TurnId::random().to_string();
        let start = |command: &str| call("Bash", json!({"command": command, "background": true}));
        let job = |id: u32, action: &str| call("Job", json!({"id": id, "action": action}));
        let answers = vec![
            bash("mkfifo $TMPDIR/pipe"),
            start("cat $TMPDIR/pipe; exit 4"),
            start("sleep 600"),
            start(&format!("sleep 600; : {marker}")),
            bash("echo through-$((6*7)) > $TMPDIR/pipe"),
            job(1, "wait"),
            job(2, "read"),
            job(2, "stop"),
            job(9, "read"),
        ];
        let ran = world.play(answers, ALL).exits(0);
        let wanted: [&[&str]; 4] = [&["through-42", "4"], &["running"], &["topped"], &["Error"]];
        ran.results()[5..].iter().zip(wanted).for_each(|(result, parts)| holds(result, parts));
        assert!(!is_running(&marker));
    });
}

#[test]
fn what_the_user_saves_between_commands_is_not_the_turns_change() {
    let world = World::new();
    world.write(".gitignore", "ignored\n");
    let project = world.project.clone();
    let model = ScriptedModel::start(move |request| match request.tool_results.len() {
        0 => bash("touch made ignored"),
        _ => {
            // File times move in ticks of a few milliseconds.
            let time = |name| project.join(name).metadata().unwrap().modified().unwrap();
            let ended = std::time::SystemTime::now();
            crate::world::wait_until("the file is newer", || {
                std::fs::write(project.join("saved"), "x").is_ok() && time("saved") > ended
            });
            Answer::text("done")
        }
    });
    assert_eq!(world.run(model, ALL).exits(0).json()["result"]["changedFiles"], json!(["made"]));
}

#[test]
fn a_wait_and_a_job_each_have_their_own_timeout() {
    let start =
        |timeout| call("Bash", json!({"command": "sleep 600", "background": true, "timeout_ms": timeout}));
    let wait = |id, timeout| call("Job", json!({"id": id, "action": "wait", "timeout_ms": timeout}));
    let ran = World::new().play(vec![start(600_000), start(20), wait(1, 20), wait(2, 600_000)], ALL).exits(0);
    holds(&ran.results()[2], &["Job 1 is still running"]);
    holds(&ran.results()[3], &["Job 2 has ended", "Timed out after 20 ms"]);
}

#[test]
fn the_command_after_a_broken_sandbox_gets_a_new_one() {
    let answers = vec![bash("kill -9 $PPID; sleep 600"), bash("echo again-$((6*7))")];
    let ran = World::new().play(answers, &[ALL, &["--no-sandbox"]].concat()).exits(0);
    holds(&ran.results()[0], &["outcome is unknown"]);
    holds(&ran.results()[1], &["again-42"]);
}

#[test]
fn the_git_grant_alone_commits_and_leaves_the_files_read_only() {
    at_each_level(|world| {
        world.write("README.md", "changed\n");
        let answers = vec![bash("git commit -qam second"), bash("touch made")];
        let ran = world.play(answers, &["--allow-command", "--allow-git"]).exits(0);
        assert_eq!(world.git("log --format=%s"), "second\nstart\n");
        holds(&ran.results()[1], &["--allow-write"]);
    });
}

#[test]
fn file_tools_and_commands_follow_gits_global_excludes() {
    at_each_level(|world| {
        world.write(world.home.join(".config/git/ignore"), "*.scratch\n");
        ["left.scratch", "shown.txt"].iter().for_each(|name| drop(world.write(name, "")));
        let ran = world.play(vec![call("ListFiles", json!({})), bash("git status --short")], ALL).exits(0);
        for result in ran.results() {
            holds(result, &["shown.txt"]);
            lacks(result, &["left.scratch"]);
        }
    });
}

#[test]
fn wrong_arguments_are_all_named_and_a_cd_is_said_not_to_last() {
    let world = World::new();
    let answers = vec![
        call("Bash", json!({"comand": "ls", "timeout_ms": "soon"})),
        call("Job", json!({"action": "kill"})),
        bash("cd .git && echo there"),
        bash("pwd"),
    ];
    let ran = world.play(answers, ALL).exits(0);
    let wanted: [&[&str]; 3] = [
        &["use `command`; `command` is missing; `timeout_ms` must be", "Bash takes command, cwd?"],
        &["`id` is missing; `action` must be one of read, wait, stop. Job takes id, action?"],
        &["there\n[A cd does not last", world.project.to_str().unwrap()],
    ];
    ran.results().iter().zip(wanted).for_each(|(result, parts)| holds(result, parts));
    assert_eq!(ran.results()[3].trim_end(), world.project.to_str().unwrap());
}

#[test]
fn a_refusal_is_explained_also_behind_a_pipe() {
    at_each_level(|world| {
        world.write(
            "log",
            "touch: cannot touch 'made': Read-only file system\ntouch: made: Permission denied\n",
        );
        let answers = vec![bash("touch made 2>&1 | tail -n 1"), bash("cat log | tail")];
        let ran = world.play(answers, &["--allow-command"]).exits(0);
        holds(&ran.results()[0], &["--allow-write"]);
        lacks(&ran.results()[1], &["Sandbox"]);
    });
}

/// The file in which a result that was cut is saved.
pub fn saved_in(result: &str) -> &str {
    result.split_once("Read or Search ").unwrap().1.split_once(" …]").unwrap().0
}

#[test]
fn output_that_is_cut_is_saved_masked_for_file_tools_and_commands_until_the_session_ends() {
    let test = |world: &World, flags: &[&str]| {
        let reversed: String = KEY.chars().rev().collect();
        let print = format!("seq -f 'row-%g-x' 25000; echo {reversed} | rev; seq 50000");
        let model = ScriptedModel::start(move |request| match &request.tool_results[..] {
            [] => bash(&print),
            [cut] => call("Search", json!({"pattern": "row-24999-", "path": saved_in(cut), "context": 2})),
            [cut, _] => bash(&format!("grep -c . {0}; sed -n 25001p {0} | rev", saved_in(cut))),
            [_, _, _] => call("Bash", json!({"command": "seq 9000 >&2", "background": true})),
            [_, _, _, _] => call("Job", json!({"id": 1, "action": "wait"})),
            [_, _, _, _, cut] => call("Read", json!({"path": saved_in(cut), "offset": 4500, "limit": 1})),
            _ => Answer::text("done"),
        });
        let ran = world.run(model, flags).exits(0);
        holds(&ran.results()[1], &["row-25000-x", "[masked:"]);
        holds(&ran.results()[2], &["75001\n", ":deksam["]);
        holds(&ran.results()[5], &["4500|4500"]);
        assert!(!std::path::Path::new(saved_in(&ran.results()[0])).exists());
        assert_eq!(ran.json()["result"]["changedFiles"], json!([]));
    };
    at_each_level(|world| test(world, ALL));
    test(&World::new(), &[ALL, &["--no-sandbox"]].concat());
}
