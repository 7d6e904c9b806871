//! Tenon's built-in tools and their permission checks. [`LocalHost`] puts them behind the `Host` trait.

pub mod audit;
mod catalog;
pub mod checkpoints;
pub mod commands;
pub mod files;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod local;
mod permission;
mod project;
pub mod scope;
pub mod tool;

pub use catalog::{CatalogEntry, ServerStatus, Supply, ToolSource};
pub use commands::{CommandSettings, Level, Reviewed};
pub use files::{has_secret_name, project_files};
pub use local::{Enclosure, HostSettings, LocalHost, ToolName};
pub use permission::{Gate, Mode, Permissions};
pub use project::SkillSummary;
pub use scope::Scope;
use tenon_types::lock;
