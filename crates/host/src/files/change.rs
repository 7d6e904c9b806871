//! What `Edit`, `Write` and `apply_patch` share, and `Write` itself. A change is worked out in memory for its intent, and
//! once more when it runs; it is made only if both agree.

use std::fs::Permissions;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use memchr::memmem;
use serde::Deserialize;
use serde_json::json;
use tenon_types::{
    Action, CancellationToken, Code, Digest, Fault, FileIntent, FileState, Grant, Intent, ToolResult,
};

use super::commit::{changed_meanwhile, check_writable};
use super::encoding::TextForm;
use super::view::{count, line_breaks};
use super::{
    Access, DECODE_ERROR, FILE_CHANGED, FILE_LIMIT, Files, WRITE_FAILED, go_on, guard, invalid, lock,
};
use crate::tool::Proposal;

pub(super) const FILE_EXISTS: Code = Code::new("file_exists");

/// The file of a change.
#[derive(Clone)]
pub(super) struct ChangedFile {
    pub path: PathBuf,
    is_memory: bool,
}

/// What is to become of one file.
pub(super) struct FileChange {
    pub intent: FileIntent,
    is_memory: bool,
    pub old: Option<Vec<u8>>,
    /// `None` deletes it.
    pub content: Option<Vec<u8>>,
    /// For a new file that takes the place of another.
    pub mode: Option<Permissions>,
}

/// A call's changes, which have not been made yet.
pub(super) struct PlannedChange {
    pub changes: Vec<FileChange>,
    /// What the model is told once they are made.
    pub report: ToolResult,
}

#[derive(Deserialize)]
pub(super) struct Input {
    path: String,
    content: String,
    #[serde(default)]
    overwrite: bool,
}

impl ChangedFile {
    pub fn change(self, old: Option<Vec<u8>>, content: Option<Vec<u8>>) -> FileChange {
        let [before, after] = [&old, &content].map(|bytes| bytes.as_ref().map(Digest::of));
        let intent = FileIntent { path: self.path, before, after };
        FileChange { intent, is_memory: self.is_memory, old, content, mode: None }
    }
}

impl PlannedChange {
    pub fn new(file: ChangedFile, old: Option<Vec<u8>>, content: Vec<u8>, report: ToolResult) -> Self {
        Self { changes: vec![file.change(old, Some(content))], report }
    }
}

/// A change that will not be made.
pub(super) struct RefusedChange(pub Box<ToolResult>);

impl<T: Into<ToolResult>> From<T> for RefusedChange {
    fn from(result: T) -> Self {
        Self(Box::new(result.into()))
    }
}

impl Files {
    pub(super) fn plan_write(&self, input: &Input) -> Result<PlannedChange, RefusedChange> {
        let target = self.target(&input.path, Access::Write)?;
        let path = &target.path;
        let shown = self.show(path);
        let old = match self.load_to_replace(path) {
            Ok(None) => None,
            Ok(Some(old)) if self.is_made_in_turn(path, &old) => Some(old),
            _ if !input.overwrite && self.place(path).and_then(|place| place.file()).is_ok() => {
                let hint = "Use Edit for a part of it. To replace it all, read it and set `overwrite`.";
                return Err(Fault::new(FILE_EXISTS, format!("{shown} exists")).hint(hint).into());
            }
            Ok(Some(old)) => self.check_seen(path, &old).map(|()| Some(old))?,
            Err(fault) => return Err(fault.into()),
        };
        let content = self.whole_content(path, old.as_deref(), &input.content)?;
        let verb = if old.is_some() { "Overwrote" } else { "Created" };
        let lines = count(input.content.lines().count(), "line", "lines");
        let overwritten = input.overwrite || old.is_some();
        let output =
            json!({"path": path.to_string_lossy(), "bytes": input.content.len(), "overwritten": overwritten});
        let report = ToolResult::ok(format!("{verb} {shown} ({lines}).")).with_output(output);
        Ok(PlannedChange::new(target, old, content, report))
    }

    /// The content of a file that may be changed, or `None` if there is none. It is not for showing.
    pub(super) fn load_to_replace(&self, path: &Path) -> Result<Option<Vec<u8>>, Fault> {
        match self.check_changeable(path).and_then(|()| self.place(path)?.load(FILE_LIMIT)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            loaded => loaded.map(Some).map_err(|error| self.explain(path, &error, WRITE_FAILED)),
        }
    }

