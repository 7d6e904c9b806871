//! Whose a change is.

use std::path::PathBuf;

use tenon_host::checkpoints::{self, ChangeKind, Texts};
use tenon_types::Host;

use super::Rig;
use crate::checkpoints::rig::{kept, lines};

#[test]
fn what_the_user_does_between_two_commands_or_afterwards_stays() {
    let rig = Rig::new("for name in turn saved deleted later; do echo old > $name; done");
    rig.command("echo 1 > turn");
    rig.user("echo mine > saved; rm deleted; echo mine > made");
    rig.command("echo 2 > turn");
    rig.user("echo mine > last");
    assert_eq!(rig.finish(), [PathBuf::from("turn")].map(|name| rig.root.join(name)));
    rig.user("echo mine > later");
    assert_eq!(lines(&rig.undo()), ["revert   turn"]);
    assert_eq!(
        ["turn", "saved", "made", "last", "later"].map(|name| rig.read(name)).concat(),
        "old\nmine\nmine\nmine\nmine\n"
    );
    assert!(!rig.has("deleted"));
}

#[test]
fn a_save_that_the_turn_then_overwrites_comes_back() {
    let rig = Rig::new("for name in by-command by-tool twice; do echo old > $name; done");
    rig.command("echo 1 > twice; mkdir -p made/deep");
    rig.user("for name in by-command by-tool twice made/deep/notes; do echo mine > $name; done");
    rig.write("by-tool", "2");
    rig.command("rm -r by-command made; echo 2 > twice");
    rig.finish();
    assert_eq!(kept(&rig.undo()), ["twice"]);
    assert_eq!(
        ["by-command", "by-tool", "twice", "made/deep/notes"].map(|name| rig.read(name)),
        ["mine\n"; 4]
    );
}

#[test]
fn separate_edits_of_one_file_are_merged_and_others_collide() {
    let rig = Rig::new(r"printf '1\r\n2\r\n3\r\n4\r\n5' | tee apart same moded > gone");
    rig.turn("sed -i s/1/turn/ apart same moded gone; echo new > made");
    rig.user("sed -i s/5/mine/ apart; sed -i s/turn/mine/ same; chmod 700 moded; rm gone; echo mine >> made");
    let after = rig.picture();
    assert_eq!(kept(&rig.undo()), ["gone", "made", "same"]);
    assert_eq!(rig.read("apart"), "1\r\n2\r\n3\r\n4\r\nmine");
    assert_eq!(rig.picture()[&PathBuf::from("moded")], (0o100_700, b"1\r\n2\r\n3\r\n4\r\n5".into()));
    assert!(rig.read("same").starts_with("mine") && rig.read("made") == "new\nmine\n" && !rig.has("gone"));
    rig.redo();
    assert_eq!(rig.picture(), after);
}

#[test]
fn a_change_that_keeps_the_size_and_the_time_is_seen() {
    let rig = Rig::new("echo 0 > f; touch -r f time");
    for number in 1..6 {
        rig.round_trip(&format!("echo {number} > f; touch -r time f"));
    }
}

#[test]
fn more_changes_than_the_kernel_queues_are_all_seen() {
    let rig = Rig::new("mkdir a b; echo old > b/f");
    rig.round_trip("i=0; while [ $i -lt 9000 ]; do echo > a/x; echo > a/y; i=$((i+1)); done; rm b/f");
}

#[test]
fn undo_walks_back_turn_by_turn_and_redo_forth() {
    let rig = Rig::new("echo 0 > f");
    for script in ["echo 1 > f", "true", "echo 2 > f", "echo 3 > f"] {
        rig.turn(script);
    }
    let back = [(); 3].map(|()| (rig.undo(), rig.read("f")).1);
    assert_eq!(rig.undo_refusal().unwrap(), "nothing_to_undo");
    let forth = [(); 3].map(|()| (rig.redo(), rig.read("f")).1);
    assert_eq!((back.concat().as_str(), forth.concat().as_str()), ("2\n1\n0\n", "1\n2\n3\n"));
    let refusal = checkpoints::plan_redo(&rig.state, &rig.session, None).err().unwrap();
    assert_eq!(refusal.code, checkpoints::NOTHING_TO_REDO);
}

