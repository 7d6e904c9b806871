//! The MCP client, against a stand-in server.

mod catalog;
mod entries;
mod faults;
mod login;
mod over_http;
mod permissions;
mod renewal;
pub mod stand_in;
mod verbs;

use serde_json::{Value, json};
use tenon_testkit::Answer;

use self::stand_in::with;
use crate::world::{World, call};

const ANY_TOOL: &[&str] = &["--allow-tool", "*"];

/// A world with these servers.
fn having(servers: Value) -> World {
    let mut world = World::new();
    world.fields = json!({"mcpServers": servers});
    world.configure(&world.fields);
    world
}

/// A world with one server, `s`, for which a turn waits.
fn requiring(entry: Value) -> World {
    having(json!({"s": with(entry, json!({"required": true}))}))
}

/// A call to a tool of `s`.
fn use_of(tool: &str) -> Answer {
    call(&format!("mcp__s__{tool}"), json!({}))
}

/// Text for a command line that no other process has.
fn marker() -> String {
    format!("600.{}", fastrand::u64(..))
}
