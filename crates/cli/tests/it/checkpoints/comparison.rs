//! The limits of comparing the tree around an effect that no witness hears.

use std::fs;

use serde_json::json;
use tenon_types::SessionId;

use super::Rig;
use crate::checkpoints::rig::{kept, lines};

#[test]
fn a_write_through_another_hard_link_is_the_turns() {
    let rig = Rig::new("echo old > f; ln f ../outside/f");
    rig.round_trip("echo new >> ../outside/f");
}

#[test]
fn after_a_crash_in_a_command_its_changes_are_undone_and_called_doubtful() {
    let rig = Rig::new("echo a > a; echo b > b; echo c > c");
    rig.command("echo 1 > a");
    rig.user("echo mine > c");
    assert_eq!(rig.call("Shell", json!({"script": "rm b; echo 2 > c", "die": true})), None);
    let rig = Rig::within(rig.folder.clone(), "state", { rig }.session);
    let report = rig.undo();
    let by_crash = report.steps.iter().map(|step| step.doubt.unwrap().contains("Tenon was stopped"));
    assert_eq!(by_crash.collect::<Vec<_>>(), [false, true, true]);
    assert_eq!(["a", "b", "c"].map(|name| rig.read(name)).concat(), "a\nb\nmine\n");
}

#[test]
fn a_removed_root_comes_back() {
    let rig = Rig::new("mkdir src; echo a > src/a");
    let before = rig.picture();
    rig.turn("rm -r ../root");
    rig.undo();
    assert_eq!(rig.picture(), before);
}

#[test]
fn a_large_file_is_named_before_the_first_effect_and_is_never_removed() {
    let rig = Rig::new("truncate -s 51M old.iso; echo a > a");
    rig.command("echo b > a");
    assert_eq!(rig.warnings(), "Undo has no copy of old.iso: over 50 MiB.");
    rig.command("mv old.iso new.iso");
    rig.finish();
    assert_eq!(kept(&rig.undo()), ["new.iso", "old.iso"]);
    assert_eq!((rig.read("a").as_str(), rig.has("new.iso")), ("a\n", true));
}

#[test]
fn with_too_much_that_is_ignored_it_is_named_and_the_rest_is_covered() {
    let rig = Rig::new(
        r"printf '*.db\ndata\n' > .gitignore; mkdir data; for n in $(seq 6); do truncate -s 50M data/$n; done
          truncate -s 2M dev.db; truncate -s 1M small.db",
    );
    rig.round_trip("rm small.db");
    assert_eq!(rig.warnings(), "Undo has no copy of data, dev.db: ignored.");
}

#[test]
fn in_a_root_of_too_many_files_the_user_is_told_and_file_tools_are_still_covered() {
    let rig = Rig::new("echo a > a; echo b > b; mkdir many");
    // Links are much quicker to make than files, but one file can have only so many.
    let name = |number: u32| rig.root.join(format!("many/{number}"));
    for number in 0..200_000 {
        match number % 1000 {
            0 => fs::write(name(number), "").unwrap(),
            rest => fs::hard_link(name(number - rest), name(number)).unwrap(),
        }
    }
    rig.write("a", "new");
    rig.command("rm b");
    assert!(rig.warnings().contains("the root has over 200,000 files"), "{}", rig.warnings());
    rig.finish();
    let blind = "What was written outside the sandbox is not covered: the root had over 200,000 files.";
    assert_eq!(lines(&rig.undo()), ["revert   a", blind]);
}

#[test]
fn a_command_that_makes_too_much_does_not_cost_the_undo_of_the_rest() {
    let rig = Rig::new("echo a > a");
    rig.turn("rm a; mkdir data; for n in $(seq 90); do truncate -s 50M data/$n; done");
    assert_eq!(kept(&rig.undo()), ["data"]);
    assert_eq!(rig.read("a"), "a\n");
}

#[test]
fn the_only_copy_of_what_was_moved_out_of_an_uncovered_folder_stays() {
    let rig = Rig::new(
        "mkdir -p app/data; echo > app/data/CACHEDIR.TAG; echo 1 > app/data/x; echo 2 > app/data/y; echo a > app/a",
    );
    // File times are coarse, and these must be from before the turn.
    while rig
        .root
        .join("app/a")
        .metadata()
        .unwrap()
        .modified()
        .unwrap()
        .elapsed()
        .unwrap_or_default()
        .as_millis()
        < 40
    {
        std::thread::yield_now();
    }
    rig.command("mv app/data/y y; mv app web; echo more >> web/a");
    rig.turn("mv y z");
    assert_eq!(kept(&rig.undo()), ["z"]);
    assert_eq!(
        (rig.read("app/a") + &rig.read("app/data/x") + &rig.read("z"), rig.has("web")),
        ("a\n1\n2\n".into(), false)
    );
}

#[test]
fn a_root_that_a_command_moved_is_not_built_again() {
    let rig = Rig::new("echo a > a");
    rig.turn("mv ../root ../elsewhere");
    assert_eq!((rig.undo_refusal().unwrap().as_str(), rig.has(".")), ("project_moved", false));
}

#[test]
fn state_inside_the_root_is_left_out() {
    let rig = Rig::new("mkdir .tenon; echo old > .tenon/config.json; echo a > a");
    let rig = Rig::within(rig.folder, "root/.tenon", SessionId::random());
    rig.turn("echo new > .tenon/config.json; rm a");
    assert_eq!(lines(&rig.undo()), ["restore  a"]);
    assert_eq!(rig.read(".tenon/config.json"), "new\n");
}
