//! `Edit`: a literal replacement that leaves every other byte alone.

use std::borrow::Cow;
use std::io::ErrorKind;
use std::ops::Range;

use memchr::memmem;
use serde::Deserialize;
use serde_json::json;
use tenon_types::{Code, Fault, ToolResult};

use super::change::{PlannedChange, RefusedChange, check_not_lossy};
use super::encoding::TextForm;
use super::view::{count, line_breaks, numbered, window};
use super::{Access, DECODE_ERROR, FILE_LIMIT, Files, invalid, nearest};

const AMBIGUOUS_MATCH: Code = Code::new("ambiguous_match");
const EDIT_FAILED: Code = Code::new("edit_failed");
const NO_MATCH: Code = Code::new("no_match");

/// How many matches are listed.
const LISTED: usize = 20;
/// How many lines around a change are shown, and how many at each end of the change itself.
const AROUND: usize = 2;

#[derive(Deserialize)]
pub(super) struct Input {
    path: String,
    find: String,
    replace: String,
    #[serde(default)]
    all: bool,
}

impl Files {
    pub(super) fn plan_edit(&self, input: &Input) -> Result<PlannedChange, RefusedChange> {
        if input.find.is_empty() {
            let hint = "To insert text, find the text next to it and repeat that in `replace`.";
            return Err(invalid("`find` is empty").hint(hint).into());
        }
        if input.find == input.replace {
            return Err(invalid("`find` and `replace` are the same, so nothing would change").into());
        }
        let target = self.target(&input.path, Access::Edit)?;
        let path = target.path.clone();
        let shown = self.show(&path);
        let failed = |error| self.explain(&path, &error, EDIT_FAILED);
        self.check_changeable(&path).map_err(failed)?;
        let old = self.load(&path, FILE_LIMIT)?.ok_or_else(|| failed(ErrorKind::NotFound.into()))?;
        let (form, body) = TextForm::of(&old);
        let text = form.as_utf8(body);
        if memchr::memchr(0, &text).is_some() {
            return Err(self.binary(&path).into());
        }
        if !form.is_utf8() && !form.is_valid(body) {
            let message = format!("{shown} is damaged UTF-16, which an edit would damage further");
            return Err(Fault::new(DECODE_ERROR, message).into());
        }
        check_not_lossy(&input.find, form, body)
            .and_then(|()| check_not_lossy(&input.replace, form, body))?;

        self.scope.secrets.learn_from(&text);
        let edit = Replacement::new(&text, &input.find, &input.replace);
        let matches = edit.matches(self.secrets().hidden_in(&edit.text), input.all);
        if matches.is_empty() {
            return Err(self.no_match(&shown, &text, &input.find).into());
        }
        if matches.len() > 1 && !input.all {
            return Err(self.ambiguous(&shown, &edit, &matches).into());
        }
        let too_large = || failed(ErrorKind::FileTooLarge.into());
        let (new, first) = edit.apply(&matches).ok_or_else(too_large)?;
        self.check_new_text(&input.replace, &text, &new)?;
        let content = form.encode(&new);
        if content.len() > FILE_LIMIT {
            return Err(too_large().into());
        }
        let replacements = count(matches.len(), "replacement", "replacements");
        let which = if matches.len() > 1 { ". The first" } else { "" };
        let report = format!("Edited {shown}, {replacements}{which}:\n{}", self.excerpt(&new, first));
        let output = json!({"path": path.to_string_lossy(), "applied": true, "replacements": matches.len()});
        let report = ToolResult::ok(report.trim_end_matches('\n')).with_output(output);
        Ok(PlannedChange::new(target, Some(old), content, report))
    }

    fn masked(&self, text: &[u8]) -> String {
        self.secrets().mask(&String::from_utf8_lossy(text)).into_owned()
    }

    fn no_match(&self, shown: &str, text: &[u8], find: &str) -> ToolResult {
        let fault = Fault::new(NO_MATCH, format!("`find` does not occur in {shown}"));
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
    fn excerpt(&self, text: &[u8], change: Range<usize>) -> String {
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
