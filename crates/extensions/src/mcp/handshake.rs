//! Reaching a server over its transport, in the edition of the protocol that it speaks.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use rmcp::model::{
    ClientCapabilities, ClientConfig, ElicitRequestParams, ElicitResult, ElicitationAction,
    ElicitationCapability, FormElicitationCapability, Implementation, ProgressNotificationParam,
    ProgressToken, ProtocolVersion, ResourceUpdatedNotificationParam,
};
use rmcp::service::{
    ClientInitializeError, ClientLifecycleMode, NotificationContext, RequestContext, RunningService,
    serve_client_with_lifecycle,
};
use rmcp::transport::common::client_side_sse::ExponentialBackoff;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::transport::{StreamableHttpClientTransport, Transport};
use rmcp::{ClientHandler, ErrorData, RoleClient};
use serde_json::json;
use tenon_sandbox::Companion;
use tokio::sync::{Notify, broadcast};

use super::elicitation::Elicitor;
use super::failure::{McpFailure, McpPhase};
use super::sse::Sse;
use super::target::{ServerEnvironment, ServerTarget};
use super::{Kind, Lines, lock, oauth};

pub(super) type McpService = RunningService<RoleClient, Notifications>;

/// Takes what a server sends unasked. Tenon offers it no sampling or roots, and forms only where it has a user.
#[derive(Clone)]
pub(super) struct Notifications {
    pub tools_changed: Arc<Notify>,
    /// The URIs of resources that have changed.
    pub updates: broadcast::Sender<String>,
    /// The tokens of requests that have made progress.
    pub progress: broadcast::Sender<ProgressToken>,
    pub elicitor: Arc<Elicitor>,
}

impl ClientHandler for Notifications {
    fn get_info(&self) -> ClientConfig {
        let mut capabilities = ClientCapabilities::default();
        let forms = ElicitationCapability::new().with_form(FormElicitationCapability::new());
        capabilities.elicitation = self.elicitor.has_user().then_some(forms);
        ClientConfig::new(capabilities, Implementation::new("tenon", env!("CARGO_PKG_VERSION")))
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE)
    }

    async fn create_elicitation(
        &self,
        request: ElicitRequestParams,
        context: RequestContext<RoleClient>,
    ) -> Result<ElicitResult, ErrorData> {
        let answer = context.ct.run_until_cancelled(self.elicitor.answer(&json!(request))).await;
        let answer = answer.and_then(|answer| serde_json::from_value(answer).ok());
        Ok(answer.unwrap_or_else(|| ElicitResult::new(ElicitationAction::Cancel)))
    }

    async fn on_progress(&self, progress: ProgressNotificationParam, _: NotificationContext<RoleClient>) {
        let _ = self.progress.send(progress.progress_token);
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
    elicitor: &Arc<Elicitor>,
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
    let failure = match attempt(first, plan, around, slot, elicitor).await {
        Err(failure) if failure.was_refused => failure,
        outcome => return outcome,
    };
    for way in others {
        match attempt(*way, plan, around, slot, elicitor).await {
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
    elicitor: &Arc<Elicitor>,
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
            return greet(way, elicitor, Lines::new(output, input, "The request is too large".into())).await;
        }
    };
    let client = oauth::client(remote, around).await?;
    if way == HandshakeKind::Sse {
        return greet(
            way,
            elicitor,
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
    greet(way, elicitor, StreamableHttpClientTransport::with_client(client, config)).await
}

async fn greet(
    way: HandshakeKind,
    elicitor: &Arc<Elicitor>,
    transport: impl Transport<RoleClient> + 'static,
) -> Result<McpService, McpFailure> {
    let lifecycle = match way {
        HandshakeKind::Discover => {
            ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::LATEST] }
        }
        HandshakeKind::Initialize | HandshakeKind::Sse => ClientLifecycleMode::Initialize,
    };
    let listener = Notifications {
        tools_changed: Arc::default(),
        updates: broadcast::Sender::new(256),
        progress: broadcast::Sender::new(256),
        elicitor: Arc::clone(elicitor),
    };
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
