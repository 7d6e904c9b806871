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

use super::failure::{McpFailure, McpPhase};
use super::sse::Sse;
use super::target::{ServerEnvironment, ServerTarget};
use super::{Kind, Lines, lock, oauth};

pub(super) type McpService = RunningService<RoleClient, Notifications>;

/// Takes what a server sends unasked. Tenon offers it no sampling, roots or elicitation.
#[derive(Clone)]
pub(super) struct Notifications {
    pub tools_changed: Arc<Notify>,
    /// The URIs of resources that have changed.
    pub updates: broadcast::Sender<String>,
}

impl ClientHandler for Notifications {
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
    plan: &ServerTarget,
    around: &ServerEnvironment,
    slot: &Mutex<Option<Arc<Companion>>>,
) -> Result<McpService, McpFailure> {
    let (first, others): (_, &[HandshakeKind]) = match plan {
        ServerTarget::Remote(remote) if remote.kind == Some(Kind::Sse) => (HandshakeKind::Sse, &[]),
        ServerTarget::Remote(remote) if remote.kind.is_none() => {
            (HandshakeKind::Initialize, &[HandshakeKind::Discover, HandshakeKind::Sse])
        }
        ServerTarget::Remote(_) | ServerTarget::Process(_) => {
            (HandshakeKind::Initialize, &[HandshakeKind::Discover])
        }
    };
    let failure = match attempt(first, plan, around, slot).await {
        Err(failure) if failure.was_refused => failure,
        outcome => return outcome,
    };
    for way in others {
        match attempt(*way, plan, around, slot).await {
            Err(later) if later.phase != McpPhase::Authorization => {}
            outcome => return outcome,
        }
    }
    Err(failure)
}

async fn attempt(
    way: HandshakeKind,
    plan: &ServerTarget,
    around: &ServerEnvironment,
    slot: &Mutex<Option<Arc<Companion>>>,
) -> Result<McpService, McpFailure> {
    let remote = match plan {
        ServerTarget::Remote(remote) => remote,
        ServerTarget::Process(command) => {
            let earlier = lock(slot).clone();
            if let Some(process) = earlier {
                process.end(Duration::ZERO).await;
            }
            let started = super::process::start(command, around).await;
            let (process, output, input) =
                started.map_err(|error| McpFailure::new(McpPhase::Spawn, error.to_string()))?;
            *lock(slot) = Some(process.into());
            return greet(way, Lines::new(output, input, "The request is too large".into())).await;
        }
    };
    let client = oauth::client(remote, around).await?;
    if way == HandshakeKind::Sse {
        return greet(
            way,
            Sse::connect(client, remote).await.map_err(|error| McpFailure::of_transport(&error))?,
        )
        .await;
    }
    let mut backoff = ExponentialBackoff::default();
    backoff.max_times = Some(4);
    backoff.base_duration = Duration::from_millis(250);
    let mut config = StreamableHttpClientTransportConfig::with_uri(remote.url.as_str())
        .custom_headers(remote.headers.clone());
    config.retry_config = Arc::new(backoff);
    greet(way, StreamableHttpClientTransport::with_client(client, config)).await
}

async fn greet(
    way: HandshakeKind,
    transport: impl Transport<RoleClient> + 'static,
) -> Result<McpService, McpFailure> {
    let lifecycle = match way {
        HandshakeKind::Discover => {
            ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::LATEST] }
        }
        HandshakeKind::Initialize | HandshakeKind::Sse => ClientLifecycleMode::Initialize,
    };
    let listener = Notifications { tools_changed: Arc::default(), updates: broadcast::Sender::new(256) };
    serve_client_with_lifecycle(listener, transport, lifecycle).await.map_err(|error| match error {
        ClientInitializeError::TransportError { error, .. } => McpFailure::of_transport(&*error.error),
        ClientInitializeError::ConnectionClosed(_) => {
            McpFailure::new(McpPhase::Initialize, "it ended before it answered")
        }
        ClientInitializeError::JsonRpcError(error) => {
            McpFailure { was_refused: true, ..McpFailure::new(McpPhase::Initialize, error.message) }
        }
        other => McpFailure::new(McpPhase::Initialize, other.to_string()),
    })
}
