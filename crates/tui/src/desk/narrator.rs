//! Turns what a session does into news for the desk, away from both the turn and the keyboard.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use tenon_types::{
    Action, Approval, Approver, CallId, Event, Fault, Observer, Progress, Verdict, async_trait, lock, text,
};
use tokio::sync::{oneshot, watch};

use super::news::{News, Wire};
use super::question::{Question, verdict};
use crate::look::Syntaxes;
use crate::story::{Detail, Story};
use crate::words::note;

pub struct Narrator {
    wire: Wire,
    cwd: PathBuf,
    syntaxes: Syntaxes,
    story: Arc<Mutex<Story>>,
    /// The calls of the last reply whose start has been told.
    begun: watch::Sender<HashSet<CallId>>,
    debug: Arc<AtomicBool>,
    opened: Instant,
}

impl Narrator {
    pub fn new(wire: Wire, cwd: PathBuf, syntaxes: Syntaxes, debug: Arc<AtomicBool>) -> Self {
        let story = Arc::new(Story::new(cwd.clone(), syntaxes.clone(), Detail::Folded).into());
        Self { wire, cwd, syntaxes, story, begun: Default::default(), debug, opened: Instant::now() }
    }
}

impl Observer for Narrator {
    fn observe(&self, progress: Progress) -> Result<(), Fault> {
        let mut began = None;
        match &progress {
            Progress::CallBegan(id) => began = Some(id.clone()),
            Progress::Context { used_bytes, window_bytes } => {
                self.wire.send(News::Context(100 * used_bytes / window_bytes.max(&1)))
            }
            Progress::Event(Event::Steered(steer)) => self.wire.send(News::Steered(steer.id.clone())),
            Progress::Event(Event::CallFinished { call_id, .. }) => {
                self.begun.send_if_modified(|begun| begun.remove(call_id));
            }
            Progress::Event(event) => {
                event.usage().into_iter().for_each(|usage| self.wire.send(News::Spent(usage)))
            }
            _ => {}
        }
        let trace = match &progress {
            Progress::Event(event) if self.debug.load(Ordering::Relaxed) => {
                let event = text::line(&serde_json::to_string(event).unwrap_or_default(), 300);
                Some(note(format!("{:9.3} {event}", self.opened.elapsed().as_secs_f64())).verbatim())
            }
            _ => None,
        };
        let mut story = lock(&self.story);
        let mut finished = story.tell(progress);
        finished.extend(trace);
        self.wire.send(News::Told { finished, now: story.now(), doing: story.doing() });
        self.begun.send_if_modified(|begun| began.is_some_and(|id| begun.insert(id)));
        Ok(())
    }
}

#[async_trait]
impl Approver for Narrator {
    async fn approve(&self, approval: Approval) -> Verdict {
        // The question comes after all that led up to it.
        let _ = self.begun.subscribe().wait_for(|begun| begun.contains(&approval.call_id)).await;
        let (reply, answer) = oneshot::channel();
        let (cwd, syntaxes, story) = (self.cwd.clone(), self.syntaxes.clone(), Arc::clone(&self.story));
        let word = move || {
            lock(&story).asked(&approval.call_id, &approval.action);
            Question::of_approval(&approval, &cwd, &syntaxes, reply)
        };
        let Ok(question) = tokio::task::spawn_blocking(word).await else {
            return Verdict::Deny { note: None };
        };
        self.wire.send(News::Question(question));
        match answer.await {
            Ok(answer) => verdict(answer),
            // The desk drops a question only when it cancels the turn, which is no denial.
            Err(_) => std::future::pending().await,
        }
    }

    async fn inform(&self, call_id: &CallId, action: Action) {
        let (story, call_id) = (Arc::clone(&self.story), call_id.clone());
        let note = move || lock(&story).foresee(call_id, action);
        let _ = tokio::task::spawn_blocking(note).await;
    }
}
