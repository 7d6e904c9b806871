//! Working out what becomes of each path, from a turn's edits and what is on the disk now.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::Metadata;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use tenon_sandbox::is_being_written;

use super::journal::{Cause, Edit, Turn};
use super::merge::merge;
use super::node::{Found, Gap, Node, Terms};
use super::replace::{DRAFT, waiting_name};
use super::store::Store;
use super::{Error, generated, show};

/// For a program that has a file open only in passing.
const PATIENCE: Duration = Duration::from_secs(1);
const DATABASE_HEADERS: &[&[u8]] = &[b"SQLite format 3"];
/// Those of a write-ahead log and of a rollback journal. Their database may be gone, or encrypted.
const JOURNAL_HEADERS: &[&[u8]] = &[b"\x37\x7f\x06", b"\xd9\xd5\x05\xf9\x20\xa1\x63\xd7"];
/// How the names of the files beside a SQLite database end.
const JOURNALS: [&str; 3] = ["-wal", "-shm", "-journal"];

/// What becomes of one path.
pub(super) struct Move {
    pub from: Node,
    pub to: Node,
    /// How `from` was found.
    pub terms: Terms,
    pub source: Source,
    pub cause: Cause,
}

/// Where a path gets its new state.
#[derive(Clone, PartialEq)]
pub(super) enum Source {
    Store,
    Merged(Vec<u8>),
    /// A large file or a whole folder is moved from there.
    Path(PathBuf),
    /// It is there, and gets another mode.
    Itself,
}

pub(super) struct Planner<'a> {
    store: &'a Store,
    turn: &'a Turn,
    edits: &'a BTreeMap<PathBuf, Vec<Edit>>,
    pub moves: BTreeMap<PathBuf, Move>,
    /// What is not reverted, or not wholly, and why.
    pub kept: BTreeMap<PathBuf, String>,
}

impl<'a> Planner<'a> {
    pub fn run(
        store: &'a Store,
        turn: &'a Turn,
        edits: &'a BTreeMap<PathBuf, Vec<Edit>>,
    ) -> Result<Self, Error> {
        let mut planner = Self { store, turn, edits, moves: BTreeMap::new(), kept: BTreeMap::new() };
        for (path, edits) in edits {
            planner.walk_back(path.clone(), edits)?;
        }
        planner.keep_open_files();
        planner.keep_databases_whole();
        planner.find_homes();
        while planner.find_sources() {}
        planner.keep_full_folders();
        Ok(planner)
    }

