//! `Edit`: a literal replacement that leaves every other byte alone.

use std::borrow::Cow;
use std::io::ErrorKind;
use std::ops::Range;
use std::path::Path;

use memchr::memmem;
use serde::Deserialize;
use serde_json::json;
use tenon_types::{Code, Fault, ToolResult};

use super::change::{PlannedChange, RefusedChange, check_not_lossy};
use super::encoding::TextForm;
use super::notebook::{self, CellChange};
use super::view::{count, line_breaks, numbered, window};
use super::{Access, DECODE_ERROR, FILE_LIMIT, Files, invalid, nearest, quotes};

pub(super) const AMBIGUOUS_MATCH: Code = Code::new("ambiguous_match");
pub(super) const EDIT_FAILED: Code = Code::new("edit_failed");
pub(super) const NO_MATCH: Code = Code::new("no_match");

/// How many matches are listed.
const LISTED: usize = 20;
/// How many lines around a change are shown, and how many at each end of the change itself.
const AROUND: usize = 2;
/// Each takes a pass over the file.
const MOST_EDITS: usize = 100;

#[derive(Deserialize)]
pub(super) struct Input {
    path: String,
    find: Option<String>,
    replace: Option<String>,
    all: Option<bool>,
    #[serde(default)]
    edits: Vec<TextEdit>,
    #[serde(flatten)]
    cell: CellChange,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct TextEdit {
    pub find: String,
    pub replace: String,
    pub all: Option<bool>,
}

/// A text after an edit.
pub(super) struct EditedText {
    pub text: Vec<u8>,
    pub replacements: usize,
    /// What the model is shown of the change.
    pub excerpt: String,
}

impl Input {
    /// None for a change of a whole cell.
    fn edits(&self) -> Result<Vec<TextEdit>, Fault> {
        let given = |text: &Option<String>| text.as_ref().is_some_and(|text| !text.is_empty());
        let mut edits =
            match (&self.find, &self.replace) {
                _ if self.edits.len() > MOST_EDITS => {
                    return Err(invalid(format!("`edits` may have {MOST_EDITS} entries")));
                }
                (find, replace) if !self.edits.is_empty() && (given(find) || given(replace)) => {
                    return Err(invalid("The call has both `edits` and an edit of its own")
                        .hint("Put all in `edits`."));
                }
                _ if !self.edits.is_empty() => self.edits.clone(),
                (find, _) if !given(find) && self.cell.is_given() => Vec::new(),
                (Some(find), Some(replace)) => {
                    vec![TextEdit { find: find.clone(), replace: replace.clone(), all: None }]
                }
                (find, _) => {
                    let missing = if find.is_none() { "find" } else { "replace" };
                    return Err(invalid(format!("`{missing}` is missing"))
                        .hint("Give `find` and `replace`, or `edits`."));
                }
            };
        for edit in &mut edits {
            edit.all = edit.all.or(self.all);
            if edit.find.is_empty() {
                let hint = "To insert text, find the text next to it and repeat that in `replace`.";
                return Err(invalid("`find` is empty").hint(hint));
            }
        }
        if !edits.is_empty() && edits.iter().all(|edit| edit.find == edit.replace) {
            return Err(invalid("`find` and `replace` are the same, so nothing would change"));
        }
        Ok(edits)
    }
}

impl Files {
    pub(super) fn plan_edit(&self, input: &Input) -> Result<PlannedChange, RefusedChange> {
        let edits = input.edits()?;
        let target = self.target(&input.path, Access::Edit)?;
        let path = &target.path;
        let shown = self.show(path);
        let old = self.load_to_edit(path)?;
        let (form, old_text) = self.editable_text(path, &old)?;
        let mut written = edits.iter().flat_map(|edit| [&edit.find, &edit.replace]).chain(&input.replace);
        written.try_for_each(|text| check_not_lossy(text, form, TextForm::of(&old).1))?;

        let mut edited = EditedText { text: old_text.to_vec(), replacements: 0, excerpt: String::new() };
        if edits.is_empty() {
            edited = self.change_cell(path, &old_text, &input.cell, input.replace.as_deref())?;
        }
        for (index, edit) in edits.iter().enumerate() {
            let next = match notebook::is_notebook(path) || input.cell.is_given() {
                true => self.edit_cells(path, &edited.text, &input.cell, edit),
                false => self.edit_text(path, &shown, &edited.text, edit),
            };
            let next = next.map_err(|refusal| in_edit(refusal, index, edits.len()))?;
            edited.text = next.text;
            edited.replacements += next.replacements;
            edited.excerpt += if index > 0 { "--\n" } else { "" };
            edited.excerpt += &next.excerpt;
        }
        let content = self.encode(path, form, &edited.text)?;
        let replacements = count(edited.replacements, "replacement", "replacements");
        let which = match edits.len() {
            2.. => ". Each edit, as it left the file",
            _ if edited.replacements > 1 => ". The first",
            _ => "",
        };
        let report = format!("Edited {shown}, {replacements}{which}:\n{}", edited.excerpt);
        let output =
            json!({"path": path.to_string_lossy(), "applied": true, "replacements": edited.replacements});
        let report = ToolResult::ok(report.trim_end_matches('\n')).with_output(output);
        Ok(PlannedChange::new(target, Some(old), content, report))
    }

