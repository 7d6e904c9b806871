//! Tenon's Controller, which carries out the operations on tasks.
//!
//! An operation (`handlers`) changes a task's board in one transaction (`task_store`). Each change signals the
//! scheduler (`schedule`), which starts and stops `jobs` until they match what the boards want. Recovery
//! is therefore no special path: a new Controller loads the boards and does the same.

mod activity;
mod bulletins;
mod caller;
mod checks;
mod citation;
mod commit_messages;
mod completion;
mod conflict_lines;
mod conversation;
mod delivery;
mod errors;
mod file_writes;
mod handlers;
mod jobs;
mod kept_variables;
mod lanes;
mod leader_jobs;
mod left_out;
mod merge_queue;
mod notify;
mod open_files;
mod prompts;
mod release;
mod role_tools;
mod roles;
mod schedule;
mod screening;
mod server;
mod services;
mod storage;
mod suggest;
mod task;
mod task_config;
mod task_store;
mod tasks;
mod views;
mod weakened_tests;
mod workspace;
mod workspaces;

pub use server::{Controller, Lifetime};
use tenon_tasks::status;
use tenon_types::lock;

type Result<T = (), E = tenon_types::Fault> = std::result::Result<T, E>;
