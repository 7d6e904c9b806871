//! The Operator: a session whose tools are the user's operations on tasks, and a client of that session which
//! gives it their news.

mod home;
mod news;
mod outside;
mod tools;

use std::sync::Arc;

use tenon_agent::RoleSetup;
use tenon_ops::{OPERATOR_PROMPT, UserTools};
use tenon_session::{Kind, Reply, Request, Runtime, Session, Spec};
use tenon_store::{SessionInfo, Store};
use tenon_types::{CancellationToken, Fault};
use tokio::sync::OnceCell;
use tokio::task::JoinSet;

pub use self::home::{OutsideProgram, conversation};
use self::news::Inbox;
pub use self::news::{NEWS_HEADING, Notice, cursor_of};
use self::outside::OutsideOperator;

pub struct OperatorSpec {
    pub tools: Arc<UserTools>,
    /// It speaks as the user, for the answers that they have confirmed.
    pub user: Arc<tenon_ops::Client>,
    /// They add to its prompt.
    pub instructions: Option<String>,
    /// In place of Tenon's own agent.
    pub outside: Option<OutsideProgram>,
}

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
        spec: Spec,
        operator: &OperatorSpec,
        stored: &SessionInfo,
        notify: impl Fn(Notice) + Send + Sync + 'static,
    ) -> Self {
        let folder = &operator.user.caller.current_dir;
        let here =
            format!("The user is in the folder {folder:?}, where task_start works unless it gets a path.");
        let parts = [OPERATOR_PROMPT, &here].into_iter().chain(operator.instructions.as_deref());
        let prompt = parts.collect::<Vec<_>>().join("\n\n");
        let session = runtime.open_with(|asker| {
            let role = RoleSetup { prompt, tools: tools::all(&operator.tools, &operator.user, &asker) };
            let kind = match operator.outside.clone() {
                Some(program) => Kind::Outside(Box::new(OutsideOperator::new(program, &spec, role))),
                None => Kind::WithoutWorkspace(role),
            };
            Spec { kind, ..spec }
        });
        let inbox = Arc::new(Inbox::new(Arc::clone(&operator.user), stored, Box::new(notify)));
        session.attach(inbox.clone());
        Self { session, inbox, listener: OnceCell::new() }
    }

    /// Before the first, it resumes the session and fetches what came while that was closed.
    pub async fn request(
        &self,
        store: &Store,
        request: Request,
        cancel: &CancellationToken,
    ) -> Result<Reply, Fault> {
        let listen = async || {
            self.session.request_until(Request::Resume, cancel).reply().await?;
            Arc::clone(&self.inbox).listen(store).await
        };
        self.listener.get_or_try_init(listen).await?;
        self.session.request_until(request, cancel).reply().await
    }

    /// One turn for all the news that waits. It stays there unless that turn begins.
    pub fn news_turn(&self) -> Option<Request> {
        self.inbox.turn()
    }
}
