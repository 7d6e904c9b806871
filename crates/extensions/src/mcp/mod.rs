//! The MCP client.

mod fields;

pub use self::fields::{ContextItem, Kind, OAuthFields, ServerFields};
