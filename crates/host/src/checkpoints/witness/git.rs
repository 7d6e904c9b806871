//! Writes in a repository's own data. What Git does there is left alone, and only noted. What another program
//! removes or overwrites there is damage, which is recorded like any change.

use std::io;
use std::path::Path;

use rustix::fs;
use rustix::io::Errno;
use tenon_sandbox::{Pace, Writer};
use tenon_types::{Code, Fault};

use super::coverage::Cover;
use super::{State, at_leisure};
use crate::checkpoints::large::Fate;
use crate::checkpoints::node::{self, Gap, Node};
use crate::checkpoints::{Error, show};
use crate::files::is_git;

/// With these, Git refreshes its index and changes nothing.
const LOOKING: &[&str] = &["status", "diff", "describe", "--refresh"];
/// How the names start that Git keeps only during a rebase, a merge or the like.
const OPERATIONS: &[&str] =
    &["AUTO_MERGE", "BISECT_", "CHERRY_PICK_", "MERGE_", "REBASE_", "REVERT_", "rebase-", "sequencer"];

impl State {
    /// Saves what a program other than Git is about to destroy of a repository, and says whether it is.
    pub(super) fn hear_of_damage(&mut self, path: &Path, fate: Fate, pace: Pace) -> io::Result<bool> {
        let top = match self.coverage.of(path) {
            Cover::Whole(top, Gap::Git) => top,
            Cover::Each if path.file_name().is_some_and(is_git) => path.into(),
            _ => return Ok(false),
        };
        let is_new_here = self.first_state(&top) == Some(Node::Absent);
        let is_moved = is_new_here && self.was_moved_to(&top);
        // One that the turn has made is no loss.
        if is_new_here && !is_moved
            || is_lock(path)
            || is_git_itself(self.writer)
            || self.is_own_operation(&top, path)
        {
            return Ok(false);
        }
        if is_moved {
            // A new file counts too, unless it is empty: Git writes the old history into new refs and packs.
            let is_message =
                fate == Fate::Overwritten && path.as_os_str().as_encoded_bytes().ends_with(b"MSG");
            let loses_something =
                !is_message && path.symlink_metadata().is_ok_and(|it| it.len() > 0 || !self.is_new(path));
            return if loses_something { Err(self.refuse_removal_in(&top)) } else { Ok(false) };
        }
        at_leisure(pace)?;
        let mut going = vec![path.to_owned()];
        while let Some(path) = going.pop() {
            let Ok(stat) = fs::lstat(&path) else { continue };
            self.begin(&path, Some(&stat), fate, None)?;
            if node::kind(&stat).is_dir() {
                going.extend(path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()));
            }
        }
        Ok(true)
    }

    pub(super) fn hear_of_damaging_move(&mut self, from: &Path, to: &Path, pace: Pace) -> io::Result<()> {
        // Git's libraries save by way of a lock. A repository that is moved whole loses nothing.
        if is_lock(from) || [from, to].iter().any(|path| path.file_name().is_some_and(is_git)) {
            return Ok(());
        }
        self.hear_of_damage(to, Fate::Unlinked, pace)?;
        let is_in_repository = matches!(self.coverage.of(from), Cover::Whole(_, Gap::Git));
        let is_draft = || from.parent() == to.parent() && self.is_new(from);
        if is_in_repository && !is_draft() {
            self.hear_of_damage(from, Fate::Unlinked, pace)?;
        }
        Ok(())
    }

    fn is_new(&self, path: &Path) -> bool {
        path.symlink_metadata().is_ok_and(|it| !node::is_made_before(&it, self.began))
    }

    /// Whether it belongs to a rebase or the like that the turn began, and that no undo should bring back.
    fn is_own_operation(&self, top: &Path, path: &Path) -> bool {
        let first = path.strip_prefix(top).ok().and_then(|inner| inner.iter().next()?.to_str());
        first.is_some_and(|name| {
            OPERATIONS.iter().any(|start| name.starts_with(start)) && self.is_new(&top.join(name))
        })
    }

    /// A repository moves back as a whole, so what it lost after a move could not come back.
    fn refuse_removal_in(&mut self, top: &Path) -> io::Error {
        let top = show(self.coverage.area.relative(top));
        let message = format!(
            "{top} stays as it is, since undo cannot bring back what a repository loses after a move"
        );
        let fault = Fault::new(Code::PERMISSION_DENIED, message).hint("Do this in the next turn.");
        self.failure.get_or_insert(Error::Refused(fault));
        Errno::BUSY.into()
    }
}

fn is_git_itself(writer: Writer) -> bool {
    let command = writer.command_line();
    let program = command.first().and_then(|program| Path::new(program).file_name()?.to_str());
    program.is_some_and(|name| name == "git" || name.starts_with("git-"))
}

/// Whether a write changes more than what Git can work out again.
pub(super) fn matters(path: &Path, writer: Writer) -> bool {
    let is_index = path
        .file_name()
        .is_some_and(|name| name == "index" || name.as_encoded_bytes().starts_with(b"sharedindex"));
    let is_looking = || writer.command_line().iter().any(|word| LOOKING.iter().any(|it| word == *it));
    !(is_lock(path) || is_index && is_looking())
}

fn is_lock(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "lock")
}
