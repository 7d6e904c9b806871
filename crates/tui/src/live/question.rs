//! A session's question as lines to show, and the keys that answer it.

use std::path::Path;

use ratatui::text::Span;
use tenon_session::{Answer, FilePlan, Question, UndoOffer, UndoPart};
use tenon_types::{Action, Approval, Grant, Inquiry, InquiryAnswer};

use crate::render::theme::{ACCENT, BOLD, DIM, PLAIN, WARN};
use crate::render::{self, Para, Syntaxes};
use crate::wording::{self, count, note};

/// The key that refuses any question.
pub const NO: char = 'n';
/// The key that opens a field for the answer to an inquiry.
pub const TYPE: char = 't';
/// The options of an inquiry that have a key each.
const MOST_KEYS: usize = 9;

pub struct QuestionView {
    /// All that the answer is about. It is never folded.
    pub subject: Vec<Para>,
    pub title: String,
    /// Each key with its meaning. The last is [`NO`].
    pub options: Vec<(char, String)>,
    /// A refusal can carry words for the model.
    pub takes_note: bool,
    /// Such a question also takes a typed answer.
    pub inquiry: Option<Inquiry>,
}

impl QuestionView {
    /// `None` for a key that is not offered.
    pub fn answer(&self, key: char) -> Option<Answer> {
        self.options.iter().any(|(offered, _)| *offered == key).then_some(match key {
            'y' => Answer::Yes,
            'a' => Answer::Always,
            'f' => Answer::Undo(UndoPart::Files),
            'c' => Answer::Undo(UndoPart::Conversation),
            'b' => Answer::Undo(UndoPart::Both),
            '1'..='9' => Answer::Inquiry(InquiryAnswer::option(key as usize - '1' as usize)),
            'e' => Answer::Inquiry(InquiryAnswer::default()),
            _ => Answer::No(None),
        })
    }

    /// What the words in its field mean. `None` if they are no answer.
    pub fn typed(&self, words: &str) -> Option<Answer> {
        match &self.inquiry {
            Some(inquiry) => inquiry.read(words).map(Answer::Inquiry),
            None => Some(Answer::No(Some(words.trim().to_owned()).filter(|note| !note.is_empty()))),
        }
    }

    /// The finished lines that come before it.
    pub fn introduction(&self) -> impl Iterator<Item = Para> {
        std::iter::once(Para::blank()).chain(self.subject.iter().cloned())
    }

    pub fn title_line(&self) -> Para {
        Para::new(BOLD, &self.title).indent(Span::styled("? ", WARN.patch(BOLD)), "  ".into())
    }

    pub fn option_lines(&self) -> impl Iterator<Item = Para> {
        self.options.iter().map(|(key, meaning)| option_line(key, meaning))
    }

    /// For the line UI, in which any line is a typed answer.
    pub fn option_lines_without_field(&self) -> impl Iterator<Item = Para> {
        self.options.iter().map(|(key, meaning)| option_line(if *key == TYPE { '…' } else { *key }, meaning))
    }

    pub fn new(question: Question, cwd: &Path, syntaxes: &Syntaxes) -> Self {
        use Question::{Approval, CallInDoubt, Confirm, Redo, Undo};
        let exact = |text: &str| render::exact(PLAIN, text).into_iter().map(wording::barred);
        match question {
            Approval(approval) => Self::of_approval(&approval, cwd, syntaxes),
            Undo(offer) => Self::of_undo(&offer),
            Question::Inquiry(inquiry) => Self::of_inquiry(inquiry),
            CallInDoubt(call) => {
                let heading =
                    format!("Tenon stopped during this {} call, which it never runs again:", call.name);
                let subject = wording::warning(&heading).into_iter().chain(exact(&call.subject())).collect();
                let meanings = ["Record it, tell the model, and go on", "Leave the session as it is"];
                Self::yes_or_no(subject, "Record its outcome as unknown?", meanings)
            }
            Redo(plan) => {
                let subject = [Para::new(BOLD, "The last undo")].into_iter().chain(plan_lines(&plan));
                let subject = wording::headed(subject.collect());
                Self::yes_or_no(subject, "Bring these changes back?", ["Yes", "No"])
            }
            Confirm { title, sections } => {
                let mut subject = Vec::new();
                for (heading, text) in &sections {
                    let margin = if subject.is_empty() { "" } else { "  " };
                    subject.push(Para::new(BOLD, heading).indent(margin.into(), margin.into()));
                    subject.extend(exact(text));
                }
                Self::yes_or_no(wording::headed(subject), &title, ["Yes", "No"])
            }
        }
    }