#[test]
fn a_turns_changes_are_listed_with_their_texts() {
    let rig = Rig::new("echo old > edited; echo gone > gone; echo A=1 > .env");
    let first = rig.turn(r"echo new > edited; rm gone; mkdir d; printf '\000' > d/binary; echo A=2 > .env");
    rig.turn("echo last > last");
    rig.turn("echo x > passing; rm passing");
    let list = |turn| {
        let changes = checkpoints::changes(&rig.state, &rig.session, turn).unwrap().into_iter();
        let texts = changes.map(|it| {
            (it.path.display().to_string(), it.kind, it.texts(&checkpoints::Redaction::default()).unwrap())
        });
        texts.collect::<Vec<_>>()
    };
    let shown = |before: &str, after: &str| Texts::Shown { before: before.into(), after: after.into() };
    assert_eq!(list(None), [("last".into(), ChangeKind::Added, shown("", "last\n"))]);
    let wanted = [
        (".env".into(), ChangeKind::Modified, Texts::Hidden("holds secrets")),
        ("d/binary".into(), ChangeKind::Added, Texts::Hidden("binary")),
        ("edited".into(), ChangeKind::Modified, shown("old\n", "new\n")),
        ("gone".into(), ChangeKind::Deleted, shown("gone\n", "")),
    ];
    assert_eq!(list(Some(&first)), wanted);
}

#[test]
fn a_live_session_tells_the_model_of_each_undo() {
    let rig = Rig::new("echo old > f");
    let told = || {
        let materials = rig.runtime.block_on(rig.host.materials()).unwrap();
        rig.finish();
        let news = materials.changed.into_iter().filter(|material| material.source != tenon_host::OVERVIEW);
        news.map(|material| material.text).collect::<String>()
    };
    rig.turn("echo new > f");
    assert_eq!(told(), "");
    rig.undo();
    let first = told();
    assert!(first.contains("- Reverted") && first.ends_with(": f"), "{first}");
    rig.redo();
    assert!(told().contains("brought back"));
    rig.undo();
    assert_ne!(told(), first);
}

#[test]
fn after_a_crash_between_commands_all_that_follows_is_the_users() {
    let rig = Rig::new("echo a > a; echo b > b");
    rig.command("echo 1 > a");
    let rig = Rig::within(rig.folder.clone(), "state", { rig }.session);
    rig.user("rm b; echo mine > c");
    assert_eq!(lines(&rig.undo()), ["revert   a"]);
}

#[test]
fn a_denied_path_is_hidden_in_the_root_and_in_an_added_folder() {
    let rig = Rig::new("mkdir private ../extra/private");
    rig.turn("echo x | tee private/a ../extra/private/a > open");
    let changes = checkpoints::changes(&rig.state, &rig.session, None).unwrap();
    let redaction =
        checkpoints::Redaction::new(Default::default(), &["private/**".into()], &changes, |_, _| {}).unwrap();
    let hidden = changes.iter().map(|it| matches!(it.texts(&redaction).unwrap(), Texts::Hidden(_)));
    assert_eq!(hidden.collect::<Vec<_>>(), [true, false, true]);
}

#[test]
fn renames_are_told_as_renames() {
    let rig = Rig::new("mkdir -p src/in; seq 10 > edited; echo a > a; echo b > src/b; : > src/in/empty");
    rig.turn("mv a z; mv src lib; mv edited renamed; echo 11 >> renamed");
    let changes = checkpoints::changes(&rig.state, &rig.session, None).unwrap();
    let renamed =
        changes.iter().map(|it| format!("{} {}", it.from.as_ref().unwrap().display(), it.path.display()));
    assert_eq!(
        renamed.collect::<Vec<_>>(),
        ["src/b lib/b", "src/in/empty lib/in/empty", "edited renamed", "a z"]
    );
    let plan = [
        "move     z back to a",
        "move     renamed back to edited (its edits are taken back too)",
        "move     lib/ back to src/",
    ];
    assert_eq!(lines(&rig.undo()), plan);
}

#[test]
fn a_renamed_secret_is_not_shown() {
    let rig = Rig::new("seq 10 > .env");
    rig.turn("mv .env plain; echo 11 >> plain");
    let changes = checkpoints::changes(&rig.state, &rig.session, None).unwrap();
    assert_eq!(changes[0].texts(&checkpoints::Redaction::default()).unwrap(), Texts::Hidden("holds secrets"));
}

#[test]
fn a_plan_and_a_diff_say_what_is_already_committed() {
    let rig = Rig::new("git init -q; echo old | tee a > b");
    rig.turn("echo new | tee a > b");
    assert_eq!(rig.plan().notes, [""; 0]);
    rig.user("git add a; git -c user.name=u -c user.email=u@example.com commit -qm a");
    assert_eq!(rig.plan().notes, ["Already committed: a. An undo changes the files, not the commit."]);
    let changes = checkpoints::changes(&rig.state, &rig.session, None).unwrap();
    assert_eq!(changes.iter().map(|it| it.is_committed).collect::<Vec<_>>(), [true, false]);
}
