//! The values and traits that Tenon's parts exchange.
//!
//! Four traits join the parts: a [`Model`] answers, a [`Host`] runs tools, a [`Recorder`] makes
//! events durable and an [`Observer`] watches. Whatever crosses them can be serialised.

mod approval;
mod authority;
mod checklist;
pub mod config;
mod event;
pub mod failpoint;
mod fault;
mod host;
mod id;
mod inquiry;
pub mod json;
pub mod layout;
pub mod log;
mod message;
mod model;
pub mod secret;
pub mod text;
mod tool;
mod usage;

pub use approval::{Action, Approval, Approver, Verdict};
pub use async_trait::async_trait;
pub use authority::{Grant, Grants, Place};
pub use checklist::{Checklist, ChecklistItem, ItemStatus};
pub use event::{
    Compaction, Event, Observer, Progress, Recorder, Setup, Status, Steer, TurnResult, WavePosition, Window,
};
pub use fault::{Circumstances, Code, Fault, Phase};
pub use host::{
    Attachment, FileIntent, FileState, Host, Image, Intent, Material, Materials, Permitted, ToolResult,
    ToolSpec, TurnEffect,
};
pub use id::{CallId, CommitId, Digest, SessionId, TurnId};
pub use inquiry::{Inquiry, InquiryAnswer, InquiryOption, InquiryOutcome};
pub use message::{Call, Message, Native, Origin, Reply, Stop};
pub use model::{Category, Model, ModelError, ModelProgress, ModelRequest, ToolUse};
pub use secret::{Secret, Secrets, StreamMask};
pub use tokio_util::sync::CancellationToken;
pub use tool::{CallContext, Proposal, Tool, tool_from_fn};
pub use usage::Usage;

/// A JSON object.
pub type Object = serde_json::Map<String, serde_json::Value>;

/// Locks it also after a holder's panic: no critical section in Tenon leaves its value half changed.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
