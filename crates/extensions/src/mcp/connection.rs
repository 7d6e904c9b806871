//! Requests to a server that has answered its handshake.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use rmcp::model::{ClientRequest, CustomRequest, ProgressToken, ServerNotification, SubscriptionFilter};
use rmcp::service::PeerRequestOptions;
use rmcp::{Peer, RoleClient, ServiceError};
use serde_json::{Value, json};
use tenon_sandbox::Companion;
use tenon_types::log::trace;
use tenon_types::{CancellationToken, Code, Fault, Object};
use tokio::sync::broadcast;
use tokio::sync::broadcast::error::RecvError;

use super::bounds::TOO_LARGE;
use super::failure::{
    self, FaultWriter, INVALID_RESPONSE, LOGIN_REQUIRED, LOST, McpFailure, REFUSED, TIMED_OUT,
};
use super::handshake::{McpService, Notifications};
use super::{list_of, once};

/// Of one list.
const MOST_PAGES: usize = 1000;
const MOST_ITEMS: usize = 50_000;
const LIST_LIMIT: usize = 32 << 20;
/// A request that reports progress may take this many times its timeout.
const MOST_EXTENSIONS: u32 = 30;
/// How often one call may be answered by a request for input.
const MOST_ROUNDS: usize = 10;
/// For a server that is only asked whether it lives, or told that a request is void.
const SHORT_PATIENCE: Duration = Duration::from_secs(2);
/// rmcp's own error for a request whose stream it could not resume.
const EXPIRED_IN_STREAM: &str = "Session expired (HTTP 404)";

pub struct Connection {
    /// The server's `protocolVersion`, `serverInfo`, `capabilities` and `instructions`.
    pub info: Value,
    pub(super) listener: Notifications,
    /// Cancelled once it should take no further request.
    pub(super) retired: CancellationToken,
    peer: Peer<RoleClient>,
    process: Option<Arc<Companion>>,
    timeout: Duration,
    fault_writer: Arc<FaultWriter>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ListKind {
    Tools,
    Resources,
    Templates,
    Prompts,
}

pub(super) fn only_reads(tool: &Value) -> bool {
    tool["annotations"]["readOnlyHint"] == true
}

fn needs_input(result: &Value) -> bool {
    result["resultType"] == "input_required"
}

fn message(method: &str, params: Value) -> ClientRequest {
    ClientRequest::CustomRequest(CustomRequest::new(method, Some(params)))
}

async fn next_progress(progress: &mut broadcast::Receiver<ProgressToken>, token: &ProgressToken) {
    loop {
        match progress.recv().await {
            Ok(other) if other != *token => {}
            Ok(_) | Err(RecvError::Lagged(_)) => return,
            Err(RecvError::Closed) => std::future::pending().await,
        }
    }
}

impl Connection {
    pub(super) fn new(
        service: &McpService,
        process: Option<Arc<Companion>>,
        timeout: Duration,
        fault_writer: Arc<FaultWriter>,
    ) -> Self {
        let peer = service.peer().clone();
        let listener = service.service().clone();
        Self {
            info: json!(peer.peer_info()),
            listener,
            retired: CancellationToken::new(),
            peer,
            process,
            timeout,
            fault_writer,
        }
    }

    pub(super) fn is_open(&self) -> bool {
        !self.retired.is_cancelled() && !self.peer.is_transport_closed()
    }

    /// Sends a request that has no effect. Secrets are masked in an error, but not in a result.
    pub async fn request(
        &self,
        method: &str,
        params: Value,
        cancel: &CancellationToken,
    ) -> Result<Value, Fault> {
        let result = self.ask(message(method, params), cancel).await?;
        if needs_input(&result) {
            return Err(self.refusal("it asks the user for input, which only a call of a tool may"));
        }
        Ok(result)
    }

    fn refusal(&self, cause: &str) -> Fault {
        self.fault_writer.tell(Fault::new(REFUSED, cause))
    }

    /// Calls a tool, given as an entry of the server's list, and gives the server the input that it asks for.
    pub async fn call(
        &self,
        tool: &Value,
        arguments: Value,
        cancel: &CancellationToken,
    ) -> Result<Value, Fault> {
        let _may_ask = self.listener.elicitor.begin_call();
        let mut params = json!({"name": tool["name"], "arguments": arguments});
        for _ in 0..MOST_ROUNDS {
            let result = self.call_once(tool, params, cancel).await?;
            if !needs_input(&result) {
                return Ok(result);
            }
            params = json!({"name": tool["name"], "arguments": arguments});
            if let Some(state) = result.get("requestState") {
                params["requestState"] = state.clone();
            }
            if let Some(requests) = result["inputRequests"].as_object() {
                let cancelled = Fault::new(
                    Code::TOOL_CANCELLED,
                    "The call was cancelled while its server waited for input",
                );
                params["inputResponses"] =
                    cancel.run_until_cancelled(self.inputs(requests)).await.ok_or(cancelled)??;
            }
        }
        Err(self.refusal(&format!("it still asks for input after {MOST_ROUNDS} rounds")))
    }

