//! What a session's worker, and the queries on it, tell the desk.

use tenon_agent::Permissions;
use tenon_drivers::Steering;
use tenon_store::SessionInfo;
use tenon_types::{Fault, SessionId, Usage};
use tokio::sync::{mpsc, oneshot};

use super::question::{Answer, NO, NOBODY, Question};
use crate::look::Para;

pub enum News {
    /// The session is stored and owned.
    Opened {
        id: SessionId,
        steering: Steering,
        /// An outside agent has none.
        permissions: Option<Permissions>,
    },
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
    Model(String),
    Title(Option<String>),
    Question(Question),
    /// The tasks have news for the Operator.
    Bulletins,
    /// An answer of Tenon's own.
    Said(Vec<Para>),
    /// The user is to be taken to a session.
    Go(Box<SessionInfo>),
    /// A fork takes the place of this session, with a prompt back in the draft.
    Rewound {
        fork: Box<SessionInfo>,
        prompt: String,
    },
    JobEnded(Ended),
    QueryEnded(Result<Vec<Para>, Fault>),
}

#[derive(Debug)]
pub enum Ended {
    Well,
    /// The story has told why.
    Early {
        failed: bool,
    },
    /// Nothing of it was done.
    Refused(Fault),
}

/// One session's line to the desk.
#[derive(Clone)]
pub struct Wire {
    pub key: usize,
    pub desk: mpsc::UnboundedSender<(usize, News)>,
}

impl Wire {
    pub fn send(&self, news: News) {
        let _ = self.desk.send((self.key, news));
    }

    /// The key that the user chose, or `None` for a refusal or no answer.
    pub async fn ask(&self, subject: Vec<Para>, title: &str, options: &[(char, &str)]) -> Option<char> {
        let (reply, answer) = oneshot::channel::<Answer>();
        let options = options.iter().map(|&(key, meaning)| (key, meaning.into())).collect();
        self.send(News::Question(Question {
            subject,
            title: title.into(),
            options,
            takes_note: false,
            reply,
        }));
        answer.await.ok().map(|answer| answer.key).filter(|&key| key != NO && key != NOBODY)
    }
}
