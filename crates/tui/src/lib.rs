//! The terminal UI and the line UI.

pub mod editor;
pub mod fuzzy;

pub mod look;
