//! The web UI: a front on the table of operations, and on stored sessions.
//!
//! `guard` admits a request, and `route` reads its address. `pages` ask and render, with the parts in
//! `show`. `live` renders a page again whenever its sources change, and `action` makes a form an operation.

mod action;
mod guard;
mod live;
mod pages;
mod patch;
mod recent;
mod respond;
mod route;
mod show;
mod transcript;

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;

use axum::handler::Handler;
use axum::serve::ListenerExt;
use jiff::Timestamp;
use maud::Markup;
use tenon_display::Syntaxes;
use tenon_ops::{Client, Operation, TaskView, TaskWatch};
use tenon_store::Store;
use tenon_tasks::TaskId;
use tenon_types::{Code, Fault, SessionId};
use tokio::net::TcpListener;

use crate::guard::Guard;
use crate::recent::Recent;
use crate::route::Route;
use crate::transcript::Transcript;

type Result<T = ()> = std::result::Result<T, Fault>;

pub struct Server {
    listener: TcpListener,
    port: u16,
    app: Arc<App>,
}

/// What all requests share. What it remembers only saves work.
struct App {
    guard: Guard,
    client: Client,
    store: Store,
    syntaxes: Syntaxes,
    /// Tasks that are over, which the Controller would have to load, by the time of their last change.
    ended: Recent<(TaskId, Timestamp), Arc<TaskView>, 128>,
    /// Both by what was compared, which never changes.
    patches: Recent<String, Arc<str>, 2>,
    diffs: Recent<String, Markup, 24>,
    transcripts: Recent<SessionId, Arc<tokio::sync::Mutex<Transcript>>, 8>,
}

impl Server {
    /// Listens on loopback. Port 0 is a free one.
    pub async fn bind(client: Client, port: u16) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
        let bound = listener.and_then(|listener| Ok((listener.local_addr()?.port(), listener)));
        let (port, listener) = bound.map_err(|error| {
            let message = format!("Port {port} cannot be used: {error}");
            Fault::new(Code::new("port_unavailable"), message)
                .hint("Give another --port; 0 takes a free one.")
        })?;
        let store = Store::open(&client.state_dir).await?;
        let (syntaxes, ended, patches, diffs, transcripts) = Default::default();
        let app = App { guard: Guard::new(), client, store, syntaxes, ended, patches, diffs, transcripts };
        Ok(Self { listener, port, app: Arc::new(app) })
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// It holds the token.
    pub fn url(&self) -> String {
        format!("http://{}:{}{}", Ipv4Addr::LOCALHOST, self.port, self.app.guard.entrance())
    }

    pub async fn serve(self) -> io::Result<()> {
        let listener = self.listener.tap_io(|stream| drop(stream.set_nodelay(true)));
        axum::serve(listener, respond::respond.with_state(self.app).into_make_service()).await
    }
}

impl App {
    /// Opening a page starts the Controller, as a command does. Keeping it current does not.
    async fn wake(&self, route: &Route) -> Result {
        match route {
            Route::Sessions | Route::Session(_) => Ok(()),
            _ => self.client.call(&TaskWatch { task: None, changed_since: None }, None).await.map(drop),
        }
    }

    async fn ask<O: Operation>(&self, input: O) -> Result<O::Output> {
        self.client.call_unless_stopped(&input).await
    }

    /// For work that may highlight code, which would hold up the other pages.
    async fn aside<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Syntaxes) -> T + Send + 'static,
    ) -> Result<T> {
        let syntaxes = self.syntaxes.clone();
        tokio::task::spawn_blocking(move || work(&syntaxes)).await.map_err(|error| internal(&error))
    }
}

fn internal(error: &dyn std::fmt::Display) -> Fault {
    Fault::new(Code::new("internal_error"), error.to_string()).hint("Please report this.")
}
