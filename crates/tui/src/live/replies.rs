//! A session's reply to a request, as lines to show.

use tenon_session::Reply;
use tenon_types::{Code, Fault, text};

use crate::command::COMMANDS;
use crate::render::Para;
use crate::render::theme::{ACCENT, DIM, PLAIN};
use crate::wording::{self, note};

/// An error means that nothing of the request was done.
pub fn lines(reply: &Reply, is_debug: bool) -> Result<Vec<Para>, Fault> {
    Ok(match reply {
        Reply::Skipped => return Err(Fault::new(Code::INVALID_INPUT, "Cancelled before it began")),
        Reply::NoSuchSkill { name, known } => return Err(no_such_command(name, known)),
        Reply::NothingToCompact => vec![note("There is nothing to compact yet.")],
        Reply::Turn(outcome) if is_debug => {
            vec![note(serde_json::to_string(&outcome.observations).unwrap_or_default())]
        }
        Reply::Tools(tools) => tools.iter().map(wording::tool).collect(),
        Reply::Servers(servers) if servers.is_empty() => {
            vec![note("There is no MCP server. `tenon mcp add` adds one.")]
        }
        Reply::Servers(servers) => {
            let line = |server: &tenon_host::ServerStatus| {
                let name = Para::new(ACCENT, format!("  {:15} ", server.name));
                name.then(PLAIN, format!("{:9} ", server.state)).then(DIM, &server.detail)
            };
            servers.iter().map(line).collect()
        }
        _ => Vec::new(),
    })
}

fn no_such_command(name: &str, skills: &[String]) -> Fault {
    let known = COMMANDS.iter().map(|command| command.name).chain(skills.iter().map(String::as_str));
    let name = text::head(name, 60);
    let nearest = known.min_by_key(|known| strsim::damerau_levenshtein(known, name)).unwrap_or_default();
    let hint = format!("The nearest is /{nearest}. To send it as a message, put a space before it.");
    Fault::new(Code::INVALID_INPUT, format!("There is no command or skill /{name}")).hint(hint)
}
