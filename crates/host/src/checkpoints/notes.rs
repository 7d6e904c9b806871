//! What a plan says of a turn as a whole.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::journal::{Cause, Edit, Turn};
use super::node::{self, Gap, Node};
use super::store::Store;
use super::{Error, list};

/// How many changed files are looked for in the last commit.
const MOST_COMPARED: usize = 200;
const MOST_NAMED: usize = 5;

/// `edits` are the turn's own. With `is_empty`, the plan has nothing else to show.
pub(super) fn for_undo(
    store: &Store,
    turn: &Turn,
    edits: &BTreeMap<PathBuf, Vec<Edit>>,
    is_empty: bool,
    goes: impl Fn(&Path) -> bool,
) -> Result<Vec<String>, Error> {
    let mut notes = Vec::new();
    if turn.blind {
        notes.push(match &turn.uncovered {
            Some(limit) => {
                format!("What was written outside the sandbox is not covered: the root had over {limit}.")
            }
            None => "A process hid from Tenon which files it wrote, so those are not covered.".into(),
        });
    }
    let inside = store.edits(turn.number, &[Cause::Inside])?;
    let folders = |kind: Gap| {
        let has_kind = |edits: &Vec<Edit>| edits.iter().any(|edit| edit.after.whole() == Some(kind));
        let made = edits.iter().filter(|_| kind != Gap::Git);
        let paths =
            inside.iter().chain(made).filter(|(path, edits)| has_kind(edits) && path.exists() && !goes(path));
        let paths: std::collections::BTreeSet<_> = paths.map(|(path, _)| turn.area.relative(path)).collect();
        (!paths.is_empty()).then(|| list(paths, MOST_NAMED))
    };
    notes.extend(
        folders(Gap::Built).map(|names| format!("Left as it is, since a tool makes it again: {names}.")),
    );
    notes.extend(folders(Gap::Git).map(|names| {
        format!("The turn also changed commits, branches or the index in {names}, which undo leaves alone.")
    }));
    let committed = list(committed(turn, edits), MOST_NAMED);
    notes.extend(
        (!committed.is_empty())
            .then(|| format!("Already committed: {committed}. An undo changes the files, not the commit.")),
    );
    if is_empty && notes.is_empty() {
        notes.extend(folders(Gap::Cache).map(|names| format!("The turn changed only caches: {names}.")));
    }
    Ok(notes)
}

/// The files, from the root, that the repository's last commit has as the turn left them, or has lost.
pub(super) fn committed<'a>(turn: &Turn, edits: &'a BTreeMap<PathBuf, Vec<Edit>>) -> Vec<&'a Path> {
    let changed = edits.iter().filter_map(|(path, edits)| {
        let left = match (edits.first()?.before, edits.last()?.after) {
            (before, Node::File { content, .. }) if before.content() != Some(content) => Some(content),
            (Node::File { .. }, Node::Absent) => None,
            _ => return None,
        };
        Some((path.strip_prefix(&turn.area.root).ok()?, left))
    });
    let (paths, left): (Vec<_>, Vec<_>) = changed.take(MOST_COMPARED).unzip();
    // Without a repository, a commit or Git, nothing is committed.
    let at_head = (!paths.is_empty())
        .then(|| tenon_git::files_at_head(&turn.area.root, &paths).ok())
        .flatten()
        .unwrap_or_default();
    let deleted = turn.began.filter(|_| left.contains(&None));
    let deleted =
        deleted.and_then(|time| tenon_git::deleted_since(&turn.area.root, time).ok()).unwrap_or_default();
    let same = paths.into_iter().zip(left).zip(at_head).filter(|((path, left), content)| {
        content.as_deref().map(node::hash) == *left && (left.is_some() || deleted.contains(*path))
    });
    same.map(|((path, _), _)| path).collect()
}