    /// Takes a path's edits back, newest first, until one collides with what someone else did.
    fn walk_back(&mut self, path: PathBuf, edits: &[Edit]) -> Result<(), Error> {
        let nodes = edits.iter().rev().flat_map(|edit| [edit.after, edit.before]);
        let terms = Terms::of(nodes.clone());
        let mut state = match self.turn.area.look(&path, terms) {
            Ok(found) => found,
            Err(error) => {
                self.kept.insert(path, format!("it cannot be read: {error}"));
                return Ok(());
            }
        };
        let mut change =
            Move { from: state.node, to: state.node, terms, source: Source::Store, cause: Cause::Turn };
        if nodes.clone().all(|node| node != state.node) {
            // An earlier undo can have put a copy in a large file's place.
            state.node =
                nodes.clone().find(|node| node.likeness() == state.node.likeness()).unwrap_or(state.node);
        }
        let start = state.node;
        // A folder has no copy anyway, and `find_sources` says what can be done about it.
        let gap = |node: Node| node.gap().filter(|_| node.whole().is_none());
        for edit in edits.iter().rev().filter(|edit| edit.before != edit.after) {
            let now = state.node;
            // A file and a folder cannot swap places at once, so a kill can leave neither.
            // An undo has a later edit of the path only if it was finished from there.
            let was_cut_short = self.turn.is_cut_short() || edit.cause == Cause::Undo && now != start;
            let is_half_done = was_cut_short
                && (edit.before.is_folder() != edit.after.is_folder() || edit.after.identity().is_some());
            let reason = match (gap(edit.before), gap(edit.after)) {
                _ if now == edit.before => continue,
                (Some(why), _) => no_copy(why, now),
                (_, Some(Gap::Overtaken)) => "someone else has changed it since Tenon was stopped".into(),
                _ if edit.cause == Cause::Stray && edit.before == Node::Absent && now != Node::Absent => {
                    "it was moved here from a place that undo does not cover".into()
                }
                (_, Some(why)) if now != Node::Absent => format!("it cannot be saved first: {}", why.words()),
                (_, gap) if now == edit.after || now == Node::Absent && (gap.is_some() || is_half_done) => {
                    state = Found { node: edit.before, ..Found::ABSENT };
                    change = Move { to: edit.before, source: Source::Store, cause: edit.cause, ..change };
                    continue;
                }
                _ if [edit.before, edit.after]
                    .iter()
                    .any(|node| node.whole().is_some_and(Gap::is_generated)) =>
                {
                    break;
                }
                _ => {
                    // The content is at hand as long as it is the disk's, or a merge's.
                    if let Some(hash) =
                        now.content().filter(|_| now != start && change.source == Source::Store)
                    {
                        state.bytes = self.store.content(hash)?;
                    }
                    if let Some(merged) = merge(self.store, edit, &state)? {
                        let source = Source::Merged(merged.bytes.clone());
                        change = Move { to: merged.node, source, cause: edit.cause, ..change };
                        state = merged;
                        continue;
                    }
                    match now {
                        _ if now != start => "it goes back only to what someone else saved during the turn",
                        Node::Absent => "someone else has deleted it",
                        _ => "someone else has changed it too",
                    }
                    .into()
                }
            };
            self.kept.insert(path.clone(), reason);
            break;
        }
        if state.node != start {
            if change.to.version().is_some() && change.to.version() == start.version() {
                change.source = Source::Itself;
            }
            self.moves.insert(path, change);
        }
        Ok(())
    }

    /// A program that has a file open would go on writing to the one that undo has replaced.
    fn keep_open_files(&mut self) {
        let is_open = |path: &PathBuf| {
            let file = self.turn.area.place(path).and_then(|place| place.file());
            file.is_ok_and(|(file, _)| is_being_written(&file) == Some(true))
        };
        let files = self.moves.iter().filter(|(_, change)| change.from.is_file()).map(|(path, _)| path);
        let mut open: Vec<_> = files.filter(|path| is_open(path)).cloned().collect();
        let started = Instant::now();
        while !open.is_empty() && started.elapsed() < PATIENCE {
            std::thread::sleep(PATIENCE / 50);
            open.retain(is_open);
        }
        for path in open {
            self.moves.remove(&path);
            self.kept.insert(path, "a program has it open for writing, and must be stopped first".into());
        }
    }

    /// The files of a SQLite database are valid only together.
    fn keep_databases_whole(&mut self) {
        let mut staying = Vec::new();
        for path in self.moves.keys() {
            let name = path.as_os_str().as_bytes();
            let main =
                JOURNALS.iter().find_map(|ending| name.strip_suffix(ending.as_bytes())).unwrap_or(name);
            let part = |ending: &str| PathBuf::from(OsStr::from_bytes(&[main, ending.as_bytes()].concat()));
            let is_newer = |journal: &PathBuf| {
                let is_newer = |file: Metadata| {
                    file.is_file()
                        && file.len() > 0
                        && self.turn.began.is_none_or(|began| file.mtime() >= began)
                };
                !self.moves.contains_key(journal) && journal.symlink_metadata().is_ok_and(is_newer)
            };
            let other = Some(part("")).filter(|main| self.kept.contains_key(main) && main != path);
            let other = other.or_else(|| ["-wal", "-journal"].map(part).into_iter().find(is_newer));
            let other = other.filter(|other| {
                self.starts_with(&part(""), DATABASE_HEADERS) || self.starts_with(other, JOURNAL_HEADERS)
            });
            staying.extend(other.map(|other| (path.clone(), other)));
        }
        for (path, other) in staying {
            self.moves.remove(&path);
            let other = show(self.turn.area.relative(&other));
            self.kept.insert(path, format!("it is one database with {other}, which stays"));
        }
    }

