//! Trying an endpoint with a few small requests. None is retried, and none falls back.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde_json::json;
use tenon_types::{
    Call, CallId, Category, Message, ModelError, ModelRequest, Object, Origin, Reply, Stop, ToolResult,
    ToolSpec, ToolUse, Usage, text,
};
use tokio::time::timeout;

use crate::api::{self, Recipient};
use crate::body::RequestBody;
use crate::failure::{HttpFailure, Recourse};
use crate::quirks::{Omissions, Quirks};
use crate::reader::ReplyReader;
use crate::settings::Patience;
use crate::{Adapter, Endpoint, ModelOptions, Providers, exchange, fake};

/// The caps leave a model some room to reason before it answers.
const HEALTH_OUTPUT: u64 = 256;
const CONTRACT_OUTPUT: u64 = 1024;

const SYSTEM: &str = "Answer briefly.";
const TOOL: &str = "get_weather";
/// A result that no model would guess.
const WEATHER: &str = "47";

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ProbeHealth {
    pub text: String,
    pub latency_ms: u64,
    /// `None` if no text was streamed.
    pub first_text_ms: Option<u64>,
    pub usage: Usage,
}

#[derive(Clone, Debug, Serialize)]
pub struct ProbeCheck {
    pub name: &'static str,
    pub verdict: ProbeVerdict,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ProbeVerdict {
    Passed,
    /// The server did nothing wrong, but the model did not do what would have proved it.
    Inconclusive,
    Failed,
}

#[derive(Clone, Debug)]
pub struct Contract {
    pub checks: Vec<ProbeCheck>,
    /// Each refusal after which the request was changed, as a run would change it.
    pub adapted_to: Vec<String>,
    pub usage: Usage,
}

type ProbeResult = (ProbeVerdict, String);

impl Providers {
    /// One minimal turn.
    pub async fn health(
        &self,
        endpoint: &Endpoint,
        options: ModelOptions,
    ) -> Result<ProbeHealth, ModelError> {
        let mut probe = Probe::new(self, endpoint, options, HEALTH_OUTPUT);
        let asked = probe.ask(&[], &[user("Reply with the word OK.")]).await;
        let TimedReply { reply, pieces, latency } = asked.map_err(|failure| failure.error)?;
        let ms = |time: &Duration| u64::try_from(time.as_millis()).unwrap_or(u64::MAX);
        Ok(ProbeHealth {
            text: endpoint.quote(&reply.text),
            latency_ms: ms(&latency),
            first_text_ms: pieces.first().map(ms),
            usage: reply.usage,
        })
    }

    /// Tries all that a session needs of an endpoint. One that cannot be tried at all, because it is not
    /// there or refuses the key, is an error.
    pub async fn contract_test(
        &self,
        endpoint: &Endpoint,
        options: ModelOptions,
    ) -> Result<Contract, ModelError> {
        if endpoint.adapter == Adapter::Fake {
            return Err(ModelError {
                hint: Some("Name a real one with --model.".into()),
                ..ModelError::new(Category::InvalidRequest, "The `fake` model has no server to test")
            });
        }
        let mut probe = Probe::new(self, endpoint, options, CONTRACT_OUTPUT);
        probe.endpoint.stream = true;
        let streaming = match probe.streaming().await {
            Err(HttpFailure { error, recourse })
                if matches!(recourse, Recourse::Reconnect | Recourse::Fallback)
                    || matches!(error.category, Category::Access | Category::RateLimit) =>
            {
                return Err(error);
            }
            found => found,
        };
        probe.endpoint.stream = endpoint.stream;
        let mut history = vec![user("What is the weather in Paris? Use the tool.")];
        let findings = [
            ("streaming", streaming),
            ("tool-call", probe.call(&mut history).await),
            ("tool-result", probe.result(history).await),
            ("parallel-calls", probe.parallel_calls().await),
            ("usage", Ok(probe.usage())),
        ];
        let checks = findings.map(|(name, found)| {
            let (verdict, detail) =
                found.unwrap_or_else(|failure| (ProbeVerdict::Failed, failure.error.message));
            ProbeCheck { name, verdict, detail: endpoint.quote(&detail) }
        });
        let mut usage = Usage::default();
        probe.usages.into_iter().for_each(|reported| usage += reported);
        Ok(Contract { checks: checks.into(), adapted_to: probe.adapted_to, usage })
    }
}

struct Probe<'a> {
    providers: &'a Providers,
    endpoint: Endpoint,
    options: ModelOptions,
    quirks: Quirks,
    adapted_to: Vec<String>,
    /// One for each reply.
    usages: Vec<Usage>,
}

