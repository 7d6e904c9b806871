//! A scripted model server and a throw-away environment for Tenon's tests.

#[cfg(target_os = "linux")]
pub mod limits;
#[expect(
    clippy::expect_used,
    clippy::panic,
    clippy::print_stderr,
    reason = "it runs in tests, and fails them"
)]
mod model;
#[cfg(target_os = "linux")]
#[expect(clippy::unwrap_used, clippy::panic, reason = "it runs in tests, and fails them")]
pub mod soak;
#[expect(clippy::expect_used, reason = "it runs in tests, and fails them")]
pub mod stand_in;
#[expect(clippy::expect_used, reason = "it runs in tests, and fails them")]
mod terminal;
#[expect(clippy::expect_used, reason = "it runs in tests, and fails them")]
mod tokens;
#[expect(clippy::expect_used, clippy::panic, reason = "it runs in tests, and fails them")]
mod web;
#[expect(clippy::unwrap_used, clippy::panic, reason = "it runs in tests, and fails them")]
pub mod world;

pub use model::{Answer, Api, Request, Role, ScriptedModel, role};
pub use terminal::Terminal;
pub use tokens::{TokenServer, Vendor};
pub use web::{Feed, Response, Web};
