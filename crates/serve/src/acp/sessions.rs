//! Opening, listing and closing sessions.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use agent_client_protocol::v1::schema::{
    self as acp, ClientCapabilities, ListSessionsRequest, ListSessionsResponse, McpServer,
};
use serde_json::{Value, json};
use tenon_agent::mcp::{Kind, ServerFields};
use tenon_agent::{Agent, Blueprint, Config};
use tenon_engine::History;
use tenon_host::tool::blocking;
use tenon_models::Providers;
use tenon_store::{ListQuery, SESSION_BUSY, SESSION_NOT_FOUND, Store};
use tenon_types::{CancellationToken, Code, Fault, Place, SessionId, text};
use tokio::sync::{OnceCell, watch};

use super::client::Client;
use super::narrator::Narrator;
use super::session::Session;
use super::{Launch, lock, modes};

pub struct Sessions {
    launch: Launch,
    store: OnceCell<Store>,
    /// One rate limit for the process: that of the first configuration.
    providers: OnceLock<Providers>,
    takes_notices: AtomicBool,
    live: Mutex<HashMap<acp::SessionId, Arc<Session>>>,
    closing: CancellationToken,
    /// Each request that is being served holds a receiver.
    requests: watch::Sender<()>,
}

pub struct Opening {
    pub cwd: PathBuf,
    pub dirs: Vec<PathBuf>,
    pub servers: Vec<McpServer>,
    pub stored: Option<(acp::SessionId, Past)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Past {
    Retold,
    Untold,
}

impl Sessions {
    pub fn new(launch: Launch) -> Self {
        let (store, providers, takes_notices, live, closing, requests) = Default::default();
        Self { launch, store, providers, takes_notices, live, closing, requests }
    }

    pub fn greeted(&self, client: &ClientCapabilities) {
        let takes_notices = client.session.as_ref().is_some_and(|session| session.notices.is_some());
        self.takes_notices.store(takes_notices, Ordering::Relaxed);
    }

    /// [`Sessions::close_all`] waits until it is dropped.
    pub fn busy(&self) -> impl Send + use<> {
        self.requests.subscribe()
    }

    pub fn find(&self, id: &acp::SessionId) -> Result<Arc<Session>, Fault> {
        lock(&self.live).get(id).cloned().ok_or_else(|| {
            Fault::new(SESSION_NOT_FOUND, format!("Session {} is not open", text::line(&id.0, 80)))
                .hint("Load it first.")
        })
    }

    /// Its turns are cancelled at once.
    pub fn remove(&self, id: &acp::SessionId) -> Result<Arc<Session>, Fault> {
        let session = self.find(id)?;
        lock(&self.live).remove(id);
        session.cancel();
        Ok(session)
    }

    pub async fn close_all(&self) {
        self.closing.cancel();
        self.requests.closed().await;
        let all = std::mem::take(&mut *lock(&self.live));
        futures_util::future::join_all(all.values().map(|session| session.close())).await;
        if let Some(store) = self.store.get().filter(|_| !all.is_empty()) {
            store.checkpoint().await;
        }
    }

    async fn configured(self: &Arc<Self>) -> Result<(Config, &Store), Fault> {
        let this = Arc::clone(self);
        let config = blocking(move || (this.launch.config)()).await??;
        let store = self.store.get_or_try_init(|| Store::open(config.state_dir())).await?;
        Ok((config, store))
    }

    /// Those with a turn. An editor opens many that never get one.
    pub async fn list(self: &Arc<Self>, request: ListSessionsRequest) -> Result<ListSessionsResponse, Fault> {
        let (config, store) = self.configured().await?;
        let wanted = match &request.cwd {
            Some(cwd) if absolute(cwd).map(|()| !cwd.exists())? => {
                return Ok(ListSessionsResponse::new(Vec::new()));
            }
            cwd => cwd.as_deref().map(|cwd| config.place_at(cwd)).transpose()?,
        };
        let root = wanted.as_ref().map(|place| place.root.clone());
        let mut query = ListQuery { root, limit: 100, cursor: request.cursor, ..ListQuery::default() };
        let mut sessions = Vec::new();
        loop {
            let page = store.list_sessions(query.clone()).await?;
            let found = page.items.into_iter().filter(|it| it.turns > 0);
            let found = found.filter(|it| wanted.as_ref().is_none_or(|place| place.cwd == it.place.cwd));
            sessions.extend(found.map(|it| {
                acp::SessionInfo::new(it.id.to_string(), request.cwd.clone().unwrap_or(it.place.cwd))
                    .title(it.title.or(it.preview).map(|title| text::line(&text::plain(&title), 200)))
                    .updated_at(it.updated_at.to_string())
            }));
            query.cursor = page.next_cursor;
            if !sessions.is_empty() || query.cursor.is_none() {
                return Ok(ListSessionsResponse::new(sessions).next_cursor(query.cursor));
            }
        }
    }