    /// The bytes of a file whose whole text is `text`, in the encoding and line endings of `old`.
    pub(super) fn whole_content(
        &self,
        path: &Path,
        old: Option<&[u8]>,
        text: &str,
    ) -> Result<Vec<u8>, Fault> {
        let (form, body) = TextForm::of(old.unwrap_or_default());
        let old_text = form.as_utf8(body);
        let has_bom = old.is_some_and(|old| old.len() > body.len());
        let text = text.strip_prefix('\u{feff}').filter(|_| has_bom).unwrap_or(text);
        self.check_new_text(text, &old_text, text.as_bytes())?;
        check_not_lossy(text, form, body)?;
        let is_crlf = memmem::find_iter(&old_text, b"\r\n").count() * 2 > line_breaks(&old_text);
        let crlf = is_crlf.then(|| text.replace("\r\n", "\n").replace('\n', "\r\n"));
        self.encode(path, form, crlf.as_deref().unwrap_or(text).as_bytes())
    }

    pub(super) fn encode(&self, path: &Path, form: TextForm, text: &[u8]) -> Result<Vec<u8>, Fault> {
        let content = form.encode(text);
        if content.len() > FILE_LIMIT {
            return Err(self.explain(path, &ErrorKind::FileTooLarge.into(), WRITE_FAILED));
        }
        Ok(content)
    }

    /// Whether nothing is lost with this content but the turn's own work. A key that a command made is more.
    pub(super) fn is_made_in_turn(&self, path: &Path, content: &[u8]) -> bool {
        if lock(&self.shared.moved).contains(path) {
            return false;
        }
        let is_as_written = || lock(&self.shared.seen).get(path) == Some(&Digest::of(content));
        let is_by_commands = || {
            self.is_temporary(path)
                || self.shared.session.get().is_some_and(|it| (it.made_in_turn)(path, content))
        };
        let is_by_tools = lock(&self.shared.made).contains(path);
        is_by_tools && is_as_written()
            || is_by_commands() && !self.is_secret(path, path) && !guard::is_private_key(content)
    }

    /// Resolves the path of a change, which must not be the project's memory without that grant.
    pub(super) fn target(&self, given: &str, access: Access) -> Result<ChangedFile, RefusedChange> {
        let route = self.route(Path::new(given), access)?;
        if given.ends_with('/') {
            return Err(invalid(format!("{given} names a folder")).hint("Name a file.").into());
        }
        let is_memory = self.is_memory(&route);
        if is_memory && !self.scope.can_get(Grant::MemoryWrite) {
            let fault = Fault::new(Code::PERMISSION_DENIED, format!("{given} is the project's memory"))
                .hint(format!("Changing it needs {}.", Grant::MemoryWrite.flag()));
            return Err(ToolResult { missing_grant: Some(Grant::MemoryWrite), ..fault.into() }.into());
        }
        Ok(ChangedFile { path: route.path, is_memory })
    }

    pub(super) fn propose(&self, PlannedChange { changes, .. }: PlannedChange) -> Proposal {
        let describe =
            |it: &FileChange| self.describe(&it.intent.path, it.old.as_deref(), it.content.as_deref());
        let action = match &changes[..] {
            [only] => describe(only),
            _ => {
                changes.iter().map(describe).collect::<Option<_>>().map(|changes| Action::Changes { changes })
            }
        };
        Proposal {
            action,
            needs: changes.iter().filter(|change| change.is_memory).map(|_| Grant::MemoryWrite).collect(),
            intent: self.intent_of(&changes),
        }
    }

    /// A file in `$TMPDIR` is not recorded, since neither a resume nor an undo would find it.
    fn intent_of(&self, changes: &[FileChange]) -> Intent {
        let lasting = changes.iter().map(|change| &change.intent).filter(|it| self.is_in_project(&it.path));
        match <[_; 1]>::try_from(lasting.cloned().collect::<Vec<_>>()) {
            Ok([only]) => Intent::File(only),
            Err(files) => Intent::Files { files },
        }
    }

    /// A change as text, if there is someone to show it to.
    pub(crate) fn describe(&self, path: &Path, old: Option<&[u8]>, new: Option<&[u8]>) -> Option<Action> {
        self.scope.gate.as_ref()?;
        let text = |bytes: &[u8]| encoding_rs::UTF_8.decode(bytes).0.into_owned();
        Some(Action::Change { path: path.into(), before: old.map(text), after: new.map(text) })
    }