struct TimedReply {
    reply: Reply,
    /// When each piece of streamed text came.
    pieces: Vec<Duration>,
    latency: Duration,
}

impl<'a> Probe<'a> {
    fn new(providers: &'a Providers, endpoint: &Endpoint, options: ModelOptions, cap: u64) -> Self {
        let max_output_tokens = Some(endpoint.max_output_tokens.map_or(cap, |own| own.min(cap)));
        let endpoint = Endpoint { max_output_tokens, ..endpoint.clone() };
        let quirks = Quirks::of(&endpoint);
        Self { providers, endpoint, options, quirks, adapted_to: Vec::new(), usages: Vec::new() }
    }

    async fn streaming(&mut self) -> Result<ProbeResult, HttpFailure> {
        let TimedReply { reply, pieces, .. } = self.ask(&[], &[user("Count from 1 to 10.")]).await?;
        Ok(match pieces.len() {
            0 if reply.text.is_empty() => self.not_shown(&reply, "wrote no text"),
            0 => (ProbeVerdict::Failed, "A stream was asked for, and the reply came whole".into()),
            1 => (ProbeVerdict::Passed, "The text came in one piece of a stream".into()),
            count => (ProbeVerdict::Passed, format!("The text came in {count} pieces")),
        })
    }

    /// Adds the reply to the history if its calls are sound.
    async fn call(&mut self, history: &mut Vec<Message>) -> Result<ProbeResult, HttpFailure> {
        let reply = self.ask(&[tool()], history).await?.reply;
        if let Some(finding) = self.too_few_calls(&reply, 1) {
            return Ok(finding);
        }
        let detail = format!("The model called {TOOL} {}", json!(reply.calls[0].input));
        history.extend(with_results(reply));
        Ok((ProbeVerdict::Passed, detail))
    }

    /// Where the model made no call, one is written for it, so that the server is still tried.
    async fn result(&mut self, mut history: Vec<Message>) -> Result<ProbeResult, HttpFailure> {
        if history.len() == 1 {
            let calls = vec![Call::new(TOOL, Object::from_iter([("city".into(), "Paris".into())]))];
            history.extend(with_results(Reply { calls, ..Reply::default() }));
        }
        let reply = self.ask(&[tool()], &history).await?.reply;
        Ok(match reply.text.contains(WEATHER) {
            true => (ProbeVerdict::Passed, "The server took the result, and the model used it".into()),
            false => self.not_shown(&reply, "did not use the result, which the server took"),
        })
    }

    async fn parallel_calls(&mut self) -> Result<ProbeResult, HttpFailure> {
        let mut history =
            vec![user("What is the weather in Paris and in Tokyo? Make both tool calls at once.")];
        let reply = self.ask(&[tool()], &history).await?.reply;
        if let Some(finding) = self.too_few_calls(&reply, 2) {
            return Ok(finding);
        }
        let detail = format!("One reply had {} calls, and the server took their results", reply.calls.len());
        history.extend(with_results(reply));
        self.ask(&[tool()], &history).await.map(|_| (ProbeVerdict::Passed, detail))
    }

    fn usage(&self) -> ProbeResult {
        let is_counted = |usage: &&Usage| usage.prompt_tokens() > Some(0) && usage.output_tokens.is_some();
        match (self.usages.iter().filter(is_counted).count(), self.usages.len()) {
            (_, 0) => (ProbeVerdict::Inconclusive, "No request got a reply".into()),
            (counted, all) => (
                if counted == all { ProbeVerdict::Passed } else { ProbeVerdict::Failed },
                format!("{counted} of {all} replies counted their input and output tokens"),
            ),
        }
    }

    /// What to say of a reply that has not so many sound calls.
    fn too_few_calls(&self, reply: &Reply, wanted: usize) -> Option<ProbeResult> {
        let broken = reply.calls.iter().find_map(|call| match &call.flaw {
            Some(flaw) => Some(format!("A call's arguments cannot be read: {flaw}")),
            None => (call.name != TOOL).then(|| format!("A call names {:?}, and not {TOOL}", call.name)),
        });
        Some(match (reply.calls.len(), broken) {
            _ if reply.stop != Stop::Complete => self.not_shown(reply, "made no whole call"),
            (_, Some(detail)) => (ProbeVerdict::Failed, detail),
            (count, None) if count >= wanted => return None,
            (0, None) if reply.text.contains(TOOL) => {
                self.not_shown(reply, "named the tool in text, which the chat template may fail to read")
            }
            (0, None) => self.not_shown(reply, "chose not to call"),
            (_, None) => self.not_shown(reply, "chose to make one call"),
        })
    }

