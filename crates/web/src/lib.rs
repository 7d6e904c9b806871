//! The web UI: a front on the table of operations, and on stored sessions.
//!
//! `guard` admits a request, and `route` reads its address. `pages` ask and render, with the parts in
//! `show`. `live` renders a page again whenever its sources change, and `action` makes a form an operation.

mod action;
mod app;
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
use tenon_ops::Client;
use tenon_store::Store;
use tenon_types::{Code, Fault};
use tokio::net::TcpListener;

use crate::app::App;
use crate::guard::AccessGuard;

type Result<T = ()> = std::result::Result<T, Fault>;

pub struct WebServer {
    listener: TcpListener,
    port: u16,
    app: Arc<App>,
}

impl WebServer {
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
        let app = App {
            guard: AccessGuard::new(),
            client,
            store,
            syntaxes: Default::default(),
            caches: Default::default(),
        };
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
