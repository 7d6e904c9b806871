//! The MCP client.
//!
//! A [`Definition`] is a server as the user wrote it, and a `Target` the same with its variables expanded.
//! A [`Server`] keeps one `Connection` alive by that plan, and [`Servers`] brings a session's servers to its
//! host. rmcp speaks the protocol. Results are read as plain JSON, so one odd entry spoils no other.

mod bounds;
mod connection;
mod content;
mod context;
mod failure;
mod fields;
mod handshake;
mod names;
mod oauth;
mod once;
mod process;
mod schema;
mod server;
mod source;
mod sse;
mod target;
mod tool;

pub use self::bounds::Lines;
pub use self::connection::{Connection, Listing};
pub use self::content::describe;
pub use self::failure::{Failure, Phase};
pub use self::fields::{ContextItem, Kind, OAuthFields, ServerFields};
pub use self::oauth::Login;
pub(crate) use self::schema::mend;
pub use self::server::Server;
pub use self::source::Servers;
pub use self::target::{Definition, Origin, ServerEnvironment};
pub use self::tool::OfferedTool;
use tenon_types::lock;

/// A text, or an empty one for any other value.
fn text_of(value: &serde_json::Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A list, or an empty one for any other value.
fn list_of(value: &serde_json::Value) -> &[serde_json::Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
