//! What a session is opened with.

use std::sync::Arc;

use tenon_agent::{Authority, Blueprint, Chain, Config, PlainHttp, RoleSetup};
use tenon_engine::AnswerForm;
use tenon_host::WriteListener;
use tenon_store::Store;
use tenon_types::{
    Call, CancellationToken, Fault, Model, Observer, Place, Recorder, SessionId, Status, Steer, ToolSpec,
    TurnId, async_trait,
};

pub struct SessionSpec {
    pub kind: SessionKind,
    pub config: Config,
    /// A fault is given to each request that needs a model, until another model is set.
    pub chain: Result<Chain, Fault>,
    /// For a model that is set later.
    pub http: PlainHttp,
    pub authority: Authority,
    /// That of the stored session, if there is one.
    pub place: Place,
    /// The session to go on with.
    pub stored: Option<SessionId>,
    /// In place of the chain's.
    pub model: Option<ModelFactory>,
}

pub type ModelFactory = Box<dyn FnOnce(&mut Blueprint, &Place) -> Box<dyn Model> + Send + Sync>;

/// Decides for a session without a user whether it goes on after a call in doubt. An error says why not.
pub type DoubtRule = Box<dyn Fn(&Call) -> Result<(), Fault> + Send + Sync>;

pub enum SessionKind {
    /// Nobody is asked. The checks must pass before a turn counts as completed.
    Unattended { checks: Vec<String>, answer_form: Option<Arc<dyn AnswerForm>> },
    /// Its user is asked for what a call lacks.
    Interactive,
    /// A role in a team, without checkpoints. The turn awaits `after_store` with all that has been stored.
    Role {
        role: RoleSetup,
        after_store: Arc<dyn Recorder>,
        on_doubt: DoubtRule,
        writes: Option<Arc<dyn WriteListener>>,
    },
    /// It has a user, and no tools but the role's.
    WithoutWorkspace(RoleSetup),
    /// Another program takes the turns of a stored session.
    Outside(Box<dyn OutsideAgent>),
}

impl SessionSpec {
    /// A new session with no authority.
    pub fn new(kind: SessionKind, config: Config, chain: Result<Chain, Fault>, place: Place) -> Self {
        Self {
            kind,
            config,
            chain,
            http: PlainHttp::Loopback,
            authority: Authority::default(),
            place,
            stored: None,
            model: None,
        }
    }
}

/// Offers input to the running turn. `false` if there is none.
pub type Steering = Arc<dyn Fn(Steer) -> bool + Send + Sync>;

#[async_trait]
pub trait OutsideAgent: Send + Sync {
    /// Takes over the stored session, and from then on gives each of its events to the observer.
    async fn open(&mut self, store: &Store, observer: Arc<dyn Observer>) -> Result<Option<Steering>, Fault>;

    /// An error is one that no event has told.
    async fn turn(&mut self, id: TurnId, text: &str, cancel: &CancellationToken) -> Result<Status, Fault>;

    fn tools(&self) -> Vec<ToolSpec>;
}
