//! Tenon's Controller, which carries out the operations on tasks.
//!
//! An operation (`handlers`) changes a task's board in one transaction (`desk`). Each change signals the
//! scheduler (`schedule`), which starts and stops `jobs` until they match what the boards want. Recovery
//! is therefore no special path: a new Controller loads the boards and does the same.

mod agents;
mod caller;
mod cast;
mod checks;
mod citation;
mod desk;
mod handlers;
mod hub;
mod integrate;
mod jobs;
mod kept_variables;
mod lanes;
mod news;
mod open_files;
mod prompts;
mod release;
mod schedule;
mod secrets;
mod server;
mod storage;
mod suggest;
mod views;
mod workspace;

pub use server::{Controller, Lifetime};
pub use storage::sessions_in_use;
use tenon_types::lock;

type Result<T = ()> = std::result::Result<T, tenon_types::Fault>;

/// A record's state, by the name that it has in JSON.
fn status(state: &impl serde::Serialize) -> String {
    let value = serde_json::to_value(state).unwrap_or_default();
    value.get("status").unwrap_or(&value).as_str().unwrap_or_default().into()
}
