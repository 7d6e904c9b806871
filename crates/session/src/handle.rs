//! A handle on a live session.

use std::sync::Arc;

use tenon_agent::Mode;
use tenon_types::{CancellationToken, Code, Fault};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};

use crate::hub::{Client, Hub};
use crate::protocol::{Command, CommandId, Reply, Request, Update};
use crate::queue::Queued;

/// It works on any thread, and never blocks. The session lives until it is closed or has no handle left.
#[derive(Clone)]
pub struct Session {
    pub(crate) hub: Arc<Hub>,
    pub(crate) queue: mpsc::UnboundedSender<Queued>,
    pub(crate) executor: Handle,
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
        self.reply.try_recv().ok()
    }
}

impl Session {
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
        match command {
            Command::Request(request) => {
                let mut state = self.hub.state();
                let has_waited = !state.requests.is_empty();
                if self.queue.send(Queued { id, request, cancel: cancel.clone(), has_waited, reply }).is_ok()
                {
                    state.requests.push((id, cancel));
                }
            }
            Command::Steer(steer) => {
                let steering = self.hub.state().steering.clone();
                let _ = reply.send(if steering.is_some_and(|offer| offer(steer)) {
                    Ok(Reply::Done)
                } else {
                    Err(Fault::new(Code::INVALID_INPUT, "No turn is running").hint("Send it as a message."))
                });
            }
            Command::Answer(question, answer) => {
                let _ = reply.send(self.hub.answer(question, answer).map(|()| Reply::Done));
            }
            Command::Cancel(wanted) => {
                let mut requests = self.hub.state().requests.clone();
                requests.retain(|(id, _)| wanted.is_none_or(|wanted| wanted == *id));
                // The last first, so that none starts when the one before it ends.
                requests.iter().rev().for_each(|(_, cancel)| cancel.cancel());
                let _ = reply.send(Ok(if requests.is_empty() { Reply::Unchanged } else { Reply::Done }));
            }
            Command::ListAllowed => {
                let allowed = host.map(|host| host.permissions().remembered()).unwrap_or_default();
                let _ = reply.send(Ok(Reply::Allowed(allowed)));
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
            }
            Command::EndProcesses => match host.filter(|host| host.has_processes()) {
                None => drop(reply.send(Ok(Reply::Unchanged))),
                Some(host) => drop(self.executor.spawn(async move {
                    host.close().await;
                    let _ = reply.send(Ok(Reply::Done));
                })),
            },
            Command::ListSkills => match host.map(|host| host.skills()) {
                None => drop(reply.send(Ok(Reply::Skills(Vec::new())))),
                Some(skills) => drop(self.executor.spawn(async move {
                    let _ = reply.send(Ok(Reply::Skills(skills.await)));
                })),
            },
        }
        pending
    }
}

fn closed() -> Fault {
    Fault::new(Code::INVALID_INPUT, "The session is closed").hint("Open it again.")
}
