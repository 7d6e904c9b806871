//! What a session's commands are in the middle of changing. A command waits while its entry is written,
//! so this is a plain file: one `write` is far quicker than a commit. The database takes over once a
//! change is finished, and after a crash.

use std::collections::HashMap;
use std::collections::btree_map::{BTreeMap, Entry};
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use crate::checkpoints::Error;
use crate::checkpoints::journal::{Cause, Change};
use crate::checkpoints::node::{self, Found, Gap, Node, SECOND, SMALL_FILE, Terms};
use crate::checkpoints::private_file;
use crate::checkpoints::store::Store;
use crate::file_lock::FileLock;

/// Each record starts with a kind, a turn, a node and the lengths of its two parts.
const HEADER: usize = 1 + 8 + Node::BYTES + 4 + 4;
/// The parts are a path and its content.
const BEGUN: u8 = 1;
const BEGUN_AFTER_THE_TURN: u8 = 2;
/// The second part lists the positions of the records that the database has.
const FINISHED: u8 = 3;

pub(super) struct Log {
    pub file: Arc<File>,
    /// Held while its session lives.
    _lock: FileLock,
    end: u64,
    /// Whether it holds the only copy of something, which a power cut would lose.
    pub needs_sync: bool,
    /// The database has failed to take something, so only a recovery may clear it.
    pub is_ahead: bool,
}

/// Where a record and its content lie.
#[derive(Clone, Copy, Default)]
pub(super) struct Position {
    record: u64,
    content: u64,
    length: usize,
}

impl Position {
    pub fn content(self, file: &File) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.length];
        file.read_exact_at(&mut bytes, self.content).map(|()| bytes)
    }
}

impl Log {
    /// First closes what a dead Tenon left in it. It needs a transaction, and [`Self::clear`] after that.
    pub fn open(path: &Path, store: &Store) -> Result<Option<Self>, Error> {
        let Some(lock) = FileLock::try_exclusive(private_file().open(path)?)? else { return Ok(None) };
        let file = lock.0.clone();
        let end = file.metadata()?.len();
        recover(&file, store)?;
        Ok(Some(Self { file, _lock: lock, end, needs_sync: false, is_ahead: false }))
    }

    pub fn is_empty(&self) -> bool {
        self.end == 0
    }

    pub fn begin(&mut self, turn: i64, cause: Cause, path: &Path, before: &Found) -> io::Result<Position> {
        let kind = if cause == Cause::Turn { BEGUN } else { BEGUN_AFTER_THE_TURN };
        self.needs_sync |= before.node != Node::Absent;
        self.append(kind, turn, before.node, [path.as_os_str().as_bytes(), &before.bytes])
    }

    pub fn finish(&mut self, records: impl Iterator<Item = Position>) -> io::Result<()> {
        let list: Vec<u8> = records.flat_map(|position| position.record.to_le_bytes()).collect();
        list.chunks(SMALL_FILE)
            .try_for_each(|part| self.append(FINISHED, 0, Node::Absent, [&[], part]).map(drop))
    }

    /// The database must have all of it, durably.
    pub fn clear(&mut self) -> io::Result<()> {
        if !self.is_empty() {
            self.file.set_len(0)?;
            (self.end, self.needs_sync) = (0, false);
        }
        Ok(())
    }

    fn append(
        &mut self,
        kind: u8,
        turn: i64,
        node: Node,
        [first, second]: [&[u8]; 2],
    ) -> io::Result<Position> {
        let [a, b] = [first, second].map(|part| (part.len() as u32).to_le_bytes());
        let record = [&[kind][..], &turn.to_le_bytes(), &node.encode(), &a, &b, first, second].concat();
        self.file.write_all_at(&record, self.end)?;
        let content = self.end + (HEADER + first.len()) as u64;
        let position = Position { record: self.end, content, length: second.len() };
        self.end += record.len() as u64;
        Ok(position)
    }
}

/// Says that Tenon is still alive, which bounds the time of a crash.
pub(super) fn beat(file: &File) {
    let _ = file.set_modified(SystemTime::now());
}

struct Record {
    kind: u8,
    turn: i64,
    node: Node,
    path: PathBuf,
    bytes: Vec<u8>,
}

/// A record that is not whole is the last, and its write never went on.
fn read(from: &mut impl Read) -> io::Result<Option<Record>> {
    let mut take = |length: usize| {
        let mut bytes = Vec::new();
        from.by_ref().take(length as u64).read_to_end(&mut bytes)?;
        if bytes.len() == length { Ok(bytes) } else { Err(io::Error::from(ErrorKind::UnexpectedEof)) }
    };
    let mut whole = || {
        let header = take(HEADER)?;
        let parse = || {
            let (&kind, rest) = header.split_first().filter(|(kind, _)| (BEGUN..=FINISHED).contains(kind))?;
            let (turn, rest) = rest.split_first_chunk()?;
            let (node, rest) = rest.split_first_chunk()?;
            let lengths =
                [rest.first_chunk()?, rest.last_chunk()?].map(|it| u32::from_le_bytes(*it) as usize);
            Some((kind, i64::from_le_bytes(*turn), Node::decode(*node)?, lengths))
        };
        let (kind, turn, node, [first, second]) = parse().ok_or(ErrorKind::UnexpectedEof)?;
        let path = OsStr::from_bytes(&take(first)?).into();
        io::Result::Ok(Record { kind, turn, node, path, bytes: take(second)? })
    };
    match whole() {
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(None),
        record => record.map(Some),
    }
}

