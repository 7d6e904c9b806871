//! Which session a command works in.

use tenon_agent::Config;
use tenon_session::stored;
use tenon_store::{ListQuery, SessionInfo, Store};
use tenon_types::{Code, Fault, SessionId};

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
    pub fn session(&self) -> Option<SessionChoice> {
        self.session.clone().map(SessionChoice::Named).or(self.newest.then_some(SessionChoice::Newest))
    }
}

pub enum SessionChoice {
    /// By its id, or a start of that.
    Named(SessionId),
    /// The newest of the root.
    Newest,
}

impl SessionChoice {
    /// It is refused if the flags name another place.
    pub async fn find(&self, store: &Store, config: &Config) -> Result<SessionInfo, Failure> {
        let found = match self {
            Self::Named(id) => store.session(&store.resolve(id).await?).await?,
            Self::Newest => {
                let root = config.place().map_err(Failure::misuse)?.root;
                let none =
                    Fault::new(Code::SESSION_NOT_FOUND, format!("There is no session in {}", root.display()));
                let query = ListQuery { root: Some(root), limit: 1, ..ListQuery::default() };
                let newest = stored::used(store, query, |_| true).await?.items.into_iter().next();
                newest.ok_or(none.hint("Leave out --continue."))?
            }
        };
        config.confirm_place(&found.place).map_err(Failure::misuse)?;
        Ok(found)
    }
}
