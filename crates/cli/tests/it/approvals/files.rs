use tenon_types::Action;

use super::*;
use crate::world::{holds, lacks};

#[test]
fn a_change_is_shown_before_its_intent_is_recorded_and_allowed_once() {
    let world = World::new();
    let mut session = Session::new(&world, &[]);
    session.turn(vec![edit("README.md", "small", "large")], async |seat| {
        let (approval, answer) = seat.question().await;
        let (before, after) = (Some("a small project\n".into()), Some("a large project\n".into()));
        assert_eq!(approval.action, Action::Change { path: world.project.join("README.md"), before, after });
        assert_eq!(
            (approval.grants, approval.such_calls),
            (grants(&[Grant::Write]), Some("file changes".into()))
        );
        assert_eq!((seat.log.intents(), world.read("README.md")), (0, "a small project\n".into()));
        answer.send(Verdict::Once).unwrap();
    });
    assert_eq!((session.seat.log.intents(), world.read("README.md")), (1, "a large project\n".into()));

    let (approval, result) =
        session.asked(write("new", "x"), Verdict::Deny { note: Some("Call it old.".into()) });
    assert!(matches!(approval.action, Action::Change { before: None, .. }));
    holds(&result, &["denied", "Call it old."]);
    assert!(!world.has("new") && session.seat.log.intents() == 1);
}

#[test]
fn a_call_that_would_fail_or_is_forbidden_is_not_asked() {
    let mut world = World::new();
    world.fields = json!({"permissions": {"deny": ["vault/**", "touch"]}});
    let mut session = Session::new(&world, &[]);
    for (call, cause) in [
        (write("README.md", "x"), "exists"),
        (write("../outside", "x"), "outside"),
        (write(".git/config", "x"), ".git"),
        (write("vault/a", "x"), "permissions.deny"),
        (edit("README.md", "absent", "x"), "Error"),
        (bash("ls && touch x"), "permissions.deny"),
        (bash(" "), "empty"),
        (bash_with("ls", json!(["memory-write"])), "network"),
        (call("Job", json!({"id": 1, "action": "read"})), "no job"),
    ] {
        holds(&session.unasked(call), &[cause]);
    }
}

#[test]
fn a_file_saved_while_the_question_is_open_is_left_alone() {
    let world = World::new();
    let mut session = Session::new(&world, &[]);
    let (_, result) = session.turn(vec![edit("README.md", "small", "large")], async |seat| {
        let (_, answer) = seat.question().await;
        world.write("README.md", "a small project of mine\n");
        answer.send(Verdict::Once).unwrap();
    });
    holds(&result, &["changed while"]);
    assert_eq!(world.read("README.md"), "a small project of mine\n");
}

#[test]
fn allowing_file_changes_covers_neither_the_memory_nor_commands() {
    let world = World::new();
    let mut session = Session::new(&world, &[]);
    session.asked(write("a", "1"), Verdict::Session);
    session.unasked(edit("a", "1", "2"));
    assert_eq!(world.read("a"), "2");
    assert_eq!(session.seat.permissions.remembered(), ["file changes"]);

    let replace = call("ProjectMemory", json!({"action": "replace", "content": "one"}));
    let delete = call("ProjectMemory", json!({"action": "delete"}));
    for change in [replace, edit(".agents/MEMORY.md", "one", "two"), delete] {
        let (approval, result) = session.asked(change, Verdict::Session);
        assert!(approval.grants.contains(&Grant::MemoryWrite) && approval.such_calls.is_none());
        lacks(&result, &["Error"]);
    }
    holds(&session.unasked(call("ProjectMemory", json!({"action": "read"}))), &["no memory"]);
    session.asked(bash("touch b"), DENY);
    assert!(!world.has("b"));
}

#[test]
fn a_question_holds_text_and_no_secret() {
    let mut world = World::new();
    world.env.insert("DEPLOY_TOKEN".into(), "0123456789abcdefXYZ".into());
    let text = "\u{feff}token 0123456789abcdefXYZ\nold\n";
    world.write("notes", text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    let mut session = Session::new(&world, &[]);
    let (approval, _) = session.asked(edit("notes", "old", "new"), DENY);
    holds(&json!(approval), &[r#""after":"token [masked:DEPLOY_TOKEN]\nnew\n""#]);
    let (other, _) = session.asked(bash("./deploy 0123456789abcdefXYZ"), Verdict::Session);
    lacks(&json!([approval, other, session.seat.permissions.remembered()]), &["abcdefXYZ"]);
}

#[test]
fn cancelling_withdraws_the_question() {
    let world = World::new();
    let mut session = Session::new(&world, &[]);
    let mut open = None;
    let (status, result) = session.turn(vec![write("a", "1")], async |seat| {
        open = Some(seat.question().await.1);
        seat.cancel.cancel();
    });
    assert!(status == Status::Cancelled && open.unwrap().is_closed() && !world.has("a"));
    holds(&result, &["Not run"]);
    session.asked(write("a", "1"), Verdict::Once);
    assert!(world.has("a"));
}

#[test]
fn a_crash_while_asking_leaves_the_session_sound_and_remembers_no_rule() {
    let world = World::new();
    let mut session = Session::new(&world, &[]);
    session.asked(bash("ls"), Verdict::Session);
    let mut on_disk = Vec::new();
    session.turn(vec![bash("touch a")], async |seat| {
        let _unanswered = seat.question().await;
        seat.log.wait_for(|event| matches!(event, Event::ModelReplied(_))).await;
        on_disk = seat.log.events.lock().unwrap().clone();
    });
    let mut resumed = Session::resume(&world, &Authority::default(), on_disk);
    resumed.asked(bash("ls"), DENY);
    let first = &resumed.model.requests()[0];
    holds(first.tool_results.last().unwrap(), &["before this call had any effect"]);
    assert_eq!(first.raw.matches("Your permissions now").count(), 1);
    lacks(&first.raw, &["no longer applies"]);
    assert!(!world.has("a"));
}

#[test]
fn a_patch_is_one_question_that_shows_each_file() {
    let world = World::new();
    let mut session = Session::new(&world, &[]);
    let input = "*** Begin Patch\n*** Update File: README.md\n*** Move to: moved\n*** End Patch";
    let patch = || crate::world::call("apply_patch", json!({"input": input}));
    let (approval, _) = session.asked(patch(), Verdict::Deny { note: None });
    let text = || Some("a small project\n".to_owned());
    let changes = vec![
        Action::Change { path: world.project.join("moved"), before: None, after: text() },
        Action::Change { path: world.project.join("README.md"), before: text(), after: None },
    ];
    assert_eq!((approval.action, world.has("moved")), (Action::Changes { changes }, false));
    session.asked(patch(), Verdict::Session);
    holds(&session.unasked(edit("moved", "small", "large")), &["Edited"]);
}