/// A change that the log has no end of.
struct Unfinished {
    cause: Cause,
    turn: i64,
    path: PathBuf,
    before: Node,
    position: Position,
}

fn unfinished(file: &File) -> io::Result<Vec<Unfinished>> {
    let mut reader = BufReader::new(file);
    let mut at = 0;
    let mut begun = BTreeMap::new();
    while let Some(Record { kind, turn, node, path, bytes }) = read(&mut reader)? {
        let content = at + (HEADER + path.as_os_str().len()) as u64;
        if kind == FINISHED {
            bytes.as_chunks().0.iter().for_each(|at| drop(begun.remove(&u64::from_le_bytes(*at))));
        } else {
            let cause = if kind == BEGUN { Cause::Turn } else { Cause::Late };
            let position = Position { record: at, content, length: bytes.len() };
            begun.insert(at, Unfinished { cause, turn, path, before: node, position });
        }
        at = content + bytes.len() as u64;
    }
    Ok(begun.into_values().collect())
}

/// Ends each unfinished change where the path's next one begins, or else with what is on the disk now,
/// unless that is newer than the crash.
fn recover(file: &File, store: &Store) -> Result<(), Error> {
    let metadata = file.metadata()?;
    let died = node::time(metadata.mtime(), metadata.mtime_nsec()) + SECOND;
    let mut areas = BTreeMap::new();
    let mut next = HashMap::new();
    let mut changes = Vec::new();
    for Unfinished { cause, turn, path, before, position } in unfinished(file)?.into_iter().rev() {
        if let Entry::Vacant(entry) = areas.entry(turn) {
            entry.insert(store.area_of(turn)?);
        }
        let Some(Some(area)) = areas.get(&turn) else { continue };
        let bytes = position.content(file)?;
        let before = match before.content().is_none_or(|hash| hash == node::hash(&bytes)) {
            true => store.keep(&Found { node: before, bytes, changed: 0 })?,
            false => Node::Unsaved { why: Gap::Unreadable, mark: Some(0) },
        };
        let after =
            match (next.insert(path.clone(), before), area.look(&path, Terms::witnessed(before.whole()))) {
                (Some(next), _) => next,
                (None, Ok(now)) if now.changed <= died || now.node == before || now.node.is_folder() => {
                    store.keep(&now)?
                }
                (None, _) => Node::Unsaved { why: Gap::Overtaken, mark: Some(0) },
            };
        changes.extend((before != after).then_some((turn, cause, Change { path, before, after })));
    }
    changes.iter().rev().try_for_each(|(turn, cause, change)| store.note(*turn, *cause, change))
}

#[cfg(test)]
mod tests {
    use tenon_types::{SessionId, TurnId};

    use super::*;
    use crate::checkpoints::area::Area;

    #[test]
    fn changes_that_the_database_never_got_are_recovered_in_order_up_to_a_torn_record() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        let area = Area { root: root.clone(), extra_dirs: Vec::new(), left_out: Vec::new() };
        let store = Store::open(root.join("store.db")).unwrap();
        let turn = store.begin_turn(&SessionId::random(), &TurnId::random(), &area).unwrap();
        let save = |name: &str, content: &str| {
            std::fs::write(root.join(name), content).unwrap();
            area.look(&root.join(name), Terms::COMPARED).unwrap()
        };
        let mut log = Log::open(&root.join("log"), &store).unwrap().unwrap();
        let first = save("twice", "1");
        log.begin(turn, Cause::Turn, &root.join("twice"), &first).unwrap();
        log.begin(turn, Cause::Turn, &root.join("twice"), &save("twice", "2")).unwrap();
        let finished = log.begin(turn, Cause::Turn, &root.join("finished"), &Found::ABSENT).unwrap();
        log.finish([finished].into_iter()).unwrap();
        log.begin(turn, Cause::Turn, &root.join("torn"), &save("torn", "old")).unwrap();
        log.file.set_len(log.end - 1).unwrap();
        let [last, ..] = ["twice", "finished", "torn"].map(|name| save(name, "3"));
        drop(log);

        Log::open(&root.join("log"), &store).unwrap().unwrap();
        let edits = store.edits(turn, Cause::OF_THE_TURN).unwrap();
        let ends =
            edits.iter().flat_map(|(path, edits)| edits.iter().map(|it| (path.clone(), it.before, it.after)));
        assert_eq!(Vec::from_iter(ends), [(root.join("twice"), first.node, last.node)]);
        assert_eq!(store.content(first.node.content().unwrap()).unwrap(), b"1");
    }
}
