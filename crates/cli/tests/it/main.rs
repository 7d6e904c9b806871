//! The `tenon` binary against a scripted model, with real files, Git, SQLite and processes.

#![expect(clippy::unwrap_used, clippy::panic, reason = "tests")]

mod acp;
mod approvals;
mod audit;
mod authority;
mod chat;
mod checklist;
mod checkpoints;
mod commands;
mod compaction;
mod configuration;
mod durability;
mod eval;
mod faults;
mod file_tools;
mod gateways;
mod guidance;
mod hidden;
mod jobs;
mod library;
mod live;
mod log;
mod manual;
mod mcp;
mod models;
mod network;
mod output_schema;
mod overview;
mod plugins;
mod provider;
mod rpc;
mod run;
mod runtime;
mod secrets;
mod sessions;
#[cfg(all(debug_assertions, target_os = "linux"))]
mod soak;
mod stand_ins;
mod subagents;
mod tasks;
mod team_demo;
mod team_views;
mod turns;
mod undo;
#[cfg(target_os = "linux")]
mod upgrade;
mod web;
mod wire;
mod world;
