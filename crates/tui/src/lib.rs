//! The terminal UI and the line UI.

pub mod dashboard;
pub mod editor;
pub mod fuzzy;
pub mod look;
pub mod words;
