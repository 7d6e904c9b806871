//! Which session a command works in.

use tenon_agent::Config;
use tenon_store::{ListQuery, SESSION_NOT_FOUND, Store};
use tenon_types::{Fault, SessionId};

use crate::exit::Failure;

#[derive(Debug, Default, clap::Args)]
pub struct Resume {
    /// Go on with a stored session, in its own folder
    #[arg(long, value_name = "ID", value_parser = crate::commands::sessions::parse_id)]
    session: Option<SessionId>,
    /// Go on with the newest session of this root
    #[arg(long = "continue", short = 'c', conflicts_with = "session")]
    newest: bool,
}

impl Resume {
    /// `None` for a new session.
    pub fn session(&self) -> Option<Stored> {
        self.session.clone().map(Stored::Named).or(self.newest.then_some(Stored::Newest))
    }
}

pub enum Stored {
    /// By its id, or a start of that.
    Named(SessionId),
    /// The newest of the root.
    Newest,
}

impl Stored {
    pub async fn find(&self, store: &Store, config: &Config) -> Result<SessionId, Failure> {
        if let Self::Named(id) = self {
            return Ok(store.resolve(id).await?);
        }
        let root = config.place().map_err(Failure::misuse)?.root;
        let none = Fault::new(SESSION_NOT_FOUND, format!("There is no session in {}", root.display()));
        let mut query = ListQuery { root: Some(root), limit: 1, ..ListQuery::default() };
        loop {
            let page = store.list_sessions(query.clone()).await?;
            // An editor opens sessions that never get a turn.
            if let Some(found) = page.items.into_iter().find(|session| session.turns > 0) {
                return Ok(found.id);
            }
            query.cursor = Some(page.next_cursor.ok_or_else(|| none.clone().hint("Leave out --continue."))?);
            query.limit = 100;
        }
    }
}
