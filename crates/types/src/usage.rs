//! Tokens and cost.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

/// What a provider reported. A figure that it did not report is `None`, never zero.
///
/// The four counts do not overlap, whatever the provider's own convention.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Usage {
    /// Input that was neither read from nor written to the prompt cache.
    pub input_tokens: Option<u64>,
    pub cache_read_tokens: Option<u64>,
    pub cache_write_tokens: Option<u64>,
    /// Output, reasoning included.
    pub output_tokens: Option<u64>,
    /// In US dollars, unless it follows from configured prices in another currency.
    pub cost: Option<f64>,
}

impl Usage {
    /// The size of the whole request.
    pub fn prompt_tokens(&self) -> Option<u64> {
        sum(sum(self.input_tokens, self.cache_read_tokens), self.cache_write_tokens)
    }

    /// What has been added to a running total since it stood at `earlier`.
    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        let more = |now: Option<u64>, then: Option<u64>| now.map(|now| now.saturating_sub(then.unwrap_or(0)));
        Self {
            input_tokens: more(self.input_tokens, earlier.input_tokens),
            cache_read_tokens: more(self.cache_read_tokens, earlier.cache_read_tokens),
            cache_write_tokens: more(self.cache_write_tokens, earlier.cache_write_tokens),
            output_tokens: more(self.output_tokens, earlier.output_tokens),
            cost: self.cost.map(|now| now - earlier.cost.unwrap_or(0.0)),
        }
    }

    /// What counts against a token budget: everything but cache reads.
    pub fn uncached_tokens(&self) -> Option<u64> {
        sum(sum(self.input_tokens, self.cache_write_tokens), self.output_tokens)
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.input_tokens = sum(self.input_tokens, other.input_tokens);
        self.cache_read_tokens = sum(self.cache_read_tokens, other.cache_read_tokens);
        self.cache_write_tokens = sum(self.cache_write_tokens, other.cache_write_tokens);
        self.output_tokens = sum(self.output_tokens, other.output_tokens);
        self.cost = self.cost.into_iter().chain(other.cost).reduce(|a, b| a + b);
    }
}

fn sum(a: Option<u64>, b: Option<u64>) -> Option<u64> {
    a.into_iter().chain(b).reduce(u64::saturating_add)
}
