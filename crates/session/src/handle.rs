//! A handle on a live session.

use std::sync::Arc;

use tenon_agent::Mode;
use tenon_types::{CancellationToken, Code, Fault, SessionId};
use tokio::runtime::Handle;
use tokio::sync::oneshot::error::TryRecvError;
use tokio::sync::{mpsc, oneshot};

use crate::handler::RequestHandler;
use crate::hub::{Asker, Client, Hub};
use crate::protocol::{Command, CommandId, Reply, Request, Update};
use crate::queue::{self, Queued, closed};
use crate::runtime::Runtime;
use crate::spec::SessionSpec;

/// It works on any thread, and never blocks. The session lives until it is closed or has no handle left.
#[derive(Clone)]
pub struct Session {
    hub: Arc<Hub>,
    queue: mpsc::UnboundedSender<Queued>,
    executor: Handle,
}

/// A command that has been sent. It goes on if this is dropped.
pub struct Pending {
    pub id: CommandId,
    /// Cancels a request, and tells whether it has been.
    pub cancel: CancellationToken,
    reply: oneshot::Receiver<Result<Reply, Fault>>,
}

impl Pending {
    /// Dropping the future cancels the request.
    pub async fn reply(self) -> Result<Reply, Fault> {
        let guard = self.cancel.drop_guard();
        let reply = self.reply.await.unwrap_or_else(|_| Err(closed()));
        guard.disarm();
        reply
    }

    /// `Steer`, `Answer`, `Cancel` and `ListAllowed` have their reply as soon as they are sent.
    pub fn reply_so_far(mut self) -> Option<Result<Reply, Fault>> {
        match self.reply.try_recv() {
            Err(TryRecvError::Closed) => Some(Err(closed())),
            reply => reply.ok(),
        }
    }
}

impl Session {
    /// Nothing is checked, stored or started before the first request.
    pub fn open(runtime: &Runtime, spec: SessionSpec) -> Self {
        Self::open_with(runtime, |_| spec)
    }

    /// For a spec whose tools put questions of their own.
    pub fn open_with(runtime: &Runtime, spec: impl FnOnce(Asker) -> SessionSpec) -> Self {
        let hub = Arc::new(Hub::default());
        let spec = spec(Asker(Arc::clone(&hub)));
        hub.state().mode = Mode::initial(&spec.authority);
        let handler = RequestHandler::new(Arc::clone(&hub), runtime.clone(), spec);
        let (queue, requests) = mpsc::unbounded_channel();
        runtime.executor.spawn(queue::serve(Arc::clone(&hub), handler, requests));
        Self { hub, queue, executor: runtime.executor.clone() }
    }

    /// That of the stored session, which is created or taken over first if need be.
    pub async fn id(&self) -> Result<SessionId, Fault> {
        self.request(Request::Open).reply().await?;
        self.hub.state().id.clone().ok_or_else(closed)
    }

    /// The client first gets the mode, and then the id, the running request and the question, if there are any.
    pub fn attach(&self, client: Arc<dyn Client>) {
        self.hub.attach(client);
    }

    /// Its requests go on, and an open question waits for another client.
    pub fn detach(&self, client: &Arc<dyn Client>) {
        let mut state = self.hub.state();
        state.clients = state.clients.iter().filter(|other| !Arc::ptr_eq(other, client)).cloned().collect();
    }

    pub fn mode(&self) -> Mode {
        self.hub.state().mode
    }

    /// Whether a request runs or waits.
    pub fn is_busy(&self) -> bool {
        !self.hub.state().requests.is_empty()
    }

    pub fn request(&self, request: Request) -> Pending {
        self.send(Command::Request(request))
    }

    /// A request that is also cancelled with this token.
    pub fn request_until(&self, request: Request, cancel: &CancellationToken) -> Pending {
        self.dispatch(Command::Request(request), cancel.child_token())
    }

    pub fn send(&self, command: Command) -> Pending {
        self.dispatch(command, CancellationToken::new())
    }

    /// Cancels all requests at once. The future ends when the session is saved and its processes are gone.
    pub fn close(&self) -> impl Future<Output = ()> + Send + use<> {
        self.send(Command::Cancel(None));
        let closing = self.request(Request::Close);
        async move { drop(closing.reply().await) }
    }

    fn dispatch(&self, command: Command, cancel: CancellationToken) -> Pending {
        let (reply, receiver) = oneshot::channel();
        let id = CommandId(self.hub.state().next_number());
        let pending = Pending { id, cancel: cancel.clone(), reply: receiver };
        let host = self.hub.state().host.clone();
        let result = match command {
            Command::Request(request) => {
                let mut state = self.hub.state();
                let has_waited = !state.requests.is_empty();
                if self.queue.send(Queued { id, request, cancel: cancel.clone(), has_waited, reply }).is_ok()
                {
                    state.requests.push((id, cancel));
                }
                return pending;
            }
            Command::Steer(steer) => {
                let steering = self.hub.state().steering.clone();
                if steering.is_some_and(|offer| offer(steer)) {
                    Ok(Reply::Done)
                } else {
                    Err(Fault::new(Code::INVALID_INPUT, "No turn is running").hint("Send it as a message."))
                }
            }
            Command::Answer(question, answer) => self.hub.answer(question, answer).map(|()| Reply::Done),
            Command::Cancel(wanted) => {
                let mut requests = self.hub.state().requests.clone();
                requests.retain(|(id, _)| wanted.is_none_or(|wanted| wanted == *id));
                // The last first, so that none starts when the one before it ends.
                requests.iter().rev().for_each(|(_, cancel)| cancel.cancel());
                Ok(if requests.is_empty() { Reply::Unchanged } else { Reply::Done })
            }
            Command::ListAllowed => {
                Ok(Reply::Allowed(host.map(|host| host.permissions().remembered()).unwrap_or_default()))
            }
            Command::SetMode(mode) => {
                self.hub.state().mode = mode;
                self.hub.tell(Update::ModeChanged(mode));
                let hub = Arc::clone(&self.hub);
                // Ending a wider mode's processes takes time, which a later change must not wait for.
                self.executor.spawn(async move {
                    // A narrower mode that has been set since then holds.
                    let mode = mode.min(hub.state().mode);
                    if let Some(permissions) = host.map(|host| host.permissions()) {
                        permissions.set_mode(mode).await;
                    }
                    let _ = reply.send(Ok(Reply::Done));
                });
                return pending;
            }
            Command::EndProcesses if let Some(host) = host.clone().filter(|host| host.has_processes()) => {
                self.executor.spawn(async move {
                    host.close().await;
                    let _ = reply.send(Ok(Reply::Done));
                });
                return pending;
            }
            Command::EndProcesses => Ok(Reply::Unchanged),
            Command::ListSkills if let Some(host) = host => {
                self.executor
                    .spawn(async move { reply.send(Ok(Reply::Skills(host.skills().await))).is_ok() });
                return pending;
            }
            Command::ListSkills => Ok(Reply::Skills(Vec::new())),
        };
        let _ = reply.send(result);
        pending
    }
}