    async fn inputs(&self, requests: &Object) -> Result<Value, Fault> {
        if requests.values().any(|request| request["method"] != "elicitation/create") {
            return Err(self.refusal("it asks for sampling or roots, which Tenon does not offer"));
        }
        let mut responses = Object::new();
        for (key, request) in requests {
            responses.insert(key.clone(), self.listener.elicitor.answer(&request["params"]).await);
        }
        Ok(responses.into())
    }

    /// Only a call that is marked read-only may be sent twice.
    async fn call_once(
        &self,
        tool: &Value,
        params: Value,
        cancel: &CancellationToken,
    ) -> Result<Value, Fault> {
        let mut call = message("tools/call", params);
        if only_reads(tool) {
            return self.ask(call, cancel).await;
        }
        if self.process.is_none() {
            // A session or a token that has expired is renewed for this, and the call does not meet it.
            let _ = self.ping(cancel).await;
        }
        once::mark(&mut call);
        self.ask(call, cancel).await.map_err(|fault| {
            let code = match fault.code {
                code if code == Code::TOOL_CANCELLED => code,
                ref code if [LOST, TIMED_OUT, INVALID_RESPONSE].contains(code) => Code::UNKNOWN_OUTCOME,
                _ => return fault,
            };
            Fault::new(code, fault.message)
                .hint("The call may or may not have taken effect. Find out before you repeat it.")
        })
    }

    async fn ping(&self, cancel: &CancellationToken) -> Result<Value, ServiceError> {
        self.exchange(message("ping", json!({})), SHORT_PATIENCE.min(self.timeout), cancel).await
    }

    async fn ask(&self, request: ClientRequest, cancel: &CancellationToken) -> Result<Value, Fault> {
        let method = request.method().to_owned();
        match self.exchange(request, self.timeout, cancel).await {
            Ok(result)
                if !result.is_object()
                    || result.get("content").is_some_and(|it| !it.is_array() && !it.is_null()) =>
            {
                Err(self
                    .fault_writer
                    .tell(Fault::new(INVALID_RESPONSE, format!("its answer to {method} is malformed"))))
            }
            Ok(result) => Ok(result),
            Err(error) => Err(self.explain(error).await),
        }
    }

    async fn exchange(
        &self,
        request: ClientRequest,
        timeout: Duration,
        cancel: &CancellationToken,
    ) -> Result<Value, ServiceError> {
        trace!("Sending to {}: {}", self.fault_writer.name, json!(request));
        let progress = self.listener.progress.subscribe();
        let options = PeerRequestOptions::no_options();
        let cancelled = || ServiceError::Cancelled { reason: None };
        let sent = cancel.run_until_cancelled(self.peer.send_cancellable_request(request, options)).await;
        let handle = sent.ok_or_else(cancelled)??;
        let id = handle.id.clone();
        let overdue = self.overdue(handle.progress_token.clone(), progress, timeout);
        let (error, reason) = tokio::select! {
            biased;
            answer = handle.await_response() => {
                let answer = json!(answer?);
                trace!("Received from {}: {answer}", self.fault_writer.name);
                return Ok(answer);
            }
            () = cancel.cancelled() => (cancelled(), "cancelled by the user"),
            timeout = overdue => (ServiceError::Timeout { timeout }, "request timeout"),
        };
        if let Ok(notice) = serde_json::from_value(json!({"requestId": id, "reason": reason})) {
            let _ =
                tokio::time::timeout(SHORT_PATIENCE.min(timeout), self.peer.notify_cancelled(notice)).await;
        }
        Err(error)
    }

    /// Waits until a request has run out of time, and gives the limit. Its progress extends that, and it starts
    /// anew once the user has answered a form, which rmcp's own timer cannot do.
    async fn overdue(
        &self,
        token: ProgressToken,
        mut progress: broadcast::Receiver<ProgressToken>,
        timeout: Duration,
    ) -> Duration {
        let longest = timeout.saturating_mul(MOST_EXTENSIONS);
        let mut forms = self.listener.elicitor.forms();
        loop {
            let _ = forms.wait_for(|open| *open == 0).await;
            let silence = async {
                while tokio::time::timeout(timeout, next_progress(&mut progress, &token)).await.is_ok() {}
            };
            tokio::select! {
                biased;
                Ok(()) = forms.changed() => {}
                ended = tokio::time::timeout(longest, silence) => return if ended.is_ok() { timeout } else { longest },
            }
        }
    }

