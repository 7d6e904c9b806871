//! A scripted model on loopback, which speaks Chat Completions, Responses and Messages, streamed or not.

mod answer;
mod history;
mod render;
mod request;
mod server;

pub use answer::Answer;
pub use request::{Api, Request, Role, role};
pub use server::ScriptedModel;
pub(crate) use server::read_request;
