//! What only the witness can do: knowing which process wrote, and keeping large files.

use std::fs;
use std::os::unix::fs::MetadataExt;

use serde_json::json;
use tenon_host::{SessionHost, checkpoints};
use tenon_types::Host;

use super::Rig;
use crate::checkpoints::rig::{kept, picture, shell};
use crate::world::{holds, wait_until};

/// Says that the command has come this far, and waits for the user.
const PAUSE: &str = "touch paused; until [ -e go ]; do sleep 0.01; done; rm paused";

impl Rig {
    /// Runs a command, at whose [`PAUSE`] the user does something.
    fn command_beside(&self, script: &str, user: impl FnOnce() + Send) {
        std::thread::scope(|scope| {
            scope.spawn(|| {
                wait_until("the command pauses", || self.has("paused"));
                user();
                self.user("touch go");
            });
            self.command(script);
        });
        self.user("rm go");
    }

    fn is_recorded(&self, path: &str) -> bool {
        let changes = checkpoints::changes(&self.state, &self.session, None).unwrap();
        changes.iter().any(|change| change.path.as_os_str() == path)
    }

    fn inode(&self, path: &str) -> u64 {
        self.root.join(path).metadata().unwrap().ino()
    }
}

#[test]
fn what_others_do_during_a_command_stays() {
    let rig = Rig::new(
        "git init -q -b main; for name in turn saved deleted switched; do echo old > $name; done; git add .
         git -c user.name=u -c user.email=u@example.com commit -qm one; git checkout -qb other; echo other > switched
         git -c user.name=u -c user.email=u@example.com commit -qam two; git checkout -q main",
    );
    let other = rig.another_session();
    rig.command_beside(&format!("echo new > turn; cat saved; {PAUSE}"), || {
        rig.user("git checkout -q other; echo mine > saved; rm deleted; echo mine > made");
        other.turn("echo theirs > by-session");
    });
    assert_eq!(rig.finish(), [rig.root.join("turn")]);
    assert_eq!(rig.undo().lines(), ["revert   turn"]);
    let contents = ["turn", "saved", "made", "switched", "by-session"].map(|name| rig.read(name)).concat();
    assert_eq!((contents.as_str(), rig.has("deleted")), ("old\nmine\nmine\nother\ntheirs\n", false));
    assert_eq!(other.undo().lines(), ["remove   by-session"]);
}

#[test]
fn a_save_during_the_command_that_wrote_the_file_is_merged() {
    let rig = Rig::new("seq 5 > f");
    rig.command_beside(&format!("sed -i s/1/turn/ f; {PAUSE}"), || {
        wait_until("the write is seen to be over", || rig.is_recorded("f"));
        rig.user("sed -i s/5/mine/ f");
    });
    rig.finish();
    rig.undo();
    assert_eq!(rig.read("f"), "1\n2\n3\n4\nmine\n");
}

#[test]
fn a_file_that_stays_open_is_the_turns_to_its_last_write() {
    let rig = Rig::new("echo old > f");
    rig.command_beside(&format!("exec 3>> f; echo 1 >&3; echo > later; {PAUSE}; echo 2 >&3"), || {
        wait_until("a later write is over", || rig.is_recorded("later"));
    });
    rig.finish();
    assert_eq!(kept(&rig.undo()), [""; 0]);
    assert_eq!(rig.read("f"), "old\n");
}

#[test]
fn a_write_is_found_however_its_path_is_spelled() {
    let rig = Rig::new(
        "mkdir -p d/e; for name in a b c f g h; do echo old > d/$name; done; ln -s d/a link; ln -s d/e deep",
    );
    rig.round_trip(
        r#"echo 1 > link; echo 2 > deep/../b; ln -s "$PWD/d" "$TMPDIR/way"; echo 3 > "$TMPDIR/way/c"
           exec 5< d/f; echo 4 > /dev/fd/5; cd d/e; echo 5 > ./..//g; echo 6 > /proc/self/cwd/../h
           ln -s made dangling; echo 7 > dangling; echo 8 > "$TMPDIR/x"; mv "$TMPDIR/x" ../x"#,
    );
}