    async fn explain(&self, error: ServiceError) -> Fault {
        self.fault_writer.tell(match error {
            ServiceError::McpError(error) if error.message == TOO_LARGE => {
                Fault::new(INVALID_RESPONSE, TOO_LARGE).hint("Ask for a smaller part.")
            }
            ServiceError::McpError(error) if error.message == EXPIRED_IN_STREAM => {
                Fault::new(LOST, "it ended the session before it answered")
            }
            ServiceError::McpError(error) => {
                Fault::new(REFUSED, format!("{} ({})", error.message, error.code.0))
            }
            ServiceError::Cancelled { .. } => Fault::new(Code::TOOL_CANCELLED, "the request was cancelled"),
            ServiceError::Timeout { timeout } => {
                let answer = self.ping(&CancellationToken::new()).await;
                if !matches!(answer, Ok(_) | Err(ServiceError::McpError(_))) {
                    self.retired.cancel();
                }
                Fault::new(TIMED_OUT, format!("it did not answer in {} ms", timeout.as_millis()))
                    .hint("If it needs longer, raise its `timeoutMs`.")
            }
            ServiceError::TransportSend(error) if self.process.is_none() => {
                let McpFailure { fault, was_refused, .. } = McpFailure::of_transport(&*error.error);
                if !was_refused {
                    self.retired.cancel();
                }
                if fault.code == LOGIN_REQUIRED { fault } else { Fault { code: LOST, ..fault } }
            }
            ServiceError::TransportSend(_) | ServiceError::TransportClosed => {
                self.retired.cancel();
                let mut failure =
                    McpFailure::new(failure::McpPhase::Connect, "the connection ended before it answered");
                if let Some(process) = &self.process {
                    process.end(SHORT_PATIENCE).await;
                    failure.fault.message = process.exit().unwrap_or(failure.fault.message);
                    failure.stderr = self.fault_writer.mask(&process.last_words());
                }
                Fault { code: LOST, ..failure.into() }
            }
            other => Fault::new(INVALID_RESPONSE, other.to_string()),
        })
    }

    /// All pages. A server that does not offer the kind has none of it.
    pub async fn list(&self, listing: ListKind, cancel: &CancellationToken) -> Result<Vec<Value>, Fault> {
        let (capability, method, field) = match listing {
            ListKind::Tools => ("tools", "tools/list", "tools"),
            ListKind::Resources => ("resources", "resources/list", "resources"),
            ListKind::Templates => ("resources", "resources/templates/list", "resourceTemplates"),
            ListKind::Prompts => ("prompts", "prompts/list", "prompts"),
        };
        let mut items = Vec::new();
        let mut cursors = HashSet::new();
        let mut params = json!({});
        let mut bytes = 0;
        let wrong = |cause: &str| {
            self.fault_writer.tell(Fault::new(INVALID_RESPONSE, format!("its {method} {cause}")))
        };
        if self.info["capabilities"][capability].is_null() {
            return Ok(items);
        }
        loop {
            let page = match self.exchange(message(method, params), self.timeout, cancel).await {
                Ok(page) if page[field].is_array() => page,
                Ok(_) => return Err(wrong("gives no list")),
                Err(ServiceError::McpError(error)) if error.code.0 == -32601 => return Ok(items),
                Err(error) => return Err(self.explain(error).await),
            };
            bytes += page.to_string().len();
            if bytes > LIST_LIMIT || items.len() + list_of(&page[field]).len() > MOST_ITEMS {
                return Err(wrong(&format!("has over {MOST_ITEMS} entries, or {} MiB", LIST_LIMIT >> 20)));
            }
            items.extend_from_slice(list_of(&page[field]));
            let Some(cursor) = page["nextCursor"].as_str().filter(|it| !it.is_empty()) else {
                return Ok(items);
            };
            if !cursors.insert(cursor.to_owned()) || cursors.len() >= MOST_PAGES {
                return Err(wrong("does not come to an end"));
            }
            params = json!({"cursor": cursor});
        }
    }

    /// Gives the URI of each resource that changes from now on.
    pub async fn subscribe(
        &self,
        uris: &[String],
        cancel: &CancellationToken,
    ) -> Result<broadcast::Receiver<String>, Fault> {
        if self.info["capabilities"]["resources"]["subscribe"] != true {
            return Err(self.fault_writer.tell(Fault::new(REFUSED, "it offers no subscriptions")));
        }
        let updates = self.listener.updates.subscribe();
        if !self.listen(json!({"resourceSubscriptions": uris})).await? {
            for uri in uris {
                self.request("resources/subscribe", json!({"uri": uri}), cancel).await?;
            }
        }
        Ok(updates)
    }

    /// Asks for notifications, and says whether the server's edition is one in which that is done so.
    pub(super) async fn listen(&self, filter: Value) -> Result<bool, Fault> {
        if self.peer.peer_info().is_none_or(|info| info.protocol_version.has_initialize()) {
            return Ok(false);
        }
        let filter: SubscriptionFilter = serde_json::from_value(filter).unwrap_or_default();
        let asked = tokio::time::timeout(self.timeout, self.peer.listen(filter)).await;
        let mut subscription = match asked.unwrap_or(Err(ServiceError::Timeout { timeout: self.timeout })) {
            Ok(subscription) => subscription,
            Err(error) => return Err(self.explain(error).await),
        };
        let Notifications { tools_changed, updates, .. } = self.listener.clone();
        tokio::spawn(async move {
            while let Ok(Some(notification)) = subscription.next().await {
                match notification {
                    ServerNotification::ResourceUpdatedNotification(it) => drop(updates.send(it.params.uri)),
                    _ => tools_changed.notify_one(),
                }
            }
        });
        Ok(true)
    }

    /// Waits for its end, and says so.
    pub async fn ended(&self) -> Fault {
        self.retired.cancelled().await;
        self.explain(ServiceError::TransportClosed).await
    }
}