    fn starts_with(&self, path: &Path, headers: &[&[u8]]) -> bool {
        let mut header = [0; 16];
        let file = self.turn.area.place(path).and_then(|place| place.file());
        file.is_ok_and(|(file, _)| file.read_exact_at(&mut header, 0).is_ok())
            && headers.iter().any(|start| header.starts_with(start))
    }

    /// Finds the place that each large file and whole folder is moved back from, or else its copy, and drops
    /// the moves for which there is neither. That can take another's source away, so it says whether it did.
    fn find_sources(&mut self) -> bool {
        let mut leaving = BTreeMap::<_, Vec<_>>::new();
        for (path, change) in self.moves.iter().filter(|(_, change)| change.source != Source::Itself) {
            let left_by_turn = self.edits.get(path).and_then(|edits| edits.last()).map(|edit| edit.after);
            let node =
                left_by_turn.filter(|node| node.likeness() == change.from.likeness()).unwrap_or(change.from);
            if let Some(identity) = node.identity() {
                leaving.entry(identity).or_default().push(path.clone());
            }
        }
        let left = self.moves.iter().filter(|(_, change)| change.to == Node::Absent);
        let changed: Vec<_> =
            left.filter_map(|(path, it)| Some((it.from.version()?.inode, path.clone(), it.from))).collect();
        let large = self.store.large();
        let mut dropped = Vec::new();
        for (path, change) in self.moves.iter_mut().filter(|(_, change)| change.source != Source::Itself) {
            let Some(identity) = change.to.identity() else { continue };
            let waiting = || {
                let places = path.ancestors().skip(1).map(|folder| folder.join(waiting_name(change.to)));
                places.filter(|_| self.turn.is_cut_short()).find(|place| place.symlink_metadata().is_ok())
            };
            match leaving.get_mut(&identity).and_then(Vec::pop).or_else(waiting) {
                Some(source) => change.source = Source::Path(source),
                None if change.to.version().is_some_and(|version| large.has(version)) => {
                    change.source = Source::Store
                }
                // It was moved and then changed. It gets at least its name back.
                None if let Some((_, source, node)) =
                    changed.iter().find(|(inode, source, _)| *inode == identity.0 && source != path) =>
                {
                    (change.to, change.source) = (*node, Source::Path(source.clone()));
                    if node.identity().is_some_and(|now| now.1 != identity.1) {
                        self.kept.insert(path.clone(), no_copy(Gap::Uncopied, *node));
                    }
                }
                None => dropped.push((path.clone(), Some(change.to.whole().unwrap_or(Gap::Uncopied)))),
            }
        }
        let staying = leaving.into_values().flatten().filter(|path| self.moves[path].from.whole().is_some());
        dropped.extend(staying.map(|path| (path, None)));
        for (path, why) in &dropped {
            let Some(Move { from, to, .. }) = self.moves.remove(path) else { continue };
            let reason = match (why, from.whole()) {
                (Some(Gap::Cache), _) => continue,
                (_, Some(kind)) if kind.is_generated() && (to == Node::Absent || to.whole().is_some()) => {
                    continue;
                }
                (Some(_), _) if let Some(place) = self.new_place(to).filter(|place| *place != path) => {
                    format!("it was moved to {}, which stays", show(self.turn.area.relative(place)))
                }
                (Some(why), _) => no_copy(*why, from),
                (None, kind) => format!("it cannot be saved first: {}", kind.unwrap_or(Gap::Git).words()),
            };
            self.kept.insert(path.clone(), reason);
        }
        !dropped.is_empty()
    }

