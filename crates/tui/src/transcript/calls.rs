//! How one tool call reads, while it runs and once it has finished.

use std::path::Path;
use std::time::Instant;

use ratatui::text::Span;
use serde_json::Value;
use tenon_types::{Action, Call, CallId, Checklist, ToolResult, text};

use super::{Detail, checklist};
use crate::render::theme::{BAD, BOLD, DIM, GOOD, PLAIN};
use crate::render::{self, Para, Syntaxes};
use crate::wording::{self, count, marked};

const TAIL_LINES: usize = 5;
const TAIL_BYTES: usize = 4096;
const LINE_BYTES: usize = 240;

pub struct CallView {
    call: Call,
    /// The job of the subagent that makes it.
    pub subagent: Option<String>,
    began: Option<Instant>,
    /// The end of what a command has printed.
    tail: String,
    /// An approval showed its diff.
    was_shown: bool,
}

impl CallView {
    pub fn new(call: Call) -> Self {
        Self { call, subagent: None, began: None, tail: String::new(), was_shown: false }
    }

    pub fn of_subagent(call: Call, job: String) -> Self {
        Self { subagent: Some(job), ..Self::new(call) }
    }

    pub fn subject(&self) -> String {
        short(&self.call.subject())
    }

    pub fn id(&self) -> &CallId {
        &self.call.id
    }

    pub fn begin(&mut self) {
        self.began = Some(Instant::now());
    }

    pub fn asked(&mut self) {
        self.was_shown = true;
    }

    pub fn print(&mut self, output: &str) {
        self.tail = text::tail(&(std::mem::take(&mut self.tail) + output), TAIL_BYTES).into();
    }

    pub fn under_way(&self) -> Vec<Para> {
        if self.began.is_none() {
            return Vec::new();
        }
        let mut tail = output(&self.tail, Detail::Folded);
        tail.drain(..tail.len().saturating_sub(TAIL_LINES));
        std::iter::once(running(&self.name(), &self.call.subject()))
            .chain(tail.into_iter().map(below))
            .collect()
    }

