//! Undo destroys nothing that it cannot bring back.

use std::fs;

use rusqlite::Connection;
use tenon_host::checkpoints;

use super::Rig;
use crate::checkpoints::rig::{kept, lines, picture};

fn database(rig: &Rig) -> Connection {
    let mut files = fs::read_dir(rig.state.join("checkpoints")).unwrap().map(|entry| entry.unwrap().path());
    Connection::open(files.find(|path| path.extension().unwrap() == "db").unwrap()).unwrap()
}

#[test]
fn a_new_folder_stays_for_a_repository_or_a_users_file_in_it_and_not_for_dependencies() {
    let rig = Rig::new("echo node_modules > .gitignore");
    rig.turn(
        "mkdir -p app/node_modules docs repo/.git; touch app/main app/node_modules/m docs/a repo/.git/HEAD",
    );
    rig.user("touch docs/mine");
    assert_eq!(kept(&rig.undo()), ["docs", "repo", "repo/.git"]);
    let left = ["app", "docs/a", "docs/mine", "repo/.git/HEAD"].map(|name| rig.has(name));
    assert_eq!(left, [false, false, true, true]);
}

#[test]
fn undo_follows_no_link_out_of_the_root() {
    let rig = Rig::new(
        "mkdir ours theirs; echo a > ours/f; echo a > theirs/f; echo a > theirs/g; echo safe > ../outside/f",
    );
    let outside = rig.root.with_file_name("outside");
    let before = picture(&outside);
    rig.turn("rm -r ours theirs/g; ln -s ../outside ours; echo safe > theirs/f");
    rig.user("rm -r theirs; ln -s ../outside theirs");
    assert_eq!(kept(&rig.undo()), ["theirs/f", "theirs/g"]);
    assert_eq!((picture(&outside), rig.read("ours/f")), (before, "a\n".into()));
}

#[test]
fn a_plan_does_nothing_once_a_file_or_the_session_has_moved_on() {
    let rig = Rig::new("echo old > a; echo old > b");
    rig.turn("echo new > a; echo new > b");
    let plan = rig.plan();
    rig.user("echo mine > b");
    assert_eq!(plan.apply().unwrap_err().code.as_str(), "plan_stale");
    assert_eq!(rig.read("a"), "new\n");
    let plan = rig.plan();
    rig.undo();
    rig.redo();
    assert_eq!(plan.apply().unwrap_err().code.as_str(), "plan_stale");
}

#[test]
fn undo_is_refused_in_the_middle_of_a_turn() {
    let rig = Rig::new("");
    rig.turn("touch a");
    let plan = rig.plan();
    rig.command("touch b");
    assert_eq!(rig.undo_refusal().unwrap(), "session_busy");
    assert_eq!(plan.apply().unwrap_err().code.as_str(), "session_busy");
}

#[test]
fn an_undo_that_is_cut_short_can_be_finished_or_reversed() {
    for finishes in [true, false] {
        let rig = Rig::new("mkdir m; echo old | tee a m/f swapped > z");
        let before = rig.picture();
        rig.turn("echo new | tee a m/f made > z; rm swapped; mkdir swapped; echo in > swapped/f");
        let after = rig.picture();
        // No draft can be written there, so it stops after the removals and one file.
        rig.user("mkdir m/.tenon-undo.tmp");
        assert_eq!(rig.plan().apply().unwrap_err().code.as_str(), "undo_incomplete");
        assert_eq!((rig.read("a") + &rig.read("z"), rig.has("swapped")), ("old\nnew\n".into(), false));
        rig.user("rmdir m/.tenon-undo.tmp; echo half > m/.tenon-undo.tmp");
        if finishes {
            rig.undo();
            assert_eq!(rig.picture(), before);
        }
        rig.redo();
        assert_eq!(rig.picture(), after);
    }
}

#[test]
fn a_damaged_copy_is_never_written_back() {
    let rig = Rig::new("echo old > a; echo precious > b");
    rig.turn("echo new > a; rm b");
    let damage = "UPDATE contents SET bytes = x'00' WHERE bytes = ?";
    assert_eq!(database(&rig).execute(damage, [b"precious\n"]), Ok(1));
    assert_eq!(rig.plan().apply().unwrap_err().code.as_str(), "checkpoint_failed");
    assert_eq!((rig.read("a").as_str(), rig.has("b")), ("new\n", false));
}

#[test]
fn a_named_turn_is_tried_again_once_its_collision_is_resolved() {
    let rig = Rig::new("echo one > f");
    let turn = rig.turn("echo two > f");
    rig.user("echo mine > f");
    assert_eq!(kept(&rig.undo()), ["f"]);
    rig.user("echo two > f");
    tenon_host::checkpoints::plan_undo(&rig.state, &rig.session, Some(&turn)).unwrap().apply().unwrap();
    assert_eq!(rig.read("f"), "one\n");
    rig.redo();
    assert_eq!(rig.read("f"), "two\n");
}

#[test]
fn a_file_that_a_program_has_open_stays_until_it_is_closed() {
    let rig = Rig::new("echo old > app.log");
    let turn = rig.turn(": > app.log");
    let server = fs::File::options().append(true).open(rig.root.join("app.log")).unwrap();
    assert_eq!(kept(&rig.undo()), ["app.log"]);
    drop(server);
    let plan = checkpoints::plan_undo(&rig.state, &rig.session, Some(&turn)).unwrap();
    assert_eq!(lines(&plan), ["revert   app.log"]);
}

#[test]
fn a_database_and_its_journal_go_back_only_together() {
    let write = |number, files| format!("echo SQLite format 3, {number} | tee {files}");
    let rig = Rig::new(&write(1, "a.db a.db-wal b.db c.db c.db-wal d.db d.db-wal; echo 1 > notes"));
    rig.turn(&write(2, "a.db a.db-wal b.db c.db c.db-wal; rm d.db; echo 2 > notes"));
    rig.user(&write(3, "a.db b.db-wal notes-journal"));
    assert_eq!(kept(&rig.undo()), ["a.db", "a.db-wal", "b.db"]);
    assert_eq!(["c.db", "c.db-wal", "d.db"].map(|name| rig.read(name)), ["SQLite format 3, 1\n"; 3]);
}

#[test]
fn a_deleted_database_does_not_come_back_beside_a_newer_journal() {
    let rig = Rig::new("echo SQLite format 3 > a.db");
    rig.turn("rm a.db");
    rig.user(r"printf '\067\177\006\202 and the frames' > a.db-wal");
    assert_eq!(kept(&rig.undo()), ["a.db"]);
}
