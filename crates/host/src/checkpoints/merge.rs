//! Taking one edit out of a file that someone else has changed too.

use similar::TextMerge;

use super::Error;
use super::journal::Edit;
use super::node::{Found, Node, hash};
use super::store::Store;

/// Comparing takes up to the square of the lines.
const MOST_LINES: usize = 20_000;

/// The file `now` without `edit`, if the two changes are apart: in the mode and in the content, or in
/// lines of text that have an unchanged line between them.
pub(super) fn merge(store: &Store, edit: &Edit, now: &Found) -> Result<Option<Found>, Error> {
    let file = |node| match node {
        Node::File { mode, content } => Some((mode, content)),
        _ => None,
    };
    let [Some(before), Some(after), Some(current)] = [edit.before, edit.after, now.node].map(file) else {
        return Ok(None);
    };
    let mode = if current.0 == after.0 { before.0 } else { current.0 };
    let bytes = if before.1 == after.1 || current.1 == before.1 {
        now.bytes.clone()
    } else if current.1 == after.1 {
        store.content(before.1)?
    } else {
        let sides = [&store.content(after.1)?, &now.bytes, &store.content(before.1)?];
        let [Some(base), Some(ours), Some(theirs)] = sides.map(|bytes| text(bytes)) else { return Ok(None) };
        let merged = TextMerge::from_lines(base, ours, theirs);
        if merged.is_conflicted() {
            return Ok(None);
        }
        let mut bytes = Vec::new();
        merged.to_writer(&mut bytes)?;
        bytes
    };
    Ok(Some(Found { node: Node::File { mode, content: hash(&bytes) }, bytes, changed: 0 }))
}

fn text(bytes: &[u8]) -> Option<&str> {
    let lines = memchr::memchr2_iter(b'\n', b'\r', bytes).count();
    std::str::from_utf8(bytes).ok().filter(|text| lines <= MOST_LINES && !text.contains('\0'))
}
