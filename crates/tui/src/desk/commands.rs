//! What each line of input does.

use std::sync::atomic::Ordering;

use tenon_agent::Mode;
use tenon_types::{Code, Fault, text};

use super::Desk;
use super::undo::Part;
use super::worker::Job;
use crate::command::{self, Command, Meaning, Verb};
use crate::words::{self, fact, note};

/// When a message reaches a model that is busy.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum When {
    /// At its next step.
    Now,
    /// In the next turn.
    Next,
}

/// What only the UI can do.
pub enum Wish {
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

impl Desk {
    pub fn submit(&mut self, meaning: Meaning, line: String, when: When) -> Option<Wish> {
        let live = &mut self.current;
        let needs_workspace = match meaning {
            Meaning::Prompt => false,
            Meaning::Shell | Meaning::Skill => true,
            Meaning::Command(command) => command.verb.needs_workspace(),
        };
        match meaning {
            _ if live.is_operator && needs_workspace => live.say([note(
                "The Operator has no workspace, and no such command. /new starts a session that has.",
            )]),
            Meaning::Prompt if when == When::Now => live.steer(line),
            Meaning::Prompt => live.order(Job::Ask(line.clone()), line),
            Meaning::Skill => live.order(Job::Skill(line.clone()), line),
            Meaning::Shell => match line.trim_start_matches('!').trim() {
                "" => live.say([note("A command follows the !, as in !git status")]),
                command => live.order(Job::Shell(command.into()), line),
            },
            Meaning::Command(command) => match self.command(command, &line) {
                Ok(wish) => return wish,
                Err(fault) => self.current.say(words::failure(&fault)),
            },
        }
        None
    }

    fn command(&mut self, command: &Command, line: &str) -> Result<Option<Wish>, Fault> {
        let argument = command::split(line).1;
        let wrong = || {
            let message = match argument {
                "" => format!("/{} needs more", command.name),
                _ => format!("/{} cannot take {:?}", command.name, text::line(argument, 60)),
            };
            Fault::new(Code::INVALID_INPUT, message).hint(format!(
                "{}: {}.",
                command.usage().trim_end(),
                command.about
            ))
        };
        if let (Some(agent), Verb::Compact | Verb::Context | Verb::Model) =
            (self.outside_agent(&self.current), command.verb)
        {
            let name = &agent.program.name;
            return Err(Fault::new(Code::INVALID_INPUT, format!("{name} keeps its own model and context"))
                .hint(format!(
                    "For another model, leave and start the Operator with --agent {name}:MODEL."
                )));
        }
        let given = Some(argument.to_owned()).filter(|argument| !argument.is_empty());
        if given.is_none() && command.needs_argument() || given.is_some() && command.argument.is_empty() {
            return Err(wrong());
        }
        let number = || given.as_deref().map(str::parse::<u32>).transpose().map_err(|_| wrong());
        let mut order = |job| self.current.order(job, line.into());
        match command.verb {
            Verb::Help => return Ok(Some(Wish::Help)),
            Verb::Tasks => return Ok(Some(Wish::Tasks)),
            Verb::Quit => return Ok(Some(Wish::Quit)),
            Verb::Sessions if given.is_none() => return Ok(Some(Wish::Sessions)),
            Verb::Sessions => self.list_sessions(argument.into()),
            Verb::Undo => {
                order(Job::Undo(given.map(|part| Part::named(&part).ok_or_else(wrong)).transpose()?))
            }
            Verb::Redo => order(Job::Redo),
            Verb::Compact => order(Job::Compact(given)),
            Verb::Tools => order(Job::Tools),
            Verb::Model if given.is_some() => order(Job::Model(argument.into())),
            Verb::Model => self.list_models(),
            Verb::New => self.open(None),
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
            Verb::Mcp => order(Job::Servers),
            Verb::Status => self.status(),
            Verb::Debug => self.toggle_debug(),
            Verb::Cancel if self.current.cancel() => {}
            Verb::Cancel => self.current.say([note("Nothing is running.")]),
        }
        Ok(None)
    }

    fn set_mode(&mut self, name: &str) -> Option<()> {
        let mode = match name.to_lowercase().as_str() {
            "" => *self.current.mode.borrow(),
            "read-only" | "readonly" | "read" => Mode::ReadOnly,
            "ask" => Mode::Ask,
            "sandbox" | "write and run" => Mode::Sandbox,
            _ => return None,
        };
        self.current.mode.send_replace(mode);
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
        let grants =
            self.outside_agent(live).map_or_else(|| self.grants(), |agent| agent.authority.grants.clone());
        let mut lines = vec![
            fact("Model", &live.model),
            fact("Root", live.place.root.to_string_lossy()),
            fact("Mode", if live.is_operator { "operator" } else { mode_name(*live.mode.borrow()) }),
            fact("Grants", or_none(words::grants(&grants))),
            fact("Usage", or_none(words::spend(&live.usage).join(", "))),
        ];
        let rules = live.permissions.iter().flat_map(|it| it.remembered());
        lines.extend(rules.map(|rule| fact("Allowed", crate::look::spelled_out(&rule))));
        lines.extend(live.context_percent.map(|used| fact("Context", format!("{used}% used"))));
        lines.push(fact("Sessions", format!("{} live", self.others.len() + 1)));
        self.current.say(lines);
    }
}
