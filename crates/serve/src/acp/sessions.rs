//! Opening, listing and closing sessions.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use agent_client_protocol::v1::schema::{
    self as acp, ClientCapabilities, ListSessionsRequest, ListSessionsResponse, McpServer,
};
use serde_json::{Value, json};
use tenon_agent::Config;
use tenon_agent::mcp::{Kind, ServerFields};
use tenon_host::tool::blocking;
use tenon_session::{Command, Request, Runtime, Session, SessionKind, SessionSpec, stored};
use tenon_store::{ListQuery, SessionInfo, Store};
use tenon_types::{CancellationToken, Code, Fault, Place, SessionId, text};
use tokio::sync::watch;

use super::client::{Channel, Connection};
use super::session::EditorSession;
use super::translator::UpdateTranslator;
use super::{ServerOptions, lock, modes};

pub struct Sessions {
    options: ServerOptions,
    runtime: Runtime,
    takes_notices: AtomicBool,
    takes_forms: AtomicBool,
    live: Mutex<HashMap<acp::SessionId, EditorSession>>,
    /// Cancels every prompt.
    pub closing: CancellationToken,
    /// Each request that is being served holds a receiver.
    requests: watch::Sender<()>,
}

pub struct Opening {
    pub cwd: PathBuf,
    pub dirs: Vec<PathBuf>,
    pub servers: Vec<McpServer>,
    pub stored: Option<acp::SessionId>,
    /// Whether the client is told the stored conversation again.
    pub retells: bool,
}

impl Sessions {
    pub fn new(options: ServerOptions) -> Self {
        Self {
            options,
            runtime: Runtime::new(tokio::runtime::Handle::current(), None),
            takes_notices: false.into(),
            takes_forms: false.into(),
            live: Mutex::default(),
            closing: CancellationToken::new(),
            requests: watch::Sender::default(),
        }
    }

    pub fn greeted(&self, client: &ClientCapabilities) {
        let takes_notices = client.session.as_ref().is_some_and(|session| session.notices.is_some());
        self.takes_notices.store(takes_notices, Ordering::Relaxed);
        let takes_forms = client.elicitation.as_ref().is_some_and(|modes| modes.supports_form());
        self.takes_forms.store(takes_forms, Ordering::Relaxed);
    }

    /// [`Sessions::close_all`] waits until it is dropped.
    pub fn busy(&self) -> impl Send + use<> {
        self.requests.subscribe()
    }

    pub fn find(&self, id: &acp::SessionId) -> Result<EditorSession, Fault> {
        lock(&self.live).get(id).cloned().ok_or_else(|| {
            Fault::new(Code::SESSION_NOT_FOUND, format!("Session {} is not open", text::line(&id.0, 80)))
                .hint("Load it first.")
        })
    }

    /// Its turns are cancelled at once.
    pub fn close(&self, id: &acp::SessionId) -> Result<impl Future<Output = ()> + use<>, Fault> {
        let session = self.find(id)?;
        lock(&self.live).remove(id);
        Ok(session.handle.close())
    }

    pub async fn close_all(&self) {
        self.closing.cancel();
        self.requests.closed().await;
        let all = std::mem::take(&mut *lock(&self.live));
        futures_util::future::join_all(all.values().map(|session| session.handle.close())).await;
        if let Some(store) = self.runtime.opened_store().filter(|_| !all.is_empty()) {
            store.checkpoint().await;
        }
    }

    async fn configured(self: &Arc<Self>) -> Result<(Config, &Store), Fault> {
        let this = Arc::clone(self);
        let config = blocking(move || (this.options.config)()).await??;
        let store = self.runtime.store(&config).await?;
        Ok((config, store))
    }

    pub async fn list(self: &Arc<Self>, request: ListSessionsRequest) -> Result<ListSessionsResponse, Fault> {
        let (config, store) = self.configured().await?;
        let wanted = match &request.cwd {
            Some(cwd) if absolute(cwd).map(|()| !cwd.exists())? => {
                return Ok(ListSessionsResponse::new(Vec::new()));
            }
            cwd => cwd.as_deref().map(|cwd| config.place_at(cwd)).transpose()?,
        };
        let root = wanted.as_ref().map(|place| place.root.clone());
        let query = ListQuery { root, limit: 100, cursor: request.cursor, ..ListQuery::default() };
        let is_here = |it: &SessionInfo| wanted.as_ref().is_none_or(|place| place.cwd == it.place.cwd);
        let page = stored::used(store, query, is_here).await?;
        let sessions = page.items.into_iter().map(|it| {
            acp::SessionInfo::new(it.id.to_string(), request.cwd.clone().unwrap_or(it.place.cwd))
                .title(it.title.or(it.preview).map(|title| text::line(&text::plain(&title), 200)))
                .updated_at(it.updated_at.to_string())
        });
        Ok(ListSessionsResponse::new(sessions.collect()).next_cursor(page.next_cursor))
    }

