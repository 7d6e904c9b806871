//! A page as a stream of server-sent events: `page` whenever its content differs, and `trouble`
//! while it cannot be followed.
//!
//! Between changes nothing runs. One call waits in the Controller, and the store rings for sessions.

use std::collections::HashMap;
use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::response::sse::{Event, Sse};
use axum::response::{IntoResponse, Response};
use serde_json::Value;
use tenon_ops::{CONTROLLER_STOPPED, TaskWatch};
use tenon_store::CommitSignal;
use tenon_types::{Fault, text};
use tokio::sync::mpsc;

use crate::app::{App, internal};
use crate::route::{Address, Route};
use crate::show::frame;
use crate::{Result, pages};

/// The least time between two renderings. A slow page rests for as long as it took.
const REST: Duration = Duration::from_millis(20);
const REST_AFTER_FAILURE: Duration = Duration::from_secs(1);

fn shows_tasks(address: &Address) -> bool {
    address.route == Route::Tasks || address.route.task().is_some()
}

fn shows_sessions(address: &Address) -> bool {
    match address.route {
        Route::Leader(_) | Route::Run(_) | Route::Session(_) => true,
        // A search of all sessions is too much work for each step of each.
        Route::Sessions => address.query.get("q").is_none(),
        _ => false,
    }
}

pub fn is_live(address: &Address) -> bool {
    shows_tasks(address) || shows_sessions(address)
}

pub fn stream(app: Arc<App>, address: Address) -> Response {
    let (sender, mut receiver) = mpsc::channel(1);
    tokio::spawn(async move {
        let feed = PageStream { app, address, sender };
        tokio::select! {
            () = feed.sender.closed() => {}
            // The browser connects again.
            Err(fault) = feed.run() => feed.report(&fault).await,
        }
    });
    let events = futures_util::stream::poll_fn(move |context| {
        receiver.poll_recv(context).map(|event| event.map(Ok::<_, Infallible>))
    });
    Sse::new(events).into_response()
}

struct PageStream {
    app: Arc<App>,
    address: Address,
    sender: mpsc::Sender<Event>,
}

impl PageStream {
    async fn send(&self, kind: &str, data: &str) {
        let event = Event::default().event(kind).retry(REST_AFTER_FAILURE).data(data);
        let _ = self.sender.send(event).await;
    }

    async fn report(&self, fault: &Fault) {
        self.send("trouble", &text::line(&text::plain(&fault.to_string()), 1000)).await;
    }

    /// A Controller that the user has stopped stays so. The next writes to the store as it starts.
    async fn run(&self) -> Result<Infallible> {
        let mut bell = self.app.store.commit_signal().await?;
        self.app.start_controller(&self.address.route).await?;
        loop {
            let Err(fault) = self.follow(&mut bell).await;
            self.report(&fault).await;
            if fault.code != CONTROLLER_STOPPED {
                tokio::time::sleep(REST_AFTER_FAILURE).await;
            }
            rung(&mut bell).await?;
        }
    }

    async fn follow(&self, bell: &mut CommitSignal) -> Result<Infallible> {
        let Self { app, address, .. } = self;
        let watch = async |changed_since| {
            if shows_tasks(address) {
                return Ok(app.ask(TaskWatch { task: address.route.task(), changed_since }).await?.revision);
            }
            if changed_since.is_none() { Ok(0) } else { pending::<Result<u64>>().await }
        };
        let mut shown = String::new();
        let mut revision = watch(None).await?;
        loop {
            let began = Instant::now();
            let content = frame::content(&pages::render(app, address).await?);
            let rest = tokio::time::sleep(began.elapsed().max(REST));
            if content != shown {
                self.send("page", &difference(&shown, &content)).await;
                shown = content;
            }
            let changed = async {
                tokio::select! {
                    biased;
                    next = watch(Some(revision)) => next,
                    rung = rung(bell), if shows_sessions(address) => rung.map(|()| revision),
                }
            };
            revision = tokio::join!(changed, rest).0?;
        }
    }
}

/// A JSON array of the new page's parts. One that the old page had is given by its number there, so a step
/// of a transcript costs what it adds, and a diff is sent once.
fn difference(old: &str, new: &str) -> String {
    let known: HashMap<_, _> = parts(old).zip(0_usize..).collect();
    let parts = parts(new).map(|part| known.get(part).map_or_else(|| part.into(), |&at| Value::from(at)));
    parts.collect::<Value>().to_string()
}

fn parts(page: &str) -> impl Iterator<Item = &str> {
    page.split_inclusive("</details>").flat_map(|part| part.split_inclusive("</section>"))
}

async fn rung(bell: &mut CommitSignal) -> Result {
    bell.next_commit().await.map_err(|error| internal(&error))
}