    /// Where the turn left a large file or a whole folder.
    fn new_place(&self, node: Node) -> Option<&'a PathBuf> {
        let is_there =
            |edits: &Vec<Edit>| edits.last().is_some_and(|last| last.after.identity() == node.identity());
        self.edits.iter().find(|(_, edits)| is_there(edits)).map(|(path, _)| path)
    }

    /// A folder goes only if all that is in it goes. What a tool makes again goes with it.
    fn keep_full_folders(&mut self) {
        let going = self.moves.iter().filter(|(_, change)| change.from.is_folder() && !change.to.is_folder());
        for path in going.rev().map(|(path, _)| path.clone()).collect::<Vec<_>>() {
            match self.generated_rest(&path) {
                Some(rest) => self.moves.extend(rest),
                None => {
                    self.moves.remove(&path);
                    // Without it, Git would take what stays of a linked work tree for the project's.
                    let link = path.join(".git");
                    if self.moves.get(&link).is_some_and(|it| it.from.is_file() && it.to == Node::Absent) {
                        self.moves.remove(&link);
                    }
                    self.kept.insert(path, "the folder holds something that stays".into());
                }
            }
        }
    }

    /// The removals of what else is in a folder, if all of that is made by tools.
    fn generated_rest(&self, folder: &Path) -> Option<Vec<(PathBuf, Move)>> {
        let mut rest = Vec::new();
        for entry in rustix::fs::Dir::new(self.turn.area.folder(folder).ok()?).ok()? {
            let entry = entry.ok()?;
            let name = entry.file_name().to_bytes();
            let path = folder.join(OsStr::from_bytes(name));
            if [b".", &b".."[..], DRAFT.as_bytes()].contains(&name) {
                continue;
            }
            match self.moves.get(&path) {
                Some(change) if change.to == Node::Absent => {}
                Some(_) => return None,
                None => {
                    let kind = generated::kind(&path, None, || self.kept.contains_key(&path))
                        .filter(|it| it.is_generated())?;
                    let terms = Terms::witnessed(Some(kind));
                    let from = self
                        .turn
                        .area
                        .look(&path, terms)
                        .ok()
                        .filter(|found| found.node.whole().is_some())?
                        .node;
                    rest.push((
                        path,
                        Move { from, to: Node::Absent, terms, source: Source::Store, cause: Cause::Turn },
                    ));
                }
            }
        }
        Some(rest)
    }

    /// Nothing comes back into a folder that someone else has deleted, or made a file or a link.
    fn find_homes(&mut self) {
        let coming = self.moves.iter().filter(|(_, change)| change.from == Node::Absent);
        for path in coming.map(|(path, _)| path.clone()).collect::<Vec<_>>() {
            let is_top = self.turn.area.top_of(&path).is_ok_and(|top| top == path);
            if !is_top && !path.parent().is_some_and(|folder| self.provide(folder)) {
                self.moves.remove(&path);
                self.kept.insert(path, "its folder is gone".into());
            }
        }
    }

    /// Whether a folder will be there. One that the turn both made and removed comes back, for what
    /// someone else saved in it meanwhile.
    fn provide(&mut self, folder: &Path) -> bool {
        let from = match self.moves.get(folder) {
            Some(change) if change.to != Node::Absent => return change.to.is_folder(),
            Some(change) => change.from,
            None => match self.turn.area.look(folder, Terms::witnessed(None)).map(|found| found.node) {
                Ok(Node::Absent) => Node::Absent,
                node => return node.is_ok_and(Node::is_folder),
            },
        };
        if from.is_folder() {
            self.moves.remove(folder);
            return true;
        }
        let last =
            self.edits.get(folder).and_then(|edits| edits.last()).filter(|last| !last.after.is_folder());
        let Some(to) = last.and_then(|last| last.folder) else { return false };
        let can_return = folder.parent().is_some_and(|above| self.provide(above));
        if can_return {
            let terms = self.moves.get(folder).map_or(Terms::COMPARED, |change| change.terms);
            self.moves
                .insert(folder.into(), Move { from, to, terms, source: Source::Store, cause: Cause::Turn });
        }
        can_return
    }
}

fn no_copy(why: Gap, now: Node) -> String {
    match now {
        Node::Absent => format!("it is gone, and there is no copy: {}", why.words()),
        _ => format!("there is no copy to bring back: {}", why.words()),
    }
}
