//! A provider that fails, stalls or hangs up on a fifth of its requests.

use std::collections::HashSet;

use crate::{Answer, Request};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    ServerError,
    RateLimit,
    /// The connection closes before the reply's first byte.
    HangUp,
    /// It closes in the middle of the reply.
    Cut,
    /// The reply stops in its middle.
    Stall,
    /// The reply never begins.
    Silence,
}

impl Mishap {
    pub const ALL: &[Self] =
        &[Self::ServerError, Self::RateLimit, Self::HangUp, Self::Cut, Self::Stall, Self::Silence];
}

pub struct Weather {
    rng: fastrand::Rng,
    mishaps: &'static [Mishap],
    /// Silence costs half of a request's time limit, so none meets it twice.
    silenced: HashSet<String>,
}

impl Weather {
    pub fn new(seed: u64, mishaps: &'static [Mishap]) -> Self {
        Self { rng: fastrand::Rng::with_seed(seed), mishaps, silenced: HashSet::new() }
    }

    /// What comes in place of the answer, if it does not come whole.
    pub fn spoil(&mut self, request: &Request, answer: &Answer) -> Option<Answer> {
        let mishap = self.rng.choice(self.mishaps).filter(|_| self.rng.u8(..5) == 0)?;
        Some(match mishap {
            Mishap::ServerError => Answer::error(503, "overloaded"),
            Mishap::RateLimit => Answer::error(429, "slow down"),
            Mishap::HangUp => Answer::hang_up(),
            Mishap::Cut => answer.clone().cut(),
            Mishap::Silence if self.silenced.insert(request.raw.clone()) => Answer::silence(),
            Mishap::Stall | Mishap::Silence => answer.clone().hang(),
        })
    }
}