    /// A new session is stored only once nothing else can be refused.
    pub async fn open(self: &Arc<Self>, client: Client, opening: Opening) -> Result<Value, Fault> {
        let Opening { cwd, dirs, servers, stored } = opening;
        dirs.iter().chain([&cwd]).try_for_each(|path| absolute(path))?;
        let (mut config, store) = self.configured().await?;
        config.further_servers.extend(servers.into_iter().filter_map(server));
        let mut place = config.place_at(&cwd)?;
        if let Some((id, _)) = &stored {
            place = same_place(&config, store.session(&SessionId::new(&*id.0)).await?.place, &place)?;
        }
        let (mut authority, http) = (self.launch.authority.clone(), self.launch.http);
        authority.extra_dirs.extend(dirs);
        let narrator = Arc::new(Narrator::new(place.cwd.clone()));
        let (user, own_place) = (Arc::clone(&narrator), place.clone());
        let plan = move || {
            let chain = config.chain(http)?;
            Blueprint::interactive(&config, &chain, &own_place, &authority, user)
                .map(|it| (it, config, chain))
        };
        let (blueprint, config, chain) = blocking(plan).await??;
        let mode = stored.as_ref().and_then(|(id, _)| self.find(id).ok()).map(|open| open.permissions.mode());
        let log = match &stored {
            None => store.create_session(place).await?,
            Some((id, _)) => {
                self.give_up(id).await?;
                store.own_session(&SessionId::new(&*id.0)).await?
            }
        };
        let id = acp::SessionId::from(log.id().to_string());
        narrator.channel.get_or_init(|| client.about(id.clone(), self.takes_notices.load(Ordering::Relaxed)));
        let mut history = History::default();
        if let Some((_, past)) = stored {
            let listener = (past == Past::Retold).then(|| Arc::clone(&narrator));
            let read = move |history: &mut History, event| {
                listener.iter().for_each(|narrator| narrator.retell(&event));
                history.apply(event);
            };
            history = store.fold(log.id(), read).await?.0;
        }
        let (log, model) = (Arc::new(log), chain.model(self.providers.get_or_init(|| config.providers())));
        let agent = Agent::start(
            blueprint.checkpointed(log.id()),
            model,
            log.clone(),
            Some(narrator.clone()),
            history,
        );
        if let Some(narrower) = mode.filter(|mode| *mode < agent.permissions().mode()) {
            agent.permissions().set_mode(narrower).await;
        }
        // MCP servers start while the user types. A failure shows at the first turn.
        let host = agent.host();
        tokio::spawn(async move { host.ready().await });
        let session =
            Session::new(agent, narrator, log.id().clone(), config.state_dir().into(), &self.closing);
        let mut answer = json!({"modes": modes::state(session.permissions.mode())});
        match stored {
            Some(_) => session.offer_commands().await,
            None => answer["sessionId"] = json!(id),
        }
        lock(&self.live).insert(id, session.into());
        Ok(answer)
    }

    /// Lets go of a session that is opened again, with what may be other servers and folders.
    async fn give_up(&self, id: &acp::SessionId) -> Result<(), Fault> {
        match self.find(id) {
            Ok(session) if session.is_busy() => {
                return Err(Fault::new(SESSION_BUSY, format!("Session {id} is in a turn"))
                    .hint("Cancel it, or wait."));
            }
            Ok(_) => self.remove(id)?.close().await,
            Err(_) => {}
        }
        Ok(())
    }
}

fn absolute(path: &Path) -> Result<(), Fault> {
    let refusal = || Fault::new(Code::INVALID_INPUT, format!("The folder {path:?} is not an absolute path"));
    path.is_absolute().then_some(()).ok_or_else(refusal)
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
        kind: Some(kind),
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
