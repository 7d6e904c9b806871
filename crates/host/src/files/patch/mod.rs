//! `apply_patch`: adds, changes, moves and deletes files. All of it is worked out in memory first.

mod hunks;
mod parse;

use std::fs::Permissions;
use std::io::ErrorKind;
use std::path::Path;

use serde::Deserialize;
use serde_json::json;
use tenon_types::{Fault, ToolResult};

use self::hunks::Misfit;
use self::parse::{Hunk, HunkLine, Operation, Section};
use super::change::{ChangedFile, FILE_EXISTS, PlannedChange, RefusedChange, check_not_lossy};
use super::edit::{AMBIGUOUS_MATCH, EDIT_FAILED};
use super::encoding::TextForm;
use super::{Access, FILE_LIMIT, FILE_TOO_LARGE, Files, invalid};

const MOST_SECTIONS: usize = 500;
/// Each may take a pass over its file.
const MOST_HUNKS: usize = 1000;
/// The most that the files of a patch may hold together, old and new.
const TOTAL_LIMIT: usize = 8 * FILE_LIMIT;

#[derive(Deserialize)]
pub(super) struct Input {
    input: String,
    /// Where its relative paths start.
    #[serde(default)]
    cwd: String,
}

/// A file as the sections so far have left it.
struct PatchedFile {
    file: ChangedFile,
    old: Option<Vec<u8>>,
    now: Option<Vec<u8>>,
    /// That of the file which was moved here.
    mode: Option<Permissions>,
}

/// Whether a model is one of OpenAI's that learnt to change files by patches: GPT-4.1, GPT-5 and later, and Codex.
pub(crate) fn is_trained_on_patches(model: &str) -> bool {
    let model = model.to_lowercase();
    let version = model.split_once("gpt-").map_or("", |(_, version)| version);
    let major = version.split(|it: char| !it.is_ascii_digit()).next().and_then(|major| major.parse().ok());
    // Azure calls GPT-3.5 `gpt-35`.
    model.contains("codex")
        || version.starts_with("4.1")
        || major.is_some_and(|major| (5..35).contains(&major))
}

impl Files {
    pub(super) fn plan_patch(&self, input: &Input) -> Result<PlannedChange, RefusedChange> {
        self.try_patch(input).map_err(|mut refusal| {
            if let Some(fault) = &mut refusal.0.error {
                fault.message.insert_str(0, "No file was changed: ");
            }
            refusal
        })
    }

    fn try_patch(&self, input: &Input) -> Result<PlannedChange, RefusedChange> {
        let sections = parse::parse(&input.input)?;
        let hunks = sections.iter().map(|section| match &section.operation {
            Operation::Update { hunks, .. } => hunks.len(),
            _ => 0,
        });
        let too_large = |what: String| Fault::new(FILE_TOO_LARGE, what).hint("Send it in several parts.");
        if sections.len() > MOST_SECTIONS || hunks.sum::<usize>() > MOST_HUNKS {
            return Err(too_large(format!(
                "A patch may have {MOST_SECTIONS} files and {MOST_HUNKS} changes"
            ))
            .into());
        }
        let mut files = Vec::new();
        let mut report = "Applied the patch:".to_owned();
        for section in &sections {
            report += "\n";
            report += &self.take_section(&mut files, section, Path::new(&input.cwd))?;
            if files.iter().flat_map(|it| [&it.old, &it.now]).flatten().map(Vec::len).sum::<usize>()
                > TOTAL_LIMIT
            {
                return Err(too_large(format!("The files of a patch may hold {TOTAL_LIMIT} bytes")).into());
            }
        }
        let mut changes = Vec::new();
        for PatchedFile { file, old, now, mode } in files.into_iter().filter(|it| it.old != it.now) {
            let mut change = file.change(old, now);
            change.mode = mode;
            changes.push(change);
        }
        if changes.is_empty() {
            return Err(invalid("The patch leaves every file as it is").into());
        }
        // A file that moves is in its new place before it leaves the old one.
        changes.sort_by_key(|change| change.content.is_none());
        let paths: Vec<_> = changes.iter().map(|change| change.intent.path.to_string_lossy()).collect();
        let report = ToolResult::ok(report).with_output(json!({"paths": paths, "applied": true}));
        Ok(PlannedChange { changes, report })
    }

