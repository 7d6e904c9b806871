//! The sandbox with real processes, at each level and as on older kernels.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, clippy::panic, clippy::print_stderr, reason = "these are tests")]

mod builds;
mod covers;
mod files;
mod git;
mod homes;
mod hooks;
mod limits;
mod processes;
mod sockets;
mod world;
