//! Keeping from rmcp a message that would take too much memory once it is parsed, and failing its request.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, TryStreamExt};
use http::{HeaderName, HeaderValue};
use rmcp::ErrorData;
use rmcp::model::{ClientJsonRpcMessage, RequestId};
use rmcp::service::{RxJsonRpcMessage, ServiceRole, TxJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::transport::common::client_side_sse::BoxedSseResponse;
use rmcp::transport::streamable_http_client::{
    StreamableHttpClient, StreamableHttpError, StreamableHttpPostResponse, StreamableHttpResponseLimits,
};
use serde_json::{Value, json};
use tenon_types::text;
use tokio::io::{
    self, AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, DuplexStream,
};
use tokio::sync::mpsc;

use super::failure::logged;

const MESSAGE_LIMIT: usize = 16 << 20;
/// The message of the error that takes the place of such an answer.
pub(super) const TOO_LARGE: &str = "its answer is over 16 MiB or a million values";
const ENVELOPE_LIMIT: usize = 4096;

/// A message with its lists and objects emptied. Its id may come after any of them.
#[derive(Default)]
struct Envelope {
    kept: Vec<u8>,
    depth: usize,
    is_quoted: bool,
    is_escaped: bool,
}

enum Refused {
    Request(RequestId),
    /// With the error that takes its place.
    Answer(Value),
}

impl Envelope {
    fn push(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            self.is_quoted ^= byte == b'"' && !self.is_escaped;
            self.is_escaped = byte == b'\\' && !self.is_escaped;
            let before = self.depth;
            self.depth = match byte {
                b'{' | b'[' if !self.is_quoted => before.saturating_add(1),
                b'}' | b']' if !self.is_quoted => before.saturating_sub(1),
                _ => before,
            };
            if before.min(self.depth) <= 1 && self.kept.len() < ENVELOPE_LIMIT {
                self.kept.push(byte);
            }
        }
    }

    /// `None` if nobody waits for it, or it is no message.
    fn refuse(self) -> Option<Refused> {
        let mut message: Value = serde_json::from_slice(&self.kept).ok()?;
        let id: RequestId = serde_json::from_value(message.get_mut("id")?.take()).ok()?;
        let error = ErrorData::internal_error(TOO_LARGE, None);
        Some(match message.get("method") {
            Some(_) => Refused::Request(id),
            None => Refused::Answer(json!({"jsonrpc": "2.0", "id": id, "error": error})),
        })
    }
}

/// MCP with one message a line, for either side.
pub struct Lines<Role: ServiceRole, W: AsyncWrite> {
    inner: AsyncRwTransport<Role, DuplexStream, W>,
    refused: mpsc::Receiver<RequestId>,
    refusal: String,
    /// A refusal that is being written. It is kept here, since `receive` may be cancelled.
    refusing: Option<BoxFuture<'static, io::Result<()>>>,
}

impl<Role: ServiceRole, W: AsyncWrite + Send + Unpin + 'static> Lines<Role, W> {
    /// `refusal` is the error for a request of over 16 MiB or a million values.
    pub fn new(input: impl AsyncRead + Send + Unpin + 'static, output: W, refusal: String) -> Self {
        let (passed, writer) = io::duplex(64 << 10);
        let (requests, refused) = mpsc::channel(1);
        tokio::spawn(sift(BufReader::new(input), writer, requests));
        let inner = AsyncRwTransport::new(passed, output).with_max_line_length(MESSAGE_LIMIT);
        Self { inner, refused, refusal, refusing: None }
    }
}

/// A line, or as much of it as a message may have.
async fn next_part(input: &mut BufReader<impl AsyncRead + Unpin>) -> io::Result<Vec<u8>> {
    // A flood of lines must not hold up the session.
    tokio::task::coop::consume_budget().await;
    let mut part = Vec::new();
    input.take(MESSAGE_LIMIT as u64).read_until(b'\n', &mut part).await?;
    Ok(part)
}

