use std::net::TcpListener;

use tenon_agent::{Confinement, Mode};
use tenon_testkit::limits::Machine;
use tenon_types::Action;

use super::*;
use crate::world::{holds, is_running, lacks};

const LEVELS: [Machine; 2] = [Machine::Unchanged, Machine::WithoutNamespaces];

#[test]
fn a_remembered_prefix_covers_a_compound_command_only_with_every_part() {
    let world = World::new();
    let mut session = Session::new(&world, &[]);
    let (approval, result) = session.asked(bash("git log -1"), Verdict::Session);
    let shown = Action::Command {
        command: "git log -1".into(),
        cwd: world.project.clone(),
        confined: true,
        background: false,
    };
    assert_eq!((approval.action, approval.grants), (shown, grants(&[Grant::Write, Grant::Command])));
    holds(&result, &["start"]);
    holds(&session.unasked(bash("git log --oneline")), &["start"]);

    let (approval, _) = session.asked(bash("git log && touch x"), DENY);
    assert!(approval.such_calls.unwrap() == "`touch …`" && !world.has("x"));
    session.asked(bash("touch y"), Verdict::Session);
    session.unasked(bash("git log && touch x"));
    assert!(world.has("x") && world.has("y"));
    assert_eq!(session.seat.permissions.remembered(), ["`git log …`", "`touch …`"]);
}

#[test]
fn approved_commands_write_and_share_a_sandbox() {
    for machine in LEVELS {
        machine.run(|| {
            let world = World::new();
            let mut session = Session::new(&world, &[]);
            session.asked(bash("mkfifo $TMPDIR/pipe && rm README.md"), Verdict::Once);
            let server = json!({"command": "echo served > $TMPDIR/pipe", "background": true});
            session.asked(call("Bash", server), Verdict::Once);
            holds(&session.asked(bash("cat $TMPDIR/pipe"), Verdict::Once).1, &["served"]);
            holds(&session.unasked(call("Job", json!({"id": 1, "action": "wait"}))), &["exit code 0"]);
            assert!(!world.has("README.md"));
        });
    }
}