    /// The content of a file that exists, may be changed and may be shown.
    pub(super) fn load_to_edit(&self, path: &Path) -> Result<Vec<u8>, Fault> {
        let failed = |error| self.explain(path, &error, EDIT_FAILED);
        self.check_changeable(path).map_err(failed)?;
        self.load(path, FILE_LIMIT)?.ok_or_else(|| failed(ErrorKind::NotFound.into()))
    }

    /// A file's text, if it can be stored again without loss.
    pub(super) fn editable_text<'a>(
        &self,
        path: &Path,
        content: &'a [u8],
    ) -> Result<(TextForm, Cow<'a, [u8]>), Fault> {
        let (form, body) = TextForm::of(content);
        let text = form.as_utf8(body);
        if memchr::memchr(0, &text).is_some() {
            return Err(self.binary(path));
        }
        if !form.is_utf8() && !form.is_valid(body) {
            let message =
                format!("{} is damaged UTF-16, which an edit would damage further", self.show(path));
            return Err(Fault::new(DECODE_ERROR, message));
        }
        self.scope.secrets.learn_from(&text);
        Ok((form, text))
    }

    /// Makes one edit in a text of the file at `path`, which errors call `shown`.
    pub(super) fn edit_text(
        &self,
        path: &Path,
        shown: &str,
        text: &[u8],
        wanted: &TextEdit,
    ) -> Result<EditedText, RefusedChange> {
        let all = wanted.all.unwrap_or(false);
        let mut edit = Replacement::new(text, &wanted.find, &wanted.replace);
        let hidden = self.secrets().hidden_in(&edit.text);
        let mut matches = edit.matches(hidden.clone(), all);
        if matches.is_empty() {
            let spellings = quotes::spellings(&edit.text, &edit.find);
            if let Some((_, spelling)) = spellings.first() {
                edit.replace = quotes::like(spelling, &edit.replace);
                edit.find = spelling.clone();
                matches = edit.matches(hidden, all);
            }
            if !matches.is_empty() && spellings.iter().any(|(_, spelling)| *spelling != edit.find) {
                let mut refusal =
                    self.ambiguous(shown, &edit, &Vec::from_iter(spellings.iter().map(|(at, _)| *at)));
                refusal.error = refusal
                    .error
                    .map(|fault| fault.hint("Their quotes differ. Copy those of the one you mean."));
                return Err(refusal.into());
            }
        }
        if matches.is_empty() {
            return Err(self.no_match("`find`", shown, text, &wanted.find).into());
        }
        if matches.len() > 1 && !all {
            return Err(self.ambiguous(shown, &edit, &matches).into());
        }
        let too_large = || self.explain(path, &ErrorKind::FileTooLarge.into(), EDIT_FAILED);
        let (new, first) = edit.apply(&matches).ok_or_else(too_large)?;
        self.check_new_text(&wanted.replace, text, &new)?;
        Ok(EditedText { excerpt: self.excerpt(&new, first), text: new, replacements: matches.len() })
    }

