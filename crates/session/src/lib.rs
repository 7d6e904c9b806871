//! The session runtime that all front ends share.
//!
//! A [`SessionSpec`] opens a [`Session`] on a [`Runtime`]. That handle takes [`Command`]s, and gives [`Update`]s,
//! [`Question`]s included, to any number of [`Client`]s. All of these can be serialised.
//!
//! What is done to a stored session without a model is in [`stored`], [`undo`] and [`shelve`].

mod approvals;
mod handle;
mod handler;
mod hub;
mod mentions;
mod outside;
mod owned;
mod protocol;
mod question;
mod queue;
mod runtime;
pub mod shelve;
mod spec;
pub mod stored;
pub mod undo;

pub use handle::{Pending, Session};
pub use hub::{Asker, Client};
pub use mentions::PUNCTUATION;
pub use owned::{OpenCalls, OwnedSession};
pub use protocol::{Command, CommandId, Reply, Request, Summary, Update};
pub use question::{Answer, FilePlan, Question, QuestionId, UndoOffer, UndoPart};
pub use runtime::Runtime;
pub use spec::{DoubtRule, ModelFactory, OutsideAgent, SessionKind, SessionSpec, Steering};
