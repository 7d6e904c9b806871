//! The crate against real Git.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod checkouts;
mod fixture;
mod kills;
mod lines;
mod moving;
mod saving;
mod secrets;
mod survey;
mod untrusted;
