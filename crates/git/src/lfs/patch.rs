//! Telling from a patch that it is of an LFS file's pointer.

use std::fmt;

use super::pointer::{Pointer, SIZE_LIMIT};

/// The sizes of an LFS file's content. A side on which it is missing, empty or no LFS file has none.
#[derive(Clone, Copy, Debug)]
pub struct LfsChange {
    before: Option<u64>,
    after: Option<u64>,
}

impl LfsChange {
    /// A pointer is so short that its one hunk has both versions whole. A file that moves into or out of LFS
    /// has a patch worth reading, and does not count.
    pub(crate) fn of(patch: &str) -> Option<Self> {
        let (_, hunk) = patch.split_once("\n@@ ").filter(|(_, hunk)| hunk.len() < 2 * SIZE_LIMIT)?;
        let [before, after] = ['-', '+'].map(|sign| {
            let lines = hunk.split_inclusive('\n').skip(1);
            lines.filter_map(|line| line.strip_prefix([' ', sign])).collect::<String>()
        });
        let size = |text: &str| match text {
            "" => Some(None),
            _ => Pointer::parse(text.as_bytes()).map(|pointer| Some(pointer.size)),
        };
        Some(Self { before: size(&before)?, after: size(&after)? })
    }
}

impl fmt::Display for LfsChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.before, self.after) {
            (Some(before), Some(after)) => write!(f, "LFS file of {after} bytes, was {before}"),
            (before, after) => write!(f, "LFS file of {} bytes", after.or(before).unwrap_or(0)),
        }
    }
}
