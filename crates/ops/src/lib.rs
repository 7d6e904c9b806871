//! The table of Tenon's operations on tasks, and its client.
//!
//! Each operation is defined once, in `table/`: its name, input, output and who may call it. From that
//! come its command line, its tool for agents, and a method that the Controller must implement.

mod client;
pub mod protocol;
mod spec;
mod table;
mod toolkit;
mod views;

pub use client::{CONTROLLER_OUTDATED, CONTROLLER_RUNNING, CONTROLLER_STOPPED, Client, stopped};
pub use spec::{Effect, Operation, OperationSpec, Role};
pub use table::*;
pub use toolkit::*;
pub use views::*;
