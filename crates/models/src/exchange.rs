//! One attempt: a request goes out, and its answer is read against the clock.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use reqwest::{Method, Response};
use tenon_types::Category;
use tenon_types::log::{debug, trace};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::api::{Activity, OnText, RawReply, Recipient};
use crate::endpoint::shown;
use crate::failure::{HttpFailure, Recourse};
use crate::http::read_body;
use crate::reader::ReplyReader;
use crate::settings::Patience;
use crate::{Endpoint, Providers};

const ERROR_BODY_LIMIT: usize = 64 << 10;
const ERROR_BODY_WAIT: Duration = Duration::from_secs(2);
/// How long the usage may lag behind a reply that is whole.
const USAGE_WAIT: Duration = Duration::from_secs(3);
/// How long the body's end may lag behind the last event, for the connection to be used again.
const DRAIN_WAIT: Duration = Duration::from_millis(50);
/// The wall clock may gain so much on the one that stops while the machine sleeps.
const SHORTEST_SLEEP: Duration = Duration::from_secs(20);

/// Sends a request to the endpoint with its headers, and gives a successful answer.
pub(crate) async fn send(
    method: Method,
    providers: &Providers,
    endpoint: &Endpoint,
    body: Option<Bytes>,
) -> Result<Response, HttpFailure> {
    send_as(method, providers, endpoint, body, false).await
}

/// [`send`] for a request that [`RequestBody`](crate::body::RequestBody) encoded for this target.
pub(crate) async fn post(
    providers: &Providers,
    target: &Recipient<'_>,
    body: Bytes,
) -> Result<Response, HttpFailure> {
    send_as(Method::POST, providers, target.endpoint, Some(body), target.asks_for_notes()).await
}

/// A token that is refused is renewed, once.
async fn send_as(
    method: Method,
    providers: &Providers,
    endpoint: &Endpoint,
    body: Option<Bytes>,
    asks_for_notes: bool,
) -> Result<Response, HttpFailure> {
    let Some(command) = &endpoint.token_command else {
        return send_once(method, providers, endpoint, body, asks_for_notes).await;
    };
    let token = command.token(None).await?;
    let signed = endpoint.with_token(token.clone());
    match send_once(method.clone(), providers, &signed, body.clone(), asks_for_notes).await {
        Err(failure) if (failure.error.category, failure.recourse) == (Category::Access, Recourse::None) => {
            let renewed = command.token(Some(&token)).await?;
            if renewed == token {
                return Err(failure);
            }
            send_once(method, providers, &endpoint.with_token(renewed), body, asks_for_notes).await
        }
        sent => sent,
    }
}

async fn send_once(
    method: Method,
    providers: &Providers,
    endpoint: &Endpoint,
    body: Option<Bytes>,
    asks_for_notes: bool,
) -> Result<Response, HttpFailure> {
    let client = providers.clients.get(&endpoint.url).await?;
    let started = Instant::now();
    body.iter().for_each(|body| trace!("Sending {}", String::from_utf8_lossy(body)));
    let mut request = reqwest::Request::new(method.clone(), endpoint.url.clone());
    *request.headers_mut() = endpoint.request_headers(asks_for_notes)?;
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

/// Ends once the machine has slept, after which a connection is dead but may never say so.
pub(crate) async fn waking() {
    loop {
        let (wall, running) = (SystemTime::now(), Instant::now());
        sleep(Duration::from_secs(1)).await;
        if wall.elapsed().is_ok_and(|passed| passed > running.elapsed() + SHORTEST_SLEEP) {
            return;
        }
    }
}

/// Reads to its end the answer to a request that was sent at `started`.
pub(crate) async fn receive(
    endpoint: &Endpoint,
    mut response: Response,
    mut reader: ReplyReader<'_>,
    started: Instant,
    Patience { opening, stall, thought }: Patience,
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
            Activity::Thinking => {
                due = thought.and_then(|wait| Instant::now().checked_add(wait));
                allowed = thought.unwrap_or(allowed);
            }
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
