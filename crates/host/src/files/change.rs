//! What `Edit` and `Write` share, and `Write` itself. A change is worked out in memory for its intent, and
//! once more when it runs; it is made only if both agree.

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
use super::place::read_whole;
use super::view::{count, line_breaks};
use super::{
    Access, DECODE_ERROR, FILE_CHANGED, FILE_LIMIT, Files, WRITE_FAILED, go_on, guard, invalid, lock,
};
use crate::tool::Proposal;

const FILE_EXISTS: Code = Code::new("file_exists");

/// The file of a change.
pub(super) struct ChangedFile {
    pub path: PathBuf,
    is_memory: bool,
}

/// A change that has not been made yet.
pub(super) struct PlannedChange {
    pub intent: FileIntent,
    is_memory: bool,
    old: Option<Vec<u8>>,
    pub content: Vec<u8>,
    /// What the model is told once it is made.
    pub report: ToolResult,
}

#[derive(Deserialize)]
pub(super) struct Input {
    path: String,
    content: String,
    #[serde(default)]
    overwrite: bool,
}

impl PlannedChange {
    pub fn new(
        ChangedFile { path, is_memory }: ChangedFile,
        old: Option<Vec<u8>>,
        content: Vec<u8>,
        report: ToolResult,
    ) -> Self {
        let intent =
            FileIntent { path, before: old.as_ref().map(Digest::of), after: Some(Digest::of(&content)) };
        Self { intent, is_memory, old, content, report }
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
        let path = target.path.clone();
        let shown = self.show(&path);
        let failed = |error| self.explain(&path, &error, WRITE_FAILED);
        let old = match self.place(&path).and_then(|place| place.file()) {
            Ok(_) if !input.overwrite => {
                let hint = "Use Edit for a part of it. To replace it all, read it and set `overwrite`.";
                return Err(Fault::new(FILE_EXISTS, format!("{shown} exists")).hint(hint).into());
            }
            Ok((file, metadata)) => {
                self.check_changeable(&path).map_err(failed)?;
                Some(read_whole(&file, &metadata, FILE_LIMIT).map_err(failed)?)
            }
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            Err(error) => return Err(failed(error).into()),
        };
        if let Some(old) = &old {
            self.check_seen(&path, old)?;
        }
        let (form, body) = TextForm::of(old.as_deref().unwrap_or_default());
        let old_text = form.as_utf8(body);
        let has_bom = old.as_ref().is_some_and(|old| old.len() > body.len());
        let text = input.content.strip_prefix('\u{feff}').filter(|_| has_bom).unwrap_or(&input.content);
        self.check_new_text(text, &old_text, text.as_bytes())?;
        check_not_lossy(text, form, body)?;
        let is_crlf = memmem::find_iter(&old_text, b"\r\n").count() * 2 > line_breaks(&old_text);
        let crlf = is_crlf.then(|| text.replace("\r\n", "\n").replace('\n', "\r\n"));
        let content = form.encode(crlf.as_deref().unwrap_or(text).as_bytes());
        if content.len() > FILE_LIMIT {
            return Err(failed(ErrorKind::FileTooLarge.into()).into());
        }
        let verb = if old.is_some() { "Overwrote" } else { "Created" };
        let report =
            ToolResult::ok(format!("{verb} {shown} ({}).", count(text.lines().count(), "line", "lines")));
        let bytes = input.content.len();
        let output = json!({"path": path.to_string_lossy(), "bytes": bytes, "overwritten": input.overwrite});
        Ok(PlannedChange::new(target, old, content, report.with_output(output)))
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

    pub(super) fn propose(
        &self,
        PlannedChange { intent, is_memory, old, content, .. }: PlannedChange,
    ) -> Proposal {
        Proposal {
            action: self.describe(&intent.path, old.as_deref(), Some(&content)),
            needs: is_memory.then_some(Grant::MemoryWrite).into_iter().collect(),
            intent: Intent::File(intent),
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

    fn check_seen(&self, path: &Path, content: &[u8]) -> Result<(), Fault> {
        let seen = lock(&self.seen).get(path).cloned();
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
        let plan = plan?;
        if !matches!(intent, Intent::File(intent) if *intent == plan.intent) {
            return Err(changed_meanwhile(&self.show(&plan.intent.path)).into());
        }
        go_on(cancel)?;
        plan.intent.after.iter().for_each(|after| self.note_known(&plan.intent.path, after));
        self.commit(&plan.intent, Some(&plan.content))?;
        Ok(ToolResult { file: self.note_change(&plan.intent), ..plan.report })
    }

    /// How the session has seen a file after changing it. A view that was stale before stays stale.
    pub(super) fn note_change(&self, intent: &FileIntent) -> Option<FileState> {
        let after = intent.after.as_ref()?;
        let mut seen = lock(&self.seen);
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
