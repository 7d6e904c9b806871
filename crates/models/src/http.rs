//! The HTTP clients of a process, each built at its first use.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use reqwest::redirect::{Action, Attempt, Policy};
use reqwest::{Client, Response};
use rustls::{ClientConfig, RootCertStore};
use rustls_platform_verifier::BuilderVerifierExt;
use tenon_types::Fault;
use tokio::sync::OnceCell;
use url::{Host, Url};

use crate::failure::HttpFailure;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

type AnyError = Box<dyn Error + Send + Sync>;

/// Whether the URL names this machine. Such a URL is never reached through a proxy.
pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.to_canonical().is_loopback(),
        None => false,
    }
}

/// One client for each pair of: with CA roots or not, for loopback or not.
#[derive(Default)]
pub(crate) struct Clients {
    built: [[OnceCell<Client>; 2]; 2],
    follows_moves: bool,
}

/// HTTP clients for what is not a model. They follow a 307 or 308 within one origin, which is how many
/// servers add a slash to a path. Cheap to make and to clone.
#[derive(Clone)]
pub struct HttpClients(Arc<Clients>);

impl Default for HttpClients {
    fn default() -> Self {
        Self(Clients { follows_moves: true, ..Clients::default() }.into())
    }
}

impl HttpClients {
    pub async fn client(&self, url: &Url) -> Result<Client, String> {
        self.0.get(url).await.cloned().map_err(|failure| Fault::from(failure.error).to_string())
    }
}

impl Clients {
    pub async fn get(&self, url: &Url) -> Result<&Client, HttpFailure> {
        let secure = url.scheme() == "https";
        let local = is_loopback(url);
        let follows_moves = self.follows_moves;
        let build = || async move {
            // Reading the system's roots takes milliseconds.
            if secure {
                tokio::task::spawn_blocking(move || build(true, local, follows_moves)).await?
            } else {
                build(false, local, follows_moves)
            }
        };
        let client = self.built[usize::from(secure)][usize::from(local)].get_or_try_init(build).await;
        client.map_err(|error| HttpFailure::no_client(&*error))
    }
}

fn build(with_roots: bool, local: bool, follows_moves: bool) -> Result<Client, AnyError> {
    #[expect(
        deprecated,
        reason = "ring has no post-quantum key exchange, but builds with a C compiler alone"
    )]
    let tls = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()))
        .with_safe_default_protocol_versions()?;
    let tls = if with_roots {
        tls.with_platform_verifier()?
    } else {
        tls.with_root_certificates(RootCertStore::empty())
    };
    let builder = Client::builder()
        .tls_backend_preconfigured(tls.with_no_client_auth())
        .user_agent(concat!("tenon/", env!("CARGO_PKG_VERSION")))
        .redirect(if follows_moves { Policy::custom(follow_move) } else { Policy::none() })
        .referer(false)
        .connect_timeout(CONNECT_TIMEOUT)
        .tcp_nodelay(true);
    Ok(if local { builder.no_proxy() } else { builder }.build()?)
}

fn follow_move(attempt: Attempt<'_>) -> Action {
    let is_near = attempt.previous().iter().all(|earlier| earlier.origin() == attempt.url().origin());
    match (attempt.status().as_u16(), attempt.previous().len()) {
        (307 | 308, ..5) if is_near => attempt.follow(),
        _ => attempt.stop(),
    }
}

/// Reads a body until it ends, breaks or has more than `limit` bytes.
pub(crate) async fn read_body(
    response: &mut Response,
    limit: usize,
    body: &mut Vec<u8>,
) -> reqwest::Result<()> {
    while body.len() <= limit
        && let Some(chunk) = response.chunk().await?
    {
        body.extend_from_slice(&chunk);
    }
    Ok(())
}
