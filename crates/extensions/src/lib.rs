//! Tools that are not built in. Each kind of extension is a [`tenon_host::ToolSource`].

pub mod mcp;
pub mod plugins;
