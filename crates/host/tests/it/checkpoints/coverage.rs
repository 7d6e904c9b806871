//! What a snapshot holds.

use std::fs;

use serde_json::json;
use tenon_types::{Code, SessionId};

use super::{Rig, kept, picture};

#[test]
fn undo_is_exact_for_bytes_modes_links_folders_and_names() {
    let rig = Rig::new(
        r"mkdir -p empty was-folder/deep nested/.git private; printf 'a\r\nb\000' > crlf; : > zero
          echo '* text eol=lf' > .gitattributes; echo x > was-file; echo y > was-folder/deep/y
          echo run > script; chmod 4750 script; chmod 700 private; ln -s crlf link; ln -s nowhere dangling
          echo n > nested/file; echo odd > $(printf 'caf\351'); head -c 3000000 /dev/urandom > parts",
    );
    rig.round_trip(
        r"rmdir empty; mkdir -p new/empty; rm was-file; mkdir was-file; echo z > was-file/z; rm -r was-folder
          echo f > was-folder; echo lf > crlf; chmod 644 script; chmod 755 private; ln -sfn script link
          rm dangling zero nested/file caf*; echo more >> parts; echo new > $(printf '\377')",
    );
}

#[test]
fn moved_and_write_protected_folders_come_back() {
    let rig = Rig::new(
        "mkdir -p a/in b/in locked; echo 1 > a/in/f; echo 2 > b/in/f; echo 3 > locked/f; chmod 555 locked",
    );
    rig.round_trip("mv a c; mv b a; mv c b; echo 4 >> a/in/f; chmod 755 locked; rm -r locked");
    rig.round_trip("rm -r a; mkdir -p a/in; echo 5 > a/in/g");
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
fn small_ignored_files_are_covered_and_ignored_folders_are_not() {
    let rig = Rig::new(
        r"printf '.env\n*.log\nbuild/\n' > .gitignore; echo KEY=1 > .env; mkdir build; echo o > build/o
          head -c 2000000 /dev/zero > big.log",
    );
    rig.turn("rm -r .env build big.log");
    assert_eq!(kept(&rig.undo()), ["big.log", "build"]);
    assert_eq!((rig.read(".env").as_str(), rig.has("build")), ("KEY=1\n", false));
}

#[test]
fn a_turn_that_only_builds_leaves_nothing_to_undo() {
    let rig = Rig::new("echo target > .gitignore");
    rig.turn("mkdir target; echo o > target/o");
    assert_eq!(rig.undo_refusal().unwrap(), "nothing_to_undo");
}

#[test]
fn file_tools_are_covered_in_ignored_folders_and_everything_in_added_ones() {
    let rig =
        Rig::new(r"printf 'build\nout\n' > .gitignore; mkdir build; echo old > build/f; echo e > ../extra/e");
    let extra = rig.root.with_file_name("extra");
    let before = [rig.picture(), picture(&extra)];
    rig.write("build/f", "new");
    rig.write("out/deep/made", "new");
    rig.write("../extra/e", "new");
    rig.command("echo c > ../extra/c");
    rig.finish();
    rig.undo();
    assert_eq!([rig.picture(), picture(&extra)], before);
}

#[test]
fn tracked_files_are_covered_whatever_ignores_them() {
    let forms = [
        ("", "--index-version 2"),
        ("", "--index-version 4"),
        ("", "--split-index"),
        ("--object-format=sha256", "--index-version 2"),
    ];
    for (init, update) in forms {
        let rig = Rig::new(&format!(
            r"git init -q {init}; printf 'dist\n*.bin\n' > .gitignore; mkdir -p dist/a/b dist/loose dist.d
              echo t > dist/a/b/t; echo l > dist/loose/l; echo d > dist.d/d; head -c 2000000 /dev/zero > big.bin
              git add -f dist/a big.bin; git add -N dist.d; git update-index {update}"
        ));
        rig.turn("rm -r dist big.bin");
        assert_eq!(kept(&rig.undo()), ["dist/loose"], "{init} {update}");
        assert_eq!((rig.read("dist/a/b/t").as_str(), rig.has("big.bin")), ("t\n", true));
    }
}

#[test]
fn a_turn_that_edits_the_ignore_rules_makes_undo_neither_delete_nor_miss_files() {
    let rig = Rig::new(
        r"printf 'build\n*.log\n' > .gitignore; mkdir build src; echo o > build/o; echo s > src/s
          head -c 2000000 /dev/zero | tee big.log > src/big",
    );
    rig.round_trip("echo src > .gitignore; echo new > src/s; echo more >> src/big; echo made > src/made");
}

#[test]
fn state_inside_the_root_is_left_out() {
    let rig = Rig::new("mkdir .tenon; echo old > .tenon/config.json; echo a > a");
    let rig = Rig::within(rig.folder, "root/.tenon", SessionId::random());
    rig.turn("echo new > .tenon/config.json; rm a");
    assert_eq!(rig.undo().lines(), ["restore  a"]);
    assert_eq!(rig.read(".tenon/config.json"), "new\n");
}

#[test]
fn a_large_file_is_named_before_the_first_effect_and_is_never_removed() {
    let rig = Rig::new("truncate -s 51M old.iso; echo a > a");
    rig.write("a", "b");
    assert_eq!(rig.warnings(), "Undo has no copy of old.iso: over 50 MiB.");
    rig.command("mv old.iso new.iso");
    rig.finish();
    assert_eq!(kept(&rig.undo()), ["new.iso", "old.iso"]);
    assert_eq!((rig.read("a").as_str(), rig.has("new.iso")), ("a\n", true));
}

#[test]
fn an_ignored_file_without_a_copy_is_named_and_an_ignored_folder_is_not() {
    let rig = Rig::new(
        r"printf '*.db\nbuild\n' > .gitignore; mkdir build; truncate -s 51M huge.db build/huge
          truncate -s 2M dev.db; truncate -s 1M small.db",
    );
    rig.write("a", "b");
    assert_eq!(rig.warnings(), "Undo has no copy of dev.db, huge.db: ignored and over 1 MiB.");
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
    assert!(rig.warnings().contains("the root has over 200,000 files"), "{}", rig.warnings());
    rig.command("rm b");
    rig.finish();
    let lines = rig.undo().lines();
    assert_eq!(lines, ["revert   a", "What commands did is not covered: the root had over 200,000 files."]);
}

#[test]
fn a_command_that_makes_too_much_does_not_cost_the_undo_of_the_rest() {
    let rig = Rig::new("echo a > a");
    rig.turn("rm a; mkdir data; for n in $(seq 90); do truncate -s 50M data/$n; done");
    assert_eq!(kept(&rig.undo()), ["data"]);
    assert_eq!(rig.read("a"), "a\n");
}

#[test]
fn no_effect_runs_if_its_snapshot_is_cancelled_or_fails() {
    let rig = Rig::new("echo a > a; : > ../state/checkpoints");
    let refusal = || rig.call("Shell", json!({"script": "rm a"})).unwrap().error.unwrap().code;
    assert_eq!(refusal().as_str(), "checkpoint_failed");
    rig.user("rm ../state/checkpoints");
    rig.cancel.cancel();
    assert_eq!(refusal(), Code::TOOL_CANCELLED);
    assert!(rig.has("a"));
}

#[test]
fn a_turn_that_only_reads_stores_nothing() {
    let rig = Rig::new("echo a > a");
    rig.call("Read", json!({"path": "a"}));
    rig.finish();
    assert_eq!(rig.undo_refusal().unwrap(), "nothing_to_undo");
    assert!(picture(&rig.state).is_empty());
}
