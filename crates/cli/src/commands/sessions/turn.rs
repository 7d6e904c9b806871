//! Naming one of a session's turns, by its number or its id.

use std::convert::Infallible;
use std::str::FromStr;

use tenon_store::Store;
use tenon_types::{Code, Fault, SessionId, TurnId, text};

/// A turn as the user names it.
#[derive(Clone)]
pub struct TurnName(String);

/// A session's turns in order, each with the start of its prompt.
type Turns = Vec<(TurnId, String)>;

impl FromStr for TurnName {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(Self(text.trim().into()))
    }
}

impl TurnName {
    pub async fn all(store: &Store, session: &SessionId) -> Result<Turns, Fault> {
        let turns = tenon_session::stored::turns(store, session, 4096).await?;
        Ok(turns.into_iter().map(|(id, prompt)| (id, text::line(&prompt, 60))).collect())
    }

    pub fn among(&self, turns: &Turns) -> Result<TurnId, Fault> {
        let by_id = turns.iter().find(|(id, _)| self.is(id));
        let by_number = || turns.get(self.0.parse::<usize>().ok()?.checked_sub(1)?);
        by_id.or_else(by_number).map(|(id, _)| id.clone()).ok_or_else(|| {
            Fault::new(Code::TURN_NOT_FOUND, format!("There is no turn {}", text::line(&self.0, 40)))
                .hint(format!("Give a number from 1 to {}, or a turn's id.", turns.len()))
        })
    }

    /// How many turns there are up to this one. One that was taken up again after a crash has its id twice.
    pub fn count(&self, turns: &Turns, session: &SessionId) -> Result<u32, Fault> {
        let by_id = turns.iter().zip(1..).filter(|((id, _), _)| self.is(id)).map(|(_, number)| number).last();
        by_id.or(self.0.parse().ok()).ok_or_else(|| {
            Fault::new(Code::TURN_NOT_FOUND, format!("Session {session} has no turn {}", self.0))
                .hint(format!("`tenon sessions history {session}` shows its turns."))
        })
    }

    fn is(&self, id: &TurnId) -> bool {
        id.as_str().eq_ignore_ascii_case(&self.0)
    }

    pub fn describe(id: &TurnId, turns: &Turns, session: &SessionId) -> String {
        match turns.iter().zip(1..).find(|((other, _), _)| other == id) {
            Some(((_, prompt), number)) => format!("turn {number} of session {session}: {prompt}"),
            None => format!("turn {id} of session {session}"),
        }
    }
}