    pub(super) fn check_changeable(&self, path: &Path) -> io::Result<()> {
        let place = self.place(path)?;
        let (_, metadata) = place.file()?;
        if metadata.len() > FILE_LIMIT as u64 {
            return Err(ErrorKind::FileTooLarge.into());
        }
        check_writable(&place, &metadata)
    }

    pub(super) fn check_seen(&self, path: &Path, content: &[u8]) -> Result<(), Fault> {
        let seen = lock(&self.shared.seen).get(path).cloned();
        let shown = self.show(path);
        match seen {
            Some(seen) if seen == Digest::of(content) => Ok(()),
            _ if self.is_secret(path, path) || guard::is_private_key(content) => {
                Err(guard::holds_secrets(&shown))
            }
            Some(_) => Err(Fault::new(FILE_CHANGED, format!("{shown} has changed since you last saw it"))
                .hint("Read it again, so that those changes are not lost.")),
            None => Err(Fault::new(FILE_EXISTS, format!("{shown} exists, and you have not read it"))
                .hint("Read it first, so that nothing in it is lost.")),
        }
    }

    /// Refuses text from the model that would turn `old` into a binary file, or put a mask into `new`.
    pub(crate) fn check_new_text(&self, text: &str, old: &[u8], new: &[u8]) -> Result<(), Fault> {
        if text.contains('\0') {
            return Err(invalid("The new text holds a NUL").hint("Write binary data with a command."));
        }
        let times = |text: &[u8], mask: &str| memmem::find_iter(text, mask).count();
        let new_text = String::from_utf8_lossy(new);
        match self.scope.secrets.masks_in(&new_text).find(|mask| times(new, mask) > times(old, mask)) {
            Some(mask) => Err(invalid(format!("{mask} only stands for a secret, and cannot take its place"))
                .hint("Use Edit on the text before or after the secret, and leave the mask out.")),
            None => Ok(()),
        }
    }

    pub(super) fn carry_out(
        &self,
        plan: Result<PlannedChange, RefusedChange>,
        intent: &Intent,
        cancel: &CancellationToken,
    ) -> Result<ToolResult, RefusedChange> {
        let PlannedChange { changes, report } = plan?;
        if self.intent_of(&changes) != *intent {
            let is_stale = |change: &&FileChange| !intent.files().contains(&change.intent);
            let stale = changes.iter().find(is_stale).map(|change| self.show(&change.intent.path));
            return Err(changed_meanwhile(stale.as_deref().unwrap_or("A file")).into());
        }
        go_on(cancel)?;
        for FileChange { intent, .. } in &changes {
            intent.after.iter().for_each(|after| self.note_known(&intent.path, after));
        }
        self.commit_all(&changes)?;
        let created = changes.iter().filter(|change| change.old.is_none());
        lock(&self.shared.made).extend(created.map(|change| change.intent.path.clone()));
        let moved = changes.iter().filter(|change| change.mode.is_some());
        lock(&self.shared.moved).extend(moved.map(|change| change.intent.path.clone()));
        let mut states: Vec<_> =
            changes.iter().filter_map(|change| self.note_change(&change.intent)).collect();
        Ok(ToolResult { file: states.pop(), ..report })
    }

    /// How the session has seen a file after changing it. A view that was stale before stays stale.
    pub(super) fn note_change(&self, intent: &FileIntent) -> Option<FileState> {
        let after = intent.after.as_ref()?;
        let mut seen = lock(&self.shared.seen);
        let digest = seen.entry(intent.path.clone()).or_insert_with(|| after.clone());
        if intent.before.as_ref().is_none_or(|before| before == digest) {
            *digest = after.clone();
        }
        Some(FileState { path: intent.path.clone(), digest: digest.clone() })
    }
}

/// Refuses to write back the sign that was shown for bytes which could not be decoded.
pub(super) fn check_not_lossy(text: &str, form: TextForm, body: &[u8]) -> Result<(), Fault> {
    if text.contains('\u{fffd}') && !form.is_valid(body) {
        return Err(Fault::new(
            DECODE_ERROR,
            "\u{fffd} only stands for bytes of this file that are not valid text",
        )
        .hint("Use Edit on the text before or after it, so that those bytes are kept."));
    }
    Ok(())
}