    pub async fn open(self: &Arc<Self>, connection: Connection, opening: Opening) -> Result<Value, Fault> {
        let Opening { cwd, dirs, servers, stored, retells } = opening;
        dirs.iter().chain([&cwd]).try_for_each(|path| absolute(path))?;
        let (mut config, store) = self.configured().await?;
        config.further_servers.extend(servers.into_iter().filter_map(server));
        let mut place = config.place_at(&cwd)?;
        let id = stored.as_ref().map(|id| SessionId::new(&*id.0));
        if let Some(id) = &id {
            place = same_place(&config, store.session(id).await?.place, &place)?;
        }
        let mut authority = self.options.authority.clone();
        authority.extra_dirs.extend(dirs);
        let http = self.options.http;
        let own = config.clone();
        let chain = blocking(move || own.chain(http)).await?;
        let cwd = place.cwd.clone();
        let spec = SessionSpec::new(SessionKind::Interactive, config, chain, place);
        let handle = Session::open(&self.runtime, SessionSpec { http, authority, stored: id, ..spec });
        let start = async {
            handle.request(Request::Prepare).reply().await?;
            let id = match &stored {
                Some(id) => self.replace(id, &handle).await.map(|()| id.clone())?,
                None => handle.id().await?.to_string().into(),
            };
            let takes_notices = self.takes_notices.load(Ordering::Relaxed);
            let takes_forms = self.takes_forms.load(Ordering::Relaxed);
            let channel = Arc::new(Channel { connection, session: id.clone(), takes_notices, takes_forms });
            let session = EditorSession { handle: handle.clone(), channel };
            handle.attach(Arc::new(UpdateTranslator::new(session.clone(), cwd, retells)));
            handle.request(Request::Open).reply().await?;
            handle.request(Request::StartServers).reply().await?;
            let mut answer = json!({"modes": modes::state(handle.mode())});
            match stored {
                Some(_) => session.offer_commands().await,
                None => answer["sessionId"] = json!(id),
            }
            lock(&self.live).insert(id, session);
            Ok(answer)
        };
        let opened = start.await;
        if opened.is_err() {
            handle.close().await;
        }
        opened
    }

    /// Lets go of a session that is opened again, with what may be other servers and folders.
    async fn replace(&self, id: &acp::SessionId, new: &Session) -> Result<(), Fault> {
        let Ok(EditorSession { handle: old, .. }) = self.find(id) else { return Ok(()) };
        if old.is_busy() {
            let busy = Fault::new(Code::SESSION_BUSY, format!("Session {id} is in a turn"));
            return Err(busy.hint("Cancel it, or wait."));
        }
        new.send(Command::SetMode(old.mode().min(new.mode())));
        self.close(id)?.await;
        Ok(())
    }
}

fn absolute(path: &Path) -> Result<(), Fault> {
    match path.is_absolute() {
        true => Ok(()),
        false => Err(Fault::new(Code::INVALID_INPUT, format!("The folder {path:?} is not an absolute path"))),
    }
}

/// A session goes on only in the project that the editor has open.
fn same_place(config: &Config, stored: Place, asked: &Place) -> Result<Place, Fault> {
    if stored.root != asked.root && stored.cwd != asked.cwd {
        let message =
            format!("The session works in {}, not in {}", stored.cwd.display(), asked.cwd.display());
        return Err(
            Fault::new(Code::INVALID_INPUT, message).hint("Open that folder, or start a new session.")
        );
    }
    config.confirm_place(&stored).map(|()| stored)
}

fn server(server: McpServer) -> Option<(String, ServerFields)> {
    let remote = |kind, url, headers: Vec<acp::HttpHeader>| ServerFields {
        r#type: Some(kind),
        url: Some(url),
        headers: headers.into_iter().map(|header| (header.name, header.value)).collect(),
        ..ServerFields::default()
    };
    Some(match server {
        McpServer::Http(it) => (it.name, remote(Kind::Http, it.url, it.headers)),
        McpServer::Sse(it) => (it.name, remote(Kind::Sse, it.url, it.headers)),
        McpServer::Stdio(it) => {
            let command = Some(it.command.to_string_lossy().into_owned());
            let env = it.env.into_iter().map(|variable| (variable.name, variable.value)).collect();
            (it.name, ServerFields { command, args: it.args, env, ..ServerFields::default() })
        }
        _ => return None,
    })
}
