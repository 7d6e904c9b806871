//! The patch format of OpenAI's models, with the slips that they are known to make in it.

use tenon_types::{Fault, text};

use crate::files::invalid;

const BEGIN: &str = "*** Begin Patch";
const END: &str = "*** End Patch";
const END_OF_FILE: &str = "*** End of File";

pub(super) struct Section<'a> {
    pub path: &'a str,
    pub operation: Operation<'a>,
}

pub(super) enum Operation<'a> {
    Add(String),
    Delete,
    Update { move_to: Option<&'a str>, hunks: Vec<Hunk<'a>> },
}

#[derive(Default)]
pub(super) struct Hunk<'a> {
    /// Lines that come before it in the file, from its `@@` lines.
    pub anchors: Vec<&'a str>,
    pub lines: Vec<HunkLine<'a>>,
    pub ends_file: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum HunkLine<'a> {
    Kept(&'a str),
    Removed(&'a str),
    Added(&'a str),
}

pub(super) fn parse(patch: &str) -> Result<Vec<Section<'_>>, Fault> {
    let mut lines: Vec<_> = patch.trim().lines().collect();
    // A here-document, as the shell would have got it.
    if let Some(word) = lines.first().and_then(|first| first.strip_prefix("<<")) {
        let word = word.trim().trim_start_matches('-').trim_matches(['\'', '"', '\\']);
        lines.remove(0);
        lines.pop_if(|last| last.trim() == word);
    }
    let body = match &lines[..] {
        [first, body @ .., last] if first.trim() == BEGIN && last.trim() == END => body,
        [first, ..] if first.trim() == BEGIN => {
            return Err(invalid(format!("The last line of the patch must be `{END}`"))
                .hint("Send the whole patch, and any command in a call of its own."));
        }
        _ => return Err(invalid(format!("The first line of the patch must be `{BEGIN}`"))),
    };
    let mut sections = Vec::new();
    // Blank lines count only if more of their section follows.
    let mut blanks = 0;
    for (index, line) in body.iter().enumerate() {
        if line.is_empty() {
            blanks += 1;
            continue;
        }
        take_line(&mut sections, line, std::mem::take(&mut blanks)).map_err(|hint| {
            invalid(format!("Line {} of the patch is not valid: {}", index + 2, text::line(line, 200)))
                .hint(hint)
        })?;
    }
    for Section { path, operation } in &mut sections {
        if let Operation::Update { move_to, hunks } = operation {
            hunks.pop_if(|last| last.lines.is_empty());
            if hunks.is_empty() && move_to.is_none() {
                return Err(invalid(format!("The patch updates {path}, but has no lines for it")));
            }
        }
    }
    if sections.is_empty() {
        return Err(invalid("The patch names no file"));
    }
    Ok(sections)
}

/// The error is a hint.
fn take_line<'a>(sections: &mut Vec<Section<'a>>, line: &'a str, blanks: usize) -> Result<(), &'static str> {
    let last = sections.last_mut().map(|section| &mut section.operation);
    // Among a file's changes, a line that starts with a blank is the file's own.
    let marker = if matches!(last, Some(Operation::Update { .. })) { line.trim_end() } else { line.trim() };
    let path_after = |lead: &str| marker.strip_prefix(lead).map(str::trim);
    let started = [
        ("*** Add File:", Operation::Add(String::new())),
        ("*** Delete File:", Operation::Delete),
        ("*** Update File:", Operation::Update { move_to: None, hunks: Vec::new() }),
    ];
    if let Some(section) =
        started.into_iter().find_map(|(lead, operation)| Some(Section { path: path_after(lead)?, operation }))
    {
        sections.push(section);
        return Ok(());
    }
    match last {
        Some(Operation::Update { move_to, hunks }) => match path_after("*** Move to:") {
            Some(path) if move_to.is_none() && hunks.is_empty() => *move_to = Some(path),
            Some(_) => return Err("`*** Move to:` comes right after `*** Update File:`."),
            None => take_change(hunks, line, blanks)?,
        },
        _ if marker.is_empty() || marker == END_OF_FILE => {}
        Some(Operation::Add(content)) => {
            let added = line.strip_prefix('+').ok_or("Each line of an added file starts with +.")?;
            *content += &"\n".repeat(blanks);
            *content += added;
            content.push('\n');
        }
        _ => {
            return Err(
                "A file starts with `*** Add File: `, `*** Delete File: ` or `*** Update File: `, and its path.",
            );
        }
    }
    Ok(())
}

fn take_change<'a>(hunks: &mut Vec<Hunk<'a>>, line: &'a str, blanks: usize) -> Result<(), &'static str> {
    let anchor = line.strip_prefix("@@");
    if hunks.last().is_none_or(|last| anchor.is_some() && !last.lines.is_empty()) {
        hunks.push(Hunk::default());
    }
    let Some(hunk) = hunks.last_mut() else { return Ok(()) };
    if let Some(anchor) = anchor {
        // The line numbers of a unified diff say nothing here.
        let numbered = anchor.strip_prefix(" -").and_then(|rest| rest.split_once("@@"));
        let anchor = numbered.map_or(anchor, |(_, rest)| rest);
        hunk.anchors
            .extend(Some(anchor.strip_prefix(' ').unwrap_or(anchor)).filter(|it| !it.trim().is_empty()));
        return Ok(());
    }
    if line.trim_end() == END_OF_FILE {
        hunk.ends_file = true;
        return Ok(());
    }
    let changed = match line.split_at_checked(1) {
        Some((" ", text)) => HunkLine::Kept(text),
        Some(("-", text)) => HunkLine::Removed(text),
        Some(("+", text)) => HunkLine::Added(text),
        _ => {
            return Err(
                "Each line of a change starts with a space, + or -, and each further change with @@.",
            );
        }
    };
    // An empty line is one of the file's that has lost its space, unless it only precedes the change.
    if !hunk.lines.is_empty() {
        hunk.lines.extend(std::iter::repeat_n(HunkLine::Kept(""), blanks));
    }
    hunk.lines.push(changed);
    Ok(())
}
