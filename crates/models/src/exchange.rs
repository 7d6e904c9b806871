//! One attempt: a request goes out, and its answer is read against the clock.

use std::time::Duration;

use bytes::Bytes;
use reqwest::{Method, Response};
use tenon_types::log::{debug, trace};
use tokio::time::{Instant, timeout, timeout_at};

use crate::api::{Activity, OnText, RawReply};
use crate::endpoint::shown;
use crate::failure::HttpFailure;
use crate::http::read_body;
use crate::reader::ReplyReader;
use crate::{Endpoint, Providers};

const ERROR_BODY_LIMIT: usize = 64 << 10;
const ERROR_BODY_WAIT: Duration = Duration::from_secs(2);
/// How long the usage may lag behind a reply that is whole.
const USAGE_WAIT: Duration = Duration::from_secs(3);
/// How long the body's end may lag behind the last event, for the connection to be used again.
const DRAIN_WAIT: Duration = Duration::from_millis(50);

/// Sends a request to the endpoint with its headers, and gives a successful answer.
pub(crate) async fn send(
    method: Method,
    providers: &Providers,
    endpoint: &Endpoint,
    body: Option<Bytes>,
) -> Result<Response, HttpFailure> {
    let client = providers.clients.get(&endpoint.url).await?;
    let started = Instant::now();
    body.iter().for_each(|body| trace!("Sending {}", String::from_utf8_lossy(body)));
    let mut request = reqwest::Request::new(method.clone(), endpoint.url.clone());
    *request.headers_mut() = endpoint.request_headers()?;
    *request.body_mut() = body.map(Into::into);
    let mut response =
        client.execute(request).await.map_err(|error| HttpFailure::transport(endpoint, error))?;
    debug!("{method} {}: {} after {:.0?}", shown(&endpoint.url), response.status(), started.elapsed());
    if response.status().is_success() {
        return Ok(response);
    }
    let mut body = Vec::new();
    // The status is the news, whatever becomes of the body.
    let _ = timeout(ERROR_BODY_WAIT, read_body(&mut response, ERROR_BODY_LIMIT, &mut body)).await;
    Err(HttpFailure::refusal(endpoint, response.status().as_u16(), response.headers(), &body))
}

/// How long an answer may show no progress. Keep-alives are none.
#[derive(Clone, Copy)]
pub(crate) struct Deadlines {
    pub started: Instant,
    /// From `started` to the first output or thought.
    pub opening: Option<Duration>,
    /// Between two pieces of output.
    pub stall: Duration,
}

/// Reads an answer to its end.
pub(crate) async fn receive(
    endpoint: &Endpoint,
    mut response: Response,
    mut reader: ReplyReader<'_>,
    Deadlines { started, opening, stall }: Deadlines,
    on_text: &mut OnText<'_>,
) -> Result<RawReply, HttpFailure> {
    let mut due = opening.and_then(|wait| started.checked_add(wait));
    let mut finished = false;
    let mut allowed = opening.unwrap_or(stall);
    loop {
        let chunk = match due {
            // A timeout alone would never fire while keep-alives pour in.
            Some(due) if Instant::now() >= due => None,
            Some(due) => timeout_at(due, response.chunk()).await.ok(),
            None => Some(response.chunk().await),
        };
        let chunk = match chunk {
            Some(chunk) => chunk.map_err(|error| HttpFailure::transport(endpoint, error))?,
            None if finished => None,
            None => return Err(HttpFailure::stalled(allowed)),
        };
        let Some(chunk) = chunk else { break };
        match reader.push(&chunk, on_text)? {
            Activity::Idle => {}
            Activity::Thinking => due = None,
            Activity::Output(_) => {
                due = Instant::now().checked_add(stall);
                allowed = stall;
                finished = false;
            }
            Activity::Finished if finished => {}
            Activity::Finished => {
                due = Some(Instant::now() + USAGE_WAIT.min(stall));
                finished = true;
            }
            Activity::End => {
                let _ =
                    timeout(DRAIN_WAIT, read_body(&mut response, ERROR_BODY_LIMIT, &mut Vec::new())).await;
                break;
            }
        }
    }
    reader.finish(on_text)
}
