//! The way from an outside agent to its role's tools.

use std::sync::{Arc, OnceLock, Weak};

use tenon_types::{CancellationToken, Code, Fault, Object, Tool, ToolResult, tool_from_fn};
use tokio::sync::watch;

use super::{AgentSetup, known_agents};

/// Keeps the agent's login out of the records, which only its driver knows.
#[derive(Default)]
pub(super) struct MaskedTools {
    setup: OnceLock<Weak<AgentSetup>>,
    /// How many are under way.
    pub calls: watch::Sender<usize>,
}

struct UnderWay<'a>(&'a watch::Sender<usize>);

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        self.0.send_modify(|calls| *calls -= 1);
    }
}

impl MaskedTools {
    pub fn serve(&self, setup: &Arc<AgentSetup>) {
        self.setup.get_or_init(|| Arc::downgrade(setup));
    }

    /// The same tool, with its calls passing through here.
    pub fn wrap(self: &Arc<Self>, tool: Arc<dyn Tool>) -> Arc<dyn Tool> {
        let masked_tools = Arc::clone(self);
        tool_from_fn(tool.spec(), move |input, context| {
            let masked_tools = Arc::clone(&masked_tools);
            let tool = Arc::clone(&tool);
            async move { masked_tools.call(tool, input, &context.cancel).await }
        })
    }

    async fn call(&self, tool: Arc<dyn Tool>, mut input: Object, cancel: &CancellationToken) -> ToolResult {
        let Some(setup) = self.setup.get().and_then(Weak::upgrade) else {
            return Fault::new(Code::TOOL_CANCELLED, "The conversation has ended").into();
        };
        self.calls.send_modify(|calls| *calls += 1);
        let _under_way = UnderWay(&self.calls);
        if let Err(fault) = known_agents::learn_renewals(&setup).await {
            return fault.into();
        }
        setup.scope.secrets.mask_object(&mut input);
        tool.call(&input, cancel).await
    }
}