    pub fn finished(
        self,
        result: &ToolResult,
        action: Option<Action>,
        cwd: &Path,
        syntaxes: &Syntaxes,
        detail: Detail,
    ) -> Vec<Para> {
        let field = |name: &str| self.call.input.get(name).and_then(Value::as_str);
        let found = |name: &str| Some(result.output.as_ref()?.get(name)?.as_array()?.len());
        let subject = match field("path").filter(|_| self.call.input.get("pattern").is_none()) {
            Some(path) if Path::new(path).is_absolute() => wording::path(Path::new(path), cwd),
            _ => self.call.subject(),
        };
        let printed = || detail.fold(output(&result.text, detail), 2, 5);
        let change = || match &action {
            Some(Action::Change { path, before, after }) => {
                let diff = render::diff(syntaxes, path, before.as_deref(), after.as_deref());
                let lines = if self.was_shown { Vec::new() } else { detail.fold(diff.lines, 30, 0) };
                (format!("+{} −{}", diff.added, diff.removed), lines)
            }
            Some(Action::Changes { changes }) => {
                let (mut added, mut removed, mut lines) = (0, 0, Vec::new());
                for change in changes {
                    let Action::Change { path, before, after } = change else { continue };
                    let diff = render::diff(syntaxes, path, before.as_deref(), after.as_deref());
                    added += diff.added;
                    removed += diff.removed;
                    if !self.was_shown {
                        lines.push(Para::new(BOLD, short(&wording::path(path, cwd))));
                        lines.extend(detail.fold(diff.lines, 30, 0));
                    }
                }
                (format!("+{added} −{removed}"), lines)
            }
            _ if field("replace").or(field("content")).is_none() => (String::new(), printed()),
            // The log holds the call, and not the file around it.
            _ => {
                let sides = [("- ", BAD, field("find")), ("+ ", GOOD, field("replace").or(field("content")))];
                let lines = sides.into_iter().flat_map(|(sign, style, text)| {
                    let lines = render::lines(style, &detail.narrow(text.unwrap_or_default(), LINE_BYTES))
                        .into_iter();
                    lines.map(move |line| line.verbatim().indent(Span::styled(sign, style), "  ".into()))
                });
                (String::new(), detail.fold(lines.collect(), 30, 0))
            }
        };
        let (outcome, body) = match (self.call.name.as_str(), &result.error) {
            ("Bash" | "Command" | "Job", Some(fault)) => (fault.message.clone(), printed()),
            (_, Some(fault)) if detail == Detail::Folded => (fault.message.clone(), Vec::new()),
            (_, Some(fault)) => (fault.message.clone(), printed()),
            ("Edit" | "Write" | "apply_patch", None) => change(),
            (_, None) if let Some(list) = Checklist::of(&self.call) => {
                (String::new(), checklist::lines(&list))
            }
            ("Read" | "ProjectContext" | "ProjectMemory", None) => (String::new(), Vec::new()),
            ("Search" | "ListFiles" | "Find", None) if detail == Detail::Folded => {
                let number = ["matches", "entries", "paths"].into_iter().find_map(found);
                (number.map(|number| count(number, "result")).unwrap_or_default(), Vec::new())
            }
            (name, None)
                if detail == Detail::Folded && tenon_ops::specs().any(|it| it.tool_name() == name) =>
            {
                (String::new(), Vec::new())
            }
            (_, None) => {
                let time = self.began.map(|began| began.elapsed()).filter(|time| time.as_secs() >= 2);
                (time.map(wording::duration).unwrap_or_default(), printed())
            }
        };
        let mut lines = heading(result.error.is_none(), &self.name(), &subject, &outcome);
        if detail == Detail::Whole && subject != short(&subject) {
            lines.extend(render::exact(PLAIN, &subject).into_iter().map(below));
        }
        lines.extend(body.into_iter().map(below));
        lines
    }

    fn name(&self) -> String {
        let name = match self.call.name.as_str() {
            "Bash" => "$",
            "ListFiles" => "List",
            name => text::head(name, 80),
        };
        self.subagent.as_ref().map_or_else(|| name.into(), |job| format!("{job} › {name}"))
    }
}

pub fn running(name: &str, subject: &str) -> Para {
    title(name, subject).indent(Span::styled("○ ", DIM), "  ".into())
}

pub fn heading(succeeded: bool, name: &str, subject: &str, outcome: &str) -> Vec<Para> {
    let (sign, style) =
        if succeeded { (Span::styled("✓ ", GOOD), DIM) } else { (Span::styled("✗ ", BAD), BAD) };
    let line = match outcome {
        "" => title(name, subject),
        _ => title(name, subject).then(DIM, " · ").then(style, text::line(outcome, LINE_BYTES)),
    };
    marked(sign, [line])
}

fn title(name: &str, subject: &str) -> Para {
    Para::new(BOLD, name).then(PLAIN, format!(" {}", short(subject)).trim_end())
}

fn short(subject: &str) -> String {
    let line = text::head(subject, 4 * LINE_BYTES).replace('\n', " ⏎ ").replace('\t', " ");
    text::line(&render::spelled_out(&line), LINE_BYTES)
}

fn output(printed: &str, detail: Detail) -> Vec<Para> {
    match printed.trim() {
        "" => Vec::new(),
        _ => render::lines(DIM, &detail.narrow(&text::plain(&last_states(printed)), LINE_BYTES))
            .into_iter()
            .map(Para::verbatim)
            .collect(),
    }
}

/// A progress bar's last state stands for its line.
fn last_states(printed: &str) -> String {
    let last =
        |line: &'_ str| line.trim_end_matches('\r').rsplit('\r').next().unwrap_or_default().to_owned() + "\n";
    printed.lines().map(last).collect()
}

fn below(line: Para) -> Para {
    line.indent("    ".into(), "    ".into())
}
