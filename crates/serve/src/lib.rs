//! Tenon as a server on standard input and output.

pub mod acp;
pub mod engine;
pub mod mcp;
pub mod remote_engine;
