//! Configures and assembles one Tenon agent session.
//!
//! A [`Config`] gives the [`Chain`] of models and the place. With the user's [`Authority`] these make a
//! [`Blueprint`], and that, with a model and a `Recorder`, starts an [`Agent`].

mod assembly;
pub mod config;
mod discovery;
mod dotenv;
pub mod eval;
mod extensions;
mod local_server;
mod prompt;
mod relay;
mod session;

pub use assembly::{Authority, Blueprint, Confinement, Post};
pub use config::{Chain, Config, Environment, PlainHttp};
pub use discovery::{Found, discover};
pub use local_server::{LocalServer, Pruning, ServerStatus, StartFailure};
pub use session::{Agent, Binding, Prompt};
pub use tenon_extensions::mcp;
pub use tenon_host::{Mode, Permissions, SkillSummary};
