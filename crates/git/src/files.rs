//! Trees and indexes as lists of files.

use std::collections::{BTreeMap, BTreeSet};

use crate::disk::parents;
use crate::error::Result;
use crate::run::{Git, fields, lossy};

pub(crate) type Paths = BTreeSet<Vec<u8>>;
pub(crate) type Files = BTreeMap<Vec<u8>, TreeEntry>;

#[derive(Clone, PartialEq)]
pub(crate) struct TreeEntry {
    pub mode: u32,
    pub id: String,
}

impl TreeEntry {
    pub fn is_plain(&self) -> bool {
        self.mode & 0o170_000 == 0o100_000
    }

    pub fn is_submodule(&self) -> bool {
        self.mode == 0o160_000
    }
}

impl Git<'_> {
    pub fn tree_files(self, tree: &str) -> Result<Files> {
        Ok(parse(&self.run("ls-tree -r -z --full-tree").arg(tree).bytes()?, 2))
    }

    /// The files that differ between two trees, as each has them.
    pub fn changed_files(self, old: &str, new: &str) -> Result<(Files, Files)> {
        let listing = self.run("diff-tree -r -z --no-renames").args([old, new]).bytes()?;
        let fields = fields(&listing).collect::<Vec<_>>();
        let mut sides = [Files::new(), Files::new()];
        for [facts, path] in fields.as_chunks().0 {
            // `:MODE MODE ID ID STATUS`, with a mode of zero on the side that lacks the file.
            let facts = lossy(facts);
            let facts: Vec<_> = facts.trim_start_matches(':').split(' ').collect();
            for ((side, mode), id) in sides.iter_mut().zip(&facts).zip(facts.iter().skip(2)) {
                let mode = u32::from_str_radix(mode, 8).ok().filter(|mode| *mode != 0);
                side.extend(mode.map(|mode| (path.to_vec(), TreeEntry { mode, id: (*id).into() })));
            }
        }
        Ok(sides.into())
    }

    pub fn index_files(self) -> Result<Files> {
        Ok(parse(&self.run("ls-files -s -z").bytes()?, 1))
    }

    /// Sets entries of the index. Mode 0 removes one.
    pub fn set_entries<'e>(
        self,
        entries: impl IntoIterator<Item = (&'e Vec<u8>, u32, &'e str)>,
    ) -> Result<()> {
        let mut lines = Vec::new();
        for (path, mode, id) in entries {
            lines.extend([format!("{mode:o} {id}\t").as_bytes(), path, b"\0"].concat());
        }
        if lines.is_empty() {
            return Ok(());
        }
        self.run("update-index --add --replace -z --index-info").input(lines).done()
    }
}

/// Each line has the mode first, the id at `id_at` and the path after a tab.
fn parse(listing: &[u8], id_at: usize) -> Files {
    let entry = |line: &[u8]| {
        let tab = line.iter().position(|&byte| byte == b'\t')?;
        let words = lossy(&line[..tab]);
        let mode = u32::from_str_radix(words.split(' ').next()?, 8).ok()?;
        Some((line[tab + 1..].to_vec(), TreeEntry { mode, id: words.split(' ').nth(id_at)?.into() }))
    };
    fields(listing).filter_map(entry).collect()
}

/// The paths at which the two differ.
pub(crate) fn differing(one: &Files, other: &Files) -> Paths {
    one.keys().chain(other.keys()).filter(|path| one.get(*path) != other.get(*path)).cloned().collect()
}

/// The folders above the paths.
pub(crate) fn folders<'p>(paths: impl IntoIterator<Item = &'p Vec<u8>>) -> BTreeSet<&'p [u8]> {
    paths.into_iter().flat_map(|path| parents(path)).collect()
}
