//! What is known of a model.

use serde::{Deserialize, Serialize};

use crate::{Effort, Prices};

/// Each is `None` where nobody has said.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ModelFacts {
    pub context_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    /// In US dollars.
    pub prices: Option<Prices>,
    /// The prices of a request whose prompt has more than so many tokens.
    pub long_prompt_prices: Option<(u64, Prices)>,
    /// The levels that it takes, which may be none at all.
    pub efforts: Option<Vec<Effort>>,
    /// In the Messages API, it is told a number of tokens to think for, and no level.
    pub thinks_by_budget: Option<bool>,
    pub sees_images: Option<bool>,
}

impl ModelFacts {
    /// These, with their gaps filled from `weaker`.
    #[must_use]
    pub fn or(self, weaker: Self) -> Self {
        Self {
            context_tokens: self.context_tokens.or(weaker.context_tokens),
            output_tokens: self.output_tokens.or(weaker.output_tokens),
            long_prompt_prices: match self.prices {
                Some(_) => self.long_prompt_prices,
                None => weaker.long_prompt_prices,
            },
            prices: self.prices.or(weaker.prices),
            efforts: self.efforts.or(weaker.efforts),
            thinks_by_budget: self.thinks_by_budget.or(weaker.thinks_by_budget),
            sees_images: self.sees_images.or(weaker.sees_images),
        }
    }

    /// The nearest level that the model takes, and of two the higher. Only `none` turns thinking off.
    pub(crate) fn nearest_effort(&self, wanted: Effort) -> Option<Effort> {
        let Some(efforts) = &self.efforts else { return Some(wanted) };
        let fitting = efforts.iter().filter(|&&level| level != Effort::None || wanted == Effort::None);
        fitting.copied().min_by_key(|&level| ((level as u8).abs_diff(wanted as u8), level < wanted))
    }

    pub(crate) fn always_thinks(&self) -> bool {
        self.efforts.as_ref().is_some_and(|levels| !levels.is_empty() && !levels.contains(&Effort::None))
    }
}