    pub(super) fn masked(&self, text: &[u8]) -> String {
        self.secrets().mask(&String::from_utf8_lossy(text)).into_owned()
    }

    pub(super) fn no_match(&self, what: &str, shown: &str, text: &[u8], find: &str) -> ToolResult {
        let fault = Fault::new(NO_MATCH, format!("{what} does not occur in {shown}"));
        if let Some(mask) = self.scope.secrets.masks_in(find).next() {
            let hint = format!(
                "{mask} is not in the file: it stands for a secret. Edit the text before or after it, and \
                 leave the mask out."
            );
            return fault.hint(hint).into();
        }
        match nearest::show(&self.masked(text), find) {
            Some(text) => {
                ToolResult { text, ..fault.hint("Copy the text exactly, without line numbers.").into() }
            }
            None => fault.hint("Nothing in it is similar. Read it again.").into(),
        }
    }

    fn ambiguous(&self, shown: &str, edit: &Replacement<'_>, matches: &[usize]) -> ToolResult {
        let masked = self.masked(&edit.text);
        let mut lines = masked.lines().enumerate();
        let mut text = String::new();
        let mut line = 0;
        let mut from = 0;
        for &at in matches.iter().take(LISTED) {
            let breaks = line_breaks(&edit.text[from..at]);
            line += breaks;
            from = at;
            if (breaks > 0 || text.is_empty())
                && let Some((_, content)) = lines.find(|&(index, _)| index == line)
            {
                text += &numbered(line + 1, &window(content, column(&edit.text, at)));
            }
        }
        if matches.len() > LISTED {
            text += &format!("[… and {} more]\n", matches.len() - LISTED);
        }
        text.pop();
        let fault = Fault::new(AMBIGUOUS_MATCH, format!("`find` occurs {} times in {shown}", matches.len()))
            .hint("Add the text around the one you mean, or set `all` to replace every one.");
        ToolResult { text, ..fault.into() }
    }

    /// The lines around a change, without the middle of a long one, which the model has just written.
    pub(super) fn excerpt(&self, text: &[u8], change: Range<usize>) -> String {
        let first = line_breaks(&text[..change.start]);
        let last = first + line_breaks(&text[change.clone()]);
        let left_out = first + AROUND..(last + 1).saturating_sub(AROUND);
        let mut excerpt = String::new();
        for (index, line) in
            self.masked(text).lines().enumerate().take(last + AROUND + 1).skip(first.saturating_sub(AROUND))
        {
            if left_out.len() < 2 || !left_out.contains(&index) {
                let at = if index == first { column(text, change.start) } else { 0 };
                excerpt += &numbered(index + 1, &window(line, at));
            } else if index == left_out.start {
                excerpt += "[…]\n";
            }
        }
        excerpt
    }
}

/// Says which of several edits was refused.
fn in_edit(mut refusal: RefusedChange, index: usize, total: usize) -> RefusedChange {
    if let Some(fault) = refusal.0.error.as_mut().filter(|_| total > 1) {
        fault.message = format!("Nothing was changed. Edit {} of {total}: {}", index + 1, fault.message);
    }
    refusal
}

fn column(text: &[u8], at: usize) -> usize {
    memchr::memrchr(b'\n', &text[..at]).map_or(at, |end| at - end - 1)
}

/// A replacement in a text, with CRLF read as LF on all sides.
pub(crate) struct Replacement<'a> {
    original: &'a [u8],
    text: Cow<'a, [u8]>,
    /// The line feeds of `text` that have a carriage return before them in `original`.
    crlf: Vec<usize>,
    find: String,
    replace: String,
}

