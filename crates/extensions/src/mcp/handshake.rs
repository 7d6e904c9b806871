//! Reaching a server over its transport, in the edition of the protocol that it speaks.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use rmcp::model::{
    ClientCapabilities, ClientConfig, Implementation, ProtocolVersion, ResourceUpdatedNotificationParam,
};
use rmcp::service::{
    ClientInitializeError, ClientLifecycleMode, NotificationContext, RunningService,
    serve_client_with_lifecycle,
};
use rmcp::transport::common::client_side_sse::ExponentialBackoff;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::transport::{StreamableHttpClientTransport, Transport};
use rmcp::{ClientHandler, RoleClient};
use tenon_sandbox::Companion;
use tokio::sync::{Notify, broadcast};

use super::failure::{Failure, Phase};
use super::sse::Sse;
use super::target::{ServerEnvironment, Target};
use super::{Kind, Lines, lock, oauth};

pub(super) type Service = RunningService<RoleClient, Listener>;

/// Takes what a server sends unasked. Tenon offers it no sampling, roots or elicitation.
#[derive(Clone)]
pub(super) struct Listener {
    pub tools_changed: Arc<Notify>,
    /// The URIs of resources that have changed.
    pub updates: broadcast::Sender<String>,
}

impl ClientHandler for Listener {
    fn get_info(&self) -> ClientConfig {
        ClientConfig::new(
            ClientCapabilities::default(),
            Implementation::new("tenon", env!("CARGO_PKG_VERSION")),
        )
        .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE)
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.tools_changed.notify_one();
    }

    async fn on_resource_updated(
        &self,
        update: ResourceUpdatedNotificationParam,
        _: NotificationContext<RoleClient>,
    ) {
        let _ = self.updates.send(update.uri);
    }
}

#[derive(Clone, Copy, PartialEq)]
enum HandshakeKind {
    Initialize,
    /// The edition of 2026, which has no `initialize`.
    Discover,
    Sse,
}

/// Nearly every server answers `initialize`, while some die of a request that they do not know. So another
/// way is tried only after a refusal, and the first failure is the one reported. A process is put in `slot`.
pub(super) async fn open(
    plan: &Target,
    around: &ServerEnvironment,
    slot: &Mutex<Option<Arc<Companion>>>,
) -> Result<Service, Failure> {
    let (first, others): (_, &[HandshakeKind]) = match plan {
        Target::Remote(remote) if remote.kind == Some(Kind::Sse) => (HandshakeKind::Sse, &[]),
        Target::Remote(remote) if remote.kind.is_none() => {
            (HandshakeKind::Initialize, &[HandshakeKind::Discover, HandshakeKind::Sse])
        }
        Target::Remote(_) | Target::Process(_) => (HandshakeKind::Initialize, &[HandshakeKind::Discover]),
    };
    let failure = match attempt(first, plan, around, slot).await {
        Err(failure) if failure.was_refused => failure,
        outcome => return outcome,
    };
    for way in others {
        match attempt(*way, plan, around, slot).await {
            Err(later) if later.phase != Phase::Authorization => {}
            outcome => return outcome,
        }
    }
    Err(failure)
}

async fn attempt(
    way: HandshakeKind,
    plan: &Target,
    around: &ServerEnvironment,
    slot: &Mutex<Option<Arc<Companion>>>,
) -> Result<Service, Failure> {
    let remote = match plan {
        Target::Remote(remote) => remote,
        Target::Process(launch) => {
            let earlier = lock(slot).clone();
            if let Some(process) = earlier {
                process.end(Duration::ZERO).await;
            }
            let started = super::process::start(launch, around).await;
            let (process, output, input) =
                started.map_err(|error| Failure::new(Phase::Spawn, error.to_string()))?;
            *lock(slot) = Some(process.into());
            return greet(way, Lines::new(output, input, "The request is too large".into())).await;
        }
    };
    let client = oauth::client(remote, around).await?;
    if way == HandshakeKind::Sse {
        return greet(
            way,
            Sse::connect(client, remote).await.map_err(|error| Failure::of_transport(&error))?,
        )
        .await;
    }
    let mut backoff = ExponentialBackoff::default();
    (backoff.max_times, backoff.base_duration) = (Some(4), Duration::from_millis(250));
    let mut config = StreamableHttpClientTransportConfig::with_uri(remote.url.as_str())
        .custom_headers(remote.headers.clone());
    config.retry_config = Arc::new(backoff);
    greet(way, StreamableHttpClientTransport::with_client(client, config)).await
}

async fn greet(
    way: HandshakeKind,
    transport: impl Transport<RoleClient> + 'static,
) -> Result<Service, Failure> {
    let lifecycle = match way {
        HandshakeKind::Discover => {
            ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::LATEST] }
        }
        HandshakeKind::Initialize | HandshakeKind::Sse => ClientLifecycleMode::Initialize,
    };
    let listener = Listener { tools_changed: Arc::default(), updates: broadcast::Sender::new(256) };
    serve_client_with_lifecycle(listener, transport, lifecycle).await.map_err(|error| match error {
        ClientInitializeError::TransportError { error, .. } => Failure::of_transport(&*error.error),
        ClientInitializeError::ConnectionClosed(_) => {
            Failure::new(Phase::Initialize, "it ended before it answered")
        }
        ClientInitializeError::JsonRpcError(error) => {
            Failure { was_refused: true, ..Failure::new(Phase::Initialize, error.message) }
        }
        other => Failure::new(Phase::Initialize, other.to_string()),
    })
}
