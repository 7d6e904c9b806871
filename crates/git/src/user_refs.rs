//! The user's refs in Tenon's repository, so that `git describe` and `git diff origin/main` work in a worktree.
//!
//! They are the lines of `packed-refs`, which is replaced as a whole: a project may have thousands of tags,
//! and Git would sync a file for each.

use std::collections::{BTreeMap, HashSet};

use crate::error::{Result, is_id};
use crate::run::lossy;
use crate::{Checkout, Repo, disk};

const PACKED: &str = "packed-refs";

/// Ids by the ref's full name.
pub(crate) type Refs = BTreeMap<Vec<u8>, String>;

/// From lines of an id, a space and a name.
pub(crate) fn parse_refs(listing: &[u8]) -> Refs {
    let entry = |line: &[u8]| {
        let (id, name) = line.split_at(line.iter().position(|&byte| byte == b' ')?);
        let id = lossy(id);
        is_id(&id).then(|| (name[1..].to_vec(), id))
    };
    listing.split(|&byte| byte == b'\n').filter_map(entry).collect()
}

/// Whether a ref of this name can only be a copy of the user's. The branches of worktrees are `task-N/…`.
pub(crate) fn is_users(name: &[u8]) -> bool {
    let Some(branch) = name.strip_prefix(b"refs/heads/") else {
        return name.starts_with(b"refs/tags/") || name.starts_with(b"refs/remotes/");
    };
    let first = branch.split(|&byte| byte == b'/').next().unwrap_or_default();
    !first.strip_prefix(b"task-").is_some_and(|number| number.iter().all(u8::is_ascii_digit))
}

impl Repo {
    pub(crate) fn packed_refs(&self) -> Result<Refs> {
        Ok(parse_refs(&disk::read(&self.dir.join(PACKED))?.unwrap_or_default()))
    }

    /// The caller holds the lock of imports.
    pub(crate) fn set_packed_refs(&self, refs: &Refs) -> Result<()> {
        let lines = refs.iter().flat_map(|(name, id)| [id.as_bytes(), b" ", name, b"\n"].concat());
        disk::record(&self.dir.join(PACKED), lines.collect::<Vec<_>>())
    }
}

impl Checkout {
    /// What the `packed` refs become: the user's remote-tracking refs as they are now, their branches that are at
    /// `base`, and the tags in the history of those or of the `imported` commits, one to a line. A branch that an
    /// earlier import took stays while the user has it. No other branch or tag is taken, since it may be private.
    pub(crate) fn refs_for(&self, base: &str, imported: &str, packed: &Refs) -> Result<Refs> {
        let git = self.git().run("for-each-ref").arg("--format=%(objectname) %(refname)");
        let theirs = parse_refs(&git.args(["refs/heads", "refs/remotes"]).bytes()?);
        let mut refs = packed.clone();
        refs.retain(|name, _| !is_users(name) || theirs.contains_key(name));
        for (name, id) in theirs {
            if is_users(&name) && (id == base || !name.starts_with(b"refs/heads/")) {
                refs.insert(name, id);
            }
        }
        refs.extend(self.tags_within(imported.lines().chain([base]))?);
        Ok(refs)
    }

    /// The tags of the commits that one of `ends`, or a remote-tracking ref, reaches.
    fn tags_within<'e>(&self, ends: impl Iterator<Item = &'e str>) -> Result<Refs> {
        // With no protocol allowed, a partial clone fetches nothing.
        let git = || self.git().env("GIT_ALLOW_PROTOCOL", "");
        let format = "--format=%(if)%(*objectname)%(then)%(*objecttype) %(*objectname)%(else)\
            %(objecttype) %(objectname)%(end) %(objectname) %(refname)";
        let listing = git().run("for-each-ref").args([format, "refs/tags"]).bytes()?;
        // Each is a commit's id, and the tag's line after a space.
        let tags = listing.split(|&byte| byte == b'\n').filter_map(|line| {
            let line = line.strip_prefix(b"commit ")?;
            let (commit, tag) = line.split_at(line.iter().position(|&byte| byte == b' ')?);
            Some((lossy(commit), &tag[1..]))
        });
        let tags: Vec<_> = tags.collect();
        if tags.is_empty() {
            return Ok(Refs::new());
        }
        let mut revisions: String = tags.iter().map(|(commit, _)| format!("{commit}\n")).collect();
        revisions.extend(ends.map(|end| format!("^{end}\n")));
        let beyond =
            git().run("rev-list --ignore-missing --stdin --not --remotes").input(revisions).text()?;
        let beyond: HashSet<_> = beyond.lines().collect();
        let within = tags.iter().filter(|(commit, _)| !beyond.contains(commit.as_str()));
        Ok(within.flat_map(|(_, tag)| parse_refs(tag)).collect())
    }
}
