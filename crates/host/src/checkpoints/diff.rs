//! What a turn changed, for people to read.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use ignore::gitignore::Gitignore;
use serde::Serialize;
use tenon_types::{Fault, Secrets, SessionId, TurnId};

use super::area::Area;
use super::journal::Cause;
use super::node::{Hash, Node};
use super::store::Store;
use super::{Error, settled};
use crate::files::{denied_globs, has_secret_name, is_denied, is_env_file, is_private_key};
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
}

/// What a diff does not show.
#[derive(Default)]
pub struct Veil {
    pub secrets: Secrets,
    denied: Option<Gitignore>,
    /// The contents of files with secret names, under whatever name they appear.
    contents: HashSet<Hash>,
}

impl Veil {
    /// `denied` are the globs of `permissions.deny`. `learn` gets each side of the `.env` files among the
    /// changes, whose secrets may be nowhere else by now.
    pub fn new(
        mut secrets: Secrets,
        denied: &[String],
        changes: &[FileChange],
        learn: impl Fn(&mut Secrets, &[u8]),
    ) -> Result<Self, Fault> {
        let mut contents = HashSet::new();
        for change in changes.iter().filter(|change| has_secret_name(&change.path)) {
            for node in [change.before, change.after] {
                let bytes = change.bytes(node)?;
                contents.extend(node.content().filter(|_| !bytes.is_empty()));
                if change.path.file_name().is_some_and(|name| is_env_file(&name.to_string_lossy())) {
                    learn(&mut secrets, &bytes);
                }
            }
        }
        Ok(Self { secrets, denied: Some(denied_globs(denied)?), contents })
    }

    fn denies(&self, FileChange { area, path, .. }: &FileChange) -> bool {
        self.denied.iter().any(|denied| is_denied(denied, area.tops(), &area.root.join(path), false))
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
            let changes = edits.iter().filter_map(|(path, edits)| {
                let (before, after) = (edits.first()?.before, edits.last()?.after);
                let kind = match (before.is_file(), after.is_file()) {
                    (false, true) if before.gap().is_none() => ChangeKind::Added,
                    (true, false) if after.gap().is_none() => ChangeKind::Deleted,
                    (false, false) if before.gap().is_some() && after == Node::Absent => ChangeKind::Deleted,
                    (old, new) if (old || new) && before != after => ChangeKind::Modified,
                    _ => return None,
                };
                let (path, source) = (turn.area.relative(path).into(), source.clone());
                Some(FileChange {
                    turn: turn.id.clone(),
                    path,
                    kind,
                    area: area.clone(),
                    before,
                    after,
                    source,
                })
            });
            let changes: Vec<_> = changes.collect();
            if !changes.is_empty() {
                return Ok(changes);
            }
        }
        Ok(Vec::new())
    };
    list().map_err(|error: Error| error.into_fault(state_dir))
}

impl FileChange {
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
    pub fn texts(&self, veil @ Veil { secrets, .. }: &Veil) -> Result<Texts, Fault> {
        let mut sides = [String::new(), String::new()];
        for (node, side) in [self.before, self.after].into_iter().zip(&mut sides) {
            if let Some(why) = node.gap() {
                return Ok(Texts::Hidden(why.words()));
            }
            let bytes = self.bytes(node)?;
            let hidden = match () {
                () if has_secret_name(&self.path) || is_private_key(&bytes) => Some("holds secrets"),
                () if node.content().is_some_and(|hash| veil.contents.contains(&hash)) => {
                    Some("holds secrets")
                }
                () if veil.denies(self) => Some("listed in permissions.deny"),
                () if bytes.contains(&0) => Some("binary"),
                () => (bytes.len() > TEXT_LIMIT).then_some("over 2 MiB"),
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
