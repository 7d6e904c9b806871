//! Taking over a stored session, and settling the calls that a crash left in doubt. It is the same for
//! Tenon's own agent and for an outside one.

use tenon_engine::History;
use tenon_store::{SessionLog, Store};
use tenon_types::{Call, Event, Fault, Intent, Recorder, SessionId};

/// A fold over the events: the calls without a result, and whether each has begun an effect that cannot be
/// checked. Only an outside agent and subagents have several such at once.
#[derive(Default)]
pub struct OpenCalls(Vec<(Call, bool)>);

impl OpenCalls {
    pub fn apply(&mut self, event: &Event) {
        match event.inner() {
            Event::ModelReplied(reply) => self.0.extend(reply.calls.iter().map(|call| (call.clone(), false))),
            Event::UserCalled(call) => self.0.push((call.clone(), false)),
            Event::CallStarted { call_id, intent: Intent::Opaque } => {
                self.0.iter_mut().for_each(|(call, is_opaque)| *is_opaque |= call.id == *call_id);
            }
            Event::CallFinished { call_id, .. } => self.0.retain(|(call, _)| call.id != *call_id),
            _ => {}
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Call> {
        self.0.iter().map(|(call, _)| call)
    }
}

/// A stored session that no other process can use meanwhile.
pub struct OwnedSession {
    pub log: SessionLog,
    pub(crate) history: History,
    in_doubt: Vec<Call>,
}

impl From<SessionLog> for OwnedSession {
    /// For one that has just been created.
    fn from(log: SessionLog) -> Self {
        Self { log, history: History::default(), in_doubt: Vec::new() }
    }
}

impl OwnedSession {
    /// `fold` gets each event in order, away from the runtime's thread.
    pub async fn take<T: Default + Send + 'static>(
        store: &Store,
        id: &SessionId,
        fold: impl Fn(&mut T, &Event) + Send + 'static,
    ) -> Result<(Self, T), Fault> {
        let log = store.own_session(id).await?;
        let read = move |(history, open, folded): &mut (History, OpenCalls, T), event| {
            fold(folded, &event);
            open.apply(&event);
            history.apply(event);
        };
        let ((history, open, folded), _) = store.fold(id, read).await?;
        let in_doubt = open.0.into_iter().filter_map(|(call, is_opaque)| is_opaque.then_some(call));
        Ok((Self { log, history, in_doubt: in_doubt.collect() }, folded))
    }

    /// The first of the calls that must be settled before the next turn.
    pub fn call_in_doubt(&self) -> Option<&Call> {
        self.in_doubt.first()
    }

    /// Records that their outcomes stay unknown, which the agent is then told. It gives the new events.
    pub async fn settle(&mut self) -> Result<Vec<Event>, Fault> {
        let events: Vec<_> = self.in_doubt.iter().map(|call| self.history.unknown_outcome(call)).collect();
        if !events.is_empty() {
            self.log.record(&events).await?;
        }
        self.in_doubt.clear();
        events.iter().for_each(|event| self.history.apply(event.clone()));
        Ok(events)
    }
}
