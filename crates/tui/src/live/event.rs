//! What the UI's thread hears from a session and from the queries on it.

use tenon_session::{QuestionId, Update};
use tenon_store::SessionInfo;
use tenon_types::{Fault, SessionId, Usage};
use tokio::sync::mpsc;

use super::question::QuestionView;
use crate::render::Para;

pub enum UiEvent {
    /// One that needs no rendering.
    Update(Box<Update>),
    /// The session is stored and owned, and has spent this much so far.
    Opened(SessionId, Usage),
    /// Lines that are finished, and all that now follows them.
    Told {
        finished: Vec<Para>,
        now: Vec<Para>,
        doing: &'static str,
    },
    Spent(Usage),
    /// The part of the window that is used, in percent.
    Context(usize),
    /// The model has the steer with this id.
    Steered(String),
    Title(Option<String>),
    Question(QuestionId, QuestionView),
    /// The tasks have news for the Operator.
    TaskNews,
    /// An answer of Tenon's own.
    Said(Vec<Para>),
    /// The user is to be taken to a session.
    Go(Box<SessionInfo>),
    QueryEnded(Result<Vec<Para>, Fault>),
}

/// Sends the events of the session with this key.
#[derive(Clone)]
pub struct EventSender {
    pub key: usize,
    pub channel: mpsc::UnboundedSender<(usize, UiEvent)>,
}

impl EventSender {
    pub fn send(&self, event: UiEvent) {
        let _ = self.channel.send((self.key, event));
    }
}
