//! What a turn changed, for people to read.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use ignore::gitignore::Gitignore;
use serde::Serialize;
use tenon_types::secret::is_env_file;
use tenon_types::{Fault, Secrets, SessionId, TurnId};

use super::area::Area;
use super::journal::Cause;
use super::node::{Gap, Hash, Node};
use super::store::Store;
use super::{Error, notes, renames, settled};
use crate::denied_paths::{denied_globs, is_denied};
use crate::files::{has_secret_name, is_private_key};
use crate::lock;

/// The largest file whose text is given.
const TEXT_LIMIT: usize = 2 << 20;

/// A file or link that a turn changed.
#[derive(Clone)]
pub struct FileChange {
    pub turn: TurnId,
    /// Relative to the root; absolute in an added folder. It may hold any byte: see [`super::show`].
    pub path: PathBuf,
    pub kind: ChangeKind,
    /// The name that it had, if it was renamed.
    pub from: Option<PathBuf>,
    /// Whether the repository's last commit has it as the turn left it.
    pub is_committed: bool,
    area: Arc<Area>,
    before: Node,
    after: Node,
    source: Arc<(PathBuf, Mutex<Store>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    Added,
    Modified,
    Deleted,
    Renamed,
}

/// What a diff does not show.
#[derive(Default)]
pub struct Redaction {
    pub secrets: Secrets,
    denied: Option<Gitignore>,
    /// The contents of files with secret names, under whatever name they appear.
    contents: HashSet<Hash>,
}

impl Redaction {
    /// `denied` are the globs of `permissions.deny`. `learn` gets each side of the `.env` files among the
    /// changes, whose secrets may be nowhere else by now.
    pub fn new(
        mut secrets: Secrets,
        denied: &[String],
        changes: &[FileChange],
        learn: impl Fn(&mut Secrets, &[u8]),
    ) -> Result<Self, Fault> {
        let mut contents = HashSet::new();
        for change in changes.iter().filter(|change| change.names().any(|name| has_secret_name(name))) {
            for node in [change.before, change.after] {
                let bytes = change.bytes(node)?;
                contents.extend(node.content().filter(|_| !bytes.is_empty()));
                if change
                    .names()
                    .filter_map(|path| path.file_name())
                    .any(|name| is_env_file(&name.to_string_lossy()))
                {
                    learn(&mut secrets, &bytes);
                }
            }
        }
        Ok(Self { secrets, denied: Some(denied_globs(denied)?), contents })
    }

