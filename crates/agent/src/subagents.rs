//! The parts of a session's subagents: its own chain of models, and a host that its own has made.

use std::sync::Arc;

use tenon_engine::{Subagent, SubagentSource};
use tenon_host::{SessionHost, SubagentSetup};
use tenon_models::Providers;
use tenon_types::{Call, Fault, ToolResult, async_trait};

use crate::config::Chain;

/// In place of the system prompt's own words on who the agent is.
pub(crate) const ROLE: &str = "\
You are a subagent of Tenon, a coding agent. Another agent gave you one job: do all of it and no more. Your \
tools may be fewer than what is said below allows; if the job needs others, say so. Your last message is all \
that the other agent gets, so make it a full report, with exact paths and names.";

pub(crate) struct Subagents {
    pub host: Arc<dyn SessionHost>,
    pub chain: Chain,
    pub providers: Providers,
    /// What the instructions of a kind follow.
    pub system: String,
}

#[async_trait]
impl SubagentSource for Subagents {
    async fn assemble(&self, call: &Call) -> Result<Subagent, Fault> {
        let SubagentSetup { host, prompt, instructions, most_steps } = self.host.subagent(call).await?;
        let system = format!("{}\n\n{instructions}", self.system).trim_end().into();
        Ok(Subagent { model: self.chain.model(&self.providers), host, system, prompt, most_steps })
    }

    async fn release(&self, call: &Call, result: ToolResult) -> ToolResult {
        self.host.finish_subagent(call, result).await
    }
}