#[test]
fn a_blocked_command_gets_the_network_once_in_a_sandbox_that_ends_with_it() {
    for machine in LEVELS {
        machine.run(|| {
            let (world, server, marker) =
                (World::new(), TcpListener::bind("127.0.0.1:0").unwrap(), sleeper());
            let connect =
                format!(": < /dev/tcp/127.0.0.1/{} && echo reached", server.local_addr().unwrap().port());
            let mut session = Session::new(&world, &[Grant::Write, Grant::Command]);
            holds(&session.unasked(bash(&connect)), &[r#""grants": ["network"]"#]);

            let lingering = format!("sleep {marker} & {connect}");
            let (approval, result) = session.asked(bash_with(&lingering, json!(["network"])), Verdict::Once);
            assert_eq!((approval.grants, result.trim()), (grants(&[Grant::Network]), "reached"));
            assert!(!is_running(&marker) && !session.agent.has_processes());
            assert_eq!(session.seat.log.intents(), 2);

            let job = json!({"command": lingering, "grants": ["network"], "background": true});
            session.asked(call("Bash", job), Verdict::Once);
            lacks(&session.unasked(bash(&connect)), &["reached"]);
            session.unasked(call("Job", json!({"id": 1, "action": "stop"})));
            assert!(!is_running(&marker));
        });
    }
}

#[test]
fn one_command_gets_the_real_secrets_once_that_is_approved() {
    let world = World::new();
    world.write(".env", "DB_PASSWORD=Tr0ub4dor&3xy\n");
    let mut session = Session::new(&world, &[Grant::Write, Grant::Command]);
    holds(&session.unasked(bash("rev .env")), &[r#""grants": ["secrets"]"#]);
    let (approval, result) = session.asked(bash_with("rev .env", json!(["secrets"])), Verdict::Once);
    assert_eq!((approval.grants, result.trim()), (grants(&[Grant::Secrets]), "yx3&rod4bu0rT=DROWSSAP_BD"));
    lacks(&session.unasked(bash("rev .env")), &["rod4bu0rT"]);
}

#[test]
fn a_rule_covers_no_more_than_the_grants_that_it_was_approved_with() {
    let world = World::new();
    world.write("new", "x");
    let mut session = Session::new(&world, &[]);
    let (_, result) = session.asked(bash("git add new"), Verdict::Session);
    if session.has_namespaces() {
        holds(&result, &[r#""grants": ["git"]"#]);
    }
    let (approval, _) = session.asked(bash_with("git add new", json!(["git"])), Verdict::Session);
    assert_eq!(approval.such_calls.unwrap(), "`git add …` with writes to .git");
    assert_eq!(world.git("status --short"), "A  new\n");
    session.unasked(bash_with("git add .", json!(["git"])));
    session.asked(bash_with("git add .", json!(["git", "network"])), DENY);
    session.asked(bash("ls"), Verdict::Session);
    session.asked(bash_with("git add . && ls", json!(["git"])), DENY);
    assert_eq!(session.seat.permissions.remembered(), ["`git add …` with writes to .git", "`ls …`"]);
}

#[test]
fn commands_that_a_flag_allows_cannot_write_until_that_is_approved() {
    let world = World::new();
    let mut session = Session::new(&world, &[Grant::Command]);
    holds(&session.unasked(bash("touch a")), &[r#""grants": ["write"]"#]);
    let (approval, _) = session.asked(bash_with("touch b", json!(["write"])), Verdict::Once);
    assert_eq!(approval.grants, grants(&[Grant::Write]));
    session.unasked(bash("touch c"));
    session.set_mode(Mode::Sandbox);
    session.unasked(bash("touch d"));
    session.set_mode(Mode::Ask);
    session.unasked(bash("touch e"));
    assert_eq!(["a", "b", "c", "d", "e"].map(|name| world.has(name)), [false, true, false, true, false]);
}

#[test]
fn a_command_runs_only_in_the_folder_that_was_shown() {
    let world = World::new();
    let link = world.project.join("link");
    let point_at = |folder: &str| std::os::unix::fs::symlink(folder, &link).unwrap();
    ["one/file", "two/file"].iter().for_each(|path| drop(world.write(path, "")));
    point_at("one");
    let mut session = Session::new(&world, &[]);
    let remove = call("Bash", json!({"command": "rm file", "cwd": "link"}));
    let (_, result) = session.turn(vec![remove], async |seat| {
        let (_, answer) = seat.question().await;
        std::fs::remove_file(&link).unwrap();
        point_at("two");
        answer.send(Verdict::Once).unwrap();
    });
    holds(&result, &["changed while"]);
    assert!(world.has("one/file") && world.has("two/file"));
}

#[test]
fn a_reviewed_command_is_asked_for_what_it_lacks() {
    let mut world = World::new();
    let spec = |line, effect| json!({"executable": "/bin/sh", "argv": ["-c", line], "effect": effect});
    world.fields = json!({"command": {"specs": [spec("echo > a", "read"), spec("echo > b", "write")]}});
    let run = |line| call("Command", json!({"executable": "/bin/sh", "argv": ["-c", line]}));
    let mut session = Session::new(&world, &[Grant::Command]);
    let (approval, _) = session.asked(run("echo > b"), Verdict::Session);
    assert_eq!(approval.such_calls.unwrap(), "exactly `/bin/sh -c 'echo > b'` with writes in the project");
    lacks(&session.unasked(run("echo > b")), &["Error"]);
    session.unasked(run("echo > a"));
    holds(&session.unasked(run("echo > c")), &["not a reviewed command"]);
    assert!(world.has("b") && !world.has("a"));
}

#[test]
fn where_nothing_can_be_confined_each_command_is_asked_unless_that_is_waived() {
    Machine::WithoutLandlock.run(|| {
        let world = World::new();
        let flags = [Grant::Write, Grant::Command];
        let mut session = Session::new(&world, &flags);
        for _ in 0..2 {
            let (approval, result) = session.asked(bash("ls"), Verdict::Session);
            assert!(matches!(approval.action, Action::Command { confined: false, .. }));
            assert_eq!((approval.such_calls, result.trim()), (None, "README.md"));
        }
        session.unasked(write("a", "1"));
        session.set_mode(Mode::ReadOnly);
        holds(&session.unasked(bash("ls")), &["read-only"]);

        let waived =
            Authority { grants: grants(&flags), confinement: Confinement::None, ..Authority::default() };
        holds(&Session::resume(&world, &waived, Vec::new()).unasked(bash("ls")), &["README.md"]);
    });
}

#[test]
fn a_headless_run_takes_no_grants_from_the_model() {
    let world = World::new();
    let ran = world.play(vec![bash_with("touch a", json!(["write"]))], &["--allow-command"]).exits(0);
    holds(&ran.results()[0], &["`grants` is not an argument"]);
    lacks(&ran.requests[0].raw, &["\"grants\"", "Your permissions now"]);
    assert!(!world.has("a"));
}

#[test]
fn input_to_a_job_is_asked_like_a_command_with_its_grants_and_never_remembered() {
    let world = World::new();
    let mut session = Session::new(&world, &[]);
    let command = "printf '> '; bash";
    let typing = |id: u32, input: &str| call("Job", json!({"id": id, "input": input, "action": "wait"}));
    session.asked(bash("touch a"), Verdict::Session);
    session.asked(call("Bash", json!({"command": command, "tty": true})), Verdict::Session);
    let (approval, _) = session.asked(typing(1, "touch denied\n"), DENY);
    assert_eq!(approval.action, Action::Input { command: command.into(), input: "touch denied\n".into() });
    assert_eq!(approval.such_calls, None);
    session.unasked(call("Job", json!({"id": 1})));
    session.asked(typing(1, "touch allowed; exit\n"), Verdict::Once);
    assert!(world.has("allowed") && !world.has("denied"));

    session.set_mode(Mode::Sandbox);
    session.unasked(call("Bash", json!({"command": command, "tty": true})));
    holds(&session.unasked(typing(2, "exit\n")), &["exit code 0"]);
    session.asked(call("Bash", json!({"command": command, "tty": true, "grants": ["git"]})), Verdict::Once);
    assert_eq!(session.asked(typing(3, "git tag a\n"), DENY).0.grants, grants(&[Grant::Git]));
}
