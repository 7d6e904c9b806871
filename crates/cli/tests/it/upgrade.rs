//! A home that an earlier release made, opened by this one. `tests/fixtures/README.md` says what it holds.

use std::fs::{self, File};
use std::ops::Deref;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rusqlite::Connection;
use serde_json::Value;
use tenon_store::Store;
use tenon_testkit::ScriptedModel;

use crate::tasks::{Team, text, worker};
use crate::world::{ALL, World, bash, holds};

const NAME: &str = "tenon-fixture-0.1.0";
const BACKUP: &str = "tenon.db.v1.backup";
const ARCHIVE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/0.1.0.tar.gz");

struct Released {
    team: Team,
    /// Keeps other tests, of any process, from the one path where the home is valid.
    _lock: File,
}

impl Deref for Released {
    type Target = Team;

    fn deref(&self) -> &Team {
        &self.team
    }
}

impl Released {
    fn unpack() -> Self {
        let top = Path::new("/tmp").join(NAME);
        let lock = top.with_added_extension("lock");
        // Another user's file can be opened only to read.
        let lock = File::open(&lock).or_else(|_| File::create(&lock)).unwrap();
        lock.lock().unwrap();
        // A test that was killed leaves it behind.
        let _ = fs::remove_dir_all(&top);
        let folder = tempfile::Builder::new().prefix(NAME).rand_bytes(0).tempdir_in("/tmp").unwrap();
        let world = World::within(Path::new(env!("CARGO_BIN_EXE_tenon")), folder);
        let unpacked = world.program("tar").current_dir(top).args(["-xpzof", ARCHIVE]).status();
        assert!(unpacked.unwrap().success());
        Self { team: Team(world), _lock: lock }
    }

    fn format(&self, file: &str) -> u32 {
        let db = Connection::open(self.state.join(file)).unwrap();
        db.pragma_query_value(None, "user_version", |row| row.get(0)).unwrap()
    }

    fn sessions(&self, arguments: &[&str]) -> Vec<Value> {
        self.ok(&[&["sessions"], arguments].concat())["items"].as_array().unwrap().clone()
    }

    fn titles(&self, arguments: &[&str]) -> Vec<String> {
        let found = self.sessions(&[arguments, &["--root", "."]].concat());
        found.iter().map(|session| text(&session["title"])).collect()
    }

    fn id(&self, title: &str) -> String {
        let all = self.sessions(&["list", "--include-archived"]);
        text(&all.iter().find(|session| session["title"] == title).unwrap()["id"])
    }
}

#[test]
fn its_sessions_are_listed_found_read_and_resumed() {
    let home = Released::unpack();
    assert_eq!(home.titles(&["list", "--include-archived"]), ["Edits", "Fork", "Archived", "Imported"]);
    let all = home.sessions(&["list", "--include-archived"]);
    assert_eq!(all.len(), 7, "with the Leader's, the Reviewer's and the Worker's");
    all.iter().for_each(|session| drop(home.ok(&["sessions", "verify", &text(&session["id"])])));
    let receipt = &home.ok(&["sessions", "verify", &home.id("Edits")])["receipt"];
    assert_eq!(receipt["digest"], "4501ea30740ba65a67a430f9ada7f2efe66c97a74cc0b827c7d21b3db3d0f43a");

    assert_eq!(home.titles(&["search", "heron"]), ["Edits", "Fork"]);
    assert_eq!(home.titles(&["search", "lynx"]), ["Imported"]);
    assert_eq!(home.titles(&["search", "otter"]), ["Edits"], "the index ends before this");
    assert!(home.titles(&["search", "tusks"]).is_empty());
    assert_eq!(home.titles(&["search", "tusks", "--include-archived"]), ["Archived"]);

    let resumed = home.play(Vec::new(), &["--continue"]).exits(0);
    assert_eq!(resumed.session(), home.id("Edits"));
    let request = &resumed.requests[0];
    holds(&request.user_texts.concat(), &["Add a greeting.", "Tidy up.", "Reverted (no. 1): draft.txt"]);
    assert_eq!(request.tool_results.len(), 4);

    let archived = home.id("Archived");
    holds(&home.text(&["sessions", "replay", &archived]).exits(0).out, &["the walrus", "It has tusks."]);
    home.ok(&["sessions", "restore", &archived]);
    holds(&home.play(Vec::new(), &["--session", &archived]).exits(0).results()[0], &["a small project"]);
    assert_eq!(home.titles(&["list"]), ["Archived", "Edits", "Fork", "Imported"]);

    home.ok(&["sessions", "delete", &home.id("Fork"), "--yes"]);
    assert_eq!(home.titles(&["search", "heron"]), ["Edits"]);
}

#[test]
fn its_turns_are_redone_and_undone_beneath_a_new_one() {
    let home = Released::unpack();
    let (edits, dirty) = (home.id("Edits"), home.git("status --porcelain"));
    let diff = home.text(&["sessions", "diff", &edits, "--turn", "2"]).exits(0).out;
    holds(&diff, &["+second", "-old", "+made"]);
    holds(&home.text(&["sessions", "diff", &home.id("Fork")]).exits(0).out, &["+hello"]);

    home.ok(&["undo", "--redo", "--yes"]);
    assert_eq!(home.read("draft.txt"), "draft\n");
    home.play(vec![bash("echo third >> notes.txt")], &[ALL, &["--continue"]].concat()).exits(0);
    let undo = || assert_eq!(home.ok(&["undo", "--yes"])["sessionId"], edits.as_str());
    undo();
    assert_eq!(home.read("notes.txt"), "first\nsecond\n");
    undo();
    assert_eq!(home.git("status --porcelain"), dirty);
    undo();
    assert_eq!(home.git("status --porcelain"), " M README.md\n?? greeting.txt\n");
    assert_eq!(home.project.join("run.sh").metadata().unwrap().permissions().mode() & 0o111, 0);
    assert!(!home.has("src"));
    undo();
    assert_eq!(home.git("status --porcelain"), "");
    assert_eq!(home.tenon(&["undo", "--yes"]).exits(1).error()["code"], "nothing_to_undo");
}