    fn denies(&self, change @ FileChange { area, .. }: &FileChange) -> bool {
        let denies = |denied, path| is_denied(denied, area.tops(), &area.root.join(path), false);
        self.denied.iter().any(|denied| change.names().any(|path| denies(denied, path)))
    }
}

/// The two sides of a change.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Texts {
    /// A side that does not exist is empty, and a link is `link to TARGET`. Control characters are still in it.
    Shown { before: String, after: String },
    /// Why they are not shown, such as "binary".
    Hidden(&'static str),
}

/// The files that a turn changed, by path. The default is the last turn that changed any.
pub fn changes(
    state_dir: &Path,
    session: &SessionId,
    turn: Option<&TurnId>,
) -> Result<Vec<FileChange>, Fault> {
    let list = || {
        let Some(store) = settled(state_dir, session)? else { return Ok(Vec::new()) };
        let turns = store.turns_of(session)?;
        let source = Arc::new((state_dir.into(), Mutex::new(store)));
        for turn in turns.iter().filter(|stored| turn.is_none_or(|id| stored.id == *id)) {
            let edits = lock(&source.1).edits(turn.number, Cause::OF_THE_TURN)?;
            let area = Arc::new(turn.area.clone());
            let ends = edits.iter().filter_map(|(path, edits)| {
                Some((path.as_path(), (edits.first()?.before, edits.last()?.after)))
            });
            let ends: renames::Changes =
                ends.filter(|(_, (before, after))| kind(*before, *after).is_some()).collect();
            let renamed = renames::of_edited_files(&ends, |hash| lock(&source.1).content(hash).ok());
            let sources = HashSet::<&Path>::from_iter(renamed.values().copied());
            let committed = notes::committed(turn, &edits);
            let changes = ends.iter().filter(|(path, _)| !sources.contains(*path)).filter_map(
                |(&path, &(before, after))| {
                    let from = renamed.get(path);
                    Some(FileChange {
                        turn: turn.id.clone(),
                        path: turn.area.relative(path).into(),
                        kind: if from.is_some() { ChangeKind::Renamed } else { kind(before, after)? },
                        from: from.map(|from| turn.area.relative(from).into()),
                        is_committed: committed.contains(&turn.area.relative(path)),
                        area: area.clone(),
                        before: from.map_or(before, |from| ends[from].0),
                        after,
                        source: source.clone(),
                    })
                },
            );
            let changes: Vec<_> = changes.collect();
            if !changes.is_empty() {
                return Ok(changes);
            }
        }
        Ok(Vec::new())
    };
    list().map_err(|error: Error| error.into_fault(state_dir))
}

/// `None` for what a diff leaves out, such as a new folder or a cache.
fn kind(before: Node, after: Node) -> Option<ChangeKind> {
    match (before.is_file(), after.is_file()) {
        (false, true) if before.gap().is_none() => Some(ChangeKind::Added),
        (true, false) if after.gap().is_none() => Some(ChangeKind::Deleted),
        (false, false) if before.gap().is_some_and(|why| why != Gap::Cache) && after == Node::Absent => {
            Some(ChangeKind::Deleted)
        }
        (old, new) => ((old || new) && before != after).then_some(ChangeKind::Modified),
    }
}

impl FileChange {
    fn names(&self) -> impl Iterator<Item = &PathBuf> {
        self.from.iter().chain([&self.path])
    }

    /// The permission bits before and after, if they differ.
    pub fn modes(&self) -> Option<(u16, u16)> {
        match (self.before, self.after) {
            (Node::File { mode: old, .. }, Node::File { mode: new, .. }) if old != new => Some((old, new)),
            _ => None,
        }
    }

    fn bytes(&self, node: Node) -> Result<Vec<u8>, Fault> {
        let (state_dir, store) = &*self.source;
        let bytes = node.content().map(|hash| lock(store).content(hash)).transpose();
        Ok(bytes.map_err(|error| error.into_fault(state_dir))?.unwrap_or_default())
    }

    /// Reads both sides, with secrets masked. A `.env` file or a private key is never shown.
    pub fn texts(&self, redaction @ Redaction { secrets, .. }: &Redaction) -> Result<Texts, Fault> {
        let mut sides = [String::new(), String::new()];
        for (node, side) in [self.before, self.after].into_iter().zip(&mut sides) {
            if let Some(why) = node.gap() {
                return Ok(Texts::Hidden(why.words()));
            }
            let bytes = self.bytes(node)?;
            let hidden = match () {
                () if self.names().any(|name| has_secret_name(name)) || is_private_key(&bytes) => {
                    Some("holds secrets")
                }
                () if node.content().is_some_and(|hash| redaction.contents.contains(&hash)) => {
                    Some("holds secrets")
                }
                () if redaction.denies(self) => Some("listed in permissions.deny"),
                () if bytes.contains(&0) => Some("binary"),
                () => (bytes.len() > TEXT_LIMIT || node.version().is_some()).then_some("over 2 MiB"),
            };
            if let Some(why) = hidden {
                return Ok(Texts::Hidden(why));
            }
            let text = String::from_utf8_lossy(&bytes);
            *side = match node {
                Node::Link { .. } => format!("link to {}\n", secrets.mask(&text)),
                _ => secrets.mask(&text).into_owned(),
            };
        }
        let [before, after] = sides;
        if before == after && !before.is_empty() && self.before.content() != self.after.content() {
            return Ok(Texts::Hidden("only secrets, or bytes that are not UTF-8, differ"));
        }
        Ok(Texts::Shown { before, after })
    }
}
