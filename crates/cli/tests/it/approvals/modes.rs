use tenon_agent::Mode;

use super::*;
use crate::world::{holds, is_running, lacks, wait_until};

#[test]
fn the_flags_and_the_mode_give_the_grants() {
    use Grant::{Command, Network, Write};
    let world = World::new();
    for (flags, initial, when_asking) in [
        (&[][..], Mode::Ask, &[][..]),
        (&[Write, Network], Mode::Ask, &[Write, Network]),
        (&[Write, Command, Network], Mode::Sandbox, &[Network]),
    ] {
        let session = Session::new(&world, flags);
        let permissions = &session.seat.permissions;
        assert_eq!((permissions.mode(), permissions.grants()), (initial, grants(flags)));
        assert_eq!(Mode::initial(&Authority { grants: grants(flags), ..Authority::default() }), initial);
        session.set_mode(Mode::ReadOnly);
        for wanted in [when_asking, &[flags, &[Write, Command]].concat(), &[]] {
            session.set_mode(permissions.mode().next());
            assert_eq!(permissions.grants(), grants(wanted));
        }
    }
}

#[test]
fn a_narrower_mode_is_not_outflanked_by_rules() {
    let world = World::new();
    let mut session = Session::new(&world, &[Grant::Write, Grant::Command]);
    session.asked(bash_with("touch a", json!(["git"])), Verdict::Session);
    session.set_mode(Mode::Ask);
    session.asked(bash_with("touch b", json!(["git"])), Verdict::Session);
    session.asked(write("c", ""), Verdict::Session);
    session.set_mode(Mode::ReadOnly);
    let memory = call("ProjectMemory", json!({"action": "replace", "content": "x"}));
    for effect in [bash("touch d"), write("d", ""), memory] {
        holds(&session.unasked(effect), &["read-only"]);
    }
    holds(&session.unasked(crate::world::read("README.md")), &["small"]);
    assert!(!world.has("d"));
    session.set_mode(Mode::Ask);
    session.unasked(bash("touch d"));
    assert!(world.has("d"));
}

#[test]
fn narrowing_ends_every_process_and_widening_none() {
    let (world, markers) = (World::new(), [sleeper(), sleeper(), sleeper(), sleeper()]);
    let [job, leftover, wider, foreground] = markers.each_ref().map(|marker| format!("sleep {marker}"));
    let mut session = Session::new(&world, &[]);
    session.asked(call("Bash", json!({"command": job, "background": true})), Verdict::Once);
    session.set_mode(Mode::Sandbox);
    session.unasked(bash(&format!("{leftover} &")));
    session
        .asked(call("Bash", json!({"command": wider, "background": true, "grants": ["git"]})), Verdict::Once);
    let (status, result) = session.turn(vec![bash(&foreground)], async |seat| {
        let all = markers.clone();
        let started = move || wait_until("all run", || all.iter().all(|marker| is_running(marker)));
        tokio::task::spawn_blocking(started).await.unwrap();
        let _keeps_the_turn_open = seat.log.slow_disk.lock().await;
        seat.permissions.set_mode(Mode::Ask).await;
        assert!(!markers.iter().any(|marker| is_running(marker)));
    });
    assert_eq!(status, Status::Completed);
    holds(&result, &["killed", "narrowed"]);
    holds(&session.unasked(call("Job", json!({"id": 1, "action": "read"}))), &["stopped"]);
    holds(&session.asked(bash("ls"), Verdict::Once).1, &["README.md"]);
}

#[test]
fn narrowing_withdraws_a_question_and_decides_the_call_anew() {
    let world = World::new();
    let mut session = Session::new(&world, &[Grant::Write, Grant::Command]);
    let (_, result) = session.turn(vec![bash_with("touch a", json!(["git"]))], async |seat| {
        let (_, first) = seat.question().await;
        seat.permissions.set_mode(Mode::Ask).await;
        let (approval, second) = seat.question().await;
        assert!(first.is_closed());
        assert_eq!(approval.grants, grants(&[Grant::Write, Grant::Command, Grant::Git]));
        second.send(Verdict::Session).unwrap();
        seat.permissions.set_mode(Mode::ReadOnly).await;
    });
    holds(&result, &["read-only"]);
    assert!(!world.has("a") && session.seat.permissions.remembered().is_empty());
}

#[test]
fn a_call_that_was_approved_does_not_run_after_a_narrowing() {
    for effect in [write("a", ""), bash("touch a")] {
        let world = World::new();
        let mut session = Session::new(&world, &[]);
        let (_, result) = session.turn(vec![effect], async |seat| {
            let (_, answer) = seat.question().await;
            seat.log.wait_for(|event| matches!(event, Event::ModelReplied(_))).await;
            let _held = seat.log.slow_disk.lock().await;
            answer.send(Verdict::Once).unwrap();
            seat.log.wait_for(|event| matches!(event, Event::CallStarted { .. })).await;
            seat.permissions.set_mode(Mode::ReadOnly).await;
            seat.permissions.set_mode(Mode::Ask).await;
        });
        holds(&result, &["Not run", "narrowed"]);
        assert!(!world.has("a"));
    }
}

#[test]
fn a_change_of_mode_is_appended_at_the_next_step() {
    let world = World::new();
    let mut session = Session::new(&world, &[]);
    session.turn(vec![write("a", ""), write("b", "")], async |seat| {
        let (_, answer) = seat.question().await;
        seat.permissions.set_mode(Mode::Sandbox).await;
        answer.send(Verdict::Once).unwrap();
    });
    session.set_mode(Mode::ReadOnly);
    session.turn(Vec::new(), async |_| {});
    let requests = session.model.requests();
    let told: Vec<_> =
        requests.iter().map(|request| request.raw.matches("[Tenon] Your permissions").count()).collect();
    assert_eq!(told, [1, 2, 2, 3]);
    holds(requests[1].history().last().unwrap(), &["Allowed: reading, changing files, running commands."]);
    holds(&requests[3].raw, &["read-only mode"]);
    lacks(&requests[3].raw, &["Nobody", "--allow", "flag allows"]);
    for pair in requests.windows(2) {
        assert!(pair[1].history().starts_with(pair[0].history()));
        assert_eq!((&pair[0].system, &pair[0].body["tools"]), (&pair[1].system, &pair[1].body["tools"]));
    }
    assert!(requests[0].size <= 10_000, "{} bytes", requests[0].size);
}