    /// Gives the section's line of the report.
    fn take_section(
        &self,
        files: &mut Vec<PatchedFile>,
        section: &Section<'_>,
        cwd: &Path,
    ) -> Result<String, RefusedChange> {
        let given = cwd.join(section.path);
        match &section.operation {
            Operation::Add(text) => {
                let added = self.vacant(files, &given)?;
                added.now = Some(self.whole_content(&added.file.path, added.old.as_deref(), text)?);
                Ok(format!("A {}", self.show(&added.file.path)))
            }
            Operation::Delete => {
                self.check_not_a_link(&given)?;
                let (deleted, _) = self.take_content(files, &given)?;
                Ok(format!("D {}", self.show(&deleted.file.path)))
            }
            Operation::Update { move_to, hunks } => {
                let (source, old) = self.take_content(files, &given)?;
                let path = source.file.path.clone();
                let new = if hunks.is_empty() { old } else { self.with_hunks(&path, &old, hunks)? };
                let Some(move_to) = move_to else {
                    source.now = Some(new);
                    return Ok(format!("M {}", self.show(&path)));
                };
                self.check_not_a_link(&given)?;
                let mode = source.mode.take().or_else(|| self.mode_of(&path).ok());
                let moved = self.vacant(files, &cwd.join(move_to))?;
                moved.now = Some(new);
                moved.mode = mode;
                Ok(format!("R {} -> {}", self.show(&path), self.show(&moved.file.path)))
            }
        }
    }

    fn patched<'a>(
        &self,
        files: &'a mut Vec<PatchedFile>,
        given: &Path,
        access: Access,
    ) -> Result<&'a mut PatchedFile, RefusedChange> {
        let file = self.target(&given.to_string_lossy(), access)?;
        if let Some(index) = files.iter().position(|known| known.file.path == file.path) {
            return Ok(&mut files[index]);
        }
        let old = match access {
            Access::Write => self.load_to_replace(&file.path)?,
            _ => Some(self.load_to_edit(&file.path)?),
        };
        let index = files.len();
        files.push(PatchedFile { file, now: old.clone(), old, mode: None });
        Ok(&mut files[index])
    }

    /// A file that exists, and its content, without which it is left.
    fn take_content<'a>(
        &self,
        files: &'a mut Vec<PatchedFile>,
        given: &Path,
    ) -> Result<(&'a mut PatchedFile, Vec<u8>), RefusedChange> {
        let patched = self.patched(files, given, Access::Edit)?;
        match patched.now.take() {
            Some(content) => Ok((patched, content)),
            None => Err(self.explain(&patched.file.path, &ErrorKind::NotFound.into(), EDIT_FAILED).into()),
        }
    }

    /// A file that does not exist, or that `Write` could replace.
    fn vacant<'a>(
        &self,
        files: &'a mut Vec<PatchedFile>,
        given: &Path,
    ) -> Result<&'a mut PatchedFile, RefusedChange> {
        let patched = self.patched(files, given, Access::Write)?;
        let path = &patched.file.path;
        match &patched.now {
            None => {}
            Some(_) if patched.now != patched.old => {
                return Err(invalid(format!("The patch writes {} twice", self.show(path))).into());
            }
            Some(old) if self.is_made_in_turn(path, old) => {}
            Some(old) => self.check_seen(path, old).map_err(|fault| match fault.code == FILE_EXISTS {
                true => {
                    fault.hint("Update it. To replace it, read it first, or delete it earlier in the patch.")
                }
                false => fault,
            })?,
        }
        Ok(patched)
    }

    /// Paths are followed to their end, so this would remove the file that the link names.
    fn check_not_a_link(&self, given: &Path) -> Result<(), Fault> {
        let folder = given.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        match given.file_name() {
            Some(name)
                if self.resolve(folder, Access::Read).is_ok_and(|folder| !folder.join(name).is_symlink()) =>
            {
                Ok(())
            }
            _ => {
                self.resolve(given, Access::Edit)?;
                Err(invalid(format!("{} is a link, or no file", given.display()))
                    .hint("Move or remove it with a command."))
            }
        }
    }

    fn with_hunks(&self, path: &Path, content: &[u8], hunks: &[Hunk<'_>]) -> Result<Vec<u8>, RefusedChange> {
        let shown = self.show(path);
        let (form, text) = self.editable_text(path, content)?;
        let new = hunks::apply(&text, &self.masked(&text), hunks).map_err(|misfit| match misfit {
            Misfit::Absent(number, lines) => {
                self.no_match(&format!("The old text of change {number}"), &shown, &text, &lines)
            }
            Misfit::Unplaced(number) => Fault::new(
                AMBIGUOUS_MATCH,
                format!("The old text of change {number} occurs in {shown}, but not where the patch says"),
            )
            .hint("Put the changes in the file's order, copy each @@ line exactly, or give more context.")
            .into(),
            Misfit::Overlapping(number) => {
                invalid(format!("Change {number} of {shown} removes a line that an earlier one removes"))
                    .hint("Make one change of the two.")
                    .into()
            }
            Misfit::RemovesSecret(number) => {
                invalid(format!("Change {number} of {shown} removes a line that holds a secret"))
                    .hint("Keep that line. Edit can change the text before or after a mask.")
                    .into()
            }
        })?;
        let lines = hunks.iter().flat_map(|hunk| &hunk.lines);
        let added: String = lines
            .filter_map(|line| if let HunkLine::Added(text) = line { Some(*text) } else { None })
            .collect();
        check_not_lossy(&added, form, TextForm::of(content).1)?;
        self.check_new_text(&added, &text, &new)?;
        Ok(self.encode(path, form, &new)?)
    }
}
