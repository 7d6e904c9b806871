//! What a session asks of the user: an approval, or a choice such as what to undo.

use std::path::Path;

use ratatui::text::Span;
use tenon_types::{Action, Approval, Grant, Verdict};
use tokio::sync::oneshot;

use crate::look::theme::{ACCENT, BOLD, DIM, PLAIN, WARN};
use crate::look::{self, Para, Syntaxes};
use crate::words::{self, count};

/// The key that refuses any question.
pub const NO: char = 'n';
/// Refuses any question when the input has ended. No key types it.
pub const NOBODY: char = '\0';

pub struct Question {
    /// All that the answer is about. It is never folded.
    pub subject: Vec<Para>,
    pub title: String,
    /// Each key with its meaning. The last is [`NO`].
    pub options: Vec<(char, String)>,
    /// A refusal can carry words for the model.
    pub takes_note: bool,
    pub reply: oneshot::Sender<Answer>,
}

pub struct Answer {
    pub key: char,
    pub note: Option<String>,
}

impl Question {
    pub fn offers(&self, key: char) -> bool {
        self.options.iter().any(|(offered, _)| *offered == key)
    }

    /// The finished lines that come before it.
    pub fn introduction(&self) -> impl Iterator<Item = Para> {
        std::iter::once(Para::blank()).chain(self.subject.iter().cloned())
    }

    pub fn title_line(&self) -> Para {
        Para::new(BOLD, &self.title).indent(Span::styled("? ", WARN.patch(BOLD)), "  ".into())
    }

    pub fn option_lines(&self) -> impl Iterator<Item = Para> {
        self.options.iter().map(|(key, meaning)| {
            Para::new(PLAIN, meaning).indent(Span::styled(format!("  {key}  "), ACCENT), "     ".into())
        })
    }

    pub fn of_approval(
        approval: &Approval,
        cwd: &Path,
        syntaxes: &Syntaxes,
        reply: oneshot::Sender<Answer>,
    ) -> Self {
        let exact = |text: &str| look::exact(PLAIN, text);
        let (heading, body, title) = match &approval.action {
            Action::Change { path, before, after } => {
                let diff = look::diff(syntaxes, path, before.as_deref(), after.as_deref());
                let verb = match (before, after) {
                    (None, _) => "Create",
                    (_, None) => "Delete",
                    _ => "Change",
                };
                let what = format!("{verb} {}", quoted(&words::path(path, cwd)));
                let heading =
                    Para::new(BOLD, &what).then(DIM, format!(" · +{} −{}", diff.added, diff.removed));
                (heading, diff.lines, format!("{what}?"))
            }
            Action::Command { command, cwd: folder, confined, background } => {
                let place = match words::path(folder, cwd).as_str() {
                    "" => String::new(),
                    folder => format!(" in {}", quoted(folder)),
                };
                // Where commands are asked at all, writing goes without saying.
                let lacks = |grant| approval.grants.contains(&grant);
                let reach = [
                    (lacks(Grant::Write) && !lacks(Grant::Command), ", writing in the project"),
                    (lacks(Grant::Network), ", with the network"),
                    (lacks(Grant::Git), ", writing to .git"),
                    (lacks(Grant::Secrets), ", with the project's real secrets"),
                ];
                let reach = reach.iter().filter(|(is_asked, _)| *is_asked);
                let when = if *background { " in the background" } else { "" };
                let how = match confined {
                    true => reach.map(|(_, words)| *words).collect(),
                    false => ", with no sandbox".to_owned(),
                };
                // Its start may have left the screen.
                let size = match (command.lines().count(), command.chars().count()) {
                    (..=3, ..=200) => String::new(),
                    (lines, letters) => {
                        format!(" ({}, {})", count(lines, "line"), count(letters, "character"))
                    }
                };
                (
                    Para::new(BOLD, format!("Command{place}")),
                    exact(command),
                    format!("Run this command{size}{when}{how}?"),
                )
            }
            Action::Call { tool, input } => {
                let input = serde_json::to_string_pretty(input).unwrap_or_default();
                (Para::new(BOLD, tool), exact(&input), format!("Call {tool}?"))
            }
        };
        let subject =
            words::headed(std::iter::once(heading).chain(body.into_iter().map(words::barred)).collect());
        let such_calls = approval.such_calls.as_deref().map(look::spelled_out);
        let always = such_calls.map(|calls| ('a', format!("Allow {calls} in this session")));
        let options = [Some(('y', "Allow once".into())), always, Some((NO, "Deny, and say why".into()))];
        Self { subject, title, options: options.into_iter().flatten().collect(), takes_note: true, reply }
    }
}

/// A name stays as it is only if nothing in it could mislead.
fn quoted(name: &str) -> String {
    match name.chars().all(|letter| letter.is_alphanumeric() || letter.is_ascii_graphic()) {
        true => name.into(),
        false => format!("{name:?}"),
    }
}

pub fn verdict(answer: Answer) -> Verdict {
    match answer.key {
        'y' => Verdict::Once,
        'a' => Verdict::Session,
        NOBODY => Verdict::NobodyToAsk,
        _ => Verdict::Deny { note: answer.note },
    }
}
