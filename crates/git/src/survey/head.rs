//! The branch that is checked out, and its last commits.

use tenon_sandbox::WorkTree;

use super::objects::{ObjectId, Objects};
use super::read_start;
use crate::run::{Git, lossy};

const MOST_COMMITS: usize = 5;
const REF_LIMIT: u64 = 4096;
/// The list is sorted, and branches come before the many remotes and tags.
const PACKED_LIMIT: u64 = 1 << 20;
/// What `HEAD` names where the refs are in a reftable.
const REFTABLE: &str = "refs/heads/.invalid";

#[derive(Debug)]
pub struct Head {
    /// `None` if it is detached.
    pub branch: Option<String>,
    /// The id and the subject of each, along first parents.
    pub commits: Vec<(String, String)>,
}

/// The files of `HEAD`.
pub(super) enum HeadTree {
    /// The branch has no commit yet.
    Empty,
    At(ObjectId),
    Unreadable,
}

impl Head {
    pub(super) fn read(repository: &WorkTree, objects: &Objects) -> Option<(Self, HeadTree)> {
        let (name, mut next) = resolve(repository).or_else(|| ask_git(repository))?;
        let mut tree = if next.is_some() { HeadTree::Unreadable } else { HeadTree::Empty };
        let mut commits = Vec::new();
        while commits.len() < MOST_COMMITS
            && let Some(id) = next
            && let Some(commit) = objects.read(&id).map(lossy)
        {
            let (headers, message) = commit.split_once("\n\n").unwrap_or((&commit, ""));
            let header =
                |name: &str| ObjectId::parse(headers.lines().find_map(|line| line.strip_prefix(name))?);
            if commits.is_empty() {
                tree = header("tree ").map_or(HeadTree::Unreadable, HeadTree::At);
            }
            commits.push((id.to_string(), message.trim_start().lines().next().unwrap_or_default().into()));
            next = header("parent ");
        }
        Some((Self { branch: name.strip_prefix("refs/heads/").map(Into::into), commits }, tree))
    }
}

/// The full name of the ref that `HEAD` names, or else `HEAD`, and its commit. `None` if only Git can tell.
fn resolve(repository: &WorkTree) -> Option<(String, Option<ObjectId>)> {
    let head = lossy(read_start(&repository.store.join("HEAD"), REF_LIMIT)?);
    let Some(name) = head.strip_prefix("ref:").map(str::trim) else {
        return Some(("HEAD".into(), Some(ObjectId::parse(head.trim())?)));
    };
    if name == REFTABLE || !name.starts_with("refs/") || name.contains('\u{fffd}') || name.contains("..") {
        return None;
    }
    if let Some(loose) = read_start(&repository.common.join(name), REF_LIMIT) {
        return Some((name.into(), Some(ObjectId::parse(lossy(loose).trim())?)));
    }
    let packed = lossy(read_start(&repository.common.join("packed-refs"), PACKED_LIMIT).unwrap_or_default());
    let ending = format!(" {name}\n");
    match packed.split_inclusive('\n').find_map(|line| line.strip_suffix(&ending)) {
        Some(id) => Some((name.into(), Some(ObjectId::parse(id)?))),
        None => ((packed.len() as u64) < PACKED_LIMIT).then(|| (name.into(), None)),
    }
}

/// This command looks at no file of the work tree, and runs nothing.
fn ask_git(repository: &WorkTree) -> Option<(String, Option<ObjectId>)> {
    let git = Git::own(&repository.store).env("GIT_ALLOW_PROTOCOL", "").env("GIT_NO_LAZY_FETCH", "1");
    let answer = git.among_live_files().run("rev-parse HEAD --symbolic-full-name HEAD").text().ok()?;
    let (id, name) = answer.split_once('\n')?;
    Some((name.into(), Some(ObjectId::parse(id)?)))
}
