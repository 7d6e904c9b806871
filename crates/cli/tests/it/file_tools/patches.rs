use serde_json::json;
use tenon_testkit::Answer;

use crate::world::{ALL, World, bash, call, holds};

const PATCH: &str = "*** Begin Patch\n*** Add File: sub/new\n+new\n*** Delete File: gone\n*** Update File: README.md\n@@\n\
                     -a small project\n+patched\n*** End Patch";

fn patch() -> Answer {
    call("apply_patch", json!({"input": PATCH}))
}

fn state(world: &World) -> (bool, bool, String) {
    (world.has("sub/new"), world.has("gone"), world.read("README.md"))
}

fn before() -> (bool, bool, String) {
    (false, true, "a small project\n".into())
}

fn after() -> (bool, bool, String) {
    (true, false, "patched\n".into())
}

#[test]
fn a_patch_is_taken_in_each_form_needs_its_grant_and_is_undone() {
    let world = World::new();
    world.write("gone", "");
    let document = format!("apply_patch <<'EOF'\n{PATCH}\nEOF\n");
    let refused = world.play(vec![bash(&document)], &["--allow-command"]);
    holds(&refused.results()[0], &["--allow-write"]);
    let more = world.play(vec![bash(&format!("{document}touch more"))], ALL);
    holds(&more.results()[0], &["a call of its own"]);
    assert_eq!(state(&world), before());
    for form in [
        patch(),
        bash(&document),
        call("shell", json!({"command": ["apply_patch", PATCH]})),
        call("exec_command", json!({"cmd": format!("cd '..' && {document}"), "workdir": ".git"})),
    ] {
        let ran = world.play(vec![form], ALL).exits(0);
        assert_eq!(ran.json()["result"]["changedFiles"], json!(["README.md", "gone", "sub/new"]));
        assert_eq!(state(&world), after());
        world.ok(&["undo", "--yes"]);
        assert_eq!((state(&world), world.has("sub")), (before(), false));
    }
}

#[test]
fn it_is_offered_to_the_models_that_know_it() {
    let mut world = World::new();
    let offered = |world: &World, model: &str| {
        let mut names = world.play(Vec::new(), &["--allow-write", "--model", model]).exits(0).requests[0]
            .tool_names
            .clone();
        names.retain(|name| ["Edit", "Write", "apply_patch"].contains(&name.as_str()));
        names.join(" ")
    };
    assert_eq!(["gpt-5.2", "gpt-4.1-mini"].map(|model| offered(&world, model)), ["apply_patch"; 2]);
    assert_eq!(["gpt-4o", "gpt-oss-20b"].map(|model| offered(&world, model)), ["Edit Write"; 2]);
    world.fields = json!({"tools": ["edit"]});
    assert_eq!(offered(&world, "gpt-5.2"), "Edit");
}

/// Kills a run at the first such failpoint of its patch, and gives its session.
#[cfg(debug_assertions)]
fn killed_at(world: &World, point: &str) -> String {
    use std::io::{BufRead, BufReader};
    use std::os::unix::net::{UnixListener, UnixStream};

    world.write("gone", "");
    let session = world.play(Vec::new(), &[]).exits(0).session();
    let _model = world.serve(tenon_testkit::ScriptedModel::play(vec![patch()]));
    let socket = world.home.join("failpoints");
    let points = UnixListener::bind(&socket).unwrap();
    let mut command = world.command(&["run", "go", "--allow-write", "--session", &session]);
    let killed = crate::world::Running::start(command.env("TENON_FAILPOINTS", socket));
    let is_it = |held: &UnixStream| BufReader::new(held).lines().next().unwrap().unwrap().ends_with(point);
    let _held = points.incoming().flatten().find(is_it);
    killed.signal(rustix::process::Signal::KILL).finish();
    session
}

#[cfg(debug_assertions)]
#[test]
fn after_a_crash_a_patch_is_whole_or_taken_back() {
    for (point, words, wanted) in [
        ("patch.backup:after", "was not applied", before()),
        ("file.create:after", "was not applied", before()),
        ("file.replace:before", "was not applied", before()),
        ("file.delete:before", "was not applied", before()),
        ("file.delete:after", "whole patch was applied", after()),
    ] {
        let world = World::new();
        let session = killed_at(&world, point);
        let ran = world.play(Vec::new(), &["--allow-write", "--session", &session]).exits(0);
        holds(&ran.results()[0], &[words]);
        assert_eq!(state(&world), wanted, "{point}");
        assert!(!world.git("status --porcelain -uall").contains(".tenon-"));
    }
}

#[cfg(debug_assertions)]
#[test]
fn half_a_patch_stays_and_is_named_without_the_grant_or_after_the_users_change() {
    for has_grant in [false, true] {
        let world = World::new();
        let session = killed_at(&world, "file.delete:before");
        let mut flags = vec!["--session", &session];
        if has_grant {
            flags.push("--allow-write");
            world.write("gone", "the user's");
        }
        let ran = world.play(Vec::new(), &flags).exits(0);
        holds(&ran.results()[0], &["but not sub/new, README.md (the user can find its old content"]);
        assert_eq!(state(&world), (true, true, "patched\n".into()));
    }
}
