//! A conversation for people to read: in a terminal, or as Markdown.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::Write as _;

use tenon_store::{Page, Said, SessionInfo, Store, Transcript};
use tenon_types::{Call, SessionId, text};

use crate::exit::Failure;
use crate::out::{self, Format};

const OUTPUT_BYTES: usize = 1200;

pub async fn replay(store: &Store, id: &SessionId, full: bool, format: Format) -> Result<(), Failure> {
    let transcript = store.transcript(id).await?;
    Ok(match format {
        Format::Json => out::json(&Page { items: transcript.records().collect(), next_cursor: None }),
        Format::Text if transcript.lines.is_empty() => out::data("The session has no turns.\n"),
        Format::Text => out::data(terminal(all_said(&transcript), "You", full).trim_start()),
    }?)
}

/// Only Tenon's own words start at the margin, so that no stored text can pass for them.
fn terminal(lines: Vec<&Said>, user: &str, full: bool) -> String {
    let block = |margin: &str, words: &str| -> String {
        text::plain(words).trim_end().lines().map(|line| format!("{margin}{line}\n")).collect()
    };
    let limit = if full { usize::MAX } else { OUTPUT_BYTES };
    let output = |words: &str| block("  │ ", &text::clip(words, limit, "--full shows it all."));
    let describe = |said: &Said| match said {
        Said::User(words) => format!("\n{user}\n{}", block("  ", words)),
        Said::Assistant(words) => format!("\nAgent\n{}", block("  ", words)),
        Said::Notice(words) => format!("\nNotice\n{}", output(words)),
        Said::Attached(it) => format!("\nAttached {}\n{}", out::one_line(&it.source), output(&it.text)),
        Said::Call(call) | Said::UserCall(call) => {
            let arguments = if full { block("  ", &arguments(call)) } else { String::new() };
            format!("\n› {}\n{arguments}", heading(call))
        }
        Said::Result { result, .. } => output(&result.for_model()),
        Said::Stopped(why) => format!("\nStopped\n{}", block("  ", why)),
        Said::Subagent { .. } => String::new(),
    };
    let describe = |part| match part {
        Part::Own(said) => describe(said),
        Part::Subagent(lines) => block("  ┆ ", terminal(lines, "Prompt", full).trim_start()),
    };
    in_reading_order(lines).into_iter().map(describe).collect()
}

enum Part<'a> {
    Own(&'a Said),
    /// The conversation of one subagent.
    Subagent(Vec<&'a Said>),
}

fn all_said(transcript: &Transcript) -> Vec<&Said> {
    transcript.lines.iter().map(|line| &line.said).collect()
}

/// With each call followed by its subagent and its result. Results come in the order of their calls.
fn in_reading_order(lines: Vec<&Said>) -> Vec<Part<'_>> {
    let mut ordered = Vec::new();
    let mut waiting = VecDeque::new();
    let mut subagents = BTreeMap::<_, Vec<_>>::new();
    for said in lines {
        match said {
            Said::Call(_) | Said::UserCall(_) => waiting.push_back(Part::Own(said)),
            Said::Subagent { call_id, said } => subagents.entry(call_id).or_default().push(&**said),
            Said::Result { call_id, .. } => {
                ordered.extend(waiting.pop_front());
                ordered.extend(subagents.remove(call_id).map(Part::Subagent));
                ordered.push(Part::Own(said));
            }
            _ => {
                ordered.extend(waiting.drain(..));
                ordered.extend(std::mem::take(&mut subagents).into_values().map(Part::Subagent));
                ordered.push(Part::Own(said));
            }
        }
    }
    ordered.extend(waiting);
    ordered.extend(subagents.into_values().map(Part::Subagent));
    ordered
}

fn heading(call: &Call) -> String {
    text::escaped(&text::line(&format!("{} {}", call.name, call.subject()), 200))
}

fn arguments(call: &Call) -> String {
    serde_json::to_string_pretty(&call.input).unwrap_or_default()
}

pub fn markdown(session: &SessionInfo, transcript: &Transcript) -> String {
    let title = session.title.as_deref().or(session.preview.as_deref()).unwrap_or("An empty session");
    let id = &session.id;
    let root = session.place.root.to_string_lossy();
    let started = session.created_at;
    let heading =
        format!("# {title}\n\nSession `{id}` in {}, from {started:.0}.\n", code(&out::one_line(&root)));
    heading + &sections(all_said(transcript), "User")
}

/// `user` names whoever gave the prompts.
fn sections(lines: Vec<&Said>, user: &str) -> String {
    let mut page = String::new();
    let mut speaker = "";
    for part in in_reading_order(lines) {
        let said = match part {
            Part::Own(said) => said,
            Part::Subagent(lines) => {
                page += "\n> **Subagent**\n";
                page.extend(sections(lines, "Prompt").lines().map(|line| format!("> {line}\n")));
                continue;
            }
        };
        let (who, words) = match said {
            Said::User(words) => (user, closed(words)),
            Said::Attached(it) => {
                ("User", format!("Attached {}\n\n{}", code(&out::one_line(&it.source)), fenced("", &it.text)))
            }
            Said::UserCall(call) => ("User", format!("**Ran** {}", code(&heading(call)))),
            Said::Assistant(words) => ("Agent", closed(words)),
            Said::Call(call) => (
                "Agent",
                format!("**Called** {}\n\n{}", code(&heading(call)), fenced("json", &arguments(call))),
            ),
            Said::Result { result, .. } => (speaker, fenced("", &result.for_model())),
            Said::Notice(words) => ("Tenon", fenced("", words)),
            Said::Stopped(why) => ("Tenon", format!("**Stopped**\n\n{}", fenced("", why))),
            Said::Subagent { .. } => continue,
        };
        if std::mem::replace(&mut speaker, who) != who {
            let _ = writeln!(page, "\n## {who}");
        }
        let _ = writeln!(page, "\n{}", text::plain(&words));
    }
    page
}

/// A code fence that is left open would take in the rest of the page.
fn closed(words: &str) -> String {
    let mut open: Option<&str> = None;
    for line in words.lines() {
        let Some(sign) = line.chars().next().filter(|sign| "`~".contains(*sign)) else { continue };
        let (fence, rest) = line.split_at(line.len() - line.trim_start_matches(sign).len());
        open = match open {
            None => Some(fence).filter(|fence| fence.len() >= 3 && !rest.contains('`')),
            Some(start) => Some(start).filter(|start| !(fence.starts_with(start) && rest.trim().is_empty())),
        };
    }
    format!("{}{}", words.trim_end(), open.map(|fence| format!("\n{fence}")).unwrap_or_default())
}

/// More backticks than the text has in a row, and at least `least`.
fn backticks(words: &str, least: usize) -> String {
    "`".repeat(words.split(|character| character != '`').map(|run| run.len() + 1).fold(least, usize::max))
}

fn code(words: &str) -> String {
    let ticks = backticks(words, 1);
    let pad = if words.contains('`') { " " } else { "" };
    format!("{ticks}{pad}{words}{pad}{ticks}")
}

fn fenced(language: &str, words: &str) -> String {
    let words = text::plain(words);
    let fence = backticks(&words, 3);
    format!("{fence}{language}\n{}\n{fence}", words.trim_end())
}
