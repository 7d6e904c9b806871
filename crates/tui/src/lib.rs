//! The terminal UI and the line UI.
//!
//! `live` holds the live sessions and carries out input. `transcript` turns a session's progress into lines,
//! which `render` styles. `terminal`, with its `dashboard`, and `repl` show them.

mod command;
mod dashboard;
mod editor;
mod fuzzy;
mod last_use;
mod live;
mod render;
mod repl;
mod signals;
mod terminal;
mod transcript;
mod wording;

pub use live::UiOptions;
pub use repl::lines;
pub use signals::{Ending, Signals};
pub use terminal::terminal;