async fn sift(
    mut input: BufReader<impl AsyncRead + Unpin>,
    mut passed: DuplexStream,
    refused: mpsc::Sender<RequestId>,
) -> io::Result<()> {
    let goes_on = |part: &[u8]| part.len() == MESSAGE_LIMIT && !part.ends_with(b"\n");
    loop {
        let mut part = next_part(&mut input).await?;
        if part.is_empty() {
            return Ok(());
        }
        if !goes_on(&part) && !text::has_too_many_values(&part) {
            // A line that cannot be parsed would leave its request waiting.
            text::mend_surrogates(&mut part);
            passed.write_all(&part).await?;
            continue;
        }
        let mut envelope = Envelope::default();
        envelope.push(&part);
        while goes_on(&part) {
            part = next_part(&mut input).await?;
            envelope.push(&part);
        }
        match envelope.refuse() {
            Some(Refused::Request(id)) => refused.send(id).await.map_err(io::Error::other)?,
            Some(Refused::Answer(error)) => passed.write_all(format!("{error}\n").as_bytes()).await?,
            None => {}
        }
    }
}

impl<Role: ServiceRole, W: AsyncWrite + Send + Unpin + 'static> Transport<Role> for Lines<Role, W> {
    type Error = io::Error;

    fn send(
        &mut self,
        message: TxJsonRpcMessage<Role>,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        self.inner.send(message)
    }

    async fn receive(&mut self) -> Option<RxJsonRpcMessage<Role>> {
        loop {
            if let Some(refusing) = &mut self.refusing {
                let written = refusing.await;
                self.refusing = None;
                written.ok()?;
            }
            let id = tokio::select! {
                biased;
                Some(id) = self.refused.recv() => id,
                message = self.inner.receive() => return message,
            };
            let error = ErrorData::invalid_request(self.refusal.clone(), None);
            self.refusing = Some(self.inner.send(TxJsonRpcMessage::<Role>::error(error, Some(id))).boxed());
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        self.refusing = None;
        self.inner.close().await
    }
}

/// The client of both HTTP transports. rmcp itself parses an answer that is not a stream, so only the bytes
/// of that are bounded.
#[derive(Clone)]
pub(super) struct BoundedHttp(pub reqwest::Client);

type Headers = HashMap<HeaderName, HeaderValue>;
type HttpResult<T> = Result<T, StreamableHttpError<reqwest::Error>>;

fn sift_events(events: BoxedSseResponse) -> BoxedSseResponse {
    let sifted = events.map_ok(|mut event| {
        if let Some(data) = event.data.take_if(|data| text::has_too_many_values(data.as_bytes())) {
            let mut envelope = Envelope::default();
            envelope.push(data.as_bytes());
            if let Some(Refused::Answer(error)) = envelope.refuse() {
                event.data = Some(error.to_string());
            }
        }
        event
    });
    sifted.boxed()
}

impl StreamableHttpClient for BoundedHttp {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        token: Option<String>,
        headers: Headers,
    ) -> HttpResult<StreamableHttpPostResponse> {
        if !super::once::may_send(&message) {
            let cause = "it answered the call by ending the session or refusing the token";
            return Err(StreamableHttpError::UnexpectedServerResponse(cause.into()));
        }
        let mut limits = StreamableHttpResponseLimits::default();
        limits.max_sse_event_size = MESSAGE_LIMIT;
        limits.max_json_response_size = MESSAGE_LIMIT;
        let posted =
            self.0.post_message_with_response_limits(uri.clone(), message, session, token, headers, limits);
        Ok(match logged("POST", &uri, posted).await? {
            StreamableHttpPostResponse::Sse(events, session) => {
                StreamableHttpPostResponse::Sse(sift_events(events), session)
            }
            other => other,
        })
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        token: Option<String>,
        headers: Headers,
    ) -> HttpResult<BoxedSseResponse> {
        let opened = self.0.get_stream_with_max_sse_event_size(
            uri.clone(),
            session,
            last_event,
            token,
            headers,
            MESSAGE_LIMIT,
        );
        logged("GET", &uri, opened).await.map(sift_events)
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        token: Option<String>,
        headers: Headers,
    ) -> HttpResult<()> {
        logged("DELETE", &uri, self.0.delete_session(uri.clone(), session, token, headers)).await
    }
}