impl<'a> Replacement<'a> {
    pub fn new(original: &'a [u8], find: &str, replace: &str) -> Self {
        let find = find.to_owned();
        let replace = replace.to_owned();
        // Whoever spells out a carriage return means the line endings as given, and may be changing them.
        if find.contains('\r') && memmem::find(original, find.as_bytes()).is_some() {
            return Self { original, text: original.into(), crlf: Vec::new(), find, replace };
        }
        let mut text = Vec::with_capacity(original.len());
        let mut crlf = Vec::new();
        let mut from = 0;
        for at in memmem::find_iter(original, b"\r\n") {
            text.extend_from_slice(&original[from..at]);
            crlf.push(text.len());
            from = at + 1;
        }
        text.extend_from_slice(&original[from..]);
        let [find, replace] = [find, replace].map(|text| text.replace("\r\n", "\n"));
        Self { original, text: text.into(), crlf, find, replace }
    }

    /// Where `find` starts. A match that would cut into a secret is none, since the model cannot see it.
    pub fn matches(&self, mut hidden: Vec<Range<usize>>, all: bool) -> Vec<usize> {
        // One secret may lie inside another.
        hidden.dedup_by(|next, outer| next.end <= outer.end);
        let cuts = |at: usize| {
            let next = hidden.get(hidden.partition_point(|secret| secret.end <= at));
            next.is_some_and(|secret| secret.start < at)
        };
        let is_visible = |at: &usize| !cuts(*at) && !cuts(at + self.find.len());
        let mut matches: Vec<_> = memmem::find_iter(&self.text, &self.find).filter(is_visible).collect();
        // Two matches that overlap are just as ambiguous as two that do not.
        if let ([only], false) = (&matches[..], all) {
            let next = memmem::find(&self.text[only + 1..], self.find.as_bytes()).map(|at| only + 1 + at);
            matches.extend(next.filter(is_visible));
        }
        matches
    }

    /// The new text and the range in it of the first change, or `None` if it would be far too large.
    pub fn apply(&self, matches: &[usize]) -> Option<(Vec<u8>, Range<usize>)> {
        // What `find` and `replace` share at their ends is left in place, with its own line endings.
        let find = self.find.as_bytes();
        let replace = self.replace.as_bytes();
        let head = find.iter().zip(replace).take_while(|(a, b)| a == b).count();
        let find = &find[head..];
        let replace = &replace[head..];
        let tail = find.iter().rev().zip(replace.iter().rev()).take_while(|(a, b)| a == b).count();
        let removed = find.len() - tail;
        let with_lf = &replace[..replace.len() - tail];
        let with_crlf = with_lf.split(|&byte| byte == b'\n').collect::<Vec<_>>().join(&b"\r\n"[..]);

        let in_original = |at: usize| at + self.crlf.partition_point(|&feed| feed < at);
        let mut feeds = memchr::memchr_iter(b'\n', &self.text).peekable();
        let mut new = Vec::new();
        let mut first = None;
        let mut from = 0;
        let mut feed_before = None;
        for start in matches.iter().map(|at| at + head) {
            // The local ending is that of the line where the change starts, or else of the line before.
            while let Some(feed) = feeds.next_if(|&feed| feed < start) {
                feed_before = Some(feed);
            }
            let local = feeds.peek().or(feed_before.as_ref());
            let is_crlf = local.is_some_and(|feed| self.crlf.binary_search(feed).is_ok());
            let added = if is_crlf { &with_crlf } else { with_lf };
            new.extend_from_slice(&self.original[from..in_original(start)]);
            first.get_or_insert(new.len()..new.len() + added.len());
            new.extend_from_slice(added);
            from = in_original(start + removed);
            if new.len() > 2 * FILE_LIMIT {
                return None;
            }
        }
        new.extend_from_slice(&self.original[from..]);
        Some((new, first?))
    }
}
