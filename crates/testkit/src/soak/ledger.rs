//! What the store holds, read without Tenon, and what must be true of it.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use rusqlite::{Connection, OpenFlags};
use serde_json::Value;

use super::script::MARK;
use crate::Request;

/// Each session's log and each task's, by name.
#[derive(Default)]
pub struct Ledger(BTreeMap<String, Vec<String>>);

const LOGS: &str = "SELECT id, key, body FROM events LEFT JOIN sessions ON number = key >> 32
    UNION ALL SELECT 'task-' || task, number, body FROM task_records WHERE kind = 'event' ORDER BY 1, 2";

impl Ledger {
    /// From a store that may be in use.
    pub fn glance(state: &Path) -> Self {
        let file = state.join("tenon.db");
        // It has such a journal only while it is being made.
        if !file.exists() || file.with_extension("db-journal").exists() {
            return Self::default();
        }
        Self::read(&Connection::open_with_flags(file, OpenFlags::SQLITE_OPEN_READ_ONLY).unwrap())
    }

    /// From a store that no process has open. It checks copies of all databases, so that Tenon finds the
    /// files as the crash left them.
    pub fn audit(state: &Path) -> Self {
        let copies = tempfile::tempdir().unwrap();
        let mut ledger = Self::default();
        let beside = entries(state).chain(entries(&state.join("checkpoints")));
        for file in beside.filter(|file| file.extension().is_some_and(|it| it == "db")) {
            let copy = copies.path().join(file.file_name().unwrap());
            for part in
                ["db", "db-wal", "db-journal"].into_iter().filter(|it| file.with_extension(it).exists())
            {
                fs::copy(file.with_extension(part), copy.with_extension(part)).unwrap();
            }
            let db = Connection::open(copy).unwrap();
            db.execute_batch("PRAGMA synchronous = OFF").unwrap();
            let verdict = db.query_row("PRAGMA integrity_check", [], |row| row.get::<_, String>(0));
            assert_eq!(verdict.as_deref(), Ok("ok"), "{file:?} is damaged");
            let has_orphans = db.prepare("PRAGMA foreign_key_check").unwrap().exists([]).unwrap();
            assert!(!has_orphans, "{file:?} has a row whose foreign key is missing");
            if file.ends_with("tenon.db") {
                ledger = Self::read(&db);
            }
        }
        ledger
    }

    fn read(db: &Connection) -> Self {
        let mut ledger = Self::default();
        if db.table_exists(None, "events").unwrap() {
            let mut query = db.prepare(LOGS).unwrap();
            for row in query.query_map([], |row| Ok((row.get(0)?, row.get(2)?))).unwrap() {
                let (name, body) = row.unwrap();
                ledger.0.entry(name).or_default().push(body);
            }
        }
        ledger
    }

    /// Each log so far must be a prefix of the later one.
    pub fn advance(&mut self, later: Self) {
        for (name, log) in &self.0 {
            let now = later.0.get(name).map_or(&[][..], Vec::as_slice);
            let lost = log.iter().enumerate().find(|(index, event)| now.get(*index) != Some(event));
            assert_eq!(lost, None, "{name} has lost an event");
        }
        *self = later;
    }

    pub fn sessions(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str).filter(|name| !name.starts_with("task-"))
    }

    pub fn events(&self) -> impl Iterator<Item = Value> {
        self.0.values().flatten().map(|body| serde_json::from_str(body).unwrap())
    }

    /// The ids of the calls that have an event of this type.
    pub fn calls_with(&self, kind: &str) -> HashSet<String> {
        let events = self.events().filter(|event| event["type"] == kind);
        events.map(|event| event["callId"].as_str().unwrap().into()).collect()
    }

    /// Each effect must have its intent on record.
    pub fn require_intents(&self, marks: &[String]) {
        let started = self.calls_with("call_started");
        let calls = self.events().filter_map(|event| event["calls"].as_array().cloned()).flatten();
        let intents: String = calls
            .filter(|call| call["id"].as_str().is_some_and(|id| started.contains(id)))
            .map(|call| call.to_string())
            .collect();
        marks.iter().for_each(|mark| assert!(intents.contains(mark), "{mark} happened without a record"));
    }

    /// Each result that a model has been told must be on record.
    pub fn require_results(&self, requests: &[Request]) {
        let finished = self.calls_with("call_finished");
        for id in
            requests.iter().flat_map(Request::history).filter_map(|entry| entry["tool_call_id"].as_str())
        {
            assert!(finished.contains(id), "the model was told the result of {id}, which is not on record");
        }
    }
}

pub fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// The files under a folder with their text, but for Git's own.
pub fn files(top: &Path) -> BTreeMap<String, String> {
    let mut all = BTreeMap::new();
    for path in entries(top).filter(|path| !path.ends_with(".git")) {
        let name = path.file_name().unwrap().to_str().unwrap();
        all.extend(files(&path).into_iter().map(|(inner, text)| (format!("{name}/{inner}"), text)));
        all.extend(fs::read_to_string(&path).map(|text| (name.to_owned(), text)));
    }
    all
}

/// The effects that the files under a folder show. None may show one twice.
pub fn marks(top: &Path) -> Vec<String> {
    let mut all = Vec::new();
    for (path, text) in files(top) {
        for mark in text.lines().filter(|line| line.starts_with(MARK) && line.ends_with(';')) {
            assert_eq!(text.matches(mark).count(), 1, "{mark} happened twice in {path}");
            all.push(mark.into());
        }
    }
    all
}
