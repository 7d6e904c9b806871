//! Whether an engine starts subagents or is one, and what it has for that.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use tenon_types::{Call, CallId, Fault, Host, Model, ToolResult, async_trait, lock};

use crate::settings::{Spent, TurnBudget};

/// Gives an engine the parts of its subagents.
#[async_trait]
pub trait SubagentSource: Send + Sync {
    /// For a call to `Agent` that the host has prepared.
    async fn assemble(&self, call: &Call) -> Result<Subagent, Fault>;

    /// Does to that call's result what the host does to any other.
    async fn release(&self, call: &Call, result: ToolResult) -> ToolResult;
}

/// What a subagent does not take from its parent.
pub struct Subagent {
    pub model: Box<dyn Model>,
    pub host: Arc<dyn Host>,
    pub system: String,
    pub prompt: String,
    pub most_steps: Option<u32>,
}

/// What an engine has to do with subagents. One that is a subagent starts none.
#[derive(Default)]
pub(crate) enum Delegation {
    #[default]
    None,
    Parent(Arc<dyn SubagentSource>),
    Child(Arc<Siblings>),
}

impl Delegation {
    /// Whether the turn's budget has room for another request of a subagent's.
    pub fn check_budget(&self) -> Result<(), Fault> {
        let Self::Child(siblings) = self else { return Ok(()) };
        siblings.budget.check(*lock(&siblings.spent))
    }

    /// Whether no call of the parent or of a sibling has this id. Hosts and clients know calls by it alone.
    pub fn claim(&self, id: &CallId) -> bool {
        let Self::Child(siblings) = self else { return true };
        lock(&siblings.call_ids).insert(id.clone())
    }
}

/// What the subagents of one wave share.
pub(crate) struct Siblings {
    /// That of the parent's turn, and what all have spent of it.
    pub budget: TurnBudget,
    pub spent: Mutex<Spent>,
    pub call_ids: Mutex<HashSet<CallId>>,
    /// Held from the decision on an effect to its end.
    pub effect: Arc<tokio::sync::Mutex<()>>,
}
