//! What an engine is told once.

use std::sync::Arc;

use tenon_types::{Call, Code, Fault, Grants, Window};

use crate::AnswerForm;

#[derive(Clone, Debug)]
pub struct Settings {
    pub system: String,
    /// The model's name, for the log.
    pub model: String,
    /// What the host was granted. The engine enforces none of it; it tells the model of a change.
    pub grants: Grants,
    pub budget: TurnBudget,
    /// `None` asks the model's server, once the history is large enough for the answer to matter.
    pub window: Option<Window>,
    /// The part of the window that is kept free for the reply. `None` is an eighth.
    pub output_reserve_bytes: Option<u64>,
    /// Commands that must pass before a turn counts as completed.
    pub checks: Vec<String>,
    /// What the turn's last words must be like.
    pub answer_form: Option<Arc<dyn AnswerForm>>,
    pub waves: WaveRules,
    pub on_tool_failure: OnToolFailure,
    pub on_empty_reply: OnEmptyReply,
}

/// Which consecutive calls to read-only tools run at once.
#[derive(Clone, Copy, Debug)]
pub struct WaveRules {
    /// At least 1.
    pub widest: usize,
    pub admits: fn(&Call) -> bool,
}

impl Default for WaveRules {
    fn default() -> Self {
        Self { widest: 8, admits: |_| true }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnEmptyReply {
    AskAgain,
    /// It is an answer like any other, and so is a call that is written as text.
    Accept,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnToolFailure {
    TellModel,
    EndTurn,
}

/// Limits for one turn. They are checked before each model request.
#[derive(Clone, Copy, Debug)]
pub struct TurnBudget {
    pub steps: u32,
    pub tokens: Option<u64>,
    pub cost: Option<f64>,
}

/// What a turn has used. Tokens are estimated where the provider reported none.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Spent {
    pub steps: u32,
    pub tokens: u64,
    pub cost: f64,
    /// A reply came without the usage from which its cost follows.
    pub unpriced: bool,
}

impl Spent {
    pub fn add(&mut self, tokens: u64, cost: Option<f64>) {
        self.tokens = self.tokens.saturating_add(tokens);
        self.cost += cost.unwrap_or(0.0);
        self.unpriced |= cost.is_none();
    }
}

impl TurnBudget {
    /// Those of a budget that is used up, also where a model keeps one of its own.
    pub(crate) const CODES: [Code; 3] =
        [Code::STEP_LIMIT_EXCEEDED, Code::TOKEN_LIMIT_EXCEEDED, Code::COST_LIMIT_EXCEEDED];

    pub(crate) fn check(&self, spent: Spent) -> Result<(), Fault> {
        let used_up = |code, what: String, flag: &str| {
            Err(Fault::new(code, format!("The turn used up its budget of {what}"))
                .hint(format!("Go on with --continue, or raise {flag}.")))
        };
        if spent.steps >= self.steps {
            return used_up(
                Code::STEP_LIMIT_EXCEEDED,
                format!("{} step{}", self.steps, if self.steps == 1 { "" } else { "s" }),
                "--max-steps",
            );
        }
        if let Some(tokens) = self.tokens.filter(|&tokens| spent.tokens >= tokens) {
            return used_up(Code::TOKEN_LIMIT_EXCEEDED, format!("{tokens} tokens"), "--max-tokens");
        }
        match self.cost {
            Some(cost) if spent.cost >= cost => {
                used_up(Code::COST_LIMIT_EXCEEDED, format!("{cost} in cost"), "--max-cost")
            }
            Some(_) if spent.unpriced => Err(Fault::new(
                Code::new("cost_unknown"),
                "The provider reports no usage, so the cost budget cannot be kept",
            )
            .hint("Use --max-tokens or --max-steps with this provider.")),
            _ => Ok(()),
        }
    }
}
