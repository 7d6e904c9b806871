//! The session runtime that all front ends share.
//!
//! A [`Runtime`] opens a [`Spec`] as a [`Session`]. That handle takes [`Command`]s, and gives [`Update`]s,
//! [`Question`]s included, to any number of [`Client`]s. All of these can be serialised.
//!
//! What is done to a stored session without a model is in [`stored`], [`undo`] and [`shelve`].

mod approvals;
mod handle;
mod hub;
mod mentions;
mod outside;
mod protocol;
mod question;
mod queue;
mod runtime;
mod shared;
pub mod shelve;
mod spec;
pub mod stored;
pub mod undo;
mod worker;

pub use handle::{Pending, Session};
pub use hub::{Asker, Client, ProgressClient};
pub use mentions::PUNCTUATION;
pub use protocol::{Command, CommandId, Reply, Request, ServerState, Summary, Update};
pub use question::{Answer, FilePlan, Question, QuestionId, UndoOffer, UndoPart};
pub use runtime::Runtime;
pub use spec::{Kind, ModelFactory, OutsideAgent, Spec, Steering};

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, tenon_types::Fault> + Send + 'static,
) -> Result<T, tenon_types::Fault> {
    tenon_host::tool::blocking(work).await?
}