#[test]
fn nothing_is_copied_but_what_is_written() {
    let rig = Rig::new("head -c 1500000 /dev/urandom > untouched; truncate -s 60M disk.img; echo a > a");
    rig.turn("cat untouched disk.img > /dev/null; echo b > a");
    assert!(picture(&rig.state).values().map(|(_, bytes)| bytes.len()).sum::<usize>() < 500_000);
    assert_eq!(rig.warnings(), "");
}

#[test]
fn large_files_come_back_and_a_removed_one_is_not_copied() {
    let rig = Rig::new(
        "echo '*' > .gitignore; mkdir data; for name in removed changed replaced moved moded twice; do
         head -c 3000000 /dev/urandom > data/$name; done; touch -r data/twice data/replaced",
    );
    let inodes = || ["data/removed", "data/moved"].map(|name| rig.inode(name));
    let before = inodes();
    rig.round_trip(
        "cd data; rm removed; echo more >> changed; mv twice replaced; echo more >> replaced; mv moved ../moved
         chmod 600 moded; head -c 3000000 /dev/urandom > made",
    );
    rig.undo();
    assert_eq!(inodes(), before);
    assert_eq!(rig.root.join("data/removed").metadata().unwrap().nlink(), 1);
    assert_eq!(rig.warnings(), "");
}

#[test]
fn a_large_file_is_walked_back_turn_by_turn() {
    let rig = Rig::new("head -c 3000000 /dev/urandom > big");
    let mut pictures = Vec::new();
    for script in ["mv big db", "echo 1 >> db", "echo 2 >> db", "mv db last", "rm last"] {
        pictures.push(rig.picture());
        rig.turn(script);
    }
    for picture in pictures.iter().rev() {
        assert_eq!(kept(&rig.undo()), [""; 0]);
        assert!(rig.picture() == *picture);
    }
    checkpoints::forget(&rig.state, &rig.session).unwrap();
    assert!(picture(&rig.state).values().all(|(_, bytes)| bytes.len() < 1_000_000));
}

#[test]
fn what_is_too_large_to_copy_is_named_to_the_user_and_the_model() {
    let rig = Rig::new("truncate -s 3G huge; echo 0 > f");
    rig.turn("echo 1 > f");
    let result = rig.call("Bash", json!({"command": ": > huge"})).unwrap();
    // A file system with reflinks has room for anything.
    let (told, warned) = (result.text, rig.warnings());
    rig.finish();
    let report = rig.undo();
    if rig.root.join("huge").metadata().unwrap().len() == 0 {
        [told, warned]
            .iter()
            .for_each(|text| holds(text, &["Undo cannot bring back huge: too large to keep."]));
        assert_eq!(kept(&report), ["huge"]);
        let materials = rig.runtime.block_on(rig.host.materials()).unwrap();
        holds(&materials.changed.last().unwrap().text, &["Not brought back to how they were: huge"]);
    }
    assert_eq!(rig.read("f"), "1\n");
}

#[test]
fn a_moved_folder_goes_back_with_its_dependencies_and_its_ignored_data() {
    let rig = Rig::new(
        "mkdir -p app/data app/node_modules/m; echo data > .gitignore; echo 1 > app/data/x; echo a > app/a
         echo m > app/node_modules/m/index.js; head -c 3000000 /dev/urandom > app/data/big",
    );
    rig.round_trip("mv app web");
    assert_eq!(rig.undo().lines(), ["move     web/ back to app/"]);
    rig.round_trip("mv app/data/x x; mv app web; echo more >> web/a; mkdir app; mv web/node_modules app/");
}

