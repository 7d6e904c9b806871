//! What a session's handles and its handler share: its clients, its open question and its live state.

use std::sync::{Arc, Mutex, MutexGuard};

use tenon_agent::{Mode, SessionHost};
use tenon_types::log::OrWarn;
use tenon_types::{CancellationToken, Code, Event, Fault, Observer, Progress, SessionId, TurnId, lock};
use tokio::sync::oneshot;

use crate::protocol::{CommandId, Update};
use crate::question::{Answer, Question, QuestionId};
use crate::spec::Steering;

/// Follows a session. A question comes after the progress that led up to it.
pub trait Client: Send + Sync {
    /// A turn's progress, stored events, `Opened`, `WillChange` and `Asked` come away from the runtime's
    /// thread, and may take time to show. Meanwhile the other clients wait, but not the turn. For any other
    /// update it must not block. It may send commands.
    fn update(&self, update: Update);

    /// Spares the delivery of what is of no interest. It is asked in the turn, so it must not block.
    fn wants_progress(&self, _progress: &Progress) -> bool {
        true
    }

    fn wants_stored(&self, _event: &Event) -> bool {
        false
    }
}

#[derive(Default)]
pub(crate) struct Hub {
    state: Mutex<State>,
    /// Held while a question is open, so that there is one at a time.
    asking: tokio::sync::Mutex<()>,
}

#[derive(Default)]
pub(crate) struct State {
    pub clients: Arc<[Arc<dyn Client>]>,
    pub id: Option<SessionId>,
    pub mode: Mode,
    pub host: Option<Arc<dyn SessionHost>>,
    pub steering: Option<Steering>,
    /// The running request, and then those that wait.
    pub requests: Vec<(CommandId, CancellationToken)>,
    /// The id that the running request gives its turn.
    pub turn: Option<TurnId>,
    question: Option<(QuestionId, Question, oneshot::Sender<Answer>)>,
    last_closed: Option<QuestionId>,
    last_number: u64,
}

impl State {
    pub fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }
}

impl Hub {
    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// No lock is held while one is called.
    fn clients(&self) -> Arc<[Arc<dyn Client>]> {
        Arc::clone(&self.state().clients)
    }

    /// The last client gets the update itself, so with one client nothing is copied.
    pub fn tell(&self, update: Update) {
        if let Update::Progress(Progress::Warning(words)) = &update {
            tenon_types::log::warn!("{words}");
        }
        let clients = self.clients();
        let mut clients = clients.iter().filter(|client| match &update {
            Update::Progress(progress) => client.wants_progress(progress),
            _ => true,
        });
        let Some(last) = clients.next_back() else { return };
        clients.for_each(|client| client.update(update.clone()));
        last.update(update);
    }

    pub fn tell_stored(&self, event: &Event) {
        for client in self.clients().iter().filter(|client| client.wants_stored(event)) {
            client.update(Update::Stored(event.clone()));
        }
    }

    /// For an update that takes time to show.
    pub async fn tell_off_thread(self: &Arc<Self>, update: Update) {
        if !self.clients().is_empty() {
            let hub = Arc::clone(self);
            tokio::task::spawn_blocking(move || hub.tell(update)).await.or_warn("update a client");
        }
    }

    pub async fn opened(self: &Arc<Self>, id: SessionId) {
        self.state().id = Some(id.clone());
        self.tell_off_thread(Update::Opened(id)).await;
    }

    pub fn warn(&self, words: &str) {
        self.tell(Update::Progress(Progress::Warning(words.into())));
    }

    pub fn attach(&self, client: Arc<dyn Client>) {
        let mut state = self.state();
        state.clients = state.clients.iter().cloned().chain([Arc::clone(&client)]).collect();
        let mut now = vec![Update::ModeChanged(state.mode)];
        now.extend(state.id.clone().map(Update::Opened));
        now.extend(state.requests.first().map(|(id, _)| Update::Started(*id)));
        let question = state.question.as_ref().map(|(id, question, _)| (*id, question.clone()));
        drop(state);
        now.into_iter().for_each(|update| client.update(update));
        if let Some((id, question)) = question {
            self.put(&*client, id, question);
        }
    }

    /// It waits for as long as it takes, also for a client to attach. Dropping it withdraws the question.
    pub async fn ask(self: &Arc<Self>, question: Question) -> Answer {
        let _one_at_a_time = self.asking.lock().await;
        let (reply, answer) = oneshot::channel();
        let (id, clients) = {
            let mut state = self.state();
            let id = QuestionId(state.next_number());
            state.question = Some((id, question.clone(), reply));
            (id, Arc::clone(&state.clients))
        };
        let mut open = OpenQuestion { hub: self, id, answer: None };
        let hub = Arc::clone(self);
        let put = move || clients.iter().for_each(|client| hub.put(&**client, id, question.clone()));
        if tokio::task::spawn_blocking(put).await.or_warn("ask a client").is_some() {
            open.answer = answer.await.ok();
        }
        open.answer.clone().unwrap_or(Answer::No(None))
    }

    fn put(&self, client: &dyn Client, id: QuestionId, question: Question) {
        client.update(Update::Asked(id, question));
        // If it was closed meanwhile, the client may have learnt that too early.
        let is_closed = self.state().last_closed >= Some(id);
        if is_closed {
            client.update(Update::QuestionClosed(id, None));
        }
    }

    pub fn answer(&self, id: QuestionId, answer: Answer) -> Result<(), Fault> {
        let open =
            self.state().question.take_if(|(open, question, _)| *open == id && question.offers(&answer));
        let (.., reply) =
            open.ok_or_else(|| Fault::new(Code::INVALID_INPUT, "No open question takes that answer"))?;
        let _ = reply.send(answer);
        Ok(())
    }
}

/// Tells the clients when the question is closed, however that comes about.
struct OpenQuestion<'a> {
    hub: &'a Hub,
    id: QuestionId,
    answer: Option<Answer>,
}

impl Drop for OpenQuestion<'_> {
    fn drop(&mut self) {
        let mut state = self.hub.state();
        state.question = None;
        state.last_closed = Some(self.id);
        drop(state);
        self.hub.tell(Update::QuestionClosed(self.id, self.answer.take()));
    }
}

impl Observer for Hub {
    fn observe(&self, progress: Progress) -> Result<(), Fault> {
        self.tell(Update::Progress(progress));
        Ok(())
    }

    fn wants(&self, progress: &Progress) -> bool {
        // A warning is logged whether or not a client shows it.
        matches!(progress, Progress::Warning(_))
            || self.clients().iter().any(|client| client.wants_progress(progress))
    }
}

/// A tool's way to the user of its session.
#[derive(Clone)]
pub struct Asker(pub(crate) Arc<Hub>);

impl Asker {
    /// Dropping the future withdraws the question.
    pub async fn ask(&self, question: Question) -> Answer {
        self.0.ask(question).await
    }

    /// The id of the running turn, if its request gave one.
    pub fn turn(&self) -> Option<TurnId> {
        self.0.state().turn.clone()
    }
}
