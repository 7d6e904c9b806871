//! Tenon's built-in tools and their permission checks. [`LocalHost`] puts them behind the traits `Host` and
//! [`SessionHost`].

pub mod audit;
mod catalog;
pub mod checkpoints;
pub mod commands;
mod conversation;
mod definition;
mod denied_paths;
mod file_lock;
pub mod files;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod local;
pub mod normalise;
mod permission;
mod project;
mod saved_outputs;
pub mod scope;
mod session_host;
pub mod tool;
mod write_listener;

pub use catalog::{CatalogEntry, GivenTools, ServerStatus, SourceUpdate, ToolSource};
pub use commands::{CommandSettings, Level, Reviewed};
pub use files::{has_secret_name, project_files, run_if_helper};
pub use local::{HostSettings, LocalHost, SubagentSetup, ToolName};
pub use permission::{ApprovalGate, Mode, Permissions};
pub use project::{OVERVIEW, SkillSummary};
pub use scope::Scope;
pub use session_host::{Enclosure, SessionHost};
use tenon_types::lock;
pub use write_listener::WriteListener;
