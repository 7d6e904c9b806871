//! What all requests share.

use std::sync::Arc;

use jiff::Timestamp;
use maud::Markup;
use tenon_display::Syntaxes;
use tenon_ops::{Client, Operation, TaskView, TaskWatch};
use tenon_store::Store;
use tenon_tasks::TaskId;
use tenon_types::{Code, Fault, SessionId};

use crate::Result;
use crate::guard::AccessGuard;
use crate::recent::Recent;
use crate::route::Route;
use crate::transcript::Transcript;

pub struct App {
    pub guard: AccessGuard,
    pub client: Client,
    pub store: Store,
    pub syntaxes: Syntaxes,
    pub caches: Caches,
}

/// They only save work.
#[derive(Default)]
pub struct Caches {
    /// Tasks that are over, which the Controller would have to load, by the time of their last change.
    pub ended: Recent<(TaskId, Timestamp), Arc<TaskView>, 128>,
    /// Both by what was compared, which never changes.
    pub patches: Recent<String, Arc<str>, 2>,
    pub diffs: Recent<String, Markup, 24>,
    pub transcripts: Recent<SessionId, Arc<tokio::sync::Mutex<Transcript>>, 8>,
}

impl App {
    /// Opening a page starts the Controller, as a command does. Keeping it current does not.
    pub async fn start_controller(&self, route: &Route) -> Result {
        match route {
            Route::Sessions | Route::Session(_) => Ok(()),
            _ => self.client.call(&TaskWatch { task: None, changed_since: None }, None).await.map(drop),
        }
    }

    pub async fn ask<O: Operation>(&self, input: O) -> Result<O::Output> {
        self.client.call_unless_stopped(&input).await
    }

    /// For work that may highlight code, which would hold up the other pages.
    pub async fn off_thread<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Syntaxes) -> T + Send + 'static,
    ) -> Result<T> {
        let syntaxes = self.syntaxes.clone();
        tokio::task::spawn_blocking(move || work(&syntaxes)).await.map_err(|error| internal(&error))
    }
}

pub fn internal(error: &dyn std::fmt::Display) -> Fault {
    Fault::new(Code::INTERNAL_ERROR, error.to_string()).hint("Please report this.")
}
