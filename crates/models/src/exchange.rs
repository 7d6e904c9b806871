//! One attempt: a request goes out, and its answer is read against the clock.

use std::time::Duration;

use bytes::Bytes;
use reqwest::{Method, Response};
use tenon_types::log::{Level, debug, log_enabled, trace};
use tokio::time::{Instant, timeout, timeout_at};
use url::{Position, Url};

use crate::api::{Beat, Draft};
use crate::failure::Failure;
use crate::http::read_body;
use crate::reader::{OnText, Reader};
use crate::{Endpoint, Providers};

const ERROR_BODY_LIMIT: usize = 64 << 10;
const MOST_TRACED: usize = 4 << 20;
const ERROR_BODY_WAIT: Duration = Duration::from_secs(2);
/// How long the usage may lag behind a reply that is whole.
const USAGE_WAIT: Duration = Duration::from_secs(3);
/// How long the body's end may lag behind the last event, for the connection to be used again.
const DRAIN_WAIT: Duration = Duration::from_millis(50);

/// Sends a request with the endpoint's headers, a POST if it has a body, and gives a successful answer.
pub(crate) async fn send(
    providers: &Providers,
    endpoint: &Endpoint,
    url: Url,
    body: Option<Bytes>,
) -> Result<Response, Failure> {
    send_as(if body.is_some() { Method::POST } else { Method::GET }, providers, endpoint, url, body).await
}

pub(crate) async fn send_as(
    method: Method,
    providers: &Providers,
    endpoint: &Endpoint,
    url: Url,
    body: Option<Bytes>,
) -> Result<Response, Failure> {
    let client = providers.clients.get(&url).await?;
    let started = Instant::now();
    // A query may hold a key.
    let name = log_enabled!(Level::Debug).then(|| format!("{method} {}", &url[..Position::AfterPath]));
    body.iter().for_each(|body| trace!("Sending {}", String::from_utf8_lossy(body)));
    let mut request = reqwest::Request::new(method, url);
    *request.headers_mut() = endpoint.request_headers()?;
    *request.body_mut() = body.map(Into::into);
    let mut response = client.execute(request).await.map_err(|error| Failure::transport(endpoint, error))?;
    debug!("{}: {} after {:.0?}", name.unwrap_or_default(), response.status(), started.elapsed());
    if response.status().is_success() {
        return Ok(response);
    }
    let mut body = Vec::new();
    // The status is the news, whatever becomes of the body.
    let _ = timeout(ERROR_BODY_WAIT, read_body(&mut response, ERROR_BODY_LIMIT, &mut body)).await;
    trace!("Received {}", String::from_utf8_lossy(&body));
    Err(Failure::refusal(endpoint, response.status().as_u16(), response.headers(), &body))
}

/// How long an answer may show no progress. Keep-alives are none.
#[derive(Clone, Copy)]
pub(crate) struct Patience {
    pub started: Instant,
    /// From `started` to the first output or thought.
    pub opening: Option<Duration>,
    /// Between two pieces of output.
    pub stall: Duration,
}

/// An answer's body, which is logged whole, however it ends, so that no secret is split.
#[derive(Default)]
struct Traced(Vec<u8>);

impl Traced {
    fn add(&mut self, chunk: &[u8]) {
        if log_enabled!(Level::Trace) && self.0.len() < MOST_TRACED {
            self.0.extend_from_slice(chunk);
        }
    }
}

impl Drop for Traced {
    fn drop(&mut self) {
        trace!("Received {}", String::from_utf8_lossy(&self.0));
    }
}

/// Reads an answer to its end.
pub(crate) async fn receive(
    endpoint: &Endpoint,
    mut response: Response,
    mut reader: Reader<'_>,
    Patience { started, opening, stall }: Patience,
    on_text: &mut OnText<'_>,
) -> Result<Draft, Failure> {
    let (mut due, mut finished) = (opening.and_then(|wait| started.checked_add(wait)), false);
    let (mut allowed, mut traced) = (opening.unwrap_or(stall), Traced::default());
    loop {
        let chunk = match due {
            // A timeout alone would never fire while keep-alives pour in.
            Some(due) if Instant::now() >= due => None,
            Some(due) => timeout_at(due, response.chunk()).await.ok(),
            None => Some(response.chunk().await),
        };
        let chunk = match chunk {
            Some(chunk) => chunk.map_err(|error| Failure::transport(endpoint, error))?,
            None if finished => None,
            None => return Err(Failure::stalled(allowed)),
        };
        let Some(chunk) = chunk else { break };
        traced.add(&chunk);
        match reader.push(&chunk, on_text)? {
            Beat::Idle => {}
            Beat::Thinking => due = None,
            Beat::Output(_) => (due, allowed, finished) = (Instant::now().checked_add(stall), stall, false),
            Beat::Finished if finished => {}
            Beat::Finished => (due, finished) = (Some(Instant::now() + USAGE_WAIT.min(stall)), true),
            Beat::End => {
                let _ =
                    timeout(DRAIN_WAIT, read_body(&mut response, ERROR_BODY_LIMIT, &mut Vec::new())).await;
                break;
            }
        }
    }
    reader.finish(on_text)
}
