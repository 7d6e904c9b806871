//! One logical request: its retries on an endpoint, and then the fallbacks.

use std::time::Duration;

use tenon_types::log::warn;
use tenon_types::{
    Category, Code, Model, ModelError, ModelProgress, ModelRequest, Reply, Stop, Usage, async_trait,
};
use tokio::time::{Instant, sleep, timeout};

use crate::api::{self, ModelApi, Recipient};
use crate::body::RequestBody;
use crate::failure::{HttpFailure, Recourse};
use crate::native::last_restart;
use crate::quirks::{Omissions, Quirks};
use crate::reader::ReplyReader;
use crate::settings::Patience;
use crate::{Endpoint, ModelOptions, Providers, exchange, fake};

/// How long an endpoint that has failed goes to the back of the chain, unless it asks for longer.
const REST: Duration = Duration::from_secs(60);
/// A server that has never answered is probably not there, so it gets few retries, soon.
const UNKNOWN_SERVER_RETRIES: u32 = 2;
const UNKNOWN_SERVER_DELAY: Duration = Duration::from_millis(400);
/// Without a total time, each of these may follow many minutes of silence.
const SILENT_SERVER_RETRIES: u32 = 2;
/// A connection that breaks later than this may have had the model at work.
const CLOSING_RACE: Duration = Duration::from_secs(2);

type OnProgress<'a> = dyn for<'p> FnMut(ModelProgress<'p>) + Send + 'a;

pub(crate) struct ModelChain(Vec<ChainMember>);

/// An endpoint, and what one session has sent to it.
struct ChainMember {
    providers: Providers,
    options: ModelOptions,
    endpoint: Endpoint,
    origin: String,
    body: RequestBody,
    /// With the epoch in which their positions count.
    omissions: Option<(u64, Omissions)>,
    rests_until: Option<Instant>,
}

impl ModelChain {
    pub fn new(providers: Providers, endpoints: Vec<Endpoint>, options: ModelOptions) -> Self {
        let link = |endpoint: Endpoint| ChainMember {
            providers: providers.clone(),
            options,
            origin: endpoint.origin(),
            endpoint,
            body: RequestBody::default(),
            omissions: None,
            rests_until: None,
        };
        Self(endpoints.into_iter().map(link).collect())
    }
}

#[async_trait]
impl Model for ModelChain {
    async fn reply(
        &mut self,
        request: ModelRequest<'_>,
        progress: &mut (dyn for<'p> FnMut(ModelProgress<'p>) + Send),
    ) -> Result<Reply, ModelError> {
        let now = Instant::now();
        let mut links: Vec<_> = self.0.iter_mut().enumerate().collect();
        links.sort_by_key(|(_, link)| link.rests_until.is_some_and(|until| until > now));
        let mut errors: Vec<ModelError> = Vec::new();
        let mut refused: Option<Reply> = None;
        for (place, link) in links {
            if let Some(error) = errors.last() {
                progress(ModelProgress::Fallback { model: &link.endpoint.model, error });
            }
            let HttpFailure { error, recourse } = match link.ask(&request, progress).await {
                Ok(mut reply) => {
                    // A refused reply is paid for too. Its prompt is left out, as the engine takes that for a size.
                    if let Some(Reply { usage: Usage { output_tokens, cost, .. }, .. }) = refused {
                        reply.usage += Usage { output_tokens, cost, ..Usage::default() };
                    }
                    if reply.stop != Stop::Refused {
                        link.rests_until = None;
                        return Ok(reply);
                    }
                    let failure = refusal(&link.endpoint, &reply);
                    refused = Some(reply);
                    failure
                }
                Err(failure) => failure,
            };
            // The engine can mend an overflow, and a fault in the main configuration should be seen.
            let is_final = error.category == Category::Context || (place == 0 && recourse == Recourse::None);
            if is_final && refused.is_none() {
                return Err(error);
            }
            link.rests_until = Some(Instant::now() + error.retry_after.unwrap_or_default().max(REST));
            errors.push(error);
        }
        let count = errors.len();
        let joined = errors.into_iter().reduce(|first, next| ModelError {
            message: format!("{}; then {}", first.message, next.message),
            ..first
        });
        let error =
            joined.unwrap_or_else(|| ModelError::new(Category::InvalidRequest, "No model is configured"));
        match refused {
            Some(reply) if count == 1 => Ok(reply),
            Some(reply) => Ok(Reply {
                stop: Stop::Refused,
                refusal: Some(error.message),
                usage: reply.usage,
                ..Reply::default()
            }),
            None => Err(error),
        }
    }

    async fn context_tokens(&mut self) -> Option<u64> {
        let primary = self.0.first_mut()?;
        primary.providers.renew_facts(&mut primary.endpoint).await;
        primary.providers.context_tokens(&primary.endpoint).await
    }

    fn output_tokens(&self) -> Option<u64> {
        self.0.first()?.endpoint.output_limit()
    }
}

