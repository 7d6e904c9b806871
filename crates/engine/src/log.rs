//! The one way by which an event reaches the history, the observer and the recorder.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join;
use tenon_types::{Code, Event, Fault, Observer, Progress, Recorder, Status, TurnResult};

use crate::History;

/// How long events may wait for work that has no effect, so that one commit serves a whole step.
const PATIENCE: Duration = Duration::from_millis(10);

pub(crate) struct EventLog {
    pub history: History,
    pub notifier: Notifier,
    recorder: Arc<dyn Recorder>,
    unsaved: Vec<Event>,
    /// Once set, the history is ahead of the record for good.
    failure: Option<Fault>,
}

#[derive(Clone)]
pub(crate) struct Notifier(pub Option<Arc<dyn Observer>>);

impl Notifier {
    pub fn wants(&self, progress: &Progress) -> bool {
        self.0.as_ref().is_some_and(|observer| observer.wants(progress))
    }

    pub fn tell(&self, progress: impl FnOnce() -> Progress) {
        if let Some(observer) = &self.0 {
            let _ = observer.observe(progress());
        }
    }
}

impl EventLog {
    pub fn new(history: History, recorder: Arc<dyn Recorder>, notifier: Notifier) -> Self {
        Self { history, notifier, recorder, unsaved: Vec::new(), failure: None }
    }

    /// Adds an event, which is durable after the next [`EventLog::commit`].
    pub fn note(&mut self, event: Event) {
        self.notifier.tell(|| Progress::Event(event.clone()));
        self.note_quietly(event);
    }

    /// Adds an event of an earlier turn, whose start the observer has not seen.
    pub fn note_quietly(&mut self, mut event: Event) {
        self.history.apply(event.clone());
        if let Event::CallFinished { result, .. } = &mut event {
            result.output = None;
        }
        self.unsaved.push(event);
    }

    /// Ends the turn. Observers learn of it last, so that none is told of a success that was not saved.
    pub async fn finish(&mut self, mut result: TurnResult) -> TurnResult {
        self.unsaved.push(Event::TurnFinished(result.clone()));
        if let Err(fault) = self.commit().await {
            result = TurnResult { status: Status::Failed, error: Some(fault), ..result };
        }
        self.notifier.tell(|| Progress::Event(Event::TurnFinished(result.clone())));
        self.history.apply(Event::TurnFinished(result.clone()));
        result
    }

    pub async fn commit(&mut self) -> Result<(), Fault> {
        let events = std::mem::take(&mut self.unsaved);
        if self.failure.is_none()
            && !events.is_empty()
            && let Err(fault) = self.recorder.record(&events).await
        {
            self.failure = Some(Fault { code: Code::RECORDING_FAILED, ..fault });
        }
        self.healthy()
    }

    pub fn healthy(&self) -> Result<(), Fault> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    /// Awaits work that has no effect, and commits meanwhile if it is slow. A failure to do so is
    /// returned by the next commit.
    pub async fn during<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        match tokio::time::timeout(PATIENCE, &mut work).await {
            Ok(value) => value,
            Err(_) => join(work, self.commit()).await.0,
        }
    }
}
