//! The operations as tools of an agent that runs in another process.

mod operator;
mod role_client;
mod role_server;
mod user;

use serde_json::Value;
use tenon_types::{Fault, ToolResult};

pub use self::operator::{OPERATOR_PROMPT, needs_confirmation};
pub use self::role_client::{RoleToolClient, TOKEN_VARIABLE};
pub use self::role_server::RoleToolServer;
pub use self::user::{AllowedGrants, UserTools};

/// An operation's answer as an agent reads it.
pub fn answer_for_agent(answer: Result<&Value, Fault>) -> ToolResult {
    match answer {
        Ok(output) => {
            let fields = output.as_object().filter(|fields| fields.len() == 1);
            let document = fields.and_then(|fields| fields.get("text")?.as_str());
            ToolResult::ok(document.map_or_else(|| output.to_string(), String::from))
        }
        // The code is part of what an agent is told to expect, and a long log must not be cut as a message is.
        Err(Fault { code, message, hint, .. }) => {
            let (first, rest) = message.split_once('\n').unwrap_or((&message, ""));
            let message = format!("{}: {}", code.as_str(), first.trim_end_matches(':'));
            ToolResult { text: rest.into(), ..Fault { hint, ..Fault::new(code, message) }.into() }
        }
    }
}
