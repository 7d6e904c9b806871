//! What a line of input means, in both UIs.

use crate::render::Para;
use crate::render::theme::{ACCENT, PLAIN};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    New,
    Sessions,
    Use,
    Rename,
    Info,
    History,
    Fork,
    Undo,
    Redo,
    Diff,
    Compact,
    Context,
    Model,
    Mode,
    Tools,
    Mcp,
    Tasks,
    Status,
    Debug,
    Cancel,
    Help,
    Quit,
}

pub struct Command {
    pub verb: Verb,
    pub name: &'static str,
    /// In brackets if it may be left out.
    pub argument: &'static str,
    pub about: &'static str,
}

const fn command(verb: Verb, name: &'static str, argument: &'static str, about: &'static str) -> Command {
    Command { verb, name, argument, about }
}

pub const COMMANDS: &[Command] = &[
    command(Verb::Help, "help", "", "Show the keys and commands"),
    command(Verb::Undo, "undo", "[PART]", "Undo the last turn: files, conversation or both"),
    command(Verb::Redo, "redo", "", "Bring back the files that were last undone"),
    command(Verb::Diff, "diff", "", "Show the last changes to files"),
    command(Verb::New, "new", "[TITLE]", "Start another session beside this one"),
    command(Verb::Sessions, "sessions", "[TEXT]", "List or search sessions"),
    command(Verb::Use, "use", "SESSION", "Go to a session, by its number or id"),
    command(Verb::Rename, "rename", "TITLE", "Give this session a title"),
    command(Verb::Fork, "fork", "[TURN]", "Branch the conversation after a turn"),
    command(Verb::History, "history", "[TURNS]", "Show the last turns with nothing folded"),
    command(Verb::Model, "model", "[NAME]", "List the models, or change to one"),
    command(Verb::Mode, "mode", "[MODE]", "Set the grants: read-only, ask or sandbox"),
    command(Verb::Compact, "compact", "[FOCUS]", "Summarise the conversation to free context"),
    command(Verb::Context, "context", "", "Show what fills the context window"),
    command(Verb::Tools, "tools", "", "List the model's tools"),
    command(Verb::Mcp, "mcp", "", "Show the MCP servers"),
    command(Verb::Tasks, "tasks", "", "Show the team's tasks and open questions"),
    command(Verb::Info, "info", "", "Show this session's id, place and receipt"),
    command(Verb::Status, "status", "", "Show the model, grants, approvals and usage"),
    command(Verb::Debug, "debug", "", "Show or hide each event and the turn's timings"),
    command(Verb::Cancel, "cancel", "", "Stop the running turn"),
    command(Verb::Quit, "quit", "", "Stop all sessions and leave"),
];

impl Command {
    pub fn needs_argument(&self) -> bool {
        self.argument.starts_with(char::is_alphabetic)
    }

    pub fn usage(&self) -> String {
        format!("/{} {}", self.name, self.argument)
    }
}

#[derive(Clone, Copy)]
pub enum Meaning {
    Prompt,
    Shell,
    Command(&'static Command),
    /// Any other `/name`.
    Skill,
}

/// A line's meaning is fixed by what the user saw, so that no folded paste can make it a command.
pub fn meaning(line: &str) -> Meaning {
    if line.starts_with('!') {
        return Meaning::Shell;
    }
    let is_name = |name: &&str| {
        name.starts_with(char::is_alphanumeric)
            && name.chars().all(|letter| letter.is_alphanumeric() || "-_:".contains(letter))
    };
    let Some(name) = line.starts_with('/').then(|| split(line).0).filter(is_name) else {
        return Meaning::Prompt;
    };
    let name = if name.eq_ignore_ascii_case("exit") { "quit" } else { name };
    let command = COMMANDS.iter().find(|command| command.name.eq_ignore_ascii_case(name));
    command.map_or(Meaning::Skill, Meaning::Command)
}

/// The name and the argument of `/name argument`.
pub fn split(line: &str) -> (&str, &str) {
    let line = line.trim_start_matches('/');
    line.split_once(char::is_whitespace).map_or((line, ""), |(name, argument)| (name, argument.trim()))
}

impl Verb {
    pub fn needs_workspace(self) -> bool {
        matches!(self, Self::Undo | Self::Redo | Self::Diff | Self::Mode | Self::Mcp | Self::Fork)
    }
}

pub fn help(has_workspace: bool) -> Vec<Para> {
    let rows = COMMANDS
        .iter()
        .filter(|command| has_workspace || !command.verb.needs_workspace())
        .map(|command| (command.usage(), command.about));
    let others = [
        ("/SKILL [TEXT]", "Use a skill"),
        ("!COMMAND", "Run a command in the sandbox; the model sees its output"),
        ("@PATH", "In a message: attach a file or an image"),
    ];
    rows.chain(others.into_iter().filter(|_| has_workspace).map(|(usage, about)| (usage.into(), about)))
        .map(|(usage, about)| entry(&usage, about))
        .collect()
}

/// One row of help.
pub fn entry(usage: &str, about: &str) -> Para {
    let indent = ratatui::text::Span::styled(format!("  {usage:18}"), ACCENT);
    Para::new(PLAIN, about).indent(indent, " ".repeat(20).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_only_text() {
        assert!(
            ["/usr/bin/x fails", " /help", "/", "// note", "/a.rs"]
                .iter()
                .all(|line| matches!(meaning(line), Meaning::Prompt))
        );
        assert!(matches!(meaning("/Undo files"), Meaning::Command(Command { verb: Verb::Undo, .. })));
        assert!(matches!(meaning("/review it"), Meaning::Skill));
    }
}
