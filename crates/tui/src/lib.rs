//! The terminal UI and the line UI.