#[test]
fn a_folder_that_gets_a_tools_mark_is_left_whole() {
    let rig = Rig::new("echo a > a");
    rig.turn(
        "mkdir tmp; echo r > tmp/README.md; echo '*' > tmp/.gitignore; sleep 0.05; echo s > tmp/CACHEDIR.TAG; mv tmp out
         mkdir -p env/lib; echo > env/pyvenv.cfg; echo p > env/lib/p.py; echo b > a",
    );
    assert_eq!(checkpoints::changes(&rig.state, &rig.session, None).unwrap().len(), 1);
    assert_eq!(rig.undo().lines(), ["revert   a", "Left as it is, since a tool makes it again: env, out."]);
    assert!(
        ["out/.gitignore", "out/README.md", "env/pyvenv.cfg", "env/lib/p.py"].iter().all(|it| rig.has(it))
    );
}

#[test]
fn a_turn_that_changed_only_what_undo_leaves_alone_is_not_skipped() {
    let rig = Rig::new("mkdir -p node_modules/m __pycache__; echo 0 > f");
    for script in ["echo 1 > f", "echo > node_modules/m/x", "echo > __pycache__/f.pyc"] {
        rig.turn(script);
    }
    assert_eq!(rig.undo().lines(), ["The turn changed only caches: __pycache__."]);
    assert_eq!(rig.undo().lines(), ["Left as it is, since a tool makes it again: node_modules."]);
    assert_eq!(rig.read("f"), "1\n");
}

#[test]
fn a_test_run_leaves_only_caches_that_no_plan_mentions() {
    let rig = Rig::new("mkdir -p .venv/lib; touch .venv/pyvenv.cfg");
    rig.turn(
        "mkdir new .venv/lib/__pycache__; touch new/CACHEDIR.TAG .venv/lib/__pycache__/m.pyc made
         mv new .pytest_cache",
    );
    assert_eq!(rig.undo().lines(), ["remove   made"]);
}

#[test]
fn a_command_writes_through_hard_links_inside_the_root_only() {
    let rig = Rig::new(
        "mkdir node_modules; echo old | tee ../outside/m ../outside/s > a; ln a b
         ln ../outside/m node_modules/m; ln ../outside/s shared; ln shared twin",
    );
    let outside = picture(&rig.root.with_file_name("outside"));
    rig.turn("echo new >> a; echo new >> node_modules/m; echo new >> shared; chmod 600 shared");
    assert_eq!(["b", "node_modules/m", "twin"].map(|name| rig.read(name)), ["old\nnew\n"; 3]);
    assert_eq!(picture(&rig.root.with_file_name("outside")), outside);
    rig.undo();
    assert_eq!(["a", "b", "shared", "twin"].map(|name| rig.read(name)), ["old\n"; 4]);
    assert_eq!([rig.inode("a"), rig.inode("shared")], [rig.inode("b"), rig.inode("twin")]);
}

#[test]
fn what_a_job_destroys_after_its_turn_comes_back() {
    let rig = Rig::new("echo precious > data");
    let job = "until [ -e go ]; do sleep 0.01; done; rm data";
    rig.call("Bash", json!({"command": job, "background": true}));
    rig.finish();
    assert_eq!(rig.undo_refusal().unwrap(), "nothing_to_undo");
    rig.user("touch go");
    wait_until("the job's write is recorded", || rig.is_recorded("data"));
    let report = rig.undo();
    assert_eq!((report.steps.len(), report.steps[0].doubt.is_some()), (1, true));
    assert_eq!(rig.read("data"), "precious\n");
}

#[test]
fn a_file_that_a_server_keeps_open_is_each_turns_in_turn() {
    let rig = Rig::new("echo 0 > db; mkfifo requests");
    let server = "exec 3>> db 4<> requests; touch ready; while read -r line <&4; do echo $line >&3; done";
    rig.call("Bash", json!({"command": server, "background": true}));
    for number in [1, 2] {
        rig.turn(&format!("echo {number} > requests; until grep -q {number} db; do sleep 0.01; done"));
    }
    rig.runtime.block_on(rig.host.close());
    assert_eq!([(); 2].map(|()| (rig.undo(), rig.read("db")).1), ["0\n1\n", "0\n"]);
}

