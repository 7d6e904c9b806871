//! Starts, confines and ends the processes of Tenon's commands.
//!
//! A [`Sandbox`] is a small tree of processes, made by executing the *helper* (usually the running
//! binary, see [`run_if_helper`]):
//!
//! ```text
//! supervisor      not confined; when the owner's socket closes it ends all below and cleans up
//! └ launcher      confined once; process 1 of the namespaces at level `full`; forks keepers
//!   └ keeper      runs one command at a time and adopts its orphans; reused if none are left
//!     └ command
//! ```
//!
//! The owner talks to each keeper over a socket of its own and reads the command's pipes itself, so a
//! command costs one `posix_spawn` and two messages.

#![allow(unsafe_code, reason = "forking and confining processes takes raw system calls")]

mod client;
mod companion;
mod credentials;
mod files;
mod helper;
mod message;
#[cfg_attr(not(target_os = "linux"), allow(dead_code, unused_imports, reason = "only Linux enforces a plan"))]
mod plan;
#[cfg_attr(
    all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")),
    path = "linux/mod.rs"
)]
#[cfg_attr(
    not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))),
    path = "unconfined.rs"
)]
mod platform;
mod policy;
mod renewal;
mod replaced;
mod repository;
mod secret_files;
mod service;
mod terminal;
mod witness;

use std::path::{Path, PathBuf};
use std::{fmt, io};

pub use client::{Finished, Running, Sandbox, Stream};
pub use companion::Companion;
pub use credentials::Credentials;
pub use helper::process::close_inherited;
pub use message::{Exit, Request};
pub use platform::{is_being_written, spawn_reading};
pub use policy::{Access, AgentHome, Level, Limits, Locks, Login, MOVABLE, Policy, Report, UserPath};
pub use renewal::{Claim, RenewsOn, unsaved_copy};
pub use repository::WorkTree;
pub use repository::index::{Entry as IndexEntry, entries as index_entries};
pub use secret_files::{Cause, ReadObject, Refusal, SecretFiles};
pub use service::{Service, ServiceSpec};
pub use witness::{Pace, Witness, Write, Writer};

/// The helper's only argument.
const HELPER_FLAG: &str = "--tenon-sandbox-helper";

/// If this process was started as a sandbox's helper or a [`Service`]'s holder, does that job and exits.
///
/// Call it first in `main`, before any thread exists.
pub fn run_if_helper() {
    if std::env::args_os().nth(1).is_some_and(|argument| argument == HELPER_FLAG) {
        std::process::exit(i32::from(helper::supervise().is_err()));
    }
    if std::env::args_os().nth(1).is_some_and(|argument| argument == service::HOLDER_FLAG) {
        service::hold();
        std::process::exit(0);
    }
}

/// The running executable. On Linux the path holds even after the file is replaced or deleted.
pub fn default_helper() -> PathBuf {
    platform::own_executable()
}

/// Whether the kernel can confine commands at all. It takes one system call.
pub fn can_confine() -> bool {
    platform::can_confine()
}

/// Starts and ends an empty sandbox, to learn which level this machine gives.
pub async fn probe(helper: &Path) -> Result<Report, Error> {
    let env = std::env::var_os("TMPDIR").map(|folder| ("TMPDIR".into(), folder));
    let sandbox = Sandbox::start(helper, &Policy::default(), env).await?;
    sandbox.close().await;
    Ok(sandbox.report().clone())
}

#[derive(Debug)]
pub enum Error {
    /// The sandbox could not be set up, for this reason. Nothing ran.
    Unavailable(String),
    /// The command could not be started, for this reason. Nothing ran.
    Spawn(String),
    /// The sandbox broke while the command ran, and has been ended. The outcome is unknown.
    Lost,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unavailable(reason) => write!(f, "The sandbox could not start: {reason}"),
            Self::Spawn(reason) => write!(f, "The command could not start: {reason}"),
            Self::Lost => f.write_str("The sandbox's helper died while the command ran"),
        }
    }
}

impl std::error::Error for Error {}

/// Whether any process of a sandbox's commands may be running.
#[derive(Clone, Copy, PartialEq)]
enum Activity {
    Idle,
    Busy,
}

/// Says what was being done when an error occurred.
trait Context<T> {
    fn context(self, doing: impl fmt::Display) -> io::Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn context(self, doing: impl fmt::Display) -> io::Result<T> {
        self.map_err(Into::into).map_err(|error| io::Error::new(error.kind(), format!("{doing}: {error}")))
    }
}
