//! Carries progress to an observer away from the turn, so that it can neither slow nor fail it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};

use tenon_types::{CallId, Code, Fault, Observer, Progress, lock, text};
use tokio::sync::{mpsc, oneshot};

/// The most of a command's output that waits for a slow observer.
const WAITING_OUTPUT: usize = 16 * 1024;

/// Of the observer's failures, between two results.
const MOST_FAILURES: usize = 16;

/// Output in the queue, which grows until it is taken for delivery.
type WaitingOutput = Mutex<Option<String>>;

enum Delivery {
    Progress(Box<Progress>),
    Output(CallId, Arc<WaitingOutput>),
    /// Dropped once all before it has been observed.
    Mark(#[expect(dead_code, reason = "its drop is the signal")] oneshot::Sender<()>),
}

pub(crate) struct ObserverQueue {
    items: mpsc::UnboundedSender<Delivery>,
    observer: Arc<dyn Observer>,
    /// The last item, if that is output.
    last: Mutex<Option<Arc<WaitingOutput>>>,
    failures: Arc<Mutex<Vec<Fault>>>,
}

impl ObserverQueue {
    /// It takes a thread only while there is something to deliver.
    pub fn start(observer: Arc<dyn Observer>) -> Arc<Self> {
        let (items, mut receiver) = mpsc::unbounded_channel();
        let failures = Arc::<Mutex<Vec<Fault>>>::default();
        let queue = Arc::new(Self {
            items,
            observer: Arc::clone(&observer),
            last: Mutex::default(),
            failures: failures.clone(),
        });
        tokio::spawn(async move {
            let mut batch = Vec::new();
            while receiver.recv_many(&mut batch, 1024).await > 0 {
                let observer = Arc::clone(&observer);
                let batch = std::mem::take(&mut batch);
                let failures = Arc::clone(&failures);
                let deliver = move |item| {
                    let progress = match item {
                        Delivery::Progress(progress) => *progress,
                        Delivery::Output(call_id, text) => {
                            Progress::Output { call_id, text: lock(&text).take().unwrap_or_default() }
                        }
                        Delivery::Mark(_) => return,
                    };
                    caught(&failures, || observer.observe(progress));
                };
                let _ = tokio::task::spawn_blocking(move || batch.into_iter().for_each(deliver)).await;
            }
        });
        queue
    }

    /// Those since the last call.
    pub fn take_failures(&self) -> Vec<Fault> {
        std::mem::take(&mut lock(&self.failures))
    }

    /// Waits until the observer has had everything so far.
    pub async fn flush(&self) {
        let (mark, reached) = oneshot::channel();
        let _ = self.items.send(Delivery::Mark(mark));
        let _ = reached.await;
    }
}

impl Observer for ObserverQueue {
    fn observe(&self, progress: Progress) -> Result<(), Fault> {
        if !self.wants(&progress) {
            return Ok(());
        }
        let mut last = lock(&self.last);
        let Progress::Output { call_id, text: more } = progress else {
            *last = None;
            let _ = self.items.send(Delivery::Progress(progress.into()));
            return Ok(());
        };
        if let Some(waiting) = &*last
            && let Some(waiting) = &mut *lock(waiting)
        {
            waiting.push_str(&more);
            *waiting = text::tail(waiting, WAITING_OUTPUT).into();
            return Ok(());
        }
        let waiting = last.insert(Arc::new(Mutex::new(Some(more))));
        let _ = self.items.send(Delivery::Output(call_id, Arc::clone(waiting)));
        Ok(())
    }

    fn wants(&self, progress: &Progress) -> bool {
        caught(&self.failures, || Ok(self.observer.wants(progress))).unwrap_or(true)
    }
}

/// Runs the observer's own code, and notes how it fails.
fn caught<T>(failures: &Mutex<Vec<Fault>>, work: impl FnOnce() -> Result<T, Fault>) -> Option<T> {
    let failure = match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(value)) => return Some(value),
        Ok(Err(fault)) => fault,
        Err(panic) => Fault::new(Code::new("observer_panicked"), panic_message(&*panic)),
    };
    let mut failures = lock(failures);
    if failures.len() < MOST_FAILURES && !failures.contains(&failure) {
        failures.push(failure);
    }
    None
}

pub(crate) fn panic_message(panic: &(dyn std::any::Any + Send)) -> &str {
    let owned = panic.downcast_ref::<String>().map(String::as_str);
    owned.or(panic.downcast_ref::<&str>().copied()).unwrap_or("it panicked")
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Seen(Mutex<Vec<Progress>>);

    impl Observer for Seen {
        fn observe(&self, progress: Progress) -> Result<(), Fault> {
            lock(&self.0).push(progress);
            Ok(())
        }
    }

    #[tokio::test]
    async fn output_that_waits_is_joined_and_keeps_its_end() {
        let (seen, call_id) = (Arc::new(Seen(Mutex::default())), CallId::random());
        let queue = ObserverQueue::start(seen.clone());
        let output = |text: &str| Progress::Output { call_id: call_id.clone(), text: text.into() };
        (0..100).for_each(|_| queue.observe(output(&"y".repeat(5000))).unwrap());
        [output("end"), Progress::Warning("between".into()), output("a")]
            .into_iter()
            .for_each(|it| queue.observe(it).unwrap());
        queue.flush().await;
        queue.observe(output("b")).unwrap();
        queue.flush().await;
        let joined = output(&("y".repeat(WAITING_OUTPUT - 3) + "end"));
        assert_eq!(*lock(&seen.0), [joined, Progress::Warning("between".into()), output("a"), output("b")]);
    }
}
