//! What undo can bring back.

use serde_json::json;
use tenon_host::checkpoints;
use tenon_types::Code;

use super::Rig;
use crate::checkpoints::rig::{kept, lines, picture};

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
fn ignored_files_and_folders_come_back_and_count_as_changed() {
    let rig = Rig::new(
        r"printf '.env\n*.log\ndata/\n' > .gitignore; echo KEY=1 > .env; mkdir data; echo o > data/o
          head -c 3000000 /dev/zero > big.log",
    );
    let before = rig.picture();
    rig.command("rm -r .env data/* big.log; echo > new.log");
    assert_eq!(rig.finish(), [".env", "big.log", "data/o"].map(|name| rig.root.join(name)));
    assert_eq!(kept(&rig.undo()), [""; 0]);
    assert_eq!(rig.picture(), before);
}

#[test]
fn caches_are_left_out_as_a_whole() {
    let rig = Rig::new("mkdir -p old/__pycache__; echo c > old/__pycache__/c; echo a > a");
    rig.turn(
        "mkdir -p .pytest_cache/v pkg/__pycache__; echo '*' > .pytest_cache/.gitignore; echo > .pytest_cache/v/ids
         echo > pkg/m.py; echo > pkg/__pycache__/m.pyc; rm -r old/__pycache__; echo b > a",
    );
    assert_eq!(checkpoints::changes(&rig.state, &rig.session, None).unwrap().len(), 2);
    assert_eq!(lines(&rig.undo()), ["revert   a", "remove   pkg/", "remove   pkg/m.py"]);
    assert_eq!(
        [".pytest_cache/.gitignore", ".pytest_cache/v/ids", "pkg"].map(|it| rig.has(it)),
        [true, true, false]
    );
}

#[test]
fn removed_dependencies_are_named_and_their_turn_is_not_skipped() {
    let rig =
        Rig::new("mkdir -p node_modules/m target; touch node_modules/m/m target/CACHEDIR.TAG; echo 0 > f");
    rig.turn("echo 1 > f");
    rig.turn("rm -r node_modules target");
    assert_eq!(kept(&rig.undo()), ["node_modules", "target"]);
    assert_eq!(rig.read("f"), "1\n");
}

#[test]
fn a_folder_is_not_taken_for_a_tools_by_a_common_name_or_when_it_holds_sources() {
    let rig = Rig::new(
        "mkdir build target vendor app; echo x | tee build/x target/x vendor/x app/CMakeLists.txt > app/CMakeCache.txt",
    );
    rig.round_trip("rm -r build target vendor app");
}

#[test]
fn scripts_beside_a_venv_are_covered() {
    let rig = Rig::new("mkdir -p app/bin; echo > app/pyvenv.cfg; echo mine > app/main.py");
    rig.round_trip("echo gone > app/main.py");
}

#[test]
fn undo_does_not_build_a_moved_project_again() {
    let rig = Rig::new("mkdir src; echo a > src/a");
    rig.turn("rm -r src");
    rig.user("mv ../root ../elsewhere");
    assert_eq!((rig.undo_refusal().unwrap().as_str(), rig.has(".")), ("project_moved", false));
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
fn a_folder_with_a_tracked_file_is_covered_whatever_it_looks_like() {
    let forms = [
        ("", "--index-version 2"),
        ("", "--index-version 4"),
        ("", "--split-index"),
        ("--object-format=sha256", "--index-version 2"),
    ];
    for (init, update) in forms {
        let rig = Rig::new(&format!(
            r"git init -q {init}; mkdir -p a/node_modules/m b/node_modules b/node_modules.d; echo t > a/node_modules/m/t
              echo l > b/node_modules/l; echo d > b/node_modules.d/d; git add a; git add -N b/node_modules.d
              git update-index {update}"
        ));
        rig.turn("rm -r a b");
        assert_eq!(kept(&rig.undo()), ["b/node_modules"], "{init} {update}");
        assert_eq!(rig.read("a/node_modules/m/t"), "t\n");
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
