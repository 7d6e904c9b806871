//! The sections of the user's configuration that concern models.

use std::num::NonZeroU32;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tenon_types::Usage;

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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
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
#[derive(Clone, Copy, Debug)]
pub struct ModelOptions {
    pub retry: RetryPolicy,
    /// For one request with its retries. Each fallback gets it anew, and time spent in the queue of the
    /// rate limit does not count.
    pub timeout: Duration,
    /// How long a reply may pause once its output has begun; `None` is a quarter of `timeout`. A stream
    /// may take half of `timeout` to begin, or this if it is longer. While the model says that it is
    /// thinking, only `timeout` applies.
    pub stall_timeout: Option<Duration>,
}

impl ModelOptions {
    pub(crate) fn stall(&self) -> Duration {
        self.stall_timeout.unwrap_or(self.timeout / 4)
    }

    /// How long a stream may take to begin. The rest of the time is for a second attempt.
    pub(crate) fn opening(&self) -> Duration {
        self.stall().max(self.timeout / 2)
    }
}

impl Default for ModelOptions {
    fn default() -> Self {
        Self { retry: RetryPolicy::default(), timeout: Duration::from_secs(600), stall_timeout: None }
    }
}