    fn yes_or_no(subject: Vec<Para>, title: &str, [yes, no]: [&str; 2]) -> Self {
        let options = vec![('y', yes.into()), (NO, no.into())];
        Self { subject, title: title.into(), options, takes_note: false, inquiry: None }
    }

    fn of_inquiry(inquiry: Inquiry) -> Self {
        let words = render::lines(PLAIN, &inquiry.text).into_iter().map(wording::barred);
        let mut subject =
            wording::headed([Para::new(BOLD, &inquiry.heading)].into_iter().chain(words).collect());
        let mut options = Vec::new();
        let has_keys = inquiry.options.len() <= MOST_KEYS && !inquiry.takes_several;
        if has_keys {
            options.extend(('1'..='9').zip(inquiry.options.iter().map(|option| option.line())));
        } else {
            let numbered = inquiry.options.iter().zip(1..);
            subject.extend(numbered.map(|(option, number): (_, usize)| option_line(number, &option.line())));
        }
        let typed = match (has_keys, inquiry.takes_several, inquiry.takes_words) {
            (true, _, false) => None,
            (true, _, true) => Some("Type an answer"),
            (false, false, false) => Some("Type its number"),
            (false, false, true) => Some("Type its number, or an answer"),
            (false, true, false) => Some("Type their numbers, such as 1 3"),
            (false, true, true) => Some("Type their numbers, such as 1 3, or an answer"),
        };
        options.extend(typed.map(|meaning| (TYPE, meaning.into())));
        options.extend(inquiry.if_empty.clone().map(|meaning| ('e', meaning)));
        options.push((NO, "Decline".into()));
        Self { subject, title: "Your answer?".into(), options, takes_note: false, inquiry: Some(inquiry) }
    }

    fn of_undo(UndoOffer { turn: (number, prompt), last_turn, files, parts }: &UndoOffer) -> Self {
        let mut subject = vec![Para::new(BOLD, format!("Turn {number}: “{prompt}”"))];
        match files {
            Some(plan) => subject.extend(plan_lines(plan)),
            None => subject.push(wording::barred(note("No file is reverted."))),
        }
        let option = |part: &UndoPart| match part {
            UndoPart::Files => ('f', "Files: revert them, and tell the model".into()),
            UndoPart::Conversation => ('c', format!("Conversation: forget “{}”", last_turn.1)),
            UndoPart::Both => (
                'b',
                format!("Both: revert the files, and forget {}", count(last_turn.0 - number + 1, "turn")),
            ),
        };
        let options = parts.iter().map(option).chain([(NO, "Nothing".into())]).collect();
        Self {
            subject: wording::headed(subject),
            title: "Undo what?".into(),
            options,
            takes_note: false,
            inquiry: None,
        }
    }

    fn of_approval(approval: &Approval, cwd: &Path, syntaxes: &Syntaxes) -> Self {
        let (heading, body, title) = Self::of_action(&approval.action, approval, cwd, syntaxes);
        let subject =
            wording::headed(std::iter::once(heading).chain(body.into_iter().map(wording::barred)).collect());
        let such_calls = approval.such_calls.as_deref().map(render::spelled_out);
        let always = such_calls.map(|calls| ('a', format!("Allow {calls} in this session")));
        let options = [Some(('y', "Allow once".into())), always, Some((NO, "Deny, and say why".into()))];
        Self {
            subject,
            title,
            options: options.into_iter().flatten().collect(),
            takes_note: true,
            inquiry: None,
        }
    }

