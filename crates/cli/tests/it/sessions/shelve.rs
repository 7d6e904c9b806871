//! Archiving, restoring, deleting and cleaning up.

use super::*;
use crate::tasks::Team;

#[test]
fn an_archived_session_can_be_read_and_goes_on_once_restored() {
    let world = World::new();
    let id = world.said("shelved words", vec![read("README.md")], &[]);
    let views =
        || ["verify", "replay", "export", "timeline", "history"].map(|verb| world.sessions(&[verb, &id]));
    let before = views();
    world.sessions(&["archive", &id, "--dry-run"]);
    assert_eq!(world.sessions(&["show", &id])["archived"], false);
    world.sessions(&["archive", &id]);
    assert_eq!((views(), &world.sessions(&["show", &id])["archived"]), (before, &json!(true)));
    for verb in [&["list"][..], &["search", "shelved"]] {
        assert!(each(&world.sessions(verb), "id").is_empty());
        assert_eq!(each(&world.sessions(&[verb, &["--include-archived"]].concat()), "id"), [&id]);
    }
    holds(
        &world.play(Vec::new(), &["--session", &id]).exits(1).error(),
        &["session_archived", "sessions restore"],
    );
    world.sessions(&["restore", &id]);
    holds(&world.play(Vec::new(), &["--continue"]).exits(0).requests[0].raw, &["shelved words"]);
}

#[test]
fn deleting_needs_consent_and_leaves_nothing() {
    let world = World::new();
    let id = world.said("private words", vec![bash("echo made > made")], ALL);
    world.refuses(&["delete", &id], 2, "confirmation_required");
    world.refuses(&["delete", &id, "nonesuch", "--yes"], 1, "session_not_found");
    assert_eq!(each(&world.sessions(&["delete", &id, "--dry-run", "--yes"]), "id"), [&id]);
    holds(&world.stored(), &["private words"]);
    world.sessions(&["delete", &id, "--yes"]);
    lacks(&world.stored(), &["private words", &id]);
    world.refuses(&["show", &id], 1, "session_not_found");
    assert_eq!(world.tenon(&["undo", "--yes"]).exits(1).error()["code"], "nothing_to_undo");
}

#[test]
fn a_fork_can_undo_the_turns_of_a_source_that_is_deleted() {
    let world = World::new();
    let id = world.said("make it", vec![bash("echo made > made")], ALL);
    let fork = world.sessions(&["fork", &id])["id"].as_str().unwrap()[..8].to_owned();
    world.sessions(&["delete", &id, "--yes"]);
    assert_eq!(each(&world.sessions(&["diff", &fork]), "path"), ["made"]);
    world.ok(&["undo", "--session", &fork, "--yes"]);
    assert!(!world.has("made"));
}

#[test]
fn cleanup_takes_only_old_sessions_that_nobody_uses() {
    let world = World::new();
    let [old, recent] = ["old", "recent"].map(|prompt| world.said(prompt, Vec::new(), &[]));
    let model = world.serve(ScriptedModel::play(vec![Answer::silence()]));
    let _running = world.start(&["run", "busy"]);
    model.wait_for(1);
    let busy = each(&world.sessions(&["list"]), "id")[0].to_owned();
    let database = rusqlite::Connection::open(world.state.join("tenon.db")).unwrap();
    database
        .execute(
            "UPDATE sessions SET updated_at = updated_at - iif(id = ?1, 29, 31) * 86400000000, \
             recency = recency - iif(id = ?1, 29, 31) * 86400000000",
            [&recent],
        )
        .unwrap();

    world.refuses(&["delete", &old, &busy, "--yes"], 1, "session_busy");
    world.refuses(&["archive", &busy], 1, "session_busy");
    world.refuses(&["cleanup", "--older-than", "30d", "--delete"], 2, "confirmation_required");
    for age in ["30", "3m", "1.5d", "99999999999d"] {
        world.tenon(&["sessions", "cleanup", "--older-than", age, "--delete", "--yes"]).exits(2);
    }
    assert!(each(&world.sessions(&["cleanup", "--older-than", "4000000000w", "--archive"]), "id").is_empty());
    for action in ["--archive", "--delete"] {
        let report = world.sessions(&["cleanup", "--older-than", "30d", action, "--yes"]);
        assert_eq!((each(&report, "id"), &report["skipped"][0]["id"]), (vec![&*old], &json!(busy)));
    }
    assert_eq!(each(&world.sessions(&["list", "--include-archived"]), "id"), [&recent, &busy]);
}

#[test]
fn a_task_keeps_its_sessions_for_as_long_as_it_can_go_on() {
    let (team, _model) = Team::manual(&[]);
    team.worked("echo x > x");
    team.task(&["cancel", "task-1"]);
    let id = each(&team.sessions(&["list"]), "id").concat();
    team.refuses(&["delete", &id, "--yes"], 1, "session_in_task");
    team.task(&["archive", "task-1"]);
    team.sessions(&["delete", &id, "--yes"]);
}
