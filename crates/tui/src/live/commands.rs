//! What each line of input does.

use std::sync::atomic::Ordering;

use tenon_agent::Mode;
use tenon_session::{Reply, Request, UndoPart};
use tenon_types::{Code, Fault, text};

use super::list::LiveSessions;
use super::session::message;
use crate::command::{self, Command, Meaning, Verb};
use crate::wording::{self, fact, note};

/// When a message reaches a model that is busy.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum When {
    /// At its next step.
    Now,
    /// In the next turn.
    Next,
}

/// What only the UI can do.
pub enum UiAction {
    Help,
    Sessions,
    Tasks,
    Quit,
}

pub fn mode_name(mode: Mode) -> &'static str {
    match mode {
        Mode::ReadOnly => "read-only",
        Mode::Ask => "ask",
        Mode::Sandbox => "write and run",
    }
}

fn undo_part(name: &str) -> Option<UndoPart> {
    let names =
        [("files", UndoPart::Files), ("conversation", UndoPart::Conversation), ("both", UndoPart::Both)];
    names.into_iter().find(|(whole, _)| whole.starts_with(&name.to_lowercase())).map(|(_, part)| part)
}

impl LiveSessions {
    pub fn submit(&mut self, meaning: Meaning, line: String, when: When) -> Option<UiAction> {
        let live = &mut self.current;
        let needs_workspace = match meaning {
            Meaning::Prompt => false,
            Meaning::Shell | Meaning::Skill => true,
            Meaning::Command(command) => command.verb.needs_workspace(),
        };
        match meaning {
            _ if live.is_operator() && needs_workspace => live.say([note(
                "The Operator has no workspace, and no such command. /new starts a session that has.",
            )]),
            Meaning::Prompt if when == When::Now => live.steer(line),
            Meaning::Prompt => live.order(message(&line), line),
            Meaning::Skill => {
                let skill = Some(command::split(&line).0.into());
                live.order(Request::Message { text: line.clone(), skill }, line)
            }
            Meaning::Shell => match line.trim_start_matches('!').trim() {
                "" => live.say([note("A command follows the !, as in !git status")]),
                command => live.order(Request::Shell(command.into()), line),
            },
            Meaning::Command(command) => match self.command(command, &line) {
                Ok(action) => return action,
                Err(fault) => self.current.say(wording::failure(&fault)),
            },
        }
        None
    }

    fn command(&mut self, command: &Command, line: &str) -> Result<Option<UiAction>, Fault> {
        let argument = command::split(line).1;
        let wrong = || {
            let message = match argument {
                "" => format!("/{} needs more", command.name),
                _ => format!("/{} cannot take {:?}", command.name, text::line(argument, 60)),
            };
            let hint = format!("{}: {}.", command.usage().trim_end(), command.about);
            Fault::new(Code::INVALID_INPUT, message).hint(hint)
        };
        if let (Some(agent), Verb::Compact | Verb::Context | Verb::Model) =
            (self.current.outside_agent(), command.verb)
        {
            let name = &agent.program.name;
            let fault = Fault::new(Code::INVALID_INPUT, format!("{name} keeps its own model and context"));
            let hint = format!("For another model, leave and start the Operator with --agent {name}:MODEL.");
            return Err(fault.hint(hint));
        }
        let given = Some(argument.to_owned()).filter(|argument| !argument.is_empty());
        if given.is_none() && command.needs_argument() || given.is_some() && command.argument.is_empty() {
            return Err(wrong());
        }
        let number = || given.as_deref().map(str::parse::<u32>).transpose().map_err(|_| wrong());
        let mut order = |request| self.current.order(request, line.into());
        match command.verb {
            Verb::Help => return Ok(Some(UiAction::Help)),
            Verb::Tasks => return Ok(Some(UiAction::Tasks)),
            Verb::Quit => return Ok(Some(UiAction::Quit)),
            Verb::Sessions if given.is_none() => return Ok(Some(UiAction::Sessions)),
            Verb::Sessions => self.list_sessions(argument.into()),
            Verb::Undo => {
                order(Request::Undo(given.map(|part| undo_part(&part).ok_or_else(wrong)).transpose()?))
            }
            Verb::Redo => order(Request::Redo),
            Verb::Compact => order(Request::Compact(given)),
            Verb::Tools => order(Request::ListTools),
            Verb::Model if given.is_some() => order(Request::SetModel(argument.into())),
            Verb::Model => self.list_models(),
            Verb::New => {
                self.open(None);
                if let Some(title) = given {
                    self.rename(self.current.key(), title);
                }
            }
            Verb::Use => match argument.parse().ok().filter(|&key| self.find(key).is_some()) {
                Some(key) => self.switch(key),
                // A short number is a live session's, and not the start of an id.
                None if argument.len() < 4 && argument.parse::<usize>().is_ok() => return Err(wrong()),
                None => self.go_to(argument.into()),
            },
            Verb::Rename => self.rename(self.current.key(), argument.into()),
            Verb::Fork => self.fork(number()?)?,
            Verb::History => self.history(number()?.unwrap_or(1))?,
            Verb::Diff => self.diff()?,
            Verb::Info => self.info()?,
            Verb::Context => self.context()?,
            Verb::Mode => self.set_mode(argument).ok_or_else(wrong)?,
            Verb::Mcp => order(Request::ListServers),
            Verb::Status => self.status(),
            Verb::Debug => self.toggle_debug(),
            Verb::Cancel if self.current.cancel() => {}
            Verb::Cancel => self.current.say([note("Nothing is running.")]),
        }
        Ok(None)
    }

    fn set_mode(&mut self, name: &str) -> Option<()> {
        let mode = match name.to_lowercase().as_str() {
            "" => self.current.session.mode(),
            "read-only" | "readonly" | "read" => Mode::ReadOnly,
            "ask" => Mode::Ask,
            "sandbox" | "write and run" => Mode::Sandbox,
            _ => return None,
        };
        self.current.set_mode(mode);
        self.current.say([fact("Mode", mode_name(mode))]);
        Some(())
    }

    fn toggle_debug(&mut self) {
        let was_on = self.shared.debug.fetch_xor(true, Ordering::Relaxed);
        let state = if was_on {
            "Debug is off."
        } else {
            "Debug is on: each event is shown, and each turn's timings."
        };
        self.current.say([note(state)]);
    }

    fn status(&mut self) {
        let live = &self.current;
        let or_none = |words: String| if words.is_empty() { "none".into() } else { words };
        let grants = match live.outside_agent() {
            Some(agent) => agent.authority.grants.clone(),
            None => live.session.mode().grants(&self.shared.options.authority.grants),
        };
        let mut lines = vec![
            fact("Model", &live.model),
            fact("Root", live.place.root.to_string_lossy()),
            fact("Mode", if live.is_operator() { "operator" } else { mode_name(live.session.mode()) }),
            fact("Grants", or_none(wording::grants(&grants))),
            fact("Usage", or_none(wording::spend(&live.usage).join(", "))),
        ];
        if let Some(Ok(Reply::Allowed(rules))) =
            live.session.send(tenon_session::Command::ListAllowed).reply_so_far()
        {
            lines.extend(rules.iter().map(|rule| fact("Allowed", crate::render::spelled_out(rule))));
        }
        lines.extend(live.context_percent.map(|used| fact("Context", format!("{used}% used"))));
        lines.push(fact("Sessions", format!("{} live", self.others.len() + 1)));
        self.current.say(lines);
    }
}
