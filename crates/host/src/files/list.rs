//! `ListFiles` and `Find`: the paths in a tree.

use std::io::ErrorKind;
use std::path::Path;

use rustix::fs::FileType;
use serde::Deserialize;
use serde_json::{Value, json};
use tenon_types::{CancellationToken, Code, Fault, ToolResult};

use super::view::count;
use super::walk::{Glob, LITERAL_BRACKETS, Walk, WalkEntry};
use super::{Access, Files, TEXT_BUDGET, go_on};

const LIST_FAILED: Code = Code::new("list_failed");
const NOT_DIRECTORY: Code = Code::new("not_directory");

const DEFAULT_ENTRIES: usize = 200;
const FOUND_LIMIT: usize = 500;

#[derive(Deserialize)]
pub(super) struct ListInput {
    path: Option<String>,
    #[serde(default)]
    recursive: bool,
    max_entries: Option<usize>,
}

#[derive(Deserialize)]
pub(super) struct FindInput {
    pattern: String,
    path: Option<String>,
}

/// The first entries of a walk, and the number of all.
#[derive(Default)]
struct FirstEntries {
    text: String,
    entries: Vec<Value>,
    total: usize,
}

impl Files {
    pub(super) fn list(&self, input: &ListInput, cancel: &CancellationToken) -> Result<ToolResult, Fault> {
        let path = self.start(input.path.as_deref())?;
        let mut walk = self.walk_folder(&path, input.recursive, cancel)?;
        let mut listing = self.listing(&mut walk, input.max_entries.unwrap_or(DEFAULT_ENTRIES));
        if listing.total == 0 && walk.ignored == 0 {
            listing.text += "[The folder is empty.]\n";
        }
        let output = json!({"path": path.to_string_lossy(), "recursive": input.recursive});
        self.finish(listing, &walk, "List a subfolder, or raise max_entries.", output, cancel)
    }

    pub(super) fn find(&self, input: &FindInput, cancel: &CancellationToken) -> Result<ToolResult, Fault> {
        let path = self.start(input.path.as_deref())?;
        let matching = |pattern: &str| -> Result<_, Fault> {
            let glob = Glob::new(pattern, &path, &self.scope.cwd)?;
            let mut walk = self.walk_folder(&path, true, cancel)?;
            Ok((self.listing(walk.by_ref().filter(|entry| glob.admits(&entry.path)), FOUND_LIMIT), walk))
        };
        let mut found = matching(&input.pattern);
        if !found.as_ref().is_ok_and(|(listing, _)| listing.total > 0)
            && let Some(Ok((mut listing, walk))) =
                Glob::with_literal_brackets(&input.pattern).map(|it| matching(&it))
            && listing.total > 0
        {
            listing.text += LITERAL_BRACKETS;
            found = Ok((listing, walk));
        }
        let (mut listing, mut walk) = found?;
        if listing.total == 0 {
            listing.text += "No path matches.\n";
        } else {
            walk.ignored = 0;
        }
        let output = json!({"path": path.to_string_lossy(), "pattern": input.pattern});
        self.finish(listing, &walk, "Narrow the pattern or the path.", output, cancel)
    }

    /// Where a walk starts: at `cwd`, unless a path is given.
    pub(super) fn start(&self, path: Option<&str>) -> Result<std::path::PathBuf, Fault> {
        self.resolve(path.filter(|path| !path.is_empty()).unwrap_or("."), Access::Read)
    }

    fn walk_folder<'a>(
        &'a self,
        path: &Path,
        recursive: bool,
        cancel: &'a CancellationToken,
    ) -> Result<Walk<'a>, Fault> {
        Walk::new(self, path, recursive, cancel).map_err(|error| match error.kind() {
            ErrorKind::NotADirectory => {
                Fault::new(NOT_DIRECTORY, format!("{} is not a folder", self.show(path)))
                    .hint("Read shows a file.")
            }
            _ => self.explain(path, &error, LIST_FAILED),
        })
    }

    fn listing(&self, entries: impl Iterator<Item = WalkEntry>, limit: usize) -> FirstEntries {
        let mut listing = FirstEntries::default();
        for (index, WalkEntry { path, kind, .. }) in entries.enumerate() {
            listing.total += 1;
            if index >= limit || index > listing.entries.len() {
                continue;
            }
            let (mark, kind) = match kind {
                FileType::RegularFile => ("", "file"),
                FileType::Directory => ("/", "directory"),
                FileType::Symlink => (" (link)", "other"),
                _ => (" (special)", "other"),
            };
            let line = format!("{}{mark}\n", self.show(&path));
            if listing.text.len() + line.len() <= TEXT_BUDGET {
                listing.text += &line;
                let name = path.file_name().unwrap_or_default().to_string_lossy();
                listing.entries.push(json!({"path": path.to_string_lossy(), "name": name, "type": kind}));
            }
        }
        listing
    }

    fn finish(
        &self,
        FirstEntries { mut text, entries, total }: FirstEntries,
        walk: &Walk<'_>,
        advice: &str,
        mut output: Value,
        cancel: &CancellationToken,
    ) -> Result<ToolResult, Fault> {
        go_on(cancel)?;
        let is_truncated = total > entries.len();
        if is_truncated {
            text += &format!("[Showing {} of {total} entries. {advice}]\n", entries.len());
        }
        if walk.ignored > 0 {
            text += &format!("[Ignore files hide {}.]\n", count(walk.ignored, "entry", "entries"));
        }
        text += &self.note_missed(&walk.missed);
        text.pop();
        output["entries"] = entries.into();
        output["truncated"] = is_truncated.into();
        Ok(ToolResult::ok(text).with_output(output))
    }
}