    /// A heading, what follows it, and the question.
    fn of_action(
        action: &Action,
        approval: &Approval,
        cwd: &Path,
        syntaxes: &Syntaxes,
    ) -> (Para, Vec<Para>, String) {
        let exact = |text: &str| render::exact(PLAIN, text);
        match action {
            Action::Changes { changes } => {
                let each = changes.iter().map(|change| Self::of_action(change, approval, cwd, syntaxes));
                let body = each.flat_map(|(heading, lines, _)| std::iter::once(heading).chain(lines));
                let what = format!("Change {}", count(changes.len(), "file"));
                (Para::new(BOLD, &what), body.collect(), format!("{what}?"))
            }
            Action::Change { path, before, after } => {
                let diff = render::diff(syntaxes, path, before.as_deref(), after.as_deref());
                let verb = match (before, after) {
                    (None, _) => "Create",
                    (_, None) => "Delete",
                    _ => "Change",
                };
                let what = format!("{verb} {}", quoted(&wording::path(path, cwd)));
                let heading =
                    Para::new(BOLD, &what).then(DIM, format!(" · +{} −{}", diff.added, diff.removed));
                (heading, diff.lines, format!("{what}?"))
            }
            Action::Command { command, cwd: folder, confined, background } => {
                let place = match wording::path(folder, cwd).as_str() {
                    "" => String::new(),
                    folder => format!(" in {}", quoted(folder)),
                };
                let when = if *background { " in the background" } else { "" };
                let how = match confined {
                    true => reach(approval),
                    false => ", with no sandbox".to_owned(),
                };
                // Its start may have left the screen.
                let size = match (command.lines().count(), command.chars().count()) {
                    (..=3, ..=200) => String::new(),
                    (lines, letters) => {
                        format!(" ({}, {})", count(lines, "line"), count(letters, "character"))
                    }
                };
                let title = format!("Run this command{size}{when}{how}?");
                (Para::new(BOLD, format!("Command{place}")), exact(command), title)
            }
            Action::Input { command, input } => {
                let heading =
                    Para::new(BOLD, format!("Input for {}", quoted(&tenon_types::text::line(command, 200))));
                (heading, exact(input), format!("Type this into the running job{}?", reach(approval)))
            }
            Action::Call { tool, input } => {
                let input = serde_json::to_string_pretty(input).unwrap_or_default();
                (Para::new(BOLD, tool), exact(&input), format!("Call {tool}?"))
            }
        }
    }
}

/// What a command would get beyond the session's grants.
fn reach(approval: &Approval) -> String {
    // Where commands are asked at all, writing goes without saying.
    let lacks = |grant| approval.grants.contains(&grant);
    let reach = [
        (lacks(Grant::Write) && !lacks(Grant::Command), ", writing in the project"),
        (lacks(Grant::Network), ", with the network"),
        (lacks(Grant::Git), ", writing to .git"),
        (lacks(Grant::Secrets), ", with the project's real secrets"),
    ];
    reach.iter().filter(|(is_asked, _)| *is_asked).map(|(_, words)| *words).collect()
}

fn option_line(key: impl std::fmt::Display, meaning: &str) -> Para {
    Para::new(PLAIN, meaning).indent(Span::styled(format!("{key:>3}  "), ACCENT), "     ".into())
}

/// A name stays as it is only if nothing in it could mislead.
fn quoted(name: &str) -> String {
    match name.chars().all(|letter| letter.is_alphanumeric() || letter.is_ascii_graphic()) {
        true => name.into(),
        false => format!("{name:?}"),
    }
}

fn plan_lines(plan: &FilePlan) -> impl Iterator<Item = Para> {
    plan.lines.iter().map(|line| wording::barred(Para::new(PLAIN, line)))
}