#[test]
fn a_write_whose_old_content_cannot_be_saved_does_not_happen() {
    let rig = Rig::new("echo a > a");
    rig.turn("touch b");
    let logs = fs::read_dir(rig.state.join("checkpoints")).unwrap().map(|entry| entry.unwrap().path());
    let log = logs.into_iter().find(|path| path.extension().unwrap() == "writes").unwrap();
    shell(&rig.root, &format!("ln -sf /dev/full {}", log.display()));
    let result = rig.call("Bash", json!({"command": "rm a"})).unwrap();
    holds(&result.text, &["No space left on device", "The checkpoints for undo cannot be used"]);
    assert_eq!(rig.read("a"), "a\n");
}

#[test]
fn what_another_program_destroys_of_a_repository_comes_back() {
    let rig = Rig::new(
        "git init -q; echo a > a; git add a; git -c user.name=u -c user.email=u@example.com commit -qm a",
    );
    rig.round_trip("rm -rf .git/objects/* .git/refs/heads; echo nonsense > .git/HEAD");
    rig.undo();
    rig.turn("git rm -q --cached a");
    assert_eq!(
        rig.undo().lines(),
        ["The turn also changed commits, branches or the index in .git, which undo leaves alone."]
    );
}

#[test]
fn the_only_copy_of_what_was_moved_out_of_a_tools_folder_stays() {
    let rig = Rig::new("mkdir node_modules; echo old > node_modules/mine");
    let made = rig.root.join("node_modules/mine").metadata().unwrap().modified().unwrap();
    wait_until("the file is from before the turn", || made.elapsed().unwrap_or_default().as_millis() > 40);
    rig.turn("mv node_modules/mine a; mv a b; echo new > node_modules/new; mv node_modules/new c");
    assert_eq!(kept(&rig.undo()), ["b"]);
    assert_eq!((rig.read("b").as_str(), rig.has("c")), ("old\n", false));
}

#[test]
fn a_large_file_comes_back_whatever_became_of_its_time() {
    let rig = Rig::new("head -c 3000000 /dev/urandom > big; touch -r big time");
    rig.round_trip("echo XX | dd of=big conv=notrunc status=none; touch -r time big");
    rig.undo();
    rig.round_trip("mv big moved; touch -c moved");
    rig.undo();
    rig.turn("mv big moved");
    rig.user("echo mine >> moved");
    holds(&rig.undo().lines().concat(), &["big (it was moved to moved, which stays)"]);
}

#[test]
fn a_file_that_the_users_server_has_open_is_the_turns_only_while_its_process_lives() {
    let rig = Rig::new("echo old > db");
    let server = fs::File::options().append(true).open(rig.root.join("db")).unwrap();
    rig.command_beside(&format!("(exec 3<> db); echo > later; {PAUSE}"), || {
        wait_until("a later write is over", || rig.is_recorded("later"));
        std::io::Write::write_all(&mut &server, b"mine\n").unwrap();
    });
    rig.finish();
    assert_eq!(rig.undo().lines(), ["remove   later"]);
    rig.turn("echo turn >> db");
    drop(server);
    holds(&rig.plan().lines().concat(), &["another program had it open too"]);
}

#[test]
fn a_linked_worktree_moves_back_with_its_folder() {
    let rig = Rig::new("mkdir -p lib/target/wt; echo a > lib/a");
    rig.command("true");
    rig.user("echo 'gitdir: elsewhere' > lib/target/wt/.git");
    rig.round_trip("mv lib third");
}

const COMMIT: &str = "git -c user.name=u -c user.email=u@example.com commit -q";

#[test]
fn a_repository_that_the_turn_has_moved_is_not_removed_too() {
    let rig = Rig::new(&format!("git init -q v; cd v; echo a > a; git add a; {COMMIT} -m a"));
    let before = rig.picture();
    let made = std::time::Instant::now();
    wait_until("the repository is from before the turn", || made.elapsed().as_millis() > 40);
    rig.turn("set -e; mv v old; touch old/.git/a; mv old/.git/a old/.git/b; ! rm -rf old");
    holds(&rig.warnings(), &["old/.git stays"]);
    rig.undo();
    assert_eq!(rig.picture(), before);
}

