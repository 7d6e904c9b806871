//! The terminal UI and the line UI.
//!
//! The `desk` holds the live sessions and carries out input. A `story` turns a session's progress into
//! lines, in the styles of `look`. `terminal`, with its `dashboard`, and `repl` show them.

mod command;
mod dashboard;
mod desk;
mod editor;
mod fuzzy;
mod last_use;
mod look;
mod repl;
mod signals;
mod story;
mod terminal;
mod words;

pub use desk::{Launch, OperatorLaunch, OutsideAgent};
pub use repl::lines;
pub use signals::Ending;
pub use terminal::terminal;
