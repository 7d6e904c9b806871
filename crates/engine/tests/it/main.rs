//! The engine's invariants, against a model and a host in memory. Its wiring is tested through the binary.

#![expect(clippy::unwrap_used, reason = "tests")]

mod ending;
mod invariants;
mod recording;
mod rig;