#[test]
fn its_completed_task_is_read_and_its_open_one_finished() {
    let home = Released::unpack();
    let model = home.serve(ScriptedModel::start(worker));
    let done = home.show();
    assert!(done["status"] == "completed" && done["summary"] == "One is there.", "{done}");
    holds(&home.text(&["task", "diff", "task-1"]).exits(0).out, &["one.txt"]);
    holds(&home.task(&["review", "list", "task-1"]), &["approve"]);
    holds(&home.log(), &["The checks pass"]);

    assert_eq!(home.wait("task-2/run-1")["output"], "I wrote two.txt.");
    home.task(&["work", "accept", "task-2/work-1"]);
    let item = ["work", "create", "task-2", "--title", "Third", "--objective", "«cp two.txt three.txt»"];
    let item = text(&home.task(&item)["id"]);
    home.wait(&home.dispatch(&item));
    home.task(&["work", "accept", &item]);
    home.task(&["complete", "task-2"]);
    home.task(&["deliver", "task-2"]);
    assert_eq!(home.git("show tenon/task-2:two.txt tenon/task-2:three.txt"), "2\n2\n");
    assert_eq!(model.requests().len(), 2, "nothing that had run ran again");
    assert_eq!(home.subjects("main..tenon/task-2").len(), 2);

    // They follow no branch, so the checks run on a merge.
    home.commit(&[("later.txt", "")]);
    for task in ["task-1", "task-2"] {
        home.task(&["deliver", task, "--merge"]);
    }
    assert!(["one.txt", "three.txt", "later.txt"].iter().all(|file| home.has(file)));
}

#[test]
fn the_latest_session_is_continued_and_undone_after_the_clock_has_gone_back() {
    let home = Released::unpack();
    // The release ran with its clock thirty years ahead.
    let ahead = "UPDATE sessions SET updated_at = updated_at + 1000000000000000";
    Connection::open(Store::file(&home.state)).unwrap().execute_batch(ahead).unwrap();
    let latest = home.play(vec![bash("touch latest")], ALL).exits(0).session();
    assert_eq!(home.play(Vec::new(), &["--continue"]).exits(0).session(), latest);
    assert_eq!(home.ok(&["undo", "--yes"])["sessionId"], latest.as_str());
    assert_eq!((home.has("latest"), home.has("src")), (false, true));
}

#[tokio::test]
async fn its_prompts_are_recalled_also_from_the_archive() {
    let home = Released::unpack();
    home.ok(&["sessions", "restore", &home.id("Archived")]);
    let recalled = Store::open(&home.state).await.unwrap().recent_prompts(&home.project, 10).await.unwrap();
    assert_eq!(recalled, ["Try a draft.", "Tidy up.", "Add a greeting.", "Explain the walrus."]);
}

#[test]
fn another_home_searches_it_and_leaves_its_format() {
    let (home, other) = (Released::unpack(), World::new());
    other.play(Vec::new(), &[]).exits(0);
    let [own, old] = [&other.state, &home.state].map(|state| state.to_str().unwrap());
    let found = other.ok(&["sessions", "search", "otter", "--state-dir", own, "--state-dir", old]);
    assert_eq!(found["items"][0]["title"], "Edits");
    assert_eq!(home.format("tenon.db"), 1);
}

#[test]
fn many_may_open_it_at_once_and_its_backup_keeps_nothing_that_is_deleted() {
    let home = Released::unpack();
    for process in [(); 6].map(|()| home.start(&["--json", "sessions", "list"])) {
        assert_eq!(process.finish().exits(0).json()["items"][0]["title"], "Edits");
    }
    assert_eq!((home.format("tenon.db") > 1, home.format(BACKUP)), (true, 1));
    home.ok(&["sessions", "delete", &home.id("Edits"), "--yes"]);
    let backup = String::from_utf8_lossy(&fs::read(home.state.join(BACKUP)).unwrap()).into_owned();
    assert!(backup.contains("lynx") && !backup.contains("otter"));

    fs::rename(home.state.join(BACKUP), Store::file(&home.state)).unwrap();
    fs::remove_file(home.state.join("tenon.db-wal")).unwrap();
    assert_eq!(home.titles(&["list"]), ["Fork", "Imported"]);
    assert!(home.state.join("tenon.db-wal").exists(), "it is in WAL mode still");
}

#[cfg(debug_assertions)]
#[test]
fn a_kill_during_the_migration_leaves_it_as_it_was() {
    use std::io::{BufRead, BufReader};
    use std::os::unix::net::{UnixListener, UnixStream};

    let home = Released::unpack();
    let socket = home.home.join("failpoints");
    let points = UnixListener::bind(&socket).unwrap();
    let killed =
        crate::world::Running::start(home.command(&["sessions", "list"]).env("TENON_FAILPOINTS", socket));
    let is_commit = |point: &UnixStream| {
        BufReader::new(point).lines().next().unwrap().unwrap().ends_with("migrate:before")
    };
    let _held = points.incoming().flatten().find(is_commit);
    drop(killed);
    assert_eq!(home.format("tenon.db"), 1);
    assert_eq!(home.titles(&["list"]), ["Edits", "Fork", "Imported"]);
}