impl ChainMember {
    async fn ask(
        &mut self,
        request: &ModelRequest<'_>,
        progress: &mut OnProgress<'_>,
    ) -> Result<Reply, HttpFailure> {
        let Some(dialect) = api::dialect(self.endpoint.adapter) else {
            let reply = fake::reply(request);
            if !reply.text.is_empty() {
                progress(ModelProgress::Text(&reply.text));
            }
            return Ok(reply);
        };
        let providers = self.providers.clone();
        providers.renew_facts(&mut self.endpoint).await;
        let mut quirks = providers.servers().get(&self.origin).copied().unwrap_or(Quirks::of(&self.endpoint));
        let mut omissions = match self.omissions {
            Some((epoch, omissions)) if epoch == request.epoch => omissions,
            _ => {
                Omissions { reasoning_before: last_restart(request.messages, &self.origin), images_before: 0 }
            }
        };
        let has_total = self.options.timeout.is_some();
        let mut time_left = self.options.total();
        let mut retries = 0;
        let mut silences = 0;
        loop {
            let permit = providers.throttle.admit().await;
            let started = Instant::now();
            let mut has_text = false;
            let mut patience = self.options.patience(&self.endpoint);
            if has_total {
                // Giving up on a slow start is of use only if another attempt can follow.
                let can_repeat = retries < self.options.retry.max_retries;
                patience.opening = patience.opening.filter(|&wait| can_repeat && wait < time_left);
            }
            let attempt =
                self.attempt(dialect, request, (quirks, omissions), patience, progress, &mut has_text);
            let while_awake = async {
                tokio::select! {
                    outcome = attempt => outcome,
                    () = exchange::waking() => Err(HttpFailure::slept()),
                }
            };
            let failure = match timeout(if has_total { time_left } else { Duration::MAX }, while_awake).await
            {
                Ok(Ok(reply)) => {
                    // There may be more credit by now.
                    quirks.affordable_output =
                        quirks.affordable_output.filter(|_| reply.stop != Stop::Length);
                    providers.servers().insert(self.origin.clone(), quirks);
                    self.omissions = Some((request.epoch, omissions));
                    return Ok(reply);
                }
                Ok(Err(failure)) => failure,
                Err(_) => return Err(HttpFailure::timed_out(&self.endpoint, self.options.total())),
            };
            drop(permit);
            warn!("Attempt {} for {} failed: {}", retries + 1, self.endpoint.model, failure.error.message);
            if has_total {
                time_left = time_left.saturating_sub(started.elapsed());
            } else if failure.recourse == Recourse::RetryAfterSilence {
                silences += 1;
            }
            if silences > SILENT_SERVER_RETRIES {
                return Err(failure);
            }
            if failure.affordable_tokens().is_some_and(|tokens| !has_text && quirks.afford(tokens)) {
                continue;
            }
            if let Some(words) = failure.refusal_words(&self.endpoint).filter(|_| !has_text) {
                let is_invalid =
                    failure.error.category == Category::InvalidRequest || words.contains("not support");
                if quirks.adapt(&self.endpoint, &words)
                    || (is_invalid && omissions.adapt(request, &self.origin, &words))
                {
                    continue;
                }
            }
            let Some(delay) = self.delay(&failure, retries).filter(|&delay| delay < time_left) else {
                return Err(with_wait(failure));
            };
            retries += 1;
            // A server that is simply not there makes for one error, within a second.
            if providers.servers().contains_key(&self.origin) {
                progress(ModelProgress::Retry { attempt: retries, delay, error: &failure.error });
            }
            sleep(delay).await;
            time_left -= delay;
        }
    }

