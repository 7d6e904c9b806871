//! The MCP client.
//!
//! An [`McpDefinition`] is a server as the user wrote it, and a `ServerTarget` the same with its variables
//! expanded. A [`Server`] keeps one `Connection` to it alive, and [`Servers`] brings a session's servers to its
//! host. rmcp speaks the protocol. Results are read as plain JSON, so one odd entry spoils no other.

mod bounds;
mod connection;
mod content;
mod context;
mod elicitation;
mod failure;
mod fields;
mod form;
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
pub use self::connection::{Connection, ListKind};
pub use self::content::describe;
pub use self::failure::{McpFailure, McpPhase};
pub use self::fields::{ContextItem, Kind, OAuthFields, ServerFields};
pub use self::oauth::Login;
pub(crate) use self::schema::mend;
pub use self::server::Server;
pub use self::source::Servers;
pub use self::target::{McpDefinition, McpOrigin, ServerEnvironment};
pub use self::tool::OfferedTool;
use tenon_types::json::{list_of, text_of};
use tenon_types::lock;
