//! The live sessions, and what the user's input does to them. Both UIs are views on them.
//!
//! The sessions run on a thread that they all share, so neither a slow terminal nor a busy session holds up
//! the other. The UI's thread only sends commands and applies events, and never waits.

mod commands;
mod context;
mod event;
mod list;
mod queries;
mod question;
mod renderer;
mod replies;
mod session;
#[cfg(test)]
mod tests;

pub use self::commands::{UiAction, When, mode_name};
pub use self::context::{UiContext, UiOptions};
pub use self::list::{Alert, LiveSessions};
pub use self::question::{NO, QuestionView, TYPE};
pub use self::session::{LiveSession, QuestionKey};