    async fn attempt(
        &mut self,
        dialect: &dyn ModelApi,
        request: &ModelRequest<'_>,
        (quirks, omissions): (Quirks, Omissions),
        patience: Patience,
        progress: &mut OnProgress<'_>,
        has_text: &mut bool,
    ) -> Result<Reply, HttpFailure> {
        let endpoint = &self.endpoint;
        let target = Recipient { endpoint, origin: &self.origin, quirks, omissions };
        let body = self.body.encode(dialect, &target, request);
        let started = Instant::now();
        let send = || exchange::post(&self.providers, &target, body.clone());
        let sent = async {
            match send().await {
                Err(failure) if self.met_closed_connection(&failure, started) => send().await,
                sent => sent,
            }
        };
        let response = match patience.opening {
            Some(wait) => timeout(wait, sent).await.map_err(|_| HttpFailure::stalled(wait))??,
            None => sent.await?,
        };
        let mut passed_on = 0;
        let mut on_text = |text: &str| {
            if !text.is_empty() {
                passed_on += text.len();
                *has_text = true;
                progress(ModelProgress::Text(text));
            }
        };
        let reader = ReplyReader::new(endpoint, dialect.decoder(endpoint));
        let draft = exchange::receive(endpoint, response, reader, started, patience, &mut on_text).await?;
        let reply = draft.into_reply(&target, request);
        if let Some(rest) = reply.text.get(passed_on..).filter(|rest| !rest.is_empty()) {
            progress(ModelProgress::Text(rest));
        }
        Ok(reply)
    }

    /// Whether a request that got no answer went into a kept connection just as the server closed it, as
    /// llama.cpp does after each stream.
    fn met_closed_connection(&self, failure: &HttpFailure, started: Instant) -> bool {
        (failure.error.category, failure.recourse) == (Category::Transport, Recourse::Retry)
            && started.elapsed() < CLOSING_RACE
            && self.providers.servers().contains_key(&self.origin)
    }

    /// The wait before the next attempt, if there is to be one.
    fn delay(&self, failure: &HttpFailure, retries: u32) -> Option<Duration> {
        let backoff = (retries < self.options.retry.max_retries).then(|| self.options.retry.delay(retries));
        let mut servers = self.providers.servers();
        match failure.recourse {
            Recourse::Reconnect if !servers.contains_key(&self.origin) => backoff
                .filter(|_| retries < UNKNOWN_SERVER_RETRIES)
                .map(|delay| delay.min(UNKNOWN_SERVER_DELAY)),
            Recourse::Retry | Recourse::RetryAfterSilence | Recourse::Reconnect => {
                servers.entry(self.origin.clone()).or_insert(Quirks::of(&self.endpoint));
                // Sessions that were all told the same time should not all return at it.
                let asked = failure.error.retry_after.map(|wait| wait.mul_f64(1.0 + fastrand::f64() / 10.0));
                backoff.map(|delay| delay.max(asked.unwrap_or_default()))
            }
            Recourse::Fallback | Recourse::None => None,
        }
    }
}

/// A refused reply, as a reason to try the next model.
fn refusal(endpoint: &Endpoint, reply: &Reply) -> HttpFailure {
    let reason = reply.refusal.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
    let mut failure = HttpFailure::new(Category::Runtime, format!("{} refused{reason}", endpoint.model));
    failure.error.code = Some(Code::MODEL_REFUSED);
    failure.then(Recourse::Fallback)
}

/// Adds to an error that ends a request how long the provider asked to be left alone.
fn with_wait(mut failure: HttpFailure) -> HttpFailure {
    let Some(wait) = failure.error.retry_after.filter(|wait| wait.as_secs() > 0) else { return failure };
    let wait = jiff::SignedDuration::from_secs(wait.as_secs().cast_signed());
    let until = jiff::Timestamp::now().checked_add(wait).unwrap_or(jiff::Timestamp::MAX);
    failure.error.message += &format!(" (retry in {wait:#}, at {until:.0})");
    failure.error.hint.get_or_insert_with(|| "Try again then, or configure `fallbacks`.".into());
    failure
}