    fn not_shown(&self, reply: &Reply, what: &str) -> ProbeResult {
        let why = match reply.stop {
            Stop::Length => {
                format!("; it reached the cap of {} tokens", self.endpoint.max_output_tokens.unwrap_or(0))
            }
            Stop::Refused => "; it refused".into(),
            _ if reply.text.trim().is_empty() => String::new(),
            _ => format!("; it said: {}", text::line(&self.endpoint.quote(&reply.text), 80)),
        };
        (ProbeVerdict::Inconclusive, format!("The model {what}{why}"))
    }

    async fn ask(&mut self, tools: &[ToolSpec], messages: &[Message]) -> Result<TimedReply, HttpFailure> {
        let request = ModelRequest { system: SYSTEM, tools, tool_use: ToolUse::Auto, messages, epoch: 0 };
        let mut quirks = self.quirks;
        let mut refusals = Vec::new();
        loop {
            let _permit = self.providers.throttle.admit().await;
            let answer = timeout(self.options.total(), self.attempt(&request, quirks)).await;
            match answer.map_err(|_| HttpFailure::timed_out(&self.endpoint, self.options.total()))? {
                Ok(answer) => {
                    self.quirks = quirks;
                    self.adapted_to.extend(refusals);
                    self.usages.push(answer.reply.usage);
                    return Ok(answer);
                }
                Err(failure) => match failure.refusal_words(&self.endpoint) {
                    Some(words) if quirks.adapt(&self.endpoint, &words) => {
                        refusals.push(failure.error.message)
                    }
                    _ => return Err(failure),
                },
            }
        }
    }

    async fn attempt(&self, request: &ModelRequest<'_>, quirks: Quirks) -> Result<TimedReply, HttpFailure> {
        let endpoint = &self.endpoint;
        let started = Instant::now();
        let mut pieces = Vec::new();
        let Some(dialect) = api::dialect(endpoint.adapter) else {
            return Ok(TimedReply { reply: fake::reply(request), pieces, latency: started.elapsed() });
        };
        let target =
            Recipient { endpoint, origin: &endpoint.origin(), quirks, omissions: Omissions::default() };
        let body = RequestBody::default().encode(dialect, &target, request);
        // llama.cpp closes a connection after a stream, without saying so. A request that races with that
        // is lost, and here no retry makes up for it.
        let mut unconnected = self.providers.clone();
        unconnected.clients = Arc::default();
        let response = exchange::post(&unconnected, &target, body).await?;
        let mut on_text = |text: &str| {
            if !text.is_empty() {
                pieces.push(started.elapsed());
            }
        };
        let reader = ReplyReader::new(endpoint, dialect.decoder(endpoint));
        let patience = Patience { opening: None, ..self.options.patience(endpoint) };
        let draft =
            exchange::receive(endpoint, response, reader, started.into(), patience, &mut on_text).await?;
        Ok(TimedReply { reply: draft.into_reply(&target, request), pieces, latency: started.elapsed() })
    }
}

fn user(text: &str) -> Message {
    Message::User { origin: Origin::Prompt, text: text.into() }
}

fn tool() -> ToolSpec {
    ToolSpec {
        name: TOOL.into(),
        description: "Get the weather in a city.".into(),
        input_schema: json!({"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}),
        read_only: true,
    }
}

/// The reply and a result for each call. A blank or repeated id is replaced, as in a session.
fn with_results(mut reply: Reply) -> Vec<Message> {
    let mut ids = HashSet::new();
    let answer = |call: &mut Call| {
        if call.id.as_str().trim().is_empty() || !ids.insert(call.id.clone()) {
            call.id = CallId::random();
        }
        let result = ToolResult::ok(format!("It is {WEATHER} degrees."));
        Message::Result { call_id: call.id.clone(), tool: TOOL.into(), result }
    };
    let results: Vec<_> = reply.calls.iter_mut().map(answer).collect();
    [Message::Assistant(reply)].into_iter().chain(results).collect()
}
