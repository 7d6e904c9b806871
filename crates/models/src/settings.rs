//! The sections of the user's configuration that concern models.

use std::num::NonZeroU32;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tenon_types::Usage;

use crate::Endpoint;

/// The API that an endpoint speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Adapter {
    /// OpenAI Chat Completions, which most servers offer.
    ChatCompletions,
    /// OpenAI Responses.
    Responses,
    /// Anthropic Messages.
    Messages,
    /// No model: a few fixed prompts, such as `read PATH`, become calls.
    Fake,
}

/// How much a model reasons before it answers. Each model accepts only some of the levels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Effort {
    None,
    Minimal,
    Low,
    Medium,
    High,
    Xhigh,
    Max,
}

impl Effort {
    pub(crate) const ALL: [Self; 7] =
        [Self::None, Self::Minimal, Self::Low, Self::Medium, Self::High, Self::Xhigh, Self::Max];
}

/// How long a provider that lets one choose is to keep a prompt in its cache.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CacheLifetime {
    #[default]
    Usual,
    /// For a session that waits between its turns. Writing to the cache costs more.
    Hour,
}

/// What a million tokens cost, in any one currency.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Prices {
    /// Input that is not cached.
    #[schemars(range(min = 0))]
    pub input: f64,
    /// Output, reasoning included.
    #[schemars(range(min = 0))]
    pub output: f64,
    /// Input read from the prompt cache. The default is the price of input.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub cache_read: Option<f64>,
    /// Input written to the prompt cache. The default is the price of input.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub cache_write: Option<f64>,
}

impl Prices {
    /// The prices of input, cache reads, cache writes and output.
    pub(crate) fn all(&self) -> [f64; 4] {
        let or_input = |price: Option<f64>| price.unwrap_or(self.input);
        [self.input, or_input(self.cache_read), or_input(self.cache_write), self.output]
    }

    pub fn cost(&self, usage: &Usage) -> Option<f64> {
        let counts =
            [usage.input_tokens, usage.cache_read_tokens, usage.cache_write_tokens, usage.output_tokens];
        let costs =
            counts.into_iter().zip(self.all()).filter_map(|(count, price)| Some(count? as f64 * price));
        costs.reduce(|a, b| a + b).map(|total| total / 1e6)
    }
}

/// How a request is repeated after a passing fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct RetryPolicy {
    /// Further attempts after the first, for each endpoint.
    pub max_retries: u32,
    /// The longest wait before the first retry. It doubles with each.
    pub base_delay_ms: u64,
    /// The longest wait, unless the provider asks for more.
    pub max_delay_ms: u64,
}

impl Default for RetryPolicy {
    fn default() -> Self {
        Self { max_retries: 8, base_delay_ms: 500, max_delay_ms: 30_000 }
    }
}

impl RetryPolicy {
    /// The wait after `retries` earlier ones: a random time in the upper half of its limit.
    pub(crate) fn delay(&self, retries: u32) -> Duration {
        let limit = self.base_delay_ms.saturating_mul(2u64.saturating_pow(retries)).min(self.max_delay_ms);
        Duration::from_millis(fastrand::u64(limit / 2..=limit))
    }
}

/// Throttles the model requests of all sessions in a process together. The default is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct RateLimit {
    /// The most requests that start in any 60 seconds, retries included.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requests_per_minute: Option<NonZeroU32>,
    /// The most requests that are open at once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_concurrent: Option<NonZeroU32>,
}

/// How patient a model is with its endpoints.
#[derive(Clone, Copy, Debug, Default)]
pub struct ModelOptions {
    pub retry: RetryPolicy,
    /// For one request with its retries. Each fallback gets it anew, and time spent in the queue of the
    /// rate limit does not count. With `None`, only silence times out.
    pub timeout: Option<Duration>,
    /// How long a reply may pause once its output has begun.
    pub stall_timeout: Option<Duration>,
}

/// How long an answer may show no progress. Keep-alives are none. `None` leaves it to the total time.
#[derive(Clone, Copy)]
pub(crate) struct Patience {
    /// Until the first output or thought.
    pub opening: Option<Duration>,
    /// Between two pieces of output.
    pub stall: Duration,
    /// While the model says that it is thinking.
    pub thought: Option<Duration>,
}

impl ModelOptions {
    /// The time for what has no other limit, such as all waits between the retries of one request.
    pub fn total(&self) -> Duration {
        self.timeout.unwrap_or(Duration::from_mins(10))
    }

    pub(crate) fn patience(&self, endpoint: &Endpoint) -> Patience {
        if let Some(total) = self.timeout {
            let stall = self.stall_timeout.unwrap_or(total / 4);
            // The rest of the time is for a second attempt.
            return Patience { opening: endpoint.stream.then(|| stall.max(total / 2)), stall, thought: None };
        }
        // A local server reads a prompt slowly, and holds a call back until it is whole.
        let (opening, stall) = if endpoint.is_local() { (30, 30) } else { (10, 5) };
        let stall = self.stall_timeout.unwrap_or(Duration::from_mins(stall));
        let thought = stall.max(Duration::from_hours(1));
        let opening = if endpoint.stream { stall.max(Duration::from_mins(opening)) } else { thought };
        Patience { opening: Some(opening), stall, thought: Some(thought) }
    }
}

#[test]
fn without_a_total_each_silence_has_a_limit_and_a_local_server_the_longest() {
    let minutes = |url: &str| {
        let endpoint = Endpoint::new(Adapter::ChatCompletions, url.parse().ok()?, "m");
        let Patience { opening, stall, thought } = ModelOptions::default().patience(&endpoint);
        Some([opening?, stall, thought?].map(|limit| limit.as_secs() / 60))
    };
    assert_eq!(minutes("https://llm.example/v1"), Some([10, 5, 60]));
    assert_eq!(minutes("http://workstation:8080/v1"), Some([30, 30, 60]));
}
