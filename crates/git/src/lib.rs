//! Worktrees, commits and merges for Tenon's tasks, through the `git` program (2.34 or later).
//!
//! This code runs outside the sandbox, on folders that agents write. So Git never walks such a folder and
//! never writes to one: it is given the names of plain files to hash, with no right to read others, and it
//! checks out and merges in a private folder, from which whole files are renamed into place.
//!
//! Each operation runs on a blocking thread and to its end, even if its future is dropped.

mod aside;
mod branches;
mod changelog;
mod checkout;
mod diffs;
mod disk;
mod error;
mod files;
mod filters;
mod garbage;
mod generated;
mod head;
mod ignore_rules;
mod ignored;
mod import;
mod index;
mod lfs;
mod line;
mod locked;
mod merge;
mod moves;
mod remote;
mod repo;
mod run;
mod save;
mod secrets;
mod shelf;
mod signing;
mod submodules;
mod survey;
mod user_merge;
mod user_programs;
mod user_refs;
mod walk;
mod withheld;
mod worktree;
mod written;

pub use branches::Base;
pub use checkout::Checkout;
pub use diffs::{FileDiff, with_lfs_sizes};
pub use error::code;
pub use garbage::{Retention, disk_usage, is_past_grace};
pub use generated::{HEADER_BYTES, command_to_remake, is_lockfile, is_marked_generated};
pub use head::{deleted_since, files_at_head, read_object};
pub use lfs::{LfsChange, run_if_lfs_filter};
pub use line::{Commit, Rebuild};
pub use merge::{Applied, Merged};
pub use remote::{Remote, require_ref_name};
pub use repo::{ChangeKind, FileChange, Repo};
pub use save::SavedCommit;
pub use signing::Signer;
pub use survey::{Difference, Head, Survey};
pub use user_merge::MergeTarget;
pub use user_programs::{ProcessLock, ProgramOutput, ProgramRunner};
pub use withheld::{Withheld, WithheldReason};
pub use worktree::Worktree;
