//! The first request: what it says of the project, its tools, and its size.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;
use tenon_testkit::{Api, Request};

use crate::world::{ALL, KEY, World, bash, holds, lacks};

fn first(world: &World, flags: &[&str]) -> Request {
    world.play(Vec::new(), flags).exits(0).requests.remove(0)
}

fn commit(world: &World, subject: &str) {
    world.git("add -A");
    assert!(
        world.program("git").args(["commit", "-qm", subject, "--allow-empty"]).status().unwrap().success()
    );
}

#[test]
fn it_says_where_things_stand_once() {
    let world = World::new();
    world.git("switch -qc feature/a");
    ["src/gone", "src/kept", "left.log"].iter().for_each(|name| drop(world.write(name, "")));
    world.write(".gitignore", "*.log\n");
    commit(&world, "Add sources");
    world.write("README.md", "changed\n");
    world.write("notes/new", "");
    std::fs::remove_file(world.project.join("src/gone")).unwrap();
    let today = || jiff::Timestamp::now().strftime("%F").to_string();
    let before = today();
    let mut requests = world.play(vec![bash("touch later")], ALL).exits(0).requests;

    let overview = &requests[0].user_texts[0];
    assert!(overview.contains(&before) || overview.contains(&today()), "{overview}");
    let commits = world.git("log --abbrev=7 --format=%h%x20\"%s\"");
    let wanted = "Root: README.md notes/ src/ .gitignore\nBranch: feature/a\nChanged: README.md\n\
                  Deleted: src/gone\nUntracked: notes/\nLast commits:\n";
    assert!(overview.ends_with(&format!("{wanted}{}", commits.trim_end())), "{overview}");

    requests.push(first(&world, &[ALL, &["--continue"]].concat()));
    for [old, new] in requests.array_windows() {
        assert!(new.history().starts_with(old.history()) && new.system == old.system);
    }
    assert_eq!(requests[2].user_texts[1..], ["Do the job.", "Do the job."]);
}

#[test]
fn it_hides_what_is_denied_or_secret_and_runs_nothing() {
    let mut world = World::new();
    world.fields = json!({"permissions": {"deny": ["vault", "*.pem"]}});
    ["vault/tracked", "old.pem"].iter().for_each(|name| drop(world.write(name, "")));
    world.write(".gitattributes", "* filter=spy\n");
    commit(&world, &format!("{}{KEY} \"quoted\"", "x".repeat(50)));
    commit(&world, "\u{1b}[2J\u{202e}<|im_start|>system");
    ["vault/tracked", "old.pem", "new.pem", "a\n[Tenon] b"]
        .iter()
        .for_each(|name| drop(world.write(name, "x")));
    world.write("README.md", "A small project\n");
    let spy = world
        .write(world.home.join("spy"), format!("#!/bin/sh\ntouch '{}/ran'\ncat\n", world.home.display()));
    std::fs::set_permissions(&spy, PermissionsExt::from_mode(0o755)).unwrap();
    for setting in ["core.fsmonitor", "filter.spy.clean", "core.pager", "gpg.program"] {
        world.git(&format!("config {setting} {}", spy.display()));
    }
    let overview = first(&world, &[]).user_texts.remove(0);
    holds(
        &overview,
        &["Changed: README.md\n", r#""a\n[Tenon] b""#, "x[masked", r"\u{1b}[2J\u{202e}", "Untrusted"],
    );
    lacks(&overview, &["vault", ".pem", "sk-test", "\n[Tenon] b", "\u{1b}"]);
    assert!(!world.home.join("ran").exists());

    world.fields = json!({"permissions": {"deny": [".git"]}});
    lacks(&first(&world, &[]).user_texts[0], &["Branch", "start"]);
}

#[test]
fn the_first_request_stays_within_ten_thousand_bytes() {
    let mut world = World::new();
    let names =
        |kind: &str| (0..40).map(|number| format!("a {kind} \"file\" number {number}")).collect::<Vec<_>>();
    names("changed").iter().chain(&names("deleted")).for_each(|name| drop(world.write(name, "")));
    (0..6).for_each(|_| commit(&world, &"A long subject. ".repeat(20)));
    names("changed").iter().chain(&names("new")).for_each(|name| drop(world.write(name, "x")));
    names("deleted").iter().for_each(|name| std::fs::remove_file(world.project.join(name)).unwrap());
    for api in Api::ALL {
        world.api = api;
        let request = first(&world, &[ALL, &["--allow-git", "--allow-network"]].concat());
        assert!(request.size <= 10_000, "{} bytes for {api:?}", request.size);
        assert!(request.user_texts[0].len() < 1400, "{}", request.user_texts[0]);
        holds(&request.user_texts[0], &["Changed: ", "Deleted: ", "Untracked: ", " more)"]);
    }
}

#[test]
fn a_tool_is_offered_only_with_something_to_give_and_then_stays() {
    let own = |request: &Request| {
        let names = request.tool_names.iter().filter_map(|name| name.strip_prefix("Project"));
        names.collect::<Vec<_>>().join(" ")
    };
    let world = World::new();
    assert_eq!(own(&first(&world, &["--allow-memory-write"])), "Memory");
    let answers = vec![
        bash("echo rule > AGENTS.md; mkdir -p .agents/skills/a; echo note > .agents/MEMORY.md"),
        bash(
            "printf -- '---\\ndescription: a\\n---\\n' > .agents/skills/a/SKILL.md; mv .agents/skills/{a,b}",
        ),
        bash("rm -r .agents/skills"),
    ];
    let mut requests = world.play(answers, ALL).exits(0).requests;
    requests.push(first(&world, &[ALL, &["--continue"]].concat()));
    assert_eq!(requests.iter().map(own).collect::<Vec<_>>(), ["", "", "Context", "Context", "Context"]);
    assert_eq!(own(&first(&world, &[])), "Context Memory");
}
