//! A web search by the provider's own tool, in a request apart from the conversation.

use std::time::Duration;

use serde_json::{Value, json};
use tenon_types::json::text_of;
use tenon_types::{Message, ModelError, ModelRequest, Origin, Stop, ToolUse, Usage};
use tokio::time::sleep;

use crate::api::{self, ModelApi, RawPart, Recipient};
use crate::body::RequestBody;
use crate::failure::{HttpFailure, Recourse};
use crate::quirks::{Omissions, Quirks};
use crate::{Effort, Endpoint, Providers, RetryPolicy, Vendor};

const SYSTEM: &str = "Search the web for the query. Report what the pages say that answers it, with exact names, \
    versions and code, and where each fact is from. Say so if you find nothing.";
const MOST_SEARCHES: u32 = 5;
const MOST_SOURCES: usize = 20;
const OUTPUT_TOKENS: u64 = 16_000;
const RETRIES: u32 = 2;
const ANSWER_WAIT: Duration = Duration::from_secs(300);
const LONGEST_DELAY: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub struct Findings {
    pub text: String,
    pub stop: Stop,
    /// The title and URL of each page.
    pub sources: Vec<(String, String)>,
    pub usage: Usage,
}

impl Endpoint {
    pub fn can_search(&self) -> bool {
        self.search_fields().is_some()
    }

    /// What a request needs for the model to search.
    fn search_fields(&self) -> Option<Value> {
        Some(match self.vendor.filter(|vendor| vendor.adapter() == self.adapter)? {
            Vendor::Anthropic => {
                json!({"tools": [{"type": "web_search_20250305", "name": "web_search", "max_uses": MOST_SEARCHES}]})
            }
            Vendor::OpenAi => json!({"tools": [{"type": "web_search"}], "max_tool_calls": MOST_SEARCHES}),
            Vendor::Xai => json!({"tools": [{"type": "web_search"}]}),
            Vendor::OpenRouter => json!({"tools": [{"type": "openrouter:web_search"}]}),
            _ => return None,
        })
    }
}

impl Providers {
    /// The provider gets the query, and nothing of any conversation.
    pub async fn search(
        &self,
        endpoint: &Endpoint,
        retry: RetryPolicy,
        query: &str,
    ) -> Result<Findings, ModelError> {
        let Some((dialect, fields)) = api::dialect(endpoint.adapter).zip(endpoint.search_fields()) else {
            return Err(ModelError::new(
                tenon_types::Category::InvalidRequest,
                "This provider has no search",
            ));
        };
        let mut endpoint = endpoint.clone();
        self.renew_facts(&mut endpoint).await;
        endpoint.stream = false;
        endpoint.effort = endpoint.facts.efforts.is_some().then_some(Effort::Low);
        endpoint.max_output_tokens =
            Some(endpoint.facts.output_tokens.unwrap_or(u64::MAX).min(OUTPUT_TOKENS));
        let mut retries = 0;
        loop {
            let failure = match self.search_once(dialect, &endpoint, &fields, query).await {
                Ok(findings) => return Ok(findings),
                Err(failure) => failure,
            };
            let delay = retry.delay(retries).max(failure.error.retry_after.unwrap_or_default());
            let is_passing = matches!(failure.recourse, Recourse::Retry | Recourse::Reconnect);
            if !is_passing || retries >= retry.max_retries.min(RETRIES) || delay > LONGEST_DELAY {
                return Err(failure.error);
            }
            retries += 1;
            sleep(delay).await;
        }
    }

    async fn search_once(
        &self,
        dialect: &dyn ModelApi,
        endpoint: &Endpoint,
        fields: &Value,
        query: &str,
    ) -> Result<Findings, HttpFailure> {
        let messages = &[Message::User { origin: Origin::Prompt, text: query.into() }];
        let request =
            ModelRequest { system: SYSTEM, tools: &[], tool_use: ToolUse::Auto, messages, epoch: 0 };
        // Nothing would ever read this request from the cache.
        let quirks = Quirks { no_cache_control: true, no_notes: true, ..Quirks::of(endpoint) };
        let target = Recipient { endpoint, origin: "", quirks, omissions: Omissions::default() };
        let body = RequestBody::default().encode(dialect, &target, &request);
        let mut body: tenon_types::Object = serde_json::from_slice(&body).unwrap_or_default();
        body.extend(fields.as_object().cloned().unwrap_or_default());
        let _permit = self.throttle.admit().await;
        let answer = self.fetch(endpoint, endpoint.url.clone(), Some(body.into()), ANSWER_WAIT).await?;
        let mut decoder = dialect.decoder(endpoint);
        let is_reply = decoder.whole(&answer).map_err(|error| HttpFailure::reported(endpoint, &error))?;
        let Some(reply) = decoder.finish(true).filter(|_| is_reply) else {
            return Err(HttpFailure::foreign(endpoint, &answer.to_string()));
        };
        let texts = reply.parts.iter().map(|part| if let RawPart::Text(text, _) = part { text } else { "" });
        // Anthropic ends a long search this way, before its report is written.
        let is_paused = answer["stop_reason"] == "pause_turn";
        Ok(Findings {
            text: texts.collect(),
            stop: if is_paused { Stop::Length } else { reply.stop.unwrap_or_default() },
            sources: sources(&answer),
            usage: reply.priced_usage(endpoint),
        })
    }
}

/// The pages that an answer found or cites, wherever its API puts them.
fn sources(answer: &Value) -> Vec<(String, String)> {
    let mut sources: Vec<(String, String)> = Vec::new();
    let mut open = vec![answer];
    while let Some(value) = open.pop().filter(|_| sources.len() < MOST_SOURCES) {
        let page = value.get("url_citation").unwrap_or(value);
        let url = text_of(&page["url"]);
        let is_page = matches!(text_of(&value["type"]), "url_citation" | "web_search_result");
        if is_page && sources.iter().all(|(_, known)| known != url) {
            sources.push((text_of(&page["title"]).into(), url.into()));
        }
        match value {
            Value::Array(items) => open.extend(items.iter().rev()),
            Value::Object(fields) => open.extend(fields.values().rev()),
            _ => {}
        }
    }
    sources
}
