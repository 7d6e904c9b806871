//! The protocol between a host and an engine, version 2.0.
//!
//! A [`Peer`] speaks its JSON-RPC, [`shapes`] says what may be received, and [`Events`] tells a turn in
//! its events. A [`RemoteEngine`] makes Tenon the host of another engine.

mod events;
mod peer;
mod remote;
pub mod results;
pub mod shapes;
pub mod transcript;
pub mod values;

pub use events::Events;
pub use peer::{Peer, PeerInbox, Responder, RpcError, RpcMessage, SendError, SendLimits};
pub use remote::RemoteEngine;

pub const VERSION: &str = "2.0";
/// The longest line, without its ending.
pub const LINE_LIMIT: usize = 1 << 20;