#[test]
fn a_moved_repository_keeps_the_history_that_git_has_packed_anew() {
    let rig = Rig::new(&format!("git init -q v; cd v; echo a > a; git add a; {COMMIT} -m a"));
    rig.turn("set -e; mv v old; git -C old gc -q; echo >> old/.git/COMMIT_EDITMSG; ! echo > old/.git/packed-refs; ! rm -rf old");
    rig.undo();
    rig.user("git -C v fsck --no-progress && git -C v log -1 --format=%s > ./subject");
    assert_eq!(rig.read("subject"), "a\n");
}

#[test]
fn a_moved_folder_of_packages_is_named_as_lost_also_after_a_removal_that_failed() {
    let rig = Rig::new("mkdir -p a/node_modules/x; touch a/node_modules/x/y");
    rig.turn("mv a b; ! rmdir b/node_modules; rm -rf b/node_modules");
    holds(&rig.warnings(), &["cannot bring back", "node_modules"]);
}

#[test]
fn a_new_repository_is_not_taken_for_a_folder_that_was_moved_and_removed() {
    let rig = Rig::new("mkdir -p src/{a,b,c,d}/__pycache__");
    rig.turn("set -e; mv src pkg; rm -r pkg/*/__pycache__; git init -q c; rm -rf c");
    assert_eq!(rig.warnings(), "");
}

#[test]
fn what_another_program_renames_in_a_repository_comes_back() {
    let rig =
        Rig::new(&format!("git init -q; {COMMIT} --allow-empty -m a; git branch work; git pack-refs --all"));
    let before = rig.picture();
    rig.turn("sed -i /work/d .git/packed-refs; mv .git/objects/?? .; rm -r ??");
    rig.undo();
    assert_eq!(rig.picture(), before);
}

#[test]
fn a_mode_that_a_copy_passes_on_is_taken_back() {
    let rig = Rig::new("mkdir -p from/inner to/inner; chmod 750 from/inner");
    let before = rig.picture();
    rig.turn("cp -a from/. to");
    rig.undo();
    assert_eq!(rig.picture(), before);
}

#[test]
fn a_rebase_that_the_turn_began_and_removed_does_not_come_back() {
    let rig = Rig::new("git init -q");
    rig.turn("mkdir .git/rebase-merge; echo a > .git/rebase-merge/onto; rm -r .git/rebase-merge");
    rig.undo();
    assert!(!rig.has(".git/rebase-merge"));
}

#[test]
fn a_branch_is_a_change_whatever_its_name() {
    let rig = Rig::new(&format!("git init -q; {COMMIT} --allow-empty -m a"));
    rig.turn("git branch diff");
    holds(&rig.plan().notes.concat(), &["changed commits, branches or the index"]);
}

#[test]
fn a_file_comes_back_that_one_from_a_tools_folder_replaced() {
    let rig = Rig::new("mkdir node_modules; echo old > node_modules/i.js; echo mine > config.js");
    let made = rig.root.join("config.js").metadata().unwrap().modified().unwrap();
    wait_until("the file is from before the turn", || made.elapsed().unwrap_or_default().as_millis() > 40);
    rig.turn("mv node_modules/i.js config.js");
    rig.undo();
    assert_eq!(rig.read("config.js"), "mine\n");
    rig.redo();
    assert_eq!(rig.read("config.js"), "old\n");
}

#[test]
fn a_linked_worktree_that_stays_keeps_its_link() {
    let rig = Rig::new("");
    rig.turn("mkdir wt; echo 'gitdir: elsewhere' > wt/.git");
    rig.user("echo mine > wt/mine");
    rig.undo();
    assert!(rig.has("wt/.git"));
}

#[test]
fn a_file_that_another_program_opened_second_is_marked() {
    let rig = Rig::new("echo old > log");
    let server = std::sync::OnceLock::new();
    rig.command_beside(&format!("exec 3>> log; echo turn >&3; {PAUSE}"), || {
        server.get_or_init(|| fs::File::options().append(true).open(rig.root.join("log")).unwrap());
    });
    rig.finish();
    drop(server);
    holds(&rig.plan().lines().concat(), &["another program had it open too"]);
}
