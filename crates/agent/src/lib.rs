//! Tenon's agent as a library: the turn loop of the `tenon` command, with your tools and your storage.
//!
//! An [`Agent`] is made of a model, [`Tool`]s, a [`Recorder`](types::Recorder) and, if you like, an
//! [`Observer`](types::Observer).
//!
//! ```
//! use std::sync::{Arc, Mutex};
//! use tenon_agent::Agent;
//! use tenon_agent::types::{CancellationToken, Event, Fault, Recorder, async_trait};
//!
//! #[derive(Default)]
//! struct Memory(Mutex<Vec<Event>>);
//!
//! #[async_trait]
//! impl Recorder for Memory {
//!     async fn record(&self, events: &[Event]) -> Result<(), Fault> {
//!         Ok(self.0.lock().unwrap().extend_from_slice(events))
//!     }
//! }
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Fault> {
//! // `fake` is a stand-in that needs no key. A real model is such as "anthropic/NAME".
//! let mut agent = Agent::builder("fake", Arc::new(Memory::default())).workspace(".").build()?;
//! let outcome = agent.turn("read Cargo.toml", &CancellationToken::new()).await?;
//! assert!(outcome.result.text.contains("tenon-agent"));
//! # Ok(())
//! # }
//! ```
//!
//! - The recorder is awaited before each model request and each effect. If it fails, nothing further starts,
//!   and the turn fails with `recording_failed`.
//! - The observer is called away from the turn. Its failures are listed in
//!   [`Observations::observer_failures`], and stop nothing.
//! - `examples/custom_agent.rs` has a tool, a recorder and an observer of its own.
//!
//! Below the [`Builder`] is what the command itself uses. A [`Config`] gives the [`Chain`] of models and the
//! place. With the user's [`Authority`] these make a [`Blueprint`], and that, with a model and a recorder,
//! starts an [`Agent`].

mod assembly;
mod builder;
pub mod config;
mod discovery;
pub mod eval;
mod host_spec;
mod local_server;
mod observer_queue;
mod plugin;
mod prompt;
mod session;
mod subagents;
mod web_search;

pub use assembly::{Blueprint, RoleSetup};
pub use builder::{Builder, ModelChoice};
pub use config::{Chain, Config, Environment, PlainHttp};
pub use discovery::{Found, discover};
pub use host_spec::{Authority, Confinement, HostSpec};
pub use local_server::{LocalServer, Pruning, ServerStatus, StartFailure};
pub use plugin::read_plugin;
pub use session::{Agent, Binding, Prompt};
pub use tenon_engine::{Observations, Outcome};
pub use tenon_extensions::{mcp, plugins};
pub use tenon_host::run_if_helper;
pub use tenon_host::tool::{Proposal, Tool, parse as parse_input};
pub use tenon_host::{Enclosure, LocalHost, Mode, Permissions, SessionHost, SkillSummary};
pub use tenon_types as types;
