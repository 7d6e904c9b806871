//! The file tools as models call them: with other agents' names, with patches, and outside the project.

mod names;
mod patches;
mod pdf;
#[cfg(target_os = "linux")]
mod reach;
