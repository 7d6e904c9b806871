//! The way from an outside agent to its role's tools.

use std::sync::{Arc, OnceLock, Weak};

use tenon_types::{CancellationToken, Code, Fault, Object, Tool, ToolResult, tool_from_fn};
use tokio::sync::watch;

use super::{Post, habits};

/// Keeps the agent's login out of the records, which only its driver knows.
#[derive(Default)]
pub(super) struct Relay {
    post: OnceLock<Weak<Post>>,
    /// How many are under way.
    pub calls: watch::Sender<usize>,
}

struct UnderWay<'a>(&'a watch::Sender<usize>);

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        self.0.send_modify(|calls| *calls -= 1);
    }
}

impl Relay {
    pub fn serve(&self, post: &Arc<Post>) {
        self.post.get_or_init(|| Arc::downgrade(post));
    }

    /// The same tool, with its calls passing through here.
    pub fn wrap(self: &Arc<Self>, tool: Arc<dyn Tool>) -> Arc<dyn Tool> {
        let relay = Arc::clone(self);
        tool_from_fn(tool.spec(), move |input, context| {
            let (relay, tool) = (Arc::clone(&relay), Arc::clone(&tool));
            async move { relay.call(tool, input, &context.cancel).await }
        })
    }

    async fn call(&self, tool: Arc<dyn Tool>, mut input: Object, cancel: &CancellationToken) -> ToolResult {
        let Some(post) = self.post.get().and_then(Weak::upgrade) else {
            return Fault::new(Code::TOOL_CANCELLED, "The conversation has ended").into();
        };
        self.calls.send_modify(|calls| *calls += 1);
        let _under_way = UnderWay(&self.calls);
        if let Err(fault) = habits::learn_renewals(&post).await {
            return fault.into();
        }
        post.scope.secrets.mask_object(&mut input);
        tool.call(&input, cancel).await
    }
}
