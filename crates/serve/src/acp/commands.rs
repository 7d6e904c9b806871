//! What a prompt asks for: a turn, a skill or one of Tenon's own commands.

use agent_client_protocol::v1::schema::{
    AvailableCommand, AvailableCommandInput, AvailableCommandsUpdate, SessionUpdate, UnstructuredCommandInput,
};
use tenon_agent::{Prompt, SkillSummary};
use tenon_session::{Request, UndoPart};
use tenon_types::text;

/// Each with what it does, and what may follow it.
const COMMANDS: [(&str, &str, Option<&str>); 3] = [
    ("compact", "Summarise the conversation, to free the context", Some("what to keep")),
    ("undo", "Revert what the last turn did to files, also by its commands", None),
    ("redo", "Reverse the last undo", None),
];

pub fn offer(skills: &[SkillSummary]) -> SessionUpdate {
    let skills = skills.iter().filter(|skill| COMMANDS.iter().all(|(name, ..)| *name != skill.name));
    let skills = skills.map(|skill| (&*skill.name, &*skill.description, Some("what to do")));
    let commands = COMMANDS.into_iter().chain(skills).map(|(name, about, hint)| {
        let input = hint.map(|hint| AvailableCommandInput::Unstructured(UnstructuredCommandInput::new(hint)));
        AvailableCommand::new(name, text::line(&text::plain(about), 200)).input(input)
    });
    SessionUpdate::AvailableCommandsUpdate(AvailableCommandsUpdate::new(commands.collect()))
}

/// A `/word` that names nothing is a message, such as a path.
pub fn request(prompt: Prompt) -> Request {
    let line = prompt.text.strip_prefix('/').unwrap_or_default();
    let (name, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    match &*name.to_lowercase() {
        "" => Request::Prompt(prompt),
        "compact" => Request::Compact(Some(rest.trim().into()).filter(|focus: &String| !focus.is_empty())),
        "undo" => Request::Undo(Some(UndoPart::Files)),
        "redo" => Request::Redo,
        _ => Request::Prompt(Prompt { skill: Some(name.into()), ..prompt }),
    }
}
