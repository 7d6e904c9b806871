//! The store that the sessions of a root share.

use tenon_host::checkpoints::{self, Direction};

use super::Rig;
use crate::checkpoints::rig::{lines, picture};

const MIB: usize = 1 << 20;

fn size(rig: &Rig) -> usize {
    picture(&rig.state).values().map(|(_, bytes)| bytes.len()).sum()
}

#[test]
fn the_store_is_private_and_holds_each_content_once() {
    let rig = Rig::new("head -c 2000000 /dev/urandom > big; cp big twin");
    for _ in 0..5 {
        rig.another_session().turn("cp big copy; mv copy $(ls | wc -l)");
    }
    assert!(size(&rig) < 3 * MIB, "{}", size(&rig));
    assert!(picture(&rig.state).values().all(|(mode, _)| [0o040_700, 0o100_600].contains(mode)));
}

#[test]
fn versions_that_no_turn_needs_are_dropped() {
    let rig = Rig::new("");
    for _ in 0..8 {
        rig.command("head -c 3000000 /dev/urandom > scratch");
    }
    rig.finish();
    assert!(size(&rig) < 4 * MIB, "{}", size(&rig));
    rig.undo();
    rig.redo();
    assert_eq!(rig.root.join("scratch").metadata().unwrap().len(), 3_000_000);
}

#[test]
fn forgetting_a_session_frees_what_only_it_used() {
    let first = Rig::new("head -c 2000000 /dev/urandom > big; echo SECRET=hunter2 > .env");
    let second = first.another_session();
    first.turn("rm big");
    second.turn("rm .env");
    checkpoints::forget(&first.state, &first.session).unwrap();
    assert!(size(&first) < MIB, "{}", size(&first));
    assert_eq!(first.undo_refusal().unwrap(), "nothing_to_undo");
    second.undo();
    assert!(second.has(".env"));
    checkpoints::forget(&second.state, &second.session).unwrap();
    let stored = picture(&second.state);
    assert!(stored.values().all(|(_, bytes)| memchr::memmem::find(bytes, b"hunter2").is_none()));
}

#[test]
fn a_fork_inherits_only_the_turns_that_it_took() {
    let source = Rig::new("");
    let (fork, turns) = (source.another_session(), [source.turn("touch a"), source.turn("touch b")]);
    checkpoints::inherit(&source.state, &source.session, &fork.session, &turns[..1]).unwrap();
    checkpoints::forget(&source.state, &source.session).unwrap();
    assert_eq!(lines(&fork.undo()), ["remove   a"]);
    assert_eq!(fork.undo_refusal().unwrap(), "nothing_to_undo");
}

#[test]
fn the_newest_session_is_the_one_with_something_to_undo() {
    let first = Rig::new("");
    let second = first.another_session();
    let newest = |direction| checkpoints::newest(&first.state, &first.root, direction).unwrap();
    assert_eq!(newest(Direction::Undo), None);
    first.turn("touch a");
    second.turn("touch b");
    first.turn("true");
    assert_eq!([Direction::Undo, Direction::Redo].map(newest), [Some(second.session.clone()), None]);
    second.undo();
    assert_eq!(
        [Direction::Undo, Direction::Redo].map(newest),
        [&first, &second].map(|it| Some(it.session.clone()))
    );
}

#[test]
fn sessions_share_the_store_at_the_same_time() {
    let rig = Rig::new("for n in 0 1 2 3 4 5; do echo old $n > $n; done");
    let (before, sessions) = (rig.picture(), [(); 6].map(|()| rig.another_session()));
    std::thread::scope(|scope| {
        for (number, session) in sessions.iter().enumerate() {
            scope.spawn(move || {
                session.write(&number.to_string(), "new");
                let passing = session.another_session();
                passing.write(&format!("passing-{number}"), "x");
                passing.finish();
                passing.undo();
                checkpoints::forget(&passing.state, &passing.session).unwrap();
                session.finish();
            });
        }
    });
    sessions.iter().for_each(|session| assert_eq!(session.undo().summary(), "1 reverted"));
    assert_eq!(rig.picture(), before);
}

#[test]
fn a_turn_that_a_fork_shares_is_undone_once() {
    let source = Rig::new("echo 1 > f");
    let (fork, turn) = (source.another_session(), source.turn("echo 2 > f"));
    checkpoints::inherit(&source.state, &source.session, &fork.session, &[turn]).unwrap();
    fork.undo();
    assert_eq!(source.undo_refusal().unwrap(), "nothing_to_undo");
    source.redo();
    assert_eq!(source.read("f"), "2\n");
}

#[test]
fn forgetting_the_latest_session_leaves_nothing_of_its_snapshot() {
    let first = Rig::new("");
    let second = first.another_session();
    first.turn("touch a");
    first.user("echo hunter2 > private");
    second.turn("rm private");
    checkpoints::forget(&second.state, &second.session).unwrap();
    assert!(
        picture(&first.state).values().all(|(_, bytes)| memchr::memmem::find(bytes, b"hunter2").is_none())
    );
    first.round_trip("rm a; touch b");
}
