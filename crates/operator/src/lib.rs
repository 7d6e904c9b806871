//! The Operator: a session whose tools are the user's operations on tasks, and a client of that session which
//! gives it their news.

mod choice;
mod home;
mod news;
mod outside;
mod tools;

use std::sync::Arc;

use tenon_agent::RoleSetup;
use tenon_ops::OPERATOR_PROMPT;
use tenon_session::{Request, Runtime, Session, SessionKind, SessionSpec};
use tenon_store::{SessionInfo, Store};
use tenon_types::Fault;
use tokio::sync::OnceCell;
use tokio::task::JoinSet;

pub use self::choice::{OperatorChoice, OperatorSpec};
pub use self::home::{OutsideProgram, conversation};
use self::news::Inbox;
pub use self::news::{InboxEvent, NEWS_HEADING, cursor_of};
use self::outside::OutsideOperator;

pub struct Operator {
    pub session: Session,
    inbox: Arc<Inbox>,
    /// It ends with the Operator.
    listener: OnceCell<JoinSet<()>>,
}

impl Operator {
    /// `spec` is that of its stored session, and gets its kind here.
    pub fn open(
        runtime: &Runtime,
        spec: SessionSpec,
        operator: &OperatorSpec,
        stored: &SessionInfo,
        notify: impl Fn(InboxEvent) + Send + Sync + 'static,
    ) -> Self {
        let folder = &operator.user.caller.current_dir;
        let here =
            format!("The user is in the folder {folder:?}, where task_start works unless it gets a path.");
        let parts = [OPERATOR_PROMPT, &here].into_iter().chain(operator.instructions.as_deref());
        let prompt = parts.collect::<Vec<_>>().join("\n\n");
        let session = Session::open_with(runtime, |asker| {
            let role = RoleSetup { prompt, tools: tools::all(&operator.tools, &operator.user, &asker) };
            let kind = match operator.outside.clone() {
                Some(program) => SessionKind::Outside(Box::new(OutsideOperator::new(program, &spec, role))),
                None => SessionKind::WithoutWorkspace(role),
            };
            SessionSpec { kind, ..spec }
        });
        let inbox = Arc::new(Inbox::new(Arc::clone(&operator.user), stored, Box::new(notify)));
        session.attach(inbox.clone());
        Self { session, inbox, listener: OnceCell::new() }
    }

    /// Once the session is open: fetches the news that came while it was closed, and then whatever comes.
    pub async fn listen(&self, store: &Store) -> Result<(), Fault> {
        self.listener.get_or_try_init(|| Arc::clone(&self.inbox).listen(store)).await.map(drop)
    }

    /// One turn for all the news that waits. It stays there unless that turn begins.
    pub fn news_turn(&self) -> Option<Request> {
        self.inbox.turn()
    }
}
