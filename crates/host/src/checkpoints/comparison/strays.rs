//! Telling a file that a command made from one that it moved out of a place that no snapshot covers. Of
//! such a file the tree now has the only copy, so an undo must not remove it.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::SystemTime;

use crate::checkpoints::listing::Entry;
use crate::checkpoints::node::is_older;

#[derive(Default)]
pub(super) struct Strays {
    /// The inodes of saved files that have left their places in this update.
    left: HashSet<i64>,
    /// The files that have a new inode in it.
    arrived: Vec<(PathBuf, i64)>,
    /// The inodes of the strays so far, which stay strays wherever they go.
    known: HashSet<i64>,
}

impl Strays {
    pub fn note(&mut self, path: impl FnOnce() -> PathBuf, old: Option<&Entry>, new: Option<&Entry>) {
        let [old, new] =
            [old, new].map(|entry| entry.filter(|it| it.node.content().is_some()).map(|it| it.stamp.inode));
        if old != new {
            self.left.extend(old);
            self.arrived.extend(new.map(|inode| (path(), inode)));
        }
    }

    /// Ends an update, and gives its strays: files from before the turn that came from nowhere.
    pub fn take(&mut self, turn_began: SystemTime) -> HashSet<PathBuf> {
        let left = std::mem::take(&mut self.left);
        let mut arrived = std::mem::take(&mut self.arrived);
        arrived.retain(|(path, inode)| {
            (self.known.contains(inode) || !left.contains(inode)) && is_older(path, turn_began)
        });
        self.known.extend(arrived.iter().map(|(_, inode)| inode));
        arrived.into_iter().map(|(path, _)| path).collect()
    }
}
