//! Finding, among paths that come and go, those that are one thing under two names.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Bound;
use std::path::Path;

use super::node::{self, Hash, Node};

/// Files that were edited too are looked for among at most this many that come and this many that go.
const MOST_EDITED: usize = 100;

/// Each path with its state before and after.
pub(super) type Changes<'a> = BTreeMap<&'a Path, (Node, Node)>;

/// For each file or whole folder that appears, the one with the same content that goes. Empty files are
/// all alike, and pair only with one of the same name.
fn of_files<'a>(changes: &Changes<'a>) -> BTreeMap<&'a Path, &'a Path> {
    let has_identity = |node: &Node| node.content().is_some() || node.identity().is_some();
    let mut pairs = BTreeMap::new();
    let mut taken = HashSet::new();
    let empty = Some(node::hash(&[]));
    for by_name in [true, false] {
        let key = |path: &'a Path, node: Node| (node.likeness(), path.file_name().filter(|_| by_name));
        let mut going = HashMap::<_, Vec<&Path>>::new();
        for (path, (before, after)) in changes.iter().rev().filter(|(path, _)| !taken.contains(*path)) {
            if *after == Node::Absent && has_identity(before) && (by_name || before.content() != empty) {
                going.entry(key(path, *before)).or_default().push(path);
            }
        }
        for (path, (before, after)) in changes {
            if *before == Node::Absent
                && !pairs.contains_key(path)
                && let Some(source) = going.get_mut(&key(path, *after)).and_then(Vec::pop)
            {
                pairs.insert(*path, source);
                taken.insert(source);
            }
        }
    }
    pairs
}

/// The same, with the files that have over half of their lines in common.
pub(super) fn of_edited_files<'a>(
    changes: &Changes<'a>,
    content: impl Fn(Hash) -> Option<Vec<u8>>,
) -> BTreeMap<&'a Path, &'a Path> {
    let mut pairs = of_files(changes);
    let paired: HashSet<&Path> = pairs.iter().flat_map(|(to, from)| [*to, *from]).collect();
    let side = |pick: fn((Node, Node)) -> (Node, Node)| {
        let files = changes.iter().filter_map(|(path, change)| match pick(*change) {
            (Node::Absent, Node::File { content, .. }) if !paired.contains(path) => Some((*path, content)),
            _ => None,
        });
        files.take(MOST_EDITED).collect::<Vec<_>>()
    };
    let coming = side(|change| change);
    let going = side(|(before, after)| (after, before));
    if coming.is_empty() || going.is_empty() {
        return pairs;
    }
    let lines = |(path, hash)| {
        let bytes = content(hash).unwrap_or_default();
        let lines = bytes.split(|&byte| byte == b'\n').filter(|line| !line.trim_ascii().is_empty());
        (path, lines.map(crc32fast::hash).collect::<HashSet<_>>())
    };
    let mut going: Vec<_> = going.into_iter().map(lines).collect();
    for (path, new) in coming.into_iter().map(lines) {
        let percent =
            |old: &HashSet<u32>| 100 * old.intersection(&new).count() / old.len().max(new.len()).max(1);
        let best = going.iter().map(|(_, old)| percent(old)).zip(0..).max();
        pairs.extend(best.filter(|(percent, _)| *percent > 50).map(|(_, at)| (path, going.remove(at).0)));
    }
    pairs
}

/// The same as [`of_edited_files`], where a folder that appears with all that another held stands for what is in it.
pub(super) fn of_files_and_folders<'a>(
    changes: &Changes<'a>,
    content: impl Fn(Hash) -> Option<Vec<u8>>,
) -> BTreeMap<&'a Path, &'a Path> {
    let below = |folder: &'a Path| {
        let later = changes.range::<&Path, _>((Bound::Included(folder), Bound::Unbounded));
        later.map_while(move |(path, change)| Some((path.strip_prefix(folder).ok()?, *change)))
    };
    let is_moved = |to: &'a Path, from: &'a Path| {
        let arrived = below(to).map(|(name, (before, after))| (name, before, after.likeness()));
        changes.contains_key(to)
            && arrived.eq(below(from).map(|(name, (before, after))| (name, after, before.likeness())))
    };
    let (mut pairs, mut judged) = (BTreeMap::<&Path, &Path>::new(), HashMap::new());
    for (mut to, mut from) in of_edited_files(changes, content) {
        while let (Some(up), Some(source)) = (to.parent(), from.parent())
            && to.file_name() == from.file_name()
            && changes.get(up).is_some_and(|(before, _)| *before == Node::Absent)
            && *judged.entry((up, source)).or_insert_with(|| is_moved(up, source))
        {
            (to, from) = (up, source);
        }
        pairs.insert(to, from);
    }
    let outermost = |to: &Path| to.ancestors().skip(1).all(|up| !pairs.contains_key(up));
    pairs.iter().filter(|(to, _)| outermost(to)).map(|(to, from)| (*to, *from)).collect()
}
