//! Changing several files so that all change or none does, also across a crash.
//!
//! Every old content is saved before the first file changes. After a failure or a crash, the files that did
//! change get theirs back.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags};
use tenon_types::log::OrWarn;
use tenon_types::{Code, Digest, Fault, FileIntent, Grant, ToolResult, failpoint};

use super::change::FileChange;
use super::{Files, WRITE_FAILED};

const LOOK_FIRST: &str = "Read these files before you go on.";

impl Files {
    pub(super) fn commit_all(&self, changes: &[FileChange]) -> Result<(), Fault> {
        let commit =
            |it: &FileChange| self.commit_with_mode(&it.intent, it.content.as_deref(), it.mode.clone());
        if let [only] = changes {
            return commit(only);
        }
        let intents: Vec<_> = changes.iter().map(|change| change.intent.clone()).collect();
        let is_missing = |folder: &&Path| folder.symlink_metadata().is_err();
        let mut new_folders: Vec<_> =
            intents.iter().flat_map(|it| it.path.ancestors().skip(1).take_while(is_missing)).collect();
        let mut done = 0;
        let outcome = changes
            .iter()
            .try_for_each(|change| self.save_old(change))
            .and_then(|()| changes.iter().try_for_each(|change| commit(change).map(|()| done += 1)));
        let Err(fault) = outcome else {
            self.discard_old(&intents);
            return Ok(());
        };
        let mut left = self.take_back(&intents[..done]);
        if fault.code == Code::UNKNOWN_OUTCOME {
            left.extend(intents.get(done));
        }
        if !left.is_empty() {
            let message = format!("The patch failed: {}. {}", fault.message, self.still_changed(&left));
            return Err(Fault::new(Code::UNKNOWN_OUTCOME, message).hint(LOOK_FIRST));
        }
        self.discard_old(&intents);
        new_folders.sort_unstable();
        for place in new_folders.iter().rev().filter_map(|folder| self.place(folder).ok()) {
            // One that is not empty has become someone else's.
            let _ = fs::unlinkat(&place.dir, &place.name, AtFlags::REMOVEDIR);
        }
        Err(Fault { message: format!("No file was changed: {}", fault.message), ..fault })
    }

    pub(super) fn settle_all(&self, intents: &[FileIntent]) -> ToolResult {
        let mut applied = Vec::new();
        let mut unknown = Vec::new();
        for intent in intents {
            // A crash may also have cut short the taking back.
            let _ = self.digest_after_crash(&reversed(intent));
            match self.digest_after_crash(intent) {
                Ok(now) if now == intent.after => applied.push(intent.clone()),
                Ok(now) if now == intent.before => {}
                _ => unknown.push(intent),
            }
        }
        if applied.len() == intents.len() {
            self.discard_old(intents);
            intents.iter().for_each(|intent| drop(self.note_change(intent)));
            return ToolResult::ok("Tenon stopped during this call, but the whole patch was applied.");
        }
        // Whoever has changed a file since may count on the others as they are.
        let left = match unknown.is_empty() && self.scope.can_get(Grant::Write) {
            true => self.take_back(&applied),
            false => applied.iter().chain(unknown).collect(),
        };
        if !left.is_empty() {
            let message = format!("Tenon stopped during this patch. {}", self.still_changed(&left));
            return Fault::new(Code::UNKNOWN_OUTCOME, message).hint(LOOK_FIRST).into();
        }
        self.discard_old(intents);
        let message =
            "Tenon stopped during this call, and the patch was not applied: every file is as it was before";
        Fault::new(Code::TOOL_INTERRUPTED, message).hint("Make the call again if it is still needed.").into()
    }

    fn old_path(&self, intent: &FileIntent) -> PathBuf {
        self.backup_path(intent).with_extension("old")
    }

    /// The copy has the file's mode. That of a new file is empty, and shows that this Tenon made it.
    fn save_old(&self, FileChange { intent, old, .. }: &FileChange) -> Result<(), Fault> {
        let save = || {
            let mode = if old.is_some() { self.mode_of(&intent.path)?.mode() } else { 0o600 };
            self.save_backup(&self.old_path(intent), old.as_deref().unwrap_or_default(), mode)
        };
        failpoint::around("patch.backup", save).map_err(|error| {
            let folder = self.scope.backup_dir.display();
            Fault::new(
                WRITE_FAILED,
                format!("{} cannot be saved in {folder}: {error}", self.show(&intent.path)),
            )
        })
    }

    /// Without the set-id bits, which a copy by another owner must not have.
    pub(super) fn mode_of(&self, path: &Path) -> io::Result<Permissions> {
        Ok(Permissions::from_mode(self.place(path)?.file()?.1.permissions().mode() & 0o777))
    }

    fn discard_old(&self, intents: &[FileIntent]) {
        for intent in intents {
            self.remove_backup(intent);
            let path = self.old_path(intent);
            if path.exists() {
                std::fs::remove_file(path).or_warn("remove the backup of a file");
            }
        }
    }

    /// Gives the changes that could not be taken back.
    fn take_back<'a>(&self, applied: &'a [FileIntent]) -> Vec<&'a FileIntent> {
        let take_back = |intent: &FileIntent| {
            let saved = self.old_path(intent);
            let mode = saved.metadata().ok()?.permissions();
            let old = std::fs::read(&saved).ok()?;
            let old = intent.before.is_some().then_some(&old[..]);
            if old.map(Digest::of) != intent.before {
                return None;
            }
            self.commit_with_mode(&reversed(intent), old, Some(mode)).ok()
        };
        applied.iter().rev().filter(|intent| take_back(intent).is_none()).collect()
    }

    fn still_changed(&self, left: &[&FileIntent]) -> String {
        let named = left.iter().map(|intent| {
            let saved = self.old_path(intent);
            match intent.before.is_some() && saved.exists() {
                true => format!(
                    "{} (the user can find its old content in {})",
                    self.show(&intent.path),
                    saved.display()
                ),
                false => self.show(&intent.path),
            }
        });
        format!("Its other files are as they were, but not {}", named.collect::<Vec<_>>().join(", "))
    }
}

fn reversed(FileIntent { path, before, after }: &FileIntent) -> FileIntent {
    FileIntent { path: path.clone(), before: after.clone(), after: before.clone() }
}
