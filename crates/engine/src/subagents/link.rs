//! What joins a running subagent to its parent and its siblings.

use std::sync::Arc;

use tenon_types::{CallId, Code, Event, Fault, Observer, Progress, Recorder, async_trait, lock};
use tokio::sync::{mpsc, oneshot};

use crate::delegation::Siblings;
use crate::log::Notifier;

/// Events for the parent to commit.
pub(super) struct Commit {
    pub events: Vec<Event>,
    pub done: oneshot::Sender<Result<(), Fault>>,
}

/// A subagent's recorder and observer.
pub(super) struct Link {
    pub call_id: CallId,
    pub siblings: Arc<Siblings>,
    pub commits: mpsc::UnboundedSender<Commit>,
    /// The parent's.
    pub notifier: Notifier,
}

impl Link {
    pub fn wrap(&self, event: Event) -> Event {
        Event::Subagent { call_id: self.call_id.clone(), event: event.into() }
    }

    /// It is done as the event happens, so that the next request of any sibling knows of it.
    fn count(&self, event: &Event) {
        let mut spent = lock(&self.siblings.spent);
        spent.steps += u32::from(matches!(event, Event::ModelRequested { .. }));
        if let Some((tokens, usage)) = event.tokens().zip(event.usage()) {
            spent.add(tokens, usage.cost);
        }
    }
}

#[async_trait]
impl Recorder for Link {
    async fn record(&self, events: &[Event]) -> Result<(), Fault> {
        let (done, outcome) = oneshot::channel();
        let events = events.iter().map(|event| self.wrap(event.clone())).collect();
        let _ = self.commits.send(Commit { events, done });
        outcome
            .await
            .unwrap_or_else(|_| Err(Fault::new(Code::RECORDING_FAILED, "The parent's turn has ended")))
    }
}

/// The subagent's words and its window are its own. Its calls and its troubles are the user's to see.
impl Observer for Link {
    fn observe(&self, progress: Progress) -> Result<(), Fault> {
        match progress {
            Progress::Event(event) => {
                self.count(&event);
                self.notifier.tell(|| Progress::Event(self.wrap(event)));
            }
            Progress::CallBegan(_)
            | Progress::Output { .. }
            | Progress::Retry { .. }
            | Progress::Fallback { .. }
            | Progress::Warning(_) => self.notifier.tell(|| progress),
            _ => {}
        }
        Ok(())
    }

    fn wants(&self, progress: &Progress) -> bool {
        self.notifier.wants(progress)
    }
}
